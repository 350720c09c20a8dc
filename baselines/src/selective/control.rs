//! What a connection's congestion control is told, and what it decides.

use std::time::Duration;

use homafab_base::Time;
use homafab_transport::telemetry;

/// What an ACK says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Acked<'a> {
    /// The bytes that it is the first to acknowledge.
    pub bytes: u64,
    /// The RTT of the packet that caused it, unless that is ambiguous.
    pub rtt: Option<Duration>,
    /// Whether that packet had an ECN mark.
    pub is_marked: bool,
    /// The bytes that are still in flight.
    pub in_flight: u64,
    /// The switches' records in that packet.
    pub records: Option<&'a [u8; telemetry::LENGTH]>,
}

/// A packet that must be sent again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lost {
    pub bytes: u64,
    /// How long ago it left.
    pub age: Duration,
    /// How often it has been sent.
    pub sends: u8,
    /// The bytes that were in flight, with it.
    pub in_flight: u64,
    /// Whether it was the RTO that found the loss.
    pub is_timeout: bool,
}

pub(crate) trait Control: Clone + Send + Sync + 'static {
    /// Whether a packet of `bytes` may join those in flight.
    fn admits(&self, in_flight: u64, bytes: u64) -> bool;

    /// A packet has left. Returns the time that pacing charges for it.
    fn on_sent(&mut self, _now: Time, _bytes: u64) -> Duration {
        Duration::ZERO
    }

    fn on_ack(&mut self, now: Time, ack: &Acked<'_>);

    /// A switch has trimmed a packet.
    fn on_trim(&mut self, _now: Time, _lost: &Lost) {}

    /// A packet has vanished.
    fn on_loss(&mut self, _now: Time, _lost: &Lost) {}

    /// An idle connection has a message again. Unless it `keeps_state`, it starts as a new one would.
    fn restart(&mut self, keeps_state: bool);

    /// Whether the connection should move to another path now.
    fn take_path_change(&mut self) -> bool {
        false
    }

    /// The receiver has granted `total` bytes so far. `is_current` is false if it had yet to hear of the last restart.
    /// Returns whether that is more than before.
    fn on_pull(&mut self, _total: u32, _is_current: bool) -> bool {
        false
    }

    /// The total that it wants granted, with `backlog` bytes to send on a NIC that `senders` connections are using.
    fn pull_target(&self, _backlog: u64, _senders: usize) -> u32 {
        0
    }
}
