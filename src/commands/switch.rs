//! `homafab switch`

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use homafab_base::{BitRate, ByteSize, Link, Port};
use homafab_p4runtime::Tls;
use homafab_switch::live::Forwarder;
use homafab_switch::{PortConfig, Server, ServerOptions, Switch, Units};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab switch -i 1@veth1 -i 2@veth2 --rate 100Mbit")]
pub(crate) struct Args {
    /// Attaches an interface as a port, from 0 to 510
    #[arg(short, long = "interface", value_name = "PORT@IFACE", value_parser = attachment)]
    interfaces: Vec<(Port, String)>,
    /// Where to serve P4Runtime
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:9559")]
    grpc_addr: SocketAddr,
    /// The P4Runtime device id
    #[arg(long, value_name = "N", default_value_t = 1)]
    device_id: u64,
    /// Each port's rate [default: no limit]
    #[arg(long)]
    rate: Option<BitRate>,
    /// Link bytes to charge each frame beyond its length; real Ethernet takes 24
    #[arg(long, value_name = "BYTES", default_value_t = 0, requires = "rate")]
    overhead: u8,
    /// What each port's eight queues share
    #[arg(long, value_name = "SIZE", default_value = "256KiB")]
    buffer: ByteSize,
    /// Serves TLS with this certificate
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Admits only clients with a certificate from this authority
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

fn attachment(text: &str) -> Result<(Port, String), String> {
    let (port, name) =
        text.split_once('@').filter(|(_, name)| !name.is_empty()).ok_or("write PORT@IFACE, as in 1@veth1")?;
    let port = port.parse().ok().map(Port).filter(|port| *port <= Port::MAX).ok_or("a port is from 0 to 510")?;
    Ok((port, name.into()))
}

fn check(args: &Args) -> Outcome {
    for (index, (port, name)) in args.interfaces.iter().enumerate() {
        if let Some((other, taken)) =
            args.interfaces[..index].iter().find(|(other, taken)| other == port || taken == name)
        {
            return Err(Failure::bad_input(format!("{port}@{name} clashes with {other}@{taken}")));
        }
        homafab_base::io::interface(name).map_err(Failure::bad_input)?;
    }
    if args.buffer < ByteSize(1_514) {
        return Err(Failure::bad_input("--buffer must hold at least one full frame of 1514 bytes"));
    }
    Ok(())
}

pub(crate) fn run(args: &Args) -> Outcome {
    check(args)?;
    let identity = args.tls_cert.clone().zip(args.tls_key.clone());
    let tls = Tls { ca: args.tls_ca.clone(), identity, server_name: None }.server().map_err(Failure::bad_input)?;
    let config =
        PortConfig { link: args.rate.map(|rate| Link { rate, overhead: args.overhead.into() }), buffer: args.buffer };
    let switch = Switch::new(args.interfaces.iter().map(|(port, _)| (*port, config)), Units::Bmv2, 1).into_shared();
    let mut forwarder = Forwarder::open(switch.clone(), &args.interfaces)?;
    let runtime = super::runtime()?;
    let interruption = runtime.block_on(async { super::interruption() })?;
    let server =
        Server::start(switch.clone(), ServerOptions { address: args.grpc_addr, device_id: args.device_id, tls });
    let server = server.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => Failure::bad_input(error),
        _ => Failure::failed(format!("cannot serve on {}: {error}", args.grpc_addr)),
    })?;
    tracing::info!("device {} serves P4Runtime on {}, and has no program yet", args.device_id, server.address());

    static STOP: AtomicBool = AtomicBool::new(false);
    let waker = forwarder.waker();
    std::thread::spawn(move || {
        runtime.block_on(interruption);
        STOP.store(true, Ordering::Relaxed);
        waker.wake();
    });
    forwarder.run(|| !STOP.load(Ordering::Relaxed))?;

    let (counts, health) = (switch.lock().counts(), forwarder.health());
    output::line(format_args!(
        "received {}, copied {}, sent {}; dropped {} in the pipeline, {} in buffers and {} in sockets; at most {:?} late",
        counts.received,
        counts.copies,
        counts.sent,
        counts.pipeline_drops,
        counts.buffer_drops,
        health.socket_drops,
        health.latest
    ))?;
    if health.oversized > 0 {
        tracing::warn!(
            "{} frames were longer than any MTU: run `ethtool -K IFACE tx off gro off` on the hosts",
            health.oversized
        );
    }
    Ok(())
}
