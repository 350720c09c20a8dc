//! Actions and their primitives.

use serde_json::Value;

use super::expression::{name_of, register_array};
use super::{Lowering, MAX_PARAMETERS, hex};
use crate::program::{DROP_PORT, Field, LoadError, Op, Slot, json, unsupported};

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
                ("exit", []) => self.asm.jump(self.end_of_control),
                _ => self.primitive(primitive)?,
            }
        }
        self.asm.place(labels[action.primitives.len()]);
        self.parameters = 0;
        Ok(())
    }

    /// Emits one of the primitives that actions, the parser and the deparser may all use.
    pub(super) fn primitive(&mut self, primitive: &json::Primitive) -> Result<(), LoadError> {
        let (name, operands) = (primitive.op.as_str(), primitive.parameters.as_slice());
        match (name, operands) {
            ("assign" | "set" | "assign_VL", [to, from]) if self.are_opaque(to, from) => self.copy_opaque(to, from),
            ("assign" | "set", [to, from]) if to["type"] == "register" => {
                self.write_register(&register_array(to), &to["value"][1], from)
            }
            ("assign" | "set", [to, from]) if self.is_wide(to) => self.assign_wide(to, from),
            ("assign" | "set", [to, from]) => {
                let from = self.value(from)?;
                self.store(to, from)
            }
            ("mark_to_drop" | "drop", [] | [_]) => {
                self.assign_constant(self.standard.egress_spec, DROP_PORT.into())?;
                self.assign_constant(self.standard.mcast_grp, 0)
            }
            ("no_op", []) => Ok(()),
            ("log_msg", [format, values @ ..]) => self.log(format, values),
            ("assert" | "assume", [condition]) => self.assertion(condition, primitive),
            ("generate_digest", [_, list]) => self.ask_for_digest(list),
            _ if self.header_primitive(name, operands)? || self.extern_primitive(name, operands)? => Ok(()),
            _ => unsupported(format!("the primitive {name}")),
        }
    }

    /// Assigns a value that has no other use to the field that an operand names.
    pub(super) fn store(&mut self, to: &Value, from: Slot) -> Result<(), LoadError> {
        if self.is_wide(to) {
            return self.store_parts(to, &[from]);
        }
        self.for_chosen(self.fields(to)?, |this, to| to.scalar().map(|to| this.asm.assign_result(to, from)))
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
