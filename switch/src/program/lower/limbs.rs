//! Long arithmetic: a number of any length as limbs of 64 bits, from the least significant, in two's complement.
//!
//! Each limb has a slot of 128 bits, so a sum's carry and a product's upper half need nothing special.

use homafab_p4runtime::value::mask;

use super::assembler::Assembler;
use crate::program::{Binary, LoadError, Slot};

pub(super) const LIMB: usize = 64;

pub(super) type Limbs = Vec<Slot>;

impl Assembler {
    /// Most limbs of a mask or a shifted value are constants, and cost no operation.
    fn limb(&mut self, op: Binary, left: Slot, right: Slot) -> Result<Slot, LoadError> {
        use Binary::{Add, And, Multiply, Or, ShiftLeft, ShiftRight, Xor};
        self.check_length()?;
        match (op, self.as_constant(left), self.as_constant(right)) {
            (_, Some(left), Some(right)) => self.constant(op.evaluate(left, right)),
            (Add | Or | Xor | ShiftLeft | ShiftRight, _, Some(0)) | (And | Multiply, Some(0), _) => Ok(left),
            (Add | Or | Xor, Some(0), _) | (And | Multiply, _, Some(0)) => Ok(right),
            _ => self.binary(op, left, right),
        }
    }

    pub(super) fn limb_with(&mut self, op: Binary, left: Slot, right: u128) -> Result<Slot, LoadError> {
        let right = self.constant(right)?;
        self.limb(op, left, right)
    }

    /// Moves a value from one bit position to another.
    fn moved(&mut self, value: Slot, from: usize, to: usize) -> Result<Slot, LoadError> {
        let op = if to > from { Binary::ShiftLeft } else { Binary::ShiftRight };
        self.limb_with(op, value, to.abs_diff(from) as u128)
    }

    pub(super) fn zeros(&mut self, count: usize) -> Result<Limbs, LoadError> {
        Ok(vec![self.constant(0)?; count])
    }

    /// The number with its low `width` bits set.
    pub(super) fn ones(&mut self, width: usize, count: usize) -> Result<Limbs, LoadError> {
        (0..count).map(|index| self.constant(mask(width.saturating_sub(index * LIMB).min(LIMB) as u32))).collect()
    }

    /// Puts a value of `width` bits, at most 128, where the number has only zeros.
    pub(super) fn deposit(
        &mut self,
        limbs: &mut [Slot],
        value: Slot,
        at: usize,
        width: usize,
    ) -> Result<(), LoadError> {
        for (index, limb) in limbs.iter_mut().enumerate().take((at + width).div_ceil(LIMB)).skip(at / LIMB) {
            let part = self.moved(value, index * LIMB, at)?;
            let part = self.limb_with(Binary::And, part, u64::MAX.into())?;
            *limb = self.limb(Binary::Or, *limb, part)?;
        }
        Ok(())
    }

    /// Takes `width` bits, at most 128, out of a number.
    pub(super) fn slice(&mut self, limbs: &[Slot], at: usize, width: usize) -> Result<Slot, LoadError> {
        let mut value = self.constant(0)?;
        for (index, limb) in limbs.iter().enumerate().take((at + width).div_ceil(LIMB)).skip(at / LIMB) {
            let part = self.moved(*limb, at, index * LIMB)?;
            value = self.limb(Binary::Or, value, part)?;
        }
        self.limb_with(Binary::And, value, mask(width as u32))
    }

    pub(super) fn bitwise(&mut self, op: Binary, a: &[Slot], b: &[Slot]) -> Result<Limbs, LoadError> {
        a.iter().zip(b).map(|(a, b)| self.limb(op, *a, *b)).collect()
    }

    pub(super) fn complement(&mut self, a: &[Slot]) -> Result<Limbs, LoadError> {
        a.iter().map(|limb| self.limb_with(Binary::Xor, *limb, u64::MAX.into())).collect()
    }

