//! The parts of v1model and P4Runtime that our own program does without.

mod entries;
mod externs;
mod profiles;
mod rig;

pub(crate) use rig::JSON;
