//! A *sequel* is a DATA packet whose header is that of the one before it, but for its offset and with no ack.
//!
//! Runs of them are written and read without going through each field.

use std::ops::Range;

use super::DATA_HEADER;

const SEQUENCE: Range<usize> = 4..8;
/// From the label to `incoming`.
const MESSAGE: Range<usize> = 10..36;
const ACK: Range<usize> = 36..46;
/// From the cutoffs' version to the extensions.
const FLAGS: Range<usize> = 46..52;
const OFFSET: Range<usize> = 52..DATA_HEADER;

#[inline]
pub(crate) fn make_sequel(header: &mut [u8; DATA_HEADER]) {
    header[ACK].fill(0);
}

#[inline]
pub(crate) fn set_offset(header: &mut [u8], offset: u32) {
    header[SEQUENCE].copy_from_slice(&offset.to_be_bytes());
    header[OFFSET].copy_from_slice(&offset.to_be_bytes());
}

/// A packet's offset and payload, if it is a sequel to `first`.
#[inline]
pub(crate) fn as_sequel<'a>(first: &[u8], packet: &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (first, (header, payload)) = (first.first_chunk::<DATA_HEADER>()?, packet.split_first_chunk::<DATA_HEADER>()?);
    let is_sequel = header[MESSAGE] == first[MESSAGE] && header[FLAGS] == first[FLAGS] && header[ACK] == [0; 10];
    Some((u32::from_be_bytes(*header.last_chunk()?), payload)).filter(|_| is_sequel)
}
