//! The operators of expressions, and what each computes.

use homafab_p4runtime::value::{MAX_WIDTH, mask};

/// An operation on two values, in two's complement. Arithmetic wraps, and p4c masks each result itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    /// These two are unsigned, as in P4, and give 0 for a divisor of 0.
    Divide,
    Remainder,
    SignedLess,
    SignedLessOrEqual,
    SignedShiftRight,
    /// In these three the right value is a width.
    SignExtend,
    SaturateSigned,
    SaturateUnsigned,
}

impl Binary {
    pub(crate) fn is_comparison(self) -> bool {
        matches!(
            self,
            Self::Equal | Self::NotEqual | Self::Less | Self::LessOrEqual | Self::SignedLess | Self::SignedLessOrEqual
        )
    }

    #[inline(always)]
    pub(crate) fn evaluate(self, left: u128, right: u128) -> u128 {
        let distance = u32::try_from(right).unwrap_or(u32::MAX);
        match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => left.checked_shl(distance).unwrap_or(0),
            Self::ShiftRight => left.checked_shr(distance).unwrap_or(0),
            Self::Equal => (left == right).into(),
            Self::NotEqual => (left != right).into(),
            Self::Less => (left < right).into(),
            Self::LessOrEqual => (left <= right).into(),
            Self::Divide => left.checked_div(right).unwrap_or(0),
            Self::Remainder => left.checked_rem(right).unwrap_or(0),
            Self::SignedLess => ((left as i128) < right as i128).into(),
            Self::SignedLessOrEqual => (left as i128 <= right as i128).into(),
            Self::SignedShiftRight => (left as i128 >> distance.min(MAX_WIDTH - 1)) as u128,
            Self::SignExtend => {
                let unused = MAX_WIDTH - distance.clamp(1, MAX_WIDTH);
                ((left << unused) as i128 >> unused) as u128
            }
            Self::SaturateSigned => {
                let most = mask(distance.clamp(1, MAX_WIDTH) - 1) as i128;
                (left as i128).clamp(!most, most) as u128
            }
            Self::SaturateUnsigned => ((left as i128).max(0) as u128).min(mask(distance)),
        }
    }
}
