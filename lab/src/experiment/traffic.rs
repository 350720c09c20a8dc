//! The entries of the `traffic` key.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_topology::HostId;
use homafab_traces::Recording;
use homafab_workload::{Census, Distribution, Pacing, Pattern, Placement, Shape, Site, Traffic};
use serde_json::{Value, json};

use super::keys::{HOUR, PerSecond, Share, side_by_side};
use super::sizes::{LONGEST_TRANSFER, SizeFiles, Sizes};
use super::traffic_keys::TrafficKeys;
use crate::catalog::{Catalog, keys_of, schema_of};
use crate::yaml::{Node, Problem};

const MAX_NAME: usize = 64;
/// The longest `request` or `response`.
const LONGEST_REVERSE: ByteSize = ByteSize(64 << 20);
/// The most messages in one run. A record of each is kept until the results are written.
pub(super) const MAX_MESSAGES: u64 = 5_000_000;

const NOT_FOR_TRACES: [&str; 11] =
    ["sizes", "unit", "interpolate", "column", "request", "response", "load", "rate", "rounds", "start", "stop"];

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<TrafficKeys>);

/// How fast messages start, as the file says it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// The share of a receiver's link that Homa would fill.
    Load(f64),
    /// Messages per second, over all senders.
    Rate(f64),
    /// This many rounds, each starting when the last has finished.
    Rounds(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub pattern: Arc<dyn Pattern>,
    /// Its hosts, unless it has them all.
    pub hosts: Option<Arc<[HostId]>>,
    /// What its sizes are drawn from.
    pub sizes: Arc<Sizes>,
    /// Its trace, if it has one.
    pub recording: Option<Arc<Recording>>,
    pub max_size: Option<u64>,
    /// The sizes that reach the network, once those are capped and cut into chunks.
    pub message_sizes: Arc<Distribution>,
    /// What one round sends at most, if the pattern has no formula for that.
    pub census: Option<Census>,
    /// The size of the message that goes the other way: the request if the pattern pulls, or else the response.
    pub reverse: Option<u32>,
    pub pace: Pace,
    /// When it begins and ends, from the start of the measurement. Otherwise it runs throughout.
    pub start: Option<Duration>,
    pub stop: Option<Duration>,
}

impl Entry {
    /// The seconds in which its messages start, counted from the end of the warm-up.
    pub(crate) fn active(&self, warmup: Duration, duration: Duration) -> Range<f64> {
        let start = self.start.map_or(-warmup.as_secs_f64(), |start| start.as_secs_f64());
        start..self.stop.map_or(duration, |stop| stop.min(duration)).as_secs_f64()
    }

    /// The length of the message that goes the other way. Homa answers every request, if only with a byte.
    pub(crate) fn reverse_bytes(&self) -> u64 {
        self.reverse.unwrap_or(1).into()
    }

    /// Reads the entry at `index` of the list. Also returns its keys, with every default filled in.
    pub(super) fn resolve(
        catalog: &Catalog,
        given: &Node,
        index: usize,
        site: &mut Site,
        files: &mut SizeFiles<'_>,
    ) -> Result<(Self, Value), Problem> {
        let (pattern_name, kind) = catalog.patterns.named_by(given.require("pattern")?, "pattern")?;
        let (common_keys, own_keys) = (keys_of(&SCHEMA), keys_of(&kind.schema));
        given.allow_keys(&[&["pattern"][..], &own_keys, &common_keys].concat())?;
        let (mut keys, blame) = (given.only(&common_keys)?.to::<TrafficKeys>()?, |error| given.blame_setting(error));
        keys.place(site).map_err(blame)?;
        let (pattern, own) = (kind.build)(&given.only(&own_keys)?, site, &mut files.traces)?;
        if site.placement != Placement::Packed && !site.has_picked {
            return Err(blame(SettingError::at("placement", "it picks a count of hosts: give one, as in `hosts: 8`")));
        }
        let (shape, recording) = (pattern.shape(), files.traces.take_last());
        let sizes = if shape.pacing == Pacing::Trace {
            if let Some(extra) = NOT_FOR_TRACES.iter().find_map(|key| given.get(key)) {
                return Err(extra.problem(format!("{pattern_name} has its own sizes and times: remove this key")));
            }
            Arc::new(Sizes::unused(recording.as_deref()))
        } else {
            files.resolve(given, &mut keys, index, shape.parts.clamp(1, u16::MAX.into()) as u16)?
        };
        let max_size = keys.max_size.map(|size| within("max_size", size, ByteSize(1)..=LONGEST_TRANSFER));
        let max_size = max_size.transpose().map_err(blame)?.map(|size| size.0);
        let mut entry = Self {
            name: keys.name(index).map_err(blame)?,
            reverse: keys.reverse(pattern_name, shape).map_err(blame)?,
            hosts: site.assigned(),
            message_sizes: match max_size {
                Some(limit) => Arc::new(sizes.distribution.capped(limit)),
                None => Arc::clone(&sizes.distribution),
            },
            sizes,
            recording,
            max_size,
            census: None,
            pace: keys.pace(pattern_name, shape.pacing).map_err(blame)?,
            pattern: pattern.into(),
            start: keys.start.map(|start| start.0),
            stop: keys.stop.map(|stop| stop.0),
        };
        if shape.needs_census {
            entry.take_census(site).map_err(blame)?;
        }
        keys.check_times().map_err(blame)?;
        let filled = side_by_side([json!({ "name": entry.name, "pattern": pattern_name }), own, json!(keys)]);
        Ok((entry, filled))
    }

