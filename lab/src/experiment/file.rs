//! The experiment file as it is written, with the place of every value.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{Location, Spanned};

use super::scalar::{Scalar, nearest};

/// The longest experiment file.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Root {
    pub topology: Spanned<Topology>,
    pub backend: Option<Scalar>,
    pub priorities: Option<Scalar>,
    pub transports: Option<Spanned<Vec<Scalar>>>,
    pub duration: Option<Scalar>,
    pub warmup: Option<Scalar>,
    pub timeout: Option<Scalar>,
    pub seed: Option<Scalar>,
    pub faults: Option<Faults>,
    pub homa: Option<Homa>,
    pub tcp: Option<Tcp>,
    pub roce: Option<Roce>,
    pub controller: Option<Controller>,
    pub traffic: Spanned<Vec<Spanned<Traffic>>>,
    pub sweep: Option<BTreeMap<String, Spanned<Vec<Scalar>>>>,
    pub cases: Option<Spanned<Vec<BTreeMap<String, Scalar>>>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Topology {
    pub kind: Option<Scalar>,
    pub hosts: Option<Scalar>,
    pub leaves: Option<Scalar>,
    pub spines: Option<Scalar>,
    pub hosts_per_leaf: Option<Scalar>,
    pub link: Option<Scalar>,
    pub uplink: Option<Scalar>,
    pub buffer: Option<Scalar>,
    pub ecn_threshold: Option<Scalar>,
    pub delay: Option<Scalar>,
    pub host_delay: Option<Scalar>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Faults {
    pub loss: Option<Scalar>,
    pub duplicate: Option<Scalar>,
    pub reorder: Option<Scalar>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Homa {
    pub unsched_bytes: Option<Scalar>,
    pub overcommit: Option<Scalar>,
    pub max_incoming: Option<Scalar>,
    pub ecn: Option<Scalar>,
    pub trim: Option<Scalar>,
    pub incast_control: Option<Scalar>,
    pub resend_after: Option<Scalar>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tcp {
    pub rto_min: Option<Scalar>,
    pub connections: Option<Scalar>,
    pub ecn_threshold: Option<Scalar>,
    pub short_bytes: Option<Scalar>,
    pub ecn: Option<Scalar>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Traffic {
    pub name: Option<Scalar>,
    pub pattern: Scalar,
    pub to: Option<Scalar>,
    pub from: Option<Scalar>,
    pub fan_in: Option<Scalar>,
    pub gpus: Option<Scalar>,
    pub compute: Option<Scalar>,
    pub sizes: Option<Scalar>,
    pub request: Option<Scalar>,
    pub response: Option<Scalar>,
    pub load: Option<Scalar>,
    pub rate: Option<Scalar>,
    pub rounds: Option<Scalar>,
    pub start: Option<Scalar>,
    pub stop: Option<Scalar>,
    pub unit: Option<Scalar>,
    pub interpolate: Option<Scalar>,
    pub column: Option<Scalar>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Controller {
    pub mode: Option<Scalar>,
    pub interval: Option<Scalar>,
    pub cutoffs: Option<Scalar>,
    pub spray: Option<Scalar>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Roce {
    pub pfc: Option<Scalar>,
    pub dcqcn: Option<Scalar>,
    pub timeout: Option<Scalar>,
    pub queue_pairs: Option<Scalar>,
    pub ecn_threshold: Option<Scalar>,
    pub short_bytes: Option<Scalar>,
}

/// Any file with a `topology`.
#[derive(Deserialize)]
pub(super) struct TopologyOnly {
    pub topology: Spanned<Topology>,
    pub traffic: Option<serde::de::IgnoredAny>,
}

/// Something wrong at a place in the file.
pub(super) struct Problem {
    at: Option<Location>,
    message: String,
}

impl Problem {
    pub(super) fn anywhere(message: impl Into<String>) -> Self {
        Self { at: None, message: message.into() }
    }

    pub(super) fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { at: Some(place.referenced), message: message.into() }
    }

    pub(super) fn locate(self, text: &str, path: &Path) -> InputError {
        let place = self.at.filter(|at| at.line() > 0).map(|at| {
            let source = without_bom(text).lines().nth(at.line() as usize - 1).unwrap_or_default();
            (at.line(), at.column(), source.chars().map(|c| if c.is_control() { ' ' } else { c }).collect())
        });
        InputError { file: path.display().to_string(), place, message: self.message }
    }
}

/// What is wrong with an input file, where, and how to mend it.
#[derive(Debug)]
pub struct InputError {
    file: String,
    /// The line, the column and the line's text.
    place: Option<(u64, u64, String)>,
    message: String,
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_QUOTED: usize = 200;
        let Some((line, column, source)) = &self.place else { return write!(f, "{}: {}", self.file, self.message) };
        write!(f, "{}, line {line}, column {column}: {}", self.file, self.message)?;
        if source.len() <= LONGEST_QUOTED && !source.trim().is_empty() {
            write!(f, "\n  {source}\n  {:>width$}", "^", width = LONGEST_QUOTED.min(*column as usize))?;
        }
        Ok(())
    }
}

impl std::error::Error for InputError {}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{FEFF}')
}

/// Reads text in UTF-8, or in UTF-16 with a byte-order mark.
pub(super) fn read(path: &Path) -> Result<String, InputError> {
    let fail = |message| InputError { file: path.display().to_string(), place: None, message };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(fail("the file is longer than the limit of 1 MiB".into()));
    }
    String::from_utf8(bytes).map(|text| text.replace("\r\n", "\n").replace('\r', "\n")).map_err(|error| {
        let line =
            1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        fail(format!("line {line} is not UTF-8: save the file as UTF-8"))
    })
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let text = without_bom(text);
    if text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
        return Err(Problem::anywhere("the file is empty: an experiment needs `topology` and `traffic`"));
    }
    serde_saphyr::from_str(text)
        .map_err(|error| Problem { at: error.location(), message: describe(error.without_snippet()) })
}

fn describe(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            let dotted = field.split_once('.').filter(|(section, _)| expected.contains(section));
            match dotted {
                Some((section, key)) => format!("unknown key {field:?}: write it as `{section}: {{ {key}: ... }}`"),
                None => format!("unknown key {field:?}: {}", nearest(field, expected)),
            }
        }
        Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing: add it"),
        other => {
            let message = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            message.split(" at line ").next().unwrap_or_default().into()
        }
    }
}
