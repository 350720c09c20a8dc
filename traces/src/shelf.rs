//! The traces that have been read. The experiments of a sweep share them, and a container is sent them in place of files.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, TraceError};
use crate::files::Files;
use crate::graph::Graph;
use crate::requests::Request;

/// What a trace's files hold, as far as it will run.
#[derive(Clone, Debug, Default, Hash, Deserialize, Serialize)]
pub struct Recording {
    pub(crate) graph: Graph,
    pub(crate) requests: Vec<Request>,
}

impl Recording {
    /// Tells apart files of one name that hold different traffic.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.hash(&mut hasher);
        hasher.finalize()
    }

    /// What the user should know of how it was read.
    pub fn notes(&self) -> &[String] {
        &self.graph.notes
    }
}

/// Where patterns get their recordings.
#[derive(Debug)]
pub struct Shelf {
    files: Files,
    /// Each with all that decided how it was read.
    known: Vec<(String, Arc<Recording>)>,
    given: VecDeque<Recording>,
    last: Option<Arc<Recording>>,
}

impl Shelf {
    /// One that reads these files.
    pub fn new(files: Files) -> Self {
        Self { files, known: Vec::new(), given: VecDeque::new(), last: None }
    }

    /// One that reads nothing, and hands these out in turn.
    pub fn holding(recordings: Vec<Recording>) -> Self {
        Self { given: recordings.into(), ..Self::new(Files::Memory(Default::default())) }
    }

    /// The recording that a pattern has asked for since the last call, if one has.
    pub fn take_last(&mut self) -> Option<Arc<Recording>> {
        self.last.take()
    }

    /// Calls `read`, unless an earlier call had the same `key`.
    pub(crate) fn get(
        &mut self,
        file: &str,
        key: String,
        read: impl FnOnce(&Files) -> Result<Recording>,
    ) -> Result<Arc<Recording>> {
        let known = self.known.iter().find(|(earlier, _)| *earlier == key).map(|(_, it)| Arc::clone(it));
        let recording = match self.given.pop_front().map(Arc::new).or(known) {
            Some(recording) => recording,
            None => {
                let recording = Arc::new(read(&self.files).map_err(|error: TraceError| error.in_file(file))?);
                self.known.push((key, Arc::clone(&recording)));
                recording
            }
        };
        Ok(Arc::clone(self.last.insert(recording)))
    }
}
