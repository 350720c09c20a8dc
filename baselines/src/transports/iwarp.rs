//! Messages as iWARP's Sends, on any TCP.

use homafab_base::packet::Payload;
use homafab_transport::reliable::messages::{Arrival, Body, Framing, Reader, Record};

use super::sends::{self, Buffer, Done};
use crate::iwarp::Iwarp;
use crate::verbs::{CompletionQueue, Device, QueuePair};

/// One host's adapter. Each connection's number is that of its queue pair, and each MPA frame is a record.
pub(super) struct IwarpFraming {
    device: Iwarp<Buffer>,
    queue: CompletionQueue,
    frame: Vec<u8>,
}

impl Framing for IwarpFraming {
    /// [RFC 5044, 5.1](https://www.rfc-editor.org/rfc/rfc5044#section-5.1).
    const ALIGNS_RECORDS: bool = true;
    const HAS_HANDSHAKE: bool = true;

    fn new(mss: u32) -> Self {
        let mut device = Iwarp::for_mss(mss);
        Self { queue: device.verbs().create_queue(), device, frame: Vec::new() }
    }

    fn open(&mut self, reader: Reader) {
        let pair = self.device.create_pair(self.queue, reader.is_client());
        sends::listen(self.device.verbs(), pair, reader);
    }

    fn send(&mut self, connection: usize, body: Body) {
        // A queue pair fails only if TCP has damaged its stream. Its messages then time out.
        let _ = sends::post(&mut self.device, QueuePair(connection), body);
    }

    fn next_record(&mut self, connection: usize, elides: bool) -> Option<Record> {
        self.frame.clear();
        let elided = self.device.transmit_with(QueuePair(connection), elides, &mut self.frame);
        // A Send completes as its last frame is taken.
        let completes = match sends::poll(self.device.verbs(), self.queue) {
            Some(Done::SentOneWay(id)) => Some(id),
            _ => None,
        };
        (!self.frame.is_empty()).then(|| Record::new(&self.frame, elided, completes))
    }

    fn receive(&mut self, connection: usize, bytes: Payload<'_>, elides: bool, mut arrived: impl FnMut(Arrival)) {
        self.device.receive_with(QueuePair(connection), bytes, elides, |verbs| {
            while let Some(done) = sends::poll(verbs, self.queue) {
                if let Done::Arrived(_, arrival) = done {
                    arrived(arrival);
                }
            }
        });
    }
}
