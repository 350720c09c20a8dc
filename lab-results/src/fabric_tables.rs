//! The tables of events and of links.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::fabric::EventResult;
use crate::race::Results;
use crate::text::{Table, three_digits, time_text};

/// How many links of each run the report lists.
const LISTED_LINKS: usize = 5;
/// How many events. `results.json` has them all.
const LISTED_EVENTS: usize = 20;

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
