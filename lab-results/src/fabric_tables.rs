//! The tables about the network: its counters, pauses, cutoffs, events and links.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::fabric::EventResult;
use crate::race::Results;
use crate::run::{CutoffChange, Run};
use crate::text::{Table, three_digits, time_text};

/// How many links of each run the report lists.
const LISTED_LINKS: usize = 5;
/// How many events, and how many ports that paused. `results.json` has them all.
const LISTED_EVENTS: usize = 20;
const LISTED_PAUSES: usize = 20;

fn event_cells(event: &EventResult) -> [String; 5] {
    let if_lost = |text: String| if event.frames_lost > 0 { text } else { "-".into() };
    [
        time_text(event.at_us),
        event.rerouted_us.map_or("-".into(), time_text),
        event.frames_lost.to_string(),
        if_lost(time_text(event.outage_us)),
        if_lost(event.recovery_us.map_or("failed".into(), time_text)),
    ]
}

impl Results {
    /// One row for each transport.
    #[doc(hidden)]
    pub fn network_table(&self) -> Table {
        let row = |run: &Run| {
            let sees_queues = run.real_hosts.is_none();
            let has_counters = run.real_hosts.as_ref().is_none_or(|real| real.has_switches);
            let known = |is_known: bool, text: String| if is_known { text } else { "-".into() };
            vec![
                run.transport.label(),
                run.frames.sent.to_string(),
                run.frames.received.to_string(),
                known(sees_queues, run.drops.to_string()),
                known(has_counters, run.trims.to_string()),
                known(has_counters, run.ecn_marks.to_string()),
                known(sees_queues, format!("{} KB", three_digits(run.peak_buffer_bytes as f64 / 1e3))),
                if run.valid { "yes" } else { "NO" }.into(),
            ]
        };
        let header = &["transport", "frames sent", "received", "drops", "trims", "ECN marks", "peak buffer", "valid"];
        Table { header, labels: 1, rows: self.runs.iter().map(row).collect() }
    }

    /// What the fabric did for each transport, so that no advantage goes unseen.
    #[doc(hidden)]
    pub fn fabric_table(&self) -> Table {
        let runs = self.runs.iter().filter(|run| !run.fabric_help.is_empty());
        let rows = runs.map(|run| vec![run.transport.label(), run.fabric_help.join("; ")]);
        Table { header: &["transport", "what the fabric did for it"], labels: 2, rows: rows.collect() }
    }

    /// One row for each transport that had PFC.
    #[doc(hidden)]
    pub fn pfc_table(&self) -> Table {
        let rows = self.runs.iter().filter_map(|run| {
            let pfc = run.pfc.as_ref()?;
            let [host, trunk] = [pfc.host_headroom_bytes, pfc.trunk_headroom_bytes]
                .map(|bytes| format!("{} KB", three_digits(bytes as f64 / 1e3)));
            let longest = pfc.ports.iter().map(|port| port.paused_us).fold(0.0, f64::max);
            Some(vec![run.transport.label(), host, trunk, pfc.ports.len().to_string(), time_text(longest)])
        });
        let header = &["PFC", "headroom for a host", "for a switch", "ports that paused", "longest in all"];
        Table { header, labels: 1, rows: rows.collect() }
    }

    /// One row for each of the ports that paused their neighbours longest.
    #[doc(hidden)]
    pub fn pause_table(&self) -> Table {
        let mut ports: Vec<_> = self
            .runs
            .iter()
            .filter_map(|run| Some(run.pfc.as_ref()?.ports.iter().map(|port| (run.transport, port))))
            .flatten()
            .collect();
        ports.sort_by(|(_, a), (_, b)| b.paused_us.total_cmp(&a.paused_us));
        let rows = ports.into_iter().take(LISTED_PAUSES).map(|(transport, port)| {
            vec![
                transport.label(),
                format!("{}, port {}", port.switch, port.port),
                port.neighbour.clone(),
                time_text(port.paused_us),
            ]
        });
        Table { header: &["transport", "port", "paused", "for"], labels: 3, rows: rows.collect() }
    }

    /// One row for each push by the closed loop.
    #[doc(hidden)]
    pub fn cutoff_table(&self) -> Table {
        let row = |change: &CutoffChange| {
            let (decision, plan) = (&change.decision, &change.decision.plan);
            let limits: Vec<_> = plan.levels.iter().filter_map(|level| Some(level.max_bytes?.to_string())).collect();
            vec![
                decision.destination.map_or("all".into(), |address| address.to_string()),
                if limits.is_empty() { "none".into() } else { limits.join(", ") },
                time_text(change.at_us.max(0.0)),
                decision.messages.to_string(),
                format!("{:.0}", plan.mean_bytes),
                format!("{:.0} points", decision.gain * 100.0),
            ]
        };
        let header = &["destination", "cutoffs, from the top level", "pushed at", "new messages", "mean bytes", "gain"];
        Table { header, labels: 2, rows: self.runs.iter().flat_map(|run| &run.cutoff_changes).map(row).collect() }
    }

    /// One row for each event and transport.
    #[doc(hidden)]
    pub fn event_table(&self) -> Table {
        let rows = (0..LISTED_EVENTS).flat_map(|number| {
            self.runs.iter().filter_map(move |run| {
                let event = run.events.get(number)?;
                Some([event.event.clone(), run.transport.label()].into_iter().chain(event_cells(event)).collect())
            })
        });
        let header =
            &["event", "transport", "at", "rerouted after", "frames lost", "last loss after", "recovered after"];
        Table { header, labels: 2, rows: rows.collect() }
    }

    /// The links of each run that dropped most, and then those that carried most.
    #[doc(hidden)]
    pub fn link_table(&self) -> Table {
        let rows = self.runs.iter().flat_map(|run| {
            let mut links = Vec::from_iter(&run.links);
            links.sort_by_key(|link| Reverse((link.drops, link.bytes)));
            links.into_iter().take(LISTED_LINKS).map(|link| {
                let [forth, back] = [link.bytes_from_a, link.bytes.saturating_sub(link.bytes_from_a)]
                    .map(|bytes| three_digits(bytes as f64 / 1e6));
                vec![run.transport.label(), format!("{} to {}", link.a, link.b), forth, back, link.drops.to_string()]
            })
        });
        Table { header: &["transport", "link", "MB", "MB back", "drops"], labels: 2, rows: rows.collect() }
    }

    /// Each partition, black hole or deadlock, with the transports that met it.
    pub(crate) fn incidents(&self) -> Vec<String> {
        let mut met_by: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in &self.runs {
            for incident in &run.incidents {
                met_by.entry(incident).or_default().push(run.transport.name());
            }
        }
        met_by.into_iter().map(|(incident, names)| format!("With {}, {incident}.", names.join(", "))).collect()
    }
}
