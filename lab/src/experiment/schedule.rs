//! The `traffic` key as a whole, and the times that follow from it: `duration`, `warmup` and `timeout`.

use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_workload::{Servers, Site};
use serde_json::Value;

use super::keys::{HOUR, RootKeys};
use super::network::Network;
use super::sizes::SizeFiles;
use super::traffic::{Entry, MAX_MESSAGES, Pace};
use crate::catalog::Catalog;
use crate::yaml::{Node, Problem};

const MAX_ENTRIES: usize = 32;
const SHORTEST: Span = Span(Duration::from_micros(1));

pub(super) struct Schedule {
    pub traffic: Vec<Entry>,
    /// The entries' keys, with every default filled in.
    pub filled_traffic: Vec<Value>,
    pub duration: Duration,
    pub warmup: Duration,
    pub timeout: Duration,
}

impl Schedule {
    pub(super) fn resolve(
        catalog: &Catalog,
        root: &Node,
        keys: &mut RootKeys,
        network: &Network,
        files: &mut SizeFiles<'_>,
    ) -> Result<Self, Problem> {
        let list = root.require("traffic")?;
        let mut site = Site::new(network.hosts(), Servers::of(&network.graph), keys.seed.unwrap_or(1));
        site.duration = keys.duration.map(|duration| duration.0);
        let (traffic, filled_traffic) = entries(catalog, list, &mut site, files)?;
        let Times { duration, warmup, timeout } =
            keys.times(network, &traffic).map_err(|error| root.blame_setting(error))?;
        if let Some((late, _)) = list.items()?.iter().zip(&traffic).find(|(_, entry)| entry.start >= Some(duration)) {
            return Err(late.problem(format!("`start` is not within the duration of {}", Span(duration))));
        }
        let messages: f64 = traffic.iter().map(|entry| entry.messages(network, warmup, duration)).sum();
        if messages > MAX_MESSAGES as f64 {
            let fix = "shorten `duration`, or lower the load";
            return Err(
                list.problem(format!("there are {messages:.0} messages, and the limit is {MAX_MESSAGES}: {fix}"))
            );
        }
        Ok(Self { traffic, filled_traffic, duration, warmup, timeout })
    }
}

/// The entries, and their keys with every default filled in.
fn entries(
    catalog: &Catalog,
    list: &Node,
    site: &mut Site,
    files: &mut SizeFiles<'_>,
) -> Result<(Vec<Entry>, Vec<Value>), Problem> {
    if !(1..=MAX_ENTRIES).contains(&list.items()?.len()) {
        return Err(list.problem(format!("there must be 1 to {MAX_ENTRIES} entries")));
    }
    let (mut entries, mut filled) = (Vec::<Entry>::new(), Vec::new());
    for (index, given) in list.items()?.iter().enumerate() {
        let (entry, keys) = Entry::resolve(catalog, given, index, site, files)?;
        if entries.iter().any(|other| other.name == entry.name) {
            return Err(given.problem(format!("two entries are named {:?}: rename one", entry.name)));
        }
        entries.push(entry);
        filled.push(keys);
    }
    Ok((entries, filled))
}

struct Times {
    duration: Duration,
    warmup: Duration,
    timeout: Duration,
}

fn whole_millis(duration: Duration) -> Duration {
    Duration::from_millis(duration.as_nanos().div_ceil(1_000_000) as u64)
}

impl RootKeys {
    fn times(&mut self, network: &Network, traffic: &[Entry]) -> Result<Times, SettingError> {
        let rounds_take = |entry: &Entry| match entry.pace {
            Pace::Rounds(rounds) => Some(entry.round_time(network).saturating_mul(rounds)),
            Pace::Load(_) | Pace::Rate(_) => None,
        };
        let rounds = traffic.iter().filter_map(rounds_take).max();
        if rounds.is_some_and(|time| time > HOUR.0) {
            return Err(SettingError::at(
                "traffic",
                "the rounds or the trace would take more than the limit of an hour: ask for less",
            ));
        }
        let usual = rounds.map_or(Duration::from_secs(5), |time| whole_millis(time.max(SHORTEST.0)));
        let duration = within("duration", *self.duration.get_or_insert(Span(usual)), SHORTEST..=HOUR)?.0;

        let usual = if rounds.is_some() { Duration::ZERO } else { duration / 10 };
        let warmup = within("warmup", *self.warmup.get_or_insert(Span(usual)), Span::default()..=HOUR)?.0;

        let longest_burst = traffic.iter().map(|entry| entry.longest_burst(network)).max().unwrap_or_default();
        let usual = whole_millis(longest_burst.saturating_mul(4)).max(duration).clamp(Duration::from_secs(2), HOUR.0);
        let timeout = within("timeout", *self.timeout.get_or_insert(Span(usual)), SHORTEST..=HOUR)?.0;
        Ok(Times { duration, warmup, timeout })
    }
}
