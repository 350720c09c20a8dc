//! Message bodies that are made and checked piece by piece, and never held.

use std::ops::Range;

use homafab_baselines::verbs::Memory;
use homafab_proto::{Body, RpcId};

/// The eight bytes of message `key` that start at `8 * index`. No two messages or places are alike.
fn word(key: u64, index: usize) -> [u8; 8] {
    // Only a sum changes from one word to the next, so that loops over them use vectors.
    let mixed =
        key.wrapping_mul(0xD6E8_FEB8_6659_FD93).wrapping_add((index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    (mixed ^ mixed >> 32).to_le_bytes()
}

/// Appends some of a message's bytes.
pub(crate) fn generate(key: u64, range: Range<usize>, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + range.len(), 0);
    let (head, rest) = out[start..].split_at_mut(range.len().min(range.start.wrapping_neg() % 8));
    let ((words, tail), first) = (rest.as_chunks_mut::<8>(), range.start.div_ceil(8));
    head.copy_from_slice(&word(key, range.start / 8)[range.start % 8..][..head.len()]);
    words.iter_mut().enumerate().for_each(|(index, bytes)| *bytes = word(key, first + index));
    tail.copy_from_slice(&word(key, first + words.len())[..tail.len()]);
}

/// Whether these are the message's bytes from `offset` on.
pub(crate) fn verify(key: u64, offset: usize, bytes: &[u8]) -> bool {
    let (head, rest) = bytes.split_at(bytes.len().min(offset.wrapping_neg() % 8));
    let (words, tail) = rest.as_chunks::<8>();
    let first = offset.div_ceil(8);
    let difference =
        |(index, bytes): (usize, &[u8; 8])| u64::from_ne_bytes(*bytes) ^ u64::from_ne_bytes(word(key, first + index));
    word(key, offset / 8)[offset % 8..].starts_with(head)
        && words.iter().enumerate().map(difference).fold(0, |all, one| all | one) == 0
        && word(key, first + words.len()).starts_with(tail)
}

/// A message. A Homa one's key is its sender's RPC id, which the lab keeps unique across hosts.
#[derive(Debug)]
pub(crate) struct Generated {
    pub key: u64,
    pub length: usize,
    pub is_intact: bool,
}

impl Generated {
    pub(crate) fn new(key: u64, length: u32) -> Self {
        Self { key, length: length as usize, is_intact: true }
    }
}

impl Memory for Generated {
    fn size(&self) -> usize {
        self.length
    }

    fn read(&self, range: Range<usize>, out: &mut Vec<u8>) {
        generate(self.key, range, out);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.is_intact &= verify(self.key, offset, bytes);
    }
}

impl Body for Generated {
    /// The message, and how many bytes have been written.
    type Partial = (Self, usize);

    fn length(&self) -> usize {
        self.length
    }

    fn read(&self, range: Range<usize>, frame: &mut Vec<u8>) {
        generate(self.key, range, frame);
    }

    fn begin(rpc: RpcId, length: usize) -> Self::Partial {
        (Self { key: rpc.id ^ 1, length, is_intact: true }, 0)
    }

    fn write((message, written): &mut Self::Partial, offset: usize, bytes: &[u8]) {
        message.is_intact &= verify(message.key, offset, bytes);
        *written += bytes.len();
    }

    fn finish((message, written): Self::Partial) -> Self {
        Self { is_intact: message.is_intact && written == message.length, ..message }
    }

    fn held(&self) -> usize {
        0
    }

    fn held_partial(_: &Self::Partial) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
