//! The engine's packets. The format is our own: it has the fields of UET's, but not their layout.
//!
//! ```text
//!         0      1       2            3    4     8             12         16       20       24
//!         │ kind │ flags │ connection │ EV │ PSN │
//! DATA                                           │ pull target │ message  │ length │ offset │ payload
//! PROBE                                          │ pull target │
//! ACK                                            │ cumulative  │ map base │    SACK map     │ records
//! PULL                                           │ granted     │
//! ```
//!
//! With telemetry, DATA has the switches' records in front of this header, and its ACK returns them.

use bytes::{Buf, BufMut};
use homafab_base::packet::Payload;
use homafab_transport::telemetry;

use crate::udp;

pub(super) const HEADER: usize = 24;
/// The UDP destination port of all but DATA with telemetry.
const PORT: u16 = 48_793;

pub(super) mod flag {
    /// DATA: the receiver should answer at once.
    pub(crate) const WANTS_ACK: u8 = 1;
    /// DATA and its ACK: this is not the first copy.
    pub(crate) const RESENT: u8 = 2;
    /// DATA: its message is a response.
    pub(crate) const RESPONSE: u8 = 4;
    /// DATA: the sender has nothing more to send.
    pub(crate) const DRAINED: u8 = 8;
    /// ACK and NACK: the packet had an ECN mark.
    pub(crate) const MARKED: u8 = 16;
    /// NACK: the last switch trimmed the packet.
    pub(crate) const LAST_HOP: u8 = 32;
    /// ACK: a timer sent it, so it gives no RTT.
    pub(crate) const DELAYED: u8 = 64;
    /// ACK: it answers a probe, so its PSN may not have arrived.
    pub(crate) const OF_PROBE: u8 = 128;

    pub(crate) fn when(condition: bool, flag: u8) -> u8 {
        if condition { flag } else { 0 }
    }
}

/// How far one wrapping number is past another.
pub(super) fn ahead(number: u32, of: u32) -> i32 {
    number.wrapping_sub(of) as i32
}

/// What has arrived: every PSN before `cumulative`, and `base + n` for each bit n of `map`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sack {
    pub cumulative: u32,
    pub base: u32,
    pub map: u64,
}

/// Where a packet's payload belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    /// The message's sequence number at its client.
    pub message: u32,
    pub length: u32,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Data {
        pull_target: u32,
        place: Place,
    },
    /// Asks for an ACK, and for credit. It tests a path, finds a lost tail, and is RCCC's request to send.
    Probe {
        pull_target: u32,
    },
    Ack(Sack),
    Nack,
    /// Its PSN is the first that the receiver has seen nothing of.
    Pull {
        granted: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub kind: Kind,
    pub flags: u8,
    /// The sender's number for the connection, among those to this receiver.
    pub connection: u8,
    pub entropy: u8,
    pub psn: u32,
}

impl Header {
    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn to_bytes(self) -> [u8; HEADER] {
        let (kind, words) = match self.kind {
            Kind::Data { pull_target, place } => (1, [pull_target, place.message, place.length, place.offset]),
            Kind::Probe { pull_target } => (2, [pull_target, 0, 0, 0]),
            Kind::Ack(Sack { cumulative, base, map }) => (3, [cumulative, base, (map >> 32) as u32, map as u32]),
            Kind::Nack => (4, [0; 4]),
            Kind::Pull { granted } => (5, [granted, 0, 0, 0]),
        };
        let mut bytes = [0; HEADER];
        let mut fields = &mut bytes[..];
        fields.put_slice(&[kind, self.flags, self.connection, self.entropy]);
        fields.put_u32(self.psn);
        for word in words {
            fields.put_u32(word);
        }
        bytes
    }

    fn from_bytes(bytes: &[u8; HEADER]) -> Option<Self> {
        let [kind, flags, connection, entropy, ..] = *bytes;
        let mut fields = &bytes[4..];
        let [psn, first, second, third, fourth] = std::array::from_fn(|_| fields.get_u32());
        let kind = match kind {
            1 => Kind::Data { pull_target: first, place: Place { message: second, length: third, offset: fourth } },
            2 => Kind::Probe { pull_target: first },
            3 => Kind::Ack(Sack { cumulative: first, base: second, map: u64::from(third) << 32 | u64::from(fourth) }),
            4 => Kind::Nack,
            5 => Kind::Pull { granted: first },
            _ => return None,
        };
        Some(Self { kind, flags, connection, entropy, psn })
    }

    /// Appends a datagram. `fill` appends what follows the header. Both return how many more bytes are elided.
    pub(super) fn emit(
        self,
        src_port: u16,
        asks_for_records: bool,
        out: &mut Vec<u8>,
        fill: impl FnOnce(&mut Vec<u8>) -> usize,
    ) -> usize {
        udp::emit(src_port, if asks_for_records { telemetry::PORT } else { PORT }, out, |out| {
            if asks_for_records {
                out.put_bytes(0, telemetry::LENGTH);
            }
            out.put_slice(&self.to_bytes());
            fill(out)
        })
    }
}

/// A datagram of the engine's, which a switch may have trimmed.
pub(super) struct Datagram<'a> {
    pub src_port: u16,
    pub header: Header,
    /// Those in front of DATA, or behind an ACK.
    pub records: Option<&'a [u8; telemetry::LENGTH]>,
    pub payload: Payload<'a>,
    /// How many more bytes of payload it had when it was sent.
    pub missing: usize,
}

impl<'a> Datagram<'a> {
    pub(super) fn parse(content: Payload<'a>) -> Option<Self> {
        let (mut ports, mut rest) = content.bytes.split_at_checked(udp::HEADER)?;
        let (src_port, dst_port, length) = (ports.get_u16(), ports.get_u16(), ports.get_u16());
        let mut records = None;
        if dst_port == telemetry::PORT {
            let (written, after) = rest.split_first_chunk()?;
            (records, rest) = (Some(written), after);
        } else if dst_port != PORT {
            return None;
        }
        let (header, rest) = rest.split_first_chunk()?;
        let header = Header::from_bytes(header)?;
        if matches!(header.kind, Kind::Ack(_)) {
            records = rest.first_chunk();
        }
        let missing = usize::from(length).checked_sub(content.len())?;
        Some(Self { src_port, header, records, payload: Payload::new(rest, content.elided), missing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_matches_literal_bytes_and_a_trimmed_copy_tells_what_is_missing() {
        let kind = Kind::Data { pull_target: 5, place: Place { message: 6, length: 7, offset: 4 } };
        let (header, mut bytes) = (Header { kind, flags: flag::RESENT, connection: 9, entropy: 8, psn: 258 }, vec![]);
        header.emit(0xC001, false, &mut bytes, |out| {
            out.extend(b"abc");
            0
        });
        let udp = [0xC0, 1, 0xBE, 0x99, 0, 35, 0, 0];
        let own = [1, 2, 9, 8, 0, 0, 1, 2, 0, 0, 0, 5, 0, 0, 0, 6, 0, 0, 0, 7, 0, 0, 0, 4];
        assert_eq!(bytes, [&udp[..], &own, b"abc"].concat());
        let trimmed = Datagram::parse(Payload::new(&bytes[..32], 0)).unwrap();
        assert_eq!((trimmed.header, trimmed.missing), (header, 3));
        assert!((0..32).all(|length| Datagram::parse(Payload::new(&bytes[..length], 0)).is_none()));
    }
}
