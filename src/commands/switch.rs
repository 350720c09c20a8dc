//! `homafab switch`

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use homafab_base::{BitRate, ByteSize, Link, Port};
use homafab_p4runtime::Tls;
use homafab_switch::live::{Bmv2, Bmv2Options, Forwarder, Status, StatusServer, serve_link_control};
use homafab_switch::{PortConfig, Server, ServerOptions, Switch, Units};

use super::drop_in::{self, interfaces};
use super::port;
use super::stop::Stop;
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(
    version,
    args_override_self = true,
    after_help = "Examples:
  homafab switch -i 1@veth1 -i 2@veth2 --rate 100Mbit
  homafab switch -i 0@veth0 --log-console --pcap pcaps basic.json -- --grpc-server-addr 127.0.0.1:50051 --cpu-port 510"
)]
pub(crate) struct Args {
    /// Attaches an interface as a port, from 0 to 510
    #[arg(short, long = "interface", value_name = "PORT@IFACE", value_parser = attachment)]
    interfaces: Vec<(Port, String)>,
    /// Runs simple_switch_grpc from PATH, with the kernel's shaper as its links, in place of the embedded switch
    #[arg(long, conflicts_with_all = ["tls_cert", "cells", "uplinks", "shared_buffer", "links_addr"])]
    bmv2: bool,
    /// Where to serve P4Runtime
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:9559")]
    grpc_addr: SocketAddr,
    /// The P4Runtime device id
    #[arg(long, value_name = "N", default_value_t = 1)]
    device_id: u64,
    /// Each port's rate [default: no limit]
    #[arg(long)]
    rate: Option<BitRate>,
    /// Gives one port a rate of its own; may be repeated
    #[arg(long, value_name = "PORT=RATE", value_parser = port_rate)]
    port_rate: Vec<(Port, BitRate)>,
    /// A port with no rate takes that of its interface's HTB class, which Mininet's `bw=` sets
    #[arg(long, conflicts_with = "bmv2")]
    tc_rates: bool,
    /// Also plays the links that lead to these ports. The lab's hosts keep to the rate, so nothing limits the queues
    #[arg(long, hide = true, value_delimiter = ',', value_parser = port)]
    uplinks: Vec<Port>,
    /// Link bytes to charge each frame beyond its length; real Ethernet takes 24
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    overhead: u8,
    /// What each port's eight queues share
    #[arg(long, value_name = "SIZE", default_value = "256KiB")]
    buffer: ByteSize,
    /// One buffer for all the ports in place of that, with dynamic thresholds
    #[arg(long, value_name = "SIZE", conflicts_with = "buffer")]
    shared_buffer: Option<ByteSize>,
    /// A queue may grow while it is below this many times the shared buffer's free bytes
    #[arg(long, value_name = "N", default_value_t = 1.0, requires = "shared_buffer")]
    alpha: f64,
    /// Lets the lab change the links' rates and losses from here
    #[arg(long, hide = true)]
    links_addr: Option<SocketAddr>,
    /// Shows the program depth in 80-byte cells and time in nanoseconds, as Tofino does
    #[arg(long)]
    cells: bool,
    /// The port for packet in and out
    #[arg(long, value_name = "PORT", value_parser = port)]
    cpu_port: Option<Port>,
    /// Answers each TCP connection here with the switch's drops and buffers, as JSON
    #[arg(long, value_name = "ADDR:PORT")]
    status_addr: Option<SocketAddr>,
    /// Ends when standard input does, so that it cannot outlive the program that started it
    #[arg(long)]
    until_eof: bool,
    /// Serves TLS with this certificate
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Admits only clients with a certificate from this authority
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    #[command(flatten)]
    drop_in: drop_in::Flags,
}

impl Args {
    /// Takes in the flags after `--`, which win over our own names for the same things.
    fn merge_target_flags(&mut self) {
        let target = self.drop_in.target();
        self.grpc_addr = target.grpc_server_addr.unwrap_or(self.grpc_addr);
        self.cpu_port = target.cpu_port.or(self.cpu_port);
        if target.grpc_server_ssl {
            (self.tls_cert, self.tls_key) = (target.grpc_server_cert, target.grpc_server_key);
            self.tls_ca = target.grpc_server_cacert.filter(|_| target.grpc_server_with_client_auth);
        }
    }
}

fn attachment(text: &str) -> Result<(Port, String), String> {
    let (number, name) =
        text.split_once('@').filter(|(_, name)| !name.is_empty()).ok_or("write PORT@IFACE, as in 1@veth1")?;
    Ok((port(number)?, name.into()))
}

