//! How `top` and `tables` reach a switch. They make no bid to be primary, so a running controller never notices them.

use std::path::PathBuf;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::{Client, ClientOptions, Code, Error, Target, Tls};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct ReaderArgs {
    /// The switch's P4Runtime server
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub target: String,
    /// The P4Runtime device id. The tutorials' switches have 0, 1, 2 and so on, and Tofino's own server 0
    #[arg(long, value_name = "N", default_value_t = 1)]
    device_id: u64,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = period)]
    timeout: Duration,
    /// Uses TLS, and trusts this authority
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// This client's certificate, for mutual TLS
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name in the switch's certificate [default: the target's host]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_name: Option<String>,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write HOST:PORT, as in 127.0.0.1:9559"),
    }
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    let Span(period) = text.parse().map_err(|error| format!("{error}"))?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3_600);
    if allowed.contains(&period) { Ok(period) } else { Err("it must be from 10ms to 60min".into()) }
}

impl ReaderArgs {
    pub(super) fn connect(&self) -> Outcome<Client> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = Tls { ca: self.tls_ca.clone(), identity, server_name: self.tls_name.clone() };
        let options = ClientOptions {
            device_id: self.device_id,
            election_id: None,
            timeout: self.timeout,
            tls: tls.client().map_err(Failure::bad_input)?,
            ..ClientOptions::new(&self.target)
        };
        Client::connect(options).map_err(Failure::failed)
    }

    /// The P4Info of the program that runs now.
    pub(super) fn program(&self, switch: &mut impl Target) -> Outcome<P4Info> {
        match switch.pipeline().map(|config| config?.p4info) {
            Ok(Some(p4info)) => Ok(p4info),
            Ok(None) => Err(Failure::failed(format!(
                "{}: no program has been installed on device {} over P4Runtime, or --device-id is wrong",
                self.target, self.device_id
            ))),
            Err(Error::Refused(status)) if status.code() == Code::NotFound => {
                Err(Failure::failed(format!("{}: {}; --device-id names another", self.target, status.message())))
            }
            Err(error) => Err(self.failure(&error)),
        }
    }

    pub(super) fn failure(&self, error: &Error) -> Failure {
        match error {
            Error::Unreachable { .. } => Failure::failed(error),
            _ => Failure::failed(format!("{}: {error}", self.target)),
        }
    }
}
