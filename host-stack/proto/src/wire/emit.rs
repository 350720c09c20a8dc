use bytes::BufMut;

use super::{Ack, Content, MAX_ACKS, Packet, code};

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
    pub fn emit(&self, out: &mut Vec<u8>) {
        let (sequence, data_offset, window) = match &self.content {
            Content::Data(data) => (data.offset, 0xE0, 0),
            Content::Trimmed { header, trimmed_bytes } => (header.offset, 0xE0, *trimmed_bytes),
            _ => (0, 0x50, 0),
        };
        out.put_u16(self.src_port);
        out.put_u16(self.dst_port);
        out.put_u32(sequence);
        out.put_slice(&[0, 0, 0, self.content.code(), data_offset, TCP_FLAGS]);
        out.put_u16(window);
        out.put_u16(0);
        out.put_u16(TCP_URGENT);
        out.put_u64(self.sender_id);
        match &self.content {
            Content::Data(data) | Content::Trimmed { header: data, .. } => {
                out.put_u32(data.message_length);
                out.put_u32(data.incoming);
                put_ack(out, data.ack.as_ref());
                out.put_u16(data.cutoff_version);
                out.put_u8(data.retransmit.into());
                out.put_slice(&data.extensions.to_bytes());
                // Linux resolves the other form only in its GRO hook, so both fields get the offset.
                out.put_u32(data.offset);
                out.put_slice(data.payload);
            }
            Content::Grant { offset, priority } => {
                out.put_u32(*offset);
                // The linux_6.10.6 branch needs one more byte, `resend_all`; later ones ignore it.
                out.put_slice(&[*priority, 0]);
            }
            Content::Resend { offset, length, priority } => {
                out.put_u32(*offset);
                out.put_u32(*length);
                out.put_u8(*priority);
            }
            Content::Cutoffs { cutoffs, version } => {
                cutoffs.0.iter().for_each(|cutoff| out.put_u32(*cutoff));
                out.put_u16(*version);
            }
            Content::Ack { acks } => {
                out.put_u16(acks.len().min(MAX_ACKS) as u16);
                (0..MAX_ACKS).for_each(|slot| put_ack(out, acks.get(slot)));
            }
            Content::StartMsg { message_length } => out.put_u32(*message_length),
            Content::RpcUnknown | Content::Busy | Content::Freeze | Content::NeedAck => {}
        }
    }
}

fn put_ack(out: &mut Vec<u8>, ack: Option<&Ack>) {
    out.put_u64(ack.map_or(0, |ack| ack.client_id));
    out.put_u16(ack.map_or(0, |ack| ack.server_port));
}
