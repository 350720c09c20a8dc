//! Several races side by side. Those that differ only in their seeds give one mean, with its confidence interval.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::figures::TrafficResult;
use crate::label::Label;
use crate::messages::as_text;
use crate::metric::{Metric, Summary};
use crate::name::Transport;
use crate::race::Results;
use crate::run::Run;
use crate::store::{self, FolderError};
use crate::text::{Marks, Table};

const SUMMARY_COLUMNS: [&str; 12] = [
    "case",
    "traffic",
    "transport",
    "backend",
    "seeds",
    "figure",
    "mean",
    "ci95",
    "min",
    "max",
    "invalid_seeds",
    "too_few_samples",
];

/// Races that differ only in their seeds. There is at least one.
#[doc(hidden)]
pub struct Group {
    pub name: String,
    pub label: Label,
    pub races: Vec<Results>,
}

impl Group {
    /// One transport's runs, each with what became of one traffic entry.
    fn runs<'a>(
        &'a self,
        traffic: &'a str,
        transport: Transport,
    ) -> impl Iterator<Item = (&'a Run, &'a TrafficResult)> {
        let runs = self.races.iter().flat_map(|race| &race.runs).filter(move |run| run.transport == transport);
        runs.filter_map(move |run| Some((run, run.traffic.iter().find(|entry| entry.name == traffic)?)))
    }

    #[doc(hidden)]
    pub fn summary(&self, traffic: &str, transport: Transport, metric: &Metric) -> Summary {
        metric.over(self.runs(traffic, transport))
    }

    /// Each transport's first run. A race that ended early may lack some.
    fn first_runs(&self) -> Vec<&Run> {
        let mut firsts: Vec<&Run> = Vec::new();
        for run in self.races.iter().flat_map(|race| &race.runs) {
            if firsts.iter().all(|first| first.transport != run.transport) {
                firsts.push(run);
            }
        }
        firsts
    }

    /// Whether a race is the same as these but for its seed, which is a new one.
    fn takes(&self, label: &Label, race: &Results) -> bool {
        fn settings(race: &Results) -> impl Iterator<Item = (&String, &serde_json::Value)> {
            race.experiment.as_object().into_iter().flatten().filter(|(key, _)| *key != "seed")
        }
        let first = &self.races[0];
        self.label.group() == label.group()
            && settings(first).eq(settings(race))
            && first.has_circumstances_of(race)
            && self.races.iter().all(|own| own.experiment["seed"] != race.experiment["seed"])
    }
}

/// The results of a sweep, or of any races.
#[derive(Default)]
pub struct Comparison {
    #[doc(hidden)]
    pub groups: Vec<Group>,
}

impl Comparison {
    /// Adds a race. It goes by `name` unless its label says more.
    pub fn add(&mut self, name: &str, label: Label, results: Results) {
        match self.groups.iter_mut().find(|group| group.takes(&label, &results)) {
            Some(group) => group.races.push(results),
            None => {
                let words: Vec<_> =
                    [name.into(), label.group()].into_iter().filter(|word: &String| !word.is_empty()).collect();
                self.groups.push(Group { name: words.join(": "), label, races: vec![results] });
            }
        }
    }

    /// Adds the race in a folder, or those of a sweep that have finished.
    pub fn add_folder(&mut self, name: &str, path: &Path) -> Result<(), FolderError> {
        let mut found = false;
        for label in store::read_sweep(path)?.unwrap_or(vec![Label::default()]) {
            if let Some(results) = Results::read(&path.join(label.folder()))? {
                self.add(name, label, results);
                found = true;
            }
        }
        let cause = "it has no results.json: name a folder that `homafab run` wrote".into();
        if found { Ok(()) } else { Err(FolderError::Unreadable { path: path.into(), cause }) }
    }

    /// Where the figures come from.
    pub fn headline(&self) -> String {
        let mut sources: Vec<_> = self.groups.iter().map(|group| group.races[0].headline()).collect();
        sources.sort();
        sources.dedup();
        let has_seeds = self.groups.iter().any(|group| group.races.len() > 1);
        sources.join(". ")
            + if has_seeds { ". Each figure is the mean over the seeds, ± its 95% confidence interval" } else { "" }
    }

    /// Every group's traffic entries and transports.
    #[doc(hidden)]
    pub fn rows(&self) -> impl Iterator<Item = (&Group, &TrafficResult, Transport)> {
        self.groups.iter().flat_map(|group| {
            let runs = group.first_runs();
            let entries = runs.first().map_or(&[][..], |run| &run.traffic);
            entries.iter().flat_map(move |entry| runs.clone().into_iter().map(move |run| (group, entry, run.transport)))
        })
    }

