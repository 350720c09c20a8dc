use bytes::Buf;
use homafab_base::Cutoffs;

use super::udp::Step;
use super::{
    Ack, COMMON_HEADER, Content, DATA_HEADER, Data, Echoes, Extensions, Label, MAX_ACKS, OFFSET_IN_SEQUENCE, Packet,
    SHORT_RESEND_HEADER, Steering, WireError, code, has_tcp_marks,
};

/// Places in the common header.
const SEQUENCE_AT: usize = 4;
const LABEL_AT: usize = 10;
const TYPE_AT: usize = 11;
/// A label's timeout in DATA, and the length of what was cut off in TRIMMED.
const WINDOW_AT: usize = 14;

/// The first `N` bytes of a packet, which are its header of that kind.
///
/// As their number is a constant, reading them needs no further checks of length, and cannot fail.
#[inline]
fn header<'a, const N: usize>(packet: &'a [u8], kind: &'static str) -> Result<&'a [u8], WireError> {
    match packet.first_chunk::<N>() {
        Some(header) => Ok(header),
        None => Err(WireError::Truncated { kind, needed: N, length: packet.len() }),
    }
}

/// The same without the common header.
#[inline]
fn fields<'a, const N: usize>(packet: &'a [u8], kind: &'static str) -> Result<&'a [u8], WireError> {
    Ok(&header::<N>(packet, kind)?[COMMON_HEADER..])
}

impl<'a> Packet<'a> {
    /// Reads an IP payload. Like Linux, it ignores the checksum and bytes after a control header.
    #[inline(always)]
    pub fn parse(packet: &'a [u8]) -> Result<Self, WireError> {
        let content = match packet.get(TYPE_AT) {
            Some(&code::DATA) => {
                let bytes = header::<DATA_HEADER>(packet, "DATA")?;
                let mut data = Data { payload: &packet[DATA_HEADER..], ..data(bytes) };
                data.extensions.label = Label::parse(bytes[LABEL_AT], (&bytes[WINDOW_AT..]).get_u16());
                if !has_tcp_marks(bytes) {
                    data.extensions = Extensions::default();
                }
                Content::Data(data)
            }
            Some(&code::GRANT) => {
                let mut bytes = fields::<33>(packet, "GRANT")?;
                Content::Grant { offset: bytes.get_u32(), priority: bytes.get_u8() }
            }
            Some(kind) => parse_rare(*kind, packet)?,
            // It is too short for the common header, as the next step reports.
            None => Content::Busy,
        };
        let mut common = header::<COMMON_HEADER>(packet, "common")?;
        let (src_port, dst_port) = (Steering::of(packet).translate(common.get_u16()), common.get_u16());
        common.advance(16);
        Ok(Self { src_port, dst_port, sender_id: common.get_u64(), content })
    }
}

/// The content of any packet but DATA and GRANT.
fn parse_rare(kind: u8, packet: &[u8]) -> Result<Content<'_>, WireError> {
    Ok(match kind {
        code::TRIMMED => {
            let bytes = header::<DATA_HEADER>(packet, "TRIMMED")?;
            Content::Trimmed { header: data(bytes), trimmed_bytes: (&bytes[WINDOW_AT..]).get_u16() }
        }
        code::RESEND => {
            let mut bytes = fields::<SHORT_RESEND_HEADER>(packet, "RESEND")?;
            let priority = packet.get(SHORT_RESEND_HEADER).copied().unwrap_or(0);
            Content::Resend { offset: bytes.get_u32(), length: bytes.get_u32(), priority }
        }
        code::RPC_UNKNOWN => Content::RpcUnknown,
        code::BUSY => Content::Busy,
        code::CUTOFFS => {
            let mut bytes = fields::<62>(packet, "CUTOFFS")?;
            let cutoffs = Cutoffs(std::array::from_fn(|_| bytes.get_u32()));
            Content::Cutoffs { cutoffs, version: bytes.get_u16() }
        }
        code::FREEZE => Content::Freeze,
        code::NEED_ACK => Content::NeedAck,
        code::ACK => {
            let mut bytes = fields::<80>(packet, "ACK")?;
            match bytes.get_u16() {
                count if usize::from(count) > MAX_ACKS => return Err(WireError::TooManyAcks(count)),
                count => Content::Ack { acks: (0..count).map(|_| ack(&mut bytes)).collect() },
            }
        }
        code::START_MSG => Content::StartMsg { message_length: fields::<32>(packet, "START_MSG")?.get_u32() },
        code::PATHS => Content::Paths { paths: Echoes::parse(fields::<{ 29 + Echoes::MOST }>(packet, "PATHS")?) },
        code::SESSION => {
            let step = fields::<29>(packet, "SESSION")?[0];
            Content::Session { step: Step::from_number(step).ok_or(WireError::UnknownStep(step))?, body: &packet[29..] }
        }
        _ => return Err(WireError::UnknownType(kind)),
    })
}

#[inline]
fn ack(bytes: &mut &[u8]) -> Ack {
    Ack { client_id: bytes.get_u64(), server_port: bytes.get_u16() }
}

/// Reads a whole DATA header.
#[inline(always)]
fn data(header: &[u8]) -> Data<'static> {
    let (sequence, mut bytes) = ((&header[SEQUENCE_AT..]).get_u32(), &header[COMMON_HEADER..]);
    let (message_length, incoming) = (bytes.get_u32(), bytes.get_u32());
    let ack = Some(ack(&mut bytes)).filter(|ack| ack.client_id != 0);
    let (cutoff_version, retransmit) = (bytes.get_u16(), bytes.get_u8() != 0);
    let extensions = Extensions::parse(bytes.get_u8(), bytes.get_u16());
    let offset = match bytes.get_u32() {
        OFFSET_IN_SEQUENCE => sequence,
        offset => offset,
    };
    Data { message_length, incoming, offset, ack, cutoff_version, retransmit, extensions, payload: &[] }
}
