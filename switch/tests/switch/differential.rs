//! Machine code against the interpreter, on random packets, entries and programs.

use homafab_proto::wire::{Content, Data};
use homafab_switch::differential::compare;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::bench::*;
use crate::generator;

const FEATURES: &[u8] = include_bytes!("../../../bmv2-tests/programs/features.json");
const FORWARD: &[u8] = include_bytes!("../../../benches/speed/forward.json");
const HAS_BACK_END: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Returns how many frames came out.
fn agree(json: &[u8], frames: &[Vec<u8>], packets: usize, seed: u64) -> usize {
    let covered = compare(json, frames, packets, seed).unwrap_or_else(|difference| panic!("{difference}"));
    let covered = covered.unwrap_or_else(|| panic!("the program of seed {seed} does not load"));
    assert!(covered.is_compiled || !HAS_BACK_END, "the program of seed {seed} was not compiled");
    covered.sent
}

fn ip_frames() -> Vec<Vec<u8>> {
    let mut frames = vec![udp(2, 100), ip(H2_V6, 6, 1, &[0; 40])];
    for (to, flags_at) in [(H1, 34 + 49), (H2_V6, 54 + 49)] {
        let mut trimmable = homa(to, 3, Content::Data(Data { payload: &[0; 600], ..first(50_000) }));
        trimmable[flags_at] = 0xC5;
        frames.extend([trimmable, homa(to, 1, Content::Data(first(50)))]);
        frames.push(homa(to, 0, Content::Grant { offset: 1, priority: 0 }));
    }
    let with_options = with_ipv4_header(frames[2].clone(), |frame| {
        frame.splice(34..34, [7; 12]);
        (frame[14], frame[15]) = (0x48, 2);
    });
    frames.extend([with_options, with_ipv4_header(frames[2].clone(), |frame| frame[15] = 2)]);
    frames
}

#[test]
fn our_program_gives_the_same_frames_counts_and_registers() {
    assert!(agree(homafab_p4src::BMV2_JSON, &ip_frames(), 30_000, 1) > 5_000);
}

#[test]
fn so_do_stacks_meters_clones_and_recirculation() {
    let request = |op: u8, labels: u8| [&[2; 12][..], &[0x88, 0xB6, op, 2, 0, labels, 1, 0, 2, 0, 3, 1, 0, 0]].concat();
    let frames: Vec<_> = (0..6).map(|op| request(op, 0)).chain([request(0, 3)]).collect();
    assert!(agree(FEATURES, &frames, 5_000, 1) > 2_500);
}

#[test]
fn so_do_selectors_value_sets_digests_and_assertions() {
    let request = |op: u8| [&[2; 12][..], &[0x88, 0xB6, op, 1, 0, 0], &[0x5A; 50]].concat();
    assert!(agree(crate::control::JSON, &(0..9).map(request).collect::<Vec<_>>(), 5_000, 1) > 2_500);
}

#[test]
fn so_does_the_program_that_only_forwards() {
    assert!(agree(FORWARD, &ip_frames(), 1_000, 1) > 100);
}

/// `HOMAFAB_TEST_PROGRAMS=5000` makes it a long search.
#[test]
fn so_do_random_programs() {
    let programs = std::env::var("HOMAFAB_TEST_PROGRAMS").map_or(60, |count| count.parse().unwrap());
    let mut sent = 0;
    for seed in 0..programs {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let frames = [40, 200, 300].map(|length| (0..length).map(|_| rng.random()).chain([0; 60]).collect());
        sent += agree(&generator::program(rng), &frames, 100, seed);
    }
    assert!(sent as u64 > 50 * programs, "{sent}");
}
