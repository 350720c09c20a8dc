//! What the messages of a race are judged by.

use std::time::Duration;

use homafab_base::BitRate;
use homafab_workload::{Record, Traffic};

/// They are the same for every transport.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub traffic: &'a [Traffic],
    /// The least time that a message could take, which its slowdown is measured against.
    pub best_time: &'a dyn Fn(&Record) -> Duration,
    /// The rate of a host's link.
    pub link: BitRate,
}