    fn table(&self, header: &'static [&'static str], metrics: &[Metric], applies: fn(&TrafficResult) -> bool) -> Table {
        let rows = self.rows().filter(|(_, entry, _)| applies(entry)).map(|(group, entry, transport)| {
            let cell = |metric: &Metric| group.summary(&entry.name, transport, metric).text(metric.show);
            let clock = if group.races[0].is_simulated() { "simulated" } else { "live" };
            let all = group.runs(&entry.name, transport).count();
            let runs = match group.runs(&entry.name, transport).filter(|(run, _)| !run.valid).count() {
                0 => format!("{all} {clock}"),
                invalid => format!("{all} {clock}, {invalid} invalid"),
            };
            let names = [group.name.clone(), entry.name.clone(), transport.label(), runs];
            names.into_iter().chain(metrics.iter().map(cell)).collect()
        });
        Table { header, labels: 4, rows: rows.collect() }
    }

    /// What the fabric did for each transport. The cases are named only where they differ in that.
    fn fabric_table(&self) -> Table {
        let mut cases: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for group in &self.groups {
            for run in group.first_runs().into_iter().filter(|run| !run.fabric_help.is_empty()) {
                cases.entry((run.transport.label(), run.fabric_help.join("; "))).or_default().push(&group.name);
            }
        }
        let rows = cases.into_iter().map(|((transport, help), names)| {
            vec![transport, help, if names.len() == self.groups.len() { "all".into() } else { names.join("; ") }]
        });
        Table { header: &["transport", "what the fabric did for it", "cases"], labels: 3, rows: rows.collect() }
    }

    /// Every table that has rows.
    pub fn tables(&self) -> Vec<Table> {
        let tables = [
            self.table(
                &["case", "traffic", "transport", "runs", "P50", "P99", "Mbit/s", "peak buffer", "drops"],
                &[Metric::P50, Metric::P99, Metric::GOODPUT, Metric::BUFFER, Metric::DROPS],
                |entry| entry.sent > 0,
            ),
            self.table(
                &["case", "traffic", "transport", "runs", "shorter half: P99 slowdown", "longest tenth: P50 slowdown"],
                &[Metric::SHORT, Metric::LONG],
                TrafficResult::has_many_sizes,
            ),
            self.table(
                &["case", "job", "transport", "runs", "mean step", "GPUs idle"],
                &[Metric::STEP, Metric::IDLE],
                |entry| entry.steps.is_some() || entry.job_failed,
            ),
            self.table(
                &[
                    "case",
                    "inference",
                    "transport",
                    "runs",
                    "first token: P99",
                    "network's share",
                    "between tokens: P99",
                ],
                &[Metric::TTFT, Metric::NETWORK_SHARE, Metric::TBT],
                |entry| entry.inference.is_some(),
            ),
            self.fabric_table(),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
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

    pub(crate) fn faults(&self) -> Vec<String> {
        let of = |group: &Group| {
            let all = group.races.iter().flat_map(Results::faults);
            all.map(|warning| [group.name.as_str(), &warning].join(": ").trim_start_matches(": ").to_owned())
                .collect::<Vec<_>>()
        };
        let mut warnings: Vec<_> = self.groups.iter().flat_map(of).collect();
        warnings.dedup();
        if self.groups.iter().flat_map(|group| &group.races).flat_map(|race| &race.runs).any(|run| !run.valid) {
            warnings
                .push("An invalid run is left out of the means, but for latencies that its stalls did not set.".into());
        }
        warnings
    }

    #[doc(hidden)]
    pub fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(SUMMARY_COLUMNS)?;
        for (group, entry, transport) in self.rows() {
            for metric in &Metric::ALL {
                let Summary { estimate, used, left_out, too_few_samples } =
                    group.summary(&entry.name, transport, metric);
                let Some(estimate) = estimate else { continue };
                csv.serialize((
                    as_text(&group.name),
                    as_text(&entry.name),
                    as_text(transport.name()),
                    as_text(&group.races[0].backend),
                    used,
                    metric.name,
                    estimate.mean,
                    estimate.margin,
                    estimate.least,
                    estimate.most,
                    left_out,
                    too_few_samples,
                ))?;
            }
        }
        csv.flush()
    }
}
