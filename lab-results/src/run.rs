//! One transport's run, whichever backend made it.

use homafab_base::{Level, Stalls, Time};
use homafab_controller::Decision;
use homafab_workload::{Computing, Phase, Record};
use serde::{Deserialize, Serialize};

use crate::depth::QueueDepth;
use crate::fabric::{EventResult, FabricFindings, LinkTotals};
use crate::figures::TrafficResult;
use crate::findings::{Findings, Frames, Pauses, RealHosts};
use crate::name::Transport;
use crate::rules::Rules;
use crate::statistics::Statistic;
use crate::text::time_text;

/// One transport's run.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The transport.
    pub transport: Transport,
    /// False if the machine, and not the emulated network, may have set the figures.
    pub valid: bool,
    /// Why it is not valid.
    pub invalid_reasons: Vec<String>,
    /// What a live run's threads lost during the measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stalls: Option<LostTime>,
    /// What the fabric did for this transport beyond forwarding, such as spraying or a class for short messages.
    #[serde(default)]
    pub(crate) fabric_help: Vec<String>,
    /// The queue depth from which the switches marked, if the transport asked for marks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub ecn_threshold_bytes: Option<u64>,
    /// Frames dropped anywhere, for any reason.
    pub drops: u64,
    /// Packets that the switches marked.
    pub ecn_marks: u64,
    /// Packets that they cut to their headers.
    #[serde(default)]
    pub trims: u64,
    /// The most that any one port held during the measurement.
    pub peak_buffer_bytes: u64,
    /// What the busiest port held, averaged over time. Only a simulation knows.
    pub(crate) mean_buffer_bytes: Option<f64>,
    /// Packets that were sent again. Only a simulation knows.
    pub(crate) retransmissions: Option<u64>,
    /// If the fabric had PFC.
    #[doc(hidden)]
    pub pfc: Option<Pauses>,
    /// What reached the hosts at each level.
    #[doc(hidden)]
    pub level_bytes: [u64; Level::COUNT],
    pub(crate) frames: Frames,
    /// The furthest that a frame left behind its link's schedule.
    pub(crate) max_lateness_us: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) real_hosts: Option<RealHosts>,
    /// Each partition, black hole or deadlock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) incidents: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) events: Vec<EventResult>,
    /// BMv2 counts none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub links: Vec<LinkTotals>,
    /// One for each traffic entry.
    pub traffic: Vec<TrafficResult>,
    #[doc(hidden)]
    pub queue_depth: QueueDepth,
    #[doc(hidden)]
    pub cutoff_changes: Vec<CutoffChange>,
    /// Of the measured messages, until they have been written to `messages.csv`.
    #[serde(skip)]
    pub(crate) records: Vec<Record>,
    /// For each traffic entry, for as long as the records are kept.
    #[serde(skip)]
    pub(crate) computing: Vec<Vec<Computing>>,
    /// When the measurement began.
    #[serde(skip)]
    pub(crate) origin: Time,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct LostTime {
    /// For how long at least one thread was stalled.
    pub lost_us: f64,
    /// Whether stalls alone make the run invalid. Then the figures that they did not set can be used.
    pub is_only_fault: bool,
}

/// A push by the closed loop.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct CutoffChange {
    /// From the start of the measurement. It is negative in the warm-up.
    pub at_us: f64,
    #[serde(flatten)]
    pub decision: Decision,
}

/// Names each median and P99 of the tables that stalls have set. The rarer statistics are only marked.
fn stalled_figures(traffic: &TrafficResult) -> Vec<String> {
    let mut parts = vec![(traffic.name.clone(), traffic.figures)];
    if traffic.has_many_sizes() {
        parts.push((format!("the shorter half of {}", traffic.name), traffic.shorter_half));
    }
    let mut reasons = Vec::new();
    for (part, figures) in parts {
        for statistic in [Statistic::P50, Statistic::P99] {
            if let Some(value) = figures.latency_us(statistic).filter(|_| figures.set_by_stalls.contains(statistic)) {
                reasons.push(format!(
                    "stalls of the CPU set the {} of {part}, {}",
                    statistic.title(),
                    time_text(value)
                ));
            }
        }
    }
    reasons
}

