//! The bytes of messages. They are made and checked piece by piece, and never held.

use std::ops::Range;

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
