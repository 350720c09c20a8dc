//! Which of ECMP's paths each packet to one peer takes.
//!
//! A *path* is one of 256 source ports, which the switches hash. The receiver echoes the path of each packet that came on
//! time, and the sender uses every echo for one more packet. With no echo at hand it tries the next of the 256.
//!
//! So a path never has more packets in flight than it was first given. A slow one returns them slowly, and is used that
//! much less; a dead one returns none. The idea is that of REPS (Bonato et al., <https://arxiv.org/abs/2407.21625>).

use std::collections::VecDeque;

use crate::wire::Echoes;

/// The most echoes that a sender keeps. Older ones say little of the network as it is now.
const MAX_PROVEN: usize = 1_024;

#[derive(Debug, Default)]
pub(crate) struct Paths {
    /// The last that was tried with no echo.
    tried: u8,
    /// The peer's echoes, oldest first.
    proven: VecDeque<u8>,
    /// The paths of the peer's own packets that we have yet to echo.
    owed: Echoes,
}

impl Paths {
    /// The path for the next packet.
    #[inline]
    pub(crate) fn take(&mut self) -> u8 {
        self.proven.pop_front().unwrap_or_else(|| {
            self.tried = self.tried.wrapping_add(1);
            self.tried
        })
    }

    /// Notes that a packet of the peer's has come on time by this path. Returns the echoes once they fill a packet.
    #[inline]
    pub(crate) fn note_on_time(&mut self, path: u8) -> Option<Echoes> {
        self.owed.push(path);
        (self.owed.as_slice().len() == Echoes::MOST).then(|| std::mem::take(&mut self.owed))
    }

    pub(crate) fn note_echoes(&mut self, echoes: &[u8]) {
        self.proven.extend(echoes);
        self.proven.drain(..self.proven.len().saturating_sub(MAX_PROVEN));
    }
}
