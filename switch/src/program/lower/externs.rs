//! v1model's externs: counters, meters, registers, hashes, clones and further passes.

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::Value;

use super::expression::name_of;
use super::{Block, Lowering, hex};
use crate::program::{Array, Binary, Field, LoadError, Op, Slot, invalid, json, unsupported};

/// The most cells of each kind in a program: 64 MiB of counters or registers, and 32 MiB of meters.
const MAX_CELLS: [(&str, u64); 3] = [("counter", 1 << 22), ("meter", 1 << 18), ("register", 1 << 22)];

fn position(arrays: &[json::Array], operand: &Value, kind: &str) -> Result<u32, LoadError> {
    let name = name_of(operand, kind)?;
    match arrays.iter().position(|known| known.name == name) {
        Some(index) => Ok(index as u32),
        None => invalid(format!("there is no {kind} {name}")),
    }
}

impl Lowering<'_> {
    /// The counters, the meters and the registers.
    pub(super) fn arrays(&self) -> Result<[Vec<Array>; 3], LoadError> {
        let size = |array: &json::Array| match self.tables.iter().find(|t| array.binding.as_ref() == Some(&t.name)) {
            Some(table) => table.capacity.max(table.const_entries.as_ref().map_or(0, Vec::len)) as u64,
            None => array.size,
        };
        let all = [&self.root.counter_arrays, &self.root.meter_arrays, &self.root.register_arrays];
        for (arrays, (kind, most)) in all.iter().zip(MAX_CELLS) {
            if arrays.iter().map(size).fold(0, u64::saturating_add) > most {
                return unsupported(format!("more than {most} {kind} cells"));
            }
        }
        let lower = |array: &json::Array| Array {
            name: array.name.clone(),
            size: size(array) as usize,
            counts_packets: array.unit.as_deref() == Some("packets"),
            width: array.bitwidth,
        };
        Ok(all.map(|arrays| arrays.iter().map(lower).collect()))
    }

    pub(super) fn field_lists(&self) -> Result<Vec<Vec<Slot>>, LoadError> {
        let mut lists = vec![Vec::new()];
        for list in &self.root.field_lists {
            let mut slots = Vec::new();
            for element in list.elements.iter().filter(|element| element["type"] != "hexstr") {
                slots.extend(self.fields(element)?.options.iter().flat_map(|field| field.slots()));
            }
            lists.push(slots);
        }
        Ok(lists)
    }

    fn field_list(&self, operand: &Value) -> Result<u32, LoadError> {
        let id = hex(name_of(operand, "hexstr")?)?;
        Ok(self.root.field_lists.iter().position(|list| id == list.id.into()).map_or(0, |index| index as u32 + 1))
    }

    /// Emits an operation that leaves a field as it is, or gives it a new value.
    fn update(&mut self, field: &Value, op: impl FnOnce(Slot) -> Op) -> Result<(), LoadError> {
        let (to, from) = (self.asm.temporary()?, self.value(field)?);
        self.assign(Field::unsigned(to, MAX_WIDTH), from);
        self.asm.emit(op(to));
        self.store(field, to)
    }

    /// The arrays that hold a register, 128 bits in each, from the least significant.
    fn register_parts(&self, register: &Value) -> Result<Vec<u32>, LoadError> {
        let first = position(&self.root.register_arrays, register, "register_array")?;
        let upper = self.root.register_arrays[first as usize].upper_parts.iter().map(|part| *part as u32);
        Ok([first].into_iter().chain(upper).collect())
    }

    /// A cell that does not exist is zero.
    fn read_cell(&mut self, register: u32, index: Slot) -> Result<Slot, LoadError> {
        let to = self.asm.temporary()?;
        self.assign_constant(Field::unsigned(to, MAX_WIDTH), 0)?;
        self.asm.emit(Op::ReadRegister { to, register, index });
        Ok(to)
    }

    pub(super) fn read_register(&mut self, register: &Value, index: &Value) -> Result<Slot, LoadError> {
        let [register] = self.register_parts(register)?[..] else {
            return unsupported(format!("the register {} in an expression, since it is wide", register["value"]));
        };
        let index = self.value(index)?;
        self.read_cell(register, index)
    }

    pub(super) fn write_register(&mut self, register: &Value, index: &Value, value: &Value) -> Result<(), LoadError> {
        let (parts, index) = (self.register_parts(register)?, self.value(index)?);
        let values = if parts.len() == 1 { vec![self.value(value)?] } else { self.parts(value, parts.len())? };
        for (register, value) in parts.into_iter().zip(values) {
            let (from, width) = (self.asm.temporary()?, self.root.register_arrays[register as usize].bitwidth);
            self.assign(Field::unsigned(from, width), value);
            self.asm.emit(Op::WriteRegister { register, index, from });
        }
        Ok(())
    }

    /// Returns whether the primitive is one of these.
    pub(super) fn extern_primitive(&mut self, name: &str, operands: &[Value]) -> Result<bool, LoadError> {
        let root = self.root;
        match (name, operands, self.block) {
            ("count", [counter, index], _) => {
                let (counter, index) = (position(&root.counter_arrays, counter, "counter_array")?, self.value(index)?);
                self.asm.emit(Op::Count { counter, index });
            }
            ("execute_meter", [meter, index, to], _) => {
                let (meter, index) = (position(&root.meter_arrays, meter, "meter_array")?, self.value(index)?);
                self.update(to, |to| Op::Meter { to, meter, index })?;
            }
            ("register_read", [to, register, index], _) => {
                let (parts, index) = (self.register_parts(register)?, self.value(index)?);
                if let [register] = parts[..] {
                    self.update(to, |to| Op::ReadRegister { to, register, index })?;
                } else {
                    let values =
                        parts.iter().map(|part| self.read_cell(*part, index)).collect::<Result<Vec<_>, _>>()?;
                    self.store_parts(to, &values)?;
                }
            }
            ("register_write", [register, index, value], _) => self.write_register(register, index, value)?,
            ("modify_field_with_hash_based_offset", [to, base, calculation, limit], _) => {
                let hash = self.hash(name_of(calculation, "calculation")?)?;
                let (base, limit) = (self.value(base)?, self.value(limit)?);
                let offset = self.asm.binary(Binary::Remainder, hash, limit)?;
                let from = self.asm.binary(Binary::Add, base, offset)?;
                self.store(to, from)?;
            }
            ("modify_field_rng_uniform", [to, low, high], _) => {
                let (low, high, from) = (self.value(low)?, self.value(high)?, self.asm.temporary()?);
                self.asm.emit(Op::Random { to: from, low, high });
                self.store(to, from)?;
            }
            ("clone_ingress_pkt_to_egress", [session, list], Block::Ingress)
            | ("clone_egress_pkt_to_egress", [session, list], Block::Egress) => {
                let (session, list) = (self.value(session)?, self.field_list(list)?);
                self.asm.emit(Op::Clone { session, list });
            }
            ("resubmit", [list], Block::Ingress) | ("recirculate", [list], Block::Egress) => {
                self.asm.emit(Op::Again { list: self.field_list(list)? });
            }
            ("truncate", [bytes], _) => {
                let bytes = self.value(bytes)?;
                self.asm.emit(Op::Truncate { bytes });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
