//! Packet trimming for any transport, signalled in the DSCP as in Ultra Ethernet.
//!
//! A transport asks for it with [`Needs::dscp_trimming`](crate::Needs::dscp_trimming), and adds [`TRIMMABLE`] to the TOS
//! of its data. A switch whose queue is too long then forwards the headers alone. It corrects the IP header, and leaves
//! a UDP header's length as it was. It spares a packet that would lose 256 bytes or fewer.

/// The low three bits of the DSCP, within a TOS. The high three are the level.
pub(crate) const CODE_BITS: u8 = 7 << 2;

/// In a TOS: the packet may be trimmed.
pub const TRIMMABLE: u8 = 3 << 2;

/// Where a packet was trimmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trimmed {
    /// Between switches, so another path may do better.
    InCore,
    /// At the port that leads to the receiver.
    AtLastHop,
}

impl Trimmed {
    /// What a packet's TOS says. `None` if the packet is whole.
    pub fn of(tos: u8) -> Option<Self> {
        [Self::InCore, Self::AtLastHop].into_iter().find(|place| place.code() == tos & CODE_BITS)
    }

    pub(crate) const fn code(self) -> u8 {
        match self {
            Self::InCore => 7 << 2,
            Self::AtLastHop => 5 << 2,
        }
    }
}
