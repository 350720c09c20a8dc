//! The event loop: a conservative, windowed simulation (Chandy and Misra's lookahead, in lockstep).
//!
//! A frame takes time to reach the next node. So within a window that is shorter than that, nodes cannot affect each
//! other, and each can run to the window's end on its own, on any thread. Hosts and switches take turns:
//!
//! ```text
//! hosts     |------ 1.75 us ------|                     switch delay 0.25 us + host delay 1.5 us
//! switches     |--|--|--|--|--|--|--|                   0.25 us each, until they are 0.25 us ahead
//! ```
//!
//! One such turn is a *phase*, and the nodes that one thread runs are a *partition*. The windows follow from the times of
//! events alone, and frames that arrive together are taken in the order of their wires. So a run is the same on any
//! number of threads.
//!
//! Only the ledger, which plays every host's application, is shared. A host stops early, and is *held*, when one of its
//! messages starts or ends. The held hosts then finish the window on one thread, in the order of time.

use std::io;
use std::path::Path;
use std::time::Duration;

use homafab_base::packet::Batch;
use homafab_base::{Time, Timers};
use homafab_network::{Core, Race, Wire};
use homafab_results::Frames;
use homafab_topology::HostId;
use homafab_transport::Host;
use homafab_workload::Ledger;

use crate::capture::Capture;
use crate::cpu::HostModel;
use crate::crew::Crew;
use crate::host_node::{HostNode, Workspace};
use crate::layout::{Layout, Lookahead, Place};
use crate::measurement::{Buffers, Measurement};
use crate::options::Options;
use crate::partition::{Partition, Phase};
use crate::post::{NEVER, Next, Post, after, before};
use crate::switch_node::{SwitchNode, Window};

const BATCH_PACKETS: usize = 32;
/// A phase goes to the other threads only if the last of its kind had this many hosts, or frames at switches.
const WORTH_SHARING: usize = 32;

/// Every partition, and where each host is among them.
struct Nodes {
    #[allow(clippy::vec_box, reason = "a partition is sent to its thread in every phase")]
    partitions: Vec<Box<Partition>>,
    places: Vec<Place>,
}

impl Nodes {
    fn host(&mut self, id: HostId) -> (&mut HostNode, Workspace<'_>) {
        let Place { partition, index } = self.places[id.index()];
        self.partitions[usize::from(partition)].host(index as usize)
    }

    fn next(&mut self) -> Next {
        self.partitions.iter_mut().fold(Next::NONE, |next, partition| next.earliest(partition.post.next()))
    }

    fn swap_mail(&mut self) {
        for second in 1..self.partitions.len() {
            let (earlier, later) = self.partitions.split_at_mut(second);
            for (first, partition) in earlier.iter_mut().enumerate() {
                std::mem::swap(&mut partition.post.mail[second], &mut later[0].post.mail[first]);
            }
        }
    }
}

pub(crate) struct World<'a> {
    pub ledger: Ledger<'a>,
    /// Every host has run up to this time, and not including it.
    hosts_reached: Time,
    switches_reached: Time,
    nodes: Nodes,
    crew: Crew,
    lookahead: Lookahead,
    longest_host_window: u64,
    /// How many hosts ran in the hosts' last phase.
    host_work: usize,
    /// How many frames the switches took in their last.
    switch_work: usize,
    /// The hosts that wait for the ledger, by the time of their next event.
    held: Timers,
    /// Those that the ledger has dealt with in this phase, whose NICs and timers must be brought up to its end.
    touched: Vec<HostId>,
    capture: Option<Capture>,
    host_model: Option<HostModel>,
}

