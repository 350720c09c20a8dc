//! Expressions: the JSON's "type value objects".

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::{Value, json};

use super::assembler::Label;
use super::{Block, Lowering, hex};
use crate::program::{Binary, Field, LoadError, Op, Slot, invalid, json, unsupported};

/// The name of what an operand refers to, if it is of that type.
pub(super) fn name_of<'a>(operand: &'a Value, kind: &str) -> Result<&'a str, LoadError> {
    match operand["value"].as_str() {
        Some(name) if operand["type"] == kind => Ok(name),
        _ => unsupported(format!("an operand of type {} in place of a {kind}", operand["type"])),
    }
}

/// Strips the wrappers that p4c puts around an operation.
pub(super) fn unwrap(mut operand: &Value) -> &Value {
    while operand["type"] == "expression" {
        operand = &operand["value"];
    }
    operand
}

/// The array of an operand that names one register's cell, as P4-14's compiler writes.
pub(super) fn register_array(cell: &Value) -> Value {
    json!({ "type": "register_array", "value": cell["value"][0] })
}

/// The operation that an operator stands for, and whether its operands swap.
pub(super) fn operator(name: &str) -> Option<(Binary, bool)> {
    let op = match name {
        "+" => Binary::Add,
        "-" => Binary::Subtract,
        "*" => Binary::Multiply,
        "/" => Binary::Divide,
        "%" => Binary::Remainder,
        "&" | "and" => Binary::And,
        "|" | "or" => Binary::Or,
        "^" => Binary::Xor,
        "<<" => Binary::ShiftLeft,
        ">>" => Binary::ShiftRight,
        "==" => Binary::Equal,
        "!=" => Binary::NotEqual,
        "<" | ">" => Binary::Less,
        "<=" | ">=" => Binary::LessOrEqual,
        "two_comp_mod" => Binary::SignExtend,
        "sat_cast" => Binary::SaturateSigned,
        "usat_cast" => Binary::SaturateUnsigned,
        _ => return None,
    };
    Some((op, matches!(name, ">" | ">=")))
}

