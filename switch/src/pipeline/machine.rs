//! Runs one block of a program on one packet.

use homafab_p4runtime::value::mask;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Packet, bits};
use crate::program::{Address, Binary, Calculation, Field, Header, Op, Program, Slot};

/// The most jumps that one block may take for one packet. P4 parsers can loop for ever.
const MAX_JUMPS: u32 = 100_000;

/// What a counter has seen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CounterCell {
    pub packets: u64,
    pub bytes: u64,
}

/// The state that a program changes as it runs.
pub(crate) struct Machine {
    pub slots: Vec<u128>,
    pub counters: Vec<Vec<CounterCell>>,
    rng: ChaCha8Rng,
    probe: Vec<u128>,
    bytes: Vec<u8>,
}

fn evaluate(op: Binary, left: u128, right: u128) -> u128 {
    let distance = u32::try_from(right).unwrap_or(u32::MAX);
    match op {
        Binary::Add => left.wrapping_add(right),
        Binary::Subtract => left.wrapping_sub(right),
        Binary::Multiply => left.wrapping_mul(right),
        Binary::And => left & right,
        Binary::Or => left | right,
        Binary::Xor => left ^ right,
        Binary::ShiftLeft => left.checked_shl(distance).unwrap_or(0),
        Binary::ShiftRight => left.checked_shr(distance).unwrap_or(0),
        Binary::Equal => (left == right).into(),
        Binary::NotEqual => (left != right).into(),
        Binary::Less => (left < right).into(),
        Binary::LessOrEqual => (left <= right).into(),
        Binary::Remainder => left.checked_rem(right).unwrap_or(0),
    }
}

