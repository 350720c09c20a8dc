//! What makes `homafab switch` a drop-in for BMv2's `simple_switch_grpc`: its name, and its flags.

pub(super) mod interfaces;
pub(super) mod logs;

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use clap::Parser;
use homafab_base::Port;

use super::port;
use crate::failure::{Failure, Outcome};

const NAME: &str = "simple_switch_grpc";
/// What that name stands for. BMv2's defaults come first, so that the caller's flags override them.
const EXPANSION: [&str; 7] = ["homafab", "switch", "--device-id", "0", "--grpc-addr", "0.0.0.0:9559", "--tc-rates"];

/// The command line, with a program that is called `simple_switch_grpc` spelled out.
pub(crate) fn expand(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    if arguments.first().is_some_and(|program| Path::new(program).file_name() == Some(NAME.as_ref())) {
        arguments.splice(..1, EXPANSION.map(Into::into));
    }
    arguments
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in simple_switch_grpc")]
pub(super) struct Flags {
    /// BMv2 JSON to run until a controller installs a pipeline
    #[arg(value_name = "JSON", conflicts_with = "bmv2")]
    json: Option<PathBuf>,
    /// Starts with no program, even if one is named
    #[arg(long)]
    no_p4: bool,
    #[command(flatten)]
    pub logs: logs::Flags,
    /// BMv2's own: --grpc-server-addr, --cpu-port, --priority-queues, --drop-port 511 and the TLS flags
    #[arg(last = true, value_name = "TARGET FLAGS")]
    target: Vec<String>,

    // Launchers pass these whether or not anything will use them, so they only draw a warning.
    #[arg(long, hide = true)]
    thrift_port: Option<u16>,
    #[arg(long, hide = true)]
    nanolog: Option<String>,
    #[arg(long, hide = true)]
    notifications_addr: Option<String>,
    #[arg(long, hide = true)]
    debugger: bool,
    #[arg(long, hide = true)]
    debugger_addr: Option<String>,
    #[arg(long, hide = true)]
    log_file_max_size: Option<u64>,
    #[arg(long, hide = true)]
    log_file_max_files: Option<u64>,
    #[arg(long, hide = true)]
    max_port_count: Option<u32>,
}

/// The flags after `--`.
#[derive(Parser)]
#[command(name = "homafab switch --", no_binary_name = true, args_override_self = true)]
pub(super) struct TargetFlags {
    /// Where to serve P4Runtime
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    pub grpc_server_addr: Option<SocketAddr>,
    /// The port for packet in and out
    #[arg(long, value_name = "PORT", value_parser = port)]
    pub cpu_port: Option<Port>,
    /// Serves TLS
    #[arg(long, requires_all = ["grpc_server_cert", "grpc_server_key"])]
    pub grpc_server_ssl: bool,
    #[arg(long, value_name = "PEM", requires = "grpc_server_ssl")]
    pub grpc_server_cert: Option<PathBuf>,
    #[arg(long, value_name = "PEM", requires = "grpc_server_ssl")]
    pub grpc_server_key: Option<PathBuf>,
    #[arg(long, value_name = "PEM", requires = "grpc_server_ssl")]
    pub grpc_server_cacert: Option<PathBuf>,
    /// Admits only clients with a certificate from that authority
    #[arg(long, requires = "grpc_server_cacert")]
    pub grpc_server_with_client_auth: bool,
    /// Up to 8. A port always has eight
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=8))]
    priority_queues: Option<u8>,
    /// It can only be 511
    #[arg(long, value_name = "PORT", value_parser = ["511"])]
    drop_port: Option<String>,

    // These raise limits that the embedded switch does not have.
    #[arg(long, hide = true)]
    max_mc_groups: Option<u32>,
    #[arg(long, hide = true)]
    max_l1_entries: Option<u32>,
    #[arg(long, hide = true)]
    max_l2_entries: Option<u32>,
}

fn resolve(text: &str) -> Result<SocketAddr, String> {
    // `localhost` is often both, and clients that are given 127.0.0.1 try nothing else.
    let found = text.to_socket_addrs().map_err(|error| error.to_string())?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| "the name has no address".into())
}

impl Flags {
    /// A fault in them ends the process, as one in any other flag does.
    pub(super) fn target(&self) -> TargetFlags {
        TargetFlags::parse_from(&self.target)
    }

    /// The program to start with, and its path.
    pub(super) fn program(&self) -> Outcome<Option<(&Path, Vec<u8>)>> {
        let Some(path) = self.json.as_deref().filter(|_| !self.no_p4) else { return Ok(None) };
        let json = std::fs::read(path).map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))?;
        Ok(Some((path, json)))
    }

    pub(super) fn warn_of_ignored(&self) {
        let flags = [
            ("--thrift-port", self.thrift_port.is_some()),
            ("--nanolog", self.nanolog.is_some()),
            ("--notifications-addr", self.notifications_addr.is_some()),
            ("--debugger", self.debugger || self.debugger_addr.is_some()),
            ("--log-file-max-size", self.log_file_max_size.is_some()),
            ("--log-file-max-files", self.log_file_max_files.is_some()),
        ];
        let given: Vec<_> = flags.iter().filter(|(_, is_given)| *is_given).map(|(name, _)| *name).collect();
        if !given.is_empty() {
            tracing::warn!("ignoring {}: there is no Thrift, nanomsg, debugger or log rotation", given.join(", "));
        }
    }
}
