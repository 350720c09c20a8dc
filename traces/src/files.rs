//! Opens traces, which may be compressed with gzip.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::error::{Result, TraceError};

pub(crate) type Input<'a> = Box<dyn BufRead + 'a>;

/// Where the names in an experiment lead.
#[derive(Debug)]
#[non_exhaustive]
pub enum Files {
    /// To files relative to this folder.
    Folder(PathBuf),
    /// To these contents, by name.
    Memory(BTreeMap<String, Vec<u8>>),
}

impl Files {
    pub(crate) fn open(&self, name: &str) -> Result<Input<'_>> {
        let open = || -> io::Result<Input<'_>> {
            let mut input: Input<'_> = match self {
                Self::Folder(folder) => Box::new(BufReader::new(File::open(folder.join(name))?)),
                Self::Memory(files) => Box::new(&files.get(name).ok_or(io::ErrorKind::NotFound)?[..]),
            };
            match input.fill_buf()? {
                [0x1F, 0x8B, ..] => Ok(Box::new(BufReader::new(MultiGzDecoder::new(input)))),
                [b'P', b'K', 3, 4, ..] => Err(io::Error::other("this is a workbook or a zip file: save it as CSV")),
                _ => Ok(input),
            }
        };
        open().map_err(|error| TraceError::new(error).in_file(name))
    }

    /// The names of the files in the same folder as this one, spelt as it is.
    pub(crate) fn beside(&self, name: &str) -> Result<Vec<String>> {
        match self {
            Self::Memory(files) => Ok(files.keys().cloned().collect()),
            Self::Folder(folder) => {
                let parent = Path::new(name).parent().unwrap_or(Path::new(""));
                let entries = fs::read_dir(Path::new(".").join(folder).join(parent)).map_err(TraceError::new)?;
                Ok(entries.flatten().map(|entry| parent.join(entry.file_name()).to_string_lossy().into()).collect())
            }
        }
    }
}

/// A name's extension in lower case, looking past `.gz`.
pub(crate) fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    Path::new(name.trim_end_matches(".gz")).extension().unwrap_or_default().to_string_lossy().into()
}