fn port_rate(text: &str) -> Result<(Port, BitRate), String> {
    let (number, rate) = text.split_once('=').ok_or("write PORT=RATE, as in 1=40Gbit")?;
    Ok((port(number)?, rate.parse().map_err(|error| format!("{error}"))?))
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
    let is_attached = |port: Port| args.interfaces.iter().any(|(attached, _)| *attached == port);
    if let Some((port, _)) = args.port_rate.iter().find(|(port, _)| !is_attached(*port)) {
        return Err(Failure::bad_input(format!("--port-rate names port {port}, which has no interface")));
    }
    if args.cpu_port.is_some_and(|port| is_attached(port) || port.0 == 0) {
        return Err(Failure::bad_input("--cpu-port must be above 0, and have no interface"));
    }
    if args.shared_buffer.unwrap_or(args.buffer) < ByteSize(1_514) {
        let flag = if args.shared_buffer.is_some() { "--shared-buffer" } else { "--buffer" };
        return Err(Failure::bad_input(format!("{flag} must hold at least one full frame of 1514 bytes")));
    }
    if args.bmv2 && args.tls_cert.is_some() {
        return Err(Failure::bad_input("--bmv2 does not serve TLS"));
    }
    if !(args.alpha.is_finite() && args.alpha > 0.0) {
        return Err(Failure::bad_input("--alpha must be above 0"));
    }
    Ok(())
}

fn announce(args: &Args, address: SocketAddr, program: Option<&Path>) {
    let program = program.map_or("has no program yet".into(), |path| format!("runs {}", path.display()));
    tracing::info!("device {} serves P4Runtime on {address}, and {program}", args.device_id);
    args.drop_in.warn_of_ignored();
}

type Ports = Vec<(Port, String, PortConfig)>;

fn run_embedded(args: &Args, ports: &Ports, stop: &Stop, status: Option<&StatusServer>) -> Outcome<Status> {
    let identity = args.tls_cert.clone().zip(args.tls_key.clone());
    let tls = Tls { ca: args.tls_ca.clone(), identity, server_name: None }.server().map_err(Failure::bad_input)?;
    let cpu = args.cpu_port.map(|port| (port, PortConfig { link: None, buffer: args.buffer }));
    let all = ports.iter().map(|(port, _, config)| (*port, *config)).chain(cpu);
    let switch = Switch::new(all, if args.cells { Units::Tofino } else { Units::Bmv2 }, args.device_id).into_shared();
    if let Some(size) = args.shared_buffer {
        switch.lock().share_buffer(size, args.alpha);
    }
    let (program, log) = (args.drop_in.program()?, args.drop_in.logs.open_log()?);
    if let Some((path, json)) = &program {
        switch.lock().load_json(json).map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))?;
    }
    if let Some(tap) = args.drop_in.logs.tap(&args.interfaces, log.as_ref())? {
        switch.lock().set_tap(tap);
    }
    interfaces::follow_links(switch.clone(), args.interfaces.clone())?;
    args.links_addr.map(|address| serve_link_control(address, switch.clone())).transpose()?;
    let mut forwarder = Forwarder::open(switch.clone(), ports)?;
    for (port, _, config) in ports.iter().filter(|(port, ..)| args.uplinks.contains(port)) {
        config.link.into_iter().for_each(|link| forwarder.model_uplink(*port, link));
    }
    let server = Server::start(switch, ServerOptions { address: args.grpc_addr, device_id: args.device_id, tls });
    let mut server = server.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => Failure::bad_input(error),
        _ => Failure::failed(format!("cannot serve on {}: {error}", args.grpc_addr)),
    })?;
    if let Some(log) = log {
        server.log_to(move |line| log.line(line));
    }
    let waker = forwarder.waker();
    if let Some((port, cpu)) = args.cpu_port.and_then(|port| Some((port, server.take_cpu_port(move || waker.wake())?)))
    {
        forwarder.attach_cpu(port, cpu);
    }
    announce(args, server.address(), program.map(|(path, _)| path));
    stop.wakes(forwarder.waker());
    forwarder.run(status, || !stop.is_asked())?;
    Ok(forwarder.status())
}

fn run_bmv2(args: &Args, ports: Ports, stop: &Stop, status: Option<&StatusServer>) -> Outcome<Status> {
    let mut bmv2 = Bmv2::start(&Bmv2Options {
        ports,
        address: args.grpc_addr,
        device_id: args.device_id,
        cpu_port: args.cpu_port,
    })?;
    announce(args, bmv2.address(), None);
    stop.wakes(bmv2.waker());
    bmv2.run(status, || !stop.is_asked())?;
    Ok(bmv2.status()?)
}

pub(crate) fn run(mut args: Args) -> Outcome {
    args.merge_target_flags();
    let args = &args;
    check(args)?;
    let configure = |(port, name): &(Port, String)| {
        let rate = args.port_rate.iter().rfind(|(own, _)| own == port).map(|(_, rate)| *rate).or(args.rate);
        let rate = rate.or_else(|| args.tc_rates.then(|| interfaces::shaped_rate(name))?);
        let link = rate.map(|rate| Link { rate, overhead: args.overhead.into() });
        (*port, name.clone(), PortConfig { link, buffer: args.buffer })
    };
    let (ports, stop) = (args.interfaces.iter().map(configure).collect(), Stop::catch(args.until_eof)?);
    let bind = |address| {
        StatusServer::bind(address).map_err(|error| Failure::failed(format!("cannot serve on {address}: {error}")))
    };
    let server = args.status_addr.map(bind).transpose()?;
    let status = match args.bmv2 {
        true => run_bmv2(args, ports, &stop, server.as_ref())?,
        false => run_embedded(args, &ports, &stop, server.as_ref())?,
    };
    output::line(format_args!("{status}"))?;
    Ok(())
}
