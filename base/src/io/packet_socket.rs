use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::Socket;

use super::{BATCH, Drops, FrameIo, MAX_FRAME, NetworkInterface, is_transient, open_packet_socket, sys};

/// A promiscuous packet socket that moves a batch of frames in each system call.
pub struct PacketSocket {
    socket: Socket,
    incoming: Box<[u8]>,
    outgoing: Vec<u8>,
    /// Where each waiting frame lies in `outgoing`.
    waiting: Vec<Range<usize>>,
    drops: Drops,
    oversized: u64,
}

impl PacketSocket {
    /// Opens a socket on the interface, which must be in this thread's namespace.
    pub fn open(interface: &NetworkInterface) -> io::Result<Self> {
        let socket = open_packet_socket()?;
        sys::bind_promiscuous(&socket, interface.index)?;
        Ok(Self {
            socket,
            incoming: vec![0; BATCH * MAX_FRAME].into(),
            outgoing: Vec::with_capacity(BATCH * MAX_FRAME),
            waiting: Vec::with_capacity(BATCH),
            drops: Drops::default(),
            oversized: 0,
        })
    }

    /// How many of the drops were frames past the largest MTU, as segmentation offload makes.
    pub fn oversized(&self) -> u64 {
        self.oversized
    }
}

impl FrameIo for PacketSocket {
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let mut lengths = [0; BATCH];
        let count = match sys::receive_batch(&self.socket, &mut self.incoming, &mut lengths) {
            Err(error) if is_transient(&error) => 0,
            result => result?,
        };
        for (slot, length) in self.incoming.chunks_exact(MAX_FRAME).zip(&lengths[..count]) {
            match slot.get(..*length) {
                Some(frame) => deliver(frame),
                None => self.oversized += 1,
            }
        }
        Ok(())
    }

    fn send(&mut self, frame: &[u8]) {
        let start = self.outgoing.len();
        self.outgoing.extend_from_slice(frame);
        self.waiting.push(start..self.outgoing.len());
        if self.waiting.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let mut rest = self.waiting.as_slice();
        while !rest.is_empty() {
            let frames = rest.iter().map(|range| &self.outgoing[range.clone()]);
            let sent = sys::send_batch(&self.socket, frames).unwrap_or(0);
            // The call stops at the first frame that fails, and skipping it lets the others go.
            let failed = usize::from(sent < rest.len());
            self.drops.outgoing += failed as u64;
            rest = &rest[sent + failed..];
        }
        self.waiting.clear();
        self.outgoing.clear();
    }

    fn drops(&mut self) -> Drops {
        self.drops.incoming += sys::take_drops(&self.socket);
        Drops { incoming: self.drops.incoming + self.oversized, ..self.drops }
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
