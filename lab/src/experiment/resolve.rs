//! Checks the file's values against each other, and fills in the defaults.

use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{ByteSize, Cutoffs, Faults};
use homafab_controller::{Plan, ReadOptions, Reading};
use homafab_proto::Config;
use serde_saphyr::Spanned;

use super::file::{self, Problem};
use super::scalar::{Scalar, flag, fraction, integer, keyword, optional, quantity};
use super::sizes::Source;
use super::{
    ControllerSettings, Experiment, HomaSettings, Mode, Pace, Topology, Traffic, Transport, rivals, topology, traffic,
};
use crate::{BackendKind, model};

pub(super) const HOUR: Span = Span(Duration::from_secs(3_600));
const MAX_ENTRIES: usize = 32;
/// The most messages in one run. Each is kept until the results are written.
const MAX_MESSAGES: f64 = 5e6;
/// What a live host and the live switch add to each crossing, which the windows must cover.
const LIVE_DELAY: Duration = Duration::from_micros(100);

pub(super) fn backend(file: &file::Root) -> Result<Option<BackendKind>, Problem> {
    optional(&file.backend, |s| keyword(s, "backend", BackendKind::WORDS))
}

pub(super) fn resolve(
    file: file::Root,
    sizes: Source<'_>,
    backend: Option<BackendKind>,
) -> Result<Experiment, Problem> {
    let (topology, is_live) = (topology::resolve(&file.topology)?, backend != Some(BackendKind::Sim));
    let round_trip = model::round_trip(&topology) + if is_live { 2 * LIVE_DELAY } else { Duration::ZERO };
    let homa = homa(&file.homa.unwrap_or_default(), &Config::for_path(topology.link, round_trip))?;
    let priorities = optional(&file.priorities, |s| integer(s, "priorities", 1..=8))?.unwrap_or(8);
    let traffic = entries(&file.traffic, topology.hosts(), sizes)?;
    let span = |scalar, key, least| optional(scalar, |s| quantity(s, key, Span(least)..=HOUR));

    let rounds = traffic.iter().filter_map(|entry| match entry.pace {
        Pace::Rounds(rounds) => Some(model::round_time(&topology, entry).saturating_mul(rounds)),
        _ => None,
    });
    let rounds = rounds.max();
    if rounds.is_some_and(|time| time > HOUR.0) {
        return Err(Problem::at(&file.traffic, "the rounds would take more than the limit of an hour: ask for fewer"));
    }
    let duration = span(&file.duration, "duration", Duration::from_micros(1))?;
    let duration = duration.unwrap_or(Span(rounds.map_or(Duration::from_secs(5), whole_millis)));
    if let Some((late, _)) = file.traffic.value.iter().zip(&traffic).find(|(_, entry)| entry.start >= Some(duration)) {
        return Err(Problem::at(late, format!("`start` is not within the duration of {duration}")));
    }
    let usual_warmup = if rounds.is_some() { Duration::ZERO } else { duration.0 / 10 };
    let warmup = span(&file.warmup, "warmup", Duration::ZERO)?.unwrap_or(Span(usual_warmup));
    let longest_burst = traffic.iter().map(|entry| model::longest_burst(&topology, entry)).max().unwrap_or_default();
    let usual_timeout =
        whole_millis(longest_burst.saturating_mul(4)).max(duration.0).clamp(Duration::from_secs(2), HOUR.0);

    let messages: f64 = traffic.iter().map(|entry| model::messages(&topology, entry, warmup.0, duration.0)).sum();
    if messages > MAX_MESSAGES {
        let fix = "shorten `duration`, or lower the load";
        return Err(Problem::at(
            &file.traffic,
            format!("this is {messages:.0} messages, and the limit is {MAX_MESSAGES}: {fix}"),
        ));
    }

    let has_ecn_threshold = file.topology.value.ecn_threshold.is_some();
    let path = rivals::Path { topology: &topology, round_trip, is_live, has_ecn_threshold };
    Ok(Experiment {
        topology,
        priorities,
        transports: transports(file.transports.as_ref(), &topology, is_live)?,
        duration,
        warmup,
        timeout: span(&file.timeout, "timeout", Duration::from_micros(1))?.unwrap_or(Span(usual_timeout)),
        seed: optional(&file.seed, |s| integer(s, "seed", 0..=u64::MAX))?.unwrap_or(1),
        faults: faults(&file.faults.unwrap_or_default())?,
        homa,
        tcp: path.tcp(&file.tcp.unwrap_or_default())?,
        roce: path.roce(&file.roce.unwrap_or_default())?,
        controller: controller(&file.controller.unwrap_or_default(), is_live, priorities, &homa)?,
        traffic,
        round_trip,
        is_live,
    })
}

fn whole_millis(duration: Duration) -> Duration {
    Duration::from_millis(duration.as_nanos().div_ceil(1_000_000) as u64)
}

