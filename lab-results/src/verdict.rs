//! Who won: for each figure that matters to a traffic entry, the best transport and its lead.

use serde::Serialize;

use crate::figures::TrafficResult;
use crate::metric::{Estimate, Metric};
use crate::name::Transport;
use crate::race::Results;

/// A smaller lead is a tie, however steady it is: a rival's tuning moves a figure by as much.
const LEAST_LEAD: f64 = 1.03;

/// One transport's figure in races that differ only in their seeds. Lower is better.
struct Contender {
    transport: Transport,
    /// For each race. `None` if its run is missing or invalid, and infinite if the figure depends on a failed message.
    values: Vec<Option<f64>>,
    mean: f64,
    /// The 95% confidence interval that the messages of its first run give.
    interval: Option<[f64; 2]>,
    too_few_samples: bool,
}

impl Contender {
    fn of(races: &[Results], transport: Transport, name: &str, metric: &Metric) -> Option<Self> {
        let mut contender = Self { transport, values: Vec::new(), mean: 0.0, interval: None, too_few_samples: false };
        for race in races {
            let run = race.runs.iter().find(|run| run.transport == transport);
            let found = run.and_then(|run| Some((run, run.traffic.iter().find(|entry| entry.name == name)?)));
            let Some((run, entry)) = found.filter(|(run, entry)| metric.is_supported(run, entry)) else {
                contender.values.push(None);
                continue;
            };
            let value = metric.value(run, entry).filter(|value| *value > 0.0);
            contender.values.push(value.or((entry.failed > 0).then_some(f64::INFINITY)));
            contender.interval = contender.interval.or(entry.intervals.get(metric.name).copied());
            contender.too_few_samples |= metric.marks(entry).too_few_samples;
        }
        contender.mean = Estimate::of(&Vec::from_iter(contender.values.iter().flatten().copied()))?.mean;
        Some(contender)
    }
}

/// How far one transport is behind another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lead {
    /// The slower's figure over the faster's. It is infinite if the slower failed.
    pub ratio: f64,
    /// The least and the greatest ratio among the seeds, if there are several.
    pub range: Option<[f64; 2]>,
    pub is_tie: bool,
}

impl Lead {
    fn of(ahead: &Contender, behind: &Contender) -> Self {
        let ratio = behind.mean / ahead.mean;
        if !ratio.is_finite() {
            return Self { ratio: f64::INFINITY, range: None, is_tie: ahead.mean.is_infinite() };
        }
        // A seed gives both the same arrivals, so the ratio within each seed is steadier than either figure.
        let pairs = ahead.values.iter().zip(&behind.values);
        let logs = Vec::from_iter(pairs.filter_map(|(ahead, behind)| Some(((*behind)? / (*ahead)?).ln())));
        let (range, is_noise) = match Estimate::of(&logs) {
            Some(Estimate { mean, margin: Some(margin), least, most }) => {
                (Some([least.exp(), most.exp()]), mean <= margin)
            }
            _ => (None, ahead.interval.zip(behind.interval).is_some_and(|([_, high], [low, _])| low <= high)),
        };
        Self { ratio, range, is_tie: is_noise || ratio < LEAST_LEAD }
    }
}

/// How Homa did against the best of its rivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Wins,
    Ties,
    Loses,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub outcome: Outcome,
    /// The best transport that is no kind of Homa.
    pub rival: Transport,
    /// Of whichever of the two is ahead.
    pub lead: Lead,
}

impl Standing {
    /// The contenders are in the order of their figures.
    fn of(contenders: &[Contender]) -> Option<Self> {
        let homa = contenders.iter().find(|it| it.transport == Transport::Homa)?;
        let rival = contenders.iter().find(|it| !it.transport.is_homa())?;
        let (lead, outcome) = match homa.mean <= rival.mean {
            true => (Lead::of(homa, rival), Outcome::Wins),
            false => (Lead::of(rival, homa), Outcome::Loses),
        };
        Some(Self { outcome: if lead.is_tie { Outcome::Ties } else { outcome }, rival: rival.transport, lead })
    }
}

/// The result of the race for one figure of one traffic entry.
#[doc(hidden)]
pub struct Verdict {
    pub(crate) traffic: String,
    pub(crate) metric: &'static Metric,
    pub best: Transport,
    /// The best transport's figure. It is infinite if every transport failed.
    pub(crate) value: f64,
    pub(crate) runner_up: Option<(Transport, Lead)>,
    pub(crate) homa: Option<Standing>,
    /// The most seeds that count for any transport.
    pub(crate) seeds: usize,
    pub(crate) too_few_samples: bool,
}

