//! The thread that plays every host: it moves packets between each one's transport and its interface.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use homafab_base::frame::set_macs;
use homafab_base::io::{FrameIo, PacketSocket, Poller, interface, now};
use homafab_base::packet::{Batch, Envelope, Packet};
use homafab_base::{MacAddr, Time};
use homafab_network::{Race, play_application};
use homafab_topology::HostId;
use homafab_transport::Host;
use homafab_workload::Ledger;

use crate::steering::Advice;
use crate::threads::{Played, SPIN, Signals};
use crate::wiring::HostSide;

/// How often progress is reported.
const TICK: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const BATCH_PACKETS: usize = 32;

struct Station {
    host: Box<dyn Host>,
    /// `None` for a host on the kernel's TCP.
    socket: Option<PacketSocket>,
    mac: MacAddr,
    gateway: MacAddr,
    /// When it next has work, so that an idle one costs nothing.
    deadline: Option<Time>,
}

pub(crate) struct Hosts<'a> {
    race: &'a Race<'a>,
    stations: Vec<Station>,
    ledger: Ledger<'a>,
    poller: Poller,
    batch: Batch,
    frame: Vec<u8>,
}

impl<'a> Hosts<'a> {
    /// Makes each host in its namespace, and waits until their connections are up. The fabric must be forwarding.
    pub(crate) fn open(race: &'a Race<'a>, sides: &[HostSide]) -> io::Result<Self> {
        let (poller, mut stations) = (Poller::new(SPIN)?, Vec::new());
        for ((id, side), flows) in race.topology.host_ids().zip(sides).zip(race.flows()) {
            let host = side.namespace.run(|| race.make_host(id, &flows))?;
            if let Some(descriptor) = host.descriptor() {
                poller.watch(descriptor, id.index())?;
            }
            let mut socket = None;
            if race.needs.kernel_tcp.is_none() {
                let opened = side.namespace.run(|| PacketSocket::open(&interface(&side.interface)?))?;
                poller.watch(socket.insert(opened), id.index())?;
            }
            let nic = race.topology.nic(id);
            stations.push(Station { host, socket, mac: nic.mac, gateway: nic.at.switch.mac(), deadline: None });
        }
        let (ledger, batch) = (Ledger::new(race.workload, now()), Batch::new(BATCH_PACKETS));
        let mut this = Self { race, stations, ledger, poller, batch, frame: Vec::new() };
        this.connect(sides)?;
        this.ledger = Ledger::new(race.workload, now());
        Ok(this)
    }

    fn connect(&mut self, sides: &[HostSide]) -> io::Result<()> {
        let give_up = now() + CONNECT_TIMEOUT;
        loop {
            for (index, side) in sides.iter().enumerate() {
                side.namespace.run(|| self.serve(index, true))?;
            }
            let Some(waiting) = self.stations.iter().position(|station| !station.host.is_ready()) else {
                return Ok(());
            };
            if now() > give_up {
                return Err(io::Error::other(format!("the connections of {} did not come up", HostId(waiting as u32))));
            }
            self.poller.wait(Some(now() + Duration::from_millis(1)), &mut Vec::new())?;
        }
    }

    /// Hands a host what has arrived, if anything `may_have`, and takes its events and packets.
    fn serve(&mut self, index: usize, may_have: bool) -> io::Result<()> {
        let (time, Station { host, socket, mac, gateway, deadline }) = (now(), &mut self.stations[index]);
        if let Some(socket) = socket.as_mut().filter(|_| may_have) {
            socket.receive(&mut |frame| {
                if let Some(packet) = Packet::from_frame(frame) {
                    host.receive(time, packet);
                }
            })?;
        }
        play_application(time, HostId(index as u32), &mut **host, &mut self.ledger);
        loop {
            self.batch.clear();
            host.transmit(time, &mut self.batch);
            let Some(socket) = socket else { break };
            for packet in self.batch.packets() {
                packet.write_frame(&mut self.frame);
                if matches!(packet.envelope, Envelope::Ip(_)) {
                    set_macs(&mut self.frame, *mac, *gateway);
                }
                socket.send(&self.frame);
            }
            socket.flush();
            if !self.batch.is_full() {
                break;
            }
        }
        *deadline = host.deadline();
        host.take_error().map_or(Ok(()), Err)
    }

    /// Plays the workload to its end, and closes the hosts.
    pub(crate) fn play(
        mut self,
        signals: &Signals,
        advice: &Receiver<Advice>,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<Played> {
        // A pause frame may have come since the last look at the socket, and must be read before anything is sent.
        let heeds_pauses = self.race.needs.link_control.is_some();
        let (mut ready, mut origin, mut next_tick) = (Vec::new(), None, now());
        self.poller.take_stalls();
        while !self.ledger.is_done() {
            let Some(application) = self.ledger.deadline() else {
                return Err(io::Error::other(self.ledger.deadlock().unwrap_or("nothing is left to happen".into())));
            };
            let hosts = self.stations.iter().filter_map(|station| station.deadline);
            let time = self.poller.wait(Some(hosts.fold(application.min(next_tick), Time::min)), &mut ready)?;
            for Advice { host, cutoffs } in advice.try_iter() {
                if let Some(host) = self.race.topology.host_at(host) {
                    self.stations[host.index()].host.set_cutoffs(cutoffs);
                }
            }
            for index in &ready {
                self.serve(*index, true)?;
            }
            for index in 0..self.stations.len() {
                if self.stations[index].deadline.is_some_and(|due| due <= time) {
                    self.serve(index, heeds_pauses)?;
                }
            }
            if let Some(epoch) = self.ledger.epoch().filter(|_| origin.is_none()) {
                let start = *signals.epoch.get_or_init(|| epoch) + self.race.workload.warmup;
                if start <= time {
                    origin = Some(start);
                    self.poller.take_overrun();
                }
            }
            // The hosts' events have later times than `time`, and what they release should not wait for another turn.
            let time = now();
            while let Some(message) = self.ledger.next_due(time) {
                let client = message.id.client.index();
                self.stations[client].host.send(now(), message);
                self.serve(client, heeds_pauses)?;
            }
            if next_tick <= time {
                progress(self.ledger.progress());
                next_tick = time + TICK;
            }
        }
        Ok(Played {
            length: now() - origin.unwrap_or_else(now),
            overrun: self.poller.take_overrun(),
            stalls: self.poller.take_stalls(),
            drops: self.stations.iter_mut().filter_map(|station| Some(station.socket.as_mut()?.drops())).collect(),
            retransmissions: self.stations.iter().map(|station| station.host.retransmissions()).sum(),
            log: self.ledger.into_log(),
        })
    }
}
