//! Cuts a transfer that is too long for one message into pieces of equal length.
//!
//! A request of n pieces with a response of m takes n + m - 1 messages. The request's last piece is answered with the
//! response's first, and a one-byte request asks for each of the others.

/// The longest message that a transport is given: 64 MiB.
const LONGEST: u64 = 64 << 20;
/// How many pieces are under way at once. The second keeps the link busy while the first one ends.
pub(crate) const WINDOW: usize = 2;

pub(crate) fn is_long(bytes: u64, response: Option<u64>) -> bool {
    bytes.max(response.unwrap_or(0)) > LONGEST
}

/// The length of one of the `parts` of `bytes`. They differ by at most one byte.
pub(crate) fn part(bytes: u64, parts: u64, index: u64) -> u64 {
    bytes / parts + u64::from(index < bytes % parts)
}

/// One message of a transfer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Piece {
    pub bytes: u32,
    pub response: Option<u32>,
    pub deliveries: u8,
    pub has_ended: bool,
}

/// The pieces of a transfer that have yet to start. A short transfer has one.
pub(crate) struct Cut {
    bytes: u64,
    response: Option<u64>,
    unstarted: std::ops::Range<u64>,
    /// How many have not ended.
    pub unfinished: u64,
}

fn count(bytes: u64) -> u64 {
    bytes.div_ceil(LONGEST).max(1)
}

impl Cut {
    pub(crate) fn new(bytes: u64, response: Option<u64>) -> Self {
        let pieces = count(bytes) + response.map_or(0, |response| count(response) - 1);
        Self { bytes, response, unstarted: 0..pieces, unfinished: pieces }
    }
}

impl Iterator for Cut {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let (index, requests) = (self.unstarted.next()?, count(self.bytes));
        let bytes = if index < requests { part(self.bytes, requests, index) as u32 } else { 1 };
        let answered = self.response.zip((index + 1).checked_sub(requests));
        let response = answered.map(|(response, index)| part(response, count(response), index) as u32);
        Some(Piece { bytes, response, ..Piece::default() })
    }
}
