use std::net::IpAddr;

use crate::Time;

/// A transport protocol with no I/O and no clock.
///
/// Whoever drives it hands over every frame that has arrived, calls [`transmit`](Self::transmit)
/// until that has nothing more, and comes back at the [`deadline`](Self::deadline) at the latest.
pub trait Engine {
    /// Takes one Ethernet frame from the network.
    fn receive(&mut self, now: Time, frame: &[u8]);

    /// Runs what timers are due, and replaces `frame` with the next one to send, if any.
    ///
    /// Returns the frame's destination. The driver knows the next hop and fills in the MAC addresses.
    fn transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<IpAddr>;

    /// When [`transmit`](Self::transmit) next has work, if no frame arrives first.
    fn deadline(&self) -> Option<Time>;
}
