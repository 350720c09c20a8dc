use std::collections::VecDeque;
use std::fmt;

/// A priority level from 0 to 7. The highest is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "u8")]
pub struct Level(u8);

impl TryFrom<u8> for Level {
    type Error = &'static str;

    fn try_from(level: u8) -> Result<Self, Self::Error> {
        if level <= Self::HIGHEST.0 { Ok(Self(level)) } else { Err("a level is from 0 to 7") }
    }
}

impl Level {
    /// How many levels there are.
    pub const COUNT: usize = 8;
    /// Level 0.
    pub const LOWEST: Self = Self(0);
    /// Level 7.
    pub const HIGHEST: Self = Self(7);

    /// That level, or the highest if there is none such.
    pub const fn saturating(level: usize) -> Self {
        if level < Self::COUNT { Self(level as u8) } else { Self::HIGHEST }
    }

    /// The highest level in use when there are `priorities` of them.
    pub const fn top_of(priorities: u8) -> Self {
        Self::saturating(priorities.saturating_sub(1) as usize)
    }

    /// Of several sets of queues, each as its bytes by level, the one that holds most.
    pub fn fullest(all: impl IntoIterator<Item = [u64; Self::COUNT]>) -> [u64; Self::COUNT] {
        all.into_iter().max_by_key(|levels| levels.iter().sum::<u64>()).unwrap_or_default()
    }

    /// The level in the top three bits of an IPv4 TOS or an IPv6 traffic class.
    pub const fn from_tos(tos: u8) -> Self {
        Self(tos >> 5)
    }

    /// The TOS that carries this level, with ECN off.
    pub const fn tos(self) -> u8 {
        self.0 << 5
    }

    /// The level's number.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// The level's number, to index an array.
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// Every level, lowest first.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Eight first-in first-out queues, served in strict priority.
#[derive(Debug)]
pub struct PriorityQueues<T> {
    queues: [VecDeque<T>; Level::COUNT],
    /// Bit n is set while level n holds something.
    occupied: u8,
}

impl<T> Default for PriorityQueues<T> {
    fn default() -> Self {
        Self { queues: Default::default(), occupied: 0 }
    }
}

impl<T> PriorityQueues<T> {
    /// Appends to one level's queue.
    pub fn push(&mut self, level: Level, item: T) {
        self.queues[level.index()].push_back(item);
        self.occupied |= 1 << level.0;
    }

    /// Takes the oldest item of the highest level that has any.
    pub fn pop(&mut self) -> Option<(Level, T)> {
        let level = self.levels().next()?;
        Some((level, self.pop_at(level)?))
    }

    /// The levels that have anything, highest first.
    pub fn levels(&self) -> impl Iterator<Item = Level> + use<T> {
        let mut left = self.occupied;
        std::iter::from_fn(move || {
            left.checked_ilog2().map(|level| Level(level as u8)).inspect(|level| left ^= 1 << level.0)
        })
    }

    /// Takes the oldest item of one level.
    pub fn pop_at(&mut self, level: Level) -> Option<T> {
        let queue = &mut self.queues[level.index()];
        let item = queue.pop_front()?;
        if queue.is_empty() {
            self.occupied &= !(1 << level.0);
        }
        Some(item)
    }

    /// What waits at one level, oldest first.
    #[doc(hidden)]
    pub fn at(&self, level: Level) -> &VecDeque<T> {
        &self.queues[level.index()]
    }

    /// How many items wait at one level.
    pub fn len_at(&self, level: Level) -> usize {
        self.queues[level.index()].len()
    }

    /// Whether every queue is empty.
    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }
}
