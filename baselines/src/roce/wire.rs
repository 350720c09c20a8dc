//! InfiniBand's transport headers, from the BTH on, as Linux's `rxe_hdr.h` lays them out.

use bytes::{Buf, BufMut};
use homafab_base::packet::Payload;

use crate::verbs::{Key, Remote, Slice};

const PSN_BITS: u32 = 24;
const DEFAULT_PARTITION: u16 = 0xFFFF;
/// In the BTH's fifth byte.
const BECN: u8 = 0x40;

/// The syndromes of an AETH.
pub(super) mod syndrome {
    /// With no limit of credits.
    pub(crate) const ACK: u8 = 0x1F;
    /// The low five bits say how long to wait.
    pub(crate) const NOT_READY: u8 = 0x20;
    pub(crate) const SEQUENCE: u8 = 0x60;
    pub(crate) const INVALID: u8 = 0x61;
    pub(crate) const ACCESS: u8 = 0x62;
    pub(crate) const OPERATION: u8 = 0x63;
}

/// Where a packet lies in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub is_first: bool,
    pub is_last: bool,
}

impl Position {
    /// In the order of the opcodes: first, middle, last, only.
    const ALL: [Self; 4] = [Self::of(true, false), Self::of(false, false), Self::of(false, true), Self::of(true, true)];

    pub(super) const fn of(is_first: bool, is_last: bool) -> Self {
        Self { is_first, is_last }
    }

    fn opcode(self, opcodes: [u8; 4]) -> u8 {
        opcodes[if self.is_last { 2 + usize::from(self.is_first) } else { usize::from(!self.is_first) }]
    }

    fn from_opcode(opcode: u8, opcodes: [u8; 4]) -> Option<Self> {
        opcodes.iter().position(|known| *known == opcode).map(|index| Self::ALL[index])
    }
}

const SEND: [u8; 4] = [0x00, 0x01, 0x02, 0x04];
const WRITE: [u8; 4] = [0x06, 0x07, 0x08, 0x0A];
const READ: u8 = 0x0C;
const READ_RESPONSE: [u8; 4] = [0x0D, 0x0E, 0x0F, 0x10];
const ACK: u8 = 0x11;
const ATOMIC_ACK: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
const CNP: u8 = 0x81;

/// The opcode, with its extension headers. Each `u32` is an MSN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Send(Position),
    /// Only a first packet carries the slice.
    Write(Position, Slice),
    Read(Slice),
    /// With what to compare with, and the operand. An addition compares nothing.
    Atomic(Remote, Option<u64>, u64),
    ReadResponse(Position, u32),
    Ack(u8, u32),
    AtomicAck(u32, u64),
    Congestion,
    /// A request of a reliable connection that we do not serve, such as one with immediate data.
    Unsupported(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub kind: Kind,
    pub queue_pair: u32,
    pub psn: u32,
    pub wants_ack: bool,
}

/// A packet that has not been built yet.
#[derive(Clone, Copy)]
pub(super) struct Outgoing {
    pub kind: Kind,
    pub psn: u64,
    pub wants_ack: bool,
    pub payload: Option<Slice>,
}

/// The packet number, nearest to `near`, that a PSN stands for.
pub(super) fn unwrap(psn: u32, near: u64) -> u64 {
    let unused = u32::BITS - PSN_BITS;
    near.saturating_add_signed(((psn.wrapping_sub(near as u32) << unused) as i32 >> unused).into())
}

/// Packet numbers start a whole lap up, so that those before the first have numbers too.
pub(super) fn first_number(psn: u32) -> u64 {
    1 << PSN_BITS | u64::from(psn) & ((1 << PSN_BITS) - 1)
}

#[inline]
fn put_tagged(out: &mut Vec<u8>, tag: u8, number: u32) {
    out.put_u32(u32::from(tag) << PSN_BITS | number & ((1 << PSN_BITS) - 1));
}

#[inline]
fn get_tagged(bytes: &mut &[u8]) -> Option<(u8, u32)> {
    bytes.try_get_u32().ok().map(|word| ((word >> PSN_BITS) as u8, word & ((1 << PSN_BITS) - 1)))
}

fn get_remote(bytes: &mut &[u8]) -> Option<Remote> {
    Some(Remote { address: bytes.try_get_u64().ok()?, key: Key(bytes.try_get_u32().ok()?) })
}

