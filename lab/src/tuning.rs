//! Searches for cutoffs that beat the paper's rule, by simulating Homa with each candidate.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{Cutoffs, Level};
use homafab_controller::{Distribution, Plan};
use homafab_network::{Error, SwitchKind, Switches};
use homafab_results::Transport;
use rayon::prelude::*;
use serde::Serialize;

use crate::builtin;
use crate::experiment::{Experiment, Network};
use crate::opening::BackendFactory;
use crate::race::{Backend, Heat, Workload};
use crate::sim::{Sim, SimFactory};
use crate::yaml::InputError;

const SEARCH_SEED: u64 = 1;
const FRESH_SEEDS: [u64; 5] = [101, 102, 103, 104, 105];
/// With fewer messages, the P99 of a tenth of them is that of one or two.
const FEW_MESSAGES: usize = 2_000;
/// A trial's limit, well within that of an experiment.
const MAX_MESSAGES: f64 = 1e6;

/// What to tune cutoffs for: messages between all hosts of a topology.
#[derive(Clone, Copy, Debug)]
pub struct Tuning<'a> {
    /// Their sizes.
    pub sizes: &'a Distribution,
    /// A file with a `topology`. The default is 16 hosts on one switch at 10 Gbit/s.
    pub topology: Option<&'a Path>,
    /// The share of each host's link that they fill.
    pub load: f64,
    /// How many levels the network has.
    pub priorities: u8,
    /// How much of a message the hosts send without a grant.
    pub unsched_bytes: u32,
    /// About how many data packets each trial simulates.
    pub packets: u64,
}

/// What a search has found. A score is the geometric mean, over the tenths by size, of P99 slowdown.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The winner if it passed the check, or else the paper's rule.
    #[serde(skip)]
    pub plan: Plan,
    /// The cutoffs of the paper's rule.
    pub rule_cutoffs: Cutoffs,
    /// How many sets of cutoffs were tried.
    pub candidates: usize,
    /// How many messages the search measured each by.
    pub messages: usize,
    /// Whether that is too few to trust.
    pub is_noisy: bool,
    /// The seeds of the check, which the search never saw.
    pub fresh_seeds: Vec<u64>,
    /// The rule's score on each.
    pub rule_scores: Vec<f64>,
    /// The score of the search's winner on each.
    pub winner_scores: Vec<f64>,
    /// Whether the winner did no worse on any of them, and better on some.
    pub is_improved: bool,
    /// By what share the plan's mean score on them is below the rule's.
    pub gain: f64,
}

struct Search<'a> {
    tuning: Tuning<'a>,
    experiment: Experiment,
    on_trial: &'a (dyn Fn() + Sync),
    scores: BTreeMap<[u32; Level::COUNT], f64>,
    best: Cutoffs,
    messages: usize,
}

impl Search<'_> {
    /// Returns the score, and how many messages it is of. Cutoffs under which a message fails have no finite one.
    fn trial(&self, cutoffs: Cutoffs, seed: u64) -> Result<(f64, usize), Error> {
        let mut experiment = self.experiment.clone();
        experiment.seed = seed;
        experiment.cutoffs = Some(cutoffs);
        let workload = Workload::new(experiment);
        let heat = Heat { workload: &workload, transport: Transport::Homa, capture: None, progress: &mut |_| {} };
        let traffic = Sim { switches: Switches::default() }.run(heat)?.traffic.remove(0);
        (self.on_trial)();
        let logs = traffic.buckets.iter().map(|tenth| {
            tenth.count as f64
                * tenth.figures.p99_slowdown.filter(|_| traffic.failed == 0).map_or(f64::INFINITY, f64::ln)
        });
        Ok(((logs.sum::<f64>() / traffic.sent.max(1) as f64).exp(), traffic.sent))
    }

    /// Scores those that are new, and keeps the best.
    fn consider(&mut self, candidates: impl IntoIterator<Item = Cutoffs>) -> Result<(), Error> {
        let mut new: Vec<_> = candidates.into_iter().filter(|cutoffs| !self.scores.contains_key(&cutoffs.0)).collect();
        new.dedup();
        let trials = new.par_iter().map(|cutoffs| self.trial(*cutoffs, SEARCH_SEED)).collect::<Result<Vec<_>, _>>()?;
        for (cutoffs, (score, messages)) in new.into_iter().zip(trials) {
            self.messages = messages;
            self.scores.insert(cutoffs.0, score);
            if score < self.scores[&self.best.0] {
                self.best = cutoffs;
            }
        }
        Ok(())
    }

    /// That many unscheduled levels, each with `growth` times the bytes of the one above.
    fn split(&self, levels: usize, growth: f64) -> Cutoffs {
        let Tuning { sizes, priorities, unsched_bytes, .. } = self.tuning;
        let weights: Vec<_> = (0..levels as i32).map(|level| growth.powi(level)).collect();
        Plan::with_shares(sizes, priorities, unsched_bytes, &weights).cutoffs
    }

    /// The best cutoffs with one of them scaled, if they then still rise.
    fn nudged(&self, index: usize, factor: f64) -> Option<Cutoffs> {
        let mut limits: Vec<_> = self.best.ranges().iter().map(|(_, lengths)| *lengths.end()).collect();
        limits.pop();
        let limit = limits.get_mut(index)?;
        *limit = ((f64::from(*limit) * factor) as u32).clamp(1, Cutoffs::UNBOUNDED - 1);
        limits.is_sorted_by(|a, b| a < b).then(|| Cutoffs::from_limits(Level::top_of(self.tuning.priorities), &limits))
    }

    /// First the number of unscheduled levels, then how steeply their shares grow, then each cutoff by itself.
    fn run(&mut self) -> Result<(), Error> {
        let priorities = usize::from(self.tuning.priorities);
        let splits = (2..=priorities).map(|levels| self.split(levels, 1.0));
        self.consider([self.best].into_iter().chain(splits).collect::<Vec<_>>())?;
        let levels = self.best.ranges().len();
        let steeper =
            [levels, priorities.min(levels + 1)].map(|levels| [2.0, 4.0].map(|growth| self.split(levels, growth)));
        self.consider(steeper.concat())?;
        for index in 0..priorities {
            self.consider([0.5, 2.0].map(|factor| self.nudged(index, factor)).into_iter().flatten())?;
        }
        Ok(())
    }

    fn check(&self, cutoffs: Cutoffs) -> Result<Vec<f64>, Error> {
        FRESH_SEEDS.par_iter().map(|seed| Ok(self.trial(cutoffs, *seed)?.0)).collect()
    }
}

