use bytes::BufMut;

use super::{Ack, COMMON_HEADER, Content, DATA_HEADER, MAX_ACKS, Packet, code};

/// The first 20 bytes overlay a TCP header. Linux fills these two in even when it is not
/// disguising its packets as TCP.
const TCP_FLAGS: u8 = 0x06;
const TCP_URGENT: u16 = 0xB97D;

impl Content<'_> {
    fn code(&self) -> u8 {
        match self {
            Self::Data(_) => code::DATA,
            Self::Grant { .. } => code::GRANT,
            Self::Resend { .. } => code::RESEND,
            Self::RpcUnknown => code::RPC_UNKNOWN,
            Self::Busy => code::BUSY,
            Self::Cutoffs { .. } => code::CUTOFFS,
            Self::Freeze => code::FREEZE,
            Self::NeedAck => code::NEED_ACK,
            Self::Ack { .. } => code::ACK,
            Self::StartMsg { .. } => code::START_MSG,
            Self::Trimmed { .. } => code::TRIMMED,
        }
    }
}

impl Packet<'_> {
    /// Appends the packet. The checksum is zero, since no receiver reads it.
    #[inline]
    pub fn emit(&self, out: &mut Vec<u8>) {
        let (sequence, data_offset, window) = match &self.content {
            Content::Data(data) => (data.offset, 0xE0, 0),
            Content::Trimmed { header, trimmed_bytes } => (header.offset, 0xE0, *trimmed_bytes),
            _ => (0, 0x50, 0),
        };
        let mut fields = append::<COMMON_HEADER>(out);
        fields.put_u16(self.src_port);
        fields.put_u16(self.dst_port);
        fields.put_u32(sequence);
        fields.put_slice(&[0, 0, 0, self.content.code(), data_offset, TCP_FLAGS]);
        fields.put_u16(window);
        fields.put_u16(0);
        fields.put_u16(TCP_URGENT);
        fields.put_u64(self.sender_id);
        match &self.content {
            Content::Data(data) | Content::Trimmed { header: data, .. } => {
                let mut fields = append::<{ DATA_HEADER - COMMON_HEADER }>(out);
                fields.put_u32(data.message_length);
                fields.put_u32(data.incoming);
                put_ack(&mut fields, data.ack.as_ref());
                fields.put_u16(data.cutoff_version);
                fields.put_u8(data.retransmit.into());
                fields.put_slice(&data.extensions.to_bytes());
                // Linux resolves the other form only in its GRO hook, so both fields get the offset.
                fields.put_u32(data.offset);
                if !data.payload.is_empty() {
                    out.extend_from_slice(data.payload);
                }
            }
            Content::Grant { offset, priority } => {
                let mut fields = append::<6>(out);
                fields.put_u32(*offset);
                // The linux_6.10.6 branch needs one more byte, `resend_all`; later ones ignore it.
                fields.put_slice(&[*priority, 0]);
            }
            other => other.emit_rare(out),
        }
    }
}

impl Content<'_> {
    /// Appends what follows the common header, for any packet but DATA and GRANT.
    fn emit_rare(&self, out: &mut Vec<u8>) {
        match self {
            Self::Resend { offset, length, priority } => {
                out.put_u32(*offset);
                out.put_u32(*length);
                out.put_u8(*priority);
            }
            Self::Cutoffs { cutoffs, version } => {
                cutoffs.0.iter().for_each(|cutoff| out.put_u32(*cutoff));
                out.put_u16(*version);
            }
            Self::Ack { acks } => {
                out.put_u16(acks.len().min(MAX_ACKS) as u16);
                (0..MAX_ACKS).for_each(|slot| put_ack(out, acks.get(slot)));
            }
            Self::StartMsg { message_length } => out.put_u32(*message_length),
            _ => {}
        }
    }
}

/// Appends `N` bytes to be filled in. As their number is a constant, filling them needs no further checks of length.
#[inline]
fn append<const N: usize>(out: &mut Vec<u8>) -> &mut [u8] {
    out.extend_from_slice(&[0; N]);
    out.last_chunk_mut::<N>().expect("they have just been appended")
}

#[inline]
fn put_ack(out: &mut impl BufMut, ack: Option<&Ack>) {
    out.put_u64(ack.map_or(0, |ack| ack.client_id));
    out.put_u16(ack.map_or(0, |ack| ack.server_port));
}
