//! Between a frame's bytes and the machine's slots: extraction, hashing and deparsing.

use super::machine::{Machine, whole_bytes};
use crate::pipeline::bits;
use crate::pipeline::packet::Packet;
use crate::program::{Calculation, Header, Image, Program};

/// Writes the fields that differ. Few do in any one packet, and reading costs much less than writing.
fn patch(image: &Image, slots: &[u128], bytes: &mut [u8]) {
    for (offset, field) in &image.changed {
        let value = slots[usize::from(field.slot)];
        if bits::read(bytes, *offset, field.width) != value {
            bits::write(bytes, *offset, field.width, value);
        }
    }
}

impl Machine {
    pub(super) fn extract(
        &mut self,
        program: &Program,
        header: &Header,
        varbits: u128,
        packet: &mut Packet,
    ) -> Result<(), u32> {
        let length = whole_bytes(program, varbits.saturating_add(header.fixed_bits as u128), packet)?;
        if varbits > header.max_varbits as u128 {
            return Err(program.errors.header_too_short);
        }
        let bytes = packet.payload();
        match &header.in_place {
            Some(in_place) => {
                for (offset, field) in &in_place.used {
                    self.put(field.slot, bits::read(bytes, *offset, field.width));
                }
            }
            None => self.extract_all(header, varbits, bytes),
        }
        self.put(header.start, packet.parsed as u128);
        self.put(header.valid, 1);
        packet.parsed += length;
        Ok(())
    }

    fn extract_all(&mut self, header: &Header, varbits: u128, bytes: &[u8]) {
        let mut offset = 0;
        let mut take = |width: u32| {
            offset += width as usize;
            bits::read(bytes, offset - width as usize, width)
        };
        for field in &header.fields {
            if field.is_varbit {
                // What it does not use is zero, so that two can be compared slot by slot.
                field.slots().for_each(|slot| self.put(slot, 0));
                self.put(field.slot, varbits);
                bits::varbit_pieces(field, varbits as usize).for_each(|(slot, width)| self.slots[slot] = take(width));
            } else {
                self.put(field.slot, take(field.width));
            }
        }
    }

    fn append(&mut self, image: &Image, frame: &[u8]) {
        let (from, to) = (self.at(image.start) as usize, self.bytes.len());
        self.bytes.extend_from_slice(&frame[from..][image.bytes.clone()]);
        // Spare bytes let `patch` read whole words.
        self.bytes.extend_from_slice(&[0; 8]);
        patch(image, &*self.slots, &mut self.bytes[to..]);
        self.bytes.truncate(to + image.bytes.len());
    }

    pub(super) fn hash(&mut self, calculation: &Calculation, packet: &Packet) -> u128 {
        self.bytes.clear();
        for image in &calculation.images {
            if self.at(image.valid) != 0 {
                self.append(image, &packet.frame);
            }
        }
        let mut writer = bits::Writer::appending(&mut self.bytes);
        for (_, field) in
            calculation.fields[calculation.in_images..].iter().filter(|(valid, _)| self.slots[usize::from(*valid)] != 0)
        {
            writer.field(&*self.slots, field);
        }
        writer.finish();
        if calculation.with_payload {
            self.bytes.extend_from_slice(packet.payload());
            self.bytes.resize(self.bytes.len() + packet.elided, 0);
        }
        calculation.algorithm.hash(&self.bytes)
    }

    /// Replaces the bytes that were parsed with the headers that are now valid.
    pub(super) fn deparse(&mut self, program: &Program, packet: &mut Packet) {
        let headers = program.deparse_order.iter().map(|index| &program.headers[usize::from(*index)]);
        let valid = headers.clone().filter(|header| self.at(header.valid) != 0);
        let unmoved = valid.clone().try_fold(0, |end, header| {
            (header.in_place.is_some() && self.at(header.start) == end as u128).then_some(end + header.fixed_bits / 8)
        });
        if unmoved == Some(packet.parsed) {
            for image in valid.filter_map(|header| Some(&header.in_place.as_ref()?.image)) {
                patch(image, &*self.slots, &mut packet.frame[self.at(image.start) as usize..]);
            }
        } else {
            self.bytes.clear();
            headers.for_each(|header| self.emit(header, &packet.frame));
            self.bytes.extend_from_slice(packet.payload());
            std::mem::swap(&mut self.bytes, &mut packet.frame);
        }
    }

    fn emit(&mut self, header: &Header, frame: &[u8]) {
        match &header.in_place {
            _ if self.at(header.valid) == 0 => {}
            Some(in_place) => self.append(&in_place.image, frame),
            None => {
                let mut writer = bits::Writer::appending(&mut self.bytes);
                header.fields.iter().for_each(|field| writer.field(&*self.slots, field));
                writer.finish();
            }
        }
    }
}
