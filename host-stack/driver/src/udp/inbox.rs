//! One batch of incoming datagrams, from the socket through the gate to the engine.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use homafab_base::Time;
use homafab_proto::wire::udp;
use homafab_proto::{Body, Homa};
use parking_lot::Mutex;

use super::cipher::session_number;
use super::envelope::{Arrival, Undelivered};
use super::gate::{Admission, Gate, Output};
use super::sys::{self, BATCH, Envelope};

/// GRO joins at most 64 KiB. One more cache line keeps the buffers' starts from competing for one cache set.
const BUFFER: usize = (64 << 10) + 64;
const LEAST_BATCH: usize = 4;

/// The packets of one datagram that the gate has let in.
struct Admitted {
    peer: SocketAddr,
    tos: u8,
    packets: Range<usize>,
}

pub(super) struct Inbox {
    /// Only the pages that datagrams reach take memory.
    buffers: Box<[u8]>,
    envelopes: Box<[Envelope; BATCH]>,
    /// How many datagrams to ask for. It follows how many come, as each costs a little to prepare for.
    batch: usize,
    admitted: Vec<Admitted>,
    /// Where in the buffers each packet lies.
    packets: Vec<Range<usize>>,
    invalid: u64,
}

impl Inbox {
    pub(super) fn new() -> Self {
        let (buffers, envelopes) = (vec![0; BATCH * BUFFER].into(), Box::new([Envelope::default(); BATCH]));
        Self { buffers, envelopes, batch: LEAST_BATCH, admitted: Vec::new(), packets: Vec::new(), invalid: 0 }
    }

    fn fill(&mut self, socket: BorrowedFd<'_>, most: usize, flags: libc::c_int) -> io::Result<usize> {
        match sys::receive(socket, self.buffers.chunks_mut(BUFFER), &mut self.envelopes[..most], flags) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    /// Reads a batch from the socket, and says whether that may have more. An error is one about an earlier packet of ours.
    ///
    /// A batch that is not full has emptied the socket, which spares the system call that would only say so.
    pub(super) fn read(&mut self, socket: BorrowedFd<'_>, gate: &Mutex<Gate>, output: &mut Output) -> io::Result<bool> {
        let count = self.fill(socket, self.batch, 0)?;
        let is_full = count == self.batch;
        self.batch = (2 * count).clamp(LEAST_BATCH, BATCH);
        let now = homafab_base::io::now();
        for index in 0..count {
            let envelope = &self.envelopes[index];
            match envelope.arrival() {
                Some(arrival) => {
                    self.admit(now, index * BUFFER..index * BUFFER + envelope.length, &arrival, gate, output)
                }
                None => self.invalid += 1,
            }
        }
        Ok(is_full)
    }

    /// Takes a datagram as if it had come from the socket. The batch before it must have been delivered.
    pub(super) fn put(&mut self, now: Time, bytes: &[u8], arrival: &Arrival, gate: &Mutex<Gate>, output: &mut Output) {
        self.buffers[..bytes.len()].copy_from_slice(bytes);
        self.admit(now, 0..bytes.len(), arrival, gate, output);
    }

    /// Takes each packet of a datagram through the gate. That is asked once for a run of like packets.
    fn admit(&mut self, now: Time, datagram: Range<usize>, arrival: &Arrival, gate: &Mutex<Gate>, output: &mut Output) {
        let (&Arrival { origin, tos, segment }, mut admission) = (arrival, Admission::Invalid);
        let (first_packet, mut last_id, mut unreported) = (self.packets.len(), 0, 0);
        for start in datagram.clone().step_by(segment) {
            let packet = &mut self.buffers[start..datagram.end.min(start + segment)];
            let is_like_last = match &admission {
                _ if udp::is_session(packet) => false,
                Admission::Plain => !udp::is_sealed(packet) && udp::sender_id(packet) == Some(last_id),
                Admission::Sealed { session, .. } => session_number(packet) == Some(session.number),
                Admission::Invalid | Admission::Handled => false,
            };
            if is_like_last {
                unreported += packet.len();
            } else {
                let mut gate = gate.lock();
                gate.admit_more(now, origin, last_id, std::mem::take(&mut unreported));
                admission = gate.admit(now, origin, packet, output);
                last_id = udp::sender_id(packet).unwrap_or(0);
            }
            let length = match &mut admission {
                Admission::Handled => continue,
                Admission::Invalid => None,
                Admission::Plain => Some(packet.len()),
                Admission::Sealed { session, is_confirmed } => session.open(packet).inspect(|_| {
                    if !std::mem::replace(is_confirmed, true) {
                        gate.lock().confirm(now, origin, session.number, output);
                    }
                }),
            };
            match length {
                Some(length) => self.packets.push(start..start + length),
                None => self.invalid += 1,
            }
        }
        self.admitted.push(Admitted { peer: origin.peer, tos, packets: first_packet..self.packets.len() });
        if unreported > 0 {
            gate.lock().admit_more(now, origin, last_id, unreported);
        }
    }

    /// Hands the engine the packets that have been read.
    pub(super) fn deliver<B: Body>(&mut self, engine: &mut Homa<B>, now: Time) {
        for Admitted { peer, tos, packets } in self.admitted.drain(..) {
            engine.receive_datagrams(now, peer, tos, &mut self.buffers, &self.packets[packets]);
        }
        self.packets.clear();
        engine.count_invalid(std::mem::take(&mut self.invalid));
    }

    /// Reads a batch from the socket's error queue. `report` gets each error with the id of the packet that drew it.
    ///
    /// Says whether the queue may have more. The last batch of packets must have been delivered.
    pub(super) fn read_errors(
        &mut self,
        socket: BorrowedFd<'_>,
        mut report: impl FnMut(Undelivered, Option<u64>),
    ) -> bool {
        let count = self.fill(socket, BATCH, libc::MSG_ERRQUEUE).unwrap_or(0);
        for (envelope, buffer) in self.envelopes[..count].iter().zip(self.buffers.chunks(BUFFER)) {
            if let Some(undelivered) = envelope.undelivered() {
                report(undelivered, udp::sender_id(&buffer[..envelope.length]));
            }
        }
        count == BATCH
    }
}
