//! Decides who may be heard, and who may be sent to. It stands between the sockets and the engine, and has no I/O.
//!
//! Without a key it guards against reflection ([`proofs`]). With one it keeps the [`sessions`]. Either way a packet may
//! have to wait for one round trip of SESSION packets, and is [`held`] until then.

mod exchange;
mod held;
mod proofs;
mod sessions;
mod table;

use std::net::SocketAddr;

pub(super) use exchange::{Admission, Failure, Origin, Output, Passage};
use homafab_base::Time;
use homafab_proto::wire::{self, Content, udp};
use homafab_proto::{Datagram, Error};
use proofs::Proofs;
use sessions::Sessions;

use super::key::Key;

enum Mode {
    Plain(Proofs),
    Sealed(Sessions),
}

pub(super) struct Gate {
    mode: Mode,
    held: held::Held,
}

impl Gate {
    pub(super) fn new(key: Option<Key>) -> Self {
        let mode = key.map_or_else(|| Mode::Plain(Proofs::new()), |key| Mode::Sealed(Sessions::new(key)));
        Self { mode, held: held::Held::default() }
    }

    /// Judges a packet that has arrived.
    #[inline]
    pub(super) fn admit(&mut self, now: Time, origin: Origin, packet: &[u8], output: &mut Output) -> Admission {
        let Some(id) = udp::sender_id(packet).filter(|_| udp::is_homa(packet)) else { return Admission::Invalid };
        if udp::is_session(packet) {
            return self.take_step(now, origin, packet, output);
        }
        match (&mut self.mode, udp::is_sealed(packet)) {
            (Mode::Plain(proofs), false) => {
                proofs.credit(now, origin, id, packet.len());
                Admission::Plain
            }
            (Mode::Sealed(sessions), true) => sessions.admit(origin, packet, output),
            _ => {
                output.step(origin, udp::Step::Refused, id, &[]);
                Admission::Invalid
            }
        }
    }

    /// Takes note of more packets that came in one datagram with a plain one.
    pub(super) fn admit_more(&mut self, now: Time, origin: Origin, id: u64, bytes: usize) {
        if let (Mode::Plain(proofs), 1..) = (&mut self.mode, bytes) {
            proofs.credit(now, origin, id, bytes);
        }
    }

    /// A packet of a session that [`admit`](Self::admit) called unconfirmed has turned out to be authentic.
    pub(super) fn confirm(&mut self, now: Time, origin: Origin, number: u32, output: &mut Output) {
        if let Mode::Sealed(sessions) = &mut self.mode {
            sessions.confirm(origin, number);
            self.held.release(now, origin.peer, &mut output.released);
        }
    }

    fn take_step(&mut self, now: Time, origin: Origin, packet: &[u8], output: &mut Output) -> Admission {
        let Ok(wire::Packet { sender_id: token, content: Content::Session { step, body }, .. }) =
            wire::Packet::parse(packet)
        else {
            return Admission::Invalid;
        };
        let may_send = match (&mut self.mode, step) {
            (_, udp::Step::Refused) => {
                output.failures.push(self.failure(origin.peer, token, Error::KeyMismatch));
                false
            }
            (Mode::Plain(proofs), _) => proofs.take_step(now, origin, step, token, output),
            (Mode::Sealed(sessions), _) => sessions.take_step(now, origin, step, token, body, output),
        };
        if may_send {
            self.held.release(now, origin.peer, &mut output.released);
        }
        Admission::Handled
    }

    /// What to tell the engine of an unauthenticated report about our packet with this id.
    ///
    /// If that was a handshake, every call to the peer fails. Otherwise the engine checks that it has such an RPC.
    pub(super) fn failure(&self, peer: SocketAddr, id: u64, error: Error) -> Failure {
        let is_handshake = matches!(&self.mode, Mode::Sealed(sessions) if sessions.is_token(peer, id));
        Failure { peer, id: (!is_handshake).then_some(id), error }
    }

    /// How to send packets that are all for one peer, and all from a client or all from a server. `None` if it holds them.
    #[inline]
    pub(super) fn pass<'a>(
        &mut self,
        now: Time,
        packets: impl Iterator<Item = Datagram<'a>> + Clone,
        output: &mut Output,
    ) -> Option<Passage> {
        let first = packets.clone().next()?;
        let is_from_client = udp::sender_id(first.header)?.is_multiple_of(2);
        let passage = match &mut self.mode {
            Mode::Plain(_) if is_from_client => Some(Passage::default()),
            Mode::Plain(proofs) => {
                let bytes = || packets.clone().map(|packet| packet.header.len() + packet.payload.len()).sum();
                proofs.pass(now, first.peer, bytes, output)
            }
            Mode::Sealed(sessions) => sessions.pass(now, first.peer, is_from_client, output),
        };
        if passage.is_none() {
            packets.for_each(|packet| self.held.push(now, packet));
        }
        passage
    }
}
