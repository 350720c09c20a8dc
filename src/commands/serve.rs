//! `homafab serve`

use std::net::SocketAddr;
use std::time::Duration;

use homafab_host::{Endpoint, Error};

use super::host::{HostArgs, RawArgs};
use crate::failure::{Failure, Outcome};
use crate::{admin, http, output};

/// How long responses that are on their way get to arrive, after Ctrl-C.
const GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  homafab serve --udp 0.0.0.0:4000 --key service.key\n  \
                        homafab serve --interface eth0 --port 4000")]
pub(crate) struct Args {
    /// Serves Homa over UDP, which needs no privilege. [::] takes both IPv4 and IPv6
    #[arg(long, value_name = "ADDR:PORT", value_parser = http::listen_address)]
    udp: Option<SocketAddr>,
    #[command(flatten)]
    raw: RawArgs,
    /// The Homa port to serve on that interface
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    #[arg(required_unless_present = "udp", conflicts_with = "udp")]
    port: Option<u16>,
    #[command(flatten)]
    host: HostArgs,
    /// Serves this host's metrics over HTTP, and lets a controller read and set its cutoffs. A bare port is on loopback
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = http::listen_address)]
    admin: Option<SocketAddr>,
}

async fn echo(endpoint: &Endpoint) -> Result<(), Error> {
    loop {
        let request = endpoint.accept().await?;
        let payload = request.payload().clone();
        request.respond(payload).await?;
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    let runtime = super::runtime()?;
    let endpoint = match args.udp {
        Some(address) => runtime.block_on(async { args.host.bind_udp(address) })?,
        None => args.host.bind_raw(&args.raw, |builder| builder.port(args.port.unwrap_or_default()))?,
    };
    if let Some(address) = args.admin {
        tracing::info!("the admin service is on {}", admin::serve(address, endpoint.clone())?);
    }
    runtime.block_on(async {
        let interruption = super::interruption()?;
        tracing::info!("serving Homa on {}", endpoint.local_addr());
        tokio::select! {
            result = echo(&endpoint) => result.map_err(Failure::failed)?,
            () = interruption => {}
        }
        let answered = endpoint.metrics().requests_accepted;
        endpoint.close(GRACE).await;
        Ok(output::line(format_args!("answered {answered} requests"))?)
    })
}
