//! The summary that both the terminal and the report show.

use crate::figures::TrafficResult;
use crate::race::Results;
use crate::statistics::Figures;
use crate::statistics::Statistic::{self, Max, Mean, P50, P99, P999};
use crate::text::{Marks, Table, three_digits, time_text};

impl TrafficResult {
    /// A cell of a table, with the marks of the statistic that it shows.
    fn cell(&self, figures: &Figures, statistic: Statistic, value: Option<String>) -> String {
        match value {
            Some(value) => value + &Marks::of(figures, statistic).text(),
            // Results from before a statistic was recorded lack it although nothing failed.
            None if self.failed == 0 => "-".into(),
            None => "failed".into(),
        }
    }

    fn latency(&self, figures: &Figures, statistic: Statistic) -> String {
        self.cell(figures, statistic, figures.latency_us(statistic).map(time_text))
    }

    fn p99_slowdown(&self, figures: &Figures) -> String {
        self.cell(figures, P99, figures.p99_slowdown.map(three_digits))
    }
}

impl Results {
    /// Where the figures come from.
    pub fn headline(&self) -> String {
        if self.backend == "ssh" {
            "Live results, on real hosts over SSH".into()
        } else if !self.is_simulated() {
            format!("Live results, on the {} backend with the {} switch", self.backend, self.switch)
        } else if self.experiment["host_model"].is_object() {
            "Simulated results, in virtual time, with the hosts' CPU costs".into()
        } else {
            "Simulated results, in virtual time".into()
        }
    }

    /// What the host model charged each transport. Without one it has no rows.
    #[doc(hidden)]
    pub fn host_table(&self) -> Table {
        let model = &self.experiment["host_model"];
        let rows = self.runs.iter().filter_map(|run| {
            let costs = model["transports"].get(run.transport.name())?;
            let cores = match model["shared"] == true {
                true => "one for all hosts".into(),
                false => costs.get("cores").unwrap_or(&model["cores"]).to_string(),
            };
            let times = ["per_packet", "per_kilobyte", "per_message", "delay"];
            let times = times.map(|key| costs[key].as_str().unwrap_or("-").to_owned());
            Some([run.transport.label(), cores].into_iter().chain(times).collect())
        });
        let header = &["transport", "cores", "CPU per packet", "per kilobyte", "per message", "delay"];
        Table { header, labels: 1, rows: rows.collect() }
    }

