//! Which connection carries each message.
//!
//! A client has a pool of connections for each [`Route`]. A message takes the one with least to do, counted in the
//! bytes of its unfinished messages. A message is finished when its response has come or, if it gets none, when the
//! request is acknowledged. A pool grows only when all its connections are busy.

use std::collections::VecDeque;

use foldhash::HashMap;
use homafab_base::ByteSize;
use homafab_topology::HostId;
use homafab_workload::{Flow, Message, MessageId};

use super::body::Arrival;
use crate::Event;

/// Messages with the same route share a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The traffic entry.
    pub entry: usize,
    /// Where the messages go.
    pub server: HostId,
    /// Whether they are in the class for short messages.
    pub is_short: bool,
}

/// The rules of a transport's pools.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pooling {
    /// The most connections of one route.
    pub size: usize,
    /// The longest message in the class for short ones, if there is such a class.
    pub short_class: Option<ByteSize>,
}

impl Pooling {
    /// Pools of at most `size` connections.
    pub fn new(size: usize, short_class: Option<ByteSize>) -> Self {
        Self { size: size.max(1), short_class }
    }

    fn is_short(&self, bytes: u32) -> bool {
        self.short_class.is_some_and(|longest| u64::from(bytes) <= longest.0)
    }

    fn route(&self, message: &Message) -> Route {
        let is_short = self.is_short(message.bytes.max(message.response.unwrap_or(0)));
        Route { entry: message.entry, server: message.server, is_short }
    }

    /// The route of each connection that these flows can use, in order: a full pool, or one for each message.
    pub fn connections_for(&self, flows: &[Flow]) -> Vec<Route> {
        let mut routes = Vec::new();
        for flow in flows {
            let mut classes = vec![self.is_short(flow.shortest), self.is_short(flow.longest)];
            classes.dedup();
            // If it has both classes, at least one message is in the other.
            let messages = flow.messages.saturating_sub(classes.len() as u64 - 1);
            for is_short in classes {
                let route = Route { entry: flow.entry, server: flow.server, is_short };
                routes.extend(std::iter::repeat_n(route, messages.min(self.size as u64) as usize));
            }
        }
        routes.sort();
        routes
    }
}

struct Member<C> {
    connection: C,
    /// The bytes of its unfinished messages.
    load: u64,
}

struct Unfinished {
    route: Route,
    /// Its connection's index in the pool.
    place: usize,
    load: u64,
    response: Option<u32>,
}

/// One host's messages, as client and as server. `C` names a connection.
pub struct Dispatcher<C> {
    pooling: Pooling,
    pools: HashMap<Route, Vec<Member<C>>>,
    unfinished: HashMap<MessageId, Unfinished>,
    /// The connection by which each request came that the application has yet to answer.
    unanswered: HashMap<MessageId, C>,
    events: VecDeque<Event>,
    /// Whether the driver elides payloads, so that zeros are no damage. The host sets it from each batch.
    pub elides: bool,
}

impl<C: Copy> Dispatcher<C> {
    /// With no connections.
    pub fn new(pooling: Pooling) -> Self {
        Self {
            pooling,
            pools: HashMap::default(),
            unfinished: HashMap::default(),
            unanswered: HashMap::default(),
            events: VecDeque::new(),
            elides: true,
        }
    }

    /// Adds a connection to a route's pool. `open` is given its place there.
    pub fn add(&mut self, route: Route, open: impl FnOnce(usize) -> C) {
        // Most pools never have two.
        let pool = self.pools.entry(route).or_insert_with(|| Vec::with_capacity(1));
        pool.push(Member { connection: open(pool.len()), load: 0 });
    }

