//! Reads back the JSON files of a race or a sweep.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::label::Label;

/// The version of `results.json` and `sweep.json`. It rises only when a field changes its meaning.
pub(crate) const FORMAT: u32 = 1;
pub const RESULTS: &str = "results.json";
pub const SWEEP: &str = "sweep.json";
/// The longest JSON file that is read back. The links of a fat tree of 8,192 hosts take 6 MB for each transport.
const MAX_BYTES: u64 = 512 << 20;

/// `sweep.json`, which marks a folder as a sweep's and lists its experiments.
#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    points: Vec<Label>,
    /// If shards fill the folder: a checksum of the set-up, on which they must agree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sharded_setup: Option<String>,
}

impl Manifest {
    pub fn new(points: Vec<Label>, sharded_setup: Option<String>) -> Self {
        Self { format: FORMAT, points, sharded_setup }
    }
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

/// `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FolderError> {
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
        (Ok(length), _) if length as u64 == MAX_BYTES => Err("it is past the limit of 512 MiB".into()),
        (_, Ok(Versioned { format })) if format > FORMAT => Err(format!("its format, {format}, needs a later homafab")),
        _ => serde_json::from_str(text).map_err(|error| error.to_string()),
    };
    parsed.map(Some).map_err(|cause| FolderError::Unreadable { path: path.into(), cause })
}

/// The experiments of the sweep whose folder this is.
pub fn read_sweep(folder: &Path) -> Result<Option<Vec<Label>>, FolderError> {
    Ok(read_json(&folder.join(SWEEP))?.map(|manifest: Manifest| manifest.points))
}

/// The checksum that the shards of the sweep in this folder have left, if it has shards.
pub fn read_sharded_setup(folder: &Path) -> Result<Option<String>, FolderError> {
    Ok(read_json(&folder.join(SWEEP))?.and_then(|manifest: Manifest| manifest.sharded_setup))
}
