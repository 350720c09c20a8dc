//! A compiled P4 program, in the form that a switch takes it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::proto::v1::{ForwardingPipelineConfig, forwarding_pipeline_config::Cookie};
use homafab_p4runtime::{MAX_MESSAGE, Schema};
use prost::Message;

use crate::Error;

pub(crate) const VIRTUAL_QUEUES: &str = "virtual_queues";
pub(crate) const ECMP_SALT: &str = "ecmp_salt";
pub(crate) const TRIMMING: &str = "trimming";
pub(crate) const QUEUE_TRIMS: &str = "queue_trims";
pub(crate) const DEQUEUE_RAMPS: &str = "dequeue_ramps";
pub(crate) const TELEMETRY: &str = "telemetry";
/// The tables and counters that only some targets have.
const OPTIONAL: [&str; 6] = [VIRTUAL_QUEUES, ECMP_SALT, TRIMMING, QUEUE_TRIMS, DEQUEUE_RAMPS, TELEMETRY];

/// What p4c made of Homa Fabric's P4 program, or of one with the same tables and counters.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Program {
    p4info: Vec<u8>,
    device_config: Vec<u8>,
    /// Worked out once, since a fabric installs one program on hundreds of switches.
    #[serde(skip)]
    cookie: OnceLock<u64>,
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (&self.p4info, &self.device_config) == (&other.p4info, &other.device_config)
    }
}

/// Why a folder holds no program.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ProgramError {
    path: PathBuf,
    cause: String,
}

fn problem(path: &Path, cause: impl ToString) -> ProgramError {
    ProgramError { path: path.into(), cause: cause.to_string() }
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, ProgramError> {
    let mut bytes = Vec::new();
    let limited = File::open(path).map(|file| file.take(MAX_MESSAGE as u64));
    match limited.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|error| problem(path, error))? {
        MAX_MESSAGE => Err(problem(path, format!("it is past the limit of {} MiB", MAX_MESSAGE >> 20))),
        _ => Ok(bytes),
    }
}

/// The contents of the folder's one file whose name ends so.
fn only_file(folder: &Path, ending: &str) -> Result<Vec<u8>, ProgramError> {
    let paths: io::Result<Vec<_>> = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths = paths.map_err(|error| problem(folder, format!("{error}: name the folder of p4c's output")))?;
    paths.retain(|path| path.to_string_lossy().to_lowercase().ends_with(ending));
    match paths.as_slice() {
        [path] => read_file(path),
        _ => Err(problem(
            folder,
            format!("it needs one *{ending} file, as `p4src/compile` writes, and has {}", paths.len()),
        )),
    }
}

impl Default for Program {
    /// The v1model program that is built in.
    fn default() -> Self {
        Self {
            p4info: homafab_p4src::P4INFO.into(),
            device_config: homafab_p4src::BMV2_JSON.into(),
            cookie: OnceLock::new(),
        }
    }
}

impl Program {
    /// Reads a folder with one BMv2 `*.json` and one `*.p4info.bin`.
    pub fn read(folder: &Path) -> Result<Self, ProgramError> {
        let json = only_file(folder, ".json")?;
        Self::checked(folder, json.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&json).into())
    }

    pub(crate) fn checked(folder: &Path, device_config: Vec<u8>) -> Result<Self, ProgramError> {
        let p4info = only_file(folder, ".p4info.bin")?;
        P4Info::decode(p4info.as_slice())
            .map_err(|error| problem(folder, format!("its P4Info is damaged: {error}")))?;
        let program = Self { p4info, device_config, cookie: OnceLock::new() };
        compatible_schema(&program.pipeline()).map_err(|error| match error {
            Error::ForeignProgram(cause) => problem(folder, format!("the controller cannot drive it: {cause}")),
            other => problem(folder, other),
        })?;
        Ok(program)
    }

    /// P4Runtime's `p4_device_config`.
    pub fn device_config(&self) -> &[u8] {
        &self.device_config
    }

    /// P4Runtime's cookie: FNV-1a of the device configuration, which any tool can recompute.
    pub fn cookie(&self) -> u64 {
        let hash = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01B3);
        *self.cookie.get_or_init(|| self.device_config.iter().fold(0xCBF2_9CE4_8422_2325, hash))
    }

    pub(crate) fn pipeline(&self) -> ForwardingPipelineConfig {
        ForwardingPipelineConfig {
            p4info: P4Info::decode(self.p4info.as_slice()).ok(),
            p4_device_config: self.device_config.clone(),
            cookie: Some(Cookie { cookie: self.cookie() }),
        }
    }
}

/// The schema of a pipeline, if it has every table and counter of ours.
pub(crate) fn compatible_schema(pipeline: &ForwardingPipelineConfig) -> Result<Schema, Error> {
    let theirs = Schema::new(&pipeline.p4info.clone().unwrap_or_default())?;
    let ours = Schema::new(&P4Info::decode(homafab_p4src::P4INFO).unwrap_or_default())?;
    let mut needed = ours.tables().iter().filter(|table| !OPTIONAL.contains(&&*table.name));
    needed.try_for_each(|table| theirs.table(&table.name).map(drop))?;
    let mut needed = ours.counters().iter().filter(|(_, name)| !OPTIONAL.contains(&name.as_str()));
    needed.try_for_each(|(_, name)| theirs.counter_id(name).map(drop))?;
    Ok(theirs)
}
