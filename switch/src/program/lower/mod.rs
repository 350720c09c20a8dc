//! Turns BMv2 JSON into a [`Program`].

mod action;
mod assembler;
mod checksum;
mod control;
mod expression;
mod externs;
mod headers;
mod limbs;
mod parser;
mod place;
mod reports;
mod table;
mod wide;

use std::sync::Arc;

use assembler::{Assembler, Label};

use super::layout::Layout;
use super::{Blocks, Calculation, LoadError, ParserErrors, Program, Slot, Standard, invalid, json, unsupported};
use crate::program::{Report, Table};

/// The most parameters of an action.
const MAX_PARAMETERS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Parser,
    Ingress,
    Egress,
    Deparser,
}

struct Lowering<'a> {
    root: &'a json::Root,
    layout: Layout,
    standard: Standard,
    asm: Assembler,
    hit: Slot,
    /// How many parameters the action that is being lowered has.
    parameters: usize,
    /// Some operations mean something in only one block.
    block: Block,
    tables: Vec<Table>,
    calculations: Vec<Calculation>,
    reports: Vec<Report>,
    value_sets: Vec<(String, usize)>,
    /// Where `exit` leads in the control that is being lowered.
    end_of_control: Label,
    /// The slot with the id of the digest that ingress has asked for, or 0.
    digest: Slot,
    parser_asserts: bool,
}

pub(super) fn lower(root: &json::Root) -> Result<Program, LoadError> {
    if let Some(first) = root.extern_instances.first() {
        let [name, kind] = ["name", "type"].map(|key| first[key].as_str().unwrap_or("?"));
        return unsupported(format!("the extern {name} of type {kind}, whose code would be a C++ module of BMv2"));
    }
    let layout = Layout::new(root)?;
    let mut asm = Assembler::new(&layout);
    let mut lowering = Lowering {
        root,
        standard: layout.standard(root)?,
        hit: asm.reserve(1 + MAX_PARAMETERS)?,
        digest: asm.reserve(1)?,
        end_of_control: asm.label(),
        layout,
        asm,
        parameters: 0,
        block: Block::Parser,
        tables: Vec::new(),
        calculations: Vec::new(),
        reports: Vec::new(),
        value_sets: Vec::new(),
        parser_asserts: false,
    };
    lowering.calculations = root.calculations.iter().map(|c| lowering.calculation(c)).collect::<Result<_, _>>()?;
    let blocks = Blocks {
        parser: lowering.parser()?,
        verify_checksums: lowering.verify_checksums()?,
        ingress: lowering.control("ingress", Block::Ingress)?,
        egress: lowering.control("egress", Block::Egress)?,
        update_checksums: lowering.update_checksums()?,
    };
    let deparse_order = lowering.deparse_order()?;
    let errors = ParserErrors {
        none: root.errors.iter().find(|(name, _)| name == "NoError").map_or(0, |(_, number)| *number),
        packet_too_short: lowering.error("PacketTooShort"),
        header_too_short: lowering.error("HeaderTooShort"),
        invalid_argument: lowering.error("ParserInvalidArgument"),
        timeout: lowering.error("ParserTimeout"),
    };
    let ([counters, meters, registers], field_lists) = (lowering.arrays()?, lowering.field_lists()?);
    let (code, slots) = lowering.asm.finish()?;
    Ok(Program {
        code,
        blocks,
        slots,
        packet_slots: lowering.layout.slots,
        hit: lowering.hit,
        headers: lowering.layout.headers,
        deparse_order,
        standard: lowering.standard,
        errors,
        calculations: lowering.calculations,
        tables: lowering.tables.into_iter().map(Arc::new).collect(),
        counters,
        meters,
        registers,
        field_lists,
        reports: lowering.reports,
        value_sets: lowering.value_sets,
    })
}

impl Lowering<'_> {
    /// The number of one of P4's core errors. A program that does not list it cannot test for it.
    fn error(&self, name: &str) -> u32 {
        self.root.errors.iter().find(|(known, _)| known == name).map_or(i32::MAX as u32, |(_, number)| *number)
    }

    fn deparse_order(&self) -> Result<Vec<u16>, LoadError> {
        let [deparser] = self.root.deparsers.as_slice() else { return invalid("v1model has exactly one deparser") };
        let emitted = |name: &String| match self.layout.header(name)? {
            index if self.layout.headers[usize::from(index)].is_metadata => {
                invalid(format!("{name} cannot be emitted"))
            }
            index => Ok(index),
        };
        deparser.order.iter().map(emitted).collect()
    }
}

/// The bytes of a `0x...` string.
fn hex_bytes(text: &str) -> Result<Vec<u8>, LoadError> {
    let digits: Option<Vec<u8>> =
        text.trim_start_matches("0x").chars().map(|digit| digit.to_digit(16).map(|digit| digit as u8)).collect();
    let Some(digits) = digits else { return invalid(format!("{text:?} is not a hexadecimal number")) };
    Ok(digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte << 4 | digit)).collect())
}

/// The value of a `0x...` string. A negative one wraps.
fn hex(text: &str) -> Result<u128, LoadError> {
    let magnitude = text.strip_prefix('-');
    let bytes = hex_bytes(magnitude.unwrap_or(text))?;
    match bytes.iter().try_fold(0u128, |value, byte| Some(value.checked_mul(256)? | u128::from(*byte))) {
        Some(value) if magnitude.is_some() => Ok(value.wrapping_neg()),
        Some(value) => Ok(value),
        None => unsupported(format!("the constant {text}, which is wider than 128 bits")),
    }
}
