//! In-band telemetry for any transport over UDP: each switch on a packet's way records the load of its port.
//!
//! A transport asks for it with [`Needs::telemetry`](crate::Needs::telemetry). It sends datagrams with no checksum to
//! [`PORT`], whose payload starts with [`LENGTH`] zeros for the switches to fill:
//!
//! ```text
//! 0      2                     10                    42
//! │ hops │ the last switch's record │ the four before │
//! ```

/// The UDP destination port of datagrams that have room for records.
pub const PORT: u16 = 48_792;
/// The most records in a packet. On a longer path, those of the first switches are lost.
pub const MAX_HOPS: usize = 5;
/// The bytes that the records take.
pub const LENGTH: usize = 2 + 8 * MAX_HOPS;

/// What one switch wrote as the packet left it. All times are in the ticks that the transport asked for.
///
/// Two records of one port give its utilisation: `busy_since / ticks_since`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(u64);

impl Record {
    /// The clock and the busy time each have 24 bits, and wrap.
    const WRAP: u64 = 1 << 24;

    /// The records in a packet, from the last switch back.
    pub fn all_in(bytes: &[u8; LENGTH]) -> impl ExactSizeIterator<Item = Self> {
        let hops = usize::from(u16::from_be_bytes([bytes[0], bytes[1]]));
        bytes[2..].as_chunks().0.iter().take(hops).map(|record| Self(u64::from_be_bytes(*record)))
    }

    /// The time from an earlier record of the same port to this one.
    pub fn ticks_since(self, earlier: Self) -> u32 {
        ((self.0 >> 40).wrapping_sub(earlier.0 >> 40) % Self::WRAP) as u32
    }

    /// For how much of that the link was busy.
    pub fn busy_since(self, earlier: Self) -> u32 {
        ((self.0 >> 16).wrapping_sub(earlier.0 >> 16) % Self::WRAP) as u32
    }

    /// How long the link needs for the packets of the same level that were left waiting, up to 65,535 ticks.
    pub fn queue(self) -> u16 {
        self.0 as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_match_literal_bytes_and_their_differences_survive_a_wrap() {
        let mut bytes = [0; LENGTH];
        bytes[..18].copy_from_slice(&[0, 2, 0, 0, 5, 0, 0, 1, 1, 0, 0xFF, 0xFF, 0xFB, 0xFF, 0xFF, 0xFE, 0, 9]);
        let [later, earlier] = Record::all_in(&bytes).collect::<Vec<_>>()[..] else { panic!("there are two hops") };
        assert_eq!((later.ticks_since(earlier), later.busy_since(earlier)), (10, 3));
        assert_eq!((later.queue(), earlier.queue()), (256, 9));
    }
}
