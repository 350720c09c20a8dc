//! What the controller's container does.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use homafab_base::Time;
use homafab_controller::{Controller, Distribution};
use homafab_p4runtime::Client;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::ledger::Record;
use crate::live::external::{self, SwitchSide};
use crate::live::namespace::Namespace;
use crate::live::wiring::{self, HostSide};
use crate::live::{Sandbox, files, require};
use crate::{Error, Experiment, Heat, Run, Switches, Transport, Workload};

pub(super) const CAPTURE: &str = "/capture.pcap";
/// How long the controller waits for one more container to start.
const PATIENCE: Duration = Duration::from_secs(120);

/// An experiment that needs no file, and what to do with it.
#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    experiment: String,
    sizes: Vec<Distribution>,
    switches: Switches,
    transport: Transport,
    captures: bool,
}

impl Job {
    pub(super) fn new(
        experiment: &Experiment,
        switches: &Switches,
        transport: Transport,
        captures: bool,
    ) -> io::Result<Self> {
        let sizes = experiment.traffic.iter().map(|entry| entry.sizes.distribution.clone()).collect();
        Ok(Self {
            experiment: serde_json::to_string(experiment)?,
            sizes,
            switches: switches.clone(),
            transport,
            captures,
        })
    }

    fn read(text: &str) -> io::Result<(Self, Experiment)> {
        let job: Self = serde_json::from_str(text)?;
        let experiment = Experiment::parse_with_sizes(&job.experiment, &job.sizes).map_err(io::Error::other)?;
        Ok((job, experiment))
    }
}

#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    /// The other containers can start now.
    Waiting,
    Progress(f64),
    Unavailable(String),
    /// With the parts of a run that its own format leaves out.
    Done(Box<Run>, Vec<Record>, Time),
}

fn report(report: &Report) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(report)?)
}

/// The processes of `homafab container node NAME` that have stopped themselves to wait for their cables.
fn waiting_nodes() -> io::Result<BTreeMap<String, u32>> {
    let node = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let name = command.split_once("\0container\0node\0")?.1.split('\0').next()?;
        fs::read_to_string(entry.path().join("status")).ok()?.contains("State:\tT").then(|| (name.into(), pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(node).collect())
}

type Wired = (Vec<HostSide>, Vec<SwitchSide>, Vec<Controller<Client>>);

/// Waits for the other containers, cables them, lets them go on, and programs the switches.
fn wire(experiment: &Experiment, job: &Job) -> Result<Wired, Error> {
    let fabric = experiment.topology.fabric();
    let (mut nodes, mut last_news) = (BTreeMap::new(), Instant::now());
    let names = || fabric.hosts.iter().map(|host| &host.name).chain(&fabric.switches);
    while let Some(missing) = names().find(|name| !nodes.contains_key(*name)) {
        std::thread::sleep(Duration::from_millis(50));
        let before = std::mem::replace(&mut nodes, waiting_nodes()?);
        if before != nodes {
            last_news = Instant::now();
        } else if last_news.elapsed() > PATIENCE {
            return Err(io::Error::other(format!("the container of {missing} did not start")).into());
        }
    }
    let side = |name| Namespace::of(nodes[name]).map(|namespace| SwitchSide { namespace, number: 0 });
    let sides = fabric.switches.iter().map(side).collect::<io::Result<Vec<_>>>()?;
    let mut hosts = Vec::new();
    for host in &fabric.hosts {
        let (namespace, switch) = (Namespace::of(nodes[&host.name])?, &sides[host.at.switch].namespace);
        hosts.push(wiring::attach_host(experiment, &fabric, host, namespace, switch)?);
    }
    wiring::lay_trunks(&fabric, |switch| &sides[switch].namespace)?;
    let signal = |name: &String, signal| kill(Pid::from_raw(nodes[name] as i32), signal).map_err(io::Error::from);
    names().try_for_each(|name| signal(name, Some(Signal::SIGCONT)))?;
    let ended = |name| io::Error::other(format!("{name} ended as it started: does its image have the switch?"));
    let check = || fabric.switches.iter().try_for_each(|name| signal(name, None).map_err(|_| ended(name)));
    let controllers = external::program(experiment, job.transport, &job.switches, &sides, check)?;
    Ok((hosts, sides, controllers))
}

/// Runs the job on standard input, and reports on standard output. The process ends when its input does.
pub fn conduct_race() -> Result<(), Error> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let (job, experiment) = Job::read(&line)?;
    let orphaned = std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    Sandbox::raise_file_limit();
    if let Err(error) = require(&experiment, job.transport, false) {
        return Ok(report(&Report::Unavailable(error.to_string()))?);
    }
    files::check_transport(&experiment, job.transport)?;
    report(&Report::Waiting)?;
    let (hosts, switches, controllers) = wire(&experiment, &job)?;
    let heat = Heat {
        workload: &Workload::new(experiment),
        transport: job.transport,
        capture: job.captures.then_some(Path::new(CAPTURE)),
        progress: &mut |share| drop(report(&Report::Progress(share))),
    };
    let mut run = external::race(heat, hosts, &switches, controllers)?;
    let (records, origin) = (std::mem::take(&mut run.records), run.origin);
    report(&Report::Done(Box::new(run), records, origin))?;
    // The capture has yet to be copied out.
    let _ = orphaned.join();
    Ok(())
}

/// Cables and programs a Compose project's containers, and leaves them to themselves.
pub fn conduct_standing(job: &Path) -> Result<(), Error> {
    let (job, experiment) = Job::read(&fs::read_to_string(job)?)?;
    wire(&experiment, &job).map(drop)
}
