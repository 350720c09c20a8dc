//! Operands that name a header or a field, which may depend on a stack's index at run time.
//!
//! The machine has no indirect addressing. Code that uses such an operand is emitted once for each
//! element, behind a test of the index.

use serde_json::Value;

use super::expression::unwrap;
use super::{Block, Lowering};
use crate::program::layout::{Pieces, Stack};
use crate::program::{Binary, LoadError, Op, Slot, invalid, unsupported};

#[derive(Clone, Copy)]
enum Index<'a> {
    Fixed,
    Computed(&'a Value),
    /// One less than the slot's value: a stack's `last`.
    Before(Slot),
    At(Slot),
}

/// What an operand may stand for, and what decides.
#[derive(Clone)]
pub(super) struct Choice<'a, T> {
    index: Index<'a>,
    pub options: Vec<T>,
}

impl<'a, T> Choice<'a, T> {
    fn only(option: T) -> Self {
        Self { index: Index::Fixed, options: vec![option] }
    }

    /// What it stands for, if that is known at load.
    pub(super) fn fixed(&self) -> Option<&T> {
        self.options.first().filter(|_| matches!(self.index, Index::Fixed))
    }

    fn map<U>(self, convert: impl Fn(T) -> Result<U, LoadError>) -> Result<Choice<'a, U>, LoadError> {
        Ok(Choice { index: self.index, options: self.options.into_iter().map(convert).collect::<Result<_, _>>()? })
    }
}

impl<'a> Choice<'a, Vec<u16>> {
    fn member(self, position: Option<usize>) -> Result<Choice<'a, u16>, LoadError> {
        self.map(|members| match position.and_then(|position| members.get(position)) {
            Some(header) => Ok(*header),
            None => invalid("a union has no such member"),
        })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An operand's operator, or else its type.
pub(super) fn kind_of(operand: &Value) -> &str {
    let operand = unwrap(operand);
    operand["op"].as_str().unwrap_or(text(&operand["type"]))
}

impl Lowering<'_> {
    pub(super) fn stack(&self, operand: &Value) -> Result<&Stack, LoadError> {
        self.layout.stack(text(&unwrap(operand)["value"]))
    }

    /// The member of a stack's next or last element. Elements that are plain headers have no `member`.
    fn end_of_stack(&self, stack: &Value, member: &Value, last: bool) -> Result<Choice<'static, u16>, LoadError> {
        let Stack { next, elements, member_names } = self.layout.stack(text(stack))?;
        let position = if member.is_null() { Some(0) } else { member_names.iter().position(|name| member == name) };
        let index = if last { Index::Before(*next) } else { Index::At(*next) };
        Choice { index, options: elements.clone() }.member(position)
    }

    /// What `extract` fills, and the `nextIndex` that it advances.
    pub(super) fn extracted<'v>(&self, operand: &'v Value) -> Result<(Choice<'v, u16>, Option<Slot>), LoadError> {
        let value = &operand["value"];
        let choice = match kind_of(operand) {
            "stack" => self.end_of_stack(value, &Value::Null, false)?,
            "union_stack" => self.end_of_stack(&value[0], &value[1], false)?,
            _ => self.headers(operand)?.member(Some(0))?,
        };
        let next = if let Index::At(next) = choice.index { Some(next) } else { None };
        Ok((choice, next))
    }

    /// A header, as a list of one, or the members of a union.
    pub(super) fn headers<'v>(&self, operand: &'v Value) -> Result<Choice<'v, Vec<u16>>, LoadError> {
        let operand = unwrap(operand);
        match kind_of(operand) {
            "header" | "regular" => Ok(Choice::only(vec![self.layout.header(text(&operand["value"]))?])),
            "header_union" => Ok(Choice::only(self.layout.union(text(&operand["value"]))?.to_vec())),
            "dereference_header_stack" | "dereference_union_stack" => {
                let options = self.stack(&operand["left"])?.elements.clone();
                Ok(Choice { index: Index::Computed(&operand["right"]), options })
            }
            "access_union_header" => {
                let position = operand["right"].as_u64().map(|position| position as usize);
                self.headers(&operand["left"])?.member(position)?.map(|header| Ok(vec![header]))
            }
            other => unsupported(format!("an operand of type {other:?} in place of a header")),
        }
    }

    pub(super) fn fields<'v>(&self, operand: &'v Value) -> Result<Choice<'v, Pieces>, LoadError> {
        let operand = unwrap(operand);
        let value = &operand["value"];
        let (headers, field) = match kind_of(operand) {
            "field" => (Choice::only(self.layout.header(text(&value[0]))?), &value[1]),
            "stack_field" => (self.end_of_stack(&value[0], &Value::Null, true)?, &value[1]),
            "union_stack_field" => (self.end_of_stack(&value[0], &value[1], true)?, &value[2]),
            "access_field" => (self.headers(&operand["left"])?.member(Some(0))?, &operand["right"]),
            other => return unsupported(format!("an operand of type {other:?} in place of a field")),
        };
        headers.map(|header| self.layout.pieces(header, field))
    }

    /// Emits code for whichever option the index picks. If it picks none, a parser rejects the packet.
    pub(super) fn for_chosen<T>(
        &mut self,
        choice: Choice<'_, T>,
        mut emit: impl FnMut(&mut Self, T) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        let (index, first) = match choice.index {
            Index::Fixed => return choice.options.into_iter().try_for_each(|only| emit(self, only)),
            Index::Computed(expression) => (self.value(expression)?, 0),
            Index::At(slot) => (slot, 0),
            Index::Before(slot) => (slot, 1),
        };
        let end = self.asm.label();
        for (number, option) in (first..).zip(choice.options) {
            self.asm.check_length()?;
            let (number, other) = (self.asm.constant(number)?, self.asm.label());
            self.asm.jump_unless(Binary::Equal, index, number, other);
            emit(self, option)?;
            self.asm.jump(end);
            self.asm.place(other);
        }
        if self.block == Block::Parser {
            let error = self.asm.constant(self.error("StackOutOfBounds").into())?;
            self.asm.emit(Op::Reject { error });
        }
        self.asm.place(end);
        Ok(())
    }
}
