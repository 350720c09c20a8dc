use std::net::SocketAddr;

use crate::Code;

/// Names an RPC at one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RpcId {
    /// The other end.
    pub peer: SocketAddr,
    /// Even at the client. The server knows the same RPC by the next number.
    pub id: u64,
}

impl RpcId {
    /// Whether this end made the call.
    pub fn is_client(&self) -> bool {
        self.id.is_multiple_of(2)
    }
}

/// How a call ended.
#[derive(Debug)]
pub struct Event<B> {
    /// The call.
    pub rpc: RpcId,
    /// The response, or why there is none.
    pub result: Result<B, Error>,
}

/// Why a message was not sent, or a call has no response.
///
/// After any error but `BadSize` and `BadAddress`, the server may or may not have run the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The message is empty or too long.
    #[error("a message holds 1 to {max} bytes, not {length}")]
    BadSize {
        /// The message's length.
        length: usize,
        /// The configured limit.
        max: u32,
    },
    /// The peer's address has port 0, or the other IP version.
    #[error("the peer needs a port other than 0, and an address of this endpoint's IP version")]
    BadAddress,
    /// The caller's deadline passed.
    #[error("the deadline passed")]
    DeadlineExceeded,
    /// The peer stopped answering, or has forgotten the call.
    #[error("the peer did not answer")]
    TimedOut,
    /// ICMP said that nothing serves that port.
    #[error("nothing serves that Homa port")]
    PortUnreachable,
    /// ICMP said that the host does not speak Homa.
    #[error("the host does not speak Homa")]
    ProtocolUnreachable,
    /// There is no route to the host.
    #[error("there is no route to the host")]
    HostUnreachable,
    /// The peer is this host, which an endpoint on another interface than loopback cannot reach.
    #[error("that is this host's own address: to call a server on the same host, put both ends on loopback, `lo`")]
    OwnAddress,
    /// A packet was too long for the path, and shorter ones cannot help. No packet is cut below 576 bytes.
    #[error("the path's MTU is {mtu} bytes, and Homa's packets did not fit it")]
    PacketTooBig {
        /// The MTU that the router reported.
        mtu: u32,
    },
    /// The response is longer than this endpoint's limit.
    #[error("the response has {length} bytes, and the limit is {max}")]
    ResponseTooLong {
        /// The response's length.
        length: u32,
        /// The configured limit.
        max: u32,
    },
    /// The server answered with an error.
    #[error("the server answered with the status {0:?}")]
    Status(Code),
    /// The peer refused our packets.
    #[error("the peer has another key, or only one end has a key")]
    KeyMismatch,
    /// The endpoint has shut down.
    #[error("the endpoint is closed")]
    Closed,
}

/// Why the engine did not take a message.
#[derive(Debug)]
pub enum Refused<B> {
    /// Its memory for sending is full. Here is the message, to try again when an RPC has ended.
    Full(B),
    /// Trying again would not help.
    Invalid(Error),
}

/// Counts since the engine was made, and four gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// Packets for this port that arrived.
    pub packets_received: u64,
    /// Packets sent.
    pub packets_sent: u64,
    /// Homa packets that were damaged or made no sense.
    pub packets_invalid: u64,
    /// DATA packets that brought nothing new.
    pub packets_duplicate: u64,
    /// DATA packets that were sent again.
    pub packets_retransmitted: u64,
    /// DATA packets that arrived cut to their headers.
    pub packets_trimmed: u64,
    /// DATA packets that arrived with an ECN mark from before the last hop.
    pub packets_marked: u64,
    /// DATA packets that arrived late, so that their paths were not used again.
    pub packets_late: u64,
    /// GRANT packets sent.
    pub grants_sent: u64,
    /// RESEND packets sent.
    pub resends_sent: u64,
    /// Calls that got their response.
    pub calls_completed: u64,
    /// Calls that ended in an error.
    pub calls_failed: u64,
    /// Requests that the application took.
    pub requests_accepted: u64,
    /// Requests that were answered with an error status.
    pub requests_failed: u64,
    /// Accepted requests whose clients cancelled them, or went away.
    pub requests_abandoned: u64,
    /// Incoming messages that were discarded for want of memory. Their senders try again.
    pub messages_evicted: u64,
    /// How often a path has turned out to carry only shorter packets than were being sent.
    pub mtu_reductions: u64,
    /// Calls and responses that wait now for memory to be sent in.
    pub messages_waiting: u64,
    /// RPCs under way now, in either role.
    pub rpcs: u64,
    /// Peers that are remembered now.
    pub peers: u64,
    /// Bytes counted against [`Config::memory`](crate::Config::memory) now.
    pub memory: u64,
}
