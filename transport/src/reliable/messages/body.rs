//! The bytes of a request or a response on a connection.
//!
//! A label replaces the first eight bytes of the payload, so naming the message costs nothing on the wire. Only a
//! message shorter than the label grows.
//!
//! ```text
//! 0          4        8                       max(length, 8)
//! │ sequence │ length │ payload, from its byte 8 on │
//! ```

use std::ops::Range;

use homafab_base::packet::Payload;
use homafab_topology::HostId;
use homafab_workload::{Message, MessageId};

use crate::payload::{self, Integrity};

const LABEL: usize = 8;

/// A request or a response to send.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    id: MessageId,
    length: u32,
    is_response: bool,
    is_one_way: bool,
}

impl Body {
    /// A message's request.
    pub fn request(message: &Message) -> Self {
        Self { id: message.id, length: message.bytes, is_response: false, is_one_way: message.response.is_none() }
    }

    /// A response of this length.
    pub fn response(id: MessageId, length: u32) -> Self {
        Self { id, length, is_response: true, is_one_way: false }
    }

    /// Its message.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Its length on the wire.
    pub fn size(&self) -> usize {
        LABEL.max(self.length as usize)
    }

    /// Its message, if it is a request that gets no response. Only an acknowledgement tells the client that it is done.
    pub fn one_way(&self) -> Option<MessageId> {
        self.is_one_way.then_some(self.id)
    }

    /// Appends some of its bytes. If `elides`, it leaves out all but the label, and returns how many those are.
    pub fn read(&self, range: Range<usize>, elides: bool, out: &mut Vec<u8>) -> usize {
        read_with_head(&self.label(), self.key(), range, elides, out)
    }

    pub(super) fn label(&self) -> [u8; LABEL] {
        (u64::from(self.id.sequence) << 32 | u64::from(self.length)).to_be_bytes()
    }

    pub(super) fn key(&self) -> u64 {
        payload::key(self.id, self.is_response)
    }
}

/// Appends part of a payload whose start is replaced by `head`. Returns how many bytes it elided.
pub(super) fn read_with_head(head: &[u8], key: u64, range: Range<usize>, elides: bool, out: &mut Vec<u8>) -> usize {
    if range.start < head.len() {
        out.extend_from_slice(&head[range.start..range.end.min(head.len())]);
    }
    let rest = range.start.max(head.len())..range.end;
    if elides {
        return rest.len();
    }
    if !rest.is_empty() {
        payload::generate(key, rest, out);
    }
    0
}

/// A request or a response that has arrived whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrival {
    /// Its message.
    pub id: MessageId,
    /// Which of the two it is.
    pub is_response: bool,
    /// The length in its label.
    pub length: u32,
    /// Whether it had that length, with the right bytes in the right places.
    pub integrity: Integrity,
}

/// Checks the bodies that come in on one connection, one after another and each in order.
#[derive(Clone, Copy, Debug)]
pub struct Reader {
    client: HostId,
    reads_responses: bool,
    label: [u8; LABEL],
    received: usize,
    integrity: Integrity,
}

impl Reader {
    /// For a server's end of a connection from this client.
    pub fn of_requests(client: HostId) -> Self {
        Self { client, reads_responses: false, label: [0; LABEL], received: 0, integrity: Integrity::Intact }
    }

    /// For this client's own end.
    pub fn of_responses(client: HostId) -> Self {
        Self { reads_responses: true, ..Self::of_requests(client) }
    }

    /// Whether it is at the client's end.
    pub fn is_client(&self) -> bool {
        self.reads_responses
    }

    fn id(&self) -> MessageId {
        MessageId { client: self.client, sequence: (u64::from_be_bytes(self.label) >> 32) as u32 }
    }

    fn length(&self) -> u32 {
        u64::from_be_bytes(self.label) as u32
    }

    /// How many bytes are missing of the label or, once that is whole, of the body.
    pub(super) fn missing(&self) -> usize {
        let size = if self.received < LABEL { LABEL } else { LABEL.max(self.length() as usize) };
        size.saturating_sub(self.received)
    }

    /// Takes bytes that come with their offset in the current body. It is damaged unless they are the next.
    #[inline]
    pub fn push_at(&mut self, offset: usize, piece: Payload<'_>) {
        if offset != self.received {
            self.integrity = Integrity::Damaged;
        }
        self.push(piece);
    }

    /// Takes the next bytes of the current body.
    #[inline]
    pub fn push(&mut self, piece: Payload<'_>) {
        if !piece.bytes.is_empty() {
            self.check(piece.bytes);
        }
        self.received += piece.len();
    }

    fn check(&mut self, bytes: &[u8]) {
        let room = &mut self.label[self.received.min(LABEL)..];
        let (label, rest) = bytes.split_at(room.len().min(bytes.len()));
        room[..label.len()].copy_from_slice(label);
        let key = payload::key(self.id(), self.reads_responses);
        self.integrity = self.integrity.max(Integrity::of(key, self.received + label.len(), rest));
    }

    /// Ends the current body, and gets ready for the next.
    pub fn finish(&mut self) -> Arrival {
        let is_whole = self.received == LABEL.max(self.length() as usize);
        let integrity = if is_whole { self.integrity } else { Integrity::Damaged };
        let arrival = Arrival { id: self.id(), is_response: self.reads_responses, length: self.length(), integrity };
        self.received = 0;
        self.integrity = Integrity::Intact;
        arrival
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: MessageId = MessageId { client: HostId(3), sequence: 7 };

    fn arrival(length: u32, change: impl FnOnce(&mut Vec<u8>)) -> Arrival {
        let (body, mut bytes, mut reader) = (Body::response(ID, length), Vec::new(), Reader::of_responses(ID.client));
        body.read(0..body.size(), false, &mut bytes);
        change(&mut bytes);
        for piece in bytes.chunks(3) {
            reader.push(Payload::new(piece, 0));
        }
        reader.finish()
    }

    #[test]
    fn a_body_of_any_length_names_its_message() {
        for length in [1, 7, 8, 9, 100] {
            assert_eq!(
                arrival(length, |_| {}),
                Arrival { id: ID, is_response: true, length, integrity: Integrity::Intact }
            );
        }
    }

    #[test]
    fn a_changed_or_shortened_body_is_not_intact() {
        assert_eq!(arrival(100, |bytes| bytes[50] ^= 1).integrity, Integrity::Damaged);
        assert_eq!(arrival(100, |bytes| bytes.truncate(99)).integrity, Integrity::Damaged);
    }

    #[test]
    fn elided_pieces_must_each_follow_the_last() {
        for (offset, integrity) in [(49, Integrity::Damaged), (50, Integrity::Intact), (51, Integrity::Damaged)] {
            let mut reader = Reader::of_responses(ID.client);
            reader.push_at(0, Payload::new(&Body::response(ID, 100).label(), 42));
            reader.push_at(offset, Payload::new(&[], 50));
            assert_eq!(reader.finish().integrity, integrity);
        }
    }
}
