//! A strict-priority link for one port of BMv2, whose own queues never compete for a link.
//!
//! ```text
//! BMv2 ── inner ══ outer ──mirror──► the port's interface: HTB, one class for each level
//!                    ▲──────redirect──────┘
//! ```
//!
//! Frames that wait in a qdisc stay charged to the socket that sent them, and a full socket would
//! stall BMv2's one transmit thread for every port. A mirrored frame is charged to nobody.

use std::io;
use std::time::Duration;

use homafab_base::io::{Netlink, QueueStats, disable_offloads};
use homafab_base::{ByteSize, Level, Link, Time};

use super::Status;

/// A link is judged only once it has had this much backlog in all.
const MIN_BACKLOG: Duration = Duration::from_millis(100);

pub(super) struct Shaper {
    interface: String,
    /// What BMv2 attaches to.
    pub inner: String,
    index: u32,
    link: Link,
    /// When the qdisc was last read, and what it said.
    last: (Time, QueueStats),
    /// How long a backlog has been certain, and the link bytes that left meanwhile.
    under_backlog: (Duration, u64),
}

impl Shaper {
    pub(super) fn new(netlink: &mut Netlink, interface: &str, link: Link) -> io::Result<Self> {
        let index = netlink.link(interface)?.header.index;
        // `mn -c` removes interfaces with such names, should we be killed.
        let (interface, inner) = (interface.into(), format!("hf{index}-eth0"));
        Ok(Self { interface, inner, index, link, last: Default::default(), under_backlog: Default::default() })
    }

    pub(super) fn install(&self, netlink: &mut Netlink, buffer: ByteSize) -> io::Result<()> {
        self.remove(netlink);
        let outer = format!("hf{}-eth1", self.index);
        netlink.add_veth_like(&self.interface, [&self.inner, &outer])?;
        // The kernel then finishes the checksums and cuts the super-frames of what it redirects, which BMv2 cannot.
        disable_offloads(&outer)?;
        let outer = netlink.link(&outer)?.header.index;
        // The kernel's queues share no buffer. Each gets what one busy queue gets in the embedded switch.
        netlink.shape_by_level(self.index, self.link, (buffer.0 / 9 * 8).min(u32::MAX.into()) as u32)?;
        netlink.divert(outer, self.index, true)?;
        netlink.divert(self.index, outer, false)
    }

    pub(super) fn remove(&self, netlink: &mut Netlink) {
        netlink.remove_qdiscs(self.index);
        let _ = netlink.delete_link(&self.inner);
    }

    /// Takes a reading of every qdisc in the namespace. Returns the bytes that wait at each level.
    pub(super) fn observe(&mut self, now: Time, qdiscs: &[QueueStats]) -> [u64; Level::COUNT] {
        let mut levels = [0; Level::COUNT];
        for stats in qdiscs.iter().filter(|stats| stats.interface == self.index) {
            if let Some(level) = stats.level {
                levels[level.index()] = stats.backlog;
                continue;
            }
            let (then, before) = std::mem::replace(&mut self.last, (now, *stats));
            if before.backlog > self.link.rate.bytes_in(now - then) {
                let overhead = stats.packets.wrapping_sub(before.packets) as u64 * u64::from(self.link.overhead);
                self.under_backlog.0 += now - then;
                self.under_backlog.1 += stats.bytes.saturating_sub(before.bytes) + overhead;
            }
        }
        levels
    }

    pub(super) fn report(&self, status: &mut Status) {
        status.buffer_drops += self.last.1.drops;
        let (time, bytes) = self.under_backlog;
        if time >= MIN_BACKLOG {
            status.note_delivered(bytes as f64 / self.link.rate.bytes_in(time) as f64);
        }
    }
}
