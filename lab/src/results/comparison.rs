//! Several races side by side. Those that differ only in their seeds give one mean, with its confidence interval.

use std::io;
use std::path::Path;

use super::messages::as_text;
use super::{FolderError, Results, Run, Table, TrafficResult, folder, three_digits, time_text};
use crate::{Label, Transport};

/// Student's t at 97.5%, for 1 to 10 degrees of freedom.
const T_975: [f64; 10] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/// A figure of one traffic entry in one run.
pub(crate) struct Metric {
    /// Its path in `results.json`.
    pub name: &'static str,
    pub title: &'static str,
    pub of: fn(&Run, &TrafficResult) -> Option<f64>,
    pub show: fn(f64) -> String,
}

macro_rules! metric {
    ($name:literal, $title:literal, $show:expr, $of:expr) => {
        Metric { name: $name, title: $title, of: $of, show: $show }
    };
}

impl Metric {
    pub(crate) const P50: Self = metric!("p50_us", "median latency", time_text, |_, t| t.figures.p50_us);
    pub(crate) const P99: Self = metric!("p99_us", "P99 latency", time_text, |_, t| t.figures.p99_us);
    pub(crate) const SHORT: Self =
        metric!("shorter_half.p99_slowdown", "P99 slowdown of the shorter half", three_digits, |_, t| t
            .shorter_half
            .p99_slowdown);
    pub(crate) const LONG: Self =
        metric!("longest_tenth.p50_slowdown", "median slowdown of the longest tenth", three_digits, |_, t| t
            .longest_tenth
            .p50_slowdown);
    const GOODPUT: Self = metric!("goodput_bps", "", |bps| three_digits(bps / 1e6), |_, t| Some(t.goodput_bps));
    const BUFFER: Self =
        metric!("peak_buffer_bytes", "", |bytes| format!("{} KB", three_digits(bytes / 1e3)), |run, _| Some(
            run.peak_buffer_bytes as f64
        ));
    const DROPS: Self = metric!("drops", "", |drops| format!("{drops:.0}"), |run, _| Some(run.drops as f64));
    const STEP: Self = metric!("steps.mean_us", "", time_text, |_, t| Some(t.steps?.mean_us));
    const IDLE: Self =
        metric!("steps.gpu_idle", "", |share| format!("{:.1}%", 100.0 * share), |_, t| Some(t.steps?.gpu_idle));

    const ALL: [Self; 14] = [
        Self::P50,
        Self::P99,
        metric!("p99_slowdown", "", three_digits, |_, t| t.figures.p99_slowdown),
        metric!("shorter_half.p99_us", "", time_text, |_, t| t.shorter_half.p99_us),
        Self::SHORT,
        metric!("longest_tenth.p50_us", "", time_text, |_, t| t.longest_tenth.p50_us),
        Self::LONG,
        metric!("longest_tenth.p99_slowdown", "", three_digits, |_, t| t.longest_tenth.p99_slowdown),
        Self::GOODPUT,
        metric!("failed", "", three_digits, |_, t| Some(t.failed as f64)),
        Self::STEP,
        Self::IDLE,
        Self::BUFFER,
        Self::DROPS,
    ];
}

/// A mean over seeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub mean: f64,
    /// Half the width of its 95% confidence interval. One seed gives none.
    pub margin: Option<f64>,
}

impl Estimate {
    fn of(values: &[f64]) -> Option<Self> {
        let (count, freedom) = (values.len() as f64, values.len().checked_sub(1)?);
        let mean = values.iter().sum::<f64>() / count;
        let margin = (freedom > 0).then(|| {
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom as f64;
            // Past the table, the first terms of Fisher's expansion are right to three places.
            let t = T_975.get(freedom - 1).copied().unwrap_or(1.96 + (2.372 + 3.1 / freedom as f64) / freedom as f64);
            t * (variance / count).sqrt()
        });
        Some(Self { mean, margin })
    }

    fn text(self, show: fn(f64) -> String) -> String {
        show(self.mean) + &self.margin.map_or(String::new(), |margin| format!(" ± {}", show(margin)))
    }
}

/// Races that differ only in their seeds. There is at least one.
pub(crate) struct Group {
    pub name: String,
    pub label: Label,
    pub races: Vec<Results>,
}

