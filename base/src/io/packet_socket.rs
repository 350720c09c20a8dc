use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::Socket;

use super::offload::{self, Offload};
use super::presence::Presence;
use super::sys::{self, Arrival, Content, Ring};
use super::{BATCH, Drops, FrameIo, MAX_FRAME, NetworkInterface, filter, open_packet_socket};

/// How many frames a ring holds: 4 MiB, or 25 ms of full frames at 1 Gbit/s.
const RING_FRAMES: usize = 2048;
/// One read in this many that find nothing asks the socket for its error, so that polling takes few system calls.
const ERROR_CHECK: u32 = 64;
/// What the workspace keeps free before a frame: room for the kernel's offload header, and then for a VLAN tag.
const HEADROOM: usize = offload::HEADER;
/// A VLAN tag follows the two MAC addresses.
const TAG_OFFSET: usize = 12;

/// A packet socket that receives through shared memory, and sends a batch of frames in each system call.
///
/// Frames keep their VLAN tags, and may be as long as any MTU.
pub struct PacketSocket {
    socket: Socket,
    ring: Ring,
    reader: Reader,
    outgoing: Vec<u8>,
    /// Where each waiting frame lies in `outgoing`.
    waiting: Vec<Range<usize>>,
    unsent: u64,
    /// Frames that the kernel did not put in the ring.
    kernel_drops: u64,
    arrivals: u64,
    /// `kernel_drops` and `arrivals` at the last call of `is_jammed`.
    last_look: (u64, u64),
    empty_reads: u32,
}

/// Turns what is in the ring into frames as they would be on a wire.
struct Reader {
    /// Whether an offload header comes before each frame, in both directions.
    has_offloads: bool,
    presence: Presence,
    /// For a frame that is too long for the ring, or must be changed. One byte more shows that it is too long for us.
    workspace: Box<[u8]>,
    segment: Vec<u8>,
    lost: u64,
    oversized: u64,
    added_segments: u64,
}

impl Reader {
    /// Returns how many frames it has delivered.
    #[inline]
    fn read(&mut self, socket: &Socket, arrival: Arrival<'_>, deliver: &mut dyn FnMut(&[u8])) -> usize {
        let offload = if self.has_offloads { Offload::parse(arrival.offload) } else { None };
        let length = match arrival.content {
            Content::Whole(frame) if offload.is_none() && arrival.tag.is_none() => {
                deliver(frame);
                return 1;
            }
            Content::Whole(frame) => {
                self.workspace[HEADROOM..][..frame.len()].copy_from_slice(frame);
                Some(frame.len())
            }
            Content::Queued => self.read_queued(socket).ok(),
            Content::Lost => None,
        };
        let Some(length) = length else {
            self.lost += 1;
            return 0;
        };
        let delivered = self.finish(length, arrival.tag, offload, deliver);
        match delivered {
            Some(count) => self.added_segments += count as u64 - 1,
            None => self.oversized += 1,
        }
        delivered.unwrap_or(0)
    }

    /// Reads a frame from the socket's own queue into the workspace, and returns its length.
    fn read_queued(&mut self, mut socket: &Socket) -> io::Result<usize> {
        let header = if self.has_offloads { offload::HEADER } else { 0 };
        let room = &mut self.workspace[HEADROOM - header..];
        // An error that is pending comes first, and leaves the frame in the queue.
        let length = socket.read(room).or_else(|error| self.presence.note(error).and_then(|()| socket.read(room)))?;
        Ok(length.saturating_sub(header))
    }

    /// Delivers the frame in the workspace, with its tag back in place and its offloads done.
    fn finish(
        &mut self,
        length: usize,
        tag: Option<[u8; 4]>,
        offload: Option<Offload>,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Option<usize> {
        if length > MAX_FRAME {
            return None;
        }
        let added = tag.map_or(0, |tag| tag.len());
        let frame = &mut self.workspace[HEADROOM - added..HEADROOM + length];
        if let Some(tag) = tag {
            let front = frame.get_mut(..added + TAG_OFFSET)?;
            front.copy_within(added.., 0);
            front[TAG_OFFSET..].copy_from_slice(&tag);
        }
        match offload {
            Some(offload) => offload.shifted(added).finish(frame, &mut self.segment, deliver),
            None => {
                deliver(frame);
                Some(1)
            }
        }
    }
}

impl PacketSocket {
    /// Opens a socket for every frame that reaches the interface, which must be in this thread's namespace.
    ///
    /// Its descriptor may stay silent when the interface is deleted. Only repeated calls of `receive` find that out.
    pub fn open(interface: &NetworkInterface) -> io::Result<Self> {
        Self::promiscuous(interface, false)
    }

