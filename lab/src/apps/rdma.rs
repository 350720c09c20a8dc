//! Carries a workload's messages as RDMA Sends, each into a receive that is waiting for it.

use homafab_base::Time;
use homafab_baselines::verbs::{CompletionQueue, Device, Operation, QueuePair, Work};

use super::{Route, Routes};
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::payload::Generated;
use crate::workload::MessageId;

/// Every host's adapter and application. A client's end of a connection has an even number, and its server's the next.
pub(crate) struct RdmaApp<D> {
    pub devices: Vec<D>,
    pub ends: Vec<(HostId, QueuePair)>,
    pub routes: Routes,
    queues: Vec<CompletionQueue>,
}

impl<D: Device<Memory = Generated>> RdmaApp<D> {
    pub(crate) fn new(mut devices: Vec<D>, routes: Routes) -> Self {
        let queues = devices.iter_mut().map(|device| device.verbs().create_queue()).collect();
        Self { devices, ends: Vec::new(), routes, queues }
    }

    /// Makes the two ends of the connection that `routes` has just added. `create` is told which is the client's.
    pub(crate) fn add_ends(
        &mut self,
        route: Route,
        create: impl Fn(&mut D, CompletionQueue, bool) -> QueuePair,
    ) -> [(HostId, QueuePair); 2] {
        let ends = [route.client, route.server].map(|host| {
            (host, create(&mut self.devices[host.index()], self.queues[host.index()], host == route.client))
        });
        self.ends.extend(ends);
        ends
    }

    /// The message's pool must have a connection. Returns the end that sends it.
    pub(crate) fn start(&mut self, now: Time, id: MessageId, ledger: &mut Ledger<'_>) -> usize {
        let message = &ledger.workload.messages[id];
        let end = 2 * self.routes.assign(message);
        self.send(now, end, id, message.request, ledger);
        end
    }

    fn send(&mut self, now: Time, end: usize, id: MessageId, length: u32, ledger: &mut Ledger<'_>) {
        let posted = [end ^ 1, end].into_iter().try_for_each(|side| {
            let ((host, pair), work_id) = (self.ends[side], (side as u64) << 32 | id as u64);
            let device = &mut self.devices[host.index()];
            let local = device.verbs().regions.register(Generated::new((2 * id + end % 2) as u64, length), &[]);
            match side == end {
                true => device.post(pair, Work { id: work_id, local, operation: Operation::Send }),
                false => device.verbs().post_receive(pair, work_id, local),
            }
        });
        if posted.is_err() {
            ledger.fail(id, now);
        }
    }

    /// Takes a host's completions, and answers on the connections that they came by.
    pub(crate) fn serve(&mut self, now: Time, host: HostId, ledger: &mut Ledger<'_>) {
        while let Some(completion) = self.devices[host.index()].verbs().poll(self.queues[host.index()]) {
            let memory = self.devices[host.index()].verbs().regions.deregister(completion.local.key);
            let (end, id) = ((completion.id >> 32) as usize, completion.id as u32 as usize);
            let is_intact =
                memory.is_some_and(|memory| memory.is_intact && memory.length == completion.local.length as usize);
            if completion.result.is_err() {
                ledger.fail(id, now);
            } else if completion.is_receive
                && let Some(length) = self.routes.arrived(end, id, now, is_intact, ledger)
            {
                self.send(now, end, id, length, ledger);
            }
        }
    }
}
