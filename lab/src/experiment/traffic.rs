//! The entries of the `traffic` key.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_workload::{Pacing, Pattern, Shape};
use serde_json::{Value, json};

use super::keys::{HOUR, PerSecond, Share, side_by_side};
use super::sizes::{LONGEST_MESSAGE, SizeFiles, Sizes};
use super::traffic_keys::TrafficKeys;
use crate::catalog::{Catalog, keys_of, schema_of};
use crate::yaml::{Node, Problem};

const MAX_NAME: usize = 64;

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
    pub sizes: Arc<Sizes>,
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
        hosts: u32,
        files: &mut SizeFiles<'_>,
    ) -> Result<(Self, Value), Problem> {
        let (pattern_name, kind) = catalog.patterns.named_by(given.require("pattern")?, "pattern")?;
        let (common_keys, own_keys) = (keys_of(&SCHEMA), keys_of(&kind.schema));
        given.allow_keys(&[&["pattern"][..], &own_keys, &common_keys].concat())?;
        let (pattern, own) = (kind.build)(&given.only(&own_keys)?, hosts)?;
        let (mut keys, shape) = (given.only(&common_keys)?.to::<TrafficKeys>()?, pattern.shape());
        let blame = |error| given.blame_setting(error);
        let entry = Self {
            name: keys.name(index).map_err(blame)?,
            reverse: keys.reverse(pattern_name, shape).map_err(blame)?,
            sizes: files.resolve(given, &mut keys, index, shape.parts.clamp(1, u16::MAX.into()) as u16)?,
            pace: keys.pace(pattern_name, shape.pacing).map_err(blame)?,
            pattern: pattern.into(),
            start: keys.start.map(|start| start.0),
            stop: keys.stop.map(|stop| stop.0),
        };
        keys.check_times().map_err(blame)?;
        let filled = side_by_side([json!({ "name": entry.name, "pattern": pattern_name }), own, json!(keys)]);
        Ok((entry, filled))
    }
}

impl TrafficKeys {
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
        Ok(Some(within(key, size, ByteSize(1)..=LONGEST_MESSAGE)?.0 as u32))
    }

    fn pace(&self, pattern: &str, pacing: Pacing) -> Result<Pace, SettingError> {
        match (self.load, self.rate, self.rounds) {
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
