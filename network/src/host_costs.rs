//! What a simulated host pays to run a transport.

use std::time::Duration;

/// Each cost is CPU time, which the sender and the receiver both pay.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub struct HostCosts {
    /// How many cores of each host work for the transport.
    pub cores: u16,
    /// Whether all hosts take turns on one core, as they do in a live run on one machine.
    pub is_shared: bool,
    pub per_packet: Duration,
    /// For each 1,000 bytes of a frame.
    pub per_kilobyte: Duration,
    /// For each request and each response.
    pub per_message: Duration,
    /// How long a packet that has arrived waits before a core can take it. This uses no CPU.
    pub delay: Duration,
}

impl HostCosts {
    /// The CPU time to send or to receive one frame.
    pub fn of_frame(&self, bytes: usize) -> Duration {
        self.per_packet + Duration::from_nanos((self.per_kilobyte.as_nanos() as u64 * bytes as u64 + 500) / 1_000)
    }

    /// Whether the host is no different from one without costs.
    pub fn is_free(&self) -> bool {
        [self.per_packet, self.per_kilobyte, self.per_message, self.delay].iter().all(Duration::is_zero)
    }
}
