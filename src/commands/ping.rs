//! `homafab ping`

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use homafab_base::ByteSize;
use homafab_base::units::Span;
use homafab_host::Endpoint;

use super::host::{HostArgs, RawArgs, any_port_toward, server_address};
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  homafab ping 10.0.0.1:4000 --udp --key service.key\n  \
                        homafab ping 10.0.0.1:4000 --interface eth0 --size 100KB --count 10")]
pub(crate) struct Args {
    /// The server. An IPv6 address goes in brackets
    #[arg(value_name = "HOST:PORT", value_parser = server_address)]
    server: SocketAddr,
    /// Calls over UDP, which needs no privilege
    #[arg(long)]
    udp: bool,
    #[command(flatten)]
    raw: RawArgs,
    #[command(flatten)]
    host: HostArgs,
    /// Each request's length
    #[arg(short, long, value_name = "N", default_value = "50")]
    size: ByteSize,
    /// How many calls to make, one after another
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    count: u32,
    /// The pause between calls
    #[arg(long, value_name = "TIME", default_value = "0s")]
    interval: Span,
    /// The longest to wait for a server that is alive [default: no limit]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

/// Bytes that differ from place to place and from call to call, so that a mix-up shows.
fn payload(call: u32, length: usize) -> Bytes {
    let words = (0u32..).flat_map(|index| (index ^ call.rotate_right(8)).wrapping_mul(0x9E37_79B1).to_be_bytes());
    words.take(length).collect()
}

fn micros(duration: Duration) -> String {
    format!("{:.1} us", duration.as_secs_f64() * 1e6)
}

/// Appends each call's time, or `None` if it failed.
async fn call_all(args: &Args, endpoint: &Endpoint, times: &mut Vec<Option<Duration>>) -> Outcome {
    for call in 1..=args.count {
        if call > 1 && !args.interval.0.is_zero() {
            tokio::time::sleep(args.interval.0).await;
        }
        let (request, start) = (payload(call, args.size.0 as usize), Instant::now());
        let limit = args.timeout.map_or(Duration::MAX, |limit| limit.0);
        let response = endpoint.call_within(args.server, request.clone(), limit).await;
        let time = start.elapsed();
        times.push(response.as_ref().is_ok_and(|response| *response == request).then_some(time));
        let outcome = match response {
            Ok(response) if response == request => format!("{} bytes in {}", response.len(), micros(time)),
            Ok(response) => format!("the response of {} bytes is not the request", response.len()),
            Err(error) => error.to_string(),
        };
        output::line(format_args!("call {call} to {}: {outcome}", args.server))?;
    }
    Ok(())
}

pub(crate) fn run(args: &Args) -> Outcome {
    if args.size.0 == 0 || args.size > args.host.max_message {
        let limit = args.host.max_message;
        return Err(Failure::bad_input(format!(
            "--size must be from 1B to {limit}; --max-message raises that at both ends"
        )));
    }
    if args.server.port() == 0 {
        return Err(Failure::bad_input("Homa has no port 0"));
    }
    let mut calls = Vec::new();
    super::runtime()?.block_on(async {
        let endpoint = match args.udp {
            true => args.host.bind_udp(any_port_toward(args.server))?,
            false => args.host.bind_raw(&args.raw, |builder| builder.toward(args.server.ip()))?,
        };
        let interruption = super::interruption()?;
        tokio::select! {
            result = call_all(args, &endpoint, &mut calls) => result,
            () = interruption => Ok(()),
        }
    })?;

    let mut times: Vec<_> = calls.iter().flatten().copied().collect();
    times.sort();
    let mut summary = format!("{} calls, {} answered", calls.len(), times.len());
    if !times.is_empty() {
        let [min, median, p99, max] =
            [0, 50, 99, 100].map(|percent| micros(times[(times.len() * percent).div_ceil(100).max(1) - 1]));
        summary += &format!("; min {min}, median {median}, P99 {p99}, max {max}");
    }
    output::line(summary)?;
    match calls.len() - times.len() {
        0 => Ok(()),
        failed => Err(Failure::failed(format!("{failed} of {} calls failed", calls.len()))),
    }
}
