use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::time::Duration;

use pnet_datalink::{Channel, Config, DataLinkReceiver, DataLinkSender};
use socket2::Socket;

use super::presence::Presence;
use super::{BATCH, Drops, FrameIo, MAX_FRAME, NetworkInterface, filter, open_packet_socket, sys};

/// A host's frames, through pnet's data-link channel: two system calls for each, and no shared memory.
pub struct PnetChannel {
    /// A second handle on pnet's socket, to wait on it and to read its drop count.
    socket: Socket,
    sender: Box<dyn DataLinkSender>,
    receiver: Box<dyn DataLinkReceiver>,
    presence: Presence,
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
            Channel::Ethernet(sender, receiver) => {
                let presence = Presence::with_alarm(&interface.name, &socket)?;
                Ok(Self { socket, sender, receiver, presence, drops: Drops::default() })
            }
            _ => Err(io::Error::other(format!("{} is not an Ethernet interface", interface.name))),
        }
    }
}

impl FrameIo for PnetChannel {
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for delivered in 0..BATCH {
            match self.receiver.next() {
                Ok(frame) => deliver(frame),
                Err(error) if error.kind() == io::ErrorKind::TimedOut && delivered > 0 => break,
                Err(error) => {
                    // pnet may hide the socket's own error, which stays pending until it is taken.
                    self.presence.note(self.socket.take_error()?.unwrap_or(error))?;
                    return self.presence.check(&self.socket);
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
        self.presence.descriptor(&self.socket)
    }
}
