//! Expressions: the JSON's "type value objects".

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::Value;

use super::assembler::Label;
use super::{Lowering, hex};
use crate::program::{Binary, Field, LoadError, Op, Slot, invalid, unsupported};

/// The name of what an operand refers to, if it is of that type.
pub(super) fn name_of<'a>(operand: &'a Value, kind: &str) -> Result<&'a str, LoadError> {
    match operand["value"].as_str() {
        Some(name) if operand["type"] == kind => Ok(name),
        _ => unsupported(format!("an operand of type {} in place of a {kind}", operand["type"])),
    }
}

/// The header and the field that an operand names.
pub(super) fn field_name(operand: &Value) -> Result<(&str, &str), LoadError> {
    match (operand["value"][0].as_str(), operand["value"][1].as_str()) {
        (Some(header), Some(field)) if operand["type"] == "field" => Ok((header, field)),
        _ => unsupported(format!("an operand of type {} in place of a field", operand["type"])),
    }
}

/// Strips the wrappers that p4c puts around an operation.
fn unwrap(mut operand: &Value) -> &Value {
    while operand["type"] == "expression" {
        operand = &operand["value"];
    }
    operand
}

/// The operation that an operator stands for, and whether its operands swap.
fn operator(name: &str) -> Option<(Binary, bool)> {
    let op = match name {
        "+" => Binary::Add,
        "-" => Binary::Subtract,
        "*" => Binary::Multiply,
        "&" | "and" => Binary::And,
        "|" | "or" => Binary::Or,
        "^" => Binary::Xor,
        "<<" => Binary::ShiftLeft,
        ">>" => Binary::ShiftRight,
        "==" => Binary::Equal,
        "!=" => Binary::NotEqual,
        "<" | ">" => Binary::Less,
        "<=" | ">=" => Binary::LessOrEqual,
        _ => return None,
    };
    Some((op, matches!(name, ">" | ">=")))
}

impl Lowering<'_> {
    pub(super) fn scalar(&self, operand: &Value) -> Result<Field, LoadError> {
        let (header, field) = field_name(operand)?;
        self.layout.scalar(header, field)
    }

    pub(super) fn header(&self, operand: &Value) -> Result<u16, LoadError> {
        self.layout.header(name_of(operand, "header")?)
    }

    pub(super) fn validity(&self, header: u16) -> Slot {
        self.layout.headers[usize::from(header)].valid
    }

    /// Emits the code for an expression, and returns the slot that holds its value.
    pub(super) fn value(&mut self, operand: &Value) -> Result<Slot, LoadError> {
        let operand = unwrap(operand);
        if let Some(op) = operand["op"].as_str() {
            return self.operation(op, operand);
        }
        match operand["type"].as_str().unwrap_or_default() {
            "field" => Ok(self.scalar(operand)?.slot),
            "hexstr" => self.asm.constant(hex(name_of(operand, "hexstr")?)?),
            "bool" => self.asm.constant((operand["value"] == true).into()),
            "runtime_data" | "local" => match operand["value"].as_u64() {
                Some(index) if index < self.parameters as u64 => Ok(self.hit + 1 + index as Slot),
                _ => invalid(format!("there is no parameter {}", operand["value"])),
            },
            "lookahead" if self.in_parser => Ok(self.lookahead(operand)?.slot),
            _ => unsupported(format!("a value of type {}", operand["type"])),
        }
    }

    pub(super) fn lookahead(&mut self, operand: &Value) -> Result<Field, LoadError> {
        let number = |index: usize| operand["value"][index].as_u64().and_then(|number| u32::try_from(number).ok());
        let (Some(offset), Some(width @ ..=MAX_WIDTH)) = (number(0), number(1)) else {
            return unsupported(format!("the lookahead {}", operand["value"]));
        };
        let slot = self.asm.temporary()?;
        self.asm.emit(Op::Lookahead { to: slot, offset, width: width as u8 });
        Ok(Field { slot, width, is_varbit: false })
    }

    fn operands(&mut self, operation: &Value, swap: bool) -> Result<(Slot, Slot), LoadError> {
        let (left, right) = (self.value(&operation["left"])?, self.value(&operation["right"])?);
        Ok(if swap { (right, left) } else { (left, right) })
    }

    fn with_constant(&mut self, op: Binary, operand: &Value, constant: u128) -> Result<Slot, LoadError> {
        let (value, constant) = (self.value(operand)?, self.asm.constant(constant)?);
        self.asm.binary(op, value, constant)
    }

    fn operation(&mut self, name: &str, operation: &Value) -> Result<Slot, LoadError> {
        let right = &operation["right"];
        match (name, operator(name)) {
            ("-", _) if operation["left"].is_null() => self.with_constant(Binary::Multiply, right, u128::MAX),
            (_, Some((op, swap))) => {
                let (left, right) = self.operands(operation, swap)?;
                self.asm.binary(op, left, right)
            }
            ("b2d", _) => self.value(right),
            ("d2b", _) => self.with_constant(Binary::NotEqual, right, 0),
            ("not", _) => self.with_constant(Binary::Equal, right, 0),
            ("~", _) => self.with_constant(Binary::Xor, right, u128::MAX),
            ("valid", _) => Ok(self.validity(self.header(right)?)),
            ("?", _) => {
                let (to, otherwise, end) = (self.asm.temporary()?, self.asm.label(), self.asm.label());
                self.jump_unless(&operation["cond"], otherwise)?;
                let from = self.value(&operation["left"])?;
                self.asm.emit(Op::Assign { to, from, width: MAX_WIDTH as u8 });
                self.asm.jump(end);
                self.asm.place(otherwise);
                let from = self.value(right)?;
                self.asm.emit(Op::Assign { to, from, width: MAX_WIDTH as u8 });
                self.asm.place(end);
                Ok(to)
            }
            _ => unsupported(format!("the operator {name}")),
        }
    }

    /// Emits code that goes on if a condition holds, and to `otherwise` if not.
    pub(super) fn jump_unless(&mut self, condition: &Value, otherwise: Label) -> Result<(), LoadError> {
        let condition = unwrap(condition);
        let name = condition["op"].as_str().unwrap_or_default();
        match (name, operator(name)) {
            ("and", _) => {
                self.jump_unless(&condition["left"], otherwise)?;
                self.jump_unless(&condition["right"], otherwise)?;
            }
            ("d2b", _) => self.jump_unless(&condition["right"], otherwise)?,
            (_, Some((op, swap))) if !condition["left"].is_null() => {
                let (left, right) = self.operands(condition, swap)?;
                self.asm.jump_unless(op, left, right, otherwise);
            }
            _ => {
                let value = self.value(condition)?;
                self.asm.jump_if_zero(value, otherwise);
            }
        }
        Ok(())
    }
}
