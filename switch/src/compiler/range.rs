//! Interval arithmetic: the type of a value is the least and the most that it can be.

use homafab_p4runtime::value::{MAX_WIDTH, mask};

use crate::program::Binary;

/// Read as signed, so that the difference of two small numbers is small too. It is empty if `min > max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub min: i128,
    pub max: i128,
}

impl Range {
    pub(crate) const ANY: Self = Self { min: i128::MIN, max: i128::MAX };
    pub(super) const EMPTY: Self = Self { min: i128::MAX, max: i128::MIN };

    pub(super) const fn only(value: u128) -> Self {
        Self { min: value as i128, max: value as i128 }
    }

    pub(super) fn up_to(max: u128) -> Self {
        i128::try_from(max).map_or(Self::ANY, |max| Self { min: 0, max })
    }

    pub(super) fn unsigned(width: u32) -> Self {
        Self::up_to(mask(width))
    }

    fn signed(width: u32) -> Self {
        let max = mask(width.clamp(1, MAX_WIDTH) - 1) as i128;
        Self { min: !max, max }
    }

    pub(crate) fn constant(self) -> Option<u128> {
        (self.min == self.max).then_some(self.min as u128)
    }

    /// A constant as the operators read a shift's distance or a width.
    pub(crate) fn distance(self) -> Option<u32> {
        self.constant().map(|value| u32::try_from(value).unwrap_or(u32::MAX))
    }

    pub(super) fn is_empty(self) -> bool {
        self.min > self.max
    }

    pub(crate) fn fits_u64(self) -> bool {
        self.width() <= 64
    }

    pub(crate) fn fits_i64(self) -> bool {
        self.min >= i64::MIN.into() && self.max <= i64::MAX.into()
    }