impl<'a> World<'a> {
    /// No message starts before [`connect`](Self::connect).
    pub(crate) fn new(race: &Race<'a>, core: &Core, options: Options, capture: Option<&Path>) -> io::Result<Self> {
        let host_model = race.host_costs.map(HostModel::new);
        let threads = if host_model.as_ref().is_some_and(HostModel::couples_hosts) { 1 } else { options.threads };
        let (topology, layout) = (&race.topology, Layout::new(&race.topology, threads));
        let has_payloads = options.verifies || capture.is_some();
        let mut hosts = Vec::from_iter((0..layout.partitions).map(|_| Vec::new()));
        for (id, flows) in topology.host_ids().zip(race.flows()) {
            let mut host = race.make_host(id, &flows)?;
            if let Some(model) = &host_model {
                host = model.wrap(id, host, has_payloads);
            }
            let node = HostNode::new(race, &layout, id, host);
            hosts[usize::from(layout.hosts[id.index()].partition)].push(node);
        }
        let partition = |(number, hosts): (usize, Vec<HostNode>)| {
            let own = topology.switch_ids().filter(|id| usize::from(layout.switches[id.index()].partition) == number);
            let switches = Vec::from_iter(own.map(|id| SwitchNode {
                id,
                switch: core.switches()[id.index()].clone(),
                routes: Wire::all_from(topology, id).into_iter().map(|wire| Some(layout.route(wire?))).collect(),
                measurement: None,
            }));
            let post = Post::new(number, &layout, hosts.len(), switches.len());
            let batch = if has_payloads { Batch::new(BATCH_PACKETS) } else { Batch::eliding(BATCH_PACKETS) };
            let mut partition = Box::new(Partition::new(hosts, switches, post, batch));
            partition.sorter.captured = capture.map(|_| Vec::new());
            partition
        };
        let partitions = hosts.into_iter().enumerate().map(partition).collect();
        Ok(Self {
            ledger: Ledger::new(race.workload, NEVER),
            hosts_reached: Time::ZERO,
            switches_reached: Time::ZERO,
            crew: Crew::start(layout.partitions)?,
            lookahead: layout.lookahead(),
            nodes: Nodes { partitions, places: layout.hosts },
            longest_host_window: Window::LONGEST,
            host_work: 0,
            switch_work: 0,
            held: Timers::default(),
            touched: Vec::new(),
            capture: capture.map(|path| Capture::create(path, topology.hardware().host_delay)).transpose()?,
            host_model,
        })
    }

    pub(crate) fn host(&mut self, id: HostId) -> &mut dyn Host {
        &mut *self.nodes.host(id).0.host
    }

    pub(crate) fn hosts(&mut self) -> impl Iterator<Item = &mut HostNode> {
        self.nodes.partitions.iter_mut().flat_map(|partition| &mut partition.hosts)
    }

    /// Runs until every host has its connections up, and starts the ledger at that very instant.
    pub(crate) fn connect(&mut self, race: &Race<'a>) -> io::Result<()> {
        let give_up = Time::ZERO + race.workload.timeout;
        self.longest_host_window = 1;
        self.step(give_up)?;
        for id in race.topology.host_ids() {
            while !self.host(id).is_ready() {
                if !self.step(give_up)? {
                    return Err(io::Error::other(format!("the connections of {id} did not come up")));
                }
            }
        }
        if !self.host_model.as_ref().is_some_and(HostModel::couples_hosts) {
            self.longest_host_window = Window::LONGEST;
        }
        self.ledger = Ledger::new(race.workload, before(self.hosts_reached));
        Ok(())
    }

    /// Starts the faults now, and the measurement after the warm-up, which begins at `epoch`.
    pub(crate) fn begin_load(&mut self, race: &Race<'_>, epoch: Time) {
        for partition in &mut self.nodes.partitions {
            for node in &mut partition.hosts {
                node.start_faults();
            }
            for node in &mut partition.switches {
                node.measurement = Some(Measurement::new(epoch + race.workload.warmup, race.duration));
            }
        }
    }

    /// Brings the switches level with the hosts, and ends the measurement. Returns the time too.
    pub(crate) fn end_load(&mut self) -> io::Result<(Time, Buffers)> {
        let end = self.hosts_reached.max(self.switches_reached);
        while self.step(end)? {}
        let mut nodes = Vec::from_iter(self.nodes.partitions.iter_mut().flat_map(|partition| &mut partition.switches));
        nodes.sort_by_key(|node| node.id);
        let mut buffers = Buffers::default();
        for node in nodes {
            if let Some(measurement) = node.measurement.take() {
                measurement.finish(before(end), &mut node.switch.lock(), &mut buffers);
            }
        }
        Ok((before(end), buffers))
    }

