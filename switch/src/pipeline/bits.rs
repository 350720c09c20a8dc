//! Fields at any bit offset, to and from bytes.

use std::borrow::BorrowMut;

use homafab_p4runtime::value::MAX_WIDTH;

use crate::program::Field;

/// Reads `width` bits that start `offset` bits in. Bits past the end are zero.
#[inline(always)]
pub(crate) fn read(bytes: &[u8], offset: usize, width: u32) -> u128 {
    match (bytes.get(offset / 8..).and_then(<[u8]>::first_chunk), width) {
        (Some(word), 1..=56) => (u64::from_be_bytes(*word) << (offset % 8) >> (64 - width)).into(),
        _ => read_wide(bytes, offset, width),
    }
}

fn read_wide(bytes: &[u8], offset: usize, width: u32) -> u128 {
    let skip = (offset % 8) as u32;
    if skip + width > MAX_WIDTH {
        return read(bytes, offset, width - 8) << 8 | read(bytes, offset + width as usize - 8, 8);
    }
    let rest = bytes.get(offset / 8..).unwrap_or_default();
    let window = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    (u128::from_be_bytes(window) << skip).checked_shr(MAX_WIDTH - width).unwrap_or(0)
}

/// Replaces `width` bits that start `offset` bits in with the low bits of a value.
#[inline(always)]
pub(crate) fn write(bytes: &mut [u8], offset: usize, mut width: u32, mut value: u128) {
    while width > 0 {
        let (end, piece) = (offset + width as usize, width.min(56));
        let spare = end.wrapping_neg() % 8;
        let (mut new, mut which) = ((value as u64) << spare, ((1u64 << piece) - 1) << spare);
        for byte in bytes[(end - piece as usize) / 8..end.div_ceil(8)].iter_mut().rev() {
            *byte ^= (*byte ^ new as u8) & which as u8;
            (new, which) = (new >> 8, which >> 8);
        }
        (width, value) = (width - piece, value >> 56);
    }
}

/// The slot and the width of each piece of a varbit that holds `bits`.
pub(super) fn varbit_pieces(field: &Field, bits: usize) -> impl Iterator<Item = (usize, u32)> {
    let widths = (0..bits).step_by(MAX_WIDTH as usize).map(move |done| MAX_WIDTH.min((bits - done) as u32));
    (usize::from(field.slot) + 1..).zip(widths)
}

/// Appends fields to a `Vec<u8>`, which it owns or borrows.
#[derive(Default)]
pub(crate) struct Writer<B> {
    out: B,
    /// The low `pending_bits` of this have not been written yet. They are fewer than 64.
    pending: u64,
    pending_bits: u32,
}

impl<B: BorrowMut<Vec<u8>>> Writer<B> {
    pub(crate) fn appending(out: B) -> Self {
        Self { out, pending: 0, pending_bits: 0 }
    }

    #[inline(always)]
    pub(super) fn field(&mut self, slots: &[u128], field: &Field) {
        let value = slots[usize::from(field.slot)];
        if field.is_varbit {
            varbit_pieces(field, value as usize).for_each(|(slot, width)| self.bits(slots[slot], width));
        } else {
            self.bits(value, field.width);
        }
    }

    #[inline(always)]
    pub(crate) fn bits(&mut self, value: u128, width: u32) {
        if width > 64 {
            self.word((value >> 64) as u64, width - 64);
        }
        if width > 0 {
            self.word(value as u64, width.min(64));
        }
    }

    /// Takes from 1 to 64 bits. Those that are pending are kept at the top of their word.
    #[inline(always)]
    fn word(&mut self, value: u64, width: u32) {
        let aligned = value << (64 - width);
        self.pending |= aligned >> self.pending_bits;
        if self.pending_bits + width >= 64 {
            self.out.borrow_mut().extend_from_slice(&self.pending.to_be_bytes());
            self.pending = aligned.unbounded_shl(64 - self.pending_bits);
        }
        self.pending_bits = (self.pending_bits + width) % 64;
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        if self.pending_bits.is_multiple_of(8) {
            self.finish().extend_from_slice(bytes);
        } else {
            bytes.iter().for_each(|byte| self.word((*byte).into(), 8));
        }
    }

    /// Pads with zeros to a whole byte, and returns all that has been written.
    pub(crate) fn finish(&mut self) -> &mut Vec<u8> {
        let out: &mut Vec<u8> = self.out.borrow_mut();
        if self.pending_bits > 0 {
            // A copy of a fixed length is one instruction, and any other a call.
            out.extend_from_slice(&self.pending.to_be_bytes());
            out.truncate(out.len() - (64 - self.pending_bits as usize) / 8);
            (self.pending, self.pending_bits) = (0, 0);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use homafab_p4runtime::value::mask;

    use super::*;

    #[test]
    fn every_width_survives_at_every_offset() {
        let pattern = 0xF123_4567_89AB_CDEF_0FED_CBA9_8765_4321;
        for (offset, width) in (0..9).flat_map(|offset| (0..=128).map(move |width| (offset, width))) {
            let mut bytes = Vec::new();
            let mut writer = Writer::appending(&mut bytes);
            writer.bits(u128::MAX, offset);
            writer.bits(pattern, width);
            writer.bits(0b101, 3);
            writer.finish();
            assert_eq!(bytes.len(), (offset + width + 3).div_ceil(8) as usize);
            assert_eq!(read(&bytes, offset as usize, width), pattern & mask(width));
            assert_eq!(read(&bytes, (offset + width) as usize, 3), 0b101);
            write(&mut bytes, offset as usize, width, !pattern);
            assert_eq!(read(&bytes, 0, offset), mask(offset));
            assert_eq!(read(&bytes, offset as usize, width), !pattern & mask(width));
            assert_eq!(read(&bytes, (offset + width) as usize, 3), 0b101);
        }
    }

    #[test]
    fn fields_are_big_endian() {
        assert_eq!(read(&[0x45, 0x12, 0x34], 4, 12), 0x512);
    }
}
