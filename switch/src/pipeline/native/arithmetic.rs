//! The program's 128-bit operators in 64-bit instructions. Most values fit one word, and need only one.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;
use homafab_p4runtime::value::mask;

use crate::compiler::Range;
use crate::program::Binary;

/// A value in two words. Cranelift drops whatever computes a half that nothing uses.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub low: Value,
    pub high: Value,
    pub range: Range,
}

impl Number {
    pub(super) fn constant(f: &mut FunctionBuilder<'_>, value: u128) -> Self {
        let [low, high] = [value, value >> 64].map(|half| f.ins().iconst(I64, half as i64));
        Self { low, high, range: Range { min: value as i128, max: value as i128 } }
    }

    /// Calls `high` only if the range does not say what the upper half is.
    pub(super) fn new(
        f: &mut FunctionBuilder<'_>,
        range: Range,
        low: Value,
        high: impl FnOnce(&mut FunctionBuilder<'_>) -> Value,
    ) -> Self {
        let high = if range.fits_u64() {
            f.ins().iconst(I64, 0)
        } else if range.fits_i64() {
            f.ins().sshr_imm(low, 63)
        } else {
            high(f)
        };
        Self { low, high, range }
    }

    /// A value whose range fits one word.
    pub(super) fn word(f: &mut FunctionBuilder<'_>, range: Range, low: Value) -> Self {
        Self::new(f, range, low, |f| f.ins().iconst(I64, 0))
    }
}

/// A byte that is 1 if a comparison holds.
pub(super) fn compare(f: &mut FunctionBuilder<'_>, op: Binary, a: Number, b: Number) -> Value {
    let condition = match op {
        Binary::Equal => IntCC::Equal,
        Binary::NotEqual => IntCC::NotEqual,
        Binary::Less => IntCC::UnsignedLessThan,
        Binary::LessOrEqual => IntCC::UnsignedLessThanOrEqual,
        Binary::SignedLess => IntCC::SignedLessThan,
        _ => IntCC::SignedLessThanOrEqual,
    };
    if a.range.fits_i64() && b.range.fits_i64() {
        return f.ins().icmp(condition, a.low, b.low);
    }
    let by_low = f.ins().icmp(condition.unsigned(), a.low, b.low);
    if a.range.fits_u64() && b.range.fits_u64() {
        return by_low;
    }
    let (is_tied, by_high) = (f.ins().icmp(IntCC::Equal, a.high, b.high), f.ins().icmp(condition, a.high, b.high));
    f.ins().select(is_tied, by_low, by_high)
}

/// A result that is known to lie in `range`. `None` for the rare forms that are left to Rust.
pub(super) fn binary(f: &mut FunctionBuilder<'_>, op: Binary, a: Number, b: Number, range: Range) -> Option<Number> {
    let are_words = a.range.fits_u64() && b.range.fits_u64();
    let low = match (op, b.range.distance()) {
        (Binary::Add, _) => f.ins().iadd(a.low, b.low),
        (Binary::Subtract, _) => f.ins().isub(a.low, b.low),
        (Binary::Multiply, _) => f.ins().imul(a.low, b.low),
        (Binary::And, _) => f.ins().band(a.low, b.low),
        (Binary::Or, _) => f.ins().bor(a.low, b.low),
        (Binary::Xor, _) => f.ins().bxor(a.low, b.low),
        (Binary::ShiftLeft, Some(distance @ ..128)) => return Some(shift_left(f, a, distance.into(), range)),
        (Binary::ShiftRight | Binary::SignedShiftRight, Some(distance @ ..128)) => {
            return Some(shift_right(f, a, distance.into(), op == Binary::SignedShiftRight, range));
        }
        (Binary::SaturateUnsigned, Some(width)) => return Some(saturate_unsigned(f, a, mask(width), range)),
        (Binary::ShiftLeft, _) if are_words && b.range.max < 64 && range.fits_u64() => f.ins().ishl(a.low, b.low),
        (Binary::ShiftRight, _) if are_words && b.range.max < 64 => f.ins().ushr(a.low, b.low),
        (Binary::Divide, _) if are_words && b.range.min > 0 => f.ins().udiv(a.low, b.low),
        (Binary::Remainder, _) if are_words => {
            // The remainder by 0 is 0, as is that by 1.
            let one = f.ins().iconst(I64, 1);
            let divisor = if b.range.min > 0 { b.low } else { f.ins().umax(b.low, one) };
            f.ins().urem(a.low, divisor)
        }
        (Binary::SignExtend, Some(width @ 1..=64)) => {
            let raised = f.ins().ishl_imm(a.low, i64::from(64 - width));
            f.ins().sshr_imm(raised, i64::from(64 - width))
        }
        (Binary::SaturateSigned, Some(width @ 1..=64)) if a.range.fits_i64() => {
            let [most, least] = [mask(width - 1), !mask(width - 1)].map(|bound| f.ins().iconst(I64, bound as i64));
            let capped = f.ins().smin(a.low, most);
            f.ins().smax(capped, least)
        }
        _ if op.is_comparison() => {
            let holds = compare(f, op, a, b);
            f.ins().uextend(I64, holds)
        }
        _ => return None,
    };
    Some(Number::new(f, range, low, |f| high_half(f, op, a, b, low)))
}

fn high_half(f: &mut FunctionBuilder<'_>, op: Binary, a: Number, b: Number, low: Value) -> Value {
    let is_below = |f: &mut FunctionBuilder<'_>, left: Value, right: Value| {
        let holds = f.ins().icmp(IntCC::UnsignedLessThan, left, right);
        f.ins().uextend(I64, holds)
    };
    match op {
        Binary::Add => {
            let (sum, carry) = (f.ins().iadd(a.high, b.high), is_below(f, low, a.low));
            f.ins().iadd(sum, carry)
        }
        Binary::Subtract => {
            let (difference, borrow) = (f.ins().isub(a.high, b.high), is_below(f, a.low, b.low));
            f.ins().isub(difference, borrow)
        }
        Binary::Multiply => {
            let terms = [f.ins().imul(a.low, b.high), f.ins().imul(a.high, b.low)];
            let carried = f.ins().umulhi(a.low, b.low);
            terms.into_iter().fold(carried, |sum, term| f.ins().iadd(sum, term))
        }
        Binary::And => f.ins().band(a.high, b.high),
        Binary::Or => f.ins().bor(a.high, b.high),
        Binary::Xor => f.ins().bxor(a.high, b.high),
        // The results of all other operators that come here fit one word.
        _ => f.ins().iconst(I64, 0),
    }
}

