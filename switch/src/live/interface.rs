//! One port's interface, which may go down, be deleted and come back while the switch runs.

use std::io;

use homafab_base::frame::ETHERNET_HEADER;
use homafab_base::io::{FrameIo, LinkState, Netlink, PacketSocket, Poller};
use homafab_base::{Link, LinkMeter, Port, Time};

use super::Status;

/// The kernel lets a frame with this EtherType exceed the MTU by the four bytes of its tag.
const VLAN: [u8; 2] = [0x81, 0x00];
const VLAN_TAG: usize = 4;

pub(super) struct Interface {
    port: Port,
    /// The port follows the name, and so takes up a new interface that has it.
    name: String,
    /// Nothing while no interface has the name.
    attached: Option<(PacketSocket, LinkState)>,
    meter: Option<LinkMeter>,
    counts: Counts,
    /// Each of these warnings is given once, or for the MTU once for each of its values.
    has_warned_of_mtu: bool,
    has_warned_of_offloads: bool,
}

/// What the switch itself has not counted. An open socket has counts of its own besides.
#[derive(Clone, Copy, Default)]
struct Counts {
    unread: u64,
    unsent: u64,
    oversized: u64,
    added_segments: u64,
    too_long: u64,
    while_down: u64,
}

impl Interface {
    /// The poller will report it by its port's number.
    pub(super) fn open(
        port: Port,
        name: &str,
        link: Option<Link>,
        netlink: &mut Netlink,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut this = Self {
            port,
            name: name.into(),
            attached: None,
            meter: link.map(LinkMeter::new),
            counts: Counts::default(),
            has_warned_of_mtu: false,
            has_warned_of_offloads: false,
        };
        this.attach(netlink, poller)?;
        if !this.is_up() {
            tracing::warn!("port {port}: {name} is down");
        }
        Ok(this)
    }

    fn attach(&mut self, netlink: &mut Netlink, poller: &Poller) -> io::Result<()> {
        let interface = homafab_base::io::interface(&self.name)?;
        let socket = PacketSocket::for_port(&interface)?;
        let state = netlink.link_state(&self.name)?.filter(|state| state.index == interface.index);
        let state = state.ok_or_else(|| io::Error::other(format!("{} went while it was being opened", self.name)))?;
        poller.watch(&socket, usize::from(self.port.0))?;
        (self.attached, self.has_warned_of_mtu) = (Some((socket, state)), false);
        Ok(())
    }

    /// Closing the socket also takes it out of the poller.
    fn detach(&mut self) {
        self.flush();
        self.counts = self.totals();
        self.attached = None;
    }

    fn is_up(&self) -> bool {
        self.attached.as_ref().is_some_and(|(_, state)| state.is_up)
    }

    /// Whether an event of the kernel's is about this port.
    pub(super) fn is_concerned(&self, event: &LinkState) -> bool {
        event.name == self.name || self.attached.as_ref().is_some_and(|(_, state)| state.index == event.index)
    }

    /// Asks the kernel for the interface's state, follows it, and logs what has changed.
    pub(super) fn refresh(&mut self, netlink: &mut Netlink, poller: &Poller) -> io::Result<()> {
        let (port, name) = (self.port, self.name.clone());
        let new = netlink.link_state(&name)?;
        if self.attached.as_ref().is_some_and(|(_, old)| new.as_ref().is_none_or(|new| new.index != old.index)) {
            tracing::warn!("port {port}: {name} was deleted; the port is down until an interface has that name again");
            self.detach();
        }
        let (Some(new), was_up) = (new, self.is_up()) else { return Ok(()) };
        match &mut self.attached {
            Some((_, old)) => {
                self.has_warned_of_mtu &= old.mtu == new.mtu;
                *old = new;
            }
            None => match self.attach(netlink, poller) {
                Ok(()) => tracing::info!("port {port}: attached the new {name}"),
                Err(error) => tracing::warn!("port {port}: cannot attach the new {name}: {error}"),
            },
        }
        match (was_up, self.is_up()) {
            (true, false) => tracing::warn!("port {port}: {name} is down"),
            (false, true) => tracing::info!("port {port}: {name} is up"),
            _ => {}
        }
        Ok(())
    }

