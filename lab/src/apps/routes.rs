//! Which connection carries each message, for the transports that have connections.

use std::collections::BTreeMap;

use homafab_base::Time;

use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::{Message, MessageId};
use crate::{Experiment, Transport, Workload};

/// Messages with the same route share a pool of connections.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub entry: usize,
    pub client: HostId,
    pub server: HostId,
    /// Whether it is for short messages, in the top queue.
    pub is_urgent: bool,
}

/// Numbers the connections in the order in which they are first needed.
pub(crate) struct Routes {
    /// The longest message that is urgent.
    short: u32,
    pool: usize,
    pools: BTreeMap<Route, Vec<usize>>,
    /// The bytes of each connection's unfinished messages.
    loads: Vec<u64>,
}

fn bytes(message: &Message) -> u64 {
    (message.request + message.response.unwrap_or(0)).into()
}

impl Routes {
    pub(crate) fn new(experiment: &Experiment, transport: Transport) -> Self {
        let short = experiment.short_class(transport).map_or(0, |bytes| bytes.0 as u32);
        let pool = if transport.is_over_tcp() { experiment.tcp.connections } else { experiment.roce.queue_pairs };
        Self { short, pool, pools: BTreeMap::new(), loads: Vec::new() }
    }

    fn route(&self, message: &Message) -> Route {
        let is_urgent = message.request.max(message.response.unwrap_or(0)) <= self.short;
        Route { entry: message.entry, client: message.client, server: message.server, is_urgent }
    }

    /// Adds a connection to a route's pool, unless that is full. Returns its place in the pool.
    fn grow(&mut self, route: Route) -> Option<usize> {
        let pool = self.pools.entry(route).or_default();
        (pool.len() < self.pool).then(|| {
            pool.push(self.loads.len());
            self.loads.push(0);
            pool.len() - 1
        })
    }

    /// The same for a message that finds every connection of its pool busy.
    pub(crate) fn grow_for(&mut self, message: &Message) -> Option<(Route, usize)> {
        let route = self.route(message);
        let has_idle =
            self.pools.get(&route).is_some_and(|pool| pool.iter().any(|connection| self.loads[*connection] == 0));
        if has_idle { None } else { Some((route, self.grow(route)?)) }
    }

    /// Fills every pool that a workload uses, with no more connections than it has messages.
    pub(crate) fn grow_all(&mut self, workload: &Workload) -> Vec<(Route, usize)> {
        let mut routes: Vec<_> = workload.messages.iter().map(|message| self.route(message)).collect();
        routes.sort();
        routes.into_iter().filter_map(|route| Some((route, self.grow(route)?))).collect()
    }

    /// Puts a message on the connection of its pool that has least to do. The pool must have one.
    pub(crate) fn assign(&mut self, message: &Message) -> usize {
        let pool = self.pools[&self.route(message)].iter().copied();
        let connection = pool.min_by_key(|connection| self.loads[*connection]).expect("the pool has been grown");
        self.loads[connection] += bytes(message);
        connection
    }

    /// Records that a request or a response is whole at one end of a connection, which is twice its
    /// number for the client and one more for the server. Returns the length of the response that is owed.
    pub(crate) fn arrived(
        &mut self,
        end: usize,
        id: MessageId,
        now: Time,
        intact: bool,
        ledger: &mut Ledger<'_>,
    ) -> Option<u32> {
        if end.is_multiple_of(2) {
            ledger.answered(id, now, intact);
        } else if let Some(length) = ledger.delivered(id, now, intact) {
            return Some(length);
        }
        self.loads[end / 2] -= bytes(&ledger.workload.messages[id]);
        None
    }
}
