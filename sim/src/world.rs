//! The event loop: the hosts, their applications, and the network between them.

use std::io;
use std::path::Path;
use std::time::Duration;

use homafab_base::capture::CaptureWriter;
use homafab_base::packet::{Batch, Packet};
use homafab_base::{Time, Timers};
use homafab_network::{Network, Race, TimeQueue, play_application};
use homafab_results::Frames;
use homafab_topology::HostId;
use homafab_transport::Host;
use homafab_workload::Ledger;

const BATCH_PACKETS: usize = 32;
/// A time that no run reaches.
const NEVER: Time = Time::from_nanos(u64::MAX);

pub(crate) struct World<'a> {
    pub hosts: Vec<Box<dyn Host>>,
    pub network: Network,
    pub ledger: Ledger<'a>,
    pub counts: Frames,
    /// Frames that have arrived, each due when its host's software has got to it.
    inbox: TimeQueue<(HostId, Vec<u8>)>,
    host_delay: Duration,
    wakes: Timers,
    batch: Batch,
    capture: Option<CaptureWriter>,
}

impl<'a> World<'a> {
    /// No message starts before [`connect`](Self::connect).
    pub(crate) fn new(race: &Race<'a>, network: Network, capture: Option<&Path>) -> io::Result<Self> {
        let hosts = race.topology.host_ids().zip(race.flows()).map(|(id, flows)| race.make_host(id, &flows));
        Ok(Self {
            hosts: hosts.collect::<io::Result<_>>()?,
            network,
            ledger: Ledger::new(race.workload, NEVER),
            counts: Frames::default(),
            inbox: TimeQueue::default(),
            host_delay: race.topology.hardware().host_delay,
            wakes: Timers::default(),
            batch: Batch::new(BATCH_PACKETS),
            capture: capture.map(|path| CaptureWriter::create(path, Duration::ZERO)).transpose()?,
        })
    }

    /// Runs until every host has its connections up, and then starts the ledger.
    pub(crate) fn connect(&mut self, race: &Race<'a>) -> io::Result<()> {
        let (mut now, give_up) = (Time::ZERO, Time::ZERO + race.workload.timeout);
        for host in race.topology.host_ids() {
            self.serve(now, host);
        }
        while let Some(waiting) = self.hosts.iter().position(|host| !host.is_ready()) {
            if now == give_up {
                return Err(io::Error::other(format!("the connections of {} did not come up", HostId(waiting as u32))));
            }
            now = self.step(Some(give_up))?;
        }
        self.ledger = Ledger::new(race.workload, now);
        Ok(())
    }

    /// Goes on to the next time at which a host may have work, or to `limit` if that is sooner.
    pub(crate) fn step(&mut self, limit: Option<Time>) -> io::Result<Time> {
        let Some(application) = self.ledger.deadline() else {
            return Err(io::Error::other(self.ledger.deadlock().unwrap_or("nothing is left to happen".into())));
        };
        // Whatever the network does next, no host can hear of it any sooner than this.
        let horizon = self.network.deadline().map(|due| due + self.host_delay);
        let others = [horizon, self.inbox.deadline(), self.wakes.deadline(), limit];
        let now = others.into_iter().flatten().fold(application, Time::min);
        self.advance_network(now)?;
        while let Some((host, frame)) = self.inbox.pop(now) {
            if let Some(packet) = Packet::from_frame(&frame) {
                self.hosts[host.index()].receive(now, packet);
            }
            self.network.recycle(frame);
            self.serve(now, host);
        }
        while let Some(host) = self.wakes.pop(now) {
            self.serve(now, HostId(host as u32));
        }
        while let Some(message) = self.ledger.next_due(now) {
            self.hosts[message.id.client.index()].send(now, message);
            self.serve(now, message.id.client);
        }
        Ok(now)
    }

    fn advance_network(&mut self, now: Time) -> io::Result<()> {
        let mut captured = Ok(());
        self.network.advance(now, &mut |at, _, host, frame| {
            if let Some(capture) = self.capture.as_mut().filter(|_| captured.is_ok()) {
                captured = capture.write(at, frame);
            }
            self.counts.received += 1;
            self.inbox.push(at + self.host_delay, (host, std::mem::take(frame)));
        });
        captured
    }

    /// Takes a host's events and packets.
    fn serve(&mut self, now: Time, id: HostId) {
        let host = &mut *self.hosts[id.index()];
        play_application(now, id, host, &mut self.ledger);
        loop {
            self.batch.clear();
            host.transmit(now, &mut self.batch);
            for packet in self.batch.packets() {
                self.counts.sent += 1;
                self.network.send(now, self.network.nic_for(id, &packet.envelope), |frame| packet.write_frame(frame));
            }
            if !self.batch.is_full() {
                break;
            }
        }
        self.wakes.wake(id.index(), host.deadline().map(|due| due.max(now)));
    }

    /// Lets the network empty. The hosts take no more part.
    pub(crate) fn drain(&mut self) -> io::Result<()> {
        while let Some(due) = self.network.deadline() {
            self.advance_network(due)?;
            self.inbox = TimeQueue::default();
        }
        self.capture.take().map_or(Ok(()), CaptureWriter::finish)?;
        self.hosts.iter_mut().find_map(|host| host.take_error()).map_or(Ok(()), Err)
    }
}
