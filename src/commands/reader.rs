//! How `top` and `tables` reach a switch. They make no bid to be primary, so a running controller never notices them.

use std::time::Duration;

use homafab_base::units::Span;
use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::{Client, ClientOptions, Code, Error, Target};

use super::connection::{TlsArgs, host_and_port};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct ReaderArgs {
    /// The switch's P4Runtime server
    #[arg(long, value_name = "HOST:PORT", value_parser = |text: &str| host_and_port(text).map(|_| text.to_owned()))]
    pub target: String,
    /// The P4Runtime device id. The tutorials' switches have 0, 1, 2 and so on, and Tofino's own server 0
    #[arg(long, value_name = "N", default_value_t = 1)]
    device_id: u64,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = period)]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsArgs,
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    let Span(period) = text.parse().map_err(|error| format!("{error}"))?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3_600);
    if allowed.contains(&period) { Ok(period) } else { Err("it must be from 10ms to 60min".into()) }
}

impl ReaderArgs {
    pub(super) fn connect(&self) -> Outcome<Client> {
        let (device_id, timeout) = (self.device_id, self.timeout);
        let options = ClientOptions { device_id, election_id: None, timeout, ..self.tls.options(&self.target)? };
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
