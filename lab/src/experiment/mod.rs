//! An experiment with every default filled in. It serialises to a file that means the same.

mod file;
mod resolve;
mod rivals;
mod scalar;
mod sizes;
mod sweep;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;

use std::fmt;
use std::path::Path;
use std::time::Duration;

pub use file::InputError;
use homafab_base::units::Span;
use homafab_base::{ByteSize, Cutoffs, Faults};
use homafab_controller::{Distribution, Fabric};
use serde::Serialize;
use sizes::Source;
pub use sweep::{Label, Overrides, Sweep};
pub(crate) use topology::Topology;
pub(crate) use traffic::{Pace, Pattern, Traffic};

/// Declares an enum that files and results write as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
        $vis enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            #[allow(dead_code, reason = "not all of these are read from files")]
            pub(crate) const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant),)*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}
pub(crate) use keywords;

keywords! {
    /// A competitor in the race.
    #[non_exhaustive]
    pub enum Transport {
        /// Our Homa.
        Homa = "homa",
        /// TCP with CUBIC.
        Tcp = "tcp",
        /// TCP with BBR. It runs live only.
        TcpBbr = "tcp-bbr",
        /// CUBIC, with short messages on connections of their own in the top queue.
        TcpPrio = "tcp-prio",
        /// TCP that cuts its window by the share of ECN marks.
        Dctcp = "dctcp",
        /// Bare datagrams.
        Udp = "udp",
        /// RoCEv2, with DCQCN and PFC.
        Roce = "roce",
        /// The same, with short messages on queue pairs of their own in a higher class.
        RocePrio = "roce-prio",
        /// RoCE straight on Ethernet, with PFC alone.
        RoceV1 = "roce-v1",
        /// RDMA over TCP.
        Iwarp = "iwarp",
        /// A model of InfiniBand. It is simulated only.
        Infiniband = "infiniband",
        /// A model of Omni-Path. It is simulated only.
        OmniPath = "omni-path",
    }
}

impl Transport {
    /// Whether it only models a network that is not Ethernet.
    pub(crate) fn is_model(self) -> bool {
        matches!(self, Self::Infiniband | Self::OmniPath)
    }

    pub(crate) fn is_over_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::TcpBbr | Self::TcpPrio | Self::Dctcp | Self::Iwarp)
    }

    pub(crate) fn has_roce_packets(self) -> bool {
        matches!(self, Self::Roce | Self::RocePrio | Self::RoceV1) || self.is_model()
    }

    /// Its name in tables and figures.
    pub(crate) fn label(self) -> String {
        format!("{self}{}", if self.is_model() { " (model)" } else { "" })
    }
}

