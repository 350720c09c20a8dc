//! `digest`, `log_msg`, `assert` and `assume`.

use homafab_p4runtime::value::{MAX_WIDTH, mask};
use serde_json::Value;

use super::expression::name_of;
use super::{Block, Lowering};
use crate::program::{Binary, Field, LoadError, LogFormat, Op, Report, ReportKind, Slot, json, unsupported};

/// The parser error of a failed assertion. No program has so many errors of its own.
const ASSERTION_FAILED: u128 = u32::MAX as u128;

impl Lowering<'_> {
    fn report(&mut self, kind: ReportKind, slots: Vec<Slot>) {
        self.asm.emit(Op::Report { report: self.reports.len() as u32 });
        self.reports.push(Report { kind, slots });
    }

    pub(super) fn forget_digest(&mut self) -> Result<(), LoadError> {
        self.assign_constant(Field::unsigned(self.digest, MAX_WIDTH), 0)
    }

    /// As in BMv2, only the last call in ingress counts, and a call in egress does nothing.
    pub(super) fn ask_for_digest(&mut self, list: &Value) -> Result<(), LoadError> {
        match self.block {
            Block::Ingress => {
                let id = self.value(list)?;
                self.assign(Field::unsigned(self.digest, u32::BITS), id);
                Ok(())
            }
            Block::Egress => Ok(()),
            Block::Parser | Block::Deparser => unsupported("a digest in the parser or the deparser"),
        }
    }

    /// As in BMv2, a digest has the values that its fields have at the end of ingress.
    pub(super) fn send_digest(&mut self) -> Result<(), LoadError> {
        for list in self.root.learn_lists.iter().filter(|list| list.id != 0) {
            self.asm.begin_statement()?;
            if list.elements.iter().any(|element| self.is_wide(element)) {
                return unsupported(format!("the digest {}, with a field of over {MAX_WIDTH} bits", list.name));
            }
            let (id, other) = (self.asm.constant(list.id.into())?, self.asm.label());
            self.asm.jump_unless(Binary::Equal, self.digest, id, other);
            let slots = list.elements.iter().map(|element| self.value(element)).collect::<Result<_, _>>()?;
            self.report(ReportKind::Digest(list.name.clone()), slots);
            self.asm.place(other);
        }
        Ok(())
    }

    /// Each `{}` takes the next value. One of over 128 bits is shown as `?`.
    pub(super) fn log(&mut self, format: &Value, values: &[Value]) -> Result<(), LoadError> {
        let values = values.iter().filter_map(|vector| vector["value"].as_array()).flatten();
        let (mut rest, mut slots) = (name_of(format, "string")?, Vec::new());
        let mut format = LogFormat { values: Vec::new(), end: String::new() };
        for value in values {
            let Some((before, after)) = rest.split_once("{}") else { break };
            rest = after;
            format.end += before;
            if self.is_wide(value) {
                format.end += "?";
            } else {
                format.values.push((std::mem::take(&mut format.end), self.may_be_negative(value)));
                slots.push(self.value(value)?);
            }
        }
        format.end += rest;
        self.report(ReportKind::Log(format), slots);
        Ok(())
    }

    /// A failure is reported, and drops the packet. BMv2 ends its process instead.
    pub(super) fn assertion(&mut self, condition: &Value, primitive: &json::Primitive) -> Result<(), LoadError> {
        if self.block == Block::Deparser {
            return unsupported(format!("{} in the deparser", primitive.op));
        }
        self.parser_asserts |= self.block == Block::Parser;
        let (passed, error) = (self.asm.label(), self.asm.constant(ASSERTION_FAILED)?);
        self.jump_if(condition, passed)?;
        let text = primitive.source_info.as_ref().map_or_else(
            || format!("an {} failed", primitive.op),
            |source| format!("{}:{}: {} failed", source.filename, source.line, source.source_fragment),
        );
        self.report(ReportKind::Failure(text), Vec::new());
        self.asm.emit(Op::Reject { error });
        self.asm.place(passed);
        Ok(())
    }

    /// An error in the parser drops nothing by itself, so the block after it does that.
    pub(super) fn drop_if_parser_asserted(&mut self) -> Result<(), LoadError> {
        if self.parser_asserts {
            let (field, passed) = (self.standard.parser_error, self.asm.label());
            let error = self.asm.constant(ASSERTION_FAILED & mask(field.width))?;
            self.asm.jump_unless(Binary::Equal, field.slot, error, passed);
            self.asm.emit(Op::Reject { error });
            self.asm.place(passed);
        }
        Ok(())
    }
}
