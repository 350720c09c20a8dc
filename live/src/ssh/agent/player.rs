//! Plays one host's application: it starts each message on cue, answers requests, and notes when each thing arrives.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::io::{Netlink, Poller, now};
use homafab_base::packet::Batch;
use homafab_base::{Cutoffs, MacAddr, Time};
use homafab_network::{Error, Race};
use homafab_transport::{Event, Host, MessageId};

use super::probes::Prober;
use super::raw::RawIp;
use crate::ssh::inventory::readdress;
use crate::ssh::protocol::{Cue, Cues, Seen, Sighting, Summary};

const BATCH_PACKETS: usize = 32;

/// One host's side of a transport, on a real interface.
pub struct Player {
    host: Box<dyn Host>,
    /// `None` for a transport that has sockets of its own.
    raw: Option<RawIp>,
    batch: Batch,
    sends: VecDeque<Cue>,
    /// The length of the response to each request that is to come.
    responses: HashMap<MessageId, Option<u32>>,
    /// Requests that have come before their cue.
    unanswered: HashSet<MessageId>,
    sightings: Vec<Sighting>,
    patience: Duration,
    load_began: Option<Time>,
    interface: String,
    /// The interface's counters at the start.
    frames: (u64, u64),
    summary: Summary,
}

/// Which host an agent plays, and on what.
pub struct Seat<'a>(pub(super) &'a Prober);

impl Seat<'_> {
    /// Makes this host's side of a race, with the machines' own addresses.
    pub fn take(self, mut race: Race<'_>) -> Result<Player, Error> {
        let Prober { host: id, addresses, interface, .. } = self.0;
        if addresses.len() != race.topology.hosts().len() {
            return Err(io::Error::other("the experiment has another number of hosts here").into());
        }
        // The kernel knows the MAC addresses, and no host needs the switches' ports.
        let nics: Vec<_> = addresses.iter().map(|address| (*address, MacAddr::zero())).collect();
        race.topology = Arc::new(readdress(&race.topology, &nics, |at| Ok(at.port))?);
        let open_raw = || RawIp::open(interface, addresses[id.index()].into(), Arc::clone(&race.topology));
        Ok(Player {
            raw: race.needs.kernel_tcp.is_none().then(open_raw).transpose()?,
            host: race.make_host(*id, &race.flows()[id.index()])?,
            batch: Batch::new(BATCH_PACKETS),
            sends: VecDeque::new(),
            responses: HashMap::new(),
            unanswered: HashSet::new(),
            sightings: Vec::new(),
            patience: Duration::ZERO,
            load_began: None,
            interface: interface.name.clone(),
            frames: Netlink::open()?.frames(&interface.name)?,
            summary: Summary::default(),
        })
    }
}

impl Player {
    pub(super) fn watch(&self, poller: &Poller, token: usize) -> io::Result<()> {
        self.raw.iter().try_for_each(|raw| poller.watch(raw, token))?;
        self.host.descriptor().map_or(Ok(()), |descriptor| poller.watch(descriptor, token))
    }

    pub(super) fn is_ready(&self) -> bool {
        self.host.is_ready()
    }

    pub(super) fn set_cutoffs(&mut self, cutoffs: Cutoffs) {
        self.host.set_cutoffs(cutoffs);
    }

    pub(super) fn take_cues(&mut self, cues: Cues, poller: &mut Poller) {
        let time = now();
        let mut late = cues.sends.iter().filter(|cue| cue.at < time).count();
        for message in cues.serves.iter().map(Cue::message) {
            if self.unanswered.remove(&message.id) {
                late += usize::from(message.response.is_some());
                self.host.respond(time, message.id, message.response);
            } else {
                self.responses.insert(message.id, message.response);
            }
        }
        if cues.is_load {
            if self.load_began.is_none() {
                self.load_began = Some(time);
                poller.take_overrun();
            }
            self.summary.cues += (cues.sends.len() + cues.serves.len()) as u64;
            self.summary.late_cues += late as u64;
        }
        self.sends.extend(cues.sends);
        self.patience = cues.patience;
    }

    /// Starts the messages that are due, takes what has arrived, and sends what should leave.
    pub(super) fn serve(&mut self) -> io::Result<()> {
        let time = now();
        while let Some(cue) = self.sends.front().copied().filter(|cue| cue.at <= time) {
            self.sends.pop_front();
            self.host.send(time, cue.message());
        }
        if let Some(raw) = &mut self.raw {
            raw.receive(time, &mut *self.host)?;
        }
        while let Some(event) = self.host.poll_event(time) {
            self.note(time, event);
        }
        loop {
            self.batch.clear();
            self.host.transmit(time, &mut self.batch);
            if let Some(raw) = &mut self.raw {
                raw.send(&self.batch);
            }
            if !self.batch.is_full() {
                return self.host.take_error().map_or(Ok(()), Err);
            }
        }
    }

    fn note(&mut self, time: Time, event: Event) {
        let (id, what) = match event {
            Event::Request { id, is_intact } => {
                match self.responses.remove(&id) {
                    Some(response) => self.host.respond(time, id, response),
                    None => drop(self.unanswered.insert(id)),
                }
                (id, Seen::Request { is_intact })
            }
            Event::Response { id, is_intact } => (id, Seen::Response { is_intact }),
            Event::Failed(id) => (id, Seen::Failure),
        };
        // The event may be of a packet that arrived after `time`.
        self.sightings.push(Sighting { at: now(), client: id.client.0, sequence: id.sequence, what });
    }

    fn report_due(&self) -> Option<Time> {
        self.sightings.first().map(|oldest| oldest.at + self.patience)
    }

    /// Takes the sightings, if it is time to report them.
    pub(super) fn take_sightings(&mut self) -> Option<Vec<Sighting>> {
        self.report_due().filter(|due| *due <= now()).map(|_| std::mem::take(&mut self.sightings))
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        [self.host.deadline(), self.sends.front().map(|cue| cue.at), self.report_due()].into_iter().flatten().min()
    }

    pub(super) fn summary(&mut self, poller: &mut Poller) -> io::Result<Summary> {
        let (sent, received) = Netlink::open()?.frames(&self.interface)?;
        let length = self.load_began.map_or(Duration::ZERO, |began| now() - began);
        Ok(Summary {
            length,
            overrun: poller.take_overrun().total.min(length),
            stalls: poller.take_stalls(),
            frames_sent: sent.saturating_sub(self.frames.0),
            frames_received: received.saturating_sub(self.frames.1),
            socket_drops: self.raw.as_mut().map_or(0, RawIp::drops),
            retransmissions: self.host.retransmissions(),
            ..std::mem::take(&mut self.summary)
        })
    }
}
