//! The raw path's side of an interface: it moves frames, and adds and removes Ethernet and IP.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use homafab_base::frame::{self, ETHERNET_HEADER, IpHeader, IpPacket};
use homafab_base::io::{Drops, FrameIo, Netlink, NetworkInterface, PacketSocket, PnetChannel};
use homafab_base::packet::{Batch, Envelope, Packet, PacketEngine, Payload};
use homafab_base::{MacAddr, Time};
use homafab_proto::wire::{self, PROTOCOL};
use homafab_proto::{Body, Homa};

use crate::next_hop::{NextHops, Obstacle, Route};
use crate::ports::Ports;

/// The most frames that one [`Link::send`] sends, so that receiving gets its turn.
const BURST: usize = 64;

pub(crate) struct Link {
    channel: Box<dyn FrameIo>,
    mac: MacAddr,
    next_hops: NextHops,
    ports: Ports,
    batch: Batch,
    frame: Vec<u8>,
    unsent: u64,
    /// What has kept packets from their peers, until the engine has been told.
    obstacles: Vec<(SocketAddr, Obstacle)>,
}

impl Link {
    pub(crate) fn open(
        interface: &NetworkInterface,
        address: IpAddr,
        ports: Ports,
        netlink: Netlink,
        is_portable: bool,
    ) -> io::Result<Self> {
        let ring = (!is_portable).then(|| PacketSocket::for_protocol(interface, PROTOCOL));
        Ok(Self {
            channel: match ring {
                Some(Ok(socket)) => Box::new(socket),
                _ => Box::new(PnetChannel::open(interface, PROTOCOL)?),
            },
            mac: interface.mac.unwrap_or_default(),
            next_hops: NextHops::new(interface, address, netlink)?,
            ports,
            batch: Batch::new(BURST),
            frame: Vec::new(),
            unsent: 0,
            obstacles: Vec::new(),
        })
    }

    /// Hands the engine a batch of the frames that have arrived. It never waits.
    pub(crate) fn receive<B: Body>(&mut self, engine: &mut Homa<B>, now: Time) -> io::Result<()> {
        let Self { channel, ports, .. } = self;
        channel.receive(&mut |frame| {
            let Ok(ip) = IpPacket::from_frame(frame) else { return };
            let is_homa = wire::is_homa(ip.header.protocol, ip.payload);
            // A damaged packet goes in with no content, so that the engine counts it as invalid.
            let bytes = if is_homa && !ip.is_intact() { &[] } else { ip.payload };
            let packet = Packet::new(Envelope::Ip(ip.header), Payload::new(bytes, ip.payload.len() - bytes.len()));
            engine.receive_packet(now, packet);
            if is_homa
                && let [_, _, high, low, ..] = *ip.payload
                && (engine.is_unserved(packet) || !ports.is_taken(now, u16::from_be_bytes([high, low])))
            {
                engine.refuse(now, frame);
            }
        })
    }

    /// Takes the packets that the engine has ready.
    pub(crate) fn collect<B: Body>(&mut self, engine: &mut Homa<B>, now: Time) {
        self.batch.clear();
        engine.send_packets(now, &mut self.batch);
    }

    /// Sends those. It may have to ask the kernel for a route and wait for the answer, so it does not need the engine.
    pub(crate) fn send(&mut self, now: Time) {
        for packet in self.batch.packets() {
            let Envelope::Ip(IpHeader { dst: host, .. }) = packet.envelope else { continue };
            packet.write_frame(&mut self.frame);
            match self.next_hops.route_to(now, host, self.frame.len() - ETHERNET_HEADER) {
                Ok(Route::Direct(mac)) => {
                    frame::set_macs(&mut self.frame, self.mac, mac);
                    self.channel.send(&self.frame);
                }
                Ok(Route::Kernel) => {
                    let sent = self.next_hops.send_through_kernel(&self.frame[ETHERNET_HEADER..], host);
                    self.unsent += u64::from(sent.is_err());
                }
                Err(obstacle) => {
                    let [_, _, high, low, ..] = *packet.content.bytes else { continue };
                    let report = (SocketAddr::new(host, u16::from_be_bytes([high, low])), obstacle);
                    if !self.obstacles.contains(&report) {
                        self.obstacles.push(report);
                    }
                }
            }
        }
        self.channel.flush();
    }

    /// Whether [`send`](Self::send) has found out something about a path.
    pub(crate) fn has_report(&self) -> bool {
        !self.obstacles.is_empty()
    }

    /// Tells the engine of that.
    pub(crate) fn report<B: Body>(&mut self, engine: &mut Homa<B>, now: Time) {
        for (peer, obstacle) in self.obstacles.drain(..) {
            obstacle.report(engine, now, peer);
        }
    }

    pub(crate) fn drops(&mut self) -> Drops {
        let drops = self.channel.drops();
        Drops { outgoing: drops.outgoing + self.unsent, ..drops }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
