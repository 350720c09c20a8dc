//! One batch of outgoing packets, from the engine through the gate to the socket.
//!
//! Like packets for one peer form a *run*, which the kernel takes as one datagram and cuts apart as late as it can (GSO).
//! A plain run is gathered from the messages themselves. A sealed one is encrypted into a buffer.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use homafab_base::Time;
use homafab_proto::wire::udp::{self, TRAILER};
use homafab_proto::{Datagram, Datagrams};
use parking_lot::Mutex;

use super::gate::{Gate, Origin, Output, Passage};
use super::sys::{self, BATCH, Envelope};

/// The kernel's limits for a run: its packets, and the payload of one IP packet.
const MAX_SEGMENTS: usize = 64;
pub(super) const MAX_RUN: usize = 65_000;

#[derive(Clone)]
enum Content {
    /// These packets of the batch.
    Gathered(Range<usize>),
    /// These bytes of the buffer.
    Buffered(Range<usize>),
}

#[derive(Clone)]
struct Run {
    to: Origin,
    tos: u8,
    /// The length of each packet. The last may be shorter.
    segment: usize,
    content: Content,
}

impl Run {
    fn packets(&self) -> usize {
        match &self.content {
            Content::Gathered(packets) => packets.len(),
            Content::Buffered(bytes) => bytes.len().div_ceil(self.segment),
        }
    }

    /// Each of its packets as a run of its own.
    fn split(&self) -> Vec<Self> {
        let single = |index: usize| match &self.content {
            Content::Gathered(all) => Content::Gathered(all.start + index..all.start + index + 1),
            Content::Buffered(all) => {
                let start = all.start + index * self.segment;
                Content::Buffered(start..all.end.min(start + self.segment))
            }
        };
        (0..self.packets()).map(|index| Self { content: single(index), ..*self }).collect()
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    pub batch: Datagrams,
    buffer: Vec<u8>,
    runs: Vec<Run>,
    /// How many of them have been sent.
    sent: usize,
    envelopes: Vec<(Envelope, Range<usize>)>,
    /// Set when a NIC without checksum offload has refused GSO, as it does before Linux 6.11.
    lacks_gso: bool,
}

fn length(packet: &Datagram<'_>) -> usize {
    packet.header.len() + packet.payload.len()
}

/// How many packets, from the first on, can be one run.
fn run_length<'a>(mut packets: impl Iterator<Item = Datagram<'a>>, most: usize) -> usize {
    let Some(first) = packets.next() else { return 0 };
    let role = |packet: &Datagram<'_>| udp::sender_id(packet.header).map(|id| id % 2);
    let (segment, mut count) = (length(&first), 1);
    for packet in packets.take(most.min(MAX_RUN / (segment + TRAILER)) - 1) {
        if (packet.peer, packet.tos) != (first.peer, first.tos)
            || role(&packet) != role(&first)
            || length(&packet) > segment
        {
            break;
        }
        count += 1;
        if length(&packet) < segment {
            break;
        }
    }
    count
}

impl Outbox {
    /// Whether all has been sent, so that the batch may be filled again.
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    fn most_segments(&self) -> usize {
        if self.lacks_gso { 1 } else { MAX_SEGMENTS }
    }

    /// Makes runs of what the gate has released, of the batch that the engine has just filled, and of the gate's own packets.
    pub(super) fn prepare(&mut self, now: Time, gate: &Mutex<Gate>, output: &mut Output) {
        self.add_released(now, gate, output);
        self.add_batch(now, gate, output);
        for (Origin { peer, local }, step) in output.steps.drain(..) {
            let packet = Datagram { peer, tos: Output::STEP_LEVEL.tos(), header: &step, payload: &[] };
            self.add(std::iter::once(packet), Passage { local, session: None }, None);
        }
    }

    fn add_batch(&mut self, now: Time, gate: &Mutex<Gate>, output: &mut Output) {
        let (batch, mut start) = (std::mem::take(&mut self.batch), 0);
        while start < batch.len() {
            let run = start..start + run_length(batch.packets(start..batch.len()), self.most_segments());
            start = run.end;
            let passage = gate.lock().pass(now, batch.packets(run.clone()), output);
            if let Some(passage) = passage {
                self.add(batch.packets(run.clone()), passage, Some(run));
            }
        }
        self.batch = batch;
    }

    fn add_released(&mut self, now: Time, gate: &Mutex<Gate>, output: &mut Output) {
        let released = std::mem::take(&mut output.released);
        let mut rest = &released[..];
        while !rest.is_empty() {
            let run;
            (run, rest) = rest.split_at(run_length(rest.iter().map(|held| held.datagram()), self.most_segments()));
            let packets = run.iter().map(|held| held.datagram());
            let passage = gate.lock().pass(now, packets.clone(), output);
            if let Some(passage) = passage {
                self.add(packets, passage, None);
            }
        }
    }

