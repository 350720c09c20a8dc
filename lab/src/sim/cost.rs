//! What one transport's simulated run will take, worked out before it starts.

use homafab_base::ByteSize;
use homafab_results::Transport;

use crate::experiment::Experiment;

// These sizes, in bytes, are fitted to the peak memory of MoE and all-to-all runs on 128 hosts.
const PROCESS: f64 = 25e6;
const SWITCH: f64 = 250e3;
/// Each end of a link: its queues, and the frames on the cable.
const PORT: f64 = 4e3;
/// A message's record, and its share of the statistics.
const MESSAGE: f64 = 200.0;
const MESSAGE_IN_FLIGHT: f64 = 1_100.0;
/// A packet in a queue. A message can put one BDP of them there before it hears from its receiver.
const PACKET: f64 = 380.0;
/// Both ends of a connection.
const CONNECTION: f64 = 4_500.0;
/// Most transports that connect ahead keep a pool of this many for each pair, unless it has fewer messages.
const POOL: f64 = 16.0;

/// How many data packets take as long as the closed loop needs to read one switch.
const PACKETS_PER_POLL: f64 = 1_000.0;

/// The run's work, counted in data packets.
pub(super) fn work(experiment: &Experiment) -> f64 {
    let polls = experiment
        .watch_interval
        .map_or(0.0, |interval| (experiment.warmup + experiment.duration).div_duration_f64(interval));
    experiment.data_packets() + polls * experiment.network.graph.switches().len() as f64 * PACKETS_PER_POLL
}

/// The most memory that the run will hold.
pub(super) fn memory(experiment: &Experiment, transport: Transport) -> ByteSize {
    let Experiment { network, path, warmup, duration, .. } = experiment;
    let connects = experiment.build(transport, false).is_ok_and(|transport| transport.needs().connects_ahead);
    let bdp_packets = (path.bdp() as f64 / f64::from(path.mtu)).max(2.0);
    let mut bytes =
        PROCESS + SWITCH * network.graph.switches().len() as f64 + PORT * 2.0 * network.graph.links().len() as f64;
    for entry in &experiment.traffic {
        let messages = entry.messages(network, *warmup, *duration);
        let queued = entry.packets_per_message(network).min(bdp_packets);
        bytes += MESSAGE * messages + (MESSAGE_IN_FLIGHT + PACKET * queued) * entry.messages_in_flight().min(messages);
        if connects {
            bytes += CONNECTION * messages.min(POOL * entry.pairs(network, *warmup, *duration));
        }
    }
    ByteSize(bytes as u64)
}
