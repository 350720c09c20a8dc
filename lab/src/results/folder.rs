//! The folder that a race's files go in. It never holds two races, and no file in it is half written.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Comparison, FORMAT, Results, messages};
use crate::{Label, Transport, Workload, report};

pub(super) const RESULTS: &str = "results.json";
const MESSAGES: &str = "messages.csv";
const SWEEP: &str = "sweep.json";
const REPORT: &str = "report.html";
/// The longest JSON file that is read back.
const MAX_BYTES: u64 = 64 << 20;

/// `sweep.json`, which marks a folder as a sweep's and lists its experiments.
#[derive(Deserialize, Serialize)]
struct Manifest {
    format: u32,
    points: Vec<Label>,
}

/// Why results cannot be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// The folder has files, or another race is about to write there.
    #[error("{} is not empty, or another run is using it: name another folder with --out, or remove it", .0.display())]
    Taken(PathBuf),
    /// The folder has results that the sweep which is to begin there would drop from its summary.
    #[error(
        "{} has the results of a different set-up, which this sweep does not include: name another folder with --out",
        .0.display()
    )]
    OtherSweep(PathBuf),
    /// A file is not as it was written.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file or the folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The system refused.
    #[error("cannot write {}: {cause}", path.display())]
    Io {
        /// The file or the folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

fn at<T>(path: &Path, result: io::Result<T>) -> Result<T, FolderError> {
    result.map_err(|cause| FolderError::Io { path: path.into(), cause })
}

/// `None` if there is no such file.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FolderError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let mut text = String::new();
    let read = File::open(path)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_BYTES).read_to_string(&mut text));
    let text = text.trim_start_matches('\u{FEFF}');
    let parsed = match (read, serde_json::from_str(text)) {
        (Err(error), _) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        (Err(error), _) => Err(error.to_string()),
        (Ok(length), _) if length as u64 == MAX_BYTES => Err("it is past the limit of 64 MiB".into()),
        (_, Ok(Versioned { format })) if format > FORMAT => Err(format!("its format, {format}, needs a later homafab")),
        _ => serde_json::from_str(text).map_err(|error| error.to_string()),
    };
    parsed.map(Some).map_err(|cause| FolderError::Unreadable { path: path.into(), cause })
}

/// The experiments of the sweep whose folder this is.
pub(super) fn read_sweep(folder: &Path) -> Result<Option<Vec<Label>>, FolderError> {
    Ok(read_json(&folder.join(SWEEP))?.map(|manifest: Manifest| manifest.points))
}