impl Tuning<'_> {
    fn experiment(&self) -> Result<Experiment, Error> {
        let unsuited = |error: InputError| Error::Unsuited(error.to_string());
        if self.sizes.max() > homafab_proto::Config::LONGEST_MESSAGE.into() {
            return Err(Error::Unsuited(format!(
                "a message of {} bytes is past the limit of 64 MiB",
                self.sizes.max()
            )));
        }
        let topology = match self.topology {
            Some(path) => Network::read(&builtin::CATALOG, path).map_err(unsuited)?.filled,
            None => serde_json::json!({ "hosts": 16, "link": "10Gbit" }),
        };
        let lasting = |duration: Duration| {
            let file = serde_json::json!({
                "backend": "sim",
                "transports": ["homa"],
                "topology": topology,
                "priorities": self.priorities,
                "warmup": Span(duration / 4),
                "duration": Span(duration),
                "homa": { "unsched_bytes": self.unsched_bytes },
                "traffic": [{ "pattern": "all-to-all", "sizes": "given", "load": self.load }],
            });
            Experiment::parse_with_sizes(
                &builtin::CATALOG,
                &file.to_string(),
                std::slice::from_ref(self.sizes),
                Vec::new(),
            )
            .map_err(unsuited)
        };
        let unit = Duration::from_micros(4);
        let sample = lasting(unit)?;
        let units = (self.packets as f64 / sample.data_packets()).min(MAX_MESSAGES / sample.messages());
        let experiment = lasting(unit * units.clamp(1.0, 5e8) as u32)?;
        SimFactory.check(&experiment, SwitchKind::Embedded).map(|()| experiment)
    }

    /// Searches from the paper's rule, and checks the winner on fresh seeds. `on_trial` hears of each simulation.
    pub fn search(self, on_trial: &(dyn Fn() + Sync)) -> Result<Tuned, Error> {
        let (rule, experiment) = (Plan::compute(self.sizes, self.priorities, self.unsched_bytes), self.experiment()?);
        let mut search =
            Search { tuning: self, experiment, on_trial, scores: BTreeMap::new(), best: rule.cutoffs, messages: 0 };
        search.run()?;
        let rule_scores = search.check(rule.cutoffs)?;
        let winner_scores =
            if search.best == rule.cutoffs { rule_scores.clone() } else { search.check(search.best)? };
        let is_improved = beats(&winner_scores, &rule_scores);
        let gain = 1.0 - winner_scores.iter().sum::<f64>() / rule_scores.iter().sum::<f64>();
        Ok(Tuned {
            rule_cutoffs: rule.cutoffs,
            plan: if is_improved { Plan::evaluate(self.sizes, search.best, self.unsched_bytes) } else { rule },
            candidates: search.scores.len(),
            messages: search.messages,
            is_noisy: search.messages < FEW_MESSAGES,
            fresh_seeds: FRESH_SEEDS.into(),
            rule_scores,
            winner_scores,
            is_improved,
            gain: if is_improved { gain } else { 0.0 },
        })
    }
}

/// Chance alone passes this one time in 32.
fn beats(winner: &[f64], rule: &[f64]) -> bool {
    winner != rule && winner.iter().zip(rule).all(|(winner, rule)| winner <= rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_winner_that_loses_on_one_seed_or_only_ties_is_not_taken() {
        assert!(beats(&[1.0, 2.0], &[3.0, 2.0]));
        assert!(!beats(&[1.0, 2.1], &[3.0, 2.0]) && !beats(&[3.0, 2.0], &[3.0, 2.0]));
    }
}
