//! The folder that a race's files go in. It never holds two races, and no file in it is half written.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use homafab_results::store::{Manifest, RESULTS, SWEEP, read_sharded_setup, read_sweep};
use homafab_results::{Comparison, FolderError, Label, Results, Run, Transport, messages, trace};
use serde::Serialize;

use crate::race::Workload;

const MESSAGES: &str = "messages.csv";
const REPORT: &str = "report.html";
const PARTIAL: &str = "partial";

fn at<T>(path: &Path, result: io::Result<T>) -> Result<T, FolderError> {
    result.map_err(|cause| FolderError::Io { path: path.into(), cause })
}

/// A folder that is ours for as long as this exists.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// How the name of a file that is being written ends. In a shared folder, each process has its own.
    partial: String,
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
        Ok(Self { path: path.into(), partial: PARTIAL.into(), _lock: lock })
    }

    /// Takes a sweep's folder, or an empty one, together with the sweep's other shards. A whole run is kept out.
    #[doc(hidden)]
    pub fn share(path: &Path) -> Result<Self, FolderError> {
        at(path, fs::create_dir_all(path))?;
        let lock = at(path, File::open(path))?;
        let is_locked = matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
        // Another shard may be starting. It writes `sweep.json` before all else, so we must look for that last.
        let is_manifest = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(SWEEP);
        let has_files = at(path, fs::read_dir(path))?.flatten().any(|entry| !is_manifest(&entry));
        if is_locked || (has_files && read_sweep(path)?.is_none()) {
            return Err(FolderError::Taken(path.into()));
        }
        // Process ids repeat from one machine to the next, so the name is random.
        let partial = format!("{:016x}.{PARTIAL}", RandomState::new().hash_one(std::process::id()));
        Ok(Self { path: path.into(), partial, _lock: lock })
    }

    /// The checksum of the sweep in a folder, if shards fill it.
    #[doc(hidden)]
    pub fn sharded_setup(path: &Path) -> Result<Option<String>, FolderError> {
        read_sharded_setup(path)
    }

    /// The experiments of a sweep's folder that lack a transport or more, each with the results that it has.
    #[doc(hidden)]
    pub fn unfinished_points(path: &Path) -> Result<Vec<(Label, Option<Results>)>, FolderError> {
        let mut unfinished = Vec::new();
        for label in read_sweep(path)?.unwrap_or_default() {
            let results = Results::read(&path.join(label.folder()))?;
            if results.as_ref().is_none_or(|results| !results.unfinished().is_empty()) {
                unfinished.push((label, results));
            }
        }
        Ok(unfinished)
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
        self.write_file(MESSAGES, |out| workload.with_rules(|rules| messages::write(results, rules, out)))?;
        self.write_figures(results)
    }

    /// Writes the same files, for a race that is under way or was read back from this folder.
    ///
    /// A saved run lets go of its records of single messages. Later saves copy its rows from `messages.csv`.
    pub fn save(&self, results: &mut Results, workload: &Workload) -> Result<(), FolderError> {
        self.write_file(MESSAGES, |out| {
            workload.with_rules(|rules| messages::extend(&self.path.join(MESSAGES), results, rules, out))
        })?;
        for run in &mut results.runs {
            run.forget_records();
        }
        self.write_figures(results)
    }

    /// Writes `TRANSPORT.trace.json`, for a run that has not been saved yet.
    #[doc(hidden)]
    pub fn write_trace(&self, run: &Run, chosen: &trace::Chosen, workload: &Workload) -> Result<(), FolderError> {
        let name = format!("{}.trace.json", run.transport);
        self.write_file(&name, |out| workload.with_rules(|rules| trace::write(run, chosen, rules, out)))
    }

    /// `results.json` comes last, so that every run in it is in the other files too.
    fn write_figures(&self, results: &Results) -> Result<(), FolderError> {
        self.write_file(REPORT, |out| out.write_all(homafab_report::of_race(results)?.as_bytes()))?;
        self.write_json(RESULTS, &results.with_verdicts())
    }

    /// Marks this as the folder of a sweep with these experiments. They must include all that have results here.
    pub fn begin_sweep(&self, points: Vec<Label>) -> Result<(), FolderError> {
        self.write_manifest(points, None)
    }

    /// The same for a sweep with this checksum, which shards will run.
    #[doc(hidden)]
    pub fn begin_sharded_sweep(&self, points: Vec<Label>, checksum: String) -> Result<(), FolderError> {
        self.write_manifest(points, Some(checksum))
    }

    fn write_manifest(&self, points: Vec<Label>, sharded_setup: Option<String>) -> Result<(), FolderError> {
        let names: BTreeSet<_> = points.iter().map(Label::folder).collect();
        for name in read_sweep(&self.path)?.unwrap_or_default().iter().map(Label::folder) {
            if !names.contains(&name) && self.path.join(&name).join(RESULTS).exists() {
                return Err(FolderError::OtherSweep(self.path.join(name)));
            }
        }
        self.write_json(SWEEP, &Manifest::new(points, sharded_setup))
    }

    /// Writes `summary.csv` and `report.html`.
    pub fn write_comparison(&self, comparison: &Comparison) -> Result<(), FolderError> {
        self.write_file("summary.csv", |out| comparison.write_csv(out))?;
        self.write_file(REPORT, |out| out.write_all(homafab_report::of_comparison(comparison)?.as_bytes()))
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
        let (path, partial) = (self.path.join(name), self.path.join(format!("{name}.{}", self.partial)));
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
