//! The engine's containers. They know nothing of Homa.
//!
//! Every packet goes through several, and a simulation has thousands of engines whose state does not fit in the CPU's
//! caches. So each is small, follows few pointers, and is fastest in the case that a packet usually meets.

mod ordered;
mod runs;
mod table;
mod timers;

pub(crate) use ordered::Ordered;
pub(crate) use runs::Runs;
pub(crate) use table::{Handle, Keyed, Table};
pub(crate) use timers::{NEVER, Timers};