    /// The connections that a message could take.
    pub fn pool_of(&self, message: &Message) -> impl Iterator<Item = C> + use<'_, C> {
        self.pools.get(&self.pooling.route(message)).into_iter().flatten().map(|member| member.connection)
    }

    /// Adds a connection for a message if its pool is neither full nor has an idle one.
    pub fn grow_for(&mut self, message: &Message, open: impl FnOnce(Route, usize) -> C) {
        let route = self.pooling.route(message);
        let pool = self.pools.get(&route).map_or(&[][..], Vec::as_slice);
        if pool.len() < self.pooling.size && pool.iter().all(|member| member.load > 0) {
            self.add(route, |place| open(route, place));
        }
    }

    /// Puts a message on the connection with least to do. If its route has none, the message fails.
    pub fn assign(&mut self, message: &Message) -> Option<C> {
        let route = self.pooling.route(message);
        let pool = self.pools.get_mut(&route).into_iter().flatten();
        let Some((place, member)) = pool.enumerate().min_by_key(|(_, member)| member.load) else {
            self.events.push_back(Event::Failed(message.id));
            return None;
        };
        let load = u64::from(message.bytes) + u64::from(message.response.unwrap_or(0));
        member.load += load;
        self.unfinished.insert(message.id, Unfinished { route, place, load, response: message.response });
        Some(member.connection)
    }

    fn finish(&mut self, id: MessageId) -> Option<Unfinished> {
        let message = self.unfinished.remove(&id)?;
        self.pools.get_mut(&message.route)?[message.place].load -= message.load;
        Some(message)
    }

    /// The server has acknowledged all of a one-way request.
    pub fn acknowledged(&mut self, id: MessageId) {
        self.finish(id);
    }

    /// Gives up on a message, if it is this host's own and unfinished.
    pub fn fail(&mut self, id: MessageId) {
        if self.finish(id).is_some() {
            self.events.push_back(Event::Failed(id));
        }
    }

    /// A request or a response has come in on a connection.
    pub fn arrived(&mut self, connection: C, arrival: Arrival) {
        let Arrival { id, is_response, length, integrity } = arrival;
        let is_intact = integrity.is_intact(self.elides);
        if !is_response {
            self.unanswered.insert(id, connection);
            self.events.push_back(Event::Request { id, is_intact });
        } else if let Some(message) = self.finish(id) {
            self.events.push_back(Event::Response { id, is_intact: is_intact && message.response == Some(length) });
        }
    }

    /// Takes the connection by which a request came, for its response.
    pub fn answer(&mut self, id: MessageId) -> Option<C> {
        self.unanswered.remove(&id)
    }

    /// Takes the oldest thing that the application has not been told.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether there is any such.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(sequence: u32) -> MessageId {
        MessageId { client: HostId(0), sequence }
    }

    fn place(dispatcher: &mut Dispatcher<usize>, sequence: u32, bytes: u32) -> Option<usize> {
        let message = Message::new(id(sequence), HostId(1), bytes, None);
        dispatcher.grow_for(&message, |_, place| place);
        dispatcher.assign(&message)
    }

    #[test]
    fn a_pool_grows_while_all_are_busy_and_then_the_least_loaded_is_taken() {
        let mut dispatcher = Dispatcher::new(Pooling::new(2, None));
        assert_eq!(place(&mut dispatcher, 0, 1_000), Some(0));
        assert_eq!(place(&mut dispatcher, 1, 10), Some(1));
        assert_eq!(place(&mut dispatcher, 2, 10), Some(1));
        dispatcher.acknowledged(id(0));
        assert_eq!(place(&mut dispatcher, 3, 10), Some(0));
    }

    #[test]
    fn no_more_connections_are_opened_ahead_than_there_are_messages() {
        let (pooling, mut flow) = (Pooling::new(16, Some(ByteSize(100))), Flow::new(HostId(1), 0, 50));
        assert_eq!(pooling.connections_for(&[flow]).len(), 1);
        flow.messages = 1_000;
        assert_eq!(pooling.connections_for(&[flow]).len(), 16);
        flow.longest = 101;
        assert_eq!(pooling.connections_for(&[flow]).len(), 32);
    }
}
