//! The event loop.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use homafab_base::capture::CaptureWriter;
use homafab_base::{Engine, Time, Timers};
use homafab_controller::Decision;

use crate::apps::Hosts;
use crate::control::ClosedLoop;
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::network::Network;
use crate::results::{Findings, Frames, QueueDepth};
use crate::{Error, Heat, Run, Switches, control};

/// How many steps lie between two reports of progress.
const TICK: u64 = 1 << 16;

/// The hosts, and the frames between their NICs and their engines.
struct World<'a, H> {
    hosts: H,
    network: Network,
    ledger: Ledger<'a>,
    /// Frames that have arrived, with when the host's software has got to each.
    inbox: VecDeque<(Time, HostId, Vec<u8>)>,
    host_delay: Duration,
    wakes: Timers,
    frame: Vec<u8>,
    counts: Frames,
    capture: Option<CaptureWriter>,
}

impl<H: Hosts> World<'_, H> {
    /// Goes on to the next time at which a host may have work, or to `limit` if that is sooner.
    fn step(&mut self, limit: Option<Time>) -> io::Result<Time> {
        // Whatever the network does next, no host can hear of it any sooner than this.
        let horizon = self.network.deadline().map(|due| due + self.host_delay);
        let (frame, wake) = (self.inbox.front().map(|next| next.0), self.wakes.deadline());
        let now = [horizon, frame, wake, self.ledger.deadline(), limit].into_iter().flatten().min();
        let now = now.ok_or_else(|| io::Error::other("messages are unfinished, and nothing is left to happen"))?;
        self.advance_network(now)?;
        while self.inbox.front().is_some_and(|next| next.0 <= now) {
            let Some((_, host, frame)) = self.inbox.pop_front() else { break };
            self.hosts.engine(host).receive(now, &frame);
            self.network.spare.give(frame);
            self.serve(now, host);
        }
        while let Some(host) = self.wakes.pop(now) {
            self.serve(now, HostId(host as u16));
        }
        while let Some(id) = self.ledger.next_due(now) {
            self.hosts.start(now, id, &mut self.ledger);
            self.serve(now, self.ledger.workload.messages[id].client);
        }
        Ok(now)
    }

    fn advance_network(&mut self, now: Time) -> io::Result<()> {
        let before = self.inbox.len();
        self.network.advance(now, &mut |at, host, frame| {
            self.inbox.push_back((at + self.host_delay, host, std::mem::take(frame)));
        });
        self.counts.received += (self.inbox.len() - before) as u64;
        let Some(capture) = &mut self.capture else { return Ok(()) };
        self.inbox.range(before..).try_for_each(|(due, _, frame)| capture.write(*due - self.host_delay, frame))
    }

    fn serve(&mut self, now: Time, host: HostId) {
        self.hosts.serve(now, host, &mut self.ledger);
        let engine = self.hosts.engine(host);
        while engine.transmit(now, &mut self.frame).is_some() {
            self.counts.sent += 1;
            let frame = std::mem::replace(&mut self.frame, self.network.spare.take());
            self.network.send(now, host, frame);
        }
        self.wakes.wake(host.index(), engine.deadline().map(|due| due.max(now)));
    }

    /// Lets the network empty. The hosts have gone.
    fn drain(&mut self) -> io::Result<()> {
        while let Some(due) = self.network.deadline() {
            self.advance_network(due)?;
            self.inbox.clear();
        }
        self.capture.take().map_or(Ok(()), CaptureWriter::finish)
    }
}

pub(super) fn run(heat: Heat<'_>, switches: &Switches, hosts: impl Hosts) -> Result<Run, Error> {
    let (workload, experiment) = (heat.workload, &heat.workload.experiment);
    let network = Network::new(experiment, heat.transport);
    let mut controllers = control::program(network.switches().cloned(), experiment, heat.transport, switches)?;
    let mut world = World {
        hosts,
        network,
        ledger: Ledger::new(workload, Time::ZERO),
        inbox: VecDeque::new(),
        host_delay: experiment.topology.host_delay.0,
        wakes: Timers::default(),
        frame: Vec::new(),
        counts: Frames::default(),
        capture: heat.capture.map(|path| CaptureWriter::create(path, Duration::ZERO)).transpose()?,
    };
    // A transport may have something to say before any message starts.
    (0..experiment.topology.hosts()).for_each(|host| world.serve(Time::ZERO, HostId(host)));
    let epoch = loop {
        match world.ledger.epoch {
            Some(epoch) => break epoch,
            None => world.step(None)?,
        };
    };
    world.network.has_faults = true;

    let origin = epoch + experiment.warmup.0;
    let mut depth = QueueDepth::over(experiment.duration.0, Duration::from_nanos(100));
    let mut closed_loop = ClosedLoop::of(experiment, heat.transport, controllers.len());
    let (mut next_sample, mut next_look) = (origin, closed_loop.as_ref().map(|_| epoch));
    let (mut pushes, mut mean_buffer_bytes) = (Vec::<(Time, Decision)>::new(), None);
    let (mut now, end) = (epoch, origin + experiment.duration.0);
    for steps in 0.. {
        if world.ledger.is_done() {
            break;
        }
        now = world.step(Time::earliest(Some(next_sample), next_look))?;
        if now >= next_sample {
            let peak = world.network.take_recent_peak();
            if now == origin {
                world.network.take_mean_buffer(now);
            } else {
                depth.push(peak);
            }
            if now >= end {
                mean_buffer_bytes.get_or_insert_with(|| world.network.take_mean_buffer(now));
            }
            next_sample += depth.interval();
        }
        if let Some(closed_loop) = closed_loop.as_mut().filter(|_| Some(now) >= next_look) {
            for decision in closed_loop.step(&mut controllers)? {
                decision.destination.into_iter().for_each(|host| world.hosts.advise(host, decision.plan.cutoffs));
                pushes.push((now, decision));
            }
            next_look = Some(now + experiment.controller.interval.0);
        }
        if steps % TICK == 0 {
            (heat.progress)(world.ledger.progress());
        }
    }
    depth.push(world.network.take_recent_peak());
    let mean_buffer_bytes = mean_buffer_bytes.unwrap_or_else(|| world.network.take_mean_buffer(now));
    world.drain()?;

    let pauses = world.network.pauses(now);
    let frames = Frames { sent: world.counts.sent, received: world.counts.received, ..world.network.losses() };
    let queues = control::count_queues(&mut controllers, experiment)?;
    let findings = Findings {
        log: world.ledger.log,
        origin,
        frames,
        depth,
        queues,
        pushes,
        pauses,
        stalls: None,
        invalid_reasons: Vec::new(),
    };
    let run = Run::new(workload, heat.transport, findings);
    let retransmissions = Some(world.hosts.retransmissions());
    Ok(Run { mean_buffer_bytes: Some(mean_buffer_bytes.round()), retransmissions, ..run })
}
