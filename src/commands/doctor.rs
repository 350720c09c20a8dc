//! `homafab doctor`

use homafab_lab::Transport;
use homafab_lab::live::docker::Engine;
use homafab_lab::live::{Mininet, Sandbox};
use homafab_switch::live::Bmv2;

use super::run::default_experiment;
use crate::failure::Outcome;
use crate::output;

/// Whether the machine has something, and what to say of it.
type Finding = (bool, String);

fn program(name: &str, package: &str) -> Finding {
    match which::which(name) {
        Ok(found) => (true, found.display().to_string()),
        Err(_) => (false, format!("{name}, from {package}")),
    }
}

fn probed<T>(result: std::io::Result<T>, what: &str) -> Finding {
    result.map_or_else(|error| (false, error.to_string()), |_| (true, what.into()))
}

fn netns() -> Outcome<Vec<Finding>> {
    let experiment = default_experiment()?;
    let sandbox = match Sandbox::enter() {
        Ok(sandbox) => sandbox,
        Err(error) => return Ok(vec![(false, format!("network namespaces: {error}"))]),
    };
    let how = if sandbox.is_user_namespace() { "inside a user namespace" } else { "by this user's own privilege" };
    let mut findings = vec![(true, format!("network namespaces, {how}"))];
    let wiring = sandbox.try_wiring(&experiment);
    findings.push(match &wiring {
        Ok(None) => (true, "veth pairs, packet sockets and the tbf qdisc".into()),
        Ok(Some(error)) => {
            (false, format!("the tbf qdisc, which fair TCP runs need ({error}): `sudo modprobe sch_tbf`"))
        }
        Err(error) => (false, format!("veth pairs or packet sockets: try `sudo modprobe veth` ({error})")),
    });
    for transport in experiment.transports().iter().chain([&Transport::Dctcp]) {
        findings.push(match sandbox.obstacle(*transport) {
            None => (true, format!("transport {transport}")),
            Some(reason) => (false, format!("transport {transport}: {reason}")),
        });
    }
    findings.push(match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => (false, "a second core: on one, only slow links give valid runs".into()),
        cores => (true, format!("{cores} cores")),
    });
    Ok(findings)
}

pub(crate) fn run() -> Outcome {
    // Before this process leaves the machine's network namespace.
    let docker = probed(Engine::connect(), "a Docker Engine that answers");
    let findings = netns()?;
    let sections = [
        ("backend netns", findings),
        ("backend sim", vec![(true, "all that it needs".into())]),
        ("backend mininet", vec![probed(Mininet::probe(), "Mininet; it also needs what netns does")]),
        ("backend docker", vec![docker]),
        ("switch embedded", vec![(true, "the compiled P4 program, built in".into())]),
        ("switch bmv2", vec![probed(Bmv2::probe(), Bmv2::PROGRAM)]),
        ("editing the P4 program", vec![program("p4c-bm2-ss", "p4lang's p4lang-p4c package")]),
    ];
    for (title, findings) in sections {
        output::line(title)?;
        for (has, what) in findings {
            output::line(format_args!("  {}  {what}", if has { "has  " } else { "lacks" }))?;
        }
    }
    Ok(())
}
