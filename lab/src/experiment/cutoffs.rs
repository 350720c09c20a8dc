//! The priority cutoffs that an experiment starts with.

use std::time::Duration;

use homafab_base::Cutoffs;
use homafab_controller::{Plan, ReadOptions, Reading, Rule};
use homafab_workload::Distribution;

use super::Experiment;

/// Reads `controller.cutoffs`: those that suit a preset, or eight numbers as Linux's `unsched_cutoffs` has them.
pub(super) fn parse(text: &str, priorities: u8, unsched_bytes: u32, rule: Rule) -> Result<Cutoffs, String> {
    let text = text.trim().to_lowercase();
    if matches!(text.as_bytes(), [b'w', b'1'..=b'5']) {
        let sizes = Reading::open(&text, "".as_ref(), &ReadOptions::default()).map_err(|error| error.to_string())?;
        return Ok(rule.plan(&sizes.distribution, priorities, unsched_bytes).cutoffs);
    }
    let numbers: Option<Vec<u32>> =
        text.split([' ', ',']).filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect();
    let cutoffs = numbers.and_then(|numbers| numbers.try_into().ok()).map(Cutoffs);
    cutoffs
        .filter(|cutoffs| cutoffs.0[priorities.into()..].iter().all(|cutoff| *cutoff == 0))
        .ok_or_else(|| "it must be w1 to w5, or eight numbers from level 0 up, with 0 for each level not in use".into())
}

impl Experiment {
    /// The cutoffs for every message of the experiment, requests and responses alike, of which `unsched_bytes` go
    /// without a grant. The default is Homa's setting.
    pub(crate) fn plan(&self, unsched_bytes: Option<u32>, rule: Rule) -> Plan {
        let unsched_bytes = unsched_bytes.unwrap_or(self.unsched_bytes);
        let reverse: Vec<_> = self.traffic.iter().map(|entry| Distribution::fixed(entry.reverse_bytes())).collect();
        let parts = self.traffic.iter().zip(&reverse).flat_map(|(entry, reverse)| {
            let active = entry.active(Duration::ZERO, self.duration);
            // The closed loop is not told of traffic that starts later.
            let seconds =
                if self.watch_interval.is_some() { f64::from(active.start == 0.0) } else { active.end - active.start };
            let messages = entry.message_rate(&self.network) * seconds;
            [(&*entry.message_sizes, messages), (reverse, messages)]
        });
        let sizes = Distribution::mixture(parts).unwrap_or_else(|| Distribution::fixed(1));
        match self.cutoffs {
            Some(cutoffs) => Plan::evaluate(&sizes, cutoffs, unsched_bytes),
            None => rule.plan(&sizes, self.path.priorities, unsched_bytes),
        }
    }
}
