//! Carries Homa's own IP packets, on a machine whose kernel has the same address and other work to do.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use homafab_base::Time;
use homafab_base::frame::ETHERNET_HEADER;
use homafab_base::io::{FrameIo, NetworkInterface, PacketSocket};
use homafab_base::packet::{Batch, Envelope, Packet};
use homafab_network::Error;
use homafab_topology::Topology;
use homafab_transport::{Host, Needs};
use socket2::{Domain, SockFilter, Socket, Type};

const HOMA_PROTOCOL: u8 = 146;
const SEND_BUFFER: usize = 4 << 20;

/// Fails for a transport whose packets the machine's own kernel or NIC would answer, or that needs a model of the link.
pub(in crate::ssh) fn require_carriage(needs: &Needs) -> Result<(), Error> {
    let has_homa_headers = needs.cutoffs_for.is_some() && needs.link_control.is_none();
    if needs.kernel_tcp.is_some() || has_homa_headers {
        return Ok(());
    }
    Err(Error::Unavailable("the ssh backend runs only Homa and the kernel's TCP".into()))
}

pub(super) struct RawIp {
    /// Packets arrive here.
    ring: PacketSocket,
    /// They leave by this, so that the kernel finds the next hop. While it is open, the kernel sends no ICMP for Homa.
    socket: Socket,
    address: IpAddr,
    topology: Arc<Topology>,
    frame: Vec<u8>,
    unsent: u64,
}

impl RawIp {
    pub(super) fn open(interface: &NetworkInterface, address: IpAddr, topology: Arc<Topology>) -> Result<Self, Error> {
        let socket = match Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(i32::from(HOMA_PROTOCOL).into())) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let cure = "raw sockets need root: put `sudo: true` in the inventory, or run homa-udp";
                return Err(Error::Unavailable(cure.into()));
            }
            socket => socket?,
        };
        // A filter that keeps nothing. If the socket's buffer filled, the ICMP would start again.
        socket.attach_filter(&[SockFilter::new(0x06, 0, 0, 0)])?;
        socket.set_header_included_v4(true)?;
        socket.set_send_buffer_size(SEND_BUFFER)?;
        socket.bind(&SocketAddr::new(address, 0).into())?;
        let ring = PacketSocket::for_protocol(interface, HOMA_PROTOCOL)?;
        Ok(Self { ring, socket, address, topology, frame: Vec::new(), unsent: 0 })
    }

    /// Hands the host a batch of the packets that the experiment's other hosts have sent it.
    pub(super) fn receive(&mut self, now: Time, host: &mut dyn Host) -> io::Result<()> {
        self.ring.receive(&mut |frame| {
            if let Some(packet @ Packet { envelope: Envelope::Ip(ip), .. }) = Packet::from_frame(frame)
                && ip.dst == self.address
                && self.topology.host_at(ip.src).is_some()
            {
                host.receive(now, packet);
            }
        })
    }

    pub(super) fn send(&mut self, batch: &Batch) {
        for packet in batch.packets() {
            let Envelope::Ip(ip) = packet.envelope else { continue };
            packet.write_frame(&mut self.frame);
            let sent = self.socket.send_to(&self.frame[ETHERNET_HEADER..], &SocketAddr::new(ip.dst, 0).into());
            self.unsent += u64::from(sent.is_err());
        }
    }

    pub(super) fn drops(&mut self) -> u64 {
        self.ring.drops().total() + self.unsent
    }
}

impl AsFd for RawIp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
