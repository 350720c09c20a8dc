//! `--shard I/N`: one part of a sweep, run into a folder that the other parts share.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use homafab_lab::{Folder, FolderError, Sweep};

use crate::failure::{Failure, Outcome};

/// The experiments are dealt out in turn, so that each shard gets light and heavy ones alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shard {
    /// From 1.
    pub number: usize,
    pub count: usize,
}

impl Shard {
    /// The one of `count` shards that has the sweep's experiment with this index.
    pub(super) fn holding(index: usize, count: usize) -> Self {
        Self { number: index % count + 1, count }
    }

    pub(super) fn has(self, index: usize) -> bool {
        Self::holding(index, self.count) == self
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("write I/N, with I from 1 to N, as in 2/8")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

pub(super) fn require_sweep(sweep: &Sweep, option: &str) -> Outcome {
    match sweep.single() {
        Some(_) => Err(Failure::bad_input(format!(
            "{option} divides a sweep, and this file has one experiment: add `sweep` or `cases`"
        ))),
        None => Ok(()),
    }
}

/// Takes the folder that shards share, and marks it as that of the sweep with this checksum.
///
/// `check_results` reads every saved result. Only the first shard of a set-up calls it, or a thousand shards would
/// read a million files.
pub(super) fn join(
    path: &Path,
    sweep: &Sweep,
    checksum: &str,
    check_results: impl FnOnce() -> Outcome,
) -> Outcome<Folder> {
    let folder = Folder::share(path).map_err(Failure::bad_input)?;
    if Folder::sharded_setup(path).map_err(Failure::bad_input)?.as_deref() != Some(checksum) {
        check_results()?;
        let labels = sweep.points.iter().map(|(label, _)| label.clone()).collect();
        folder.begin_sharded_sweep(labels, checksum.into()).map_err(refusal)?;
    }
    Ok(folder)
}

/// Why a sweep cannot begin in a folder.
pub(super) fn refusal(error: FolderError) -> Failure {
    match error {
        FolderError::OtherSweep(_) => Failure::bad_input(error),
        _ => Failure::failed(error),
    }
}
