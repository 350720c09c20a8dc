//! A traffic entry's `sizes`: one size, a preset or a file.

use std::ops::RangeInclusive;
use std::path::Path;

use homafab_base::ByteSize;
use homafab_controller::{Distribution, Interpolation, ReadOptions, Reading, Unit};
use homafab_proto::Config;
use serde::Serialize;
use serde_saphyr::Spanned;

use super::file::{self, Problem};
use super::scalar::{keyword, optional, quantity};

pub(super) const MESSAGE_SIZES: RangeInclusive<ByteSize> = ByteSize(1)..=ByteSize(Config::LONGEST_MESSAGE as u64);

/// A distribution, with the keys that name it and say how it was read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Sizes {
    pub sizes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<Unit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interpolate: Option<Interpolation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<String>,
    #[serde(skip)]
    pub distribution: Distribution,
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// Where the entries' sizes come from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// Files are relative to this.
    Folder(&'a Path),
    Given(&'a [Distribution]),
}

/// Each size is sent as that many `parts`, and the distribution is theirs.
pub(super) fn resolve(
    entry: &Spanned<file::Traffic>,
    index: usize,
    parts: u16,
    source: Source<'_>,
) -> Result<Sizes, Problem> {
    let given = &entry.value;
    let scalar = given.sizes.as_ref().ok_or_else(|| Problem::at(entry, "the key `sizes` is missing: add it"))?;
    let (name, limit) = (scalar.value.trim(), ByteSize(MESSAGE_SIZES.end().0 * u64::from(parts)));
    let plain = |sizes, distribution| Sizes {
        sizes,
        unit: None,
        interpolate: None,
        column: None,
        distribution,
        notes: Vec::new(),
    };
    let folder = match source {
        Source::Folder(folder) => folder,
        Source::Given(all) => {
            let distribution = all.get(index).ok_or_else(|| Problem::at(scalar, "these sizes are missing"))?;
            return Ok(plain(name.into(), distribution.clone()));
        }
    };
    if name.starts_with(|c: char| c.is_ascii_digit() || c == '-') && !folder.join(name).is_file() {
        if let Some(extra) = given.unit.as_ref().or(given.interpolate.as_ref()).or(given.column.as_ref()) {
            return Err(Problem::at(extra, "this key is for a file of sizes: remove it"));
        }
        let size = quantity(scalar, "sizes", ByteSize(1)..=limit)?;
        return Ok(plain(size.to_string(), Distribution::fixed(size.0).divided(parts)));
    }
    let rules = [("step", Interpolation::Step), ("linear", Interpolation::Linear)];
    let mut options = ReadOptions::default();
    options.unit =
        optional(&given.unit, |s| keyword(s, "unit", &[("bytes", Unit::Bytes), ("packets", Unit::Packets)]))?;
    options.interpolation = optional(&given.interpolate, |s| keyword(s, "interpolation", &rules))?;
    let column = given.column.as_ref().map(|column| column.value.clone());
    let Reading { distribution, unit, interpolation, notes, .. } =
        Reading::open_column(name, folder, column.as_deref(), &options).map_err(|error| {
            let error = with_keys(&error.to_string());
            Problem::at(scalar, format!("`sizes` is a size, w1 to w5, or a file of sizes; {name}: {error}"))
        })?;
    if ByteSize(distribution.max()) > limit {
        let longest = distribution.max();
        return Err(Problem::at(scalar, format!("{name} has messages of {longest} bytes, and the limit is {limit}")));
    }
    let notes = notes.iter().map(|note| format!("{name}: {}", with_keys(note))).collect();
    let distribution = distribution.divided(parts);
    Ok(Sizes { sizes: name.into(), unit: Some(unit), interpolate: Some(interpolation), column, distribution, notes })
}

/// The reader's advice names the flags of `cutoffs compute`. An experiment has keys, and the file's header for `--kind`.
fn with_keys(advice: &str) -> String {
    const KEYS: [(&str, &str); 8] = [
        ("`--kind list` or `--column", "`--column"),
        ("`--kind cdf` scales it to fit", "scale it to end there"),
        ("`--kind cdf`", "the header `size,cdf`"),
        ("`--kind histogram`", "the header `size,count`"),
        ("`--kind list`", "the header `size`"),
        ("`--column", "`column:"),
        ("`--unit", "`unit:"),
        ("`--interpolate", "`interpolate:"),
    ];
    KEYS.iter().fold(advice.into(), |advice, (flag, key)| advice.replace(flag, key))
}
