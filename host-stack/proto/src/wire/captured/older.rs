//! The layouts of the Linux module while it used IP protocol 253. They are rewritten into today's, and read as that.
//!
//! | Branch | Differences |
//! |---|---|
//! | `linux_6.1.38` | An ack has the client's port too, so it takes 12 bytes |
//! | `2.0`, `linux_5.17.7`, `linux_6.0` | That, the type in byte 13, and a 20-byte header before each segment of DATA |

use std::ops::Range;

use super::{Sighting, TYPE_AT, batches, u32_at};
use crate::wire::{COMMON_HEADER, MAX_ACKS, TCP_PROTOCOL, code, is_homa};

/// RFC 3692 leaves it to any experiment, so a packet must look like Homa's too.
pub(super) const PROTOCOL: u8 = 253;

const V2_TYPE_AT: usize = 13;
const V2_SEGMENTS_AT: usize = 40;
/// The offset, the length and an ack.
const V2_SEGMENT_HEADER: usize = 20;

/// Both layouts of DATA have `message_length` and `incoming` where today's has.
const SAME_IN_DATA: Range<usize> = COMMON_HEADER..36;
const ACKS_AT: usize = 30;
const ACK_BYTES: usize = 12;

/// A header in today's layout, built from pieces of an older one. It ends where the first piece is missing.
struct Rewritten<'a> {
    old: &'a [u8],
    new: Vec<u8>,
    is_cut: bool,
}

impl<'a> Rewritten<'a> {
    /// Starts with the common header. Bytes 8 to 10 had no meaning, and now have.
    fn new(old: &'a [u8], kind: u8) -> Self {
        let mut new = old[..old.len().min(COMMON_HEADER)].to_vec();
        new[8..=TYPE_AT].copy_from_slice(&[0, 0, 0, kind]);
        Self { old, new, is_cut: false }
    }

    fn copy(mut self, piece: Range<usize>) -> Self {
        if !self.is_cut {
            self.new.extend(self.old.iter().take(piece.end).skip(piece.start));
            self.is_cut = piece.end > self.old.len();
        }
        self
    }

    /// The id and the server's port, without the client's port between them.
    fn ack(self, at: usize) -> Self {
        self.copy(at..at + 8).copy(at + 10..at + ACK_BYTES)
    }

    /// The cutoff version and the retransmit flag, and no extensions.
    fn version(self, at: usize) -> Self {
        let mut this = self.copy(at..at + 3);
        if !this.is_cut {
            this.new.extend([0; 3]);
        }
        this
    }

    /// The rest of any packet but DATA.
    fn control(self, kind: u8) -> Self {
        let end = self.old.len();
        if kind != code::ACK {
            return self.copy(COMMON_HEADER..end);
        }
        (0..MAX_ACKS).fold(self.copy(COMMON_HEADER..ACKS_AT), |this, slot| this.ack(ACKS_AT + slot * ACK_BYTES))
    }
}

pub(super) fn sightings<'a>(whole: Sighting<'a>, bytes: &[u8]) -> Vec<Sighting<'a>> {
    let type_at = |at: usize| bytes.get(at).copied().filter(|kind| (code::DATA..=code::ACK).contains(kind));
    let rewritten =
        |layout, header: Rewritten<'_>| Sighting { older_layout: Some(layout), bytes: header.new.into(), ..whole };
    if let Some(kind) = type_at(TYPE_AT).filter(|_| is_homa(TCP_PROTOCOL, bytes)) {
        let common = Rewritten::new(bytes, kind);
        let header = match kind {
            code::DATA => common.copy(SAME_IN_DATA).ack(36).version(48).copy(52..56),
            _ => common.control(kind),
        };
        return batches::segments(rewritten("6.1", header), bytes);
    }
    match type_at(V2_TYPE_AT).filter(|_| whole.length >= COMMON_HEADER) {
        None => Vec::new(),
        Some(code::DATA) => {
            let (mut found, mut at) = (Vec::new(), V2_SEGMENTS_AT);
            loop {
                let header =
                    Rewritten::new(bytes, code::DATA).copy(SAME_IN_DATA).ack(at + 8).version(36).copy(at..at + 4);
                let rest = whole.length.saturating_sub(at + V2_SEGMENT_HEADER);
                let payload_bytes = u32_at(bytes, at + 4).map_or(rest, |length| rest.min(length as usize));
                found.push(Sighting { payload_bytes, ..rewritten("2.0", header) });
                at += V2_SEGMENT_HEADER + payload_bytes;
                if at >= whole.length {
                    return found;
                }
            }
        }
        Some(kind) => vec![rewritten("2.0", Rewritten::new(bytes, kind).control(kind))],
    }
}
