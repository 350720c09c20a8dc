//! The entries of the `traffic` key.

use std::ops::Range;
use std::time::Duration;

use homafab_base::ByteSize;
use homafab_base::units::Span;
use serde::{Serialize, Serializer};
use serde_saphyr::Spanned;

use super::file::{self, Problem};
use super::resolve::HOUR;
use super::scalar::{Scalar, fraction, integer, keyword, optional, quantity};
use super::sizes::{self, MESSAGE_SIZES, Sizes, Source};
use super::{HostId, keywords};

const MAX_NAME: usize = 64;
/// How many hosts a GPU fetches from in one step, unless the file says.
const KV_HOLDERS: u16 = 4;

keywords! {
    pub(crate) enum Pattern {
        /// All other hosts send to one at the same instant.
        Incast = "incast",
        /// One host calls all the others at once, and they answer with the sizes.
        Gather = "gather",
        /// All other hosts send to one, in a Poisson process.
        FanIn = "fan-in",
        /// Every host sends to every other, in a Poisson process.
        AllToAll = "all-to-all",
        /// In each step, every GPU computes and then fetches blocks from a few other hosts.
        KvCache = "kv-cache",
        /// In each step, every GPU computes, tells the first, and waits until that has heard from all.
        Barrier = "barrier",
        /// In each step, every GPU computes, and then a buffer goes twice round their ring in chunks.
        AllReduce = "all-reduce",
        /// In each step, every GPU sends tokens to every other, and gets them back once they are computed.
        Moe = "moe",
    }
}

impl Pattern {
    pub(crate) fn is_synchronised(self) -> bool {
        matches!(self, Self::Incast | Self::Gather)
    }

    /// Whether its hosts are GPUs that work in steps.
    pub(crate) fn is_job(self) -> bool {
        matches!(self, Self::KvCache | Self::Barrier | Self::AllReduce | Self::Moe)
    }

    /// Whether the sizes are those of responses.
    pub(crate) fn pulls(self) -> bool {
        matches!(self, Self::Gather | Self::KvCache)
    }
}

/// How fast messages start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Pace {
    /// The share of a receiver's link that Homa would fill.
    Load(f64),
    /// Messages per second, over all senders.
    #[serde(serialize_with = "per_second")]
    Rate(f64),
    /// This many rounds, each starting when the last has finished.
    Rounds(u32),
}

fn per_second<S: Serializer>(rate: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{rate}/s"))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Traffic {
    pub name: String,
    pub pattern: Pattern,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<HostId>,
    /// The one sender, in place of a fan-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<HostId>,
    /// How many hosts send to each receiver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fan_in: Option<u16>,
    /// How many hosts a job runs on, and how long each computes in a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute: Option<Span>,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// The size of the calls, where the sizes are the responses'.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<ByteSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ByteSize>,
    #[serde(flatten)]
    pub pace: Pace,
    /// When it begins and ends, from the start of the measurement. Otherwise it runs throughout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Span>,
}

impl Traffic {
    /// The seconds in which its messages start, counted from the end of the warm-up.
    pub(crate) fn active(&self, warmup: Duration, duration: Duration) -> Range<f64> {
        let start = self.start.map_or(-warmup.as_secs_f64(), |start| start.0.as_secs_f64());
        start..self.stop.map_or(duration, |stop| stop.0.min(duration)).as_secs_f64()
    }

    /// The lengths of the request and of the response, when the distribution gives `size`.
    pub(crate) fn lengths(&self, size: u64) -> (u32, Option<u32>) {
        match self.request {
            Some(request) => (request.0 as u32, Some(size as u32)),
            None => (size as u32, self.response.map(|response| response.0 as u32)),
        }
    }

    /// The length of the message that goes the other way. Homa answers every request, if only with a byte.
    pub(crate) fn reverse_bytes(&self) -> u64 {
        self.request.or(self.response).map_or(1, |size| size.0)
    }
}

