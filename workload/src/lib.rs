//! What the hosts' applications do: one lazy [`Program`] of compute, send and receive for each rank.
//!
//! A [`Pattern`] writes the programs, from the seed alone, so every transport gets the same messages. The [`Ledger`]
//! runs them against any clock, and records what becomes of each message.

mod census;
#[doc(hidden)]
pub mod collective;
mod distribution;
mod executor;
mod ledger;
mod log;
mod message;
mod nvlink;
pub mod patterns;
mod pieces;
mod program;
mod servers;
mod site;
mod traffic;

pub use census::Census;
pub use distribution::{Distribution, Segment};
pub use ledger::Ledger;
pub use log::{Computing, EntryLog, FirstToken, Log, Outcome, Phase, Record};
pub use message::{Message, MessageId};
pub use program::{Instruction, Op, OpId, Program, Rank, Tag, Transfer};
pub use servers::Servers;
pub use site::{HostSet, Placement, Site};
pub use traffic::{Draw, Flow, Pace, Pacing, Pattern, Shape, Traffic, Workload};
