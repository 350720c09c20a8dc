//! Short calls beside bulk transfers, through the live switch: Homa against gRPC on TCP, and against quinn.
//!
//! Three hosts send 500 KB requests to one server, and together fill 80% of its link. A fourth makes 100-byte calls to
//! it. Since that host sends no bulk, a short call can queue only in the switch, which spares the rivals any
//! head-of-line blocking in their own connections and NICs. In a round every stack gets the same random arrivals, and
//! a call starts when it is due, whether or not earlier ones have ended.

mod fabric;
mod stacks;

use std::time::{Duration, Instant};

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::fabric::{RATE, Star};
use self::stacks::{Class, Stack};
use crate::quic::Congestion::{Bbr, Cubic};
use crate::{compare, interleave, spread};

const BULK_SENDERS: usize = 3;
const BULK: usize = 500_000;
const BULK_LOAD: f64 = 0.8;
const SHORT: usize = 100;
const SHORT_PER_SECOND: f64 = 1_000.0;

const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(400);
const MEASURED: Duration = Duration::from_secs(2);
/// A call that has not ended this long after the last arrival counts as ending then.
const DRAIN: Duration = Duration::from_millis(600);

/// The server is host 0, and short calls come from host 1.
const SHORT_HOST: usize = 1;

struct Arrival {
    at: Duration,
    host: usize,
}

fn class_of(host: usize) -> Class {
    if host == SHORT_HOST { Class::Short } else { Class::Bulk }
}

/// Uniform times, which are Poisson arrivals of a fixed count. So every round has exactly the same load.
fn arrivals(seed: u64) -> Vec<Arrival> {
    let (mut random, span) = (ChaCha8Rng::seed_from_u64(seed), WARM_UP + MEASURED);
    let bulk_count = (BULK_LOAD * RATE.bytes_in(span) as f64) as usize / BULK;
    let short_count = (SHORT_PER_SECOND * span.as_secs_f64()) as usize;
    let hosts = (0..bulk_count).map(|index| SHORT_HOST + 1 + index % BULK_SENDERS).chain(vec![SHORT_HOST; short_count]);
    let mut arrivals: Vec<_> = hosts.map(|host| Arrival { at: span.mul_f64(random.random()), host }).collect();
    arrivals.sort_by_key(|arrival| arrival.at);
    arrivals
}

#[derive(Clone, Copy)]
struct Figures {
    short_p50_ms: f64,
    short_p99_ms: f64,
    bulk_mean_ms: f64,
    unfinished: usize,
}

fn measure(star: &Star, stack: Stack, arrivals: &[&Arrival]) -> Figures {
    let server = star.start(0);
    server.block_on(stack.serve(Star::address(0)));
    let clients: Vec<_> = (SHORT_HOST..star.hosts())
        .map(|host| {
            let runtime = star.start(host);
            let caller = runtime.block_on(async {
                let caller = stack.connect(Star::address(host), Star::address(0), class_of(host)).await;
                // Any handshake ends here.
                caller(Bytes::from_static(&[7; SHORT])).await;
                caller
            });
            (runtime, caller)
        })
        .collect();

    let (bulk, started) = (Bytes::from(vec![7; BULK]), Instant::now());
    let end = started + WARM_UP + MEASURED + DRAIN;
    let mut calls = Vec::new();
    for arrival in arrivals {
        // tokio's timers are too coarse for this.
        std::thread::sleep(arrival.at.saturating_sub(started.elapsed()));
        let ((runtime, caller), class) = (&clients[arrival.host - SHORT_HOST], class_of(arrival.host));
        let (call, due) = (caller(bulk.slice(..if class == Class::Short { SHORT } else { BULK })), Instant::now());
        let task =
            runtime.spawn(async move { (tokio::time::timeout_at(end.into(), call).await.is_ok(), due.elapsed()) });
        if arrival.at >= WARM_UP {
            calls.push((class, task));
        }
    }

    let (mut short, mut bulk, mut unfinished) = (Vec::new(), Vec::new(), 0);
    for (class, task) in calls {
        let (has_ended, time) = server.block_on(task).unwrap();
        if class == Class::Short { &mut short } else { &mut bulk }.push(time.as_secs_f64() * 1e3);
        unfinished += usize::from(!has_ended);
    }
    short.sort_by(f64::total_cmp);
    let [short_p50_ms, short_p99_ms] = [50, 99].map(|percent| short[short.len() * percent / 100]);
    Figures { short_p50_ms, short_p99_ms, bulk_mean_ms: bulk.iter().sum::<f64>() / bulk.len() as f64, unfinished }
}

