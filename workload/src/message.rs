//! A message, as a transport is given it.

use homafab_topology::HostId;

/// Names a message and its response. A client counts its own messages, so no two hosts need agree on anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// The host that sends the request.
    pub client: HostId,
    /// How many messages that host had started before: 0, 1, 2 and so on, with no gaps.
    pub sequence: u32,
}

/// A request for a transport to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its name, which the transport must carry to the server.
    pub id: MessageId,
    /// Where it goes.
    pub server: HostId,
    /// Which of the experiment's traffic entries it belongs to. Like separate applications, entries share no connection.
    pub entry: usize,
    /// Its length, which is at least one byte.
    pub bytes: u32,
    /// The length of the response that the client expects, if any.
    pub response: Option<u32>,
}

impl Message {
    /// A message of the first traffic entry.
    pub fn new(id: MessageId, server: HostId, bytes: u32, response: Option<u32>) -> Self {
        Self { id, server, entry: 0, bytes, response }
    }
}