impl Group {
    /// `None` if any seed has no such figure, as when it falls on a failed message.
    pub(crate) fn estimate(&self, traffic: &str, transport: Transport, metric: &Metric) -> Option<Estimate> {
        let value = |race: &Results| {
            let run = race.runs.iter().find(|run| run.transport == transport)?;
            (metric.of)(run, run.traffic.iter().find(|entry| entry.name == traffic)?)
        };
        Estimate::of(&self.races.iter().map(value).collect::<Option<Vec<_>>>()?)
    }
}

/// The results of a sweep, or of any races.
#[derive(Default)]
pub struct Comparison {
    pub(crate) groups: Vec<Group>,
}

/// Whether two races are the same but for their seeds, which differ.
fn is_other_seed(a: &Results, b: &Results) -> bool {
    let rest = |results: &Results| {
        let keys = results.experiment.as_object().into_iter().flatten().filter(|(key, _)| *key != "seed");
        (
            keys.map(|(key, value)| (key.clone(), value.clone())).collect::<Vec<_>>(),
            results.backend,
            results.switch,
            results.program.clone(),
        )
    };
    a.experiment["seed"] != b.experiment["seed"] && rest(a) == rest(b)
}

impl Comparison {
    /// Adds a race. It goes by `name` unless its label says more.
    pub fn add(&mut self, name: &str, label: Label, results: Results) {
        let is_alike = |group: &&mut Group| {
            group.races.iter().all(|race| is_other_seed(race, &results)) && group.label.group() == label.group()
        };
        match self.groups.iter_mut().find(is_alike) {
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
        for label in folder::read_sweep(path)?.unwrap_or(vec![Label::default()]) {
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
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Group, &TrafficResult, Transport)> {
        self.groups.iter().flat_map(|group| {
            let runs = &group.races[0].runs;
            let entries = runs.first().into_iter().flat_map(|run| &run.traffic);
            entries.flat_map(move |entry| runs.iter().map(move |run| (group, entry, run.transport)))
        })
    }

    fn table(&self, header: &'static [&'static str], metrics: &[Metric], applies: fn(&TrafficResult) -> bool) -> Table {
        let rows = self.rows().filter(|(_, entry, _)| applies(entry)).map(|(group, entry, transport)| {
            let cell = |metric: &Metric| {
                group.estimate(&entry.name, transport, metric).map_or("failed".into(), |it| it.text(metric.show))
            };
            let clock = if group.races[0].backend == crate::BackendKind::Sim { "simulated" } else { "live" };
            let names =
                [group.name.clone(), entry.name.clone(), transport.label(), format!("{} {clock}", group.races.len())];
            names.into_iter().chain(metrics.iter().map(cell)).collect()
        });
        Table { header, labels: 4, rows: rows.collect() }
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
                |entry| entry.steps.is_some(),
            ),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// What a reader must know before trusting the tables.
    pub fn warnings(&self) -> Vec<String> {
        let of = |group: &Group| {
            let all = group.races.iter().flat_map(Results::warnings);
            all.map(|warning| [group.name.as_str(), &warning].join(": ").trim_start_matches(": ").to_owned())
                .collect::<Vec<_>>()
        };
        let mut warnings: Vec<_> = self.groups.iter().flat_map(of).collect();
        warnings.dedup();
        warnings
    }

    pub(super) fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(["case", "traffic", "transport", "backend", "seeds", "figure", "mean", "ci95"])?;
        for (group, entry, transport) in self.rows() {
            for metric in &Metric::ALL {
                let Some(Estimate { mean, margin }) = group.estimate(&entry.name, transport, metric) else { continue };
                let (backend, seeds) = (group.races[0].backend, group.races.len());
                csv.serialize((
                    as_text(&group.name),
                    as_text(&entry.name),
                    transport,
                    backend,
                    seeds,
                    metric.name,
                    mean,
                    margin,
                ))?;
            }
        }
        csv.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        assert_eq!(Estimate::of(&[4.0]), Some(Estimate { mean: 4.0, margin: None }));
        let margin = |values: &[f64]| (Estimate::of(values).unwrap().margin.unwrap() * 1e3).round();
        assert_eq!(margin(&[1.0, 2.0, 3.0, 4.0, 5.0]), 1_963.0);
        // The standard error of these is 1, and t for 16 degrees of freedom is 2.120.
        assert_eq!(margin(&[[0.0].as_slice(), &[17f64.sqrt(); 8], &[-(17f64.sqrt()); 8]].concat()), 2_120.0);
    }
}
