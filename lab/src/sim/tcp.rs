//! Every host's simulated TCP. As in a live run, both ends know which message comes next, so there is no framing.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use homafab_base::{Engine, Level, Time};
use homafab_baselines::tcp::{Algorithm, Config, ConnectionId, Stream, Tcp};

use crate::apps::{Hosts, Route, Routes};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::MessageId;
use crate::{Experiment, Transport, payload};

const SERVER_PORT: u16 = 4000;

/// One end of a connection.
struct End {
    number: usize,
    /// How much has been handed to the other end to send.
    expected: u64,
    /// The messages among that, each with its end in the stream.
    inbox: VecDeque<(u64, MessageId)>,
    first_damage: u64,
}

impl Stream for End {
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>) {
        payload::generate(self.number as u64, range.start as usize..range.end as usize, frame);
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        if !payload::verify(self.number as u64 ^ 1, offset as usize, bytes) {
            self.first_damage = self.first_damage.min(offset);
        }
    }
}

/// Every host's TCP, and the ends of their connections. A client's has an even number, and its server's the next.
pub(super) struct Stacks<S> {
    pub engines: Vec<Tcp<S>>,
    addresses: Vec<IpAddr>,
    ends: Vec<(HostId, ConnectionId)>,
    pool: usize,
    top: Level,
    /// It follows from the seed, so that each seed hashes flows to other paths.
    first_port: usize,
}

impl<S: Stream> Stacks<S> {
    pub(super) fn new(experiment: &Experiment, transport: Transport) -> Self {
        let mut config = Config::for_path(experiment.topology.link, experiment.round_trip);
        config.algorithm =
            if matches!(transport, Transport::Dctcp | Transport::Iwarp) { Algorithm::Dctcp } else { Algorithm::Cubic };
        (config.ecn, config.rto_min) = (experiment.tcp.ecn, experiment.tcp.rto_min.0);
        let addresses: Vec<_> = experiment.topology.fabric().hosts.iter().map(|host| host.address).collect();
        Self {
            engines: addresses.iter().map(|address| Tcp::new(*address, config)).collect(),
            addresses,
            ends: Vec::new(),
            pool: experiment.tcp.connections,
            top: Level::top_of(experiment.priorities),
            first_port: 32_768 + (experiment.port_seed() % 20_000) as usize,
        }
    }

    /// Opens the connection with that place in a route's pool. `stream` gets each end's number.
    pub(super) fn open(&mut self, route: Route, place: usize, stream: impl Fn(usize) -> S) {
        let port = self.first_port + (2 * route.entry + usize::from(route.is_urgent)) * self.pool + place;
        let level = if route.is_urgent { self.top } else { Level::LOWEST };
        let (client, server) = ((route.client, port as u16), (route.server, SERVER_PORT));
        for ((host, port), (peer, peer_port)) in [(client, server), (server, client)] {
            let peer = SocketAddr::new(self.addresses[peer.index()], peer_port);
            self.ends.push((host, self.engines[host.index()].open(port, peer, level, stream(self.ends.len()))));
        }
    }

    pub(super) fn stream(&mut self, end: usize) -> &mut S {
        let (host, connection) = self.ends[end];
        self.engines[host.index()].stream(connection)
    }

    pub(super) fn send(&mut self, end: usize, bytes: u64, ends_record: bool) {
        let (host, connection) = self.ends[end];
        self.engines[host.index()].send(connection, bytes, ends_record);
    }

    pub(super) fn retransmissions(&self) -> u64 {
        self.engines.iter().map(|engine| engine.metrics().retransmissions).sum()
    }
}

pub(super) struct TcpHosts {
    stacks: Stacks<End>,
    routes: Routes,
}

impl TcpHosts {
    pub(super) fn new(experiment: &Experiment, transport: Transport) -> Self {
        Self { stacks: Stacks::new(experiment, transport), routes: Routes::new(experiment, transport) }
    }

    fn send(&mut self, end: usize, id: MessageId, length: u32) {
        self.stacks.send(end, length.into(), false);
        let far_end = self.stacks.stream(end ^ 1);
        far_end.expected += u64::from(length);
        far_end.inbox.push_back((far_end.expected, id));
    }
}

impl Hosts for TcpHosts {
    fn start(&mut self, _: Time, id: MessageId, ledger: &mut Ledger<'_>) {
        let message = &ledger.workload.messages[id];
        if let Some((route, place)) = self.routes.grow_for(message) {
            self.stacks.open(route, place, |number| End {
                number,
                expected: 0,
                inbox: VecDeque::new(),
                first_damage: u64::MAX,
            });
        }
        let connection = self.routes.assign(message);
        self.send(2 * connection, id, message.request);
    }

    fn engine(&mut self, host: HostId) -> &mut impl Engine {
        &mut self.stacks.engines[host.index()]
    }

    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        while let Some((connection, arrived)) = self.stacks.engines[host.index()].poll_readable() {
            loop {
                let end = self.stacks.engines[host.index()].stream(connection);
                let Some((last, id)) = end.inbox.front().copied().filter(|(last, _)| *last <= arrived) else { break };
                end.inbox.pop_front();
                let number = end.number;
                if let Some(length) = self.routes.arrived(number, id, now, last <= end.first_damage, ledger) {
                    self.send(number, id, length);
                }
            }
        }
    }

    fn retransmissions(&self) -> u64 {
        self.stacks.retransmissions()
    }
}