fn entries(
    list: &Spanned<Vec<Spanned<file::Traffic>>>,
    hosts: u16,
    sizes: Source<'_>,
) -> Result<Vec<Traffic>, Problem> {
    if !(1..=MAX_ENTRIES).contains(&list.value.len()) {
        return Err(Problem::at(list, format!("`traffic` needs 1 to {MAX_ENTRIES} entries")));
    }
    let mut entries: Vec<Traffic> = Vec::new();
    for given in &list.value {
        let entry = traffic::resolve(given, entries.len() + 1, hosts, sizes)?;
        if entries.iter().any(|other| other.name == entry.name) {
            return Err(Problem::at(given, format!("two entries are named {:?}: rename one", entry.name)));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn transports(
    list: Option<&Spanned<Vec<Scalar>>>,
    topology: &Topology,
    is_live: bool,
) -> Result<Vec<Transport>, Problem> {
    let Some(list) = list else {
        return Ok(vec![
            Transport::Homa,
            Transport::Tcp,
            if is_live { Transport::TcpBbr } else { Transport::Dctcp },
            Transport::TcpPrio,
        ]);
    };
    let mut transports = Vec::new();
    for given in &list.value {
        match keyword(given, "transport", Transport::WORDS)? {
            twice if transports.contains(&twice) => return Err(Problem::at(given, format!("{twice} is listed twice"))),
            Transport::RoceV1 if topology.hosts() > topology.hosts_per_switch() => {
                return Err(Problem::at(
                    given,
                    "roce-v1 has no IP header, so it cannot cross a routed fabric: use roce, or a star",
                ));
            }
            transport => transports.push(transport),
        }
    }
    if transports.is_empty() {
        Err(Problem::at(list, "`transports` is empty: name at least one"))
    } else {
        Ok(transports)
    }
}

fn faults(given: &file::Faults) -> Result<Faults, Problem> {
    let chance = |scalar, key| optional(scalar, |s| fraction(s, key)).map(Option::unwrap_or_default);
    Ok(Faults {
        loss: chance(&given.loss, "loss")?,
        duplicate: chance(&given.duplicate, "duplicate")?,
        reorder: chance(&given.reorder, "reorder")?,
    })
}

fn homa(given: &file::Homa, usual: &Config) -> Result<HomaSettings, Problem> {
    let bytes = |scalar, key, least, usual: u32| {
        let given = optional(scalar, |s| quantity(s, key, ByteSize(least)..=ByteSize(1 << 30)));
        given.map(|given| given.unwrap_or(ByteSize(usual.into())))
    };
    let (ecn, trim) = (optional(&given.ecn, flag)?.unwrap_or(true), optional(&given.trim, flag)?.unwrap_or(true));
    let resend_after =
        optional(&given.resend_after, |s| quantity(s, "resend_after", Span(Duration::from_micros(1))..=HOUR))?;
    Ok(HomaSettings {
        unsched_bytes: bytes(&given.unsched_bytes, "unsched_bytes", 1, usual.unsched_bytes)?,
        overcommit: optional(&given.overcommit, |s| integer(s, "overcommit", 1..=64))?.unwrap_or(usual.overcommit),
        max_incoming: bytes(&given.max_incoming, "max_incoming", model::MTU, usual.max_incoming)?,
        ecn,
        trim,
        // So that those two alone can ask for plain Homa.
        incast_control: optional(&given.incast_control, flag)?.unwrap_or(ecn || trim),
        resend_after: resend_after.unwrap_or(Span(usual.resend_after.min(HOUR.0))),
    })
}

fn controller(
    given: &file::Controller,
    is_live: bool,
    priorities: u8,
    homa: &HomaSettings,
) -> Result<ControllerSettings, Problem> {
    let least = Span(if is_live { Duration::from_millis(10) } else { Duration::from_micros(100) });
    Ok(ControllerSettings {
        mode: optional(&given.mode, |s| keyword(s, "mode", Mode::WORDS))?.unwrap_or(Mode::Static),
        interval: optional(&given.interval, |s| quantity(s, "interval", least..=HOUR))?
            .unwrap_or(Span(Duration::from_secs(1))),
        cutoffs: optional(&given.cutoffs, |s| cutoffs(s, priorities, homa.unsched_bytes.0 as u32))?,
        spray: optional(&given.spray, flag)?.unwrap_or(true),
    })
}

/// Those that suit a preset, or eight numbers as Linux's `unsched_cutoffs` has them.
fn cutoffs(given: &Scalar, priorities: u8, unsched_bytes: u32) -> Result<Cutoffs, Problem> {
    let text = given.value.trim().to_lowercase();
    if matches!(text.as_bytes(), [b'w', b'1'..=b'5']) {
        let sizes = Reading::open(&text, "".as_ref(), &ReadOptions::default());
        let sizes = sizes.map_err(|error| Problem::at(given, error.to_string()))?;
        return Ok(Plan::compute(&sizes.distribution, priorities, unsched_bytes).cutoffs);
    }
    let numbers: Option<Vec<u32>> =
        text.split([' ', ',']).filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect();
    let cutoffs = numbers.and_then(|numbers| numbers.try_into().ok()).map(Cutoffs);
    cutoffs.filter(|cutoffs| cutoffs.0[priorities.into()..].iter().all(|cutoff| *cutoff == 0)).ok_or_else(|| {
        Problem::at(given, "`cutoffs` is w1 to w5, or eight numbers from level 0 up, with 0 for each level not in use")
    })
}
