//! The hosts and the switches of one thread.

use homafab_base::Time;
use homafab_base::packet::Batch;
use homafab_topology::HostId;

use crate::host_node::{HostNode, Workspace};
use crate::post::{Post, before};
use crate::switch_node::{Sorter, SwitchNode, Window};

/// Which nodes run, and for how long.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Hosts(Window),
    Switches(Window),
}

pub(crate) struct Partition {
    pub hosts: Vec<HostNode>,
    pub switches: Vec<SwitchNode>,
    pub post: Post,
    pub batch: Batch,
    pub sorter: Sorter,
    /// The hosts that could not finish the phase without the ledger, each with the time of its next event.
    pub held: Vec<(HostId, Time)>,
    /// How many hosts, or how many frames at switches, the last phase had.
    pub work: usize,
    /// The switches that have work in this phase, each with the length of its inbox.
    active: Vec<(usize, usize)>,
}

impl Partition {
    pub(crate) fn new(hosts: Vec<HostNode>, switches: Vec<SwitchNode>, mut post: Post, batch: Batch) -> Self {
        for index in 0..hosts.len() {
            post.host_timers.wake(index, Some(Time::ZERO));
        }
        Self { hosts, switches, post, batch, sorter: Sorter::default(), held: Vec::new(), work: 0, active: Vec::new() }
    }

    pub(crate) fn run(&mut self, phase: Phase) {
        self.post.open_mail();
        self.work = 0;
        match phase {
            Phase::Hosts(window) => self.run_hosts(window.end),
            Phase::Switches(window) => self.run_switches(window),
        }
    }

    pub(crate) fn host(&mut self, index: usize) -> (&mut HostNode, Workspace<'_>) {
        (&mut self.hosts[index], Workspace { post: &mut self.post, batch: &mut self.batch })
    }

    fn run_hosts(&mut self, end: Time) {
        while let Some(index) = self.post.host_timers.pop(before(end)) {
            let (node, mut space) = self.host(index);
            node.advance(end.min(node.disturbed_at), &mut space, None);
            let (id, next) = (node.id, node.next_event(space.post));
            if next < end || node.disturbed_at < end {
                self.held.push((id, next));
            } else {
                node.settle(end, space.post);
            }
            self.work += 1;
        }
    }

    fn run_switches(&mut self, window: Window) {
        while let Some(index) = self.post.switch_timers.pop(before(window.end)) {
            self.active.push((index, self.post.switch_inboxes[index].len()));
        }
        for (index, waiting) in self.active.drain(..) {
            self.work += self.switches[index].run(index, waiting, window, &mut self.post, &mut self.sorter);
        }
    }
}
