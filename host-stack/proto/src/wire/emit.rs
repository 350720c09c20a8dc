use bytes::BufMut;

use super::{
    Ack, COMMON_HEADER, Content, DATA_HEADER, Data, Label, MAX_ACKS, Packet, StartMark, Steering, TCP_FLAGS,
    TCP_URGENT, code,
};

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
            Self::Paths { .. } => code::PATHS,
            Self::Session { .. } => code::SESSION,
        }
    }
}

impl Packet<'_> {
    /// Appends the packet. The checksum is zero, since no receiver reads it.
    pub fn emit(&self, out: &mut Vec<u8>) {
        let Self { src_port, dst_port, sender_id, .. } = *self;
        Emitter { src_port, dst_port, sender_id, steering: Steering::default() }.any(&self.content, out);
    }
}

/// What all packets of one end of an RPC share. DATA and GRANT can be written without building a [`Content`].
#[derive(Clone, Copy)]
pub(crate) struct Emitter {
    pub src_port: u16,
    pub dst_port: u16,
    pub sender_id: u64,
    pub steering: Steering,
}

impl Emitter {
    /// Appends a DATA header.
    #[inline(always)]
    pub(crate) fn data(self, data: &Data<'_>, out: &mut Vec<u8>) {
        let (label, timeout) = data.extensions.label.map_or((0, 0), Label::to_fields);
        self.data_or_trimmed([label, code::DATA], data, timeout, out);
    }

    #[inline(always)]
    pub(crate) fn grant(self, offset: u32, priority: u8, out: &mut Vec<u8>) {
        let mut fields = self.common::<{ COMMON_HEADER + 6 }>([0, code::GRANT], 0, 0, out);
        fields.put_u32(offset);
        // The linux_6.10.6 branch needs one more byte, `resend_all`; later ones ignore it.
        fields.put_slice(&[priority, 0]);
    }

    pub(crate) fn start(self, message_length: u32, mark: StartMark, out: &mut Vec<u8>) {
        self.common::<{ COMMON_HEADER + 4 }>([mark as u8, code::START_MSG], 0, 0, out).put_u32(message_length);
    }

    /// Appends a packet of any type.
    pub(crate) fn any(self, content: &Content<'_>, out: &mut Vec<u8>) {
        match content {
            Content::Data(data) => self.data(data, out),
            Content::Trimmed { header, trimmed_bytes } => {
                self.data_or_trimmed([0, code::TRIMMED], header, *trimmed_bytes, out);
            }
            Content::Grant { offset, priority } => self.grant(*offset, *priority, out),
            _ => _ = self.common::<COMMON_HEADER>([0, content.code()], 0, 0, out),
        }
        match content {
            Content::Data(data) | Content::Trimmed { header: data, .. } => out.extend_from_slice(data.payload),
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
            Content::Paths { paths } => paths.emit(out),
            Content::Session { step, body } => {
                out.put_u8(*step as u8);
                out.put_slice(body);
            }
            Content::Grant { .. } | Content::RpcUnknown | Content::Busy | Content::Freeze | Content::NeedAck => {}
        }
    }

    #[inline(always)]
    fn data_or_trimmed(self, label_and_kind: [u8; 2], data: &Data<'_>, window: u16, out: &mut Vec<u8>) {
        let mut fields = self.common::<DATA_HEADER>(label_and_kind, data.offset, window, out);
        fields.put_u32(data.message_length);
        fields.put_u32(data.incoming);
        put_ack(&mut fields, data.ack.as_ref());
        fields.put_u16(data.cutoff_version);
        fields.put_u8(data.retransmit.into());
        fields.put_slice(&data.extensions.to_bytes());
        // Linux resolves the other form only in its GRO hook, so both fields get the offset.
        fields.put_u32(data.offset);
    }

    /// Appends `N` bytes that begin with the common header, and returns the rest of them to be filled in.
    ///
    /// As their number is a constant, filling them needs no further checks of length.
    #[inline(always)]
    fn common<const N: usize>(
        self,
        [label, kind]: [u8; 2],
        sequence: u32,
        window: u16,
        out: &mut Vec<u8>,
    ) -> &mut [u8] {
        let data_offset = if matches!(kind, code::DATA | code::TRIMMED) { 0xE0 } else { 0x50 };
        out.extend_from_slice(&[0; N]);
        let mut fields: &mut [u8] = out.last_chunk_mut::<N>().expect("they have just been appended");
        fields.put_u16(self.steering.translate(self.src_port));
        fields.put_u16(self.dst_port);
        fields.put_u32(sequence);
        fields.put_slice(&self.steering.to_bytes());
        fields.put_slice(&[label, kind, data_offset, TCP_FLAGS]);
        fields.put_u16(window);
        fields.put_u16(0);
        fields.put_u16(TCP_URGENT);
        fields.put_u64(self.sender_id);
        fields
    }
}

#[inline]
fn put_ack(out: &mut impl BufMut, ack: Option<&Ack>) {
    out.put_u64(ack.map_or(0, |ack| ack.client_id));
    out.put_u16(ack.map_or(0, |ack| ack.server_port));
}
