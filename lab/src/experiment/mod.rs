//! An experiment with every default filled in. It serialises to a file that means the same.

mod file;
mod resolve;
mod scalar;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;

use std::fmt;
use std::path::Path;

pub use file::InputError;
use homafab_base::units::Span;
use homafab_base::{ByteSize, Faults};
use serde::Serialize;
pub(crate) use topology::Topology;
pub(crate) use traffic::{Pace, Pattern, Traffic};

/// Declares an enum that files and results write as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        $vis enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant),)*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}
use keywords;

keywords! {
    /// A competitor in the race.
    #[non_exhaustive]
    pub enum Transport {
        /// Our Homa.
        Homa = "homa",
        /// The kernel's TCP with CUBIC.
        Tcp = "tcp",
        /// The kernel's TCP with BBR.
        TcpBbr = "tcp-bbr",
        /// CUBIC, with short messages on connections of their own in the top queue.
        TcpPrio = "tcp-prio",
    }
}

/// What to run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Experiment {
    pub(crate) topology: Topology,
    pub(crate) priorities: u8,
    pub(crate) transports: Vec<Transport>,
    pub(crate) duration: Span,
    pub(crate) warmup: Span,
    pub(crate) timeout: Span,
    pub(crate) seed: u64,
    pub(crate) faults: Faults,
    pub(crate) homa: HomaSettings,
    pub(crate) tcp: TcpSettings,
    pub(crate) traffic: Vec<Traffic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct HomaSettings {
    pub unsched_bytes: ByteSize,
    pub overcommit: usize,
    pub max_incoming: ByteSize,
    pub ecn: bool,
    pub trim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct TcpSettings {
    pub rto_min: Span,
    pub ecn: bool,
}

impl Experiment {
    /// Reads an experiment's text. `path` names it in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        file::parse(text).and_then(resolve::resolve).map_err(|problem| problem.locate(text, path))
    }

    /// Reads an experiment file.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::parse(&file::read(path)?, path)
    }

    /// The same experiment with other arrivals.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The transports, in the order in which they run.
    pub fn transports(&self) -> &[Transport] {
        &self.transports
    }
}

/// A host, by its index. Files count from `h1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostId(pub u16);

impl HostId {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "h{}", self.0 + 1)
    }
}

impl Serialize for HostId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
