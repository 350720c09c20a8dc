//! Runs one block of a program on one packet.

use homafab_base::Time;
use homafab_p4runtime::value::{MAX_WIDTH, mask};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{CloneRequest, Packet, State, bits};
use crate::program::{Address, Binary, Field, Op, Program, Slot};

/// The most jumps that one block may take for one packet. P4 parsers can loop for ever.
const MAX_JUMPS: u32 = 100_000;

const SLOTS: usize = 1 << Slot::BITS;

/// By width.
static MASKS: [u128; 256] = {
    let (mut masks, mut width) = ([0; 256], 0);
    while width < masks.len() {
        masks[width] = mask(width as u32);
        width += 1;
    }
    masks
};

/// The state that a program changes as it runs.
pub(crate) struct Machine {
    /// One for every value of a `Slot`, so that no access needs a check. Those not in use cost no memory.
    pub slots: Box<[u128; SLOTS]>,
    pub state: State,
    /// What meters take for the time.
    pub now: Time,
    rng: ChaCha8Rng,
    /// Where hashes and the deparser put bytes together.
    pub(super) bytes: Vec<u8>,
}

#[inline(always)]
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
        Binary::SignedLess => ((left as i128) < right as i128).into(),
        Binary::SignedLessOrEqual => (left as i128 <= right as i128).into(),
        Binary::SignedShiftRight => (left as i128 >> distance.min(MAX_WIDTH - 1)) as u128,
        Binary::SignExtend => {
            let unused = MAX_WIDTH - distance.clamp(1, MAX_WIDTH);
            ((left << unused) as i128 >> unused) as u128
        }
        Binary::SaturateSigned => {
            let most = mask(distance.clamp(1, MAX_WIDTH) - 1) as i128;
            (left as i128).clamp(!most, most) as u128
        }
        Binary::SaturateUnsigned => ((left as i128).max(0) as u128).min(mask(distance)),
    }
}

impl Machine {
    pub(super) fn new(program: &Program, seed: u64) -> Self {
        let mut slots = vec![0; SLOTS];
        slots[..program.slots.len()].copy_from_slice(&program.slots);
        Self {
            slots: slots.try_into().expect("it has that length"),
            state: State::new(program),
            now: Time::ZERO,
            rng: ChaCha8Rng::seed_from_u64(seed),
            bytes: Vec::new(),
        }
    }

    pub(super) fn at(&self, slot: Slot) -> u128 {
        self.slots[usize::from(slot)]
    }

    fn index(&self, slot: Slot) -> usize {
        usize::try_from(self.at(slot)).unwrap_or(usize::MAX)
    }

    pub(super) fn put(&mut self, slot: Slot, value: u128) {
        self.slots[usize::from(slot)] = value;
    }

    pub(super) fn get(&self, field: Field) -> u128 {
        self.at(field.slot)
    }

    pub(super) fn set(&mut self, field: Field, value: impl Into<u128>) {
        self.put(field.slot, value.into() & MASKS[usize::from(field.width as u8)]);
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
                Op::Assign { to, from, width } => self.put(to, self.at(from) & MASKS[usize::from(width)]),
                Op::Binary { op, to, left, right } => self.put(to, evaluate(op, self.at(left), self.at(right))),
                Op::Jump { to } => return Ok(Some(to)),
                Op::JumpIfEqual { left, right, is_equal, to } => {
                    if (self.at(left) == self.at(right)) == is_equal {
                        return Ok(Some(to));
                    }
                }
                Op::JumpUnless { op, left, right, to } => {
                    if evaluate(op, self.at(left), self.at(right)) == 0 {
                        return Ok(Some(to));
                    }
                }
                Op::Apply { table } => {
                    let table = &program.tables[table as usize];
                    let found = table.lookup(&*self.slots);
                    let call = found.unwrap_or(&table.default);
                    self.put(program.hit, found.is_some().into());
                    if let (Some(counter), Some(_)) = (table.counter, found) {
                        self.state.count(counter, call.cell, packet.arrived_length);
                    }
                    if let (Some((meter, Some(to))), Some(_)) = (table.meter, found) {
                        let colour = self.state.meter(meter, call.cell, self.now, packet.arrived_length);
                        self.set(to, colour.unwrap_or_default());
                    }
                    (program.hit + 1..).zip(&call.params).for_each(|(slot, value)| self.put(slot, *value));
                    return Ok(Some(table.actions[call.action].address));
                }
                Op::AddHeader { header } => {
                    let header = &program.headers[usize::from(header)];
                    if self.at(header.valid) == 0 {
                        self.slots[header.contents.clone()].fill(0);
                        self.put(header.valid, 1);
                        packet.length = packet.length.wrapping_add(header.fixed_bits / 8);
                    }
                }
                Op::RemoveHeader { header } => {
                    let header = &program.headers[usize::from(header)];
                    if self.at(header.valid) != 0 {
                        let varbits = header.fields.iter().find(|field| field.is_varbit).map_or(0, |f| self.get(*f));
                        self.put(header.valid, 0);
                        packet.length = packet.length.wrapping_sub((header.fixed_bits + varbits as usize) / 8);
                    }
                }
                Op::CopyHeader { to, from } => {
                    let (to, from) = (&program.headers[usize::from(to)], &program.headers[usize::from(from)]);
                    self.slots.copy_within(usize::from(from.valid)..from.contents.end, to.valid.into());
                }
                Op::Count { counter, index } => {
                    self.state.count(counter as usize, self.index(index), packet.arrived_length);
                }
                Op::Meter { to, meter, index } => {
                    let colour = self.state.meter(meter as usize, self.index(index), self.now, packet.arrived_length);
                    self.put(to, colour.map_or(self.at(to), u128::from));
                }
                Op::ReadRegister { to, register, index } => {
                    let cell = self.state.registers[register as usize].get(self.index(index));
                    self.put(to, cell.copied().unwrap_or(self.at(to)));
                }
                Op::WriteRegister { register, index, from } => {
                    let (index, value) = (self.index(index), self.at(from));
                    if let Some(cell) = self.state.registers[register as usize].get_mut(index) {
                        *cell = value;
                    }
                }
                Op::Clone { session, list } => {
                    packet.requests.clone = Some(CloneRequest { session: self.at(session) as u32, list });
                }
                Op::Again { list } => packet.requests.again = Some(list),
                Op::Truncate { bytes } => {
                    packet.requests.longest =
                        Some(self.index(bytes).min(packet.requests.longest.unwrap_or(usize::MAX)));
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
                    if !packet.reveal(packet.parsed + (offset as usize + usize::from(width)).div_ceil(8)) {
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
}

/// How many bytes `bits` make, if they make whole bytes and the packet has that many left. They are then in its frame.
pub(super) fn whole_bytes(program: &Program, bits: u128, packet: &mut Packet) -> Result<usize, u32> {
    if !bits.is_multiple_of(8) {
        Err(program.errors.invalid_argument)
    } else if !packet.reveal(usize::try_from(bits / 8 + packet.parsed as u128).unwrap_or(usize::MAX)) {
        Err(program.errors.packet_too_short)
    } else {
        Ok(bits as usize / 8)
    }
}
