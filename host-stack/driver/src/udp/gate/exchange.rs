//! What goes into the gate, and what comes out.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use homafab_base::Level;
use homafab_proto::Error;
use homafab_proto::wire::udp::Step;
use homafab_proto::wire::{self, Content};

use super::held::Owned;
use crate::udp::cipher::Session;

/// The least time between two requests to one peer for a proof or a handshake. The engine's timer prompts the next.
pub(super) const RETRY: Duration = Duration::from_millis(4);

/// Where a packet came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::udp) struct Origin {
    pub peer: SocketAddr,
    /// Which of our addresses it was sent to, if we listen on several. Answers must come from that one.
    pub local: Option<IpAddr>,
}

pub(in crate::udp) enum Admission {
    Invalid,
    /// It was a SESSION packet.
    Handled,
    Plain,
    Sealed {
        session: Arc<Session>,
        /// If not, this is the peer's first use of the session, and the gate must hear whether it is authentic.
        is_confirmed: bool,
    },
}

/// How packets may leave.
#[derive(Default)]
pub(in crate::udp) struct Passage {
    pub local: Option<IpAddr>,
    pub session: Option<Arc<Session>>,
}

/// A peer that cannot be reached. See [`Homa::fail_peer`](homafab_proto::Homa::fail_peer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::udp) struct Failure {
    pub peer: SocketAddr,
    pub id: Option<u64>,
    pub error: Error,
}

/// What the gate leaves for its caller to do.
#[derive(Default)]
pub(in crate::udp) struct Output {
    /// SESSION packets, to be sent as they are.
    pub steps: Vec<(Origin, Vec<u8>)>,
    /// Packets that were held, and should now be offered again.
    pub released: Vec<Owned>,
    pub failures: Vec<Failure>,
}

impl Output {
    pub(in crate::udp) const STEP_LEVEL: Level = Level::HIGHEST;
    /// The length of a SESSION packet with no body.
    pub(super) const STEP_BYTES: usize = 29;

    pub(super) fn step(&mut self, to: Origin, step: Step, token: u64, body: &[u8]) {
        let (content, mut bytes) = (Content::Session { step, body }, Vec::new());
        wire::Packet { src_port: 0, dst_port: to.peer.port(), sender_id: token, content }.emit(&mut bytes);
        self.steps.push((to, bytes));
    }
}
