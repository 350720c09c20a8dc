//! The simulator against the Ultra Ethernet Consortium's `htsim_uec`, on the same flows, fabric and packet size; and how
//! it scales with hosts and threads. Ours runs Homa, and htsim runs NSCC.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{compare, interleave, output, skip};

const ROUNDS: usize = 3;
const MTU: u32 = 4_150;
const MESSAGE_BYTES: u64 = 2_000_000;

/// A leaf-spine with full bisection bandwidth and cables of 1 us, whose hosts send 2 MB messages to each other at 60% load.
#[derive(Clone, Copy)]
struct Fabric {
    leaves: u32,
    hosts_per_leaf: u32,
    gbps: u32,
    duration_us: u32,
}

const SMALL: Fabric = Fabric { leaves: 8, hosts_per_leaf: 16, gbps: 100, duration_us: 5_000 };
const MEDIUM: Fabric = Fabric { leaves: 32, hosts_per_leaf: 32, gbps: 100, duration_us: 1_000 };
const SMALL_AND_FAST: Fabric = Fabric { gbps: 400, duration_us: 2_000, ..SMALL };
const LARGE: Fabric = Fabric { leaves: 128, hosts_per_leaf: 64, gbps: 400, duration_us: 100 };

impl Fabric {
    fn hosts(self) -> u32 {
        self.leaves * self.hosts_per_leaf
    }

    fn experiment(self) -> String {
        let Self { leaves, hosts_per_leaf, gbps, duration_us } = self;
        format!(
            "backend: sim\ntransports: [homa]\nwarmup: 0s\nduration: {duration_us}us\n\
             topology: {{ leaves: {leaves}, spines: {hosts_per_leaf}, hosts_per_leaf: {hosts_per_leaf}, \
             link: {gbps}Gbit, link_delay: 1us, delay: 0s, mtu: {MTU} }}\n\
             traffic: [{{ pattern: all-to-all, sizes: {MESSAGE_BYTES}, load: 0.6 }}]\n"
        )
    }

    /// The same network as htsim's `.topo` file.
    fn topo(self) -> String {
        let (Self { leaves, hosts_per_leaf, gbps, .. }, hosts) = (self, self.hosts());
        let links = format!("Downlink_speed_Gbps {gbps}\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 0");
        format!(
            "Nodes {hosts}\nTiers 2\nPodsize {hosts}\n\n\
             Tier 0\n{links}\nRadix_Down {hosts_per_leaf}\nRadix_Up {hosts_per_leaf}\n\n\
             Tier 1\n{links}\nRadix_Down {leaves}\n"
        )
    }
}

/// What a whole command took, as GNU time measures it.
struct Cost {
    cpu_seconds: f64,
    wall_seconds: f64,
    peak_mib: f64,
    /// How many times a packet crossed a switch. Only ours says.
    hops: f64,
}

fn timed(folder: &Path, program: impl AsRef<Path>, arguments: &str) -> (Cost, String) {
    let mut command = Command::new("time");
    command.args(["--output", "cost", "--format", "%U %S %e %M"]).arg(program.as_ref()).args(arguments.split(' '));
    let printed = output(command.current_dir(folder));
    let cost = fs::read_to_string(folder.join("cost")).unwrap();
    let cost: Vec<f64> = cost.split_whitespace().map(|number| number.parse().unwrap()).collect();
    (Cost { cpu_seconds: cost[0] + cost[1], wall_seconds: cost[2], peak_mib: cost[3] / 1024.0, hops: 0.0 }, printed)
}

fn ours(folder: &Path, fabric: Fabric, threads: usize) -> Cost {
    let _ = fs::remove_dir_all(folder.join("out"));
    fs::write(folder.join("experiment.yaml"), fabric.experiment()).unwrap();
    let arguments = format!("run experiment.yaml --out out --threads {threads}");
    let (cost, _) = timed(folder, env!("CARGO_BIN_EXE_homafab"), &arguments);
    let results: Value = serde_json::from_slice(&fs::read(folder.join("out/results.json")).unwrap()).unwrap();
    assert_eq!(results["runs"][0]["traffic"][0]["failed"], 0);
    // A packet crosses one switch within a leaf, and otherwise three.
    let within_leaf = f64::from(fabric.hosts_per_leaf - 1) / f64::from(fabric.hosts() - 1);
    Cost { hops: results["runs"][0]["frames"]["received"].as_f64().unwrap() * (3.0 - 2.0 * within_leaf), ..cost }
}

/// Runs the messages of our last run.
fn theirs(folder: &Path, fabric: Fabric, htsim: &Path) -> Cost {
    let rows = csv::Reader::from_path(folder.join("out/messages.csv")).unwrap().into_records();
    let flow = |(row, id): (csv::Result<csv::StringRecord>, u32)| {
        let row = row.unwrap();
        let [src, dst] = [3, 4].map(|column| row[column][1..].parse::<u32>().unwrap() - 1);
        // htsim_uec starts flows on whole microseconds.
        let start_us: f64 = row[7].parse().unwrap();
        format!("{src}->{dst} id {id} start {start_us:.0} size {}\n", &row[5])
    };
    let flows: Vec<_> = rows.zip(1..).map(flow).collect();
    let matrix = format!("Nodes {}\nConnections {}\n{}", fabric.hosts(), flows.len(), flows.concat());
    fs::write(folder.join("flows.cm"), matrix).unwrap();
    fs::write(folder.join("fabric.topo"), fabric.topo()).unwrap();
    let arguments = format!(
        "-tm flows.cm -topo fabric.topo -sender_cc_only -mtu {MTU} -linkspeed {} -end {}",
        fabric.gbps * 1_000,
        fabric.duration_us + 20_000
    );
    let (cost, printed) = timed(folder, htsim, &arguments);
    assert_eq!(printed.matches(" finished at ").count(), flows.len(), "htsim left flows unfinished");
    cost
}

fn has_time(name: &str) -> bool {
    let found = which::which("time").is_ok();
    if !found {
        skip(name, "it needs GNU time");
    }
    found
}

pub(crate) fn against_htsim() {
    const NAME: &str = "simulator, against htsim_uec";
    let Ok(htsim): Result<PathBuf, _> = which::which("htsim_uec") else {
        return skip(NAME, "htsim_uec is not on PATH");
    };
    if !has_time(NAME) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for fabric in [SMALL, MEDIUM] {
        // Ours goes first, and htsim reads its messages.
        let [ours, theirs] = interleave(ROUNDS, |side| match side {
            0 => ours(folder.path(), fabric, 1),
            _ => theirs(folder.path(), fabric, &htsim),
        });
        compare(&format!("{NAME}, {} hosts: CPU time", fabric.hosts()), "s", [&ours, &theirs], |it| it.cpu_seconds);
        compare("  peak memory", "MiB", [&ours, &theirs], |it| it.peak_mib);
    }
}

pub(crate) fn scaling() {
    const NAME: &str = "simulator at 400 Gbit/s, 8,192 hosts against 128: each hop";
    if !has_time(NAME) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [large, small] = interleave(ROUNDS, |side| ours(folder.path(), [LARGE, SMALL_AND_FAST][side], 1));
    compare(NAME, "ns", [&large, &small], |it| it.cpu_seconds * 1e9 / it.hops);
    compare("  peak memory", "MiB", [&large, &small], |it| it.peak_mib);
    let [two, one] = interleave(ROUNDS, |side| ours(folder.path(), MEDIUM, 2 - side));
    compare("simulator, 1,024 hosts, two threads against one", "Mhops/s", [&two, &one], |it| {
        it.hops / it.wall_seconds / 1e6
    });
}
