//! Packets delivered for each second of simulating, with the same DCTCP messages on the same leaf-spine as ns-3.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::{compare, homafab, interleave, output, skip};

const NAME: &str = "simulator, DCTCP on a leaf-spine, against ns-3";
const MODULES: [&str; 5] = ["core", "network", "internet", "point-to-point", "traffic-control"];
/// Fewer than elsewhere, since ns-3 takes long.
const ROUNDS: usize = 3;

/// leaf_spine.cc has the same network.
const EXPERIMENT: &str = "
backend: sim
topology: { leaves: 4, spines: 2, hosts_per_leaf: 4, link: 10Gbit, uplink: 20Gbit, buffer: 500KB, ecn_threshold: 30KB }
transports: [dctcp]
tcp: { connections: 1, rto_min: 5ms }
warmup: 0s
duration: 20ms
traffic: [{ pattern: all-to-all, sizes: 200KB, load: 0.6 }]
";

/// Returns the packets and the seconds. Ours count the whole command, and ns-3's its event loop alone.
fn ours(folder: &Path) -> (f64, f64) {
    let _ = std::fs::remove_dir_all(folder.join("out"));
    let started = Instant::now();
    output(homafab().args(["run", "experiment.yaml", "--out", "out"]).current_dir(folder));
    let seconds = started.elapsed().as_secs_f64();
    let results: Value = serde_json::from_slice(&std::fs::read(folder.join("out/results.json")).unwrap()).unwrap();
    assert_eq!(results["runs"][0]["traffic"][0]["failed"], 0);
    (results["runs"][0]["frames"]["received"].as_f64().unwrap(), seconds)
}

fn theirs(folder: &Path) -> (f64, f64) {
    let printed = output(Command::new(folder.join("ns3")).arg(folder.join("out/messages.csv")));
    serde_json::from_str(&printed).unwrap()
}

pub(crate) fn run() {
    if which::which("g++").is_err() || !Path::new("/usr/include/ns3/tcp-dctcp.h").exists() {
        return skip(NAME, "it needs g++ and Debian's libns3-dev");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("experiment.yaml"), EXPERIMENT).unwrap();
    std::fs::write(folder.path().join("ns3.cc"), include_str!("leaf_spine.cc")).unwrap();
    let libraries = MODULES.map(|module| format!("-lns3-{module}"));
    output(Command::new("g++").args(["-std=c++17", "-O2", "ns3.cc", "-o", "ns3"]).args(libraries).current_dir(&folder));
    // Ours goes first, and ns-3 reads its messages.
    let [ours, theirs] = interleave(ROUNDS, |side| [ours, theirs][side](folder.path()));
    compare(NAME, "kpackets/s", [&ours, &theirs], |(packets, seconds)| packets / seconds / 1e3);
    compare("  the packets that each delivered", "thousand", [&ours, &theirs], |(packets, _)| packets / 1e3);
}