impl Run {
    #[doc(hidden)]
    pub fn new(transport: Transport, fabric_help: Vec<String>, rules: Rules<'_>, findings: Findings) -> Self {
        let Findings { mut log, frames, depth, queues, pushes, pauses, mut invalid_reasons, .. } = findings;
        let (origin, stalls) = (log.origin, findings.stalls.map(Stalls::from_iter));
        let (sent, received, drops) = (frames.sent + frames.copies, frames.received, frames.drops());
        if sent != received + drops && findings.real_hosts.is_none() {
            invalid_reasons.push(format!("{sent} frames were sent, but {received} were received and {drops} dropped"));
        }
        let outages = Vec::from_iter(findings.fabric.events.iter().filter_map(|it| Some(it.at..it.last_loss?)));
        let traffic = TrafficResult::all(rules, &log, stalls.as_ref().unwrap_or(&Stalls::default()), &outages);
        let had_other_faults = !invalid_reasons.is_empty();
        invalid_reasons.extend(traffic.iter().flat_map(stalled_figures));
        let FabricFindings { links, events, incidents } = findings.fabric;
        let events = events.into_iter().map(|event| EventResult::of(event, origin, &log.records, rules)).collect();
        let end = log.records.iter().map(|record| record.end).max();
        log.records.retain(|record| record.phase == Phase::Measured);
        let stalls = stalls.map(|stalls| LostTime {
            lost_us: stalls.lost_between(origin, end.unwrap_or(origin)).as_nanos() as f64 / 1e3,
            is_only_fault: !had_other_faults && !invalid_reasons.is_empty(),
        });
        let micros = |at: Time| ((at.as_nanos() as f64 - origin.as_nanos() as f64) / 1e3).round();
        Self {
            transport,
            valid: invalid_reasons.is_empty(),
            invalid_reasons,
            stalls,
            fabric_help,
            ecn_threshold_bytes: None,
            drops,
            ecn_marks: queues.marks,
            trims: queues.trims,
            peak_buffer_bytes: depth.peak(),
            mean_buffer_bytes: findings.mean_buffer_bytes,
            retransmissions: findings.retransmissions,
            pfc: pauses,
            level_bytes: queues.level_bytes,
            frames,
            max_lateness_us: findings.max_lateness_us,
            real_hosts: findings.real_hosts,
            incidents,
            events,
            links,
            traffic,
            queue_depth: depth,
            cutoff_changes: pushes
                .into_iter()
                .map(|(at, decision)| CutoffChange { at_us: micros(at), decision })
                .collect(),
            records: log.records,
            computing: log.entries.into_iter().map(|entry| entry.computing).collect(),
            origin,
        }
    }

    /// Frees the memory of single messages, once they are in `messages.csv`.
    #[doc(hidden)]
    pub fn forget_records(&mut self) {
        (self.records, self.computing) = (Vec::new(), Vec::new());
    }

    /// Each event of the experiment that it met: when, in microseconds, and what.
    #[doc(hidden)]
    pub fn event_times(&self) -> impl Iterator<Item = (f64, &str)> {
        self.events.iter().map(|event| (event.at_us, event.event.as_str()))
    }

    /// What the fabric did for it, and not for every one of `all`. Plain forwarding and ECN at any depth are no favours.
    pub(crate) fn special_help<'a>(&'a self, all: &'a [Self]) -> impl Iterator<Item = &'a str> {
        let is_plain =
            |help: &str| ["forwarding only", "one ECMP path", "ECN marks"].iter().any(|it| help.starts_with(it));
        let is_common = |help: &String| all.iter().all(|run| run.fabric_help.contains(help));
        self.fabric_help.iter().filter(move |help| !is_plain(help) && !is_common(help)).map(String::as_str)
    }

    /// Whether a message arrived with the wrong bytes, or twice.
    pub fn is_damaged(&self) -> bool {
        self.traffic.iter().any(|traffic| traffic.corrupt > 0 || traffic.duplicated > 0)
    }
}
