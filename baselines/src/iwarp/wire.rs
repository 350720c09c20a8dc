//! MPA frames ([RFC 5044, 4](https://www.rfc-editor.org/rfc/rfc5044#section-4)) around DDP segments
//! ([RFC 5041, 4](https://www.rfc-editor.org/rfc/rfc5041#section-4)) with RDMAP's messages
//! ([RFC 5040, 4](https://www.rfc-editor.org/rfc/rfc5040#section-4)).

use bytes::{Buf, BufMut};
use homafab_base::packet::Payload;

use crate::verbs::{Denial, Key, Remote, Slice};

/// What a frame adds to its payload: the length, DDP's header and the CRC.
pub(super) const UNTAGGED_OVERHEAD: u32 = 2 + 18 + 4;
pub(super) const TAGGED_OVERHEAD: u32 = 2 + 14 + 4;

const CRC: usize = 4;
const GREETING: usize = 20;
const WANTS_MARKERS: u8 = 0x80;
const WANTS_CRC: u8 = 0x40;
const REJECTS: u8 = 0x20;
const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSIONS: [u8; 2] = [0x01, 0x40];

const WRITE: u8 = 0;
const READ_REQUEST: u8 = 1;
const READ_RESPONSE: u8 = 2;
const SEND: u8 = 3;
const TERMINATE: u8 = 7;

/// Why a connection ends: the layer and the kind of error, and its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cause(u8, u8);

impl Cause {
    pub(super) const BAD_CRC: Self = Self(0x20, 0x02);
    pub(super) const UNEXPECTED: Self = Self(0x02, 0x06);
    pub(super) const NO_BUFFER: Self = Self(0x12, 0x02);
    pub(super) const BAD_SEQUENCE: Self = Self(0x12, 0x03);
    pub(super) const TOO_LONG: Self = Self(0x12, 0x05);
    pub(super) const LOCAL: Self = Self(0x00, 0x00);

    /// DDP checks where tagged data goes, and RDMAP all else.
    pub(super) fn denied(denial: Denial, is_tagged: bool) -> Self {
        Self(if is_tagged && denial != Denial::Rights { 0x11 } else { 0x01 }, denial as u8)
    }

    pub(super) fn is_about_access(self) -> bool {
        matches!(self.0, 0x01 | 0x11)
    }
}

/// Each `u32` is a message's number in its queue, and for a Send its offset follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Write(Remote),
    ReadResponse(Remote),
    Send(u32, u32),
    /// With where the bytes go, and where they are.
    ReadRequest(u32, Remote, Slice),
    Terminate(Cause),
}

fn greeting_key(is_initiator: bool) -> &'static [u8; 16] {
    if is_initiator { b"MPA ID Req Frame" } else { b"MPA ID Rep Frame" }
}

/// Revision 1, with CRCs and no markers.
pub(super) fn greet(is_initiator: bool, out: &mut Vec<u8>) {
    out.put_slice(greeting_key(is_initiator));
    out.put_slice(&[WANTS_CRC, 1, 0, 0]);
}

/// The length of the peer's greeting, once it is whole.
pub(super) fn greeting(bytes: &[u8], is_from_initiator: bool) -> Result<Option<usize>, Cause> {
    let Some([key @ .., flags, _, high, low]) = bytes.first_chunk::<GREETING>() else { return Ok(None) };
    let length = GREETING + usize::from(u16::from_be_bytes([*high, *low]));
    let is_usable = key == greeting_key(is_from_initiator) && flags & (WANTS_MARKERS | REJECTS) == 0;
    if is_usable { Ok((bytes.len() >= length).then_some(length)) } else { Err(Cause::UNEXPECTED) }
}

fn put_remote(out: &mut Vec<u8>, key: Key, address: u64) {
    out.put_u32(key.0);
    out.put_u64(address);
}

fn get_remote(bytes: &mut &[u8]) -> Option<Remote> {
    Some(Remote { key: Key(bytes.try_get_u32().ok()?), address: bytes.try_get_u64().ok()? })
}

