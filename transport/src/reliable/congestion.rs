//! What a congestion control is told, and what it decides. Windows count segments, as in Linux.

use std::time::Duration;

use homafab_base::{BitRate, Time};

/// One connection's congestion control. The sender adds no slow start and no cut of its own.
///
/// An ACK with news causes [`on_ack`](Self::on_ack), then [`on_loss`](Self::on_loss) if it reveals a loss, and then
/// [`after_ack`](Self::after_ack).
pub trait CongestionControl: Send {
    /// Some segments have reached the peer.
    fn on_ack(&mut self, now: Time, ack: &Ack);

    /// A loss has begun a recovery, or the RTO has expired. Further losses in the same recovery are not reported.
    fn on_loss(&mut self, now: Time, loss: &Loss);

    /// The congestion window: how many segments may be in flight.
    ///
    /// Below 1, one segment leaves every `RTT / cwnd`. So 0.25 on a path of 10 us sends one every 40 us.
    fn cwnd(&self) -> f64;

    /// The most that the connection may send, counting payload. `None` leaves that to the window and the link.
    fn pacing_rate(&self) -> Option<BitRate> {
        None
    }

    /// Whether it wants ECN marks, and how. All of a transport's connections must give the same answer.
    fn ecn(&self) -> Ecn {
        Ecn::Off
    }

    /// A segment has left, new or retransmitted. `in_flight` includes it.
    fn on_sent(&mut self, _now: Time, _in_flight: usize) {}

    /// The same ACK again, once the losses that it reveals have been taken out of [`Ack::in_flight`].
    fn after_ack(&mut self, _now: Time, _ack: &Ack) {}

    /// Whether the window has been cut since the last call. The next new segment then has the CWR flag, which
    /// [`Ecn::Classic`] needs.
    fn take_cwr(&mut self) -> bool {
        false
    }
}

/// How the receiver reports ECN marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ecn {
    /// Packets are not ECN-capable, and the switches mark nothing.
    Off,
    /// Every ACK repeats a mark until CWR arrives ([RFC 3168, 6.1.3](https://www.rfc-editor.org/rfc/rfc3168#section-6.1.3)).
    Classic,
    /// Each ACK echoes the mark of its own segment, as in DCTCP ([RFC 8257, 3.2](https://www.rfc-editor.org/rfc/rfc8257#section-3.2)).
    PerPacket,
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ack {
    /// How many segments it is the first to acknowledge, cumulatively or selectively. At least one.
    pub segments: usize,
    /// Their payload.
    pub bytes: u64,
    /// The RTT of the newest of them, to the nanosecond. `None` if all were retransmitted, which makes it ambiguous.
    pub rtt: Option<Duration>,
    /// Whether it echoes an ECN mark.
    pub is_marked: bool,
    /// Whether it ends a round trip: it covers data that was sent after the last such ACK arrived.
    pub ends_round: bool,
    /// Segments that are neither acknowledged nor thought lost.
    pub in_flight: usize,
    /// Its cumulative acknowledgement, as an offset in the stream (TCP's SEG.ACK).
    pub cumulative: u64,
    /// The offset of the first byte that has never been sent (SND.NXT).
    pub next_to_send: u64,
}

/// A sign of loss.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// How it was found.
    pub kind: LossKind,
    /// The offset of the first byte that has never been sent. The recovery lasts until all before it is acknowledged.
    pub next_to_send: u64,
}

/// How a loss was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossKind {
    /// Later segments arrived, so there is a fast retransmit.
    Fast,
    /// The retransmission timeout (RTO) expired.
    Timeout,
}
