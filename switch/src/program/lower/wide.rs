//! Expressions on more than 128 bits, spelled out in [`limbs`](super::limbs).
//!
//! BMv2's integers have no width, and p4c masks each result. So arithmetic that wraps a little above an expression's
//! widest field or mask gives the same answer.

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::{Value, json};

use super::expression::{name_of, operator, unwrap};
use super::limbs::{LIMB, Limbs};
use super::place::kind_of;
use super::{Block, Lowering, hex, hex_bytes};
use crate::program::{Binary, Field, LoadError, MAX_COMPUTED_WIDTH, Slot, invalid, unsupported};

const SLOT: usize = MAX_WIDTH as usize;

/// How many limbs hold a value of this width, with its sign and a carry.
fn limbs_for(width: usize) -> Result<usize, LoadError> {
    if width > MAX_COMPUTED_WIDTH {
        return unsupported(format!("arithmetic on more than {MAX_COMPUTED_WIDTH} bits"));
    }
    Ok((width + 2).div_ceil(LIMB))
}

/// The width that a cast names.
fn cast_width(cast: &Value) -> Result<usize, LoadError> {
    match hex(name_of(&cast["right"], "hexstr")?)? {
        0 => invalid("a cast is to no bits"),
        width => Ok(width.min(u32::MAX.into()) as usize),
    }
}

