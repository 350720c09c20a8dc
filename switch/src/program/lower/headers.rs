//! Operations on what does not fit in a slot: headers, unions, stacks, varbits and wide fields.

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::Value;

use super::place::kind_of;
use super::{Lowering, hex};
use crate::program::layout::{Pieces, Stack};
use crate::program::{Binary, Field, Header, LoadError, Op, Slot, invalid, unsupported};

fn whole(slot: Slot) -> Field {
    Field::unsigned(slot, MAX_WIDTH)
}

/// The slots of two fields of one type, side by side.
fn paired(a: &Pieces, b: &Pieces) -> Result<Vec<(Slot, Slot)>, LoadError> {
    let shape = |field: &Field| (field.width, field.is_varbit);
    if !a.fields.iter().map(shape).eq(b.fields.iter().map(shape)) {
        return unsupported("casts to or from a varbit");
    }
    Ok(a.slots().into_iter().zip(b.slots()).collect())
}

impl Lowering<'_> {
    fn header(&self, index: u16) -> &Header {
        &self.layout.headers[usize::from(index)]
    }

    /// Returns whether the primitive is one of these.
    pub(super) fn header_primitive(&mut self, name: &str, operands: &[Value]) -> Result<bool, LoadError> {
        match (name, operands) {
            ("add_header", [header]) => self.for_chosen(self.headers(header)?, |this, headers| {
                headers.into_iter().try_for_each(|header| this.make_valid(header, Op::AddHeader { header }))
            }),
            ("remove_header", [header]) => self.for_chosen(self.headers(header)?, |this, headers| {
                headers.into_iter().for_each(|header| this.asm.emit(Op::RemoveHeader { header }));
                Ok(())
            }),
            ("assign_header" | "assign_union", [to, from]) => self.for_chosen(self.headers(to)?, |this, to| {
                this.for_chosen(this.headers(from)?, |this, from| this.copy_headers(&to, &from))
            }),
            ("assign_header_stack" | "assign_union_stack", [to, from]) => {
                let (to, from) = (self.stack(to)?.clone(), self.stack(from)?.clone());
                self.assign(whole(to.next), from.next);
                self.copy_headers(&to.elements.concat(), &from.elements.concat())
            }
            ("push" | "pop", [stack, count]) => {
                let (stack, count) = (self.stack(stack)?.clone(), hex(count["value"].as_str().unwrap_or("?"))?);
                self.shift(&stack, count.min(stack.elements.len() as u128) as usize, name == "push")
            }
            _ => return Ok(false),
        }
        .map(|()| true)
    }

    pub(super) fn extract(&mut self, operand: &Value, varbits: Slot) -> Result<(), LoadError> {
        let (choice, next) = self.extracted(operand)?;
        self.for_chosen(choice, |this, header| {
            if this.header(header).is_metadata {
                return invalid("metadata cannot be extracted");
            }
            this.make_valid(header, Op::Extract { header, varbits })
        })?;
        if let Some(next) = next {
            let right = self.asm.constant(1)?;
            self.asm.emit(Op::Binary { op: Binary::Add, to: next, left: next, right });
        }
        Ok(())
    }

    /// Emits an operation that makes a header valid, which makes the rest of its union invalid.
    fn make_valid(&mut self, header: u16, op: Op) -> Result<(), LoadError> {
        self.asm.emit(op);
        self.invalidate(&self.layout.siblings(header))
    }

    fn invalidate(&mut self, headers: &[u16]) -> Result<(), LoadError> {
        headers.iter().try_for_each(|header| self.assign_constant(whole(self.header(*header).valid), 0))
    }

    fn copy_headers(&mut self, to: &[u16], from: &[u16]) -> Result<(), LoadError> {
        let shape = |header: &u16| self.header(*header).fields.iter().map(|field| (field.width, field.is_varbit));
        if to.len() != from.len() || to.iter().zip(from).any(|(to, from)| !shape(to).eq(shape(from))) {
            return invalid("an assignment has headers of two types");
        }
        for (to, from) in to.iter().copied().zip(from.iter().copied()) {
            self.asm.check_length()?;
            // As in BMv2, an invalid header passes on none of its fields.
            let (absent, end) = (self.asm.label(), self.asm.label());
            if !self.header(from).is_metadata {
                self.asm.jump_if_zero(self.header(from).valid, absent);
            }
            self.make_valid(to, Op::CopyHeader { to, from })?;
            self.asm.jump(end);
            self.asm.place(absent);
            self.invalidate(&[to])?;
            self.asm.place(end);
        }
        Ok(())
    }

    /// `push_front` or `pop_front` (P4_16, section 8.18).
    fn shift(&mut self, stack: &Stack, count: usize, push: bool) -> Result<(), LoadError> {
        let mut order: Vec<_> = stack.elements.iter().collect();
        if push {
            order.reverse();
        }
        for (position, element) in order.iter().enumerate() {
            match order.get(position + count) {
                Some(from) => self.copy_headers(element, from)?,
                None => self.invalidate(element)?,
            }
        }
        let (count, done) = (self.asm.constant(count as u128)?, self.asm.label());
        let (op, bound) = if push { (Binary::Add, order.len() as u128) } else { (Binary::Subtract, 0) };
        self.asm.emit(Op::Binary { op, to: stack.next, left: stack.next, right: count });
        // Below zero wraps, so it is past the size too.
        let size = self.asm.constant(order.len() as u128)?;
        self.asm.jump_unless(Binary::Less, size, stack.next, done);
        self.assign_constant(whole(stack.next), bound)?;
        self.asm.place(done);
        Ok(())
    }

    /// Whether a header, or any member of a union, is valid.
    pub(super) fn is_valid(&mut self, operand: &Value) -> Result<Slot, LoadError> {
        let to = self.asm.temporary()?;
        self.assign_constant(whole(to), 0)?;
        self.for_chosen(self.headers(operand)?, |this, headers| {
            for header in headers {
                this.asm.emit(Op::Binary { op: Binary::Or, to, left: to, right: this.header(header).valid });
            }
            Ok(())
        })?;
        Ok(to)
    }

    /// Whether two operands are copied and compared slot by slot: varbits, or wide fields of one width.
    pub(super) fn are_opaque(&self, a: &Value, b: &Value) -> bool {
        let [a_field, b_field] = [a, b].map(|it| self.fields(it).ok().and_then(|mut choice| choice.options.pop()));
        [a, b].iter().any(|it| matches!(kind_of(it), "header" | "header_union"))
            || a_field.iter().chain(&b_field).any(Pieces::is_varbit)
            || a_field.zip(b_field).is_some_and(|(a, b)| a.fields.len() > 1 && a.width() == b.width())
    }

    fn for_pairs(&mut self, a: &Value, b: &Value, emit: impl Fn(&mut Self, Slot, Slot)) -> Result<(), LoadError> {
        self.for_chosen(self.fields(a)?, |this, a| {
            let b = this.fields(b).or_else(|error| a.scalar().and(Err(error)))?;
            this.for_chosen(b, |this, b| paired(&a, &b).map(|all| all.into_iter().for_each(|(a, b)| emit(this, a, b))))
        })
    }

    pub(super) fn copy_opaque(&mut self, to: &Value, from: &Value) -> Result<(), LoadError> {
        self.for_pairs(to, from, |this, to, from| this.assign(whole(to), from))
    }

    /// Returns a slot that is 1 if two varbits or wide fields are equal. p4c compares headers field by field.
    pub(super) fn compare_opaque(&mut self, left: &Value, right: &Value) -> Result<Slot, LoadError> {
        let (equal, differ) = (self.asm.temporary()?, self.asm.label());
        self.assign_constant(whole(equal), 0)?;
        self.for_pairs(left, right, |this, a, b| this.asm.jump_unless(Binary::Equal, a, b, differ))?;
        self.assign_constant(whole(equal), 1)?;
        self.asm.place(differ);
        Ok(equal)
    }
}
