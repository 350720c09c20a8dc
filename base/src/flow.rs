//! Flow control between the two ends of a link: 802.1Qbb's pause frames, and a model of InfiniBand's credits.

use std::time::Duration;

use crate::packet::{Envelope, Packet};
use crate::{BitRate, Level, Time};

/// The longest pause, in quanta of 512 bit times.
pub const LONGEST_PAUSE: u16 = u16::MAX;

const TO_THE_NEIGHBOUR: [u8; 6] = [0x01, 0x80, 0xC2, 0, 0, 1];
/// The ethertype of MAC control, and the opcode of PFC.
const PAUSE: [u8; 4] = [0x88, 0x08, 0x01, 0x01];
/// An ethertype for local experiments. No real network has these frames.
const CREDIT: [u8; 4] = [0x88, 0xB5, 0x1B, 0x00];
const MIN_FRAME: usize = 60;

/// How long a pause of that many quanta lasts.
pub fn pause_time(rate: BitRate, quanta: u16) -> Duration {
    rate.time_for(u64::from(quanta) * 64)
}

fn control_frame(source: [u8; 6], kind: [u8; 4], body: &[u8]) -> Vec<u8> {
    [&TO_THE_NEIGHBOUR[..], &source, &kind, body].concat()
}

/// Asks the neighbour to send nothing at a level for that long. Zero lets it go on.
pub fn pause_frame(source: [u8; 6], level: Level, quanta: u16) -> Vec<u8> {
    let mut frame = control_frame(source, PAUSE, &[0, 1 << level.get()]);
    frame.resize(MIN_FRAME, 0);
    frame[18 + 2 * level.index()..][..2].copy_from_slice(&quanta.to_be_bytes());
    frame
}

/// Tells the neighbour how many of the bytes that it has ever sent at a level have left the buffer.
pub fn credit_frame(source: [u8; 6], level: Level, freed: u64) -> Vec<u8> {
    control_frame(source, CREDIT, &[&[level.get()][..], &freed.to_be_bytes()].concat())
}

/// What a sender has been told by the far end of its link.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    rate: BitRate,
    paused_until: [Time; Level::COUNT],
    /// A frame may start while no more than this is in the far end's buffer, or on its way there.
    window: u64,
    sent: [u64; Level::COUNT],
    freed: [u64; Level::COUNT],
}

impl Throttle {
    /// Heeds pause frames alone.
    pub fn pauses(rate: BitRate) -> Self {
        Self::credits(rate, u64::MAX, 0)
    }

    /// Also starts no frame unless the far end, with this buffer for each level, has room for the longest.
    pub fn credits(rate: BitRate, buffer: u64, longest_frame: u64) -> Self {
        let none = [0; Level::COUNT];
        Self {
            rate,
            paused_until: [Time::ZERO; Level::COUNT],
            window: buffer.saturating_sub(longest_frame),
            sent: none,
            freed: none,
        }
    }

    /// Takes a frame in if it is one of flow control, and says whether it was.
    #[inline]
    pub fn receive(&mut self, now: Time, frame: &[u8]) -> bool {
        match frame.get(12..).and_then(<[u8]>::split_first_chunk) {
            Some((ethertype, body)) if frame.starts_with(&TO_THE_NEIGHBOUR) => self.heed(now, *ethertype, body),
            _ => false,
        }
    }

    /// The same for a frame that a driver has unwrapped.
    #[inline]
    pub fn receive_packet(&mut self, now: Time, packet: Packet<'_>) -> bool {
        match packet.envelope {
            Envelope::Link { dst, ethertype, .. } if dst.octets() == TO_THE_NEIGHBOUR => {
                self.heed(now, ethertype.to_be_bytes(), packet.content.bytes)
            }
            _ => false,
        }
    }

    fn heed(&mut self, now: Time, ethertype: [u8; 2], body: &[u8]) -> bool {
        let Some((opcode, fields)) = body.split_first_chunk::<2>() else { return false };
        match ([ethertype[0], ethertype[1], opcode[0], opcode[1]], fields) {
            // A bit for each level that it applies to, and then a time for each level.
            (PAUSE, [_, levels, times @ ..]) => {
                let (times, _) = times.as_chunks();
                for (level, quanta) in times.iter().take(Level::COUNT).enumerate() {
                    if levels >> level & 1 == 1 {
                        self.paused_until[level] = now + pause_time(self.rate, u16::from_be_bytes(*quanta));
                    }
                }
            }
            (CREDIT, [level, freed @ ..]) => {
                let level = Level::saturating((*level).into()).index();
                self.freed[level] =
                    self.freed[level].max(freed.first_chunk().map_or(0, |freed| u64::from_be_bytes(*freed)));
            }
            _ => return false,
        }
        true
    }

    /// Counts a frame that has been sent.
    pub fn charge(&mut self, level: Level, length: usize) {
        self.sent[level.index()] += length as u64;
    }

    /// From when a level may send. `None` while it waits for credit.
    #[inline]
    pub fn open_at(&self, level: Level) -> Option<Time> {
        let level = level.index();
        (self.sent[level].saturating_sub(self.freed[level]) <= self.window).then_some(self.paused_until[level])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: BitRate = BitRate::from_mbps(100_000);
    const THIRD: Level = Level::saturating(3);

    #[test]
    fn a_pause_matches_literal_bytes_and_holds_its_own_level_until_it_is_lifted() {
        let (frame, mut throttle) = (pause_frame([2; 6], THIRD, 1_000), Throttle::pauses(RATE));
        assert_eq!(frame[12..28], [0x88, 0x08, 1, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0x03, 0xE8, 0, 0]);
        assert!(throttle.receive(Time::ZERO, &frame));
        assert_eq!([THIRD, Level::LOWEST].map(|level| throttle.open_at(level).unwrap().as_nanos()), [5_120, 0]);
        throttle.receive(Time::from_nanos(9), &pause_frame([2; 6], THIRD, 0));
        assert_eq!(throttle.open_at(THIRD), Some(Time::from_nanos(9)));
    }

    #[test]
    fn a_pause_is_heeded_as_a_packet_too() {
        let (frame, mut throttle) = (pause_frame([2; 6], THIRD, 1_000), Throttle::pauses(RATE));
        assert!(throttle.receive_packet(Time::ZERO, Packet::from_frame(&frame).unwrap()));
        assert_eq!(throttle.open_at(THIRD), Some(Time::from_nanos(5_120)));
    }

    #[test]
    fn a_frame_starts_only_if_the_longest_would_fit() {
        let mut throttle = Throttle::credits(RATE, 2_500, 1_000);
        throttle.charge(THIRD, 1_501);
        assert_eq!(throttle.open_at(THIRD), None);
        assert!(throttle.receive(Time::ZERO, &credit_frame([2; 6], THIRD, 1)) && throttle.open_at(THIRD).is_some());
    }
}
