//! Switches that are `homafab switch` processes, whoever starts them.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use homafab_base::Link;
use homafab_controller::{Attachment, Controller};
use homafab_p4runtime::{Client, ClientOptions};
use homafab_switch::live::Status;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::monitor::Monitor;
use super::namespace::Namespace;
use super::race;
use super::wiring::{HostSide, port_name};
use crate::{Error, Experiment, Heat, Run, SwitchKind, Switches, Transport, control};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_GRPC_PORT: u16 = 9559;
const FIRST_STATUS_PORT: u16 = 19559;

/// Where a switch answers.
pub(super) struct SwitchSide {
    pub namespace: Namespace,
    /// Which of the namespace's switches it is. That sets its TCP ports and its device id.
    pub number: u16,
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

impl SwitchSide {
    pub(super) fn status(&self) -> io::Result<Status> {
        self.namespace.run(|| Status::fetch(loopback(FIRST_STATUS_PORT + self.number)))
    }

    fn connect(&self) -> Result<Client, Error> {
        let mut options = ClientOptions::new(loopback(FIRST_GRPC_PORT + self.number).to_string());
        // BMv2 is slow to load a program and to read a counter, above all on a busy machine.
        (options.device_id, options.timeout) = (u64::from(self.number) + 1, START_TIMEOUT);
        self.namespace.run(|| Ok(Client::connect(options).map_err(homafab_controller::Error::from)?))
    }
}

pub(super) fn interface_arguments(experiment: &Experiment, switch: usize) -> Vec<String> {
    let fabric = experiment.topology.fabric();
    let attach = |(port, _)| format!("--interface={port}@{}", port_name(&fabric, Attachment { switch, port }));
    experiment.topology.links(&fabric, switch).into_iter().map(attach).collect()
}

/// All the other arguments of `homafab switch`.
pub(super) fn arguments(experiment: &Experiment, kind: SwitchKind, switch: usize, number: u16) -> Vec<String> {
    let topology = &experiment.topology;
    let mut arguments = vec![
        if kind == SwitchKind::Bmv2 { "--bmv2" } else { "--cells" }.into(),
        format!("--rate={}", topology.link),
        format!("--overhead={}", Link::ETHERNET_OVERHEAD),
        format!("--buffer={}", topology.buffer),
        format!("--device-id={}", number + 1),
        format!("--grpc-addr={}", loopback(FIRST_GRPC_PORT + number)),
        format!("--status-addr={}", loopback(FIRST_STATUS_PORT + number)),
    ];
    let fabric = topology.fabric();
    // The hosts' own shapers are token buckets, which pass a lone frame in no time.
    let hosts = fabric.hosts.iter().filter(|host| host.at.switch == switch && kind == SwitchKind::Embedded);
    arguments.extend(hosts.map(|host| format!("--uplinks={}", host.at.port)));
    let others = topology.links(&fabric, switch).into_iter().filter(|(_, link)| link.rate != topology.link);
    arguments.extend(others.map(|(port, link)| format!("--port-rate={port}={}", link.rate)));
    arguments
}

/// Waits until every switch answers, and programs it. `check` fails if one has ended.
pub(super) fn program(
    experiment: &Experiment,
    transport: Transport,
    switches: &Switches,
    sides: &[SwitchSide],
    mut check: impl FnMut() -> io::Result<()>,
) -> Result<Vec<Controller<Client>>, Error> {
    let started = Instant::now();
    for side in sides {
        while let Err(error) = side.status() {
            check()?;
            if started.elapsed() > START_TIMEOUT {
                return Err(
                    io::Error::other(format!("a switch did not start within {START_TIMEOUT:?}: {error}")).into()
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    let clients = sides.iter().map(SwitchSide::connect).collect::<Result<Vec<_>, _>>()?;
    Ok(control::program(clients, experiment, transport, switches)?)
}

pub(super) fn race(
    heat: Heat<'_>,
    mut hosts: Vec<HostSide>,
    switches: &[SwitchSide],
    mut controllers: Vec<Controller<Client>>,
) -> Result<Run, Error> {
    let monitor = Monitor::open(&heat.workload.experiment, switches, &hosts, heat.capture)?;
    race::run(heat, &mut hosts, &mut controllers, |signals| monitor.run(signals))
}

/// A child process that speaks JSON, a line at a time, and ends when its standard input does.
pub(super) struct Helper {
    name: String,
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its standard error, which is shown only if it fails.
    log: std::fs::File,
}

impl Helper {
    pub(super) fn start(name: &str, command: &mut Command) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { name: name.into(), child, output, log })
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let sent = self.child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(line.as_bytes()));
        sent.map_err(|_| self.failure())
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        serde_json::from_str(&line).map_err(|_| self.failure())
    }

    /// Fails if the process has ended.
    pub(super) fn check(&mut self) -> io::Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |_| Err(self.failure()))
    }

    fn failure(&mut self) -> io::Error {
        self.finish();
        let mut log = String::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_string(&mut log));
        io::Error::other(format!("{} ended early: {}", self.name, log.trim().trim_start_matches("error: ")))
    }

    fn finish(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.finish();
    }
}
