//! Every host's iWARP, over the kernel's TCP, on one thread.

use std::io::{self, IoSlice, Read};

use homafab_base::Time;
use homafab_base::io::{Drops, Poller, now};
use homafab_baselines::iwarp::Iwarp;

use super::race::Hosts;
use super::stream::{CHUNK, Stream, connect, unless_blocked};
use super::wiring::HostSide;
use crate::apps::{RdmaApp, Routes};
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;
use crate::{Transport, Workload};

struct End {
    stream: Stream,
    /// The rest of a frame that the socket had no room for.
    unsent: Vec<u8>,
}

pub(super) struct IwarpHosts {
    app: RdmaApp<Iwarp<Generated>>,
    ends: Vec<End>,
    buffer: Vec<u8>,
}

impl IwarpHosts {
    pub(super) fn open(sides: &[HostSide], workload: &Workload, poller: &Poller) -> io::Result<Self> {
        let (experiment, transport) = (&workload.experiment, Transport::Iwarp);
        let app = RdmaApp::new(sides.iter().map(|_| Iwarp::default()).collect(), Routes::new(experiment, transport));
        let mut this = Self { app, ends: Vec::new(), buffer: vec![0; CHUNK] };
        for (route, _) in this.app.routes.grow_all(workload) {
            this.app.add_ends(route, Iwarp::create_pair);
            for socket in connect(sides, experiment, transport, route)? {
                let stream = Stream::watch(socket, this.ends.len(), poller)?;
                this.ends.push(End { stream, unsent: Vec::new() });
            }
            this.write(this.ends.len() - 2, poller)?;
        }
        Ok(this)
    }

    fn write(&mut self, index: usize, poller: &Poller) -> io::Result<()> {
        let (end, (host, pair)) = (&mut self.ends[index], self.app.ends[index]);
        let mut written = 0;
        while (!end.unsent.is_empty() || self.app.devices[host.index()].transmit(pair, &mut end.unsent))
            && written < CHUNK
        {
            // MPA wants each segment to begin with a frame, which ending the record gives.
            let taken = unless_blocked(
                end.stream.socket.send_vectored_with_flags(&[IoSlice::new(&end.unsent)], nix::libc::MSG_EOR),
            )?;
            end.unsent.drain(..taken);
            written += if taken == 0 { CHUNK } else { taken };
        }
        end.stream.want_room(!end.unsent.is_empty(), poller)
    }
}

impl Hosts for IwarpHosts {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        let end = self.app.start(now(), id, ledger);
        self.write(end, poller)
    }

    fn poll(&mut self, _: Time, ready: &[usize], ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        for &end in ready {
            let (count, (host, pair)) =
                (unless_blocked(self.ends[end].stream.socket.read(&mut self.buffer))?, self.app.ends[end]);
            self.app.devices[host.index()].receive(pair, &self.buffer[..count]);
            self.app.serve(now(), host, ledger);
            self.write(end, poller)?;
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn close(&mut self) -> Vec<Drops> {
        self.ends.clear();
        Vec::new()
    }
}
