//! Carries a transport's packets in UDP datagrams, through the kernel's sockets, so that its hosts need no privilege.

mod socket;

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use homafab_base::frame::IpHeader;
use homafab_base::packet::{Batch, Envelope, Packet, Payload};
use homafab_base::{Cutoffs, Time};
use homafab_topology::Topology;
use homafab_transport::{Event, Host, HostContext, KernelTcp, Message, MessageId, Needs, Transport};
pub(crate) use socket::TosSocket;

/// Every host sends from this port, and receives on it.
const PORT: u16 = 4000;
/// How many packets a host reads or sends before the other direction gets its turn.
const BATCH_PACKETS: usize = 32;

/// A transport whose packets each follow a UDP header, in place of the IP header itself. It runs live only.
pub struct OverUdp {
    /// It must leave room for [`HEADER`](Self::HEADER) in each packet.
    pub inner: Box<dyn Transport>,
    /// The IP protocol of its own packets.
    pub protocol: u8,
    /// Whether the run is live. A simulation refuses it.
    pub is_live: bool,
}

impl OverUdp {
    /// The length of UDP's header.
    pub const HEADER: u32 = 8;
}

impl Transport for OverUdp {
    fn needs(&self) -> Needs {
        let mut needs = self.inner.needs();
        needs.mtu += Self::HEADER;
        needs.varies_ports = false;
        // This is what gives a host's kernel an address and a route. TCP's settings on that are Linux's defaults.
        needs.kernel_tcp = Some(KernelTcp::new(Duration::from_millis(200), false));
        needs
    }

    fn obstacle(&self) -> Option<String> {
        (!self.is_live).then(|| "it uses the kernel's UDP sockets, so it runs live only".into())
    }

    fn sockets(&self, _: &[homafab_transport::Flow]) -> u64 {
        1
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let IpAddr::V4(address) = context.nic().address else {
            return Err(io::Error::other("the lab carries packets in UDP over IPv4 only"));
        };
        Ok(Box::new(UdpHost {
            inner: self.inner.host(context)?,
            socket: TosSocket::bind(SocketAddrV4::new(address, PORT))?,
            address: address.into(),
            protocol: self.protocol,
            topology: Arc::clone(&context.topology),
            batch: Batch::new(BATCH_PACKETS),
            input: vec![0; self.needs().mtu as usize].into(),
            has_read: false,
            error: None,
        }))
    }
}

struct UdpHost {
    inner: Box<dyn Host>,
    socket: TosSocket,
    address: IpAddr,
    protocol: u8,
    topology: Arc<Topology>,
    batch: Batch,
    input: Box<[u8]>,
    /// Whether the socket has been read since the last `transmit`.
    has_read: bool,
    error: Option<io::Error>,
}

impl UdpHost {
    fn read(&mut self, now: Time) -> io::Result<()> {
        for _ in 0..BATCH_PACKETS {
            let Some(arrival) = self.socket.receive(&mut self.input)? else { break };
            let src = IpAddr::V4(*arrival.from.ip());
            if self.topology.host_at(src).is_some() {
                let ip = IpHeader { src, dst: self.address, protocol: self.protocol, tos: arrival.tos };
                self.inner.receive(now, Packet::new(Envelope::Ip(ip), Payload::new(&self.input[..arrival.length], 0)));
            }
        }
        Ok(())
    }
}

impl Host for UdpHost {
    fn send(&mut self, now: Time, message: Message) {
        self.inner.send(now, message);
    }

    fn respond(&mut self, now: Time, id: MessageId, bytes: Option<u32>) {
        self.inner.respond(now, id, bytes);
    }

    /// The kernel gets this host's packets.
    fn receive(&mut self, _: Time, _: Packet<'_>) {}

    fn poll_event(&mut self, now: Time) -> Option<Event> {
        if !std::mem::replace(&mut self.has_read, true)
            && let Err(error) = self.read(now)
        {
            self.error.get_or_insert(error);
        }
        self.inner.poll_event(now)
    }

    fn transmit(&mut self, now: Time, _: &mut Batch) {
        self.has_read = false;
        loop {
            self.batch.clear();
            self.inner.transmit(now, &mut self.batch);
            for packet in self.batch.packets() {
                let Envelope::Ip(ip) = packet.envelope else { continue };
                // A full socket loses the packet, as a full queue would.
                if let Err(error) = self.socket.send((ip.dst, PORT).into(), ip.tos, packet.content.bytes)
                    && error.kind() != io::ErrorKind::WouldBlock
                {
                    self.error.get_or_insert(io::Error::other(format!("cannot send to {}: {error}", ip.dst)));
                }
            }
            if !self.batch.is_full() {
                return;
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.inner.deadline()
    }

    fn retransmissions(&self) -> Option<u64> {
        self.inner.retransmissions()
    }

    fn set_cutoffs(&mut self, cutoffs: Cutoffs) {
        self.inner.set_cutoffs(cutoffs);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.error.take().or_else(|| self.inner.take_error())
    }
}
