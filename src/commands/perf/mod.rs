//! `homafab perf`: how fast the public tokio API is, beside the kernel's TCP on the same runtime.

mod homa;
mod tcp;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use homafab_base::ByteSize;
use homafab_base::units::Span;
use nix::time::ClockId;
use serde::Serialize;
use tokio::task::JoinSet;

use super::host::{HostArgs, server_address};
use crate::failure::{Failure, Outcome};
use crate::{http, output};

/// A request says in its first bytes how long a response it wants.
const MIN_REQUEST: u64 = 4;
/// Calls that end in the first tenth of the duration, or this long, are not counted: handshakes, page faults, slow start.
const MAX_WARM_UP: Duration = Duration::from_millis(200);
/// The most memory that TCP's calls may take at either end. Homa has its own cap.
const MAX_BUFFERS: u64 = 4 << 30;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Homa,
    Tcp,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  homafab perf --listen 0.0.0.0:4000\n  \
                        homafab perf 10.0.0.1:4000 --size 1MB --concurrency 2\n  \
                        homafab perf 10.0.0.1:4000 --transport tcp --format json")]
pub(crate) struct Args {
    /// The server to measure against. An IPv6 address goes in brackets
    #[arg(value_name = "HOST:PORT", value_parser = server_address, required_unless_present = "listen")]
    server: Option<SocketAddr>,
    /// Be the server, for both Homa over UDP and TCP on this port
    #[arg(long, value_name = "ADDR:PORT", value_parser = http::listen_address)]
    #[arg(conflicts_with_all = ["server", "transport", "size", "response", "concurrency", "peers", "duration", "format"])]
    listen: Option<SocketAddr>,
    /// Homa runs over UDP. TCP has a connection for each concurrent call, with TCP_NODELAY and CUBIC where it may
    #[arg(long, value_enum, default_value_t = Transport::Homa)]
    transport: Transport,
    /// Each request's length, from 4 bytes
    #[arg(short, long, value_name = "N", default_value = "50")]
    size: ByteSize,
    /// Each response's length
    #[arg(long, value_name = "N", default_value = "50")]
    response: ByteSize,
    /// How many calls to keep outstanding
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    concurrency: u32,
    /// Spreads those calls over this many Homa endpoints, as if they came from as many hosts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000))]
    peers: u32,
    /// How long to measure, after a short warm-up
    #[arg(short, long, value_name = "TIME", default_value = "3s")]
    duration: Span,
    /// How many threads run the calls and the endpoint
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    threads: u16,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    host: HostArgs,
}

/// What makes one call at a time.
trait Caller: Send + 'static {
    fn call(&mut self) -> impl Future<Output = Result<(), String>> + Send;
}

#[derive(Serialize)]
struct Figures {
    transport: Transport,
    calls: usize,
    seconds: f64,
    /// Of requests and responses together.
    goodput_bps: f64,
    calls_per_second: f64,
    p50_us: f64,
    p99_us: f64,
    /// This process's, with all that the kernel did for it. The server's is not in it.
    cpu_seconds: f64,
}

fn cpu_time() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

/// Calls until `end`. Returns the nanoseconds of each call that ended between `start` and then.
async fn keep_calling(mut caller: impl Caller, start: Instant, end: Instant) -> Result<Vec<f32>, String> {
    let (mut times, mut called) = (Vec::new(), Instant::now());
    let calls = async {
        loop {
            caller.call().await?;
            let answered = Instant::now();
            if answered >= end {
                return Ok::<(), String>(());
            }
            if answered >= start {
                times.push((answered - called).as_nanos() as f32);
            }
            called = answered;
        }
    };
    tokio::time::timeout_at(end.into(), calls).await.unwrap_or(Ok(()))?;
    Ok(times)
}

