//! The built-in traffic patterns. Each is its settings, and a `build` that checks them against the entry's hosts.

mod collectives;
mod dealer;
mod incast;
mod jobs;
mod permutation;
mod poisson;
mod senders;

pub use collectives::{Algorithm, CollectiveJob, PipelineJob};
pub use incast::{Gather, Incast};
pub use jobs::{Barrier, Job, KvCache, KvCacheJob, Moe};
pub use permutation::Permutation;
pub use poisson::{AllToAll, FanIn};
pub use senders::Senders;
