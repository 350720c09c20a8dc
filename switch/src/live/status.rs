//! What P4Runtime cannot tell of a switch in another process: its drops, its buffers and whether it keeps up.

use std::fmt;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use homafab_base::{Level, Stall};
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 4096;

/// Counts since the switch started. Once the queues are empty, `received + copies` is `sent` plus the five kinds of drops.
///
/// Over all ports, the kernel's `rx_packets` is `received - added_segments`, and its `tx_packets` is `sent`.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Frames that came in.
    pub received: u64,
    /// Those of them that cutting TSO and GSO super-frames added. The kernel counts a super-frame once.
    #[serde(default)]
    pub added_segments: u64,
    /// Frames that went out.
    pub sent: u64,
    /// Frames that multicast and cloning added.
    pub copies: u64,
    /// Dropped by the program.
    pub pipeline_drops: u64,
    /// Those of them that were multicast copies which egress dropped, such as a flood's copy for the port it came in by.
    #[serde(default)]
    pub pruned: u64,
    /// Dropped for want of buffer.
    pub buffer_drops: u64,
    /// Lost on a link that is down, or that an experiment has made lossy.
    #[serde(default)]
    pub link_drops: u64,
    /// Too long for the MTU of the interface that they were to leave by.
    #[serde(default)]
    pub mtu_drops: u64,
    /// Lost on the way in or out. BMv2 counts no drop, so whatever went in and has not come out is here.
    pub socket_drops: u64,
    /// Those of them that came with an offload which the switch cannot finish.
    pub oversized: u64,
    /// The furthest that a frame has left behind its link's schedule.
    pub max_lateness_us: f64,
    /// The least and the greatest share of its rate that any link has delivered under backlog.
    pub delivered: Option<(f64, f64)>,
    /// The bytes at each level of whichever port has been fullest since the last status.
    pub recent_peak: [u64; Level::COUNT],
    /// The longest stalls of the embedded switch's thread since the last status. The rest of the array is empty ones.
    #[serde(default)]
    pub recent_stalls: [Stall; 32],
}

impl Status {
    /// Asks a [`StatusServer`].
    pub fn fetch(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(serde_json::from_str(&io::read_to_string(stream.take(MAX_BYTES))?)?)
    }

    pub(super) fn note_stalls(&mut self, mut stalls: Vec<Stall>) {
        stalls.sort_by_key(|stall| std::cmp::Reverse(stall.length()));
        for (slot, stall) in self.recent_stalls.iter_mut().zip(stalls) {
            *slot = stall;
        }
    }

    pub(super) fn note_delivered(&mut self, share: f64) {
        self.delivered =
            Some(self.delivered.map_or((share, share), |(least, most)| (least.min(share), most.max(share))));
    }
}

/// One line. The rarer counts are in it only if they are not zero.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { received, copies, sent, buffer_drops, socket_drops, .. } = self;
        let by_program = self.pipeline_drops.saturating_sub(self.pruned);
        write!(f, "received {received}, copied {copies}, sent {sent}; ")?;
        write!(f, "dropped {by_program} in the pipeline, {buffer_drops} in buffers and {socket_drops} in sockets; ")?;
        for (count, what) in [
            (self.mtu_drops, "too long for an MTU"),
            (self.link_drops, "lost on links"),
            (self.pruned, "multicast copies pruned"),
            (self.added_segments, "of those received were added by segmentation"),
        ] {
            if count > 0 {
                write!(f, "{count} {what}; ")?;
            }
        }
        write!(f, "at most {:.0} us late", self.max_lateness_us)
    }
}

/// Answers each TCP connection with a [`Status`] as JSON. It never blocks.
pub struct StatusServer(pub(super) TcpListener);

impl StatusServer {
    /// Starts to listen.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Answers a client if one is waiting.
    pub(super) fn serve(&self, status: impl FnOnce() -> io::Result<Status>) -> io::Result<()> {
        if let Ok((mut client, _)) = self.0.accept() {
            // A new connection's buffer has room for this, and a client that has gone is no fault of ours.
            let _ = io::Write::write_all(&mut client, &serde_json::to_vec(&status()?)?);
        }
        Ok(())
    }
}
