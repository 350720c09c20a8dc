//! Closed-form times and rates: what the links alone allow.

use std::time::Duration;

use homafab_base::frame::{ETHERNET_HEADER, IPV4_HEADER};
use homafab_base::{BitRate, Link};
use homafab_proto::wire::DATA_HEADER;

use crate::experiment::{Experiment, HostId, Pace, Pattern, Topology, Traffic};

pub(crate) const MTU: u64 = 1500;
/// Link bytes that every IPv4 packet costs beyond its transport header and payload.
const FRAMING: u64 = (ETHERNET_HEADER + IPV4_HEADER) as u64 + Link::ETHERNET_OVERHEAD as u64;
const UDP_HEADER: u64 = 8;
const GRANT: u64 = FRAMING + 34;

fn packets(bytes: u64, header: u64) -> u64 {
    bytes.div_ceil(MTU - IPV4_HEADER as u64 - header)
}

fn link_bytes(bytes: u64, header: u64) -> u64 {
    bytes + packets(bytes, header) * (header + FRAMING)
}

fn homa_bytes(bytes: u64) -> u64 {
    link_bytes(bytes, DATA_HEADER as u64)
}

/// The rate of each link on a path.
fn path(topology: &Topology, crosses_core: bool) -> Vec<BitRate> {
    let core = if crosses_core { vec![topology.uplink(); 2] } else { Vec::new() };
    [vec![topology.link], core, vec![topology.link]].concat()
}

/// The time for one frame to be stored and forwarded along a path.
fn crossing(topology: &Topology, crosses_core: bool, frame: u64) -> Duration {
    let links = path(topology, crosses_core);
    let on_links: Duration = links.iter().map(|rate| rate.time_for(frame)).sum();
    on_links + topology.delay.0 * (links.len() as u32 - 1) + topology.host_delay.0
}

/// The least time for a message to cross an idle network as bare UDP datagrams, in IP packets of up to `mtu` bytes.
fn one_way(topology: &Topology, crosses_core: bool, bytes: u64, mtu: u64) -> Duration {
    let payload = mtu - IPV4_HEADER as u64 - UDP_HEADER;
    let total = bytes + bytes.div_ceil(payload) * (UDP_HEADER + FRAMING);
    let first = total.min(payload + UDP_HEADER + FRAMING);
    let (link, uplink, first_arrives) = (topology.link, topology.uplink(), crossing(topology, crosses_core, first));
    if !crosses_core || topology.paths() == 1 {
        let slowest = if crosses_core { link.min(uplink) } else { link };
        return first_arrives + slowest.time_for(total - first);
    }
    // Sprayed packets use every path at once, and a short last one can overtake the others.
    let last = (total - 1) % first + 1;
    let full_frames_arrive = first_arrives + link.time_for(total.saturating_sub(first + last % first));
    let last_arrives = crossing(topology, true, last) + link.time_for(total - last);
    let first_to_arrive = (first_arrives - link.time_for(first)).min(last_arrives - link.time_for(last));
    let core = BitRate::from_bps(uplink.bps() * u64::from(topology.paths()));
    let through_core = crossing(topology, true, last) - uplink.time_for(last) + core.time_for(total);
    full_frames_arrive.max(first_to_arrive + link.time_for(total)).max(through_core)
}

/// The least time for a request and any response on an idle network.
///
/// It is that of bare UDP datagrams, so that no transport's headers are favoured. Small packets pipeline better and large
/// ones have fewer headers, so it takes the best of `mtus`, the packet sizes in the race.
pub(crate) fn best_time(
    topology: &Topology,
    mtus: &[u64],
    hosts: [HostId; 2],
    request: u32,
    response: Option<u32>,
) -> Duration {
    let [a, b] = hosts.map(|host| host.0 / topology.hosts_per_switch());
    let best =
        |bytes: u32| mtus.iter().map(|mtu| one_way(topology, a != b, bytes.into(), *mtu)).min().unwrap_or_default();
    best(request) + response.map_or(Duration::ZERO, best)
}

/// The unloaded round-trip time (RTT) of the longest path: a control packet one way, and a full one back.
pub(crate) fn round_trip(topology: &Topology) -> Duration {
    let crosses_core = topology.hosts() > topology.hosts_per_switch();
    let full = MTU - IPV4_HEADER as u64 + FRAMING;
    crossing(topology, crosses_core, GRANT) + crossing(topology, crosses_core, full)
}

