use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::time::Duration;

use pnet_datalink::{Channel, Config, DataLinkReceiver, DataLinkSender};
use socket2::{SockFilter, Socket};

use super::{BATCH, Drops, FrameIo, MAX_FRAME, NetworkInterface, is_transient, open_packet_socket, sys};

/// A host's frames, through pnet's data-link channel.
pub struct PnetChannel {
    /// A second handle on pnet's socket, to wait on it and to read its drop count.
    socket: Socket,
    sender: Box<dyn DataLinkSender>,
    receiver: Box<dyn DataLinkReceiver>,
    drops: Drops,
}

impl PnetChannel {
    /// Opens a channel that receives the IP packets of one protocol, and ICMP.
    pub fn open(interface: &NetworkInterface, protocol: u8) -> io::Result<Self> {
        let socket = open_packet_socket()?;
        socket.attach_filter(&filter(protocol.into()))?;
        let config = Config {
            write_buffer_size: MAX_FRAME,
            read_buffer_size: MAX_FRAME,
            read_timeout: Some(Duration::ZERO),
            write_timeout: Some(Duration::ZERO),
            promiscuous: false,
            socket_fd: Some(socket.try_clone()?.into_raw_fd()),
            ..Config::default()
        };
        match pnet_datalink::channel(interface, config)? {
            Channel::Ethernet(sender, receiver) => Ok(Self { socket, sender, receiver, drops: Drops::default() }),
            _ => Err(io::Error::other(format!("{} is not an Ethernet interface", interface.name))),
        }
    }
}

/// Classic BPF that keeps the host's other traffic from costing a copy and a wake-up.
fn filter(protocol: u32) -> [SockFilter; 10] {
    let load_half = |offset| SockFilter::new(0x28, 0, 0, offset);
    let load_byte = |offset| SockFilter::new(0x30, 0, 0, offset);
    let skip = |value, if_equal, otherwise| SockFilter::new(0x15, if_equal, otherwise, value);
    let keep = |bytes| SockFilter::new(0x06, 0, 0, bytes);
    [
        load_half(12),
        skip(0x0800, 0, 2),
        load_byte(23),
        skip(1, 4, 3), // ICMP
        skip(0x86DD, 0, 4),
        load_byte(20),
        skip(58, 1, 0), // ICMPv6
        skip(protocol, 0, 1),
        keep(u32::MAX),
        keep(0),
    ]
}

impl FrameIo for PnetChannel {
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for _ in 0..BATCH {
            match self.receiver.next() {
                Ok(frame) => deliver(frame),
                Err(error) if is_transient(&error) => break,
                // pnet hides the socket's own error, which stays pending until it is taken.
                Err(error) => {
                    let error = self.socket.take_error()?.unwrap_or(error);
                    return if is_transient(&error) { Ok(()) } else { Err(error) };
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, frame: &[u8]) {
        if !matches!(self.sender.send_to(frame, None), Some(Ok(()))) {
            self.drops.outgoing += 1;
        }
    }

    fn flush(&mut self) {}

    fn drops(&mut self) -> Drops {
        self.drops.incoming += sys::take_drops(&self.socket);
        self.drops
    }
}

impl AsFd for PnetChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