impl Lowering<'_> {
    /// The widest field or constant that a value is computed from. A condition within it is a matter of its own.
    fn widest(&self, operand: &Value) -> usize {
        let operand = unwrap(operand);
        let side = |name| self.widest(&operand[name]);
        match kind_of(operand) {
            "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "~" | "<<" | ">>" | "?" => side("left").max(side("right")),
            "two_comp_mod" => side("left").max(cast_width(operand).unwrap_or(0)),
            // The sum must fit, with its sign, before it is saturated.
            "sat_cast" | "usat_cast" => side("left").max(cast_width(operand).unwrap_or(0).saturating_add(2)),
            "hexstr" => 4 * operand["value"].as_str().unwrap_or_default().trim_start_matches(['-', '0', 'x']).len(),
            "lookahead" => operand["value"][1].as_u64().map_or(0, |width| width.try_into().unwrap_or(usize::MAX)),
            "field" | "stack_field" | "union_stack_field" | "access_field" if self.layout.has_wide_fields => {
                let options = self.fields(operand).map(|choice| choice.options).unwrap_or_default();
                options.iter().filter(|field| !field.is_varbit()).map(|field| field.width()).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub(super) fn is_wide(&self, operand: &Value) -> bool {
        self.widest(operand) > SLOT
    }

    pub(super) fn has_wide_side(&self, operation: &Value) -> bool {
        self.is_wide(&operation["left"]) || self.is_wide(&operation["right"])
    }

    /// The low bits of a value, 128 in each slot, from the least significant.
    pub(super) fn parts(&mut self, operand: &Value, count: usize) -> Result<Vec<Slot>, LoadError> {
        let limbs = self.limbs(operand, limbs_for(self.widest(operand).max(count * SLOT))?)?;
        (0..count).map(|part| self.asm.slice(&limbs, part * SLOT, SLOT)).collect()
    }

    pub(super) fn narrowed(&mut self, operand: &Value) -> Result<Slot, LoadError> {
        Ok(self.parts(operand, 1)?[0])
    }

    /// Assigns a value that is given as [`parts`](Self::parts) gives it.
    pub(super) fn store_parts(&mut self, to: &Value, parts: &[Slot]) -> Result<(), LoadError> {
        let mut limbs = self.asm.zeros(2 * parts.len())?;
        for (index, part) in parts.iter().enumerate() {
            self.asm.deposit(&mut limbs, *part, index * SLOT, SLOT)?;
        }
        self.store_limbs(to, &limbs)
    }

    pub(super) fn assign_wide(&mut self, to: &Value, from: &Value) -> Result<(), LoadError> {
        let limbs = self.limbs(from, limbs_for(self.widest(to).max(self.widest(from)))?)?;
        self.store_limbs(to, &limbs)
    }

    fn store_limbs(&mut self, to: &Value, limbs: &[Slot]) -> Result<(), LoadError> {
        self.for_chosen(self.fields(to)?, |this, to| {
            if to.is_varbit() {
                return to.scalar().map(drop);
            }
            // Only a field's last piece can itself be a limb, and that is overwritten last.
            let mut below = to.width();
            for piece in to.fields {
                below -= piece.width as usize;
                let value = this.asm.slice(limbs, below, piece.width as usize)?;
                this.assign(piece, value);
            }
            Ok(())
        })
    }

    pub(super) fn compare_wide(&mut self, op: Binary, left: &Value, right: &Value) -> Result<Slot, LoadError> {
        let count = limbs_for(self.widest(left).max(self.widest(right)))?;
        let (a, b) = (self.limbs(left, count)?, self.limbs(right, count)?);
        let holds = match op {
            Binary::Equal | Binary::NotEqual => self.asm.is_equal(&a, &b)?,
            Binary::Less => self.asm.is_less(&a, &b)?,
            _ => self.asm.is_less(&b, &a)?,
        };
        self.asm.limb_with(Binary::Xor, holds, (!matches!(op, Binary::Equal | Binary::Less)).into())
    }

    fn limbs(&mut self, operand: &Value, count: usize) -> Result<Limbs, LoadError> {
        let operand = unwrap(operand);
        let (kind, left, right) = (kind_of(operand), &operand["left"], &operand["right"]);
        match (kind, operator(kind)) {
            ("+" | "-" | "*" | "&" | "|" | "^", Some((op, _))) => {
                let a = if left.is_null() { self.asm.zeros(count)? } else { self.limbs(left, count)? };
                let b = self.limbs(right, count)?;
                match op {
                    Binary::Add => self.asm.add(a, &b),
                    Binary::Subtract => self.asm.subtract(a, &b),
                    Binary::Multiply => self.asm.multiply(&a, &b),
                    _ => self.asm.bitwise(op, &a, &b),
                }
            }
            ("<<" | ">>", _) => {
                let (a, distance) = (self.limbs(left, count)?, self.value(right)?);
                self.asm.shift(a, kind == "<<", distance)
            }
            ("~", _) => self.limbs(right, count).and_then(|a| self.asm.complement(&a)),
            ("?", _) => {
                let flag = self.value(&operand["cond"])?;
                let flag = self.asm.limb_with(Binary::NotEqual, flag, 0)?;
                let (a, b) = (self.limbs(left, count)?, self.limbs(right, count)?);
                self.asm.choose(flag, &a, &b)
            }
            ("two_comp_mod", _) => self.limbs(left, count).and_then(|a| self.asm.sign_extend(&a, cast_width(operand)?)),
            ("sat_cast" | "usat_cast", _) => {
                let (a, is_signed) = (self.limbs(left, count)?, kind == "sat_cast");
                let most = self.asm.ones(cast_width(operand)? - usize::from(is_signed), count)?;
                let least = if is_signed { self.asm.complement(&most)? } else { self.asm.zeros(count)? };
                let (is_over, is_under) = (self.asm.is_less(&most, &a)?, self.asm.is_less(&a, &least)?);
                let capped = self.asm.choose(is_over, &most, &a)?;
                self.asm.choose(is_under, &least, &capped)
            }
            ("/" | "%", _) if self.is_wide(operand) => unsupported(format!("{kind} on more than {SLOT} bits")),
            ("hexstr", _) => self.long_constant(name_of(operand, "hexstr")?, count),
            ("lookahead", _) if self.block == Block::Parser => self.long_lookahead(operand, count),
            ("lookahead", _) => unsupported("a lookahead outside the parser"),
            ("field" | "stack_field" | "union_stack_field" | "access_field", _) => self.long_field(operand, count),
            _ => {
                let value = self.value(operand)?;
                self.joined(&[Field::unsigned(value, MAX_WIDTH)], count)
            }
        }
    }

    /// The number that these pieces make, of which the first is the most significant.
    fn joined(&mut self, pieces: &[Field], count: usize) -> Result<Limbs, LoadError> {
        let (mut limbs, mut below) = (self.asm.zeros(count)?, 0);
        for piece in pieces.iter().rev() {
            self.asm.deposit(&mut limbs, piece.slot, below, piece.width as usize)?;
            below += piece.width as usize;
        }
        let is_signed = below > 0 && pieces[0].is_signed;
        if is_signed { self.asm.sign_extend(&limbs, below) } else { Ok(limbs) }
    }

    fn long_constant(&mut self, text: &str, count: usize) -> Result<Limbs, LoadError> {
        let (magnitude, zeros) = (text.strip_prefix('-'), self.asm.zeros(count)?);
        let mut limbs = zeros.clone();
        for (limb, bytes) in limbs.iter_mut().zip(hex_bytes(magnitude.unwrap_or(text))?.rchunks(LIMB / 8)) {
            *limb = self.asm.constant(bytes.iter().fold(0, |value, byte| value << 8 | u128::from(*byte)))?;
        }
        if magnitude.is_some() { self.asm.subtract(zeros, &limbs) } else { Ok(limbs) }
    }

    fn long_lookahead(&mut self, operand: &Value, count: usize) -> Result<Limbs, LoadError> {
        let (start, width) = (operand["value"][0].as_u64().unwrap_or(u64::MAX), self.widest(operand));
        let piece = |before: usize| {
            self.lookahead(&json!({ "value": [start.saturating_add(before as u64), SLOT.min(width - before)] }))
        };
        let pieces = (0..width).step_by(SLOT).map(piece).collect::<Result<Vec<_>, _>>()?;
        self.joined(&pieces, count)
    }

    /// A field of a stack's element that does not exist is zero.
    fn long_field(&mut self, operand: &Value, count: usize) -> Result<Limbs, LoadError> {
        let choice = self.fields(operand)?;
        if let Some(varbit) = choice.options.iter().find(|field| field.is_varbit()) {
            varbit.scalar()?;
        }
        let mut pieces = choice.options.first().map(|field| field.fields.clone()).unwrap_or_default();
        if choice.fixed().is_none() {
            for piece in &mut pieces {
                piece.slot = self.asm.temporary()?;
                self.assign_constant(*piece, 0)?;
            }
            self.for_chosen(choice, |this, field| {
                pieces.iter().zip(field.fields).for_each(|(to, from)| this.assign(*to, from.slot));
                Ok(())
            })?;
        }
        self.joined(&pieces, count)
    }
}
