//! `homafab serve`

use std::net::SocketAddr;

use homafab_host::{Endpoint, Error};

use super::host::HostArgs;
use crate::failure::{Failure, Outcome};
use crate::{admin, http, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab serve --interface eth0 --port 4000")]
pub(crate) struct Args {
    #[command(flatten)]
    host: HostArgs,
    /// The Homa port to serve
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Lets a controller read and set this host's cutoffs over HTTP. A bare port is on loopback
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
    let endpoint = args.host.bind(|builder| builder.port(args.port))?;
    if let Some(address) = args.admin {
        tracing::info!("the admin service is on {}", admin::serve(address, endpoint.clone())?);
    }
    super::runtime()?.block_on(async {
        let interruption = super::interruption()?;
        tracing::info!("serving Homa on {}", endpoint.local_addr());
        tokio::select! {
            result = echo(&endpoint) => result.map_err(Failure::failed),
            () = interruption => Ok(output::line(format_args!("answered {} requests", endpoint.metrics().requests_accepted))?),
        }
    })
}
