//! The bytes of messages. They are made and checked piece by piece, and never held.
//!
//! A driver that [elides](homafab_base::packet::Batch::elides) carries only their number, so only the ranges can be
//! checked. Some elided bytes may still arrive as zeros: a switch makes those that its P4 program reads.

use std::ops::Range;

use homafab_base::packet::Payload;
use homafab_workload::MessageId;

/// What sets the bytes of one request or response apart from those of every other.
pub fn key(id: MessageId, is_response: bool) -> u64 {
    (u64::from(id.client.0) + 1) << 33 | u64::from(id.sequence) << 1 | u64::from(is_response)
}

/// The eight bytes of message `key` that start at `8 * index`. No two messages or places are alike.
fn word(key: u64, index: usize) -> [u8; 8] {
    // Only a sum changes from one word to the next, so that loops over them use vectors.
    let mixed =
        key.wrapping_mul(0xD6E8_FEB8_6659_FD93).wrapping_add((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    (mixed ^ mixed >> 32).to_le_bytes()
}

/// Appends some of a message's bytes.
pub fn generate(key: u64, range: Range<usize>, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + range.len(), 0);
    let (head, rest) = out[start..].split_at_mut(range.len().min(range.start.wrapping_neg() % 8));
    let ((words, tail), first) = (rest.as_chunks_mut::<8>(), range.start.div_ceil(8));
    head.copy_from_slice(&word(key, range.start / 8)[range.start % 8..][..head.len()]);
    words.iter_mut().enumerate().for_each(|(index, bytes)| *bytes = word(key, first + index));
    tail.copy_from_slice(&word(key, first + words.len())[..tail.len()]);
}

/// Whether these are the message's bytes from `offset` on.
pub fn verify(key: u64, offset: usize, bytes: &[u8]) -> bool {
    let (head, rest) = bytes.split_at(bytes.len().min(offset.wrapping_neg() % 8));
    let (words, tail) = rest.as_chunks::<8>();
    let first = offset.div_ceil(8);
    let difference =
        |(index, bytes): (usize, &[u8; 8])| u64::from_ne_bytes(*bytes) ^ u64::from_ne_bytes(word(key, first + index));
    word(key, offset / 8)[offset % 8..].starts_with(head)
        && words.iter().enumerate().map(difference).fold(0, |all, one| all | one) == 0
        && word(key, first + words.len()).starts_with(tail)
}

/// How a message, or a piece of one, has arrived. That of a message is the greatest among its pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Integrity {
    /// Each byte came once, and those that were present were right.
    Intact,
    /// The same, but some were zeros, as elided bytes may become.
    Zeroed,
    /// There was a gap, an overlap or a wrong byte.
    Damaged,
}

impl Integrity {
    /// That of the bytes which are present at `offset` of message `key`.
    #[inline]
    pub fn of(key: u64, offset: usize, bytes: &[u8]) -> Self {
        if bytes.is_empty() || verify(key, offset, bytes) {
            Self::Intact
        } else if bytes.iter().all(|byte| *byte == 0) {
            Self::Zeroed
        } else {
            Self::Damaged
        }
    }

    /// What to report in an [`Event`](crate::Event).
    ///
    /// `elides` is what the host's last batch said. Before its first, a host should take it to be true.
    pub fn is_intact(self, elides: bool) -> bool {
        self == Self::Intact || (self == Self::Zeroed && elides)
    }
}

/// Checks a message whose pieces come in any order, in 16 bytes.
///
/// Pieces cover a message exactly once if each starts where one other ends, but for the message's own two ends. So it
/// adds a hash of each piece's end and subtracts one of its start. A gap or an overlap leaves a remainder, but for a
/// chance of one in four billion.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    key: u64,
    remainder: u32,
    bytes: Integrity,
}

fn hash_of(offset: usize) -> u32 {
    let product = (offset as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((product ^ product >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) as u32
}

impl Check {
    /// For message `key`, which has this length.
    pub fn new(key: u64, length: usize) -> Self {
        Self { key, remainder: hash_of(0).wrapping_sub(hash_of(length)), bytes: Integrity::Intact }
    }

    /// Takes a piece.
    #[inline]
    pub fn add(&mut self, offset: usize, piece: Payload<'_>) {
        self.remainder = self.remainder.wrapping_add(hash_of(offset + piece.len())).wrapping_sub(hash_of(offset));
        self.bytes = self.bytes.max(Integrity::of(self.key, offset, piece.bytes));
    }

    /// The verdict, once the message should be whole.
    pub fn finish(self) -> Integrity {
        if self.remainder == 0 { self.bytes } else { Integrity::Damaged }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elided_pieces_must_cover_the_message_exactly_once() {
        let verdict = |pieces: &[(usize, usize)]| {
            let mut check = Check::new(7, 300);
            for (offset, length) in pieces {
                check.add(*offset, Payload::new(&[], *length));
            }
            check.finish()
        };
        assert_eq!(verdict(&[(200, 100), (0, 50), (50, 150)]), Integrity::Intact);
        assert_eq!(verdict(&[(0, 100), (200, 100)]), Integrity::Damaged);
        assert_eq!(verdict(&[(0, 200), (100, 200)]), Integrity::Damaged);
        // The right number of bytes, in the wrong places.
        assert_eq!(verdict(&[(0, 100), (0, 100), (200, 100)]), Integrity::Damaged);
        assert_eq!(verdict(&[(0, 100), (101, 100), (200, 100)]), Integrity::Damaged);
    }

    #[test]
    fn zeros_are_excused_only_under_a_driver_that_elides_and_other_bytes_never() {
        let verdicts = |bytes: &[u8]| [true, false].map(|elides| Integrity::of(7, 0, bytes).is_intact(elides));
        assert_eq!(verdicts(&word(7, 0)), [true, true]);
        assert_eq!(verdicts(&[0; 8]), [true, false]);
        assert_eq!(verdicts(&[0, 0, 0, 1]), [false, false]);
    }

    #[test]
    fn any_piece_verifies_and_any_flipped_bit_or_shift_does_not() {
        for (start, length) in (0..18).flat_map(|start| (1..30).map(move |length| (start, length))) {
            let mut bytes = vec![0xAA];
            generate(7, start..start + length, &mut bytes);
            let piece = &mut bytes[1..];
            assert!(piece.len() == length && verify(7, start, piece));
            assert!(length < 4 || !(verify(8, start, piece) || verify(7, start + 8, piece)));
            for index in 0..length {
                piece[index] ^= 1;
                assert!(!verify(7, start, piece));
                piece[index] ^= 1;
            }
        }
    }
}
