//! What `watch` tells Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;

use homafab_controller::{Policy, QueueCounts};

/// One switch, as of its last step.
#[derive(Default)]
pub(super) struct Status {
    pub is_up: bool,
    pub is_primary: bool,
    pub pushes: u64,
    pub policy: Policy,
    pub queues: Vec<QueueCounts>,
}

/// A metric's samples for one switch: further labels, and the value.
type Samples = Vec<(String, u64)>;

fn plain(value: impl Into<u64>) -> Samples {
    vec![(String::new(), value.into())]
}

fn by_queue(status: &Status, value: fn(&QueueCounts) -> u64) -> Samples {
    status
        .queues
        .iter()
        .map(|queue| (format!(",port=\"{}\",level=\"{}\"", queue.port, queue.level), value(queue)))
        .collect()
}

fn by_level(status: &Status) -> Samples {
    let own = status.policy.destinations.iter().map(|(address, cutoffs)| (address.to_string(), *cutoffs));
    let all = status.policy.default.map(|cutoffs| ("all".to_owned(), cutoffs)).into_iter().chain(own);
    all.flat_map(|(to, cutoffs)| {
        (0..)
            .zip(cutoffs.0)
            .map(move |(level, bytes)| (format!(",destination=\"{to}\",level=\"{level}\""), bytes.into()))
    })
    .collect()
}

/// The text exposition format, version 0.0.4.
pub(super) fn render(switches: &BTreeMap<String, Status>) -> String {
    let mut page = String::new();
    let mut metric = |name: &str, help: &str, samples: fn(&Status) -> Samples| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(page, "# HELP homafab_{name} {help}\n# TYPE homafab_{name} {kind}");
        for (switch, status) in switches {
            let switch = switch.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            for (labels, value) in samples(status) {
                let _ = writeln!(page, "homafab_{name}{{switch=\"{switch}\"{labels}}} {value}");
            }
        }
    };
    metric("switch_up", "Whether the switch answered at the last step.", |status| plain(status.is_up));
    metric("primary", "Whether this controller is the switch's primary.", |status| plain(status.is_primary));
    metric("pushes_total", "Cutoffs pushed, counting each destination.", |status| plain(status.pushes));
    metric("cutoff_bytes", "The longest message at each level.", by_level);
    metric("queue_packets_total", "Packets sent from each queue.", |status| by_queue(status, |queue| queue.packets));
    metric("queue_bytes_total", "Bytes sent from each queue.", |status| by_queue(status, |queue| queue.bytes));
    metric("queue_marks_total", "ECN marks at each queue.", |status| by_queue(status, |queue| queue.marks));
    metric("queue_trims_total", "Packets trimmed at each queue.", |status| by_queue(status, |queue| queue.trims));
    page
}
