//! When each rank of a job computed and when it waited, at a resolution that suits a picture.

use std::collections::BTreeMap;

use homafab_base::Time;
use homafab_topology::HostId;
use homafab_workload::{Computing, EntryLog, Record};
use serde::{Deserialize, Serialize};

const INTERVALS: usize = 120;
/// A larger job is shown by this many of its ranks, evenly spread, and by the last to finish.
const MAX_RANKS: usize = 64;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Timeline {
    /// The first starts with the measurement.
    pub interval_us: f64,
    /// How many ranks computed, whether or not they are listed.
    pub all_ranks: usize,
    pub ranks: Vec<RankTimeline>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct RankTimeline {
    pub host: HostId,
    /// A digit for each interval until the rank had finished: 0 if it only waited, and up to 9 if it only computed.
    pub computing: String,
}

/// `spans` and `end` count intervals.
fn digits(spans: impl Iterator<Item = [f64; 2]>, end: f64) -> String {
    let mut shares = vec![0.0; (end.ceil() as usize).min(INTERVALS)];
    for [start, end] in spans {
        for (number, share) in shares.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
            *share += end.min(number as f64 + 1.0) - start.max(number as f64);
        }
    }
    shares.iter().map(|share: &f64| char::from(b'0' + (9.0 * share.min(1.0)).round() as u8)).collect()
}

impl Timeline {
    /// `records` are the entry's. `None` if no rank computed.
    pub(crate) fn of<'a>(log: &EntryLog, records: impl Iterator<Item = &'a Record>, origin: Time) -> Option<Self> {
        let mut ranks: BTreeMap<HostId, (Vec<&Computing>, Time)> = BTreeMap::new();
        for span in &log.computing {
            let (spans, end) = ranks.entry(span.host).or_default();
            spans.push(span);
            *end = span.end.max(*end);
        }
        let mut end = ranks.values().map(|(_, end)| *end).max()?;
        // A log that is full says nothing of the time after its last span, which would look like waiting.
        if log.computing.len() < EntryLog::MAX_COMPUTING {
            for record in records {
                for host in [record.client, record.server] {
                    if let Some((_, own_end)) = ranks.get_mut(&host) {
                        *own_end = record.end.max(*own_end);
                        end = end.max(record.end);
                    }
                }
            }
        }
        let interval = (end.max(origin) - origin).as_secs_f64() / INTERVALS as f64;
        let place = |time: Time| (time.max(origin) - origin).as_secs_f64() / interval;
        let (step, last) = (ranks.len().div_ceil(MAX_RANKS), ranks.iter().max_by_key(|(_, (_, end))| *end)?.0);
        let shown = ranks.iter().enumerate().filter(|(number, (host, _))| number % step == 0 || *host == last);
        let shown = shown.map(|(_, (host, (spans, end)))| RankTimeline {
            host: *host,
            computing: digits(spans.iter().map(|span| [place(span.start), place(span.end)]), place(*end)),
        });
        (interval > 0.0).then(|| Self { interval_us: interval * 1e6, all_ranks: ranks.len(), ranks: shown.collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digit_is_the_share_of_its_interval_in_which_the_rank_computed() {
        assert_eq!(digits([[0.0, 1.0], [2.0 / 3.0, 1.0], [2.0 + 1.0 / 3.0, 4.0]].into_iter(), 5.5), "906900");
    }
}