fn shift_left(f: &mut FunctionBuilder<'_>, a: Number, distance: i64, range: Range) -> Number {
    let low = if distance < 64 { f.ins().ishl_imm(a.low, distance) } else { f.ins().iconst(I64, 0) };
    Number::new(f, range, low, |f| match distance {
        0 => a.high,
        1..64 => {
            let (own, crossing) = (f.ins().ishl_imm(a.high, distance), f.ins().ushr_imm(a.low, 64 - distance));
            f.ins().bor(own, crossing)
        }
        _ => f.ins().ishl_imm(a.low, distance - 64),
    })
}

fn shift_right(f: &mut FunctionBuilder<'_>, a: Number, distance: i64, is_signed: bool, range: Range) -> Number {
    let high_by = |f: &mut FunctionBuilder<'_>, distance: i64| match (is_signed, distance) {
        (true, _) => f.ins().sshr_imm(a.high, distance.min(63)),
        (false, ..64) => f.ins().ushr_imm(a.high, distance),
        (false, _) => f.ins().iconst(I64, 0),
    };
    let low = match distance {
        0 => a.low,
        1..64 if a.range.fits_u64() => f.ins().ushr_imm(a.low, distance),
        1..64 => {
            let (own, crossing) = (f.ins().ushr_imm(a.low, distance), f.ins().ishl_imm(a.high, 64 - distance));
            f.ins().bor(own, crossing)
        }
        _ => high_by(f, distance - 64),
    };
    Number::new(f, range, low, |f| high_by(f, distance))
}

fn saturate_unsigned(f: &mut FunctionBuilder<'_>, mut a: Number, most: u128, range: Range) -> Number {
    if a.range.min < 0 {
        let sign = f.ins().sshr_imm(a.high, 63);
        let low = f.ins().band_not(a.low, sign);
        a = Number::new(f, Range { min: 0, max: a.range.max.max(0) }, low, |f| f.ins().band_not(a.high, sign));
    }
    if a.range.max as u128 <= most {
        return Number::new(f, range, a.low, |_| a.high);
    }
    let most = Number::constant(f, most);
    let is_over = compare(f, Binary::Less, most, a);
    let low = f.ins().select(is_over, most.low, a.low);
    Number::new(f, range, low, |f| f.ins().select(is_over, most.high, a.high))
}
