//! Flattens a table whose key is one word into disjoint intervals of keys, each with its record.
//!
//! An exact value, a prefix and a range are all intervals, so one index serves every match kind, and priorities are
//! settled before any packet comes:
//!
//! ```text
//! entries    10.0.0.0/8 -> A, 10.1.0.0/16 -> B
//! intervals  | default | A        | B        | A        | default |
//!            0         10.0.0.0   10.1.0.0   10.2.0.0   11.0.0.0
//! ```

use std::collections::BinaryHeap;

use homafab_p4runtime::value::mask;

use crate::pipeline::state::{Entries, Pattern};

/// Larger tables are not indexed, since a packet waits while that is done.
const MAX_ENTRIES: usize = 1 << 15;
/// An entry whose wildcard is above bits that count is many intervals. This many more than the entries are allowed.
const MAX_EXTRA_SPANS: usize = 1 << 13;
/// Direct indexing may take four records for each interval, and this many more.
const MAX_EXTRA_RECORDS: usize = 256;
/// Past this many intervals, a binary search is slower than one probe of a hash table.
const MAX_SEARCHED_FOR_HASH: usize = 1 << 10;

/// How the record for a masked key is found.
pub(super) enum Method {
    /// There is only one.
    Uniform,
    /// Its number is `min((key - base) >> shift, last)`. A key below `base` wraps around, and gets the last.
    Direct { base: u64, shift: u32, last: usize },
    /// It is the last whose bound is below the key, or else the first. The bounds are padded to a power of two.
    Search { bounds: Box<[u64]> },
}

pub(super) struct Index {
    /// The bits of the key that any entry looks at.
    pub mask: u64,
    pub records: Box<[u64]>,
    pub method: Method,
}

/// Keys that one entry matches.
struct Span {
    first: u64,
    last: u64,
    pattern: usize,
}

/// From this key up to the next interval's.
struct Interval<'a> {
    first: u64,
    record: &'a [u64],
}

/// The low bits.
fn ones(count: usize) -> u64 {
    mask(count as u32) as u64
}

/// `None` if the entries would make too many, or if one has a range above other bits that count.
fn spans(patterns: &[Pattern<'_>], used: u64) -> Option<Vec<Span>> {
    let mut spans = Vec::new();
    for (number, pattern) in patterns.iter().enumerate() {
        // The bits from `top` up are the same throughout one span.
        let (last, top) = match pattern.ranges {
            [] => {
                let top = pattern.care.trailing_zeros() as usize;
                (pattern.low | ones(top), top)
            }
            [range] if pattern.care & ones(range.at) == 0 => {
                (pattern.low & pattern.care | pattern.high | ones(range.at), range.at + range.width as usize)
            }
            _ => return None,
        };
        let wild = used & !pattern.care & !ones(top);
        if spans.len() as u128 + (1 << wild.count_ones()) > (patterns.len() + MAX_EXTRA_SPANS) as u128 {
            return None;
        }
        let subsets = std::iter::successors(Some(wild), |bits| bits.checked_sub(1).map(|fewer| fewer & wild));
        spans.extend(subsets.map(|bits| Span { first: pattern.low | bits, last: last | bits, pattern: number }));
    }
    Some(spans)
}

/// Sweeps upwards over the keys, with a heap of the spans that have begun. Neighbours with equal records are merged.
fn flatten<'a>(mut spans: Vec<Span>, patterns: &[Pattern<'a>], default: &'a [u64], used: u64) -> Vec<Interval<'a>> {
    spans.sort_unstable_by_key(|span| span.first);
    let edges = spans.iter().flat_map(|span| [Some(span.first), span.last.checked_add(1)]).flatten();
    let mut edges: Vec<_> = edges.chain([0]).filter(|edge| *edge <= used).collect();
    edges.sort_unstable();
    edges.dedup();
    let (mut waiting, mut begun) = (spans.iter().peekable(), BinaryHeap::new());
    let mut intervals: Vec<Interval<'_>> = Vec::new();
    for first in edges {
        while let Some(span) = waiting.next_if(|span| span.first <= first) {
            begun.push((patterns[span.pattern].precedence, span.pattern, span.last));
        }
        while begun.peek().is_some_and(|(_, _, last)| *last < first) {
            begun.pop();
        }
        let record = begun.peek().map_or(default, |(_, pattern, _)| patterns[*pattern].record);
        if intervals.last().is_none_or(|previous| previous.record != record) {
            intervals.push(Interval { first, record });
        }
    }
    intervals
}

/// A record for each equal step of the key, unless that takes much more room than one for each interval.
fn direct(intervals: &[Interval<'_>]) -> Option<(Method, Box<[u64]>)> {
    let [below, second, ..] = intervals else { return None };
    let above = intervals.last()?;
    let base = if below.record == above.record { second.first } else { 0 };
    let shift = intervals[1..].iter().fold(0, |bits, interval| bits | (interval.first - base)).trailing_zeros();
    let last = usize::try_from((above.first - base) >> shift)
        .ok()
        .filter(|last| *last < 4 * intervals.len() + MAX_EXTRA_RECORDS)?;
    let record = |step: usize| {
        let key = base + ((step as u64) << shift);
        intervals[intervals.partition_point(|interval| interval.first <= key) - 1].record
    };
    Some((Method::Direct { base, shift, last }, (0..=last).flat_map(record).copied().collect()))
}

fn searched(intervals: &[Interval<'_>]) -> (Method, Box<[u64]>) {
    let mut bounds: Vec<_> = intervals.iter().map(|interval| interval.first.wrapping_sub(1)).collect();
    // No key is above the padding, so it needs no records.
    bounds.resize(bounds.len().next_power_of_two(), u64::MAX);
    (Method::Search { bounds: bounds.into() }, intervals.iter().flat_map(|interval| interval.record).copied().collect())
}

impl Index {
    /// `None` for a table that is better left to tuple-space search.
    pub(super) fn of(entries: &Entries) -> Option<Self> {
        if entries.table().format.key_words != 1 || entries.count() > MAX_ENTRIES {
            return None;
        }
        let patterns: Vec<_> = entries.patterns().collect();
        let ranges = patterns.iter().flat_map(|pattern| pattern.ranges);
        let in_ranges = ranges.map(|range| ones(range.at + range.width as usize) & !ones(range.at));
        let mask = patterns.iter().map(|pattern| pattern.care).chain(in_ranges).fold(0, |all, bits| all | bits);
        let intervals = flatten(spans(&patterns, mask)?, &patterns, entries.default_record(), mask);
        let (method, records) = match (intervals.as_slice(), direct(&intervals)) {
            ([only], _) => (Method::Uniform, only.record.into()),
            (_, Some(direct)) => direct,
            (all, None) if all.len() > MAX_SEARCHED_FOR_HASH && entries.is_plain_hash() => return None,
            (all, None) => searched(all),
        };
        Some(Self { mask, records, method })
    }
}