    /// Adds terms of up to 128 bits to a number's limbs, and carries. Each sum must fit in 128 bits.
    fn accumulate(&mut self, total: &mut [Slot], terms: &[Slot], carry: u128) -> Result<(), LoadError> {
        let mut carry = self.constant(carry)?;
        for (limb, term) in total.iter_mut().zip(terms) {
            let sum = self.limb(Binary::Add, *limb, *term)?;
            let sum = self.limb(Binary::Add, sum, carry)?;
            *limb = self.limb_with(Binary::And, sum, u64::MAX.into())?;
            carry = self.limb_with(Binary::ShiftRight, sum, LIMB as u128)?;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, mut a: Limbs, b: &[Slot]) -> Result<Limbs, LoadError> {
        self.accumulate(&mut a, b, 0).map(|()| a)
    }

    pub(super) fn subtract(&mut self, mut a: Limbs, b: &[Slot]) -> Result<Limbs, LoadError> {
        let b = self.complement(b)?;
        self.accumulate(&mut a, &b, 1).map(|()| a)
    }

    pub(super) fn multiply(&mut self, a: &[Slot], b: &[Slot]) -> Result<Limbs, LoadError> {
        let mut total = self.zeros(a.len())?;
        for (index, factor) in a.iter().enumerate() {
            let row = self.bitwise(Binary::Multiply, &b[..a.len() - index], &vec![*factor; a.len()])?;
            self.accumulate(&mut total[index..], &row, 0)?;
        }
        Ok(total)
    }

    /// 1 for a negative number, and else 0.
    pub(super) fn sign(&mut self, a: &[Slot]) -> Result<Slot, LoadError> {
        self.slice(a, a.len() * LIMB - 1, 1)
    }

    /// The difference must not overflow.
    pub(super) fn is_less(&mut self, a: &[Slot], b: &[Slot]) -> Result<Slot, LoadError> {
        let difference = self.subtract(a.into(), b)?;
        self.sign(&difference)
    }

    pub(super) fn is_equal(&mut self, a: &[Slot], b: &[Slot]) -> Result<Slot, LoadError> {
        let (differences, zero) = (self.bitwise(Binary::Xor, a, b)?, self.constant(0)?);
        let any = differences.into_iter().try_fold(zero, |any, limb| self.limb(Binary::Or, any, limb))?;
        self.limb(Binary::Equal, any, zero)
    }

    /// `flag ? a : b`, for a flag that is 0 or 1.
    pub(super) fn choose(&mut self, flag: Slot, a: &[Slot], b: &[Slot]) -> Result<Limbs, LoadError> {
        let (all, differences) =
            (self.limb_with(Binary::Multiply, flag, u64::MAX.into())?, self.bitwise(Binary::Xor, a, b)?);
        let changes = self.bitwise(Binary::And, &differences, &vec![all; a.len()])?;
        self.bitwise(Binary::Xor, b, &changes)
    }

    /// Reads the low `width` bits, at least one, as a signed number.
    pub(super) fn sign_extend(&mut self, a: &[Slot], width: usize) -> Result<Limbs, LoadError> {
        let (sign, low) = (self.slice(a, width - 1, 1)?, self.ones(width, a.len())?);
        let high = self.complement(&low)?;
        let (negative, positive) = (self.bitwise(Binary::Or, a, &high)?, self.bitwise(Binary::And, a, &low)?);
        self.choose(sign, &negative, &positive)
    }

    /// A shift to the right keeps the sign.
    fn shift_by(&mut self, a: &[Slot], is_left: bool, distance: usize) -> Result<Limbs, LoadError> {
        let (count, bits) = (a.len(), a.len() * LIMB);
        let (padded, start) = if is_left {
            ([&self.zeros(count)?, a].concat(), bits - distance.min(bits))
        } else {
            let sign = self.sign(a)?;
            ([a, &vec![self.limb_with(Binary::Multiply, sign, u64::MAX.into())?; count]].concat(), distance.min(bits))
        };
        (0..count).map(|index| self.slice(&padded, start + index * LIMB, LIMB)).collect()
    }

    /// A distance that is not a constant takes one step for each of its bits.
    pub(super) fn shift(&mut self, mut a: Limbs, is_left: bool, distance: Slot) -> Result<Limbs, LoadError> {
        if let Some(distance) = self.as_constant(distance) {
            return self.shift_by(&a, is_left, distance.try_into().unwrap_or(usize::MAX));
        }
        let steps = (a.len() * LIMB).ilog2() + 1;
        for step in 0..=steps {
            // The last step stands for all higher bits too: it shifts everything out.
            let bits = self.limb_with(Binary::And, distance, if step < steps { 1 << step } else { !mask(steps) })?;
            let (is_set, shifted) =
                (self.limb_with(Binary::NotEqual, bits, 0)?, self.shift_by(&a, is_left, 1 << step)?);
            a = self.choose(is_set, &shifted, &a)?;
        }
        Ok(a)
    }
}
