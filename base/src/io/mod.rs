//! Live I/O on Linux: frames, netlink, the clock and waiting.

mod link_events;
mod links;
mod netlink;
mod offload;
mod packet_socket;
mod pnet_channel;
mod poller;
mod presence;
mod stall_watch;
mod sys;
mod tc;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

pub use link_events::LinkEvents;
pub use links::LinkState;
pub use netlink::Netlink;
use nix::time::ClockId;
pub use packet_socket::PacketSocket;
pub use pnet_channel::PnetChannel;
pub use pnet_datalink::NetworkInterface;
pub use poller::{Overrun, Poller, Waker};
use socket2::SockFilter;
pub use sys::{disable_offloads, end_with_this_thread, link_rate};
pub use tc::QueueStats;

use crate::Time;
use crate::frame::ETHERNET_HEADER;

/// Room for the longest IPv6 packet behind two VLAN tags. That covers every MTU, and every super-frame but BIG TCP's.
const MAX_FRAME: usize = ETHERNET_HEADER + 2 * 4 + 40 + 65_535;

/// One [`FrameIo::receive`] stops once it has handed over this many frames, so that no port starves another.
const BATCH: usize = 32;

/// Ethernet frames to and from one interface. Nothing blocks: wait on the descriptor.
pub trait FrameIo: AsFd + Send {
    /// Hands a batch of the frames that have arrived to `deliver`.
    ///
    /// An interface that is down merely has none. Once it has been deleted, this fails with [`io::ErrorKind::NotFound`].
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()>;

    /// Sends a frame, by the next [`flush`](Self::flush) at the latest. A failure counts as a drop.
    fn send(&mut self, frame: &[u8]);

    /// Sends the frames that wait for a batch to fill.
    fn flush(&mut self);

    /// How many frames the socket has lost so far.
    fn drops(&mut self) -> Drops;
}

/// Frames that a socket has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops {
    /// They reached the interface, and were not delivered.
    pub incoming: u64,
    /// They were handed over, and did not reach the interface.
    pub outgoing: u64,
}

impl Drops {
    /// In both directions.
    pub fn total(self) -> u64 {
        self.incoming + self.outgoing
    }
}

/// The monotonic clock, which every thread and process on the machine shares.
pub fn now() -> Time {
    Time::ZERO + Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock"))
}

/// The Unix time at which [`now`] was zero.
pub fn clock_origin() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(now() - Time::ZERO)
}

/// Looks up an interface of this thread's network namespace.
pub fn interface(name: &str) -> io::Result<NetworkInterface> {
    let mut all = pnet_datalink::interfaces();
    match all.iter().position(|interface| interface.name == name) {
        Some(found) => Ok(all.swap_remove(found)),
        None => {
            let names: Vec<_> = all.iter().map(|interface| interface.name.as_str()).collect();
            let message = format!("there is no interface {name:?}; there are: {}", names.join(", "));
            Err(io::Error::new(io::ErrorKind::NotFound, message))
        }
    }
}

/// Opens a packet socket that receives nothing until it is bound.
fn open_packet_socket() -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(socket2::Domain::PACKET, socket2::Type::RAW, None).map_err(|error| {
        if error.kind() != io::ErrorKind::PermissionDenied {
            return error;
        }
        let fix = "packet sockets need CAP_NET_RAW: run as root, or in a namespace made by `unshare -rn`";
        io::Error::new(error.kind(), fix)
    })?;
    socket.set_nonblocking(true)?;
    sys::tune_packet_socket(&socket)?;
    Ok(socket)
}

/// Classic BPF that keeps the host's other traffic from costing a copy and a wake-up.
///
/// It also passes the TCP packets that have the urgent pointer by which Homa tells its own in that disguise.
fn filter(protocol: u32) -> [SockFilter; 16] {
    let load_half = |offset| SockFilter::new(0x28, 0, 0, offset);
    let load_byte = |offset| SockFilter::new(0x30, 0, 0, offset);
    let skip = |value, if_equal, otherwise| SockFilter::new(0x15, if_equal, otherwise, value);
    let keep = |bytes| SockFilter::new(0x06, 0, 0, bytes);
    [
        load_half(12),
        skip(0x0800, 0, 5), // IPv4
        load_byte(23),
        skip(1, 10, 0), // ICMP
        skip(6, 0, 8),  // TCP
        load_half(52),
        skip(0xB97D, 7, 8),
        skip(0x86DD, 0, 7), // IPv6
        load_byte(20),
        skip(58, 4, 0), // ICMPv6
        skip(6, 0, 2),
        load_half(72),
        skip(0xB97D, 1, 2),
        skip(protocol, 0, 1),
        keep(u32::MAX),
        keep(0),
    ]
}
