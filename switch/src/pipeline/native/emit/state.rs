//! Machine code for tables, counters and registers, which it reaches through the switch's view.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, InstBuilder, Value};

use super::Emitter;
use super::memory::IN_ORDER;
use crate::compiler::{Range, Service};
use crate::pipeline::native::arithmetic::Number;
use crate::pipeline::native::view::{Kind, descriptor};
use crate::pipeline::state::{CounterCell, PAGE_CELLS};

impl Emitter<'_> {
    /// A block that takes one word.
    fn join(&mut self) -> (Block, Value) {
        let block = self.block(false);
        (block, self.f.append_block_param(block, I64))
    }

    fn pass(&mut self, to: Block, value: Value) {
        self.f.ins().jump(to, &[value.into()]);
    }

    /// A part of a table's descriptor.
    fn described(&mut self, table: usize, part: usize, bytes: usize) -> Value {
        self.load(self.view, 8 * self.layout.tables[table] + part, bytes, IN_ORDER)
    }

    /// Emits the code that finds a record for one kind of descriptor, and goes on for the other kinds.
    fn for_kind(&mut self, actual: Value, kind: Kind, found: Block, find: impl FnOnce(&mut Self) -> Value) {
        let (then, otherwise) = (self.block(false), self.block(matches!(kind, Kind::Search)));
        let is_kind = self.f.ins().icmp_imm(IntCC::Equal, actual, kind as i64);
        self.branch(is_kind, then, otherwise);
        self.f.switch_to_block(then);
        let record = find(self);
        self.pass(found, record);
        self.f.switch_to_block(otherwise);
    }

    /// Returns the address of the record for a key.
    pub(super) fn look_up(&mut self, table: usize, key: &[Number]) -> Value {
        let inline = (8 * self.layout.tables[table] + descriptor::RECORD) as i64;
        let uniform = |this: &mut Self| this.f.ins().iadd_imm(this.view, inline);
        if key.is_empty() {
            return uniform(self);
        }
        let ((found, record), kind) = (self.join(), self.described(table, descriptor::KIND, 1));
        self.for_kind(kind, Kind::Uniform, found, uniform);
        if let [word] = key {
            let mask = self.described(table, descriptor::MASK, 8);
            let masked = self.f.ins().band(word.low, mask);
            self.for_kind(kind, Kind::Direct, found, |this| this.direct(table, masked));
            self.for_kind(kind, Kind::Search, found, |this| this.search(table, masked));
        }
        for (at, word) in (self.layout.key..).zip(key) {
            self.store(self.view, 8 * at, 8, word.low);
        }
        let general = self.call(Service::Lookup(table), &[]);
        self.pass(found, general);
        self.f.switch_to_block(found);
        record
    }

    fn record_at(&mut self, table: usize, number: Value) -> Value {
        let offset = self.f.ins().imul_imm(number, 8 * self.program.tables[table].format.record_words as i64);
        let records = self.described(table, descriptor::RECORDS, 8);
        self.f.ins().iadd(records, offset)
    }

    fn direct(&mut self, table: usize, key: Value) -> Value {
        let base = self.described(table, descriptor::BASE_OR_BOUNDS, 8);
        let (shift, last) =
            (self.described(table, descriptor::SHIFT, 1), self.described(table, descriptor::LAST_OR_STEP, 4));
        let above = self.f.ins().isub(key, base);
        let step = self.f.ins().ushr(above, shift);
        let number = self.f.ins().umin(step, last);
        self.record_at(table, number)
    }

    /// A binary search in which no branch depends on the key, since a random key would be mispredicted at each step.
    fn search(&mut self, table: usize, key: Value) -> Value {
        let bounds = self.described(table, descriptor::BASE_OR_BOUNDS, 8);
        let (first_step, zero) = (self.described(table, descriptor::LAST_OR_STEP, 4), self.word(0));
        let ((round, best), done) = (self.join(), self.block(false));
        let step = self.f.append_block_param(round, I64);
        self.f.ins().jump(round, &[zero.into(), first_step.into()]);

        self.f.switch_to_block(round);
        let candidate = self.f.ins().iadd(best, step);
        let offset = self.f.ins().ishl_imm(candidate, 3);
        let address = self.f.ins().iadd(bounds, offset);
        let bound = self.load(address, 0, 8, IN_ORDER);
        let is_above = self.f.ins().icmp(IntCC::UnsignedLessThan, bound, key);
        let (best, step) = (self.f.ins().select(is_above, candidate, best), self.f.ins().ushr_imm(step, 1));
        self.f.ins().brif(step, round, &[best.into(), step.into()], done, &[]);

        self.f.switch_to_block(done);
        self.record_at(table, best)
    }

    /// The address of a cell of type `T`. The first use of its page asks a service for that.
    fn cell<T>(&mut self, directory: usize, make_page: Service, index: Number) -> Value {
        let number = self.f.ins().ushr_imm(index.low, i64::from(PAGE_CELLS.ilog2()));
        let offset = self.f.ins().ishl_imm(number, 3);
        let entry = self.f.ins().iadd(self.view, offset);
        let known = self.load(entry, 8 * directory, 8, IN_ORDER);
        let ((ready, page), missing) = (self.join(), self.block(true));
        self.f.ins().brif(known, ready, &[known.into()], missing, &[]);

        self.f.switch_to_block(missing);
        let made = self.call(make_page, &[index]);
        self.pass(ready, made);

        self.f.switch_to_block(ready);
        let within = self.f.ins().band_imm(index.low, PAGE_CELLS as i64 - 1);
        let offset = self.f.ins().imul_imm(within, size_of::<T>() as i64);
        self.f.ins().iadd(page, offset)
    }

    pub(super) fn count(&mut self, counter: usize, index: Number, bytes: Value) {
        let cell = self.cell::<CounterCell>(self.layout.counters[counter], Service::CounterPage(counter), index);
        for (offset, amount) in
            [(offset_of!(CounterCell, packets), self.word(1)), (offset_of!(CounterCell, bytes), bytes)]
        {
            let old = self.load(cell, offset, 8, IN_ORDER);
            let new = self.f.ins().iadd(old, amount);
            self.store(cell, offset, 8, new);
        }
    }

    fn register(&mut self, register: usize, index: Number) -> Value {
        self.cell::<u128>(self.layout.registers[register], Service::RegisterPage(register), index)
    }

    pub(super) fn read_register(&mut self, register: usize, index: Number, range: Range) -> Number {
        let cell = self.register(register, index);
        let low = self.load(cell, 0, 8, IN_ORDER);
        Number::new(&mut self.f, range, low, |f| f.ins().load(I64, IN_ORDER, cell, 8))
    }

    pub(super) fn write_register(&mut self, register: usize, index: Number, value: Number) {
        let cell = self.register(register, index);
        self.store(cell, 0, 8, value.low);
        self.store(cell, 8, 8, value.high);
    }
}