fn median(rounds: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    spread(rounds.iter().map(figure))[1]
}

/// Of a rival's two configurations, the one with the lower P99.
fn better<'a>(a: &'a [Figures], b: &'a [Figures]) -> &'a [Figures] {
    if median(a, |it| it.short_p99_ms) <= median(b, |it| it.short_p99_ms) { a } else { b }
}

pub(crate) fn run() {
    let sides = [
        ("Homa", Stack::Homa),
        ("gRPC on Homa", Stack::GrpcOnHoma),
        ("gRPC on TCP, CUBIC", Stack::GrpcOnTcp { congestion: Cubic, has_high_class: false }),
        ("gRPC on TCP, BBR", Stack::GrpcOnTcp { congestion: Bbr, has_high_class: false }),
        ("gRPC on TCP, CUBIC, short calls in DSCP CS7", Stack::GrpcOnTcp { congestion: Cubic, has_high_class: true }),
        ("quinn, CUBIC", Stack::Quinn(Cubic)),
        ("quinn, BBR", Stack::Quinn(Bbr)),
        ("Homa with no bulk, which is this machine's floor", Stack::Homa),
    ];
    let star = Star::new(SHORT_HOST + 1 + BULK_SENDERS);
    if let Some(why) = sides.iter().find_map(|(_, stack)| stack.obstacle()) {
        return crate::skip("short calls beside bulk", &why);
    }
    let mut turn = 0;
    let results: [_; 8] = interleave(ROUNDS, |side| {
        let (arrivals, is_floor) = (arrivals((turn / sides.len()) as u64), side == sides.len() - 1);
        turn += 1;
        let arrivals: Vec<_> = arrivals.iter().filter(|arrival| !is_floor || arrival.host == SHORT_HOST).collect();
        measure(&star, sides[side].1, &arrivals)
    });

    let [homa, grpc, tcp_cubic, tcp_bbr, tcp_high, quinn_cubic, quinn_bbr, _] = &results;
    let (tcp, quinn) = (better(tcp_cubic, tcp_bbr), better(quinn_cubic, quinn_bbr));
    for (name, ours) in [("Homa", homa), ("gRPC on Homa", grpc)] {
        for (rival, theirs) in [("gRPC on TCP", tcp), ("quinn", quinn), ("gRPC on TCP in CS7", tcp_high)] {
            compare(&format!("short calls' P99, {name}, against {rival}"), "ms", [ours, theirs], |it| it.short_p99_ms);
            compare("  the bulk transfers' mean time", "ms", [ours, theirs], |it| it.bulk_mean_ms);
        }
    }
    println!("  at {RATE}, as medians of {ROUNDS} rounds; a rival above is the better of its two. In ms:");
    println!("  {:<60} {:>8} {:>8} {:>9}", "", "P50", "P99", "bulk mean");
    for ((name, _), rounds) in sides.iter().zip(&results) {
        let (p50, p99) = (median(rounds, |it| it.short_p50_ms), median(rounds, |it| it.short_p99_ms));
        let bulk = median(rounds, |it| it.bulk_mean_ms);
        let bulk = if bulk.is_nan() { String::new() } else { format!("{bulk:.2}") };
        println!("  {name:<60} {p50:>8.2} {p99:>8.2} {bulk:>9}");
        let unfinished: usize = rounds.iter().map(|it| it.unfinished).sum();
        if unfinished > 0 {
            println!("    {unfinished} calls had not ended, so the true times are longer");
        }
    }
}
