//! Runs one block of a program on one packet.

use homafab_base::Time;
use homafab_p4runtime::value::mask;
use smallvec::{SmallVec, smallvec};

use crate::pipeline::bits;
use crate::pipeline::packet::{CloneRequest, Packet};
use crate::pipeline::state::State;
use crate::program::{Address, Field, MAX_JUMPS, Op, Program, Slot};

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

/// The values that a program works on.
pub(super) struct Machine {
    /// One for every value of a `Slot`, so that no access needs a check. Those not in use cost no memory.
    pub slots: Box<[u128; SLOTS]>,
    /// What meters take for the time.
    pub now: Time,
    /// Where hashes and the deparser put bytes together.
    pub(super) bytes: Vec<u8>,
}

impl Machine {
    pub(super) fn new(program: &Program) -> Self {
        let mut slots = vec![0; SLOTS];
        slots[..program.slots.len()].copy_from_slice(&program.slots);
        Self { slots: slots.try_into().expect("it has that length"), now: Time::ZERO, bytes: Vec::new() }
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
    pub(super) fn run(
        &mut self,
        program: &Program,
        state: &mut State,
        start: Address,
        packet: &mut Packet,
    ) -> Result<(), u32> {
        let mut next = start;
        for _ in 0..MAX_JUMPS {
            match self.run_to_jump(program, state, next, packet)? {
                Some(target) => next = target,
                None => return Ok(()),
            }
        }
        Err(program.errors.timeout)
    }

    /// Looks the packet up in a table, and loads the parameters. Returns where the action starts.
    fn apply(&mut self, program: &Program, state: &mut State, index: usize, packet: &Packet) -> Address {
        let (table, format) = (&program.tables[index], &program.tables[index].format);
        let mut key: SmallVec<[u64; 8]> = smallvec![0; format.key_words];
        for (field, place) in table.key.iter().zip(&format.key) {
            place.put(&mut key, self.at(field.slot) & field.mask);
        }
        let record = state.tables[index].lookup(&key);
        let [action, hit, cell] = [format.action, format.hit, format.cell].map(|place| place.get(record) as usize);
        self.put(program.hit, hit as u128);
        for (slot, place) in (program.hit + 1..).zip(&format.params[action]) {
            self.put(slot, place.get(record));
        }
        for counter in table.counters().filter(|_| hit == 1) {
            state.count(counter, cell, packet.arrived_length);
        }
        if let (Some((meter, Some(to))), 1) = (table.meter, hit) {
            self.set(to, state.meter(meter, cell, self.now, packet.arrived_length).unwrap_or_default());
        }
        table.actions[action].address
    }

    fn run_to_jump(
        &mut self,
        program: &Program,
        state: &mut State,
        start: Address,
        packet: &mut Packet,
    ) -> Result<Option<Address>, u32> {
        for op in &program.code[start as usize..] {
            match *op {
                Op::Assign { to, from, width } => self.put(to, self.at(from) & MASKS[usize::from(width)]),
                Op::Binary { op, to, left, right } => self.put(to, op.evaluate(self.at(left), self.at(right))),
                Op::Jump { to } => return Ok(Some(to)),
                Op::JumpIfEqual { left, right, is_equal, to } => {
                    if (self.at(left) == self.at(right)) == is_equal {
                        return Ok(Some(to));
                    }
                }
                Op::JumpUnless { op, left, right, to } => {
                    if op.evaluate(self.at(left), self.at(right)) == 0 {
                        return Ok(Some(to));
                    }
                }
                Op::Apply { table } => return Ok(Some(self.apply(program, state, table as usize, packet))),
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
                        let varbits = header.varbit().map_or(0, |field| self.get(field));
                        self.put(header.valid, 0);
                        packet.length = packet.length.wrapping_sub((header.fixed_bits + varbits as usize) / 8);
                    }
                }
                Op::CopyHeader { to, from } => {
                    let (to, from) = (&program.headers[usize::from(to)], &program.headers[usize::from(from)]);
                    self.slots.copy_within(usize::from(from.valid)..from.contents.end, to.valid.into());
                }
                Op::Count { counter, index } => {
                    state.count(counter as usize, self.index(index), packet.arrived_length);
                }
                Op::Meter { to, meter, index } => {
                    let colour = state.meter(meter as usize, self.index(index), self.now, packet.arrived_length);
                    self.put(to, colour.map_or(self.at(to), u128::from));
                }
                Op::ReadRegister { to, register, index } => {
                    let cell = state.registers[register as usize].get(self.index(index));
                    self.put(to, cell.unwrap_or(self.at(to)));
                }
                Op::WriteRegister { register, index, from } => {
                    let (index, value) = (self.index(index), self.at(from));
                    if let Some(cell) = state.registers[register as usize].touch(index) {
                        *cell = value;
                    }
                }
                Op::Clone { session, list } => {
                    packet.requests.clone = Some(CloneRequest { session: self.at(session) as u32, list });
                }
                Op::Again { list } => packet.requests.again = Some(list),
                Op::Truncate { bytes } => packet.requests.truncate(self.at(bytes)),
                Op::Hash { to, calculation } => {
                    let hash = self.hash(&program.calculations[calculation as usize], packet);
                    self.put(to, hash);
                }
                Op::Random { to, low, high } => {
                    let value = state.random(self.at(low), self.at(high));
                    self.put(to, value);
                }
                Op::Report { report } => {
                    state.outbox.push(report, program.reports[report as usize].slots.iter().map(|slot| self.at(*slot)));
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