/// A folder that is ours for as long as this exists.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Takes a folder that is empty or does not exist yet.
    pub fn claim(path: &Path) -> Result<Self, FolderError> {
        Self::take(path, false)
    }

    /// The same, or one in which a sweep has begun.
    pub fn resume(path: &Path) -> Result<Self, FolderError> {
        Self::take(path, read_sweep(path)?.is_some())
    }

    /// Takes a folder that is empty, or one whose race has ended early.
    pub fn resume_race(path: &Path) -> Result<Self, FolderError> {
        let is_unfinished = matches!(Results::read(path), Ok(Some(results)) if !results.unfinished().is_empty());
        Self::take(path, is_unfinished)
    }

    /// The experiments of a sweep's folder that have no results yet. Any other folder has none.
    pub fn points_without_results(path: &Path) -> Result<Vec<Label>, FolderError> {
        let mut points = read_sweep(path)?.unwrap_or_default();
        points.retain(|label| !path.join(label.folder()).join(RESULTS).exists());
        Ok(points)
    }

    /// The place in a sweep's folder for one of its experiments. Its files may be left from an interrupted run.
    pub fn point(&self, label: &Label) -> Result<Self, FolderError> {
        Self::take(&self.path.join(label.folder()), true)
    }

    fn take(path: &Path, may_have_files: bool) -> Result<Self, FolderError> {
        at(path, fs::create_dir_all(path))?;
        let lock = at(path, File::open(path))?;
        // A file system that cannot lock still has the check for files.
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock))
            || (!may_have_files && at(path, fs::read_dir(path))?.next().is_some())
        {
            return Err(FolderError::Taken(path.into()));
        }
        // Finds out before the race, and not after it, whether files can be made here.
        let probe = path.join(".probe");
        at(path, File::create(&probe).and_then(|_| fs::remove_file(&probe)))?;
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// Takes the first of `name-1`, `name-2` and so on under `parent` that is free.
    pub fn numbered(parent: &Path, name: &str) -> Result<Self, FolderError> {
        let mut number = 0;
        loop {
            number += 1;
            match Self::claim(&parent.join(format!("{name}-{number}"))) {
                Err(FolderError::Taken(_)) => {}
                other => return other,
            }
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a transport's packets are captured.
    pub fn capture_path(&self, transport: Transport) -> PathBuf {
        self.path.join(format!("{transport}.pcap"))
    }

    /// Writes `messages.csv`, `report.html` and, last, `results.json`.
    pub fn write(&self, results: &Results, workload: &Workload) -> Result<(), FolderError> {
        self.write_file(MESSAGES, |out| messages::write(results, workload, out))?;
        self.write_figures(results)
    }

    /// Writes the same files, for a race that is under way or was read back from this folder.
    ///
    /// A saved run lets go of its records of single messages. Later saves copy its rows from `messages.csv`.
    pub fn save(&self, results: &mut Results, workload: &Workload) -> Result<(), FolderError> {
        self.write_file(MESSAGES, |out| messages::extend(&self.path.join(MESSAGES), results, workload, out))?;
        for run in &mut results.runs {
            run.records = Vec::new();
        }
        self.write_figures(results)
    }

    /// `results.json` comes last, so that every run in it is in the other files too.
    fn write_figures(&self, results: &Results) -> Result<(), FolderError> {
        self.write_file(REPORT, |out| out.write_all(report::of_race(results)?.as_bytes()))?;
        self.write_json(RESULTS, results)
    }

    /// Marks this as the folder of a sweep with these experiments. They must include all that have results here.
    pub fn begin_sweep(&self, points: Vec<Label>) -> Result<(), FolderError> {
        let names: BTreeSet<_> = points.iter().map(Label::folder).collect();
        for name in read_sweep(&self.path)?.unwrap_or_default().iter().map(Label::folder) {
            if !names.contains(&name) && self.path.join(&name).join(RESULTS).exists() {
                return Err(FolderError::OtherSweep(self.path.join(name)));
            }
        }
        self.write_json(SWEEP, &Manifest { format: FORMAT, points })
    }

    /// Writes `summary.csv` and `report.html`.
    pub fn write_comparison(&self, comparison: &Comparison) -> Result<(), FolderError> {
        self.write_file("summary.csv", |out| comparison.write_csv(out))?;
        self.write_file(REPORT, |out| out.write_all(report::of_comparison(comparison)?.as_bytes()))
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<(), FolderError> {
        self.write_file(name, |out| {
            serde_json::to_writer_pretty(&mut *out, value)?;
            writeln!(out)
        })
    }

    fn write_file(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), FolderError> {
        let (path, partial) = (self.path.join(name), self.path.join(format!("{name}.partial")));
        let written = File::create(&partial).and_then(|file| {
            let mut out = BufWriter::new(file);
            fill(&mut out)?;
            out.flush()?;
            // Some file systems report a full disk only now, and the rename would replace a good file.
            out.get_ref().sync_data()?;
            fs::rename(&partial, &path)
        });
        if written.is_err() {
            let _ = fs::remove_file(&partial);
        }
        at(&path, written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_use_or_with_files_is_never_taken() {
        let parent = tempfile::tempdir().unwrap();
        let first = Folder::numbered(parent.path(), "a").unwrap();
        assert!(matches!(Folder::claim(first.path()), Err(FolderError::Taken(_))));
        fs::write(first.path().join("results.json"), "{}").unwrap();
        drop(first);
        assert_eq!(Folder::numbered(parent.path(), "a").unwrap().path(), parent.path().join("a-2"));
    }
}
