//! The parser's state machine.

use homafab_p4runtime::MatchKind;
use homafab_p4runtime::value::mask;
use serde::Deserialize;

use super::assembler::Label;
use super::control::Nodes;
use super::{Lowering, hex_bytes};
use crate::program::{
    Address, Binary, Call, Field, Format, KeyField, LoadError, Op, Table, TableAction, invalid, json, unsupported,
};

/// Splits a transition's value or mask, in which each field of the key is padded to whole bytes.
fn split(text: &str, key: &[Field]) -> Result<Vec<u128>, LoadError> {
    let mut bytes = hex_bytes(text)?;
    let mut values = vec![0; key.len()];
    for (value, field) in values.iter_mut().zip(key).rev() {
        let own = bytes.split_off(bytes.len().saturating_sub(field.width.div_ceil(8) as usize));
        *value = own.iter().fold(0, |value, byte| value << 8 | u128::from(*byte));
    }
    Ok(values)
}

impl Lowering<'_> {
    pub(super) fn parser(&mut self) -> Result<Address, LoadError> {
        let [parser] = self.root.parsers.as_slice() else { return invalid("v1model has exactly one parser") };
        let start = self.asm.here();
        let states = Nodes::new(&mut self.asm, parser.parse_states.iter().map(|state| state.name.as_str()));
        self.asm.jump(states.label(Some(&parser.init_state))?);
        for state in &parser.parse_states {
            self.asm.place(states.label(Some(&state.name))?);
            for op in &state.parser_ops {
                self.asm.begin_statement()?;
                self.parser_op(op)?;
            }
            self.transitions(state, &states)?;
        }
        states.finish(&mut self.asm);
        Ok(start)
    }

    fn parser_op(&mut self, op: &json::Primitive) -> Result<(), LoadError> {
        let (name, operands) = (op.op.as_str(), op.parameters.as_slice());
        match (name, operands) {
            ("extract", [header]) | ("extract_VL", [header, _]) => {
                let varbits = match operands.get(1) {
                    Some(length) => self.value(length)?,
                    None => self.asm.constant(0)?,
                };
                self.extract(header, varbits)?;
            }
            ("advance", [bits]) => {
                let bits = self.value(bits)?;
                self.asm.emit(Op::Advance { bits });
            }
            ("verify", [condition, error]) => {
                let passed = self.asm.label();
                self.jump_if(condition, passed)?;
                let error = self.value(error)?;
                self.asm.emit(Op::Reject { error });
                self.asm.place(passed);
            }
            ("set", _) => self.primitive(op)?,
            ("primitive", [call]) => self.primitive(&json::Primitive::deserialize(call)?)?,
            _ => return unsupported(format!("the parser operation {name}")),
        }
        Ok(())
    }

    fn transitions(&mut self, state: &json::ParseState, states: &Nodes<'_>) -> Result<(), LoadError> {
        self.asm.begin_statement()?;
        let mut key = Vec::new();
        for part in &state.transition_key {
            key.push(if part["type"] == "lookahead" {
                self.lookahead(part)?
            } else {
                let first = self.fields(part)?.options.first().map(|field| field.scalar()).transpose()?;
                Field { slot: self.value(part)?, ..first.unwrap_or(Field::unsigned(0, 0)) }
            });
        }
        for transition in &state.transitions {
            let next = states.label(transition.next_state.as_ref())?;
            let Some(value) = transition.value.as_deref().filter(|value| *value != "default") else {
                self.asm.jump(next);
                return Ok(());
            };
            let mismatch = self.asm.label();
            match (transition.kind.as_deref(), &transition.mask) {
                (Some("parse_vset"), None) => self.look_in_set(value, &key, next, mismatch)?,
                (Some("parse_vset"), Some(_)) => return unsupported(format!("a mask on the value set {value}")),
                (_, mask) => {
                    self.compare_key(&key, value, mask.as_deref(), mismatch)?;
                    self.asm.jump(next);
                }
            }
            self.asm.place(mismatch);
        }
        let error = self.asm.constant(self.error("NoMatch").into())?;
        self.asm.emit(Op::Reject { error });
        Ok(())
    }

    /// Looks the key up in a table that has the value set's members. Its first action is for a member.
    fn look_in_set(&mut self, name: &str, key: &[Field], next: Label, mismatch: Label) -> Result<(), LoadError> {
        if !self.root.parse_vsets.iter().any(|set| set.name == name) {
            return invalid(format!("there is no value set {name}"));
        }
        self.value_sets.push((name.into(), self.tables.len()));
        self.asm.emit(Op::Apply { table: self.tables.len() as u32 });
        let actions = [next, mismatch].map(|to| {
            let address = self.asm.here();
            self.asm.jump(to);
            TableAction { name: String::new(), address, params: Vec::new(), widths: Vec::new() }
        });
        let key_field = |field: &Field| KeyField {
            name: String::new(),
            kind: MatchKind::Ternary,
            slot: field.slot,
            width: field.width,
            mask: u128::MAX,
        };
        let table = Table {
            key: key.iter().map(key_field).collect(),
            actions: actions.into(),
            initial_default: Call { action: 1, params: [].into() },
            has_const_default: true,
            ..Table::default()
        };
        self.tables.push(Table { format: Format::of(&table), ..table });
        Ok(())
    }

    fn compare_key(
        &mut self,
        key: &[Field],
        value: &str,
        masks: Option<&str>,
        mismatch: Label,
    ) -> Result<(), LoadError> {
        let masks = masks.map_or_else(|| Ok(vec![u128::MAX; key.len()]), |masks| split(masks, key))?;
        for ((field, value), bits) in key.iter().zip(split(value, key)?).zip(masks) {
            let mut actual = field.slot;
            let bits = bits & mask(field.width);
            if field.is_signed || bits != mask(field.width) {
                let bits = self.asm.constant(bits)?;
                actual = self.asm.binary(Binary::And, actual, bits)?;
            }
            let expected = self.asm.constant(value & bits)?;
            self.asm.jump_unless(Binary::Equal, actual, expected, mismatch);
        }
        Ok(())
    }
}