    /// Replaces a socket that the kernel has stopped serving, and warns of offloads that lose frames.
    pub(super) fn inspect(&mut self, netlink: &mut Netlink, poller: &Poller) {
        let Some((socket, _)) = &mut self.attached else { return };
        let is_jammed = socket.is_jammed();
        if (is_jammed || socket.oversized() > 0) && !std::mem::replace(&mut self.has_warned_of_offloads, true) {
            let Self { port, name, .. } = self;
            tracing::warn!(
                "port {port}: dropping frames from {name} whose offload the switch cannot finish: run \
                 `ethtool -K IFACE tx off` on the sender, or for a real NIC `ethtool -K {name} gro off lro off` here"
            );
        }
        if is_jammed {
            self.detach();
            if let Err(error) = self.attach(netlink, poller) {
                tracing::warn!("port {}: cannot open {} again: {error}", self.port, self.name);
            }
        }
    }

    #[inline]
    pub(super) fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        match self.attached.as_mut().map(|(socket, _)| socket.receive(deliver)) {
            // A deleted interface is no failure of the switch. The kernel's event for it leads to `refresh`.
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends a frame that was `due`, by the next [`flush`](Self::flush) at the latest.
    #[inline]
    pub(super) fn send(&mut self, due: Time, now: Time, frame: &[u8]) {
        if let Some(meter) = &mut self.meter {
            meter.record(due, now, frame.len());
        }
        // Without a carrier the kernel would drop the frame, and might report success.
        let Some((socket, state)) = self.attached.as_mut().filter(|(_, state)| state.is_up) else {
            self.counts.while_down += 1;
            return;
        };
        let tag = if frame.get(12..ETHERNET_HEADER) == Some(&VLAN) { VLAN_TAG } else { 0 };
        let (packet, mtu) = (frame.len().saturating_sub(ETHERNET_HEADER + tag), state.mtu);
        if packet <= mtu { socket.send(frame) } else { self.drop_too_long(packet, mtu) }
    }

    #[cold]
    fn drop_too_long(&mut self, packet: usize, mtu: usize) {
        self.counts.too_long += 1;
        if !std::mem::replace(&mut self.has_warned_of_mtu, true) {
            let Self { port, name, .. } = self;
            tracing::warn!(
                "port {port}: dropping packets that are too long for {name}, whose MTU is {mtu}; \
                 the first had {packet} bytes. Give every link the same MTU"
            );
        }
    }

    #[inline]
    pub(super) fn flush(&mut self) {
        if let Some((socket, _)) = &mut self.attached {
            socket.flush();
        }
    }

    fn totals(&mut self) -> Counts {
        let mut totals = self.counts;
        if let Some((socket, _)) = &mut self.attached {
            let drops = socket.drops();
            totals.unread += drops.incoming;
            totals.unsent += drops.outgoing;
            totals.oversized += socket.oversized();
            totals.added_segments += socket.added_segments();
        }
        totals
    }

    /// Corrects the switch's counts by what happened outside it, so that they agree with the kernel's.
    pub(super) fn report(&mut self, status: &mut Status) {
        let Counts { unread, unsent, oversized, added_segments, too_long, while_down } = self.totals();
        status.received += unread;
        status.sent = status.sent.saturating_sub(unsent + too_long + while_down);
        status.socket_drops += unread + unsent;
        status.oversized += oversized;
        status.added_segments += added_segments;
        status.mtu_drops += too_long;
        status.link_drops += while_down;
        let Some(meter) = &self.meter else { return };
        status.max_lateness_us = status.max_lateness_us.max(meter.latest().as_nanos() as f64 / 1e3);
        if let Some(share) = meter.delivered_share() {
            status.note_delivered(share);
        }
    }
}
