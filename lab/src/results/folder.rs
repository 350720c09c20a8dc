//! The folder that a race's files go in. It never holds two races, and no file in it is half written.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Results, messages};
use crate::{Transport, report};

/// Why results cannot be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// The folder has files, or another race is about to write there.
    #[error("{} is not empty, or another run is using it: name another folder with --out, or remove it", .0.display())]
    Taken(PathBuf),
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

/// An empty folder that is ours for as long as this exists.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Takes a folder that is empty or does not exist yet.
    pub fn claim(path: &Path) -> Result<Self, FolderError> {
        at(path, fs::create_dir_all(path))?;
        let lock = at(path, File::open(path))?;
        // A file system that cannot lock still has the check for files.
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock))
            || at(path, fs::read_dir(path))?.next().is_some()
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
    pub fn write(&self, results: &Results<'_>) -> Result<(), FolderError> {
        self.write_file("messages.csv", |out| messages::write(results, out))?;
        self.write_file("report.html", |out| out.write_all(report::page(results)?.as_bytes()))?;
        self.write_file("results.json", |out| {
            serde_json::to_writer_pretty(&mut *out, results)?;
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