    /// How many low bits may be set.
    pub(crate) fn width(self) -> u32 {
        if self.min < 0 { MAX_WIDTH } else { MAX_WIDTH - self.max.max(0).leading_zeros() }
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    fn meet(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// The next of a few sizes that holds it. A loop's counter would otherwise grow by one in each round of analysis.
    pub(super) fn widened(self) -> Self {
        [1, 8, 16, 32, 64].into_iter().find(|width| self.width() <= *width).map_or(Self::ANY, Self::unsigned)
    }

    /// What an operator can give for operands in these ranges, which are not empty.
    pub(super) fn of(op: Binary, a: Self, b: Self) -> Self {
        match (a.constant(), b.constant()) {
            (Some(a), Some(b)) => Self::only(op.evaluate(a, b)),
            _ => Self::bounds(op, a, b).unwrap_or(Self::ANY),
        }
    }

    /// `None` if the result may wrap around, or if nothing is known of it.
    fn bounds(op: Binary, a: Self, b: Self) -> Option<Self> {
        let are_natural = a.min >= 0 && b.min >= 0;
        let shift = |distance: i128| distance.min(127) as u32;
        Some(match op {
            Binary::Add => Self { min: a.min.checked_add(b.min)?, max: a.max.checked_add(b.max)? },
            Binary::Subtract => Self { min: a.min.checked_sub(b.max)?, max: a.max.checked_sub(b.min)? },
            Binary::Multiply => {
                let mut corners = [(a.min, b.min), (a.min, b.max), (a.max, b.min), (a.max, b.max)].into_iter();
                corners.try_fold(Self::EMPTY, |all, (a, b)| Some(all.join(Self::only(a.checked_mul(b)? as u128))))?
            }
            Binary::And => Self { min: 0, max: [a, b].iter().filter(|side| side.min >= 0).map(|side| side.max).min()? },
            Binary::Or | Binary::Xor => Self::unsigned(a.width().max(b.width())),
            Binary::ShiftLeft if are_natural => Self::unsigned(a.width() + b.max.min(128) as u32),
            Binary::ShiftRight | Binary::SignedShiftRight if are_natural => {
                Self { min: a.min >> shift(b.max), max: a.max >> shift(b.min) }
            }
            Binary::ShiftRight if b.min > 0 => Self::up_to(u128::MAX >> shift(b.min)),
            Binary::SignedShiftRight => a.join(Self::only(0)),
            Binary::Divide if a.min >= 0 => Self { min: 0, max: a.max },
            Binary::Remainder if b.min >= 0 => Self { min: 0, max: (b.max - 1).max(0) },
            Binary::SignExtend | Binary::SaturateSigned => Self::signed(b.distance()?),
            Binary::SaturateUnsigned => Self::up_to((a.max.max(0) as u128).min(b.distance().map_or(u128::MAX, mask))),
            _ if op.is_comparison() => {
                let is_possible = |holds| Self::given(op, holds, a, b).is_some();
                Self { min: (!is_possible(false)).into(), max: is_possible(true).into() }
            }
            _ => return None,
        })
    }

    /// What is left of two ranges once a comparison is known to hold, or not to. `None` if that cannot be.
    pub(super) fn given(op: Binary, holds: bool, a: Self, b: Self) -> Option<[Self; 2]> {
        // `low + gap <= high`
        let ordered = |low: Self, high: Self, gap: i128| {
            let (most, least) = (high.max.checked_sub(gap)?, low.min.checked_add(gap)?);
            Some([Self { max: low.max.min(most), ..low }, Self { min: high.min.max(least), ..high }])
        };
        let narrowed = match op {
            Binary::Equal | Binary::NotEqual if holds == (op == Binary::Equal) => [a.meet(b); 2],
            Binary::Equal | Binary::NotEqual => [a.without(b), b.without(a)],
            // A negative number is a very large one to these two.
            Binary::Less | Binary::LessOrEqual if a.min < 0 || b.min < 0 => [a, b],
            _ => {
                let is_strict = matches!(op, Binary::Less | Binary::SignedLess);
                if holds {
                    ordered(a, b, is_strict.into())?
                } else {
                    let [b, a] = ordered(b, a, (!is_strict).into())?;
                    [a, b]
                }
            }
        };
        narrowed.iter().all(|range| !range.is_empty()).then_some(narrowed)
    }

    /// Leaves out a constant, if that is at either end.
    fn without(self, other: Self) -> Self {
        match other.constant().map(|value| value as i128) {
            Some(_) if self == other => Self::EMPTY,
            Some(value) if value == self.min => Self { min: value + 1, ..self },
            Some(value) if value == self.max => Self { max: value - 1, ..self },
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// A range with ends near powers of two, and a value in it.
    fn sample(rng: &mut ChaCha8Rng) -> (Range, i128) {
        let mut points = [(); 3].map(|()| {
            let power = 1i128 << [0, 1, 3, 6, 7, 31, 63, 64, 126, 127].choose(rng).unwrap();
            power.wrapping_mul(*[1, 1, 1, -1].choose(rng).unwrap()).wrapping_add(rng.random_range(-2..=1))
        });
        points.sort_unstable();
        let range =
            if rng.random() { Range::only(points[1] as u128) } else { Range { min: points[0], max: points[2] } };
        (range, *[range.min, points[1], range.max].choose(rng).unwrap())
    }

    /// Machine code leaves out bounds checks on the strength of this.
    #[test]
    fn every_result_lies_in_the_range_that_is_claimed_for_it() {
        use Binary::*;
        let arithmetic = [Add, Subtract, Multiply, And, Or, Xor, Divide, Remainder, SaturateSigned, SaturateUnsigned];
        let shifts = [ShiftLeft, ShiftRight, SignedShiftRight, SignExtend];
        let comparisons = [Equal, NotEqual, Less, LessOrEqual, SignedLess, SignedLessOrEqual];
        let has = |range: Range, value: i128| (range.min..=range.max).contains(&value);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..20_000 {
            let ((a, left), (b, right)) = (sample(&mut rng), sample(&mut rng));
            for op in arithmetic.into_iter().chain(shifts).chain(comparisons) {
                let result = op.evaluate(left as u128, right as u128);
                assert!(has(Range::of(op, a, b), result as i128), "{op:?} of {left} in {a:?} and {right} in {b:?}");
                if op.is_comparison() {
                    let [a, b] = Range::given(op, result != 0, a, b).unwrap();
                    assert_eq!([has(a, left), has(b, right)], [true; 2], "{op:?} of {left} and {right}");
                }
            }
        }
    }
}