    /// Runs the next phase, no further than `limit`. Returns false if nothing is due before that.
    pub(crate) fn step(&mut self, limit: Time) -> io::Result<bool> {
        let Lookahead { host_to_switch, switch_to_host, .. } = self.lookahead;
        let Next { host, switch } = self.nodes.next();
        let host = host.min(self.ledger.deadline().unwrap_or(NEVER));
        let from_hosts = after(host, host_to_switch);
        if switch < limit && (switch < from_hosts || switch <= host) {
            self.run_switches(switch, from_hosts.min(limit))?;
        } else if host < limit {
            let end = after(switch.min(from_hosts), switch_to_host).min(after(host, self.longest_host_window));
            // With wires of no delay, a window is one instant.
            self.run_hosts(Window { start: host, end: end.min(limit).max(after(host, 1)) });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn run(&mut self, phase: Phase) {
        let work = match phase {
            Phase::Hosts(_) => &mut self.host_work,
            Phase::Switches(_) => &mut self.switch_work,
        };
        if *work >= WORTH_SHARING {
            self.crew.run(&mut self.nodes.partitions, phase);
        } else {
            for partition in &mut self.nodes.partitions {
                partition.run(phase);
            }
        }
        *work = self.nodes.partitions.iter().map(|partition| partition.work).sum();
    }

    fn run_switches(&mut self, start: Time, limit: Time) -> io::Result<()> {
        let Lookahead { host_to_switch, switch_to_switch, switch_to_host } = self.lookahead;
        let length = switch_to_switch.min(switch_to_host.saturating_add(host_to_switch)).min(Window::LONGEST);
        let end = after(start, length).min(limit).max(after(start, 1));
        self.run(Phase::Switches(Window { start, end }));
        self.switches_reached = self.switches_reached.max(end);
        self.nodes.swap_mail();
        let Some(capture) = &mut self.capture else { return Ok(()) };
        for captured in self.nodes.partitions.iter_mut().filter_map(|partition| partition.sorter.captured.as_mut()) {
            capture.pending.append(captured);
        }
        capture.write_until(end)
    }

    fn run_hosts(&mut self, window: Window) {
        self.ledger.disturbances(window.end, |id, at| {
            let (node, _) = self.nodes.host(id);
            node.disturbed_at = node.disturbed_at.min(at);
            self.touched.push(id);
        });
        self.run(Phase::Hosts(window));
        for (id, next) in self.nodes.partitions.iter_mut().flat_map(|partition| partition.held.drain(..)) {
            self.held.wake(id.index(), (next < window.end).then_some(next));
            self.touched.push(id);
        }
        self.run_held_hosts(window.end);
        for id in self.touched.drain(..) {
            let (node, space) = self.nodes.host(id);
            node.disturbed_at = NEVER;
            node.settle(window.end, space.post);
        }
        self.nodes.swap_mail();
        self.hosts_reached = window.end;
    }

    /// Plays the ledger and the hosts that need it, in the order of time.
    fn run_held_hosts(&mut self, end: Time) {
        let Self { ledger, nodes, held, .. } = self;
        let hold = |held: &mut Timers, node: &HostNode, post: &Post| {
            held.wake(node.id.index(), Some(node.next_event(post)).filter(|next| *next < end));
        };
        while let Some(now) = Time::earliest(held.next_due(), ledger.deadline()).filter(|now| *now < end) {
            while let Some(id) = held.pop(now) {
                let (node, mut space) = nodes.host(HostId(id as u32));
                node.advance(after(now, 1), &mut space, Some(ledger));
                hold(held, node, space.post);
            }
            while let Some(message) = ledger.next_due(now) {
                let (node, mut space) = nodes.host(message.id.client);
                node.send(now, message, &mut space, ledger);
                hold(held, node, space.post);
                self.touched.push(message.id.client);
            }
        }
    }

    /// Runs the switches until they are empty. If no frame moves for as long as `patience`, those that are left are
    /// dropped. Returns the switches that had deadlocked, if any.
    fn empty_switches(&mut self, core: &Core, patience: Duration) -> io::Result<Option<Vec<String>>> {
        let (mut deadlock, mut sent, mut next_look) = (None, None, Time::ZERO);
        loop {
            let start = self.nodes.next().switch;
            if start == NEVER {
                return Ok(deadlock.or(core.clear_stuck_frames()));
            }
            if start >= next_look {
                if sent.replace(core.frames_sent()) == sent {
                    deadlock = deadlock.or(core.clear_stuck_frames());
                }
                next_look = start + patience;
            }
            self.run_switches(start, NEVER)?;
        }
    }

    /// Lets the network empty, in which the hosts take no more part. Returns what they sent and what reached them, and
    /// the switches that had deadlocked.
    pub(crate) fn drain(&mut self, core: &Core, patience: Duration) -> io::Result<(Frames, Option<Vec<String>>)> {
        for partition in &mut self.nodes.partitions {
            partition.post.open_mail();
            for node in &mut partition.hosts {
                node.finish(&mut partition.post);
                node.host.take_error().map_or(Ok(()), Err)?;
            }
        }
        self.nodes.swap_mail();
        let deadlock = self.empty_switches(core, patience)?;
        self.capture.take().map_or(Ok(()), Capture::finish)?;
        let mut all = Frames::default();
        for Frames { sent, received, copies, fault_drops, .. } in self.nodes.partitions.iter().map(|it| it.post.counts)
        {
            all.sent += sent;
            all.received += received;
            all.copies += copies;
            all.fault_drops += fault_drops;
        }
        all.socket_drops = self.host_model.as_ref().map_or(0, HostModel::ring_drops);
        all.received -= all.socket_drops;
        Ok((all, deadlock))
    }
}
