//! The built-in traffic patterns. Each is its settings, and a `build` that checks them against the number of hosts.

mod dealer;
mod incast;
mod jobs;
mod poisson;
mod senders;

pub use incast::{Gather, Incast};
pub use jobs::{AllReduce, Barrier, Job, KvCache, KvCacheJob, Moe};
pub use poisson::{AllToAll, FanIn};
pub use senders::Senders;
