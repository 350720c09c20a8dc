//! The scenarios: each is a network and some traffic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::{BitRate, ByteSize, Faults};
use homafab_topology::{BestTimes, Builder, Cable, Hardware, HostId, Topology};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Flow, Message, MessageId, Path};

pub(super) const CABLE_DELAY: Duration = Duration::from_micros(2);
const RATE: BitRate = BitRate::from_mbps(10_000);
/// Virtual time costs nothing, so this leaves room for an RTO of 200 ms to double eight times.
const TIMEOUT: Duration = Duration::from_secs(120);
const ENTRIES: usize = 3;
/// The ends of the range, and both sides of the usual payloads of one packet.
const SIZES: [u32; 18] = [
    1, 2, 7, 64, 1_023, 1_024, 1_025, 1_424, 1_425, 1_448, 1_449, 1_500, 4_096, 4_097, 20_000, 65_536, 99_999, 300_000,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The buffer holds all the traffic, so even an unreliable transport must deliver.
    Clean,
    Faulty,
    Incast,
    /// Marks and trims at random.
    Signals,
    Garbling,
}

pub(super) struct Scenario {
    pub name: &'static str,
    pub kind: Kind,
    pub faults: Faults,
    pub path: Path,
    pub topology: Arc<Topology>,
}

/// A message, and how long after every host is ready it starts.
#[derive(Clone, Copy)]
pub(super) struct Planned {
    pub after: Duration,
    pub message: Message,
}

impl Scenario {
    /// `mtu` is the experiment's, if it gives one.
    pub(super) fn all(mtu: Option<u32>) -> [Self; 8] {
        let none = Faults::default();
        let all = Faults { loss: 0.02, duplicate: 0.1, reorder: 0.05 };
        [
            Self::new("clean", Kind::Clean, none),
            Self::new("loss", Kind::Faulty, Faults { loss: all.loss, ..none }),
            Self::new("duplication", Kind::Faulty, Faults { duplicate: all.duplicate, ..none }),
            Self::new("reordering", Kind::Faulty, Faults { reorder: all.reorder, ..none }),
            Self::new("all faults", Kind::Faulty, all),
            Self::new("incast", Kind::Incast, none),
            Self::new("marks and trims", Kind::Signals, none),
            Self::new("garbling", Kind::Garbling, none),
        ]
        .map(|mut scenario| {
            scenario.path.mtu = mtu.unwrap_or(scenario.path.mtu);
            scenario.path.is_mtu_given = mtu.is_some();
            scenario
        })
    }

    fn new(name: &'static str, kind: Kind, faults: Faults) -> Self {
        let hosts = if kind == Kind::Incast { 9 } else { 4 };
        let mut hardware = Hardware::new(RATE);
        hardware.cable = Cable::new(RATE, CABLE_DELAY);
        hardware.switch_delay = Duration::ZERO;
        hardware.host_delay = Duration::ZERO;
        hardware.buffer = match kind {
            Kind::Clean => ByteSize(4_000_000),
            Kind::Faulty | Kind::Signals | Kind::Garbling => ByteSize(256_000),
            Kind::Incast => ByteSize(32_000),
        };
        let mut builder = Builder::new(hardware);
        let switch = builder.add_switch("s1");
        for _ in 0..hosts {
            builder.add_host_on(switch);
        }
        let topology = builder.build().expect("a star is a valid topology");
        let rtt = BestTimes::of(&topology).expect("a star is connected").longest_rtt([1_500, 64]);
        let has_faults = kind == Kind::Faulty;
        let path = Path { buffer: hardware.buffer, hosts, has_faults, timeout: TIMEOUT, ..Path::new(RATE, rtt) };
        Self { name, kind, faults, path, topology: Arc::new(topology) }
    }

    /// The messages, in the order in which they start.
    pub(super) fn traffic(&self, seed: u64) -> Vec<Planned> {
        let mut plan = if self.kind == Kind::Incast { self.incast() } else { self.mixed(seed) };
        plan.sort_by_key(|planned| planned.after);
        let mut started = vec![0; self.path.hosts as usize];
        for Planned { message, .. } in &mut plan {
            let count = &mut started[message.id.client.index()];
            message.id.sequence = *count;
            *count += 1;
        }
        plan
    }

    /// Each size as a one-way message, as a request and as a response, and many short calls, all within 500 us.
    fn mixed(&self, seed: u64) -> Vec<Planned> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let one_way = SIZES.map(|bytes| (bytes, None));
        let calls = SIZES.into_iter().zip(SIZES.into_iter().rev().map(Some));
        // The loss of a message's only packet, or of its last ACK, is the hardest to notice.
        let short_calls = (1..=60).map(|step| (step * 11, Some(step * 5)));
        let hosts = self.path.hosts;
        let place = |(bytes, response)| {
            let client = rng.random_range(0..hosts);
            let server = (client + rng.random_range(1..hosts)) % hosts;
            let mut message = unnumbered(client, server, bytes, response);
            message.entry = rng.random_range(0..ENTRIES as u32) as usize;
            Planned { after: Duration::from_nanos(rng.random_range(0..500_000)), message }
        };
        one_way.into_iter().chain(calls).chain(short_calls).map(place).collect()
    }

    /// All at once, each other host sends `h1` a long message, and `h1` asks each for three responses.
    fn incast(&self) -> Vec<Planned> {
        let mut plan = Vec::new();
        for other in 1..self.path.hosts {
            plan.push(Planned { after: Duration::ZERO, message: unnumbered(other, 0, 100_000, None) });
            for entry in 0..ENTRIES {
                let mut message = unnumbered(0, other, 50, Some(20_000));
                message.entry = entry;
                plan.push(Planned { after: Duration::ZERO, message });
            }
        }
        plan
    }
}

fn unnumbered(client: u32, server: u32, bytes: u32, response: Option<u32>) -> Message {
    Message::new(MessageId { client: HostId(client), sequence: 0 }, HostId(server), bytes, response)
}

/// What one client will send, for a transport that connects ahead.
pub(super) fn flows(plan: &[Planned], client: HostId) -> Vec<Flow> {
    let mut flows = BTreeMap::new();
    for Planned { message, .. } in plan.iter().filter(|planned| planned.message.id.client == client) {
        let bytes = message.bytes.max(message.response.unwrap_or(0));
        flows
            .entry((message.entry, message.server))
            .and_modify(|flow: &mut Flow| {
                flow.messages += 1;
                flow.shortest = flow.shortest.min(bytes);
                flow.longest = flow.longest.max(bytes);
            })
            .or_insert(Flow::new(message.server, message.entry, bytes));
    }
    flows.into_values().collect()
}
