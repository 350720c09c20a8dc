//! Values of any width up to 128 bits, side by side in 64-bit words.

use homafab_p4runtime::value::mask;

/// Where a value lies. One of up to 64 bits is within one word; a wider one starts a word and goes on in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// How many bits lie before it, counting from the least significant bit of the first word.
    pub at: usize,
    pub width: u32,
}

impl Place {
    pub(crate) fn word(self) -> usize {
        self.at / 64
    }

    pub(crate) fn shift(self) -> u32 {
        (self.at % 64) as u32
    }

    pub(crate) fn get(self, words: &[u64]) -> u128 {
        let value = match self.width {
            0 => 0,
            1..=64 => u128::from(words[self.word()] >> self.shift()),
            _ => u128::from(words[self.word() + 1]) << 64 | u128::from(words[self.word()]),
        };
        value & mask(self.width)
    }

    /// Writes the low bits of a value to a place that is still zero.
    pub(crate) fn put(self, words: &mut [u64], value: u128) {
        let value = value & mask(self.width);
        if self.width > 0 {
            words[self.word()] |= (value as u64) << self.shift();
        }
        if self.width > 64 {
            words[self.word() + 1] |= (value >> 64) as u64;
        }
    }

    /// The size of the smallest integer type that holds it.
    pub(crate) fn bytes(self) -> usize {
        self.width.div_ceil(8).next_power_of_two() as usize
    }
}

/// Hands out places, from the first word's least significant bit upwards.
#[derive(Clone, Copy, Default)]
pub(crate) struct Packer {
    bits: usize,
}

impl Packer {
    /// A place right after the last, unless it would straddle two words.
    pub(crate) fn tight(&mut self, width: u32) -> Place {
        if self.bits % 64 + width as usize > 64 {
            self.bits = self.bits.next_multiple_of(64);
        }
        let place = Place { at: self.bits, width };
        self.bits += width as usize;
        place
    }

    /// Places that each have a whole integer to themselves, so that one instruction loads or stores a value.
    pub(crate) fn aligned(&mut self, widths: &[u32]) -> Vec<Place> {
        let mut places: Vec<_> = widths.iter().map(|width| Place { at: 0, width: u128::BITS.min(*width) }).collect();
        // Narrow ones first leaves the least padding.
        let mut by_width: Vec<_> = places.iter_mut().collect();
        by_width.sort_by_key(|place| place.bytes());
        for place in by_width {
            place.at = self.bits.next_multiple_of(8 * place.bytes().min(8));
            self.bits = place.at + 8 * place.bytes();
        }
        places
    }

    pub(crate) fn words(&self) -> usize {
        self.bits.div_ceil(64)
    }
}
