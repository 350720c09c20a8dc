//! Fields at any bit offset, to and from bytes.

use homafab_p4runtime::value::{MAX_WIDTH, mask};

use crate::program::Field;

/// Reads `width` bits that start `offset` bits in. Bits past the end are zero.
pub(crate) fn read(bytes: &[u8], offset: usize, width: u32) -> u128 {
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

/// The slot and the width of each piece of a varbit that holds `bits`.
pub(super) fn varbit_pieces(field: &Field, bits: usize) -> impl Iterator<Item = (usize, u32)> {
    let widths = (0..bits).step_by(MAX_WIDTH as usize).map(move |done| MAX_WIDTH.min((bits - done) as u32));
    (usize::from(field.slot) + 1..).zip(widths)
}

/// Appends fields to bytes.
pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The low `pending_bits` of this have not been written yet. They are fewer than 64.
    pending: u128,
    pending_bits: u32,
}

impl<'a> Writer<'a> {
    /// Starts over at the beginning of `out`.
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        out.clear();
        Self { out, pending: 0, pending_bits: 0 }
    }

    pub(super) fn field(&mut self, slots: &[u128], field: &Field) {
        let value = slots[usize::from(field.slot)];
        if field.is_varbit {
            varbit_pieces(field, value as usize).for_each(|(slot, width)| self.bits(slots[slot], width));
        } else {
            self.bits(value, field.width);
        }
    }

    pub(crate) fn bits(&mut self, value: u128, mut width: u32) {
        if width > 64 {
            self.bits(value >> 64, width - 64);
            width = 64;
        }
        self.pending = self.pending << width | value & mask(width);
        self.pending_bits += width;
        if self.pending_bits >= 64 {
            self.pending_bits -= 64;
            self.out.extend_from_slice(&((self.pending >> self.pending_bits) as u64).to_be_bytes());
        }
    }

    /// Writes what is pending, and pads the last byte with zeros.
    pub(crate) fn finish(self) {
        let aligned = ((self.pending << (64 - self.pending_bits)) as u64).to_be_bytes();
        self.out.extend_from_slice(&aligned[..self.pending_bits.div_ceil(8) as usize]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_survives_at_every_offset() {
        let pattern = 0xF123_4567_89AB_CDEF_0FED_CBA9_8765_4321;
        for (offset, width) in (0..9).flat_map(|offset| (0..=128).map(move |width| (offset, width))) {
            let mut bytes = Vec::new();
            let mut writer = Writer::new(&mut bytes);
            writer.bits(u128::MAX, offset);
            writer.bits(pattern, width);
            writer.bits(0b101, 3);
            writer.finish();
            assert_eq!(bytes.len(), (offset + width + 3).div_ceil(8) as usize);
            assert_eq!(read(&bytes, offset as usize, width), pattern & mask(width));
            assert_eq!(read(&bytes, (offset + width) as usize, 3), 0b101);
        }
    }

    #[test]
    fn fields_are_big_endian() {
        assert_eq!(read(&[0x45, 0x12, 0x34], 4, 12), 0x512);
    }
}