/// Appends one frame. `fill` appends its payload. Both return how many more bytes are elided.
///
/// If `elides`, the pad and the CRC are only a length.
pub(super) fn emit(
    kind: Kind,
    is_last: bool,
    elides: bool,
    out: &mut Vec<u8>,
    fill: impl FnOnce(&mut Vec<u8>) -> usize,
) -> usize {
    let (start, (opcode, flags)) = (
        out.len(),
        match kind {
            Kind::Write(_) => (WRITE, TAGGED),
            Kind::ReadResponse(_) => (READ_RESPONSE, TAGGED),
            Kind::Send(..) => (SEND, 0),
            Kind::ReadRequest(..) => (READ_REQUEST, 0),
            Kind::Terminate(_) => (TERMINATE, 0),
        },
    );
    out.put_slice(&[0, 0, flags | if is_last { LAST } else { 0 } | VERSIONS[0], VERSIONS[1] | opcode]);
    let untagged = |out: &mut Vec<u8>, queue, number, offset| {
        [0, queue, number, offset].into_iter().for_each(|word| out.put_u32(word))
    };
    match kind {
        Kind::Write(to) | Kind::ReadResponse(to) => put_remote(out, to.key, to.address),
        Kind::Send(number, offset) => untagged(out, 0, number, offset),
        Kind::ReadRequest(number, to, from) => {
            untagged(out, 1, number, 0);
            put_remote(out, to.key, to.address);
            out.put_u32(from.length);
            put_remote(out, from.key, from.address);
        }
        Kind::Terminate(Cause(layer, code)) => {
            untagged(out, 2, 1, 0);
            out.put_slice(&[layer, code, 0, 0]);
        }
    }
    let elided = fill(out);
    let length = out.len() - start + elided;
    out[start..][..2].copy_from_slice(&(length as u16 - 2).to_be_bytes());
    let pad = length.wrapping_neg() % 4;
    if elides {
        return elided + pad + CRC;
    }
    out.put_bytes(0, pad);
    out.put_u32_le(crc32c::crc32c(&out[start..]));
    0
}

pub(super) struct Frame<'a> {
    pub kind: Kind,
    pub is_last: bool,
    pub payload: Payload<'a>,
    /// How much of the stream it takes.
    pub length: usize,
}

/// The frame at the start of `input`, once it is whole. If `elides`, its CRC may have been elided and become zeros.
pub(super) fn parse(input: Payload<'_>, elides: bool) -> Result<Option<Frame<'_>>, Cause> {
    let Some(end) = input.bytes.first_chunk().map(|length| 2 + usize::from(u16::from_be_bytes(*length))) else {
        return Ok(None);
    };
    let length = end.next_multiple_of(4) + CRC;
    if input.len() < length {
        return Ok(None);
    }
    if let Some((covered, crc)) = input.bytes.get(..length).and_then(<[u8]>::split_last_chunk)
        && !(elides && *crc == [0; CRC])
        && crc32c::crc32c(covered) != u32::from_le_bytes(*crc)
    {
        return Err(Cause::BAD_CRC);
    }
    let ddp = input.slice(2..end);
    let (kind, is_last, bytes) = segment(ddp.bytes).ok_or(Cause::UNEXPECTED)?;
    Ok(Some(Frame { kind, is_last, payload: Payload::new(bytes, ddp.elided), length }))
}

fn segment(bytes: &[u8]) -> Option<(Kind, bool, &[u8])> {
    let (&[flags, opcode], mut rest) =
        bytes.split_first_chunk().filter(|([a, b], _)| [a & 0x03, b & 0xC0] == VERSIONS)?;
    let bytes = &mut rest;
    let kind = match (opcode & 0x0F, flags & TAGGED != 0) {
        (WRITE, true) => Kind::Write(get_remote(bytes)?),
        (READ_RESPONSE, true) => Kind::ReadResponse(get_remote(bytes)?),
        (opcode, false) => match (opcode, [(); 4].map(|()| bytes.try_get_u32().ok())) {
            (SEND, [_, Some(0), Some(number), Some(offset)]) => Kind::Send(number, offset),
            (READ_REQUEST, [_, Some(1), Some(number), Some(0)]) => {
                let (to, length) = (get_remote(bytes)?, bytes.try_get_u32().ok()?);
                Kind::ReadRequest(number, to, get_remote(bytes)?.slice(length))
            }
            (TERMINATE, [_, Some(2), ..]) => Kind::Terminate(Cause(bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?)),
            _ => return None,
        },
        _ => return None,
    };
    Some((kind, flags & LAST != 0, rest))
}
