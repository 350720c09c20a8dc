//! The keys that every experiment has, as the file writes them. Reading fills in their defaults in place.
//!
//! Their doc comments are the help in `homafab schema`.

use std::borrow::Cow;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub(super) const HOUR: Span = Span(Duration::from_secs(3_600));

/// An experiment for Homa Fabric's lab.
#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RootKeys {
    /// How many priority levels are in use, from 1 to 8. The default is 8.
    pub priorities: Option<u64>,
    /// How long measured messages keep starting. The default is 5s, or the link time of the rounds, or the length of a trace.
    pub duration: Option<Span>,
    /// How long the load runs before that. The default is a tenth of `duration`, or none with rounds or a trace.
    pub warmup: Option<Span>,
    /// When a message counts as failed. The default is the most of 2s, `duration`, and four of the largest bursts.
    pub timeout: Option<Span>,
    /// Decides arrivals, sizes, spraying and faults. The default is 1.
    pub seed: Option<u64>,
    pub faults: Option<FaultKeys>,
    pub controller: Option<ControllerKeys>,
}

/// The chance that a packet meets each fault as it enters the network. The defaults are 0.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FaultKeys {
    /// The chance that a packet vanishes.
    pub loss: Option<Share>,
    /// The chance that it arrives twice.
    pub duplicate: Option<Share>,
    /// The chance that it is held back, so that later packets pass it.
    pub reorder: Option<Share>,
}

/// What the controller does.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ControllerKeys {
    /// `static`, the default, computes cutoffs once. `watch` starts from the first traffic's sizes, and then runs the closed loop.
    pub mode: Option<Mode>,
    pub rule: Option<RuleKey>,
    /// How often the closed loop reads the switches. The default is 1s.
    pub interval: Option<Span>,
    /// Cutoffs to start from, whatever the traffic: those of `w1` to `w5`, or eight numbers in one string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cutoffs: Option<String>,
    /// Whether Homa's packets take every path, chosen by its hosts with `homa.learn_paths` and otherwise by the switches. The default is true.
    pub spray: Option<bool>,
    /// How long after an event the controller mends the routes, or `never`. The default is 1ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reroute_after: Option<SpanOrNever>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct SpanOrNever(pub Option<Span>);

impl TryFrom<String> for SpanOrNever {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        text.parse().map(|span| Self(Some(span))).map_err(|error| format!("{error}, or write `never`"))
    }
}

impl From<SpanOrNever> for String {
    fn from(given: SpanOrNever) -> Self {
        given.0.map_or("never".into(), |span| span.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    /// Cutoffs are computed once, from the experiment's sizes.
    Static,
    /// They start from the first traffic's sizes, and then follow the switches' histograms.
    Watch,
}

/// How cutoffs follow from the sizes. The default is `latency`, and `homa-linux` always has `paper`.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum RuleKey {
    /// Each unscheduled level gets the same share of the bytes.
    Paper,
    /// The predicted slowdown is the least.
    Latency,
}

/// The network.
#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct TopologyKeys {
    /// The rate of a host's link. Each frame also costs Ethernet's 24 bytes. The default is 100Mbit.
    pub link: Option<BitRate>,
    /// What each port's queues share. The default is 400 us of `link`, and at least 256KiB.
    pub buffer: Option<ByteSize>,
    /// One buffer for a whole switch, with dynamic thresholds, in place of `buffer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_buffer: Option<ByteSize>,
    /// A queue may grow while it is below this many times the shared buffer's free bytes. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alpha: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switches: Option<Features>,
    /// The queue depth from which ECN is marked, for every transport. Without it each has its own: Homa's is max(BDP / 2, 16 MTUs), capped at half the buffer.
    pub ecn_threshold: Option<ByteSize>,
    /// The delay of each switch. The default is 250ns.
    pub delay: Option<Span>,
    /// The time that a host takes to act on a frame. Live, it counts only in the best time. The default is 1.5us.
    pub host_delay: Option<Span>,
    /// The propagation delay of each cable. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_delay: Option<Span>,
    /// The largest IP packet, for every transport, from 576 to 9216. RoCE takes the largest of its sizes that fits. The default is 1500.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<ByteSize>,
}

/// What the switches can do. The default is `p4`.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Features {
    /// All that the P4 program has.
    P4,
    /// Only what a commodity switch has: DSCP queues, ECMP, ECN and PFC.
    Stock,
}

/// A share from 0 to 1, which a file may give as a percentage.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub(super) struct Share(pub f64);

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
            None => text.trim().parse(),
        };
        let share = value.ok().filter(|value| (0.0..=1.0).contains(value));
        share.map(Self).ok_or_else(|| format!("it must be from 0 to 1, as in 0.8 or 80%, not {text}"))
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct PerSecond(pub f64);

impl TryFrom<String> for PerSecond {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.to_lowercase().replace([' ', '_'], "");
        let number = plain.strip_suffix("/s").unwrap_or(&plain).parse::<f64>().ok();
        let rate = number.filter(|number| number.is_finite() && *number > 0.0);
        rate.map(Self).ok_or_else(|| format!("it must be messages per second, as in 400/s, not {text}"))
    }
}

impl From<PerSecond> for String {
    fn from(rate: PerSecond) -> Self {
        format!("{}/s", rate.0)
    }
}

macro_rules! number_or_text {
    ($($type:ty),*) => {
        $(impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["number", "string"] })
            }
        })*
    };
}

number_or_text!(Share, PerSecond, SpanOrNever);

/// Joins maps, for keys that stand side by side in the file.
pub(super) fn side_by_side(maps: impl IntoIterator<Item = serde_json::Value>) -> serde_json::Value {
    let entries =
        maps.into_iter().filter_map(|map| if let serde_json::Value::Object(map) = map { Some(map) } else { None });
    serde_json::Value::Object(entries.flatten().collect())
}
