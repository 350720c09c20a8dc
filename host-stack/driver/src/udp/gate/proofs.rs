//! Keeps a server without a key from flooding a victim whose address an attacker has forged.
//!
//! The rule is QUIC's (RFC 9000, section 8): until a client has shown that it owns its address, it gets at most three
//! times the bytes that it has sent. A response that fits in that goes at once. For a longer one the server sends a
//! CHALLENGE with a token that only a host at that address can see, and the client's PROOF returns it.
//!
//! What we send as a client needs no such limit. Either our application chose the peer, or it is one short answer.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::time::Duration;

use homafab_base::Time;
use homafab_proto::wire::udp::Step;
use ring::hmac;
use ring::rand::SystemRandom;

use super::exchange::{Origin, Output, Passage, RETRY};
use super::table::{Table, table};

const AMPLIFICATION: usize = 3;
/// Forged addresses can push out only each other. A client that has been forgotten is challenged again.
const MAX_STRANGERS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_PROVEN: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();
const PROOF_LIFETIME: Duration = Duration::from_secs(600);
/// A token is good in the span of this length in which it was made, and in the next.
const TOKEN_SPAN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Stranger {
    local: Option<IpAddr>,
    /// The bytes that it may still be sent.
    credit: usize,
    next_challenge: Time,
}

struct Proven {
    local: Option<IpAddr>,
    until: Time,
}

pub(super) struct Proofs {
    secret: hmac::Key,
    strangers: Table<SocketAddr, Stranger>,
    proven: Table<SocketAddr, Proven>,
}

impl Proofs {
    pub(super) fn new() -> Self {
        let secret = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("Linux has getrandom");
        Self { secret, strangers: table(MAX_STRANGERS), proven: table(MAX_PROVEN) }
    }

    fn token(&self, time: Time, peer: SocketAddr) -> u64 {
        let span = time.as_nanos() / TOKEN_SPAN.as_nanos() as u64;
        let signature = hmac::sign(&self.secret, format!("{span} {peer}").as_bytes());
        signature.as_ref().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }

    /// Takes note of bytes that have come, in packets with this id.
    #[inline]
    pub(super) fn credit(&mut self, now: Time, Origin { peer, local }: Origin, id: u64, bytes: usize) {
        if !id.is_multiple_of(2) {
            return;
        }
        match self.proven.peek_mut(&peer).filter(|proven| now < proven.until) {
            Some(proven) => proven.local = local,
            None => {
                let stranger = self.strangers.get_or_insert_mut(peer, Stranger::default);
                stranger.local = local;
                stranger.credit = stranger.credit.saturating_add(AMPLIFICATION * bytes);
            }
        }
    }

    /// Whether a server's packets may go to a client now. If not, it asks for a proof.
    #[inline]
    pub(super) fn pass(
        &mut self,
        now: Time,
        peer: SocketAddr,
        bytes: impl FnOnce() -> usize,
        output: &mut Output,
    ) -> Option<Passage> {
        if let Some(proven) = self.proven.get(&peer).filter(|proven| now < proven.until) {
            return Some(Passage { local: proven.local, session: None });
        }
        let (stranger, bytes) = (self.strangers.peek_mut(&peer)?, bytes());
        let local = stranger.local;
        // There must always be enough left for a challenge.
        if stranger.credit >= bytes + Output::STEP_BYTES {
            stranger.credit -= bytes;
            return Some(Passage { local, session: None });
        }
        if stranger.credit >= Output::STEP_BYTES && now >= stranger.next_challenge {
            stranger.credit -= Output::STEP_BYTES;
            stranger.next_challenge = now + RETRY;
            output.step(Origin { peer, local }, Step::Challenge, self.token(now, peer), &[]);
        }
        None
    }

    /// Takes a SESSION packet. Says whether its sender has just proved its address.
    pub(super) fn take_step(&mut self, now: Time, origin: Origin, step: Step, token: u64, output: &mut Output) -> bool {
        match step {
            Step::Challenge => output.step(origin, Step::Proof, token, &[]),
            Step::Proof if [now, now - TOKEN_SPAN].iter().any(|time| self.token(*time, origin.peer) == token) => {
                let local = self.strangers.pop(&origin.peer).map_or(origin.local, |stranger| stranger.local);
                self.proven.put(origin.peer, Proven { local, until: now + PROOF_LIFETIME });
                return true;
            }
            Step::Hello => output.step(origin, Step::Refused, token, &[]),
            _ => {}
        }
        false
    }
}