impl Machine {
    pub(super) fn new(program: &Program, seed: u64) -> Self {
        Self {
            slots: program.slots.clone(),
            counters: program.counters.iter().map(|(_, size)| vec![CounterCell::default(); *size]).collect(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            probe: Vec::new(),
            bytes: Vec::new(),
        }
    }

    fn at(&self, slot: Slot) -> u128 {
        self.slots[usize::from(slot)]
    }

    fn put(&mut self, slot: Slot, value: u128) {
        self.slots[usize::from(slot)] = value;
    }

    pub(super) fn get(&self, field: Field) -> u128 {
        self.at(field.slot)
    }

    pub(super) fn set(&mut self, field: Field, value: impl Into<u128>) {
        self.put(field.slot, value.into() & mask(field.width));
    }

    /// Runs from `start` to a halt. An error is one of the program's parser errors.
    pub(super) fn run(&mut self, program: &Program, start: Address, packet: &mut Packet) -> Result<(), u32> {
        let mut next = start;
        for _ in 0..MAX_JUMPS {
            match self.run_to_jump(program, next, packet)? {
                Some(target) => next = target,
                None => return Ok(()),
            }
        }
        Err(program.errors.timeout)
    }

    fn run_to_jump(&mut self, program: &Program, start: Address, packet: &mut Packet) -> Result<Option<Address>, u32> {
        for op in &program.code[start as usize..] {
            match *op {
                Op::Assign { to, from, width } => self.put(to, self.at(from) & mask(width.into())),
                Op::Binary { op, to, left, right } => self.put(to, evaluate(op, self.at(left), self.at(right))),
                Op::Jump { to } => return Ok(Some(to)),
                Op::JumpUnless { op, left, right, to } => {
                    if evaluate(op, self.at(left), self.at(right)) == 0 {
                        return Ok(Some(to));
                    }
                }
                Op::Apply { table } => {
                    let table = &program.tables[table as usize];
                    let found = table.lookup(&self.slots, &mut self.probe);
                    let call = found.unwrap_or(&table.default);
                    self.put(program.hit, found.is_some().into());
                    self.slots[usize::from(program.hit) + 1..][..call.params.len()].copy_from_slice(&call.params);
                    return Ok(Some(table.actions[call.action].address));
                }
                Op::AddHeader { header } => {
                    let header = &program.headers[usize::from(header)];
                    if self.at(header.valid) == 0 {
                        self.slots[header.contents.clone()].fill(0);
                        self.put(header.valid, 1);
                    }
                }
                Op::CopyHeader { to, from } => {
                    let (to, from) = (&program.headers[usize::from(to)], &program.headers[usize::from(from)]);
                    self.slots.copy_within(usize::from(from.valid)..from.contents.end, to.valid.into());
                }
                Op::Count { counter, index } => {
                    let index = usize::try_from(self.at(index)).unwrap_or(usize::MAX);
                    if let Some(cell) = self.counters[counter as usize].get_mut(index) {
                        cell.packets = cell.packets.wrapping_add(1);
                        cell.bytes = cell.bytes.wrapping_add(packet.frame.len() as u64);
                    }
                }
                Op::Hash { to, calculation } => {
                    let hash = self.hash(&program.calculations[calculation as usize], packet);
                    self.put(to, hash);
                }
                Op::Random { to, low, high } => {
                    let value = self.rng.random_range(self.at(low)..=self.at(high).max(self.at(low)));
                    self.put(to, value);
                }
                Op::Extract { header, varbits } => {
                    self.extract(program, &program.headers[usize::from(header)], self.at(varbits), packet)?;
                }
                Op::Lookahead { to, offset, width } => {
                    if offset as usize + usize::from(width) > packet.payload().len() * 8 {
                        return Err(program.errors.packet_too_short);
                    }
                    self.put(to, bits::read(packet.payload(), offset as usize, width.into()));
                }
                Op::Advance { bits } => packet.parsed += whole_bytes(program, self.at(bits), packet)?,
                Op::Reject { error } => return Err(self.at(error) as u32),
                Op::Halt => break,
            }
        }
        Ok(None)
    }

    fn extract(&mut self, program: &Program, header: &Header, varbits: u128, packet: &mut Packet) -> Result<(), u32> {
        let length = whole_bytes(program, varbits.saturating_add(header.fixed_bits as u128), packet)?;
        if varbits > header.max_varbits as u128 {
            return Err(program.errors.header_too_short);
        }
        let mut offset = 0;
        let mut take = |width: u32| {
            offset += width as usize;
            bits::read(packet.payload(), offset - width as usize, width)
        };
        for field in &header.fields {
            if field.is_varbit {
                self.put(field.slot, varbits);
                bits::varbit_pieces(field, varbits as usize).for_each(|(slot, width)| self.slots[slot] = take(width));
            } else {
                self.put(field.slot, take(field.width));
            }
        }
        self.put(header.valid, 1);
        packet.parsed += length;
        Ok(())
    }

    fn hash(&mut self, calculation: &Calculation, packet: &Packet) -> u128 {
        let mut writer = bits::Writer::new(&mut self.bytes);
        for (_, field) in calculation.fields.iter().filter(|(valid, _)| self.slots[usize::from(*valid)] != 0) {
            writer.field(&self.slots, field);
        }
        writer.finish();
        if calculation.with_payload {
            self.bytes.extend_from_slice(packet.payload());
        }
        calculation.algorithm.hash(&self.bytes)
    }

    /// Replaces the bytes that were parsed with the headers that are now valid.
    pub(super) fn deparse(&mut self, program: &Program, packet: &mut Packet) {
        let mut writer = bits::Writer::new(&mut self.bytes);
        let headers = program.deparse_order.iter().map(|index| &program.headers[usize::from(*index)]);
        for header in headers.filter(|header| self.slots[usize::from(header.valid)] != 0) {
            header.fields.iter().for_each(|field| writer.field(&self.slots, field));
        }
        writer.finish();
        if self.bytes.len() == packet.parsed {
            packet.frame[..packet.parsed].copy_from_slice(&self.bytes);
        } else {
            self.bytes.extend_from_slice(packet.payload());
            std::mem::swap(&mut self.bytes, &mut packet.frame);
        }
    }
}

/// How many bytes `bits` make, if they make whole bytes and the packet has that many left.
fn whole_bytes(program: &Program, bits: u128, packet: &Packet) -> Result<usize, u32> {
    if !bits.is_multiple_of(8) {
        Err(program.errors.invalid_argument)
    } else if bits / 8 > packet.payload().len() as u128 {
        Err(program.errors.packet_too_short)
    } else {
        Ok(bits as usize / 8)
    }
}
