//! The keys that every traffic entry has. Their doc comments are the help in `homafab schema`.

use homafab_base::ByteSize;
use homafab_base::units::Span;
use homafab_workload::{HostSet, Placement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys::{PerSecond, Share};

/// One kind of traffic.
#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct TrafficKeys {
    /// Its name in the results.
    pub name: Option<String>,
    /// Where it runs: a range such as h1-h64, a list of ranges, or a count. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<HostSet>,
    /// How a count of hosts is picked from those that no earlier entry has. The default is `packed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// A size such as 500KB, `w1` to `w5`, or a file of sizes relative to the experiment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ByteSize>")]
    pub sizes: Option<String>,
    /// Caps the sizes of a distribution or a trace. The results say how many messages it shortened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<ByteSize>,
    /// What a file of sizes counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
    /// How a CDF runs between its points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpolate: Option<Interpolation>,
    /// The name or the number of the file's column that has the sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "integer"]))]
    pub column: Option<String>,
    /// The size of the calls, where the receiver asks for the data. The default is 50B.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<ByteSize>,
    /// The size of each answer. Without it, a message is done when it arrives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ByteSize>,
    /// The share of a receiver's link that Homa would fill, with headers, responses and grants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Share>,
    /// In place of `load`: messages per second, over all senders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<PerSecond>,
    /// In place of `load`: this many rounds or steps, each starting when the last has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    /// When the entry begins, from the start of the measurement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Span>,
    /// When it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    Bytes,
    Packets,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Interpolation {
    Step,
    Linear,
}
