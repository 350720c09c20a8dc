//! A traffic entry's `sizes`: one size, a preset or a file.

use std::path::Path;
use std::sync::Arc;

use homafab_base::ByteSize;
use homafab_base::settings::within;
use homafab_controller::{self as reader, ReadOptions, Reading};
use homafab_traces::{Files, Recording, Shelf};
use homafab_workload::{Distribution, Transfer};

use super::traffic_keys::{Interpolation, TrafficKeys, Unit};
use crate::yaml::{Node, Problem};

pub(super) const LONGEST_TRANSFER: ByteSize = ByteSize(Transfer::LONGEST);

#[derive(Debug)]
pub(crate) struct Sizes {
    pub distribution: Arc<Distribution>,
    /// Tells apart files of one name that hold different sizes.
    pub checksum: u32,
    pub notes: Vec<String>,
    /// How a file was read.
    read_as: Option<(Unit, Interpolation)>,
}

impl Sizes {
    fn new(distribution: Distribution) -> Self {
        let checksum = crc32fast::hash(&serde_json::to_vec(&distribution).unwrap_or_default());
        Self { distribution: Arc::new(distribution), checksum, notes: Vec::new(), read_as: None }
    }

    /// For a pattern that has sizes of its own, from this trace if any. Nothing is drawn from them.
    pub(super) fn unused(recording: Option<&Recording>) -> Self {
        let (checksum, notes) = recording.map(|it| (it.checksum(), it.notes().to_vec())).unwrap_or_default();
        Self { checksum, notes, ..Self::new(Distribution::fixed(1)) }
    }
}

/// Everything that decides what a file gives.
#[derive(PartialEq)]
struct Request {
    name: String,
    unit: Option<Unit>,
    interpolate: Option<Interpolation>,
    column: Option<String>,
    parts: u16,
}

/// Where the entries' sizes come from.
enum Source<'a> {
    /// Files relative to a folder, with those that have been read: a sweep's experiments share them.
    Folder(&'a Path, Vec<(Request, Arc<Sizes>)>),
    /// One for each entry, in place of its file.
    Given(&'a [Distribution]),
}

/// The files that traffic entries name: sizes, and traces.
pub(super) struct SizeFiles<'a> {
    source: Source<'a>,
    pub traces: Shelf,
}

impl<'a> SizeFiles<'a> {
    pub(super) fn beside(experiment: &'a Path) -> Self {
        let folder = experiment.parent().unwrap_or(experiment);
        Self { source: Source::Folder(folder, Vec::new()), traces: Shelf::new(Files::Folder(folder.into())) }
    }

    /// In place of files: the sizes of each entry, and the recording of each that has a trace.
    pub(super) fn given(sizes: &'a [Distribution], recordings: Vec<Recording>) -> Self {
        Self { source: Source::Given(sizes), traces: Shelf::holding(recordings) }
    }

    /// Fills in how the sizes were read. Each is sent as that many `parts`, and the distribution is theirs.
    pub(super) fn resolve(
        &mut self,
        given: &Node,
        keys: &mut TrafficKeys,
        index: usize,
        parts: u16,
    ) -> Result<Arc<Sizes>, Problem> {
        let node = given.require("sizes")?;
        let name = node.text()?.trim().to_owned();
        let (folder, known) = match &mut self.source {
            Source::Folder(folder, known) => (*folder, known),
            Source::Given(all) => {
                let distribution = all.get(index).ok_or_else(|| node.problem("these sizes are missing"))?;
                return Ok(Arc::new(Sizes::new(distribution.clone())));
            }
        };
        if name.starts_with(|c: char| c.is_ascii_digit() || c == '-') && !folder.join(&name).is_file() {
            if let Some(extra) = ["unit", "interpolate", "column"].iter().find_map(|key| given.get(key)) {
                return Err(extra.problem("this key is for a file of sizes: remove it"));
            }
            let size = within("sizes", node.to::<ByteSize>()?, ByteSize(1)..=LONGEST_TRANSFER)
                .map_err(|error| given.blame_setting(error))?;
            keys.sizes = Some(size.to_string());
            return Ok(Arc::new(Sizes::new(Distribution::fixed(size.0).divided(parts))));
        }
        keys.sizes = Some(name.clone());
        let request =
            Request { name, unit: keys.unit, interpolate: keys.interpolate, column: keys.column.clone(), parts };
        let sizes = match known.iter().find(|(earlier, _)| *earlier == request) {
            Some((_, sizes)) => Arc::clone(sizes),
            None => {
                let sizes = Arc::new(read(&request, folder).map_err(|message| node.problem(message))?);
                known.push((request, Arc::clone(&sizes)));
                sizes
            }
        };
        (keys.unit, keys.interpolate) = sizes.read_as.unzip();
        Ok(sizes)
    }
}

fn read(request: &Request, folder: &Path) -> Result<Sizes, String> {
    let (name, mut options) = (&request.name, ReadOptions::default());
    options.unit = request.unit.map(|unit| match unit {
        Unit::Bytes => reader::Unit::Bytes,
        Unit::Packets => reader::Unit::Packets,
    });
    options.interpolation = request.interpolate.map(|rule| match rule {
        Interpolation::Step => reader::Interpolation::Step,
        Interpolation::Linear => reader::Interpolation::Linear,
    });
    let Reading { distribution, unit, interpolation, notes, .. } =
        Reading::open_column(name, folder, request.column.as_deref(), &options).map_err(|error| {
            format!("give a size, w1 to w5, or a file of sizes; {name}: {}", with_keys(&error.to_string()))
        })?;
    if ByteSize(distribution.max()) > LONGEST_TRANSFER {
        return Err(format!(
            "{name} has messages of {} bytes, and the limit is {LONGEST_TRANSFER}",
            distribution.max()
        ));
    }
    let unit = if unit == reader::Unit::Packets { Unit::Packets } else { Unit::Bytes };
    let rule = if interpolation == reader::Interpolation::Linear { Interpolation::Linear } else { Interpolation::Step };
    Ok(Sizes {
        notes: notes.iter().map(|note| format!("{name}: {}", with_keys(note))).collect(),
        read_as: Some((unit, rule)),
        ..Sizes::new(distribution.divided(request.parts))
    })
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
