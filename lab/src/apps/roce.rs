//! Every host's RoCE, or the model of InfiniBand or Omni-Path that stands on the same transport.

use homafab_base::{Engine, Level, Time};
use homafab_baselines::roce::{Address, Config, Peer, Roce, Version};

use super::{Hosts, RdmaApp, Routes};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::lossless::Lossless;
use crate::payload::Generated;
use crate::workload::MessageId;
use crate::{Experiment, Transport};

pub(crate) struct RoceHosts {
    app: RdmaApp<Roce<Generated>>,
    addresses: Vec<Address>,
    /// Of other messages, and of urgent ones.
    levels: [Level; 2],
}

impl RoceHosts {
    pub(crate) fn new(experiment: &Experiment, transport: Transport) -> Self {
        let (lossless, top) = (Lossless::of(experiment, transport), Level::top_of(experiment.priorities));
        let mut config = Config::new(experiment.topology.link);
        config.version = if transport == Transport::RoceV1 { Version::V1 } else { Version::V2 };
        (config.mtu, config.dcqcn, config.throttle) =
            (lossless.mtu, lossless.dcqcn, lossless.throttle(experiment.topology.link));
        // Only the experiment's own timeout makes a message fail.
        (config.timeout, config.retries) = (experiment.roce.timeout.0, u32::MAX);
        (config.notification_level, config.backlog) = (config.notification_level.min(top), experiment.host_backlog());
        config.entropy = experiment.port_seed() as u16;
        let addresses: Vec<_> =
            experiment.topology.fabric().hosts.iter().map(|host| Address { ip: host.address, mac: host.mac }).collect();
        let devices = addresses.iter().map(|address| Roce::new(*address, config)).collect();
        // RoCE is usually in class 3. The P4 program gives what is not IP level 0.
        let usual = if transport == Transport::RoceV1 { 0 } else { top.index().saturating_sub(1).min(3) };
        let levels = [Level::saturating(usual), Level::saturating(5).min(top)];
        Self { app: RdmaApp::new(devices, Routes::new(experiment, transport)), addresses, levels }
    }
}

impl Hosts for RoceHosts {
    fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>) {
        if let Some((route, _)) = self.app.routes.grow_for(&ledger.workload.messages[id]) {
            let level = self.levels[usize::from(route.is_urgent)];
            let [client, server] = self.app.add_ends(route, |device, queue, _| device.create_pair(queue, level, 0));
            for ((host, pair), (far_host, far_pair)) in [(client, server), (server, client)] {
                let peer = Peer { address: self.addresses[far_host.index()], queue_pair: far_pair.number(), psn: 0 };
                self.app.devices[host.index()].connect(pair, peer);
            }
        }
        self.app.start(now, id, ledger);
    }

    fn engine(&mut self, host: HostId) -> &mut impl Engine {
        &mut self.app.devices[host.index()]
    }

    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        self.app.serve(now, host, ledger);
    }

    fn retransmissions(&self) -> u64 {
        self.app.devices.iter().map(Roce::retransmissions).sum()
    }
}
