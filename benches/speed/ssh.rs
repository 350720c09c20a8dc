//! The ssh backend's medians beside the netns backend's, for one incast. They should be within 20% of each other.
//!
//! Four namespaces with an sshd each stand in for the machines. Their agents and the switch share this machine's cores.

use std::process::Command;

use serde_json::Value;

use crate::machine::{Need, has};
use crate::rack::{Rack, TOPOLOGY};
use crate::{compare, homafab, interleave, output, skip};

const ROUNDS: usize = 3;
const TRANSPORTS: [&str; 3] = ["homa", "homa-udp", "tcp"];
const ENTRIES: [&str; 2] = ["bulk", "short"];

const INCAST: &str = "
transports: [homa, homa-udp, tcp]
duration: 1500ms
warmup: 0s
traffic:
  - { name: bulk, pattern: incast, to: h1, sizes: 40KB, load: 0.8 }
  - { name: short, pattern: fan-in, to: h1, sizes: 50B, rate: 300/s, response: 50B }
";

pub(crate) fn run() {
    if !has(Need::Sshd) {
        return skip("ssh", "it needs root, and openssh-server");
    }
    let (rack, mut count) = (Rack::new(), 0);
    std::fs::write(rack.path("netns.yaml"), format!("{TOPOLOGY}{INCAST}")).unwrap();
    let [ssh, netns] = interleave(ROUNDS, |side| {
        count += 1;
        let out = format!("out{count}");
        let mut command: Command = if side == 0 { rack.run(INCAST, &Rack::installed(), &out) } else { homafab() };
        if side == 1 {
            command.args(["run", "netns.yaml", "--backend", "netns", "--out", &out]).current_dir(rack.path(""));
        }
        output(&mut command);
        serde_json::from_slice::<Value>(&std::fs::read(rack.path(&out).join("results.json")).unwrap()).unwrap()
    });
    for (run, transport) in TRANSPORTS.iter().enumerate() {
        for (entry, name) in ENTRIES.iter().enumerate() {
            let median = |results: &Value| results["runs"][run]["traffic"][entry]["p50_us"].as_f64().unwrap() / 1e3;
            compare(&format!("ssh over netns: {transport}, P50 of {name} messages"), "ms", [&ssh, &netns], median);
        }
    }
}