fn get_slice(bytes: &mut &[u8]) -> Option<Slice> {
    Some(get_remote(bytes)?.slice(bytes.try_get_u32().ok()?))
}

impl Header {
    /// Appends the packet up to its pad. `fill` appends the payload. Both return how many more bytes are elided.
    pub(super) fn emit(&self, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        let (start, opcode) = (
            out.len(),
            match self.kind {
                Kind::Send(position) => position.opcode(SEND),
                Kind::Write(position, _) => position.opcode(WRITE),
                Kind::Read(_) => READ,
                Kind::Atomic(_, compare, _) => compare.map_or(FETCH_ADD, |_| COMPARE_SWAP),
                Kind::ReadResponse(position, _) => position.opcode(READ_RESPONSE),
                Kind::Ack(..) => ACK,
                Kind::AtomicAck(..) => ATOMIC_ACK,
                Kind::Congestion => CNP,
                Kind::Unsupported(opcode) => opcode,
            },
        );
        out.put_slice(&[opcode, 0]);
        out.put_u16(DEFAULT_PARTITION);
        put_tagged(out, if opcode == CNP { BECN } else { 0 }, self.queue_pair);
        put_tagged(out, u8::from(self.wants_ack) << 7, self.psn);
        match self.kind {
            Kind::Write(Position { is_first: true, .. }, slice) | Kind::Read(slice) => {
                out.put_u64(slice.address);
                out.put_u32(slice.key.0);
                out.put_u32(slice.length);
            }
            Kind::Atomic(remote, compare, operand) => {
                out.put_u64(remote.address);
                out.put_u32(remote.key.0);
                out.put_u64(operand);
                out.put_u64(compare.unwrap_or(0));
            }
            Kind::ReadResponse(position, msn) if position.is_first || position.is_last => {
                put_tagged(out, syndrome::ACK, msn)
            }
            Kind::Ack(syndrome, msn) => put_tagged(out, syndrome, msn),
            Kind::AtomicAck(msn, found) => {
                put_tagged(out, syndrome::ACK, msn);
                out.put_u64(found);
            }
            Kind::Congestion => out.put_bytes(0, 16),
            _ => {}
        }
        let elided = fill(out);
        let pad = (out.len() - start + elided).wrapping_neg() % 4;
        out[start + 1] = (pad as u8) << 4;
        if elided > 0 {
            return elided + pad;
        }
        out.put_bytes(0, pad);
        0
    }

    /// Splits a packet, without its ICRC, into its header and its payload.
    #[inline]
    pub(super) fn parse(packet: Payload<'_>) -> Option<(Self, Payload<'_>)> {
        let (&[opcode, flags, _, _], mut rest) = packet.bytes.split_first_chunk()?;
        let bytes = &mut rest;
        let ((_, queue_pair), (ack_flag, psn)) = (get_tagged(bytes)?, get_tagged(bytes)?);
        let among = |opcodes| Position::from_opcode(opcode, opcodes);
        let kind = match (opcode, among(SEND), among(WRITE), among(READ_RESPONSE)) {
            (_, Some(position), ..) => Kind::Send(position),
            (_, _, Some(position), _) => {
                Kind::Write(position, if position.is_first { get_slice(bytes)? } else { Slice::default() })
            }
            (.., Some(position)) => Kind::ReadResponse(
                position,
                if position.is_first || position.is_last { get_tagged(bytes)?.1 } else { 0 },
            ),
            (READ, ..) => Kind::Read(get_slice(bytes)?),
            (COMPARE_SWAP | FETCH_ADD, ..) => {
                let (remote, operand, compare) =
                    (get_remote(bytes)?, bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
                Kind::Atomic(remote, (opcode == COMPARE_SWAP).then_some(compare), operand)
            }
            (ACK, ..) => get_tagged(bytes).map(|(syndrome, msn)| Kind::Ack(syndrome, msn))?,
            (ATOMIC_ACK, ..) => Kind::AtomicAck(get_tagged(bytes)?.1, bytes.try_get_u64().ok()?),
            (CNP, ..) => Kind::Congestion,
            (..0x20, ..) => Kind::Unsupported(opcode),
            _ => return None,
        };
        let (padded, pad) = (Payload::new(rest, packet.elided), usize::from(flags >> 4 & 3));
        let payload = padded.slice(0..padded.len().checked_sub(pad)?);
        Some((Self { kind, queue_pair, psn, wants_ack: ack_flag & 0x80 != 0 }, payload))
    }
}
