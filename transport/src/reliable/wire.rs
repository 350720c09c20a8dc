//! Segments as Linux sends them on an open connection: with timestamps
//! ([RFC 7323, 3](https://www.rfc-editor.org/rfc/rfc7323#section-3)) and SACK
//! ([RFC 2018, 3](https://www.rfc-editor.org/rfc/rfc2018#section-3)).

use bytes::{Buf, BufMut};

pub(super) const PROTOCOL: u8 = 6;
/// With the timestamps.
pub(super) const HEADER: usize = 32;
/// What the options have room for beside the timestamps.
pub(super) const MAX_BLOCKS: usize = 3;
pub(super) const CHECKSUM_AT: usize = 16;

const FIXED_HEADER: usize = 20;
const ACK: u8 = 0x10;
const ECE: u8 = 0x40;
const CWR: u8 = 0x80;
const NOP: u8 = 1;
const SACK: u8 = 5;
const TIMESTAMPS: u8 = 8;

/// The sequence numbers of a run of bytes that has arrived out of order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SackBlock {
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    pub src_port: u16,
    pub dst_port: u16,
    pub sequence: u32,
    pub ack: u32,
    pub ece: bool,
    pub cwr: bool,
    /// In microseconds.
    pub timestamp: u32,
    pub echo: u32,
    /// Those that are in use come first, and the others are empty.
    pub blocks: [SackBlock; MAX_BLOCKS],
}

/// The place in the stream, nearest to `near`, that a sequence number stands for.
pub(super) fn unwrap(number: u32, near: u64) -> u64 {
    near.saturating_add_signed((number.wrapping_sub(near as u32) as i32).into())
}

impl Header {
    pub(super) fn blocks(&self) -> impl Iterator<Item = SackBlock> {
        self.blocks.into_iter().filter(|block| block.start != block.end)
    }

    /// Appends the header, with no checksum yet.
    #[inline]
    pub(super) fn emit(&self, out: &mut Vec<u8>) {
        let blocks = self.blocks().count() as u8;
        let words = HEADER as u8 / 4 + blocks.min(1) + 2 * blocks;
        // One check of the buffer's room, in place of one for each field.
        out.extend_from_slice(&[0; HEADER]);
        let mut fields: &mut [u8] = out.last_chunk_mut::<HEADER>().expect("they have just been appended");
        fields.put_u16(self.src_port);
        fields.put_u16(self.dst_port);
        fields.put_u32(self.sequence);
        fields.put_u32(self.ack);
        fields.put_slice(&[words << 4, ACK | if self.ece { ECE } else { 0 } | if self.cwr { CWR } else { 0 }]);
        fields.put_slice(&[0xFF, 0xFF, 0, 0, 0, 0, NOP, NOP, TIMESTAMPS, 10]);
        fields.put_u32(self.timestamp);
        fields.put_u32(self.echo);
        if blocks > 0 {
            out.put_slice(&[NOP, NOP, SACK, 2 + 8 * blocks]);
            for block in self.blocks() {
                out.put_u32(block.start);
                out.put_u32(block.end);
            }
        }
    }

    /// Splits a segment into its header and its payload.
    #[inline]
    pub(super) fn parse(segment: &[u8]) -> Option<(Self, &[u8])> {
        let (head, payload) = segment.split_at_checked(usize::from(segment.get(12)? >> 4) * 4)?;
        let (mut fixed, mut options) = head.split_at_checked(FIXED_HEADER)?;
        let mut header = Self {
            src_port: fixed.get_u16(),
            dst_port: fixed.get_u16(),
            sequence: fixed.get_u32(),
            ack: fixed.get_u32(),
            ece: fixed[1] & ECE != 0,
            cwr: fixed[1] & CWR != 0,
            ..Self::default()
        };
        // Where RFC 7323, appendix A, suggests that they go, as every segment of ours and of Linux's has them.
        if let Some(([NOP, NOP, TIMESTAMPS, 10, values @ ..], rest)) = options.split_first_chunk::<12>() {
            let mut values = &values[..];
            (header.timestamp, header.echo, options) = (values.get_u32(), values.get_u32(), rest);
        }
        loop {
            options = match options {
                [NOP, rest @ ..] => rest,
                [kind @ (2..), length, rest @ ..] => {
                    let (mut value, rest) = rest.split_at_checked(usize::from(*length).checked_sub(2)?)?;
                    let mut pair = || Some((value.try_get_u32().ok()?, value.try_get_u32().ok()?));
                    match *kind {
                        TIMESTAMPS => (header.timestamp, header.echo) = pair()?,
                        SACK => {
                            for block in &mut header.blocks {
                                (block.start, block.end) = pair().unwrap_or_default();
                            }
                        }
                        _ => {}
                    }
                    rest
                }
                _ => return Some((header, payload)),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selective_ack_matches_literal_bytes_and_no_cut_of_it_parses() {
        let blocks = [SackBlock { start: 7, end: 9 }, SackBlock::default(), SackBlock::default()];
        let header = Header {
            src_port: 1,
            dst_port: 2,
            sequence: 3,
            ack: 4,
            ece: true,
            cwr: false,
            timestamp: 5,
            echo: 6,
            blocks,
        };
        let mut bytes = Vec::new();
        header.emit(&mut bytes);
        let fixed = [0, 1, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0xB0, 0x50, 0xFF, 0xFF, 0, 0, 0, 0];
        let options = [1, 1, 8, 10, 0, 0, 0, 5, 0, 0, 0, 6, 1, 1, 5, 10, 0, 0, 0, 7, 0, 0, 0, 9];
        assert_eq!(bytes, [&fixed[..], &options].concat());
        assert_eq!(Header::parse(&bytes), Some((header, &[][..])));
        assert!((0..bytes.len()).all(|length| Header::parse(&bytes[..length]).is_none()));
    }

    #[test]
    fn sequence_numbers_wrap() {
        assert_eq!([unwrap(5, (1 << 32) - 5), unwrap(u32::MAX, 1 << 32)], [(1 << 32) + 5, (1 << 32) - 1]);
    }
}
