//! Applying a table: packing its key, and going to the action of the record that is found.

use std::ops;

use super::code::Labels;
use super::{Translator, ZERO, number};
use crate::compiler::ir::{Op, Service, Value};
use crate::compiler::range::Range;
use crate::program::{Binary, Place, Table};

impl Translator<'_> {
    pub(super) fn apply(&mut self, index: usize, labels: &Labels) {
        let table = &*self.program.tables[index];
        let key = self.key(table);
        let record = self.compute(Op::Lookup(index), &key, Range::unsigned(64));
        let hit = self.part(record, table.format.hit);
        self.write(self.program.hit, hit);
        self.when(Binary::NotEqual, hit, ZERO, |this| {
            let cell = this.part(record, table.format.cell);
            for counter in table.counters() {
                this.count(counter, cell);
            }
            if let Some((meter, Some(to))) = table.meter {
                let colour = this.call(Service::Meter(meter), &[cell], Range::up_to(2));
                this.set(to, colour);
            }
        });
        let action = self.part(record, table.format.action);
        self.dispatch(table, record, action, 0..table.actions.len(), labels);
    }

    fn part(&mut self, record: Value, place: Place) -> Value {
        self.compute(Op::Record(place), &[record], Range::unsigned(place.width))
    }

    fn key(&mut self, table: &Table) -> Vec<Value> {
        let mut words = vec![ZERO; table.format.key_words];
        for (field, place) in table.key.iter().zip(&table.format.key).filter(|(field, _)| field.width > 0) {
            let value = self.read(field.slot);
            let value = self.binary(Binary::And, value, Value::constant(field.mask));
            let value = self.low_bits(value, field.width);
            let low = self.low_bits(value, 64);
            let low = self.shift_left(low, place.shift() as usize);
            words[place.word()] = self.binary(Binary::Or, words[place.word()], low);
            if field.width > 64 {
                let high = self.shift_right(value, 64);
                words[place.word() + 1] = self.binary(Binary::Or, words[place.word() + 1], high);
            }
        }
        words
    }

    /// Finds the action among these by bisection, loads its parameters and jumps to it.
    fn dispatch(&mut self, table: &Table, record: Value, action: Value, among: ops::Range<usize>, labels: &Labels) {
        if among.len() > 1 {
            let middle = among.start.midpoint(among.end);
            let sides = self.branch(Binary::Less, action, number(middle));
            for (side, half) in sides.into_iter().zip([among.start..middle, middle..among.end]) {
                self.current = side;
                self.dispatch(table, record, action, half, labels);
            }
            return;
        }
        for (slot, place) in (usize::from(self.program.hit) + 1..).zip(&table.format.params[among.start]) {
            self.push(Some(slot), Op::Record(*place), &[record], Range::unsigned(place.width));
        }
        self.jump(table.actions[among.start].address, labels);
    }
}
