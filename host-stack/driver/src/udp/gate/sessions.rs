//! The sessions of an endpoint that has a key: one handshake with each peer, before anything else is sent or heard.
//!
//! ```text
//! client ── HELLO ──► server    The server checks the key. HELLO may be a replay, so it sends nothing but WELCOME,
//!        ◄─ WELCOME ─           which is about as short.
//!        ── sealed ─►           Only a host that saw WELCOME can seal this, so it also proves the client's address.
//! ```

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::Time;
use homafab_proto::wire::udp::Step;
use ring::rand::{SystemRandom, generate};

use super::exchange::{Admission, Origin, Output, Passage, RETRY};
use super::table::{Table, table};
use crate::udp::cipher::{Handshake, Hello, Session, session_number};
use crate::udp::key::Key;

/// A peer that has been forgotten shakes hands again.
const MAX_PEERS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_UNFINISHED: NonZeroUsize = NonZeroUsize::new(4_096).unwrap();
/// Besides the newest: the one before a change of keys, and the other of two that both ends began at once.
const SESSIONS_OF_A_PEER: usize = 3;
/// Answering a HELLO takes about 0.1 ms, so replays of one could take a whole core. 500 are answered in each 250 ms.
const MAX_HELLOS: u32 = 500;
const HELLO_SPAN: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Peer {
    local: Option<IpAddr>,
    /// The newest is last, and is the one that we send with.
    sessions: Vec<Arc<Session>>,
}

struct Begun {
    handshake: Handshake,
    next_hello: Time,
}

pub(super) struct Sessions {
    key: Key,
    peers: Table<SocketAddr, Peer>,
    begun: Table<SocketAddr, Begun>,
    /// Those that we have answered and their peers have not yet used, by peer and number.
    unconfirmed: Table<(SocketAddr, u32), Arc<Session>>,
    hellos: u32,
    hellos_until: Time,
}

fn random() -> Option<u64> {
    generate(&SystemRandom::new()).ok().map(|bytes| u64::from_be_bytes(bytes.expose()))
}

impl Sessions {
    pub(super) fn new(key: Key) -> Self {
        let (peers, begun, unconfirmed) = (table(MAX_PEERS), table(MAX_UNFINISHED), table(MAX_UNFINISHED));
        Self { key, peers, begun, unconfirmed, hellos: 0, hellos_until: Time::ZERO }
    }

    /// Finds the session of a sealed packet.
    #[inline]
    pub(super) fn admit(&mut self, origin: Origin, packet: &[u8], output: &mut Output) -> Admission {
        let Some(number) = session_number(packet) else { return Admission::Invalid };
        let sessions = self.peers.peek(&origin.peer).map_or(&[][..], |peer| &peer.sessions);
        let confirmed = sessions.iter().find(|session| session.number == number);
        match confirmed.or_else(|| self.unconfirmed.peek(&(origin.peer, number))) {
            Some(session) => Admission::Sealed { session: Arc::clone(session), is_confirmed: confirmed.is_some() },
            None => {
                output.step(origin, Step::NoSession, number.into(), &[]);
                Admission::Invalid
            }
        }
    }

    pub(super) fn confirm(&mut self, origin: Origin, number: u32) {
        if let Some(session) = self.unconfirmed.pop(&(origin.peer, number)) {
            self.add(origin, session);
        }
    }

    fn add(&mut self, origin: Origin, session: Arc<Session>) {
        let peer = self.peers.get_or_insert_mut(origin.peer, Peer::default);
        if peer.sessions.len() == SESSIONS_OF_A_PEER {
            peer.sessions.remove(0);
        }
        peer.sessions.push(session);
        peer.local = origin.local;
    }

    pub(super) fn is_token(&self, peer: SocketAddr, token: u64) -> bool {
        self.begun.peek(&peer).is_some_and(|begun| begun.handshake.token == token)
    }

    /// The session to send with, if there is one. It begins a handshake if one is needed, or soon will be.
    #[inline]
    pub(super) fn pass(
        &mut self,
        now: Time,
        peer: SocketAddr,
        is_client: bool,
        output: &mut Output,
    ) -> Option<Passage> {
        let known = self.peers.get(&peer).and_then(|known| Some((known.local, Arc::clone(known.sessions.last()?))));
        let Some((local, session)) = known else {
            // A server that has forgotten a client leaves it to that to begin again.
            if is_client {
                self.greet(now, Origin { peer, local: None }, output);
            }
            return None;
        };
        if session.wants_new_keys(now) {
            self.greet(now, Origin { peer, local }, output);
        }
        (!session.is_spent(now)).then_some(Passage { local, session: Some(session) })
    }

    /// Sends HELLO, unless it has just been sent.
    fn greet(&mut self, now: Time, to: Origin, output: &mut Output) {
        let begin = || {
            let handshake = random().and_then(|token| Handshake::begin(&self.key, token)).ok_or(())?;
            Ok::<_, ()>(Begun { handshake, next_hello: now })
        };
        if let Some(begun) = self.begun.try_get_or_insert_mut(to.peer, begin).ok().filter(|it| now >= it.next_hello) {
            begun.next_hello = now + RETRY;
            output.step(to, Step::Hello, begun.handshake.token, &begun.handshake.hello);
        }
    }

    /// Takes a SESSION packet. Says whether it has given us a session to send with.
    pub(super) fn take_step(
        &mut self,
        now: Time,
        origin: Origin,
        step: Step,
        token: u64,
        body: &[u8],
        output: &mut Output,
    ) -> bool {
        match step {
            Step::Hello => match Hello::check(&self.key, token, body) {
                Some(hello) => self.welcome(now, origin, token, hello, output),
                None => output.step(origin, Step::Refused, token, &[]),
            },
            Step::Welcome => {
                let begun = self.begun.peek_mut(&origin.peer).filter(|begun| begun.handshake.token == token);
                if let Some(session) = begun.and_then(|begun| begun.handshake.finish(now, body)) {
                    self.begun.pop(&origin.peer);
                    self.add(origin, Arc::new(session));
                    return true;
                }
            }
            // Anyone could send this, so the old session stays until there is a new one.
            Step::NoSession => {
                let newest = self.peers.peek(&origin.peer).and_then(|peer| peer.sessions.last());
                if newest.is_some_and(|session| u64::from(session.peer_number) == token) {
                    self.greet(now, origin, output);
                }
            }
            _ => {}
        }
        false
    }

    fn welcome(&mut self, now: Time, origin: Origin, token: u64, hello: Hello, output: &mut Output) {
        if now >= self.hellos_until {
            (self.hellos, self.hellos_until) = (0, now + HELLO_SPAN);
        }
        if self.hellos == MAX_HELLOS {
            return;
        }
        self.hellos += 1;
        if let Some((session, welcome)) = random().and_then(|number| hello.answer(now, number as u32)) {
            self.unconfirmed.put((origin.peer, session.number), Arc::new(session));
            output.step(origin, Step::Welcome, token, &welcome);
        }
    }
}