impl Lowering<'_> {
    /// Emits the code for an expression, and returns the slot that holds its value.
    pub(super) fn value(&mut self, operand: &Value) -> Result<Slot, LoadError> {
        let operand = unwrap(operand);
        if self.is_wide(operand) {
            return self.narrowed(operand);
        }
        match operand["op"].as_str() {
            Some("access_field") => return self.load(operand),
            Some(op) => return self.operation(op, operand),
            None => {}
        }
        match operand["type"].as_str().unwrap_or_default() {
            "field" | "stack_field" | "union_stack_field" => self.load(operand),
            "hexstr" => self.asm.constant(hex(name_of(operand, "hexstr")?)?),
            "bool" => self.asm.constant((operand["value"] == true).into()),
            "runtime_data" | "local" => match operand["value"].as_u64() {
                Some(index) if index < self.parameters as u64 => Ok(self.hit + 1 + index as Slot),
                _ => invalid(format!("there is no parameter {}", operand["value"])),
            },
            "register" => self.read_register(&register_array(operand), &operand["value"][1]),
            "lookahead" if self.block == Block::Parser => Ok(self.lookahead(operand)?.slot),
            _ => unsupported(format!("a value of type {}", operand["type"])),
        }
    }

    /// Reads a field. One of a stack's element that does not exist is zero.
    fn load(&mut self, operand: &Value) -> Result<Slot, LoadError> {
        let read = |this: &mut Self, field: Field| {
            if !field.is_signed {
                return Ok(field.slot);
            }
            let width = this.asm.constant(field.width.into())?;
            this.asm.binary(Binary::SignExtend, field.slot, width)
        };
        let choice = self.fields(operand)?;
        if let Some(only) = choice.fixed() {
            return read(self, only.scalar()?);
        }
        let to = Field::unsigned(self.asm.temporary()?, MAX_WIDTH);
        self.assign_constant(to, 0)?;
        self.for_chosen(choice, |this, field| read(this, field.scalar()?).map(|from| this.assign(to, from)))?;
        Ok(to.slot)
    }

    /// Whether a value's top bit is a sign. BMv2 needs no such test: its integers have no width.
    pub(super) fn may_be_negative(&self, operand: &Value) -> bool {
        let operand = unwrap(operand);
        let side = |name: &str| self.may_be_negative(&operand[name]);
        match operand["op"].as_str() {
            Some("two_comp_mod" | "sat_cast" | "-" | "~") => true,
            Some("&") => side("left") && side("right"),
            Some("+" | "*" | "|" | "^" | "?") => side("left") || side("right"),
            Some("<<" | ">>") => side("left"),
            _ if operand["type"] == "hexstr" => operand["value"].as_str().is_some_and(|text| text.starts_with('-')),
            _ => self.fields(operand).is_ok_and(|choice| choice.options.iter().any(|one| one.fields[0].is_signed)),
        }
    }

    pub(super) fn lookahead(&mut self, operand: &Value) -> Result<Field, LoadError> {
        let number = |index: usize| operand["value"][index].as_u64().and_then(|number| u32::try_from(number).ok());
        let (Some(offset), Some(width @ ..=MAX_WIDTH)) = (number(0), number(1)) else {
            return unsupported(format!("the lookahead {}", operand["value"]));
        };
        let slot = self.asm.temporary()?;
        self.asm.emit(Op::Lookahead { to: slot, offset, width: width as u8 });
        Ok(Field::unsigned(slot, width))
    }

    /// Evaluates both operands, and picks the form of the operation that suits their signs.
    fn operands(&mut self, op: Binary, operation: &Value, swap: bool) -> Result<(Binary, Slot, Slot), LoadError> {
        let (left, right) = (&operation["left"], &operation["right"]);
        let either_signed = || self.may_be_negative(left) || self.may_be_negative(right);
        let op = match op {
            Binary::Less if either_signed() => Binary::SignedLess,
            Binary::LessOrEqual if either_signed() => Binary::SignedLessOrEqual,
            Binary::ShiftRight if self.may_be_negative(left) => Binary::SignedShiftRight,
            Binary::SaturateSigned | Binary::SaturateUnsigned => name_of(right, "hexstr").map(|_| op)?,
            op => op,
        };
        let (left, right) = (self.value(left)?, self.value(right)?);
        Ok(if swap { (op, right, left) } else { (op, left, right) })
    }

    fn with_constant(&mut self, op: Binary, operand: &Value, constant: u128) -> Result<Slot, LoadError> {
        let (value, constant) = (self.value(operand)?, self.asm.constant(constant)?);
        self.asm.binary(op, value, constant)
    }

    fn operation(&mut self, name: &str, operation: &Value) -> Result<Slot, LoadError> {
        let right = &operation["right"];
        match (name, operator(name)) {
            ("-", _) if operation["left"].is_null() => self.with_constant(Binary::Multiply, right, u128::MAX),
            ("==" | "!=", Some((op, _))) if self.are_opaque(&operation["left"], right) => {
                let (equal, one) = (self.compare_opaque(&operation["left"], right)?, self.asm.constant(1)?);
                self.asm.binary(op, equal, one)
            }
            (_, Some((op, swap))) if op.is_comparison() && self.has_wide_side(operation) => {
                let (left, right) = if swap { (right, &operation["left"]) } else { (&operation["left"], right) };
                self.compare_wide(op, left, right)
            }
            ("d2b", _) if self.is_wide(right) => self.compare_wide(Binary::NotEqual, right, &json::constant(0)),
            (_, Some((op, swap))) => {
                let (op, left, right) = self.operands(op, operation, swap)?;
                self.asm.binary(op, left, right)
            }
            ("b2d", _) => self.value(right),
            ("d2b", _) => self.with_constant(Binary::NotEqual, right, 0),
            ("not", _) => self.with_constant(Binary::Equal, right, 0),
            ("~", _) => self.with_constant(Binary::Xor, right, u128::MAX),
            ("valid" | "valid_union", _) => self.is_valid(right),
            ("size_stack", _) => Ok(self.stack(right)?.next),
            ("last_stack_index", _) => {
                let (next, one) = (self.stack(right)?.next, self.asm.constant(1)?);
                self.asm.binary(Binary::Subtract, next, one)
            }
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

    pub(super) fn jump_if(&mut self, condition: &Value, to: Label) -> Result<(), LoadError> {
        let otherwise = self.asm.label();
        self.jump_unless(condition, otherwise)?;
        self.asm.jump(to);
        self.asm.place(otherwise);
        Ok(())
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
            ("or" | "not", _) => {
                let holds = self.asm.label();
                if name == "or" {
                    self.jump_if(&condition["left"], holds)?;
                    self.jump_unless(&condition["right"], otherwise)?;
                } else {
                    self.jump_if(&condition["right"], otherwise)?;
                }
                self.asm.place(holds);
            }
            ("d2b", _) if !self.has_wide_side(condition) => self.jump_unless(&condition["right"], otherwise)?,
            (_, Some((op, swap)))
                if !(condition["left"].is_null()
                    || self.has_wide_side(condition)
                    || self.is_wide(condition)
                    || self.are_opaque(&condition["left"], &condition["right"])) =>
            {
                let (op, left, right) = self.operands(op, condition, swap)?;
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