    /// The same for a switch's port, whose neighbour may have offloads on.
    ///
    /// It finishes partial checksums, and cuts TCP and UDP super-frames into the frames that a NIC would send.
    #[doc(hidden)]
    pub fn for_port(interface: &NetworkInterface) -> io::Result<Self> {
        Self::promiscuous(interface, true)
    }

    /// Opens one for a host, which receives the IP packets of one protocol, and ICMP.
    pub fn for_protocol(interface: &NetworkInterface, protocol: u8) -> io::Result<Self> {
        let socket = open_packet_socket()?;
        socket.attach_filter(&filter(protocol.into()))?;
        let presence = Presence::with_alarm(&interface.name, &socket)?;
        Self::bind(socket, interface, presence, false)
    }

    fn promiscuous(interface: &NetworkInterface, has_offloads: bool) -> io::Result<Self> {
        let this = Self::bind(open_packet_socket()?, interface, Presence::new(&interface.name), has_offloads)?;
        sys::set_promiscuous(&this.socket, interface.index).map(|()| this)
    }

    fn bind(socket: Socket, interface: &NetworkInterface, presence: Presence, has_offloads: bool) -> io::Result<Self> {
        if has_offloads {
            sys::describe_offloads(&socket)?;
        }
        let ring = Ring::attach(&socket, RING_FRAMES)?;
        sys::bind(&socket, interface.index)?;
        let (workspace, segment) = (vec![0; HEADROOM + MAX_FRAME + 1].into(), Vec::new());
        Ok(Self {
            socket,
            ring,
            reader: Reader { has_offloads, presence, workspace, segment, lost: 0, oversized: 0, added_segments: 0 },
            outgoing: Vec::with_capacity(BATCH * Ring::SLOT),
            waiting: Vec::with_capacity(BATCH),
            unsent: 0,
            kernel_drops: 0,
            arrivals: 0,
            last_look: (0, 0),
            empty_reads: 0,
        })
    }

    /// How many of the drops were for an offload: frames past the largest MTU, and those that a port could not finish.
    pub fn oversized(&self) -> u64 {
        self.reader.oversized
    }

    /// How many more frames it has delivered than the kernel has counted, by cutting super-frames.
    #[doc(hidden)]
    pub fn added_segments(&self) -> u64 {
        self.reader.added_segments
    }

    /// Whether the kernel has dropped frames since the last call, although the ring had room. The socket must be replaced.
    ///
    /// The kernel drops a super-frame that an offload header cannot describe: SCTP's, and UDP's before Linux 6.2.
    /// Most versions then leave its slot marked as busy, and so drop every later frame too.
    #[doc(hidden)]
    pub fn is_jammed(&mut self) -> bool {
        self.kernel_drops += sys::take_drops(&self.socket);
        let (drops, arrivals) = std::mem::replace(&mut self.last_look, (self.kernel_drops, self.arrivals));
        self.kernel_drops > drops && self.ring.is_empty() && self.arrivals - arrivals < RING_FRAMES as u64 / 2
    }
}

impl FrameIo for PacketSocket {
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let mut frames = 0;
        while frames < BATCH
            && let Some(delivered) = self.ring.take(|arrival| self.reader.read(&self.socket, arrival, deliver))
        {
            self.arrivals += 1;
            frames += delivered.max(1);
        }
        if frames > 0 {
            return Ok(());
        }
        self.empty_reads = (self.empty_reads + 1) % ERROR_CHECK;
        if self.empty_reads != 0 {
            return Ok(());
        }
        // What made the socket look ready may be an error, which stays until it is taken.
        self.reader.presence.check(&self.socket)
    }

    fn send(&mut self, frame: &[u8]) {
        let start = self.outgoing.len();
        if self.reader.has_offloads {
            self.outgoing.extend_from_slice(&[0; offload::HEADER]);
        }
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
            self.unsent += failed as u64;
            rest = &rest[sent + failed..];
        }
        self.waiting.clear();
        self.outgoing.clear();
    }

    fn drops(&mut self) -> Drops {
        self.kernel_drops += sys::take_drops(&self.socket);
        Drops { incoming: self.kernel_drops + self.reader.lost + self.reader.oversized, outgoing: self.unsent }
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.presence.descriptor(&self.socket)
    }
}