    /// Its part of a workload, at this pace.
    pub(super) fn at_pace(&self, pace: homafab_workload::Pace) -> Traffic {
        let mut traffic = Traffic::new(&self.name, self.pattern.clone(), self.sizes.distribution.clone(), pace);
        traffic.reverse = self.reverse;
        traffic.hosts = self.hosts.clone();
        traffic.max_size = self.max_size;
        traffic.message_sizes = self.message_sizes.clone();
        traffic
    }

    /// Counts one round at the largest size, so that the answer is the same for every seed.
    fn take_census(&mut self, site: &Site) -> Result<(), SettingError> {
        let mut round = self.at_pace(homafab_workload::Pace::Rounds(1));
        round.sizes = Arc::new(Distribution::fixed(round.sizes.max()));
        let census = Census::of(&round, site.servers(), MAX_MESSAGES).ok_or_else(|| {
            SettingError::new(format!(
                "it is past the limit of {MAX_MESSAGES} messages on the network, or {} operations: use fewer hosts, \
                 smaller sizes (see `max_size`), a larger `chunk`, or a part of a trace (see `duration`, \
                 `requests` and `ranks`)",
                Census::MAX_OPERATIONS
            ))
        })?;
        let is_exact = self.sizes.distribution.is_fixed();
        self.message_sizes =
            Arc::new(if is_exact { census.sizes.clone() } else { self.message_sizes.capped(census.sizes.max()) });
        self.census = Some(census);
        Ok(())
    }
}

impl TrafficKeys {
    /// Tells the site of this entry.
    fn place(&self, site: &mut Site) -> Result<(), SettingError> {
        site.placement = self.placement.unwrap_or_default();
        site.has_picked = false;
        site.has_rounds = self.rounds.is_some();
        let hosts = self.hosts.as_ref().map(|hosts| site.take("hosts", hosts)).transpose()?;
        if hosts.as_ref().is_some_and(|hosts| hosts.len() < 2) {
            return Err(SettingError::at("hosts", "traffic needs at least two hosts"));
        }
        site.assign(hosts);
        Ok(())
    }

    fn name(&mut self, index: usize) -> Result<String, SettingError> {
        let name = self.name.as_ref().map_or_else(|| format!("traffic{}", index + 1), |name| name.trim().into());
        if name.is_empty() || name.chars().count() > MAX_NAME || name.contains(char::is_control) {
            return Err(SettingError::at("name", format!("a name is 1 to {MAX_NAME} characters on one line")));
        }
        Ok(self.name.insert(name).clone())
    }

    fn reverse(&mut self, pattern: &str, shape: Shape) -> Result<Option<u32>, SettingError> {
        let (key, size) = match (shape.pulls, self.request, self.response) {
            (true, _, Some(_)) => {
                return Err(SettingError::at(
                    "response",
                    "the responses have `sizes` here: set `request` in its place",
                ));
            }
            (false, Some(_), _) => {
                return Err(SettingError::at(
                    "request",
                    format!("the requests of {pattern} have `sizes`: remove this key"),
                ));
            }
            (false, _, Some(_)) if shape.pacing == Pacing::Steps => {
                return Err(SettingError::at("response", format!("{pattern} has no responses: remove this key")));
            }
            (true, ..) => ("request", *self.request.get_or_insert(ByteSize(50))),
            (false, _, Some(response)) => ("response", response),
            (false, _, None) => return Ok(None),
        };
        Ok(Some(within(key, size, ByteSize(1)..=LONGEST_REVERSE)?.0 as u32))
    }

    fn pace(&self, pattern: &str, pacing: Pacing) -> Result<Pace, SettingError> {
        match (self.load, self.rate, self.rounds) {
            _ if pacing == Pacing::Trace => Ok(Pace::Rounds(1)),
            (None, None, Some(_)) if pacing == Pacing::Poisson => {
                Err(SettingError::at("rounds", format!("{pattern} has no rounds: use `load` or `rate`")))
            }
            (None, None, Some(rounds)) => within("rounds", rounds, 1..=1_000_000).map(Pace::Rounds),
            _ if pacing == Pacing::Steps => Err(SettingError::new(format!(
                "{pattern} runs in steps: give their number as `rounds`, and no `load` or `rate`"
            ))),
            (Some(Share(0.0)), None, None) => Err(SettingError::at("load", "it must be above 0")),
            (Some(Share(load)), None, None) => Ok(Pace::Load(load)),
            (None, Some(PerSecond(rate)), None) => Ok(Pace::Rate(rate)),
            _ => Err(SettingError::new("give exactly one of `load`, `rate` and `rounds`")),
        }
    }

    fn check_times(&self) -> Result<(), SettingError> {
        let earliest_stop = Span(self.start.unwrap_or_default().0 + Duration::from_micros(1));
        for (key, time, least) in [("start", self.start, Span::default()), ("stop", self.stop, earliest_stop)] {
            let Some(time) = time else { continue };
            if self.rounds.is_some() {
                return Err(SettingError::at(key, "rounds run back to back from the start: remove this key"));
            }
            within(key, time, least..=HOUR)?;
        }
        Ok(())
    }
}