async fn measure(args: &Args, callers: Vec<impl Caller>) -> Outcome<Figures> {
    let start = Instant::now() + (args.duration.0 / 10).min(MAX_WARM_UP);
    let end = start + args.duration.0;
    let mut tasks: JoinSet<_> = callers.into_iter().map(|caller| keep_calling(caller, start, end)).collect();
    let cpu = tokio::spawn(async move {
        tokio::time::sleep_until(start.into()).await;
        let before = cpu_time()?;
        tokio::time::sleep_until(end.into()).await;
        Ok::<_, io::Error>(cpu_time()? - before)
    });
    let mut lists = Vec::new();
    while let Some(times) = tasks.join_next().await {
        lists
            .push(times.map_err(Failure::failed)?.map_err(|error| Failure::failed(format!("a call failed: {error}")))?);
    }
    let (cpu, mut times) = (cpu.await.map_err(Failure::failed)??, lists.concat());
    if times.is_empty() {
        return Err(Failure::failed(format!(
            "no call ended in {}: is the server there? If so, raise --duration",
            args.duration
        )));
    }
    times.sort_by(f32::total_cmp);
    let [p50_us, p99_us] = [50, 99].map(|percent| f64::from(times[(times.len() * percent).div_ceil(100) - 1]) / 1e3);
    let (calls, seconds) = (times.len(), args.duration.0.as_secs_f64());
    let calls_per_second = calls as f64 / seconds;
    let goodput_bps = calls_per_second * 8.0 * (args.size.0 + args.response.0) as f64;
    let (transport, cpu_seconds) = (args.transport, cpu.as_secs_f64());
    Ok(Figures { transport, calls, seconds, goodput_bps, calls_per_second, p50_us, p99_us, cpu_seconds })
}

fn check(args: &Args) -> Result<(), String> {
    let limit = args.host.max_message;
    for (flag, size, least) in [("--size", args.size, MIN_REQUEST), ("--response", args.response, 1)] {
        if size.0 < least || size > limit {
            return Err(format!("{flag} must be from {least}B to {limit}; --max-message raises that at both ends"));
        }
    }
    let is_tcp = args.transport == Transport::Tcp;
    let rules = [
        (args.peers <= args.concurrency, "--peers must be at most --concurrency"),
        (
            (Duration::from_millis(10)..=Duration::from_secs(600)).contains(&args.duration.0),
            "--duration must be from 10ms to 600s",
        ),
        (!is_tcp || args.host.key.is_none(), "--key is for Homa: TCP is measured without encryption"),
        (
            !is_tcp || u64::from(args.concurrency) * (args.size.0 + args.response.0) <= MAX_BUFFERS,
            "the calls would need over 4GiB",
        ),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule.into()))
}

async fn client(args: &Args, server: SocketAddr) -> Outcome {
    check(args).map_err(Failure::bad_input)?;
    let sizes = [args.size, args.response].map(|size| size.0 as u32);
    let figures = match args.transport {
        Transport::Homa => {
            measure(args, homa::callers(&args.host, server, sizes, args.concurrency, args.peers)?).await?
        }
        Transport::Tcp => measure(args, tcp::callers(server, sizes, args.concurrency).await?).await?,
    };
    let Figures { calls, seconds, goodput_bps, calls_per_second, p50_us, p99_us, cpu_seconds, .. } = figures;
    Ok(match args.format {
        Format::Json => output::json(&figures),
        Format::Text => output::line(format_args!(
            "{calls} calls in {seconds} s: {calls_per_second:.0} a second, {:.3} Gbit/s; \
             median {p50_us:.1} us, P99 {p99_us:.1} us; {cpu_seconds:.2} s of CPU here",
            goodput_bps / 1e9
        )),
    }?)
}

async fn server(args: &Args, address: SocketAddr) -> Outcome {
    let (interruption, endpoint) = (super::interruption()?, args.host.bind_udp(address)?);
    let listener = tcp::listen(endpoint.local_addr())?;
    tracing::info!("serving Homa over UDP, and TCP, on {}", endpoint.local_addr());
    let mut tasks = JoinSet::new();
    tasks.spawn(tcp::serve(listener, endpoint.max_message()));
    for _ in 0..args.threads {
        tasks.spawn(homa::serve(endpoint.clone()));
    }
    tokio::select! {
        _ = tasks.join_next() => Err(Failure::failed("the endpoint has closed")),
        () = interruption => Ok(()),
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    let runtime = match args.threads {
        1 => super::runtime()?,
        threads => tokio::runtime::Builder::new_multi_thread().worker_threads(threads.into()).enable_all().build()?,
    };
    match (args.listen, args.server) {
        (Some(address), _) => runtime.block_on(server(args, address)),
        (None, Some(address)) => runtime.block_on(client(args, address)),
        (None, None) => Err(Failure::bad_input("name a server, or --listen")),
    }
}
