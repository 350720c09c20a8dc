use bytes::Buf;
use homafab_base::Cutoffs;

use super::{
    Ack, COMMON_HEADER, Content, DATA_HEADER, Data, Extensions, MAX_ACKS, OFFSET_IN_SEQUENCE, Packet, WireError, code,
};

/// The name and the header length of a packet type.
fn shape(kind: u8) -> Result<(&'static str, usize), WireError> {
    Ok(match kind {
        code::DATA => ("DATA", DATA_HEADER),
        code::TRIMMED => ("TRIMMED", DATA_HEADER),
        code::GRANT => ("GRANT", 33),
        code::RESEND => ("RESEND", 37),
        code::RPC_UNKNOWN | code::BUSY | code::FREEZE | code::NEED_ACK => ("common", COMMON_HEADER),
        code::CUTOFFS => ("CUTOFFS", 62),
        code::ACK => ("ACK", 80),
        code::START_MSG => ("START_MSG", 32),
        _ => return Err(WireError::UnknownType(kind)),
    })
}

impl<'a> Packet<'a> {
    /// Reads an IP payload. Like Linux, it ignores the checksum and bytes after a control header.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, WireError> {
        let (kind, needed) = bytes.get(11).map_or(Ok(("common", COMMON_HEADER)), |kind| shape(*kind))?;
        if bytes.len() < needed {
            return Err(WireError::Truncated { kind, needed, length: bytes.len() });
        }
        // The length has been checked, so none of the reads below can fail.
        let (src_port, dst_port, sequence) = (bytes.get_u16(), bytes.get_u16(), bytes.get_u32());
        bytes.advance(3);
        let kind = bytes.get_u8();
        bytes.advance(2);
        let trimmed_bytes = bytes.get_u16();
        bytes.advance(4);
        let sender_id = bytes.get_u64();
        let content = match kind {
            code::DATA => Content::Data(data(bytes, sequence)),
            code::TRIMMED => Content::Trimmed { header: Data { payload: &[], ..data(bytes, sequence) }, trimmed_bytes },
            code::GRANT => Content::Grant { offset: bytes.get_u32(), priority: bytes.get_u8() },
            code::RESEND => {
                Content::Resend { offset: bytes.get_u32(), length: bytes.get_u32(), priority: bytes.get_u8() }
            }
            code::RPC_UNKNOWN => Content::RpcUnknown,
            code::BUSY => Content::Busy,
            code::CUTOFFS => {
                let cutoffs = Cutoffs(std::array::from_fn(|_| bytes.get_u32()));
                Content::Cutoffs { cutoffs, version: bytes.get_u16() }
            }
            code::FREEZE => Content::Freeze,
            code::NEED_ACK => Content::NeedAck,
            code::ACK => match bytes.get_u16() {
                count if usize::from(count) > MAX_ACKS => return Err(WireError::TooManyAcks(count)),
                count => Content::Ack { acks: (0..count).map(|_| ack(&mut bytes)).collect() },
            },
            _ => Content::StartMsg { message_length: bytes.get_u32() },
        };
        Ok(Self { src_port, dst_port, sender_id, content })
    }
}

fn ack(bytes: &mut &[u8]) -> Ack {
    Ack { client_id: bytes.get_u64(), server_port: bytes.get_u16() }
}

fn data(mut bytes: &[u8], sequence: u32) -> Data<'_> {
    let (message_length, incoming) = (bytes.get_u32(), bytes.get_u32());
    let ack = Some(ack(&mut bytes)).filter(|ack| ack.client_id != 0);
    let (cutoff_version, retransmit) = (bytes.get_u16(), bytes.get_u8() != 0);
    let extensions = Extensions::parse(bytes.get_u8(), bytes.get_u16());
    let offset = match bytes.get_u32() {
        OFFSET_IN_SEQUENCE => sequence,
        offset => offset,
    };
    Data { message_length, incoming, offset, ack, cutoff_version, retransmit, extensions, payload: bytes }
}
