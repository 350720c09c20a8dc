//! What our extensions keep in bytes 49 to 51 of a DATA header, which Linux sends as zero and never reads.

use std::num::NonZeroU16;

use homafab_base::Level;
use serde::Serialize;

use super::Label;

pub(super) const FLAGS_AT: usize = 49;
const MAY_TRIM: u8 = 0x80;
const LOCATE_MARK: u8 = 0x40;
pub(super) const MARKED_LAST: u8 = 0x20;
const FANS_OUT: u8 = 0x10;
const TRIM_LEVEL: u8 = 0x07;

/// The default is plain Homa.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Extensions {
    /// A switch may cut the packet to its header, which then travels at this level or its own, if that is higher.
    pub trim_level: Option<Level>,
    /// Asks the last hop to say whether an ECN mark is its own.
    pub locate_mark: bool,
    /// The last hop's answer.
    pub marked_last: bool,
    /// The sender is sharing its link among messages to several peers, so this one cannot fill the receiver's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fans_out: bool,
    /// In a request: the most that the response should send without a grant.
    pub response_limit: Option<NonZeroU16>,
    /// The message's deadline or status. It lies in the common header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
}

impl Extensions {
    pub(super) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub(super) fn parse(flags: u8, limit: u16) -> Self {
        Self {
            trim_level: (flags & MAY_TRIM != 0).then(|| Level::saturating((flags & TRIM_LEVEL).into())),
            locate_mark: flags & LOCATE_MARK != 0,
            marked_last: flags & MARKED_LAST != 0,
            fans_out: flags & FANS_OUT != 0,
            response_limit: NonZeroU16::new(limit),
            label: None,
        }
    }

    #[inline]
    pub(super) fn to_bytes(self) -> [u8; 3] {
        let flags = self.trim_level.map_or(0, |level| MAY_TRIM | level.get())
            | if self.locate_mark { LOCATE_MARK } else { 0 }
            | if self.marked_last { MARKED_LAST } else { 0 }
            | if self.fans_out { FANS_OUT } else { 0 };
        let [high, low] = self.response_limit.map_or(0, NonZeroU16::get).to_be_bytes();
        [flags, high, low]
    }
}
