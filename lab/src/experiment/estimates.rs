//! Closed-form times and counts of a traffic entry, from which rates, timeouts and limits follow.
//!
//! They count bytes as Homa sends them, since it has the longest headers. That makes `load` one number of messages per
//! second, which every transport then gets.

use std::time::Duration;

use homafab_base::Link;
use homafab_base::frame::{ETHERNET_HEADER, IPV4_HEADER};
use homafab_proto::wire::DATA_HEADER;
use homafab_workload::Pacing;

use super::network::Network;
use super::traffic::{Entry, Pace};

/// Link bytes that every IPv4 packet costs beyond its transport header and payload.
const FRAMING: u64 = (ETHERNET_HEADER + IPV4_HEADER) as u64 + Link::ETHERNET_OVERHEAD as u64;
const GRANT_HEADER: u32 = 34;

impl Network {
    fn packets(&self, bytes: u64) -> u64 {
        bytes.div_ceil(u64::from(self.mtu) - (IPV4_HEADER + DATA_HEADER) as u64)
    }

    fn link_bytes(&self, bytes: u64) -> u64 {
        bytes + self.packets(bytes) * (DATA_HEADER as u64 + FRAMING)
    }

    /// The unloaded round-trip time (RTT) of the longest path: a control packet one way, and a full one back.
    pub(super) fn rtt(&self) -> Duration {
        self.best_times.longest_rtt([IPV4_HEADER as u32 + GRANT_HEADER, self.mtu])
    }
}

/// A counted entry's messages in flight are taken to be at most this many for each host that sends.
const IN_FLIGHT_PER_SENDER: f64 = 64.0;

impl Entry {
    /// How many messages the busiest link carries in a round or a step.
    fn burst(&self) -> f64 {
        let counted = self.census.as_ref().map(|census| census.busiest_bytes as f64 / census.sizes.mean());
        counted.unwrap_or(self.pattern.shape().burst.into())
    }

    fn messages_per_round(&self) -> f64 {
        self.census.as_ref().map_or(self.pattern.shape().messages_per_round(), |census| census.messages as f64)
    }

    /// The bytes that one message puts on its receiver's link, on average.
    fn link_cost(&self, network: &Network) -> f64 {
        let (bdp, reverse) = (network.link().bytes_in(network.rtt()), self.reverse_bytes());
        let grants = |bytes: u64| network.packets(bytes.saturating_sub(bdp)) * (FRAMING + u64::from(GRANT_HEADER));
        let receivers_send = self.pattern.shape().receivers_send;
        self.message_sizes.expectation(|size| {
            let answers = if receivers_send { network.link_bytes(reverse) + grants(size) } else { 0 };
            (network.link_bytes(size) + grants(reverse) + answers) as f64
        })
    }

    /// About how long a round or a step takes on an idle network.
    pub(super) fn round_time(&self, network: &Network) -> Duration {
        let shape = self.pattern.shape();
        if !shape.span.is_zero() {
            return shape.span;
        }
        let on_the_link = network.link().time_for((self.link_cost(network) * self.burst()) as u64);
        on_the_link + network.rtt() * shape.waits + shape.compute
    }

    /// The time on the slowest link of the messages that may start at once, if each were as long as the entry allows.
    pub(super) fn longest_burst(&self, network: &Network) -> Duration {
        let bytes = network.link_bytes(self.message_sizes.max()) + network.link_bytes(self.reverse_bytes());
        let slowest = network.graph.links().iter().map(|link| link.cable.rate).min().unwrap_or(network.link());
        slowest.time_for(match self.census {
            Some(_) => (self.link_cost(network) * self.burst()) as u64,
            None => bytes * u64::from(self.pattern.shape().burst),
        })
    }

    /// Messages per second over all its senders.
    pub(crate) fn message_rate(&self, network: &Network) -> f64 {
        let shape = self.pattern.shape();
        match self.pace {
            Pace::Rate(rate) => rate,
            Pace::Load(load) => {
                load * (f64::from(shape.receivers) * network.link().bps() as f64 / 8.0 / self.link_cost(network))
            }
            Pace::Rounds(_) => self.messages_per_round() / self.round_time(network).as_secs_f64().max(1e-9),
        }
    }

    /// How many messages it has, on average.
    pub(crate) fn messages(&self, network: &Network, warmup: Duration, duration: Duration) -> f64 {
        let shape = self.pattern.shape();
        if let Pace::Rounds(rounds) = self.pace {
            return f64::from(rounds) * self.messages_per_round();
        }
        let active = self.active(warmup, duration);
        let expected = self.message_rate(network) * (active.end - active.start);
        // One round always falls on the start.
        if shape.pacing == Pacing::Rounds { expected.max(shape.messages_per_round()) } else { expected }
    }

    /// About how many of its messages are under way at once, at the most.
    pub(crate) fn messages_in_flight(&self) -> f64 {
        // A step that waits for n round trips sends its messages in 2n batches.
        let batch = self.messages_per_round() / f64::from((2 * self.pattern.shape().waits).max(1));
        self.census.as_ref().map_or(batch, |census| batch.min(IN_FLIGHT_PER_SENDER * census.senders as f64))
    }

    /// About how many pairs of hosts it joins, at the most.
    pub(crate) fn pairs(&self, network: &Network, warmup: Duration, duration: Duration) -> f64 {
        if let Some(census) = &self.census {
            return census.pairs as f64;
        }
        let (shape, messages) = (self.pattern.shape(), self.messages(network, warmup, duration));
        let peers = self.hosts.as_ref().map_or(network.hosts(), |hosts| hosts.len() as u32) - 1;
        // A ring, whose step waits once for each other rank, has one peer for each.
        let peers = if shape.waits > 1 { 1 } else { peers };
        messages.min(f64::from(shape.receivers) * f64::from(peers))
    }

    /// How many packets one of its messages fills, with its response, on average.
    pub(crate) fn packets_per_message(&self, network: &Network) -> f64 {
        self.message_sizes.expectation(|size| (network.packets(size) + network.packets(self.reverse_bytes())) as f64)
    }

    /// Its part of the workload.
    pub(crate) fn to_traffic(
        &self,
        network: &Network,
        warmup: Duration,
        duration: Duration,
    ) -> homafab_workload::Traffic {
        let pace = match self.pace {
            Pace::Rounds(rounds) => homafab_workload::Pace::Rounds(rounds),
            Pace::Load(_) | Pace::Rate(_) => homafab_workload::Pace::Rate {
                per_second: self.message_rate(network),
                active: self.active(warmup, duration),
            },
        };
        self.at_pace(pace)
    }
}
