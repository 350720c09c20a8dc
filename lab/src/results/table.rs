//! The summary that both the terminal and the report show.

use super::Results;

/// Rows of text under a header.
pub struct Table {
    /// The column names.
    pub header: &'static [&'static str],
    /// How many columns, from the left, hold names and not numbers.
    pub labels: usize,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

/// A time in microseconds with three significant digits and its unit.
pub(crate) fn time_text(micros: f64) -> String {
    match micros {
        ..999.5 => format!("{} us", three_digits(micros)),
        ..999_500.0 => format!("{} ms", three_digits(micros / 1e3)),
        _ => format!("{} s", three_digits(micros / 1e6)),
    }
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

impl Results<'_> {
    /// Where the figures come from.
    pub fn headline(&self) -> String {
        format!("Live results, on the {} backend with the {} switch", self.backend, self.switch)
    }

    /// One row for each traffic entry and transport.
    pub fn latency_table(&self) -> Table {
        let mut rows = Vec::new();
        for entry in 0..self.experiment.traffic.len() {
            for (run, traffic) in self.runs.iter().map(|run| (run, &run.traffic[entry])) {
                let missing = if traffic.sent == 0 { "-" } else { "failed" };
                let time = |micros: Option<f64>| micros.map_or(missing.into(), time_text);
                rows.push(vec![
                    traffic.name.clone(),
                    format!("{}{}", run.transport, if run.valid { "" } else { " (invalid)" }),
                    format!("{}/{}", traffic.completed, traffic.sent),
                    time(traffic.figures.p50_us),
                    time(traffic.figures.p99_us),
                    traffic.figures.p99_slowdown.map_or(missing.into(), three_digits),
                    time(traffic.idle.p50_us),
                    time(traffic.idle.p99_us),
                    three_digits(traffic.goodput_bps / 1e6),
                ]);
            }
        }
        let header = &["traffic", "transport", "done", "P50", "P99", "P99 slowdown", "idle P50", "idle P99", "Mbit/s"];
        Table { header, labels: 2, rows }
    }

    /// One row for each transport.
    pub fn network_table(&self) -> Table {
        let row = |run: &super::Run| {
            let counts =
                [run.frames.sent, run.frames.received, run.drops, run.ecn_marks].map(|count| count.to_string());
            let rest = [
                format!("{} KB", three_digits(run.peak_buffer_bytes as f64 / 1e3)),
                if run.valid { "yes" } else { "NO" }.into(),
            ];
            [run.transport.to_string()].into_iter().chain(counts).chain(rest).collect()
        };
        let header = &["transport", "frames sent", "received", "drops", "ECN marks", "peak buffer", "valid"];
        Table { header, labels: 1, rows: self.runs.iter().map(row).collect() }
    }

    /// One row for each push by the closed loop.
    pub fn cutoff_table(&self) -> Table {
        let row = |change: &super::CutoffChange| {
            let (decision, plan) = (&change.decision, &change.decision.plan);
            let limits: Vec<_> = plan.levels.iter().filter_map(|level| Some(level.max_bytes?.to_string())).collect();
            vec![
                decision.destination.map_or("all".into(), |address| address.to_string()),
                if limits.is_empty() { "none".into() } else { limits.join(", ") },
                format!("{:.2} s", change.at_us / 1e6),
                decision.messages.to_string(),
                format!("{:.0}", plan.mean_bytes),
                format!("{:.0} points", decision.gain * 100.0),
            ]
        };
        let header = &["destination", "cutoffs, from the top level", "pushed at", "new messages", "mean bytes", "gain"];
        Table { header, labels: 2, rows: self.runs.iter().flat_map(|run| &run.cutoff_changes).map(row).collect() }
    }

    /// What a reader must know before trusting the tables.
    pub fn warnings(&self) -> Vec<String> {
        let invalid = self.runs.iter().flat_map(|run| {
            run.invalid_reasons.iter().map(|reason| format!("The {} run is not valid: {reason}.", run.transport))
        });
        let skipped =
            self.skipped.iter().map(|skipped| format!("{} was skipped: {}.", skipped.transport, skipped.reason));
        invalid.chain(skipped).collect()
    }
}
