//! Actions and their primitives.

use serde_json::Value;

use super::expression::name_of;
use super::{Lowering, MAX_PARAMETERS, hex};
use crate::pipeline::DROP_PORT;
use crate::program::{Binary, Field, LoadError, Op, Slot, invalid, json, unsupported};

impl Lowering<'_> {
    /// Emits an action's body in place.
    pub(super) fn action(&mut self, action: &json::Action) -> Result<(), LoadError> {
        if action.runtime_data.len() > MAX_PARAMETERS {
            return unsupported(format!("{}, which has more than {MAX_PARAMETERS} parameters", action.name));
        }
        self.parameters = action.runtime_data.len();
        // A jump names a primitive by its index, or the end by one more than the last.
        let labels: Vec<_> = (0..=action.primitives.len()).map(|_| self.asm.label()).collect();
        let target = |operand: &Value| {
            let index = usize::try_from(hex(name_of(operand, "hexstr")?)?).unwrap_or(usize::MAX);
            Ok::<_, LoadError>(labels[index.min(labels.len() - 1)])
        };
        for (primitive, label) in action.primitives.iter().zip(&labels) {
            self.asm.place(*label);
            self.asm.begin_statement()?;
            match (primitive.op.as_str(), primitive.parameters.as_slice()) {
                ("_jump", [to]) => self.asm.jump(target(to)?),
                ("_jump_if_zero", [condition, to]) => self.jump_unless(condition, target(to)?)?,
                ("exit", []) => self.asm.emit(Op::Halt),
                (name, operands) => self.primitive(name, operands)?,
            }
        }
        self.asm.place(labels[action.primitives.len()]);
        self.parameters = 0;
        Ok(())
    }

    /// Emits one of the primitives that both actions and the parser may use.
    pub(super) fn primitive(&mut self, name: &str, operands: &[Value]) -> Result<(), LoadError> {
        match (name, operands) {
            ("assign" | "set", [to, from]) => {
                let from = self.value(from)?;
                self.assign(self.scalar(to)?, from);
            }
            ("add_header", [header]) => self.asm.emit(Op::AddHeader { header: self.header(header)? }),
            ("remove_header", [header]) => {
                let (to, from) = (self.validity(self.header(header)?), self.asm.constant(0)?);
                self.asm.emit(Op::Assign { to, from, width: 1 });
            }
            ("assign_header", [to, from]) => {
                let (to, from) = (self.header(to)?, self.header(from)?);
                let shape = |header: u16| {
                    self.layout.headers[usize::from(header)].fields.iter().map(|field| (field.width, field.is_varbit))
                };
                if !shape(to).eq(shape(from)) {
                    return invalid("assign_header needs two headers of one type");
                }
                self.asm.emit(Op::CopyHeader { to, from });
            }
            ("mark_to_drop" | "drop", [] | [_]) => {
                self.assign_constant(self.standard.egress_spec, DROP_PORT.into())?;
                self.assign_constant(self.standard.mcast_grp, 0)?;
            }
            ("count", [counter, index]) => {
                let name = name_of(counter, "counter_array")?;
                let Some(counter) = self.root.counter_arrays.iter().position(|known| known.name == name) else {
                    return invalid(format!("there is no counter {name}"));
                };
                let index = self.value(index)?;
                self.asm.emit(Op::Count { counter: counter as u32, index });
            }
            ("modify_field_with_hash_based_offset", [to, base, calculation, limit]) => {
                let hash = self.hash(name_of(calculation, "calculation")?)?;
                let (base, limit) = (self.value(base)?, self.value(limit)?);
                let offset = self.asm.binary(Binary::Remainder, hash, limit)?;
                let from = self.asm.binary(Binary::Add, base, offset)?;
                self.assign(self.scalar(to)?, from);
            }
            ("modify_field_rng_uniform", [to, low, high]) => {
                let (low, high, from) = (self.value(low)?, self.value(high)?, self.asm.temporary()?);
                self.asm.emit(Op::Random { to: from, low, high });
                self.assign(self.scalar(to)?, from);
            }
            // BMv2 prints these only when asked to, and they change no packet.
            ("log_msg", _) => {}
            _ => return unsupported(format!("the primitive {name}")),
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, to: Field, from: Slot) {
        self.asm.emit(Op::Assign { to: to.slot, from, width: to.width as u8 });
    }

    pub(super) fn assign_constant(&mut self, to: Field, value: u128) -> Result<(), LoadError> {
        let from = self.asm.constant(value)?;
        self.assign(to, from);
        Ok(())
    }
}
