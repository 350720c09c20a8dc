//! What the conductor and an agent say to each other. Every time in it is on the agent's own clock.

use std::net::Ipv4Addr;
use std::time::Duration;

use homafab_base::{Cutoffs, Stall, Time};
use homafab_topology::HostId;
use homafab_workload::{Message, MessageId};
use serde::{Deserialize, Serialize};

use super::clocks::Offset;

/// Both ends must have the same. Count the protocol up whenever this file changes.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 1)");

/// The UDP port of the probes, on each host's address.
pub(super) const PROBE_PORT: u16 = 4001;

/// From the conductor, in the order in which a run first uses them.
#[derive(Deserialize, Serialize)]
pub(super) enum Order {
    /// Find your interface, and start to answer probes. The answer is [`Report::Survey`].
    Survey {
        host: HostId,
        addresses: Vec<Ipv4Addr>,
        interface: Option<String>,
    },
    /// Probe the path to every other host. The answer is [`Report::Paths`].
    Probe {
        mtu: u32,
        priorities: u8,
    },
    /// Make your side of the job's transport. The answer is [`Report::Done`] or [`Report::Unavailable`].
    Open {
        job: String,
        has_own_core: bool,
    },
    /// Open your connections, now that every host listens. The answer is [`Report::Done`].
    Connect,
    /// The answer is [`Report::Time`].
    TellTime,
    /// Compare your clock with the first host's. The answer is [`Report::Offset`].
    CompareClocks,
    Play(Cues),
    Cutoffs(Cutoffs),
    /// Stop playing, but close nothing: a peer may not have stopped yet. The answer is [`Report::Summary`].
    Finish,
}

/// From an agent.
#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    /// The first of all. It must keep its form in every version.
    Hello {
        version: String,
    },
    Survey(Survey),
    Paths(Paths),
    Done,
    /// This machine cannot run this transport.
    Unavailable(String),
    Time(Time),
    Offset(Offset),
    Seen(Vec<Sighting>),
    Summary(Summary),
    /// The last of all.
    Failed(String),
}

#[derive(Deserialize, Serialize)]
pub(super) struct Survey {
    pub interface: String,
    pub mac: [u8; 6],
    pub mtu: u32,
    /// Hosts that have the same one share a kernel, and so its cores.
    pub boot_id: String,
    pub cores: usize,
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Paths {
    pub faults: Vec<(HostId, PathFault)>,
    /// The longest of TCP's minimum RTOs on the routes to the other hosts.
    pub rto_min: Duration,
    /// Whether TCP asks for ECN on all of them.
    pub asks_for_ecn: bool,
}

/// What is wrong with the path to another host.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(super) enum PathFault {
    NoRoute,
    OtherInterface,
    NoAnswer,
    LosesFullPackets,
    SmallerMtu(u32),
    ChangesDscp { sent: u8, arrived: u8 },
    ChangesEcn,
}

/// The messages that a host is about to have a part in.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Cues {
    /// Those that it sends, in the order of their ids.
    pub sends: Vec<Cue>,
    /// Those that it serves.
    pub serves: Vec<Cue>,
    /// Whether the idle probes are over.
    pub is_load: bool,
    /// How long it may collect sightings before it reports them.
    pub patience: Duration,
}

/// A message, and when it starts.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Cue {
    pub at: Time,
    client: u32,
    sequence: u32,
    server: u32,
    entry: usize,
    bytes: u32,
    response: Option<u32>,
}

impl Cue {
    pub(super) fn new(at: Time, message: Message) -> Self {
        let Message { id: MessageId { client, sequence }, server, entry, bytes, response, .. } = message;
        Self { at, client: client.0, sequence, server: server.0, entry, bytes, response }
    }

    pub(super) fn message(&self) -> Message {
        let id = MessageId { client: HostId(self.client), sequence: self.sequence };
        let mut message = Message::new(id, HostId(self.server), self.bytes, self.response);
        message.entry = self.entry;
        message
    }
}

/// What a host has seen of a message.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Sighting {
    pub at: Time,
    pub client: u32,
    pub sequence: u32,
    pub what: Seen,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) enum Seen {
    Request { is_intact: bool },
    Response { is_intact: bool },
    Failure,
}

/// An agent's account of itself.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Summary {
    /// How many messages of the load it sent or served, and for how many of those the cue came too late.
    pub cues: u64,
    pub late_cues: u64,
    /// How long the load lasted, and for how much of that the agent could not keep up.
    pub length: Duration,
    pub overrun: Duration,
    pub stalls: Vec<Stall>,
    /// The interface's counters, which include any other traffic.
    pub frames_sent: u64,
    pub frames_received: u64,
    pub socket_drops: u64,
    pub retransmissions: Option<u64>,
}