impl Verdict {
    /// `None` if no run is valid for the figure.
    fn of(races: &[Results], transports: &[Transport], traffic: &str, metric: &'static Metric) -> Option<Self> {
        let mut all = Vec::from_iter(transports.iter().filter_map(|it| Contender::of(races, *it, traffic, metric)));
        all.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        let best = all.first()?;
        Some(Self {
            traffic: traffic.into(),
            metric,
            best: best.transport,
            value: best.mean,
            runner_up: all.get(1).map(|second| (second.transport, Lead::of(best, second))),
            homa: Standing::of(&all),
            seeds: all.iter().map(|it| it.values.iter().flatten().count()).max().unwrap_or(0),
            too_few_samples: all.iter().take(2).any(|it| it.too_few_samples),
        })
    }

    /// The verdicts of races that differ only in their seeds.
    pub fn all(races: &[Results]) -> Vec<Self> {
        let mut transports = Vec::new();
        for run in races.iter().flat_map(|race| &race.runs) {
            if !transports.contains(&run.transport) {
                transports.push(run.transport);
            }
        }
        let judged = judged_figures(races).into_iter();
        judged.filter_map(|(traffic, metric)| Self::of(races, &transports, traffic, metric)).collect()
    }

    /// The transports that its sentence names.
    pub fn named(&self) -> impl Iterator<Item = Transport> {
        let runner_up = self.runner_up.map(|(transport, _)| transport);
        [Some(self.best), runner_up, self.homa.map(|it| it.rival), self.homa.and(Some(Transport::Homa))]
            .into_iter()
            .flatten()
    }
}

/// The figures that decide each traffic entry's race, with the entry's name.
#[doc(hidden)]
pub fn judged_figures(races: &[Results]) -> Vec<(&str, &'static Metric)> {
    let runs = || races.iter().flat_map(|race| &race.runs);
    let mut judged = Vec::new();
    for entry in runs().take(1).flat_map(|run| &run.traffic) {
        let any = |test: fn(&TrafficResult) -> bool| {
            runs().flat_map(|run| &run.traffic).any(|other| other.name == entry.name && test(other))
        };
        let mut metrics: Vec<&'static Metric> = Vec::new();
        if any(|it| it.inference.is_some()) {
            metrics.extend([&Metric::TTFT, &Metric::TBT]);
        } else if any(|it| it.steps.is_some() || it.job_failed) {
            metrics.push(&Metric::STEP);
        } else if any(|it| it.sent > 0) {
            let has_many_sizes = any(TrafficResult::has_many_sizes);
            metrics.extend(if has_many_sizes { [&Metric::SHORT, &Metric::LONG] } else { [&Metric::P50, &Metric::P99] });
        }
        // A mean step hides a few stragglers, and the time to finish does not.
        if entry.inference.is_none() && entry.sent > 0 && races[0].has_an_end(entry) {
            metrics.push(&Metric::FINISH);
        }
        judged.extend(metrics.into_iter().map(|metric| (entry.name.as_str(), metric)));
    }
    judged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::rounded;

    fn contender(transport: &str, values: &[f64], interval: Option<[f64; 2]>) -> Contender {
        Contender {
            transport: Transport::named(transport),
            values: values.iter().copied().map(Some).collect(),
            mean: values.iter().sum::<f64>() / values.len() as f64,
            interval,
            too_few_samples: false,
        }
    }

    fn lead(ahead: &[f64], behind: &[f64]) -> Lead {
        Lead::of(&contender("a", ahead, None), &contender("b", behind, None))
    }

    #[test]
    fn seeds_are_compared_in_pairs_and_a_lead_that_they_disagree_on_is_a_tie() {
        let steady = lead(&[10.0, 100.0, 1_000.0], &[11.0, 111.0, 1_120.0]);
        assert!(!steady.is_tie);
        assert_eq!(steady.range.unwrap().map(rounded), [1.1, 1.12]);
        assert!(lead(&[10.0, 10.0, 10.0], &[9.0, 14.0, 13.0]).is_tie);
        assert!(lead(&[100.0, 100.0], &[102.0, 102.0]).is_tie);
    }

    #[test]
    fn with_one_seed_it_is_a_tie_if_the_intervals_overlap() {
        let ahead = contender("a", &[10.0], Some([9.0, 13.0]));
        assert!(Lead::of(&ahead, &contender("b", &[14.0], Some([12.0, 15.0]))).is_tie);
        assert!(!Lead::of(&ahead, &contender("b", &[14.0], Some([13.5, 15.0]))).is_tie);
    }

    #[test]
    fn a_transport_that_failed_loses_unless_both_did() {
        assert_eq!(lead(&[1.0], &[f64::INFINITY]), Lead { ratio: f64::INFINITY, range: None, is_tie: false });
        assert!(lead(&[f64::INFINITY], &[f64::INFINITY]).is_tie);
    }

    #[test]
    fn homa_is_held_to_the_best_rival_and_not_to_another_homa() {
        let all = [("homa-linux", 1.0), ("uet", 2.0), ("homa", 3.0), ("tcp", 9.0)];
        let standing = Standing::of(&all.map(|(name, value)| contender(name, &[value], None))).unwrap();
        assert_eq!((standing.outcome, standing.rival.name(), standing.lead.ratio), (Outcome::Loses, "uet", 1.5));
    }
}