keywords! {
    pub(crate) enum Congestion {
        /// The paper's, but none for `roce-prio` under PFC: its short class needs none, and its bulk is faster without.
        Auto = "auto",
        ConnectX = "connectx",
        Paper = "paper",
        Off = "off",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct RoceSettings {
    pub pfc: bool,
    pub dcqcn: Congestion,
    pub timeout: Span,
    pub queue_pairs: usize,
    /// DCQCN's Kmax.
    pub ecn_threshold: ByteSize,
    pub short_bytes: ByteSize,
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
    pub(crate) roce: RoceSettings,
    pub(crate) controller: ControllerSettings,
    pub(crate) traffic: Vec<Traffic>,
    /// The longest unloaded round trip, with what the backend adds. Windows and timers follow from it.
    #[serde(skip)]
    pub(crate) round_trip: Duration,
    #[serde(skip)]
    pub(crate) is_live: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct HomaSettings {
    pub unsched_bytes: ByteSize,
    pub overcommit: usize,
    pub max_incoming: ByteSize,
    pub ecn: bool,
    pub trim: bool,
    pub incast_control: bool,
    pub resend_after: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct TcpSettings {
    pub rto_min: Span,
    /// The most connections for one entry between two hosts.
    pub connections: usize,
    pub ecn: bool,
    pub ecn_threshold: ByteSize,
    pub short_bytes: ByteSize,
}

keywords! {
    pub(crate) enum Mode {
        /// Cutoffs are computed once, from the experiment's sizes.
        Static = "static",
        /// They start from the first traffic's sizes, and then follow the switches' histograms.
        Watch = "watch",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct ControllerSettings {
    pub mode: Mode,
    pub interval: Span,
    /// In place of those that suit the traffic.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_sysctl")]
    pub cutoffs: Option<Cutoffs>,
    pub spray: bool,
}

fn as_sysctl<S: serde::Serializer>(cutoffs: &Option<Cutoffs>, serializer: S) -> Result<S::Ok, S::Error> {
    cutoffs.map(|cutoffs| cutoffs.0.map(|cutoff| cutoff.to_string()).join(" ")).serialize(serializer)
}

/// A fabric, as a topology file describes it.
#[derive(Debug)]
#[non_exhaustive]
pub struct TopologyFile {
    /// The switches, hosts and cables.
    pub fabric: Fabric,
    /// Whether it is in the format of p4lang/tutorials, whose switches count device ids up from 0.
    pub is_tutorials: bool,
}

impl TopologyFile {
    /// Reads the `topology` of a file such as an experiment, or the tutorials' `topology.json`.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let text = file::read(path)?;
        let is_tutorials = text.contains("\"switches\"") && !text.contains("\"topology\"");
        let fabric = if is_tutorials {
            Fabric::from_tutorials(&text).map_err(file::Problem::anywhere)
        } else {
            file::parse(&text).and_then(|given: file::TopologyOnly| Ok(topology::resolve(&given.topology)?.fabric()))
        };
        Ok(Self { fabric: fabric.map_err(|problem| problem.locate(&text, path))?, is_tutorials })
    }
}

impl Topology {
    /// Reads the `topology` of any file that has one.
    pub(crate) fn read(path: &Path) -> Result<Self, InputError> {
        let text = file::read(path)?;
        let resolve = |given: file::TopologyOnly| topology::resolve(&given.topology);
        file::parse(&text).and_then(resolve).map_err(|problem| problem.locate(&text, path))
    }
}

impl Experiment {
    /// What source ports start from, so that each seed hashes flows onto other paths.
    pub(crate) fn port_seed(&self) -> u64 {
        self.seed.wrapping_mul(7_919)
    }

    /// Reads an experiment's text, without its `sweep` and `cases`. `path` names it in errors, and files of sizes are relative to it.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        Self::parse_from(text, path, Source::Folder(path.parent().unwrap_or(path)))
    }

    /// Reads an experiment whose files of sizes have been read already, one for each entry.
    pub(crate) fn parse_with_sizes(text: &str, sizes: &[Distribution]) -> Result<Self, InputError> {
        Self::parse_from(text, Path::new("the experiment"), Source::Given(sizes))
    }

    fn parse_from(text: &str, path: &Path, sizes: Source<'_>) -> Result<Self, InputError> {
        let resolve = |root| resolve::backend(&root).and_then(|backend| resolve::resolve(root, sizes, backend));
        file::parse(text).and_then(resolve).map_err(|problem| problem.locate(text, path))
    }

    /// Reads an experiment file, or a file with only a topology, whose traffic is then W4.
    pub fn read_topology(path: &Path) -> Result<Self, InputError> {
        let text = file::read(path)?;
        let given: file::TopologyOnly = file::parse(&text).map_err(|problem| problem.locate(&text, path))?;
        if given.traffic.is_some() {
            return Self::parse(&text, path);
        }
        let topology = Topology::read(path)?;
        let traffic = serde_json::json!([{ "pattern": "all-to-all", "sizes": "w4", "rate": 1 }]);
        Self::parse(&serde_json::json!({ "topology": topology, "traffic": traffic }).to_string(), path)
    }

    /// The longest message that a transport puts in its class for short ones, if it has one.
    pub(crate) fn short_class(&self, transport: Transport) -> Option<ByteSize> {
        match transport {
            Transport::TcpPrio => Some(self.tcp.short_bytes),
            Transport::RocePrio | Transport::Infiniband | Transport::OmniPath => Some(self.roce.short_bytes),
            _ => None,
        }
    }

    /// How far ahead of its link an engine hands frames over. A live one may wake late.
    pub(crate) fn host_backlog(&self) -> Duration {
        if self.is_live { self.round_trip } else { Duration::ZERO }
    }

    /// What its files of sizes left open, which the user should hear of.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.traffic.iter().flat_map(|entry| &entry.sizes.notes).map(String::as_str)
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
