use std::ops::RangeInclusive;

use crate::Level;

/// The longest message whose unscheduled bytes may use each level, with Linux Homa's meaning.
///
/// A message takes the highest level whose cutoff is at least its length. Level 0 takes whatever
/// is left, and a cutoff of [`Cutoffs::UNBOUNDED`] or more takes any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cutoffs(pub [u32; Level::COUNT]);

impl Cutoffs {
    /// Linux Homa's longest message. It marks the lowest unscheduled level.
    pub const UNBOUNDED: u32 = 1_000_000;

    /// Cutoffs that give the levels from `top` downward the rising `limits`, and the next level
    /// everything longer.
    pub fn from_limits(top: Level, limits: &[u32]) -> Self {
        let mut cutoffs = [0; Level::COUNT];
        cutoffs[..=top.index()].fill(Self::UNBOUNDED);
        for (cutoff, limit) in cutoffs[1..=top.index()].iter_mut().rev().zip(limits) {
            *cutoff = *limit;
        }
        Self(cutoffs)
    }

    /// The level for the unscheduled bytes of a message of this length.
    pub fn level_for(&self, length: u32) -> Level {
        let length = length.min(Self::UNBOUNDED);
        Level::saturating(self.0.iter().rposition(|cutoff| length <= *cutoff).unwrap_or(0))
    }

    /// The highest level that is left for scheduled bytes.
    pub fn top_scheduled(&self) -> Level {
        Level::saturating(self.level_for(u32::MAX).index().saturating_sub(1))
    }

    /// The lengths that each unscheduled level takes, shortest first. The last ends at `u32::MAX`.
    pub fn ranges(&self) -> Vec<(Level, RangeInclusive<u32>)> {
        let mut ranges = Vec::new();
        let mut first = 1;
        loop {
            let level = self.level_for(first);
            let cutoff = self.0[level.index()];
            if level == Level::LOWEST || cutoff >= Self::UNBOUNDED {
                ranges.push((level, first..=u32::MAX));
                return ranges;
            }
            ranges.push((level, first..=cutoff));
            first = cutoff + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINUX_DEFAULT: Cutoffs = Cutoffs([0, 0, 0, 0, 1_000_000, 15_000, 2_800, 200]);

    #[test]
    fn linux_defaults_mean_what_they_do_in_linux() {
        let levels = [1, 200, 201, 2_800, 15_000, 15_001, 64 << 20].map(|n| LINUX_DEFAULT.level_for(n).get());
        assert_eq!(levels, [7, 7, 6, 6, 5, 4, 4]);
        assert_eq!(LINUX_DEFAULT.top_scheduled().get(), 3);
    }

    #[test]
    fn ranges_cover_every_length_once() {
        let ranges: Vec<_> = LINUX_DEFAULT.ranges().into_iter().map(|(level, range)| (level.get(), range)).collect();
        assert_eq!(ranges, [(7, 1..=200), (6, 201..=2_800), (5, 2_801..=15_000), (4, 15_001..=u32::MAX)]);
        assert_eq!(Cutoffs([0; 8]).ranges(), [(Level::LOWEST, 1..=u32::MAX)]);
    }

    #[test]
    fn levels_above_the_top_are_closed() {
        let cutoffs = Cutoffs::from_limits(Level::top_of(4), &[50]);
        assert_eq!(cutoffs.0, [1_000_000, 1_000_000, 1_000_000, 50, 0, 0, 0, 0]);
        assert_eq!(Cutoffs::from_limits(Level::LOWEST, &[50]).level_for(1), Level::LOWEST);
    }
}