/// The link bytes that Homa puts on a receiver's link for one of an entry's messages, on average.
fn homa_cost(topology: &Topology, entry: &Traffic) -> f64 {
    let unscheduled = topology.link.bytes_in(round_trip(topology));
    let grants = |bytes: u64| packets(bytes.saturating_sub(unscheduled), DATA_HEADER as u64) * GRANT;
    let reverse = entry.reverse_bytes();
    entry.sizes.distribution.expectation(|size| {
        let inward = homa_bytes(size) + grants(reverse);
        // Where every host also sends, its link carries the answers to its own messages too.
        let own = if entry.pattern == Pattern::AllToAll { homa_bytes(reverse) + grants(size) } else { 0 };
        (inward + own) as f64
    })
}

/// The shape of one round, or of one step of a job.
struct Round {
    messages: f64,
    /// How many of them the busiest host gets.
    to_busiest: u32,
    /// How many times a host must wait for another.
    waits: u32,
}

fn round(entry: &Traffic) -> Round {
    let (gpus, fan_in) = (u32::from(entry.gpus.unwrap_or(1)), u32::from(entry.fan_in.unwrap_or(2)));
    let (receivers, to_busiest, waits) = match entry.pattern {
        Pattern::KvCache => (gpus, fan_in, 1),
        Pattern::Barrier => (2, gpus - 1, 1),
        Pattern::AllReduce => (gpus, 2 * (gpus - 1), gpus - 1),
        Pattern::Moe => (gpus, 2 * (gpus - 1), 1),
        _ => (1, fan_in, 0),
    };
    Round { messages: f64::from(receivers) * f64::from(to_busiest), to_busiest, waits }
}

/// About how long a round or a step takes on an idle network.
pub(crate) fn round_time(topology: &Topology, entry: &Traffic) -> Duration {
    let Round { to_busiest, waits, .. } = round(entry);
    let on_the_link = topology.link.time_for((homa_cost(topology, entry) * f64::from(to_busiest)) as u64);
    on_the_link + round_trip(topology) * waits + entry.compute.unwrap_or_default().0
}

/// The link time of the messages that may start at once, if each were as long as the entry allows.
pub(crate) fn longest_burst(topology: &Topology, entry: &Traffic) -> Duration {
    let bytes = homa_bytes(entry.sizes.distribution.max()) + homa_bytes(entry.reverse_bytes());
    let senders = if entry.pattern == Pattern::FanIn { 2 } else { round(entry).to_busiest };
    topology.link.min(topology.uplink()).time_for(bytes * u64::from(senders))
}

/// Messages per second over all of an entry's senders.
pub(crate) fn message_rate(topology: &Topology, entry: &Traffic) -> f64 {
    let receivers = if entry.pattern == Pattern::AllToAll { topology.hosts() } else { 1 };
    match entry.pace {
        Pace::Rate(rate) => rate,
        Pace::Load(load) => {
            load * (f64::from(receivers) * topology.link.bps() as f64 / 8.0 / homa_cost(topology, entry))
        }
        Pace::Rounds(_) => round(entry).messages / round_time(topology, entry).as_secs_f64().max(1e-9),
    }
}

/// How many messages an entry has, on average.
pub(crate) fn messages(topology: &Topology, entry: &Traffic, warmup: Duration, duration: Duration) -> f64 {
    if let Pace::Rounds(rounds) = entry.pace {
        return f64::from(rounds) * round(entry).messages;
    }
    let active = entry.active(warmup, duration);
    let expected = message_rate(topology, entry) * (active.end - active.start);
    // One round always falls on the start.
    if entry.pattern.is_synchronised() { expected.max(round(entry).messages) } else { expected }
}

/// How many packets an experiment's messages fill, on average.
pub(crate) fn data_packets(experiment: &Experiment) -> f64 {
    let of = |entry: &Traffic| {
        let each =
            |size| (packets(size, DATA_HEADER as u64) + packets(entry.reverse_bytes(), DATA_HEADER as u64)) as f64;
        messages(&experiment.topology, entry, experiment.warmup.0, experiment.duration.0)
            * entry.sizes.distribution.expectation(each)
    };
    experiment.traffic.iter().map(of).sum()
}