    fn add<'a>(
        &mut self,
        packets: impl Iterator<Item = Datagram<'a>> + Clone,
        Passage { local, session }: Passage,
        in_batch: Option<Range<usize>>,
    ) {
        let Some(first) = packets.clone().next() else { return };
        let (start, segment) = (self.buffer.len(), length(&first) + if session.is_some() { TRAILER } else { 0 });
        let content = match (session, in_batch) {
            (None, Some(range)) => Content::Gathered(range),
            (None, None) => {
                packets.for_each(|packet| self.buffer.extend([packet.header, packet.payload].concat()));
                Content::Buffered(start..self.buffer.len())
            }
            (Some(session), _) => {
                packets.for_each(|packet| session.seal(packet, &mut self.buffer));
                Content::Buffered(start..self.buffer.len())
            }
        };
        self.runs.push(Run { to: Origin { peer: first.peer, local }, tos: first.tos, segment, content });
    }

    /// Sends until it is empty or the socket is full. Adds the peers that the kernel has no route to.
    ///
    /// Says whether there was an error, of which the socket's error queue may tell more.
    pub(super) fn flush(&mut self, socket: BorrowedFd<'_>, unreachable: &mut Vec<SocketAddr>) -> bool {
        // An error may be one that ICMP has left about an earlier packet, so it counts only if it comes twice.
        let (mut last_error, mut has_failed) = (None, false);
        while self.sent < self.runs.len() {
            let errno = match self.send(socket) {
                Ok(count) => {
                    (self.sent, last_error) = (self.sent + count, None);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return has_failed,
                Err(error) => error.raw_os_error(),
            };
            has_failed = true;
            if last_error.replace(errno).is_none() {
                continue;
            }
            last_error = None;
            let run = &self.runs[self.sent];
            match errno {
                // Only for a lone packet does the kernel put the path's MTU in the error queue.
                Some(libc::EMSGSIZE | libc::EINVAL | libc::EIO) if run.packets() > 1 => {
                    self.lacks_gso |= errno == Some(libc::EIO);
                    let singles = run.split().into_iter().take(if self.lacks_gso { usize::MAX } else { 1 });
                    self.runs.splice(self.sent..=self.sent, singles);
                    continue;
                }
                Some(libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EACCES | libc::EINVAL | libc::EADDRNOTAVAIL) => {
                    unreachable.push(run.to.peer);
                }
                // A firewall or a full queue has dropped it, which is a loss like any other.
                _ => {}
            }
            self.sent += 1;
        }
        self.clear();
        has_failed
    }

    fn clear(&mut self) {
        self.batch.clear();
        self.buffer.clear();
        self.runs.clear();
        self.sent = 0;
    }

    /// Appends the pieces of memory that make up a run.
    #[inline]
    fn gather<'a>(batch: &'a Datagrams, buffer: &'a [u8], run: &Run, parts: &mut Vec<IoSlice<'a>>) {
        match run.content.clone() {
            Content::Buffered(bytes) => parts.push(IoSlice::new(&buffer[bytes])),
            Content::Gathered(packets) => {
                for packet in batch.packets(packets) {
                    parts.extend([IoSlice::new(packet.header), IoSlice::new(packet.payload)]);
                }
            }
        }
    }

    fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let runs = &self.runs[self.sent..self.runs.len().min(self.sent + BATCH)];
        let mut parts = Vec::with_capacity(2 * runs.iter().map(Run::packets).sum::<usize>());
        self.envelopes.clear();
        for run in runs {
            let start = parts.len();
            Self::gather(&self.batch, &self.buffer, run, &mut parts);
            let segment = (run.packets() > 1).then_some(run.segment as u16);
            self.envelopes.push((Envelope::to(run.to, run.tos, segment), start..parts.len()));
        }
        sys::send(socket, self.envelopes.iter().map(|(envelope, range)| (envelope, &parts[range.clone()])))
    }

    /// Empties it, and returns its packets as they would be on the wire.
    pub(super) fn take_packets(&mut self) -> Vec<(SocketAddr, Vec<u8>)> {
        let bytes = |single: Run| {
            let mut parts = Vec::new();
            Self::gather(&self.batch, &self.buffer, &single, &mut parts);
            (single.to.peer, parts.iter().flat_map(|part| part.iter().copied()).collect())
        };
        let packets = self.runs.iter().flat_map(Run::split).map(bytes).collect();
        self.clear();
        packets
    }
}
