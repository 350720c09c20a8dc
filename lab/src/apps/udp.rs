//! Every host's UDP. A message that loses a datagram never ends, and fails at the timeout.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use homafab_base::{Engine, Time};
use homafab_baselines::udp::Udp;
use rangemap::RangeSet;

use super::Hosts;
use crate::Experiment;
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::payload::{self, Generated};
use crate::workload::MessageId;

pub(crate) struct UdpHosts {
    sockets: Vec<Udp<Generated>>,
    addresses: Vec<SocketAddr>,
    /// What is missing of each transfer, and whether the rest was intact. A request's id is twice its message's.
    awaited: BTreeMap<u32, (RangeSet<u32>, bool)>,
}

impl UdpHosts {
    pub(crate) const PORT: u16 = 4000;

    pub(crate) fn new(experiment: &Experiment) -> Self {
        let addresses: Vec<_> =
            experiment.topology.fabric().hosts.iter().map(|host| (host.address, Self::PORT).into()).collect();
        let socket = |address: &SocketAddr| Udp::new(*address, experiment.topology.link, experiment.host_backlog());
        Self { sockets: addresses.iter().map(socket).collect(), addresses, awaited: BTreeMap::new() }
    }

    fn send(&mut self, from: HostId, to: HostId, transfer: u32, length: u32) {
        self.awaited.insert(transfer, (std::iter::once(0..length).collect(), true));
        self.sockets[from.index()].send(self.addresses[to.index()], transfer, Generated::new(transfer.into(), length));
    }
}

impl Hosts for UdpHosts {
    fn start(&mut self, _: Time, id: MessageId, ledger: &mut Ledger<'_>) {
        let message = &ledger.workload.messages[id];
        self.send(message.client, message.server, 2 * id as u32, message.request);
    }

    fn engine(&mut self, host: HostId) -> &mut impl Engine {
        &mut self.sockets[host.index()]
    }

    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        while let Some(fragment) = self.sockets[host.index()].poll() {
            let Some((missing, is_intact)) = self.awaited.get_mut(&fragment.id).filter(|_| !fragment.bytes.is_empty())
            else {
                continue;
            };
            *is_intact &= payload::verify(fragment.id.into(), fragment.offset as usize, &fragment.bytes);
            missing.remove(fragment.offset..fragment.offset + fragment.bytes.len() as u32);
            if !missing.is_empty() {
                continue;
            }
            let (id, is_intact) = (fragment.id as usize / 2, *is_intact);
            self.awaited.remove(&fragment.id);
            if fragment.id % 2 == 1 {
                ledger.answered(id, now, is_intact);
            } else if let Some(length) = ledger.delivered(id, now, is_intact) {
                self.send(host, ledger.workload.messages[id].client, fragment.id + 1, length);
            }
        }
    }

    fn retransmissions(&self) -> u64 {
        0
    }
}