pub(super) fn resolve(
    file: &Spanned<file::Traffic>,
    number: usize,
    hosts: u16,
    source: Source<'_>,
) -> Result<Traffic, Problem> {
    let given = &file.value;
    let pattern = keyword(&given.pattern, "pattern", Pattern::WORDS)?;
    let refuse = |scalar: &Option<Scalar>, why: &str| scalar.as_ref().map_or(Ok(()), |s| Err(Problem::at(s, why)));
    let size = |scalar, key| optional(scalar, |s| quantity(s, key, MESSAGE_SIZES));
    let to = if pattern == Pattern::AllToAll || pattern.is_job() {
        refuse(&given.to, &format!("{pattern} has no one receiver: remove `to`")).map(|()| None)?
    } else {
        optional(&given.to, |s| host(s, hosts))?.or(Some(HostId(0)))
    };
    let fan_in = optional(&given.fan_in, |s| integer(s, "fan_in", 1..=hosts - 1))?;
    let from = optional(&given.from, |s| host(s, hosts))?;
    if from.is_some() && (to.is_none() || from == to || fan_in.is_some_and(|fan_in| fan_in > 1)) {
        refuse(&given.from, "`from` is the one host that sends to `to`: it needs a different `to`, and no `fan_in`")?;
    }
    let fan_in = match pattern {
        _ if from.is_some() => Some(1),
        Pattern::KvCache => fan_in.or(Some(KV_HOLDERS.min(hosts - 1))),
        _ if to.is_some() => fan_in.or(Some(hosts - 1)),
        _ => refuse(&given.fan_in, &format!("{pattern} has no fan-in: remove this key")).map(|()| None)?,
    };
    let (gpus, compute) = if pattern.is_job() {
        let least = if pattern == Pattern::KvCache { 1 } else { 2 };
        let compute = optional(&given.compute, |s| quantity(s, "compute", Span::default()..=HOUR))?;
        let compute = compute.ok_or_else(|| Problem::at(file, format!("{pattern} needs `compute`, as in 1ms")))?;
        (optional(&given.gpus, |s| integer(s, "gpus", least..=hosts))?.or(Some(hosts)), Some(compute))
    } else {
        let why = "only kv-cache, barrier, all-reduce and moe take this key";
        refuse(&given.gpus.clone().or(given.compute.clone()), why).map(|()| (None, None))?
    };
    if pattern.is_job() && !pattern.pulls() {
        refuse(&given.response, &format!("{pattern} has no responses: remove this key"))?;
    }
    let request = if pattern.pulls() {
        refuse(&given.response, "here the responses have `sizes`: set `request` in place of `response`")?;
        size(&given.request, "request")?.or(Some(ByteSize(50)))
    } else {
        refuse(&given.request, "only gather and kv-cache take `request`: here the requests have `sizes`")
            .map(|()| None)?
    };
    if given.rounds.is_some() {
        refuse(&given.start.clone().or(given.stop.clone()), "rounds run back to back from the start: remove this key")?;
    }
    let start = optional(&given.start, |s| quantity(s, "start", Span::default()..=HOUR))?;
    let earliest_stop = Span(start.unwrap_or_default().0 + Duration::from_micros(1));
    Ok(Traffic {
        name: optional(&given.name, name)?.unwrap_or_else(|| format!("traffic{number}")),
        pattern,
        to,
        from,
        fan_in,
        gpus,
        compute,
        sizes: sizes::resolve(file, number - 1, gpus.filter(|_| pattern == Pattern::AllReduce).unwrap_or(1), source)?,
        request,
        response: size(&given.response, "response")?,
        pace: pace(file, pattern)?,
        start,
        stop: optional(&given.stop, |s| quantity(s, "stop", earliest_stop..=HOUR))?,
    })
}

fn name(scalar: &Scalar) -> Result<String, Problem> {
    let name = scalar.value.trim();
    if name.is_empty() || name.chars().count() > MAX_NAME || name.contains(char::is_control) {
        return Err(Problem::at(scalar, format!("a name is 1 to {MAX_NAME} characters on one line")));
    }
    Ok(name.into())
}

fn host(scalar: &Scalar, hosts: u16) -> Result<HostId, Problem> {
    let number = scalar.value.trim().strip_prefix(['h', 'H']).and_then(|number| number.parse::<u16>().ok());
    number.filter(|number| (1..=hosts).contains(number)).map(|number| HostId(number - 1)).ok_or_else(|| {
        Problem::at(scalar, format!("there is no host {:?}: the hosts are h1 to h{hosts}", scalar.value))
    })
}

fn pace(file: &Spanned<file::Traffic>, pattern: Pattern) -> Result<Pace, Problem> {
    match (&file.value.load, &file.value.rate, &file.value.rounds) {
        (Some(_), ..) | (_, Some(_), _) | (.., None) if pattern.is_job() => Err(Problem::at(
            file,
            format!("{pattern} runs in steps: give their number as `rounds`, and no `load` or `rate`"),
        )),
        (Some(load), None, None) => match fraction(load, "load")? {
            0.0 => Err(Problem::at(load, "`load` must be above 0")),
            load => Ok(Pace::Load(load)),
        },
        (None, Some(rate), None) => {
            let text = rate.value.to_lowercase().replace([' ', '_'], "");
            let number = text.strip_suffix("/s").unwrap_or(&text).parse::<f64>().ok();
            number.filter(|number| number.is_finite() && *number > 0.0).map(Pace::Rate).ok_or_else(|| {
                Problem::at(rate, format!("`rate` is messages per second, as in 400/s, not {}", rate.value))
            })
        }
        (None, None, Some(rounds)) if pattern.is_synchronised() || pattern.is_job() => {
            integer(rounds, "rounds", 1..=1_000_000).map(Pace::Rounds)
        }
        (None, None, Some(rounds)) => {
            Err(Problem::at(rounds, format!("{pattern} has no rounds: use `load` or `rate`")))
        }
        _ => Err(Problem::at(file, "give exactly one of `load`, `rate` and `rounds`")),
    }
}
