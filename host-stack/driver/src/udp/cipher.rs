//! One session's keys, and the sealing of its packets. Every primitive is snow's or ring's.
//!
//! The handshake is Noise's `NNpsk0` (<https://noiseprotocol.org/noise.html>): two messages, in which both ends show that
//! they have the key, and agree on fresh ones that a later theft of it does not reveal. Each packet is then Noise's
//! `EncryptWithAd`, with its counter as the nonce and Homa's header as the associated data. As in WireGuard the
//! counter is sent along, because datagrams get lost and reordered.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use homafab_base::Time;
use homafab_proto::Datagram;
use homafab_proto::wire::udp::{self, TRAILER};
use parking_lot::Mutex;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use snow::HandshakeState;

use super::key::Key;
use super::replay::Window;

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// Room for either message of the handshake.
const MAX_HANDSHAKE: usize = 64;
/// New keys are sought after this many packets or this long. At twice as much the old ones are no longer used, which
/// keeps 9 KB packets within AES-GCM's limit of 2^35 blocks for a key (RFC 9001, appendix B.1).
const REKEY_PACKETS: u64 = 1 << 24;
const REKEY_AGE: Duration = Duration::from_secs(600);

/// `token` is the id of both packets of the handshake. As the prologue, it is authenticated too.
fn begin(key: &Key, token: u64, is_initiator: bool) -> Option<HandshakeState> {
    let prologue = [&b"homafab udp 1"[..], &token.to_be_bytes()].concat();
    let builder = snow::Builder::new(PROTOCOL.parse().ok()?).psk(0, &key.0).ok()?.prologue(&prologue).ok()?;
    if is_initiator { builder.build_initiator() } else { builder.build_responder() }.ok()
}

fn write(state: &mut HandshakeState, payload: &[u8]) -> Option<Vec<u8>> {
    let mut message = [0; MAX_HANDSHAKE];
    state.write_message(payload, &mut message).ok().map(|length| message[..length].to_vec())
}

/// A handshake that this end has begun. Its number for the session is the token's low half.
pub(super) struct Handshake {
    state: HandshakeState,
    pub token: u64,
    pub hello: Vec<u8>,
}

impl Handshake {
    pub(super) fn begin(key: &Key, token: u64) -> Option<Self> {
        let mut state = begin(key, token, true)?;
        Some(Self { hello: write(&mut state, &[])?, state, token })
    }

    /// Takes the peer's answer. After one that is forged, it can still take the true one.
    pub(super) fn finish(&mut self, now: Time, welcome: &[u8]) -> Option<Session> {
        let mut number = [0; 4];
        self.state.read_message(welcome, &mut number).ok().filter(|length| *length == number.len())?;
        let (ours, theirs) = self.state.dangerously_get_raw_split();
        Session::new(now, [self.token as u32, u32::from_be_bytes(number)], [ours, theirs])
    }
}

/// A first message that was made with our key. It may still be a replay.
pub(super) struct Hello {
    state: HandshakeState,
    token: u64,
}

impl Hello {
    /// It does no public-key arithmetic, so a wrong key costs little.
    pub(super) fn check(key: &Key, token: u64, hello: &[u8]) -> Option<Self> {
        let mut state = begin(key, token, false)?;
        state.read_message(hello, &mut []).ok().map(|_| Self { state, token })
    }

    /// The session, to which this end gives `number`, and the answer to send.
    pub(super) fn answer(mut self, now: Time, number: u32) -> Option<(Session, Vec<u8>)> {
        let welcome = write(&mut self.state, &number.to_be_bytes())?;
        let (theirs, ours) = self.state.dangerously_get_raw_split();
        Some((Session::new(now, [number, self.token as u32], [ours, theirs])?, welcome))
    }
}

pub(super) struct Session {
    /// What the peer's packets call it, and what ours do.
    pub number: u32,
    pub peer_number: u32,
    began: Time,
    sealing: LessSafeKey,
    opening: LessSafeKey,
    sent: AtomicU64,
    window: Mutex<Window>,
}

fn nonce(counter: [u8; 8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

/// The session that a sealed packet names.
pub(super) fn session_number(packet: &[u8]) -> Option<u32> {
    packet.last_chunk::<TRAILER>()?.first_chunk().map(|number| u32::from_be_bytes(*number))
}

impl Session {
    /// Ours comes first in each pair.
    fn new(now: Time, [number, peer_number]: [u32; 2], keys: [[u8; 32]; 2]) -> Option<Self> {
        let [sealing, opening] = keys.map(|key| UnboundKey::new(&AES_256_GCM, &key).ok().map(LessSafeKey::new));
        let (sealing, opening) = sealing.zip(opening)?;
        Some(Self {
            number,
            peer_number,
            began: now,
            sealing,
            opening,
            sent: AtomicU64::new(0),
            window: Mutex::default(),
        })
    }

    fn has_outlived(&self, now: Time, times: u32) -> bool {
        self.sent.load(Ordering::Relaxed) >= REKEY_PACKETS * u64::from(times) || now - self.began >= REKEY_AGE * times
    }

    pub(super) fn wants_new_keys(&self, now: Time) -> bool {
        self.has_outlived(now, 1)
    }

    pub(super) fn is_spent(&self, now: Time) -> bool {
        self.has_outlived(now, 2)
    }

    /// Appends a packet, sealed.
    #[inline]
    pub(super) fn seal(&self, packet: Datagram<'_>, out: &mut Vec<u8>) {
        let (start, counter) = (out.len(), self.sent.fetch_add(1, Ordering::Relaxed).to_be_bytes());
        out.extend_from_slice(packet.header);
        out.extend_from_slice(packet.payload);
        let (header, payload) = out[start..].split_at_mut(packet.header.len());
        udp::mark_sealed(header);
        let tag = self.sealing.seal_in_place_separate_tag(nonce(counter), Aad::from(header), payload);
        out.extend_from_slice(&self.peer_number.to_be_bytes());
        out.extend_from_slice(&counter);
        out.extend_from_slice(tag.expect("AES-GCM refuses only 64 GB at once").as_ref());
    }

    /// Decrypts a packet in place, and returns its length without the trailer. `None` if it is forged or a replay.
    #[inline]
    pub(super) fn open(&self, sealed: &mut [u8]) -> Option<usize> {
        let (packet, trailer) = sealed.split_last_chunk_mut::<TRAILER>()?;
        let (counter, tag) = trailer[4..].split_first_chunk::<8>()?;
        let (length, tag) = (packet.len(), Tag::try_from(tag).ok()?);
        let (header, payload) = packet.split_at_mut(udp::clear_length(packet));
        let is_authentic = udp::as_sent(header, |header| {
            self.opening.open_in_place_separate_tag(nonce(*counter), Aad::from(header), tag, payload, 0..).is_ok()
        });
        (is_authentic && self.window.lock().accept(u64::from_be_bytes(*counter))).then_some(length)
    }
}
