//! Every host's iWARP, over simulated TCP.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use homafab_base::{Engine, Time};
use homafab_baselines::iwarp::Iwarp;
use homafab_baselines::tcp::Stream;

use super::tcp::Stacks;
use crate::apps::{Hosts, RdmaApp, Routes};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;
use crate::{Transport, Workload};

/// A socket's buffers.
#[derive(Default)]
struct Pipe {
    end: usize,
    /// What has not been acknowledged, and where that begins in the stream.
    outgoing: (VecDeque<u8>, u64),
    /// What has not been read, by its offset.
    incoming: BTreeMap<u64, Vec<u8>>,
}

impl Stream for Pipe {
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>) {
        let (bytes, start) = &self.outgoing;
        frame.extend(bytes.range((range.start - start) as usize..(range.end - start) as usize));
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.incoming.insert(offset, bytes.into());
    }

    fn release(&mut self, offset: u64) {
        let (bytes, start) = &mut self.outgoing;
        bytes.drain(..(offset - std::mem::replace(start, offset)) as usize);
        if bytes.is_empty() {
            *bytes = VecDeque::new();
        }
    }
}

pub(super) struct IwarpHosts {
    app: RdmaApp<Iwarp<Generated>>,
    stacks: Stacks<Pipe>,
}

impl IwarpHosts {
    /// Opens every connection, so that their greetings are over before the load begins.
    pub(super) fn new(workload: &Workload) -> Self {
        let (experiment, transport) = (&workload.experiment, Transport::Iwarp);
        let devices = (0..experiment.topology.hosts()).map(|_| Iwarp::default()).collect();
        let mut this = Self {
            app: RdmaApp::new(devices, Routes::new(experiment, transport)),
            stacks: Stacks::new(experiment, transport),
        };
        for (route, place) in this.app.routes.grow_all(workload) {
            this.stacks.open(route, place, |end| Pipe { end, ..Pipe::default() });
            this.app.add_ends(route, Iwarp::create_pair);
            this.pump(this.app.ends.len() - 2);
        }
        this
    }

    /// Gives TCP all that an end has to send.
    fn pump(&mut self, end: usize) {
        let ((host, pair), mut bytes) = (self.app.ends[end], Vec::new());
        while self.app.devices[host.index()].transmit(pair, &mut bytes) {
            self.stacks.stream(end).outgoing.0.extend(&bytes);
            self.stacks.send(end, bytes.len() as u64, true);
            bytes.clear();
        }
    }
}

impl Hosts for IwarpHosts {
    fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>) {
        let end = self.app.start(now, id, ledger);
        self.pump(end);
    }

    fn engine(&mut self, host: HostId) -> &mut impl Engine {
        &mut self.stacks.engines[host.index()]
    }

    fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        while let Some((connection, arrived)) = self.stacks.engines[host.index()].poll_readable() {
            let Pipe { end, incoming, .. } = self.stacks.engines[host.index()].stream(connection);
            let end = *end;
            while let Some(piece) = incoming.first_entry().filter(|piece| *piece.key() < arrived) {
                self.app.devices[host.index()].receive(self.app.ends[end].1, &piece.remove());
            }
            self.app.serve(now, host, ledger);
            self.pump(end);
        }
    }

    fn retransmissions(&self) -> u64 {
        self.stacks.retransmissions()
    }
}
