//! Which generation of Homa a peer runs, and so how a long message to it must open.
//!
//! Homa has no version field. Linux's module has opened long messages in three ways, and none understands the others':
//!
//! | Generation | A long message opens with | We know it by |
//! |---|---|---|
//! | Up to July 2026, and ours | An unscheduled prefix. It drops START_MSG | DATA with `incoming` above 0 |
//! | After July 2026 | START_MSG. It never grants to a message that opens with DATA | START_MSG; or `incoming` 0, and cutoffs |
//! | Stripped, for mainline | All of its DATA. It has no grants | A RESEND of 36 bytes; or `incoming` 0, and no TCP marks |
//!
//! A wrong guess costs time, and never the message: every generation takes DATA, and asks for the rest with RESEND.

/// What is known of a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Generation {
    /// No message has come from it.
    #[default]
    Unknown,
    /// It sends unscheduled prefixes. It may understand START_MSG, as our own hosts do.
    Prefix,
    /// It has ignored our START_MSG.
    PrefixOnly,
    /// It is one of the two below.
    StartMsgOrStripped,
    StartMsg,
    Stripped,
}

/// Something that a peer has done.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sign {
    /// It opened a message with DATA whose `incoming` was above 0.
    Prefix,
    /// It opened a message with DATA whose `incoming` was 0.
    NoPrefix {
        has_tcp_marks: bool,
        /// Whether it has ever sent its cutoffs, or quotes ours.
        uses_cutoffs: bool,
    },
    /// It sent START_MSG, with no mark of ours.
    LinuxStartMsg,
    /// It sent one with our mark. It is one of our hosts, which take a prefix as well.
    OurStartMsg,
    IgnoredStartMsg,
    ShortResend,
    Cutoffs,
}

/// How a message that is longer than the unscheduled limit opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Prefix,
    /// START_MSG and then the prefix. A receiver that drops the first still gets the second, and one that takes the
    /// first keeps the second and grants the rest.
    Both,
    StartMsg,
    /// All of it goes without a grant.
    Whole,
}

impl Generation {
    #[inline]
    pub(crate) fn learn(&mut self, sign: Sign) {
        *self = match (*self, sign) {
            (_, Sign::ShortResend) => Self::Stripped,
            (_, Sign::LinuxStartMsg) => Self::StartMsg,
            (_, Sign::OurStartMsg) => Self::Prefix,
            (_, Sign::IgnoredStartMsg) => Self::PrefixOnly,
            // Only a build that grants has cutoffs. Its next message will tell which it is.
            (Self::Stripped, Sign::Cutoffs) => Self::StartMsgOrStripped,
            // Some stripped builds never set `incoming`, so it holds whatever was in memory.
            (Self::Stripped, _) | (_, Sign::Cutoffs) => *self,
            (Self::PrefixOnly, Sign::Prefix) | (Self::StartMsg, Sign::NoPrefix { .. }) => *self,
            (_, Sign::Prefix) => Self::Prefix,
            (_, Sign::NoPrefix { uses_cutoffs: true, .. }) => Self::StartMsg,
            (_, Sign::NoPrefix { has_tcp_marks: false, .. }) => Self::Stripped,
            (_, Sign::NoPrefix { .. }) => Self::StartMsgOrStripped,
        }
    }

    /// The two settings are [`Config`](crate::Config)'s.
    pub(crate) fn opening(self, start_msg: bool, probe_generation: bool) -> Opening {
        match self {
            Self::Stripped => Opening::Whole,
            Self::PrefixOnly => Opening::Prefix,
            Self::StartMsg => Opening::StartMsg,
            _ if start_msg => Opening::StartMsg,
            Self::StartMsgOrStripped => Opening::Both,
            Self::Unknown if probe_generation => Opening::Both,
            Self::Unknown | Self::Prefix => Opening::Prefix,
        }
    }

    /// Whether forgetting it would slow down the next message to the peer.
    pub(crate) fn is_worth_keeping(self) -> bool {
        !matches!(self, Self::Unknown | Self::Prefix)
    }
}
