//! Moves frames between an interface and the engine, and adds and removes Ethernet and IP.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use homafab_base::frame::{self, ETHERNET_HEADER, IpHeader, IpPacket};
use homafab_base::io::{Drops, FrameIo, Netlink, NetworkInterface, PacketSocket, PnetChannel};
use homafab_base::packet::{Batch, Envelope, Packet, PacketEngine, Payload};
use homafab_base::{MacAddr, Time};
use homafab_proto::wire::{self, PROTOCOL};
use homafab_proto::{Body, Homa};

use crate::next_hop::{NextHops, Route};
use crate::ports::Ports;

/// The most frames that one [`Driver::transmit`] sends, so that receiving gets its turn.
const BURST: usize = 64;

/// A Homa engine on an interface, with no thread. [`Endpoint`](crate::Endpoint) is built on it.
///
/// Call [`receive`](Self::receive) when its descriptor can be read. Call
/// [`transmit`](Self::transmit) after that, after any use of the engine, and at the engine's
/// [`next_wake`](PacketEngine::next_wake).
pub struct Driver<B: Body> {
    engine: Homa<B>,
    channel: Box<dyn FrameIo>,
    mac: MacAddr,
    next_hops: NextHops,
    ports: Ports,
    batch: Batch,
    frame: Vec<u8>,
    unsent: u64,
}

impl<B: Body> Driver<B> {
    pub(crate) fn new(
        interface: &NetworkInterface,
        engine: Homa<B>,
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
            next_hops: NextHops::new(interface, engine.local_addr().ip(), netlink)?,
            engine,
            ports,
            batch: Batch::new(BURST),
            frame: Vec::new(),
            unsent: 0,
        })
    }

    /// The engine.
    pub fn engine(&mut self) -> &mut Homa<B> {
        &mut self.engine
    }

    /// Hands the engine a batch of the frames that have arrived.
    pub fn receive(&mut self, now: Time) -> io::Result<()> {
        let Self { engine, channel, ports, .. } = self;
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

    /// Sends what the engine has ready.
    pub fn transmit(&mut self, now: Time) {
        self.batch.clear();
        self.engine.send_packets(now, &mut self.batch);
        for packet in self.batch.packets() {
            let Envelope::Ip(IpHeader { dst: host, .. }) = packet.envelope else { continue };
            packet.write_frame(&mut self.frame);
            match self.next_hops.route_to(now, host) {
                Route::Direct(mac) => {
                    frame::set_macs(&mut self.frame, self.mac, mac);
                    self.channel.send(&self.frame);
                }
                Route::Kernel => {
                    let sent = self.next_hops.send_through_kernel(&self.frame[ETHERNET_HEADER..], host);
                    self.unsent += u64::from(sent.is_err());
                }
                Route::Unreachable => self.engine.no_route(now, host),
            }
        }
        self.channel.flush();
    }

    /// The frames that the host itself has lost.
    pub fn drops(&mut self) -> Drops {
        let drops = self.channel.drops();
        Drops { outgoing: drops.outgoing + self.unsent, ..drops }
    }
}

impl<B: Body> AsFd for Driver<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
