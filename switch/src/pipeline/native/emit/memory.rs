//! Loads and stores of each size, in the host's byte order and in the network's.

use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlags, Type, Value};

use super::Emitter;
use crate::compiler::{Range, Window};
use crate::pipeline::native::arithmetic::Number;
use crate::program::Place;

/// For an access that stays where it is written, after the tests that make it safe.
pub(super) const IN_ORDER: MemFlags = MemFlags::new().with_notrap();
/// For a load that is safe, and gives the same, anywhere in the function.
pub(super) const ANY_TIME: MemFlags = IN_ORDER.with_readonly().with_can_move();

fn integer(bytes: usize) -> Type {
    match bytes {
        1 => I8,
        2 => I16,
        4 => I32,
        _ => I64,
    }
}

impl Emitter<'_> {
    fn widen(&mut self, value: Value, bytes: usize) -> Value {
        if bytes < 8 { self.f.ins().uextend(I64, value) } else { value }
    }

    fn narrow(&mut self, value: Value, bytes: usize) -> Value {
        if bytes < 8 { self.f.ins().ireduce(integer(bytes), value) } else { value }
    }

    fn swap(&mut self, value: Value, bytes: usize) -> Value {
        if bytes > 1 { self.f.ins().bswap(value) } else { value }
    }

    pub(super) fn load(&mut self, base: Value, offset: usize, bytes: usize, flags: MemFlags) -> Value {
        match bytes {
            // Cranelift moves only plain loads, but makes two instructions of one that is then widened.
            1 if !flags.can_move() => self.f.ins().uload8(I64, flags, base, offset as i32),
            2 if !flags.can_move() => self.f.ins().uload16(I64, flags, base, offset as i32),
            4 if !flags.can_move() => self.f.ins().uload32(flags, base, offset as i32),
            _ => {
                let value = self.f.ins().load(integer(bytes), flags, base, offset as i32);
                self.widen(value, bytes)
            }
        }
    }

    pub(super) fn store(&mut self, base: Value, offset: usize, bytes: usize, value: Value) {
        let value = self.narrow(value, bytes);
        self.f.ins().store(IN_ORDER, value, base, offset as i32);
    }

    /// The place must be one of those that `Packer::aligned` gives.
    pub(super) fn load_place(&mut self, base: Value, place: Place, flags: MemFlags) -> Number {
        if place.width == 0 {
            return Number::constant(&mut self.f, 0);
        }
        let low = self.load(base, place.at / 8, place.bytes().min(8), flags);
        let high = if place.width > 64 { self.load(base, place.at / 8 + 8, 8, flags) } else { self.word(0) };
        Number { low, high, range: Range::ANY }
    }

    pub(super) fn store_place(&mut self, base: Value, place: Place, words: &[Value]) {
        for (offset, word) in (place.at / 8..).step_by(8).zip(words) {
            self.store(base, offset, place.bytes().min(8), *word);
        }
    }

    fn in_frame(&mut self, position: Value) -> Value {
        let frame = self.f.use_var(self.frame);
        self.f.ins().iadd(frame, position)
    }

    pub(super) fn load_frame(&mut self, position: Value, Window { offset, bytes }: Window) -> Value {
        let base = self.in_frame(position);
        if bytes == 1 {
            return self.load(base, offset, 1, IN_ORDER);
        }
        let value = self.f.ins().load(integer(bytes), IN_ORDER, base, offset as i32);
        let value = self.swap(value, bytes);
        self.widen(value, bytes)
    }

    pub(super) fn store_frame(&mut self, position: Value, Window { offset, bytes }: Window, value: Value) {
        let (base, value) = (self.in_frame(position), self.narrow(value, bytes));
        let value = self.swap(value, bytes);
        self.f.ins().store(IN_ORDER, value, base, offset as i32);
    }
}
