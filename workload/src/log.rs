//! What a run leaves behind: a record of each message, and the times of steps and tokens.

use std::ops::Range;
use std::time::Duration;

use homafab_base::Time;
use homafab_topology::HostId;
use serde::{Deserialize, Serialize};

/// The part of a run in which a message starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Phase {
    /// It is sent alone, before the load, to measure the idle floor.
    Idle,
    /// It only loads the network.
    WarmUp,
    /// It counts.
    Measured,
}

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It is on its way.
    Pending,
    /// It arrived intact and in time, with its response if it has one.
    Completed,
    /// It timed out, or the transport gave up.
    Failed,
    /// It arrived with the wrong bytes.
    Corrupt,
    /// It never started, because a message that it depends on failed.
    Abandoned,
}

/// One message, and what became of it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The index of its traffic entry.
    pub entry: u16,
    /// See [`Transfer::order`](crate::Transfer::order).
    pub order: u64,
    /// Who sent the request.
    pub client: HostId,
    /// Who got it.
    pub server: HostId,
    /// The length of the request.
    pub bytes: u64,
    /// The length of the response, if there is one.
    pub response: Option<u64>,
    /// When it was scheduled to start, however late the host was.
    pub start: Time,
    /// When it got its outcome.
    pub end: Time,
    /// The part of the run in which it started.
    pub phase: Phase,
    /// What became of it.
    pub outcome: Outcome,
    /// How often its server's application got the request.
    pub deliveries: u8,
}

impl Record {
    /// How long it took, if it completed.
    pub fn latency(&self) -> Option<Duration> {
        (self.outcome == Outcome::Completed).then(|| self.end - self.start)
    }
}

/// What became of a workload.
#[derive(Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Log {
    /// When the measurement began.
    pub origin: Time,
    /// Every message that crossed the network, by traffic entry and then by its order in that.
    pub records: Vec<Record>,
    /// One for each traffic entry.
    pub entries: Vec<EntryLog>,
}

/// What became of one traffic entry, apart from its messages on the network. It leaves out the warm-up.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct EntryLog {
    /// How long each rank's steps took. For inference, a step is the time from one token of a request to the next.
    pub step_times: Vec<Duration>,
    /// One for each inference request. It is `None` if the request failed before its first token.
    pub first_tokens: Vec<Option<FirstToken>>,
    /// How many messages `max_size` shortened.
    pub capped: u64,
    /// How many went over NVLink.
    pub nvlink_messages: u64,
    /// Their bytes, with those of their responses.
    pub nvlink_bytes: u64,
    /// From the first start to the last arrival of those.
    pub nvlink_span: Option<Range<Time>>,
    /// When its ranks computed, in the order in which they were told to, with the warm-up.
    #[doc(hidden)]
    pub computing: Vec<Computing>,
}

impl EntryLog {
    /// The most spans of computing that are kept: 24 MB of them.
    #[doc(hidden)]
    pub const MAX_COMPUTING: usize = 1_000_000;

    /// Notes that a rank computes, and returns when it will be done.
    pub(crate) fn compute(&mut self, host: HostId, start: Time, duration: Duration) -> Time {
        if !duration.is_zero() && self.computing.len() < Self::MAX_COMPUTING {
            self.computing.push(Computing { host, start, end: start + duration });
        }
        start + duration
    }
}

/// A span of time in which a rank computed.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Computing {
    pub host: HostId,
    pub start: Time,
    pub end: Time,
}

/// How long an inference request waited.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct FirstToken {
    /// The time to first token (TTFT): from its arrival until its decoder had the whole KV cache.
    pub total: Duration,
    /// The part of that after its prefill had ended.
    pub on_network: Duration,
}
