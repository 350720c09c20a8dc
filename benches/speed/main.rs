//! Our speed beside our rivals', interleaved in one run. It needs Linux, two idle cores and iproute2.
//!
//! `cargo bench --bench speed [-- switch round-trip calls bulk udp services ssh simulator htsim scaling]`

mod homa;
mod hosts;
mod htsim;
#[allow(dead_code)]
#[path = "../../tests/common/machine.rs"]
mod machine;
mod namespace;
mod quic;
#[allow(dead_code)]
#[path = "../../tests/common/rack.rs"]
mod rack;
mod services;
mod simulator;
mod ssh;
mod switch;
mod tcp;
mod udp;

use std::process::Command;

/// How often each side of a comparison runs, in turn with the others.
const ROUNDS: usize = 5;

/// Runs each side once in every round. Returns each side's results.
fn interleave<const N: usize, T>(rounds: usize, mut run: impl FnMut(usize) -> T) -> [Vec<T>; N] {
    let mut results = std::array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        // Whoever went last goes first, in case the order matters.
        for side in (0..N).map(|turn| if round % 2 == 0 { turn } else { N - 1 - turn }) {
            results[side].push(run(side));
        }
    }
    results
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

/// Prints both sides' medians of one figure, and the spread of the rounds' ratios.
fn compare<T>(name: &str, unit: &str, [ours, theirs]: [&[T]; 2], figure: impl Fn(&T) -> f64) {
    let [least, ratio, most] = spread(ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours) / figure(theirs)));
    let [ours, theirs] = [ours, theirs].map(|side| spread(side.iter().map(&figure))[1]);
    println!("{name:<62} {ours:>8.2} {theirs:>8.2} {unit:<9} {ratio:>6.2}x ({least:.2} to {most:.2})");
}

fn skip(name: &str, why: &str) {
    println!("{name:<62} skipped: {why}");
}

/// Runs a command that must succeed, and returns what it printed.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn homafab() -> Command {
    Command::new(env!("CARGO_BIN_EXE_homafab"))
}

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let obstacle = match homafab_lab::live::Sandbox::enter() {
        Ok(_) => which::which("ip").err().map(|_| "iproute2 is not installed".into()),
        Err(error) => Some(error.to_string()),
    };
    let parts: [(&str, bool, fn()); _] = [
        ("switch", true, switch::run),
        ("round-trip", true, hosts::round_trip),
        ("calls", true, hosts::calls),
        ("bulk", true, hosts::bulk),
        ("udp", true, udp::run),
        ("services", true, services::run),
        ("ssh", true, ssh::run),
        ("simulator", false, simulator::run),
        ("htsim", false, htsim::against_htsim),
        ("scaling", false, htsim::scaling),
    ];
    if let Some(unknown) = named.iter().find(|name| parts.iter().all(|(part, ..)| part != name)) {
        eprintln!("there is no part {unknown:?}: there are {}", parts.map(|(name, ..)| name).join(", "));
        std::process::exit(2);
    }
    println!("{:<62} {:>8} {:>8} {:<9} ours over theirs: median (range)", "", "ours", "theirs", "");
    for (name, is_live, run) in parts {
        match &obstacle {
            _ if !named.is_empty() && !named.iter().any(|wanted| wanted == name) => {}
            Some(obstacle) if is_live => skip(name, obstacle),
            _ => run(),
        }
    }
}
