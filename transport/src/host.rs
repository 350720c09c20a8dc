//! One host's side of a transport.

use std::io;
use std::sync::Arc;

use homafab_base::packet::{Batch, Packet};
use homafab_base::{BitRate, Cutoffs, Time};
use homafab_topology::{HostId, Nic, Topology};
use homafab_workload::{Flow, Message, MessageId};

use crate::needs::Needs;

/// A transport with its settings decided.
pub trait Transport: Send + Sync {
    /// What it needs of the fabric.
    fn needs(&self) -> Needs;

    /// Why it cannot run here, if it cannot. The lab then skips it, and races the others.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// How many sockets a host with these flows will have open, counting both ends of the connections that it makes.
    fn sockets(&self, _flows: &[Flow]) -> u64 {
        0
    }

    /// Makes one host's side. Live, this is called inside that host's network namespace.
    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>>;
}

/// All that a host is told before the run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostContext<'a> {
    /// Which host it is.
    pub id: HostId,
    /// The network, for its own addresses and its peers'.
    pub topology: Arc<Topology>,
    /// The run's seed, for choices such as source ports.
    pub seed: u64,
    /// The controller's cutoffs, if the transport [needs them](Needs::cutoffs_for).
    pub cutoffs: Option<Cutoffs>,
    /// What this host will send, if the transport [connects ahead](Needs::connects_ahead).
    pub flows: &'a [Flow],
}

impl HostContext<'_> {
    /// With no cutoffs and no flows.
    pub fn new(id: HostId, topology: Arc<Topology>, seed: u64) -> Self {
        Self { id, topology, seed, cutoffs: None, flows: &[] }
    }

    /// The host's first NIC.
    pub fn nic(&self) -> &Nic {
        self.topology.nic(self.id)
    }

    /// The rate of that NIC's link, or the sum over the NICs that are bonded with it.
    pub fn link_rate(&self) -> BitRate {
        self.topology.host_rate(self.id)
    }
}

/// What a host tells its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// This host has the whole of a request. The application then calls [`Host::respond`], exactly once.
    Request {
        /// The message.
        id: MessageId,
        /// Whether each byte came once, and those that were present are what [`payload`](crate::payload) gives it.
        is_intact: bool,
    },
    /// This host has the whole response to one of its own requests.
    Response {
        /// The message.
        id: MessageId,
        /// As for a request.
        is_intact: bool,
    },
    /// This host has given up on one of its own requests.
    Failed(MessageId),
}

/// One host's side of a transport. It has no clock, and learns of other hosts only from packets.
///
/// After each [`send`](Self::send) or [`receive`](Self::receive), and at each [`deadline`](Self::deadline), the driver
/// takes every event and then every packet:
///
/// ```text
/// while let Some(event) = host.poll_event(now) { ...; host.respond(now, id, length) }
/// host.transmit(now, &mut batch)          // again, if that filled the batch
/// ```
pub trait Host: Send {
    /// Starts to carry a request.
    fn send(&mut self, now: Time, message: Message);

    /// Answers a request with that many bytes, or says that it gets no answer.
    fn respond(&mut self, now: Time, id: MessageId, bytes: Option<u32>);

    /// Takes a packet from the network.
    fn receive(&mut self, now: Time, packet: Packet<'_>);

    /// Takes the oldest thing that the application has not been told.
    fn poll_event(&mut self, now: Time) -> Option<Event>;

    /// Runs the timers that are due, and adds what should leave now to the batch, until that is full.
    fn transmit(&mut self, now: Time, batch: &mut Batch);

    /// When it next has an event or a packet, if nothing arrives first.
    fn deadline(&self) -> Option<Time>;

    /// How many packets it has sent again, if it knows.
    fn retransmissions(&self) -> Option<u64> {
        None
    }

    /// Whether the connections that it opens ahead of time are up. No message starts until every host's are.
    fn is_ready(&self) -> bool {
        true
    }

    /// Takes new cutoffs from the controller's closed loop.
    fn set_cutoffs(&mut self, _cutoffs: Cutoffs) {}

    /// For a host with sockets of its own: a descriptor that is readable whenever it has work.
    #[cfg(unix)]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }

    /// Takes an error that must end the run, such as a socket's.
    fn take_error(&mut self) -> Option<io::Error> {
        None
    }
}
