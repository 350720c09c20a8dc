//! What the hosts' applications do: one lazy [`Program`] of compute, send and receive for each rank.
//!
//! A [`Pattern`] writes the programs, from the seed alone, so every transport gets the same messages. The [`Ledger`]
//! runs them against any clock, and records what becomes of each message.

mod distribution;
mod executor;
mod ledger;
mod message;
pub mod patterns;
mod program;
mod traffic;

pub use distribution::{Distribution, Segment};
pub use ledger::{Ledger, Log, Outcome, Phase, Record};
pub use message::{Message, MessageId};
pub use program::{Instruction, Op, OpId, Program, Rank, Tag, Transfer};
pub use traffic::{Draw, Flow, Pace, Pacing, Pattern, Shape, Traffic, Workload};
