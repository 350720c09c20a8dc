//! Every host's Homa, on one thread.

use std::io;
use std::sync::mpsc::Receiver;

use homafab_base::io::{Drops, Poller, now};
use homafab_base::{Engine, Time};
use homafab_host::{Config, Driver, Endpoint};

use super::race::Hosts;
use super::watch::Advice;
use super::wiring::HostSide;
use crate::apps::HomaApp;
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;

pub(super) struct HomaHosts {
    drivers: Vec<Driver<Generated>>,
    app: HomaApp,
    /// When each host next has work, so that idle ones cost nothing.
    deadlines: Vec<Option<Time>>,
    advice: Receiver<Advice>,
}

impl HomaHosts {
    pub(super) fn open(
        sides: &[HostSide],
        config: &Config,
        advice: Receiver<Advice>,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut drivers = Vec::new();
        for (index, side) in sides.iter().enumerate() {
            let config = config.clone();
            let builder = Endpoint::builder(&side.interface).port(HomaApp::PORT).first_id(HomaApp::first_id(index));
            let driver = side
                .namespace
                .run(|| builder.configure(|derived| *derived = config).open().map_err(io::Error::other))?;
            poller.watch(&driver, index)?;
            drivers.push(driver);
        }
        Ok(Self { drivers, app: HomaApp::new(sides.len()), deadlines: vec![None; sides.len()], advice })
    }

    /// Plays one host's application, and sends what its engine then has ready.
    fn serve(&mut self, host: usize, ledger: &mut Ledger<'_>) {
        let (time, driver) = (now(), &mut self.drivers[host]);
        self.app.answer(time, driver.engine(), ledger);
        driver.transmit(time);
        self.app.collect(time, driver.engine(), ledger);
        self.deadlines[host] = driver.engine().deadline();
    }
}

impl Hosts for HomaHosts {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, _: &Poller) -> io::Result<()> {
        let message = ledger.workload.messages[id];
        let server = self.drivers[message.server.index()].engine().local_addr();
        self.app.call(now(), id, self.drivers[message.client.index()].engine(), server, ledger);
        self.serve(message.client.index(), ledger);
        Ok(())
    }

    fn poll(&mut self, time: Time, ready: &[usize], ledger: &mut Ledger<'_>, _: &Poller) -> io::Result<()> {
        for (host, cutoffs) in self.advice.try_iter() {
            let mut engines = self.drivers.iter_mut().map(Driver::engine);
            engines
                .find(|engine| engine.local_addr().ip() == host)
                .into_iter()
                .for_each(|engine| engine.set_cutoffs(cutoffs));
        }
        for host in ready {
            self.drivers[*host].receive(now())?;
            self.serve(*host, ledger);
        }
        for host in 0..self.drivers.len() {
            if self.deadlines[host].is_some_and(|due| due <= time) {
                self.serve(host, ledger);
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Time> {
        self.deadlines.iter().flatten().min().copied()
    }

    fn close(&mut self) -> Vec<Drops> {
        // The drivers stay open while the network drains, or the kernels would answer with ICMP.
        self.drivers.iter_mut().map(Driver::drops).collect()
    }
}