    /// Every table that has rows.
    pub fn tables(&self) -> Vec<Table> {
        let tables = [
            self.latency_table(),
            self.size_table(),
            self.finish_table(),
            self.job_table(),
            self.inference_table(),
            self.event_table(),
            self.network_table(),
            self.fabric_table(),
            self.host_table(),
            self.pfc_table(),
            self.cutoff_table(),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// One row for each traffic entry and transport that `cells` has anything for.
    pub(crate) fn traffic_table(
        &self,
        header: &'static [&'static str],
        cells: impl Fn(&TrafficResult) -> Option<Vec<String>>,
    ) -> Table {
        let entries = 0..self.runs.first().map_or(0, |run| run.traffic.len());
        let pairs =
            entries.flat_map(|entry| self.runs.iter().filter_map(move |run| Some((run, run.traffic.get(entry)?))));
        let rows = pairs.filter_map(|(run, traffic)| {
            let transport = format!("{}{}", run.transport.label(), if run.valid { "" } else { " (invalid)" });
            Some([vec![traffic.name.clone(), transport], cells(traffic)?].concat())
        });
        Table { header, labels: 2, rows: rows.collect() }
    }

    #[doc(hidden)]
    pub fn latency_table(&self) -> Table {
        let header = &[
            "traffic",
            "transport",
            "done",
            "mean",
            "P50",
            "P99",
            "P99.9",
            "max",
            "P99 slowdown",
            "idle P50",
            "Mbit/s",
        ];
        self.traffic_table(header, |traffic| {
            let mut cells = vec![format!("{}/{}", traffic.completed, traffic.sent)];
            cells.extend([Mean, P50, P99, P999, Max].map(|statistic| traffic.latency(&traffic.figures, statistic)));
            cells.push(traffic.p99_slowdown(&traffic.figures));
            // The idle probes are spread evenly over the sizes, and not drawn at random, so a few give the median.
            cells.push(traffic.cell(
                &Figures { too_few_samples: Default::default(), ..traffic.idle },
                P50,
                traffic.idle.p50_us.map(time_text),
            ));
            cells.push(three_digits(traffic.goodput_bps / 1e6));
            Some(cells)
        })
    }

    /// For the entries whose sizes differ.
    #[doc(hidden)]
    pub fn size_table(&self) -> Table {
        let header = &[
            "traffic",
            "transport",
            "shorter half: P50",
            "P99",
            "P99 slowdown",
            "longest tenth: P50",
            "P99",
            "P99 slowdown",
        ];
        self.traffic_table(header, |traffic| {
            let cells = [traffic.shorter_half, traffic.longest_tenth].into_iter().flat_map(|part| {
                [traffic.latency(&part, P50), traffic.latency(&part, P99), traffic.p99_slowdown(&part)]
            });
            traffic.has_many_sizes().then(|| cells.collect())
        })
    }

    /// Whether an entry has a fixed amount to send, and not a rate.
    pub(crate) fn has_an_end(&self, traffic: &TrafficResult) -> bool {
        let mut entries = self.experiment["traffic"].as_array().into_iter().flatten();
        let entry = entries.find(|entry| entry["name"] == *traffic.name);
        entry.is_some_and(|entry| entry["load"].is_null() && entry["rate"].is_null())
    }

    /// For the entries that have an end of their own, or messages that the other tables do not show whole.
    #[doc(hidden)]
    pub fn finish_table(&self) -> Table {
        self.traffic_table(&["traffic", "transport", "finished in", "capped by max_size", "over NVLink"], |traffic| {
            let finish = traffic.finish_us.filter(|_| self.has_an_end(traffic)).map(time_text);
            let nvlink =
                traffic.nvlink.map(|it| format!("{} ({} MB)", it.messages, three_digits(it.bytes as f64 / 1e6)));
            let cells = [finish, traffic.capped.map(|count| count.to_string()), nvlink];
            cells.iter().any(Option::is_some).then(|| cells.map(|cell| cell.unwrap_or("-".into())).into())
        })
    }

    #[doc(hidden)]
    pub fn inference_table(&self) -> Table {
        let header = &[
            "inference",
            "transport",
            "requests",
            "first token: P50",
            "P99",
            "network's share",
            "between tokens: P50",
            "P99",
        ];
        self.traffic_table(header, |traffic| {
            let it = traffic.inference?;
            let [ttft_p50, ttft_p99, tbt_p50, tbt_p99] =
                [it.ttft_p50_us, it.ttft_p99_us, it.tbt_p50_us, it.tbt_p99_us].map(|time| time.map(time_text));
            let share = it.ttft_network_share.map(|share| format!("{}%", three_digits(100.0 * share)));
            let cells = [Some(it.requests.to_string()), ttft_p50, ttft_p99, share, tbt_p50, tbt_p99];
            Some(cells.map(|cell| cell.unwrap_or(if traffic.failed == 0 { "-" } else { "failed" }.into())).into())
        })
    }

    #[doc(hidden)]
    pub fn job_table(&self) -> Table {
        self.traffic_table(&["job", "transport", "mean step", "P50", "P99", "GPUs idle", "bus Gbit/s"], |traffic| {
            if traffic.job_failed {
                return Some(vec!["failed".into(); 5]);
            }
            let steps = traffic.steps?;
            let times = [steps.mean_us, steps.p50_us, steps.p99_us].map(time_text);
            let bus = steps.bus_bandwidth_bps.map_or("-".into(), |bps| three_digits(bps / 1e9));
            Some(times.into_iter().chain([format!("{:.1}%", 100.0 * steps.gpu_idle), bus]).collect())
        })
    }

    /// Where the slowest messages of each entry spent their time.
    #[doc(hidden)]
    pub fn slowest_table(&self) -> Table {
        let header = &[
            "traffic",
            "transport",
            "messages",
            "mean latency",
            "own bytes",
            "CPU stalls",
            "outage",
            "receiver's link",
            "sender's link",
            "other waits",
        ];
        self.traffic_table(header, |traffic| {
            let slowest = traffic.slowest?;
            let total: f64 = slowest.parts().iter().sum();
            let shares = slowest.parts().map(|part| format!("{:.0}%", 100.0 * part / total.max(f64::MIN_POSITIVE)));
            Some([slowest.messages.to_string(), time_text(total)].into_iter().chain(shares).collect())
        })
    }

    /// What a reader must know before trusting the tables.
    pub fn warnings(&self) -> Vec<String> {
        [self.faults(), self.legend()].concat()
    }

    /// What the marks in the tables mean.
    #[doc(hidden)]
    pub fn legend(&self) -> Vec<String> {
        Marks::legend(&self.tables())
    }

    /// The runs that are invalid or missing and why, and what went wrong with the fabric.
    pub(crate) fn faults(&self) -> Vec<String> {
        let invalid = self.runs.iter().flat_map(|run| {
            run.invalid_reasons.iter().map(|reason| format!("The {} run is not valid: {reason}.", run.transport))
        });
        let skipped = self.skipped.iter().map(|skipped| {
            format!(
                "{} {}: {}.",
                skipped.transport,
                if skipped.unfinished { "is missing" } else { "was skipped" },
                skipped.reason
            )
        });
        invalid.chain(skipped).chain(self.incidents()).collect()
    }
}
