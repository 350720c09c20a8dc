//! An adapter's settings.

use std::time::Duration;

use homafab_base::flow::Throttle;
use homafab_base::{BitRate, Level, Link};

use super::dcqcn::Dcqcn;
use super::framing::Version;
use crate::verbs::{QueuePair, Verbs};

/// The most Reads and atomics that a queue pair has outstanding.
pub(super) const MAX_FETCHES: usize = 16;

/// A host's settings. Both ends of a connection need the same version and MTU.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How packets travel.
    pub version: Version,
    /// The payload of a full packet: a multiple of 4, from 256 to 8,192. Ethernet's usual frames hold 1,024.
    pub mtu: u32,
    /// The retransmission timeout (RTO): how long a queue pair waits for an ACK before it goes back.
    pub timeout: Duration,
    /// How often it does that before it fails. It waits for a receive for ever.
    pub retries: u32,
    /// `None` sends at the link's rate whatever happens.
    pub dcqcn: Option<Dcqcn>,
    /// The level of congestion notifications.
    pub notification_level: Level,
    /// What the link's far end allows.
    pub throttle: Throttle,
    /// How far ahead of the link it hands frames over, for a driver that may wake late.
    pub backlog: Duration,
    /// Added to a queue pair's number to give its UDP port, by which switches choose its path.
    pub entropy: u16,
    /// No queue pair has a lower level, so those levels need no link clock.
    pub(crate) lowest_level: Level,
    pub(super) link: Link,
}

impl Config {
    /// RoCEv2 with no congestion control, and the timeout and retries of rdma-core's examples.
    pub fn new(link_rate: BitRate) -> Self {
        Self {
            version: Version::V2,
            mtu: 1_024,
            timeout: Duration::from_nanos(4_096 << 14),
            retries: 7,
            dcqcn: None,
            notification_level: Level::saturating(6),
            throttle: Throttle::pauses(link_rate),
            backlog: Duration::ZERO,
            entropy: 0,
            lowest_level: Level::LOWEST,
            link: Link::ethernet(link_rate),
        }
    }

    /// How many packets a message of this length takes.
    pub(super) fn packets(&self, length: u32) -> u64 {
        length.div_ceil(self.mtu).max(1).into()
    }
}

/// What the two halves of a queue pair need of their adapter.
pub(super) struct Context<'a, M> {
    pub verbs: &'a mut Verbs<M>,
    pub pair: QueuePair,
    pub config: &'a Config,
}
