//! Every host's Homa, on one thread.

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::Receiver;

use homafab_base::io::{Drops, Poller, now};
use homafab_base::{Engine, Time};
use homafab_host::{Config, Driver, Endpoint};

use super::race::Hosts;
use super::watch::Advice;
use super::wiring::HostSide;
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;

const PORT: u16 = 4000;
/// Host n's RPC ids start at `(n + 1) << ID_BITS`, so that an id names both a host and its call.
const ID_BITS: u32 = 32;

pub(super) struct HomaHosts {
    drivers: Vec<Driver<Generated>>,
    /// Each host's messages, in the order of its calls.
    calls: Vec<Vec<MessageId>>,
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
            let builder = Endpoint::builder(&side.interface).port(PORT).first_id((index as u64 + 1) << ID_BITS);
            let driver = side
                .namespace
                .run(|| builder.configure(|derived| *derived = config).open().map_err(io::Error::other))?;
            poller.watch(&driver, index)?;
            drivers.push(driver);
        }
        Ok(Self { drivers, calls: vec![Vec::new(); sides.len()], deadlines: vec![None; sides.len()], advice })
    }

    fn message_of(&self, id: u64) -> Option<MessageId> {
        let calls = self.calls.get(((id >> ID_BITS) as usize).checked_sub(1)?)?;
        calls.get(id as u32 as usize / 2).copied()
    }

    /// Plays one host's application, and sends what its engine then has ready.
    fn serve(&mut self, host: usize, ledger: &mut Ledger<'_>) {
        let time = now();
        while let Some((rpc, request)) = self.drivers[host].engine().accept() {
            let response = self.message_of(rpc.id).and_then(|id| ledger.delivered(id, time, request.is_intact));
            // Homa has no one-way messages, so a request that needs no answer gets one byte.
            let _ = self.drivers[host].engine().respond(time, rpc, Generated::new(rpc.id, response.unwrap_or(1)));
        }
        self.drivers[host].transmit(time);
        while let Some(event) = self.drivers[host].engine().poll_event() {
            match (self.message_of(event.rpc.id), event.result) {
                (Some(id), Ok(response)) => ledger.answered(id, time, response.is_intact),
                (Some(id), Err(_)) => ledger.fail(id, time),
                (None, _) => {}
            }
        }
        self.deadlines[host] = self.drivers[host].engine().deadline();
    }
}

impl Hosts for HomaHosts {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, _: &Poller) -> io::Result<()> {
        let (message, time) = (ledger.workload.messages[id], now());
        let server: SocketAddr = self.drivers[message.server.index()].engine().local_addr();
        let engine = self.drivers[message.client.index()].engine();
        match engine.call(time, server, Generated::new(engine.next_id(), message.request)) {
            Ok(_) => self.calls[message.client.index()].push(id),
            Err(_) => ledger.fail(id, time),
        }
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
