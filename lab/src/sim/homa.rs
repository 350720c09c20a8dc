//! Every host's Homa.

use std::net::IpAddr;

use homafab_base::{Cutoffs, Engine, Time};
use homafab_proto::Homa;

use crate::apps::{HomaApp, Hosts};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;
use crate::{Error, Experiment, control};

pub(super) struct HomaHosts {
    engines: Vec<Homa<Generated>>,
    app: HomaApp,
}

impl HomaHosts {
    pub(super) fn new(experiment: &Experiment) -> Result<Self, Error> {
        let (config, hosts) = (control::homa_config(experiment), experiment.topology.fabric().hosts);
        let engines = hosts.iter().enumerate().map(|(index, host)| {
            Homa::new((host.address, HomaApp::PORT).into(), config.clone(), HomaApp::first_id(index))
                .map_err(|error| Error::Unsuited(format!("Homa's {error}")))
        });
        Ok(Self { engines: engines.collect::<Result<_, _>>()?, app: HomaApp::new(hosts.len()) })
    }
}

impl Hosts for HomaHosts {
    fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>) {
        let message = &ledger.workload.messages[id];
        let server = self.engines[message.server.index()].local_addr();
        self.app.call(now, id, &mut self.engines[message.client.index()], server, ledger);
    }

    fn engine(&mut self, host: HostId) -> &mut impl Engine {
        &mut self.engines[host.index()]
    }

    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        self.app.answer(now, &mut self.engines[host.index()], ledger);
        self.app.collect(now, &mut self.engines[host.index()], ledger);
    }

    fn advise(&mut self, host: IpAddr, cutoffs: Cutoffs) {
        if let Some(engine) = self.engines.iter_mut().find(|engine| engine.local_addr().ip() == host) {
            engine.set_cutoffs(cutoffs);
        }
    }

    fn retransmissions(&self) -> u64 {
        self.engines.iter().map(|engine| engine.metrics().packets_retransmitted).sum()
    }
}
