//! Every host's kernel TCP, on one thread.
//!
//! Both ends know which message comes next on a connection, so TCP carries no framing at all.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use homafab_base::Time;
use homafab_base::io::{Drops, Poller, now};

use super::race::Hosts;
use super::stream::{CHUNK, Stream, connect, unless_blocked};
use super::wiring::HostSide;
use crate::apps::Routes;
use crate::ledger::Ledger;
use crate::workload::MessageId;
use crate::{Transport, Workload, payload};

/// A request or a response, as one end sees it.
#[derive(Clone, Copy)]
struct Transfer {
    id: MessageId,
    key: u64,
    length: usize,
    done: usize,
    is_intact: bool,
}

/// One end of a connection. A client's has an even index, and its server's the next.
struct End {
    stream: Stream,
    outbox: VecDeque<Transfer>,
    inbox: VecDeque<Transfer>,
}

pub(super) struct TcpHosts {
    ends: Vec<End>,
    routes: Routes,
    buffer: Vec<u8>,
}

impl TcpHosts {
    /// Opens every connection that the workload uses.
    pub(super) fn open(
        sides: &[HostSide],
        workload: &Workload,
        transport: Transport,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut hosts =
            Self { ends: Vec::new(), routes: Routes::new(&workload.experiment, transport), buffer: Vec::new() };
        for (route, _) in hosts.routes.grow_all(workload) {
            for socket in connect(sides, &workload.experiment, transport, route)? {
                let stream = Stream::watch(socket, hosts.ends.len(), poller)?;
                hosts.ends.push(End { stream, outbox: VecDeque::new(), inbox: VecDeque::new() });
            }
        }
        Ok(hosts)
    }

    fn send(&mut self, end: usize, id: MessageId, length: u32, poller: &Poller) -> io::Result<()> {
        let transfer =
            Transfer { id, key: (2 * id + end % 2) as u64, length: length as usize, done: 0, is_intact: true };
        self.ends[end].outbox.push_back(transfer);
        self.ends[end ^ 1].inbox.push_back(transfer);
        self.write(end, poller)
    }

    fn write(&mut self, index: usize, poller: &Poller) -> io::Result<()> {
        let end = &mut self.ends[index];
        self.buffer.clear();
        for transfer in &end.outbox {
            let until = transfer.length.min(transfer.done + CHUNK - self.buffer.len());
            payload::generate(transfer.key, transfer.done..until, &mut self.buffer);
            if self.buffer.len() == CHUNK {
                break;
            }
        }
        let mut written =
            if self.buffer.is_empty() { 0 } else { unless_blocked(end.stream.socket.write(&self.buffer))? };
        while let Some(transfer) = end.outbox.front_mut().filter(|_| written > 0) {
            let taken = written.min(transfer.length - transfer.done);
            (transfer.done, written) = (transfer.done + taken, written - taken);
            if transfer.done == transfer.length {
                end.outbox.pop_front();
            }
        }
        end.stream.want_room(!end.outbox.is_empty(), poller)
    }

    fn read(&mut self, index: usize, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        self.buffer.resize(CHUNK, 0);
        let count = unless_blocked(self.ends[index].stream.socket.read(&mut self.buffer))?;
        let (time, mut bytes, mut whole) = (now(), &self.buffer[..count], Vec::new());
        while !bytes.is_empty() {
            let inbox = &mut self.ends[index].inbox;
            let transfer = inbox.front_mut().ok_or_else(|| io::Error::other("TCP delivered bytes that nobody sent"))?;
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(transfer.length - transfer.done));
            transfer.is_intact &= payload::verify(transfer.key, transfer.done, piece);
            transfer.done += piece.len();
            if transfer.done == transfer.length {
                whole.extend(inbox.pop_front());
            }
        }
        for Transfer { id, is_intact, .. } in whole {
            if let Some(length) = self.routes.arrived(index, id, time, is_intact, ledger) {
                self.send(index, id, length, poller)?;
            }
        }
        Ok(())
    }
}

impl Hosts for TcpHosts {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        let message = &ledger.workload.messages[id];
        let connection = self.routes.assign(message);
        self.send(2 * connection, id, message.request, poller)
    }

    fn poll(&mut self, _: Time, ready: &[usize], ledger: &mut Ledger<'_>, poller: &Poller) -> io::Result<()> {
        for end in ready {
            self.read(*end, ledger, poller)?;
            self.write(*end, poller)?;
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
