use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::Socket;

use super::sys::{self, Arrival, Ring};
use super::{BATCH, Drops, FrameIo, MAX_FRAME, NetworkInterface, filter, is_transient, open_packet_socket};

/// How many frames a ring holds: 4 MiB, or 25 ms of full frames at 1 Gbit/s.
const RING_FRAMES: usize = 2048;
/// One read in this many that find nothing asks the socket for its error, so that polling takes few system calls.
const ERROR_CHECK: u32 = 64;

/// A packet socket that receives through shared memory, and sends a batch of frames in each system call.
pub struct PacketSocket {
    socket: Socket,
    ring: Ring,
    /// For a frame that is too long for the ring. One byte more shows that it is too long for us.
    long: Box<[u8]>,
    outgoing: Vec<u8>,
    /// Where each waiting frame lies in `outgoing`.
    waiting: Vec<Range<usize>>,
    drops: Drops,
    oversized: u64,
    empty_reads: u32,
}

impl PacketSocket {
    /// Opens a socket for every frame that reaches the interface, which must be in this thread's namespace.
    pub fn open(interface: &NetworkInterface) -> io::Result<Self> {
        let this = Self::bind(open_packet_socket()?, interface)?;
        sys::set_promiscuous(&this.socket, interface.index).map(|()| this)
    }

    /// Opens one for a host, which receives the IP packets of one protocol, and ICMP.
    pub fn for_protocol(interface: &NetworkInterface, protocol: u8) -> io::Result<Self> {
        let socket = open_packet_socket()?;
        socket.attach_filter(&filter(protocol.into()))?;
        Self::bind(socket, interface)
    }

    fn bind(socket: Socket, interface: &NetworkInterface) -> io::Result<Self> {
        let ring = Ring::attach(&socket, RING_FRAMES)?;
        sys::bind(&socket, interface.index)?;
        Ok(Self {
            socket,
            ring,
            long: vec![0; MAX_FRAME + 1].into(),
            outgoing: Vec::with_capacity(BATCH * MAX_FRAME),
            waiting: Vec::with_capacity(BATCH),
            drops: Drops::default(),
            oversized: 0,
            empty_reads: 0,
        })
    }

    /// How many of the drops were frames past the largest MTU, as segmentation offload makes.
    pub fn oversized(&self) -> u64 {
        self.oversized
    }
}

impl FrameIo for PacketSocket {
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let Self { socket, ring, long, drops, oversized, .. } = self;
        let mut read = |arrival: Arrival<'_>| match arrival {
            Arrival::Whole(frame) => deliver(frame),
            // An error that is pending comes first, and leaves the frame in the queue.
            Arrival::Queued => match (&*socket).read(long).or_else(|_| (&*socket).read(long)) {
                Ok(length @ ..=MAX_FRAME) => deliver(&long[..length]),
                Ok(_) => *oversized += 1,
                Err(_) => drops.incoming += 1,
            },
            Arrival::Lost => drops.incoming += 1,
        };
        if std::iter::from_fn(|| ring.take(&mut read)).take(BATCH).count() > 0 {
            return Ok(());
        }
        self.empty_reads = (self.empty_reads + 1) % ERROR_CHECK;
        if self.empty_reads != 0 {
            return Ok(());
        }
        // What made the socket look ready may be an error, which stays until it is taken.
        socket.take_error()?.filter(|error| !is_transient(error)).map_or(Ok(()), Err)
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
