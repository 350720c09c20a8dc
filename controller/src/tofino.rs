//! What a Tofino needs beyond table entries: its device configuration, and its queues' priorities.

use std::path::Path;

use homafab_base::Port;
use prost::Message;

use crate::program::{Program, ProgramError, read_file};

const NAME: &str = "homa";
/// The name of the `Pipeline` in the P4 program, and of its folder in p4c's output.
const PIPE: &str = "pipe";

/// A P4Runtime server for Tofino. Each wants the compiler's files packed its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TofinoServer {
    /// One that is built on PI, such as `bf_switchd`.
    Pi,
    /// `stratum_bfrt`.
    Stratum,
}

/// Stratum's `BfPipelineConfig`.
#[derive(Clone, PartialEq, Message)]
struct StratumConfig {
    #[prost(string, tag = "1")]
    p4_name: String,
    #[prost(bytes = "vec", tag = "2")]
    bfruntime_info: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    profiles: Vec<StratumProfile>,
}

#[derive(Clone, PartialEq, Message)]
struct StratumProfile {
    #[prost(string, tag = "1")]
    profile_name: String,
    #[prost(bytes = "vec", tag = "2")]
    context: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    binary: Vec<u8>,
    #[prost(int32, repeated, tag = "4")]
    pipe_scope: Vec<i32>,
}

impl Program {
    /// Reads the output folder of p4c's Tofino back end, with one `*.p4info.bin`, and packs it for a server.
    pub fn read_tofino(folder: &Path, server: TofinoServer) -> Result<Self, ProgramError> {
        Self::checked(folder, pack(folder, server)?)
    }
}

fn pack(folder: &Path, server: TofinoServer) -> Result<Vec<u8>, ProgramError> {
    let pipe = folder.join(PIPE);
    let (binary, context) = (read_file(&pipe.join("tofino.bin"))?, read_file(&pipe.join("context.json"))?);
    Ok(match server {
        TofinoServer::Pi => {
            let counted = |part: Vec<u8>| [(part.len() as u32).to_le_bytes().into(), part].concat();
            // The driver always reads a fourth length, that of a pipeline's name. Zero says that nothing more follows.
            [NAME.into(), binary, context, Vec::new()].map(counted).concat()
        }
        TofinoServer::Stratum => {
            let profile = StratumProfile { profile_name: PIPE.into(), context, binary, pipe_scope: vec![0, 1, 2, 3] };
            let bfruntime_info = read_file(&folder.join("bfrt.json"))?;
            StratumConfig { p4_name: NAME.into(), bfruntime_info, profiles: vec![profile] }.encode_to_vec()
        }
    })
}

/// A script for `bfrt_python` that gives queue n of each device port the strict priority n.
///
/// P4Runtime cannot carry this, and without it the queues take turns. Run it after the program is installed, since
/// that restarts the chip's driver.
pub fn tofino_queue_script(ports: &[Port]) -> String {
    let ports: Vec<_> = ports.iter().map(Port::to_string).collect();
    format!(
        r#"# Strict priority for Homa's eight levels. Run it with: bfshell -b THIS_FILE
# Installing a P4 program restarts the chip's driver, so run this after each installation.
tm = bfrt.tf1.tm
for port in [{}]:
    config = tm.port.cfg.get(dev_port=port, print_ents=False).data
    for level in range(8):
        tm.queue.sched_cfg.mod(
            pipe=port >> 7,
            pg_id=config[b"pg_id"],
            pg_queue=config[b"egress_qid_queues"][level],
            max_priority=str(level),
        )
"#,
        ports.join(", ")
    )
}
