//! Puts the same random packets and table entries through machine code and the interpreter. For tests and fuzzing.

mod journey;
mod noise;

use homafab_base::Time;
use journey::{Event, Subject, Visit};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::pipeline::{Executable, Pipeline};
use crate::program::Program;

/// The tables change after so many packets, at most. A large table is indexed only after a spell without changes.
const LONGEST_SPELL: usize = 60;

/// What a comparison covered.
#[derive(Clone, Copy, Debug)]
pub struct Covered {
    /// If not, the interpreter was only compared with itself, on packets with and without elided bytes.
    pub is_compiled: bool,
    /// How many frames came out.
    pub sent: usize,
}

/// Runs a program on mutations of some frames. `None` if it does not load, and an error at the first difference.
///
/// The oracle is the interpreter with whole frames. Machine code and a second interpreter get them with some of their
/// trailing zeros elided.
pub fn compare(json: &[u8], frames: &[Vec<u8>], packets: usize, seed: u64) -> Result<Option<Covered>, String> {
    let Ok(program) = Program::load(json) else { return Ok(None) };
    let executable = Executable::new(program);
    let interpreted = executable.interpreted();
    let mut subjects = [&interpreted, &executable, &interpreted].map(|it| Subject::new(Pipeline::new(it, seed)));
    let (mut rng, mut now, mut spell, mut sent) = (ChaCha8Rng::seed_from_u64(seed), 0, 0, 0);
    for number in 0..packets {
        let frame = noise::mutated(frames.choose(&mut rng).map_or(&[], Vec::as_slice), &mut rng);
        let zeros = frame.iter().rev().take_while(|byte| **byte == 0).count();
        let elided = *[0, zeros, rng.random_range(0..=zeros)].choose(&mut rng).unwrap_or(&0);
        now += rng.random_range(0..2_000);
        let visit = Visit { frame: &frame, now: Time::from_nanos(now), seed: rng.random() };

        let [oracle, compiled, eliding] = &mut subjects;
        let expected = oracle.journey(&visit, 0);
        for (name, subject) in [("machine code", compiled), ("the interpreter, with bytes elided,", eliding)] {
            let events = subject.journey(&visit, elided);
            let fault = match oracle.pipeline.read_state().difference(subject.pipeline.read_state()) {
                _ if events != expected => format!("gave {events:02x?}, not {expected:02x?}"),
                Some(what) => format!("differs in the {what}"),
                None => continue,
            };
            return Err(format!("seed {seed}, packet {number}, {frame:02x?} with {elided} elided: {name} {fault}"));
        }
        subjects.iter_mut().for_each(|subject| drop(subject.pipeline.state().outbox.take()));
        sent += expected.iter().filter(|event| matches!(event, Event::Sent(..))).count();

        if spell == 0 {
            spell = rng.random_range(1..=LONGEST_SPELL.min(number + 1));
            for change in noise::changes(&subjects[0].pipeline, &mut rng) {
                subjects.iter_mut().for_each(|subject| change.apply(&mut subject.pipeline));
            }
        }
        spell -= 1;
    }
    Ok(Some(Covered { is_compiled: executable.is_compiled(), sent }))
}
