//! Arithmetic on more than 128 bits, against integers without a width, which is what BMv2 has.

use homafab_switch::stf::Outcome;
use num_bigint::{BigInt, Sign};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::tiny::*;

fn ones(width: usize) -> BigInt {
    (BigInt::from(1) << width) - 1
}

/// The low bits, read as signed.
fn signed(value: &BigInt, width: usize) -> BigInt {
    let half = BigInt::from(1) << (width - 1);
    ((value + &half) & ones(width)) - half
}

/// Runs of ones and zeros carry further than random bits do.
fn number(width: usize, rng: &mut ChaCha8Rng) -> BigInt {
    let words = (0..width.div_ceil(64)).flat_map(|_| [0, u64::MAX, rng.random()].choose(rng).unwrap().to_be_bytes());
    BigInt::from_bytes_be(Sign::Plus, &words.collect::<Vec<_>>()) & ones(width)
}

type Case = (Value, Box<dyn Fn(&BigInt, &BigInt, usize) -> BigInt>);

/// Expressions of `a.x`, `b.x` and the distance `a.n`, each with what it must give before it is cut to `width`.
fn cases(width: usize, is_signed: bool) -> Vec<Case> {
    let of = |op| operation(op, field("a", "x"), field("b", "x"));
    let flag = |op| operation("b2d", Value::Null, of(op));
    let shift = |op, by| operation(op, field("a", "x"), by);
    let mut choice = of("?");
    choice["value"]["cond"] =
        operation("d2b", Value::Null, operation("&", field("a", "x"), hex(BigInt::from(1) << (width - 3))));
    let (least, most) = if is_signed { (!ones(width - 1), ones(width - 1)) } else { (BigInt::ZERO, ones(width)) };
    let saturated = operation(if is_signed { "sat_cast" } else { "usat_cast" }, of("-"), hex(width));
    vec![
        (of("+"), Box::new(|a, b, _| a + b)),
        (of("-"), Box::new(|a, b, _| a - b)),
        (of("*"), Box::new(|a, b, _| a * b)),
        (of("|"), Box::new(|a, b, _| a | b)),
        (operation("~", Value::Null, of("^")), Box::new(|a, b, _| !(a ^ b))),
        (shift("<<", field("a", "n")), Box::new(|a, _, n| a << n)),
        (shift(">>", field("a", "n")), Box::new(|a, _, n| a >> n)),
        (shift(">>", hex(67)), Box::new(|a, _, _| a >> 67)),
        (shift("&", hex(ones(width) - 0xF0)), Box::new(move |a, _, _| a & (ones(width) - 0xF0))),
        (operation("two_comp_mod", of("+"), hex(width - 5)), Box::new(move |a, b, _| signed(&(a + b), width - 5))),
        (saturated, Box::new(move |a, b, _| (a - b).clamp(least.clone(), most.clone()))),
        (choice, Box::new(move |a, b, _| if a.bit(width as u64 - 3) { a.clone() } else { b.clone() })),
        (flag("<"), Box::new(|a, b, _| (a < b).into())),
        (flag(">="), Box::new(|a, b, _| (a >= b).into())),
        (flag("=="), Box::new(|a, b, _| (a == b).into())),
        (operation("b2d", Value::Null, operation("!=", of("^"), hex(0))), Box::new(|a, b, _| (a != b).into())),
    ]
}

#[test]
fn every_operator_gives_what_integers_without_a_width_give() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for (width, is_signed) in [(136, false), (192, true), (264, false)] {
        for (expression, expected) in cases(width, is_signed) {
            let program = program(
                json!([["x", width, is_signed], ["n", 16]]),
                vec![primitive("assign", [field("b", "x"), expression.clone()])],
            );
            let mut script = String::new();
            for _ in 0..30 {
                let (a, n, digits) =
                    (number(width, &mut rng), rng.random_range(0..2048) >> rng.random_range(0..6), width / 4);
                let b = if rng.random_ratio(1, 5) { a.clone() } else { number(width, &mut rng) };
                let read = |bits: &BigInt| if is_signed { signed(bits, width) } else { bits.clone() };
                let result = expected(&read(&a), &read(&b), n) & ones(width);
                script += &format!("packet 0 {a:0digits$x}{n:04x} {b:0digits$x}0000\n");
                script += &format!("expect 1 {a:0digits$x}{n:04x} {result:0digits$x}0000\n");
            }
            assert_eq!(run(&program, &script), Outcome::Passed, "{width} bits: {expression}");
        }
    }
}

#[test]
fn division_and_values_past_the_limit_are_refused() {
    let refusal = |width: usize, op| {
        let assign = primitive("assign", [field("a", "x"), operation(op, field("a", "x"), field("b", "x"))]);
        format!("{:?}", run(&program(json!([["x", width]]), vec![assign]), ""))
    };
    assert!(refusal(136, "/").contains("does not support / on more than 128 bits"));
    assert!(refusal(2056, "+").contains("does not support arithmetic on more than 2048 bits"));
}
