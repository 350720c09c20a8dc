//! Message sizes from a pcap or pcapng file of Homa packets.
//!
//! A message counts once, at the first of its packets that the capture has. Its packet at offset 0 would not do: a
//! machine that forwards sees that twice, and GRO, sampling or loss may hide it.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};

use homafab_base::capture;
use homafab_proto::wire::captured::{Start, sightings};

use super::tally::Tally;
use super::{Kind, ReadOptions, Reading, SizesError, Unit};

/// A message is known for as long as fewer others than this have been seen since its last packet.
const REMEMBERED: usize = 400_000;

/// The messages seen lately, in memory that does not grow with the capture. Each is a 64-bit hash.
struct Seen {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    limit: usize,
}

impl Seen {
    fn new(limit: usize) -> Self {
        Self { newer: HashSet::new(), older: HashSet::new(), limit }
    }

    fn is_new(&mut self, message: impl Hash) -> bool {
        let mut hasher = DefaultHasher::new();
        message.hash(&mut hasher);
        let hash = hasher.finish();
        let is_new = self.newer.insert(hash) && !self.older.contains(&hash);
        if self.newer.len() >= self.limit {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        is_new
    }
}

pub(super) fn read(input: impl Read) -> Result<Reading, SizesError> {
    let (mut tally, mut seen, mut cut) = (Tally::default(), Seen::new(REMEMBERED), 0u64);
    let count = |captured: capture::Captured<'_>| {
        let packets = captured.packet.map(sightings).unwrap_or_default();
        cut += u64::from(packets.iter().any(|packet| packet.may_hide_message()));
        for packet in packets {
            // The length tells apart the messages of a client that has restarted, and uses its ids again.
            if let Some(Start { src_port, dst_port, sender_id, message_length: Some(length), .. }) = packet.start()
                && seen.is_new((packet.ip.src, src_port, packet.ip.dst, dst_port, sender_id, length))
            {
                tally.add(length.into());
            }
        }
        io::Result::Ok(())
    };
    capture::read(input, count).map_err(SizesError::new)?;
    let cut = (cut > 0).then(|| {
        format!(
            "in {cut} frames the snap length may have cut off a message's length: keep 128 bytes of each frame, and \
             all of it for Homa over UDP"
        )
    });
    if tally.count() == 0 {
        let why = cut.map_or(String::new(), |cut| format!("; {cut}"));
        return Err(SizesError::new(format!("the capture has no Homa message{why}")));
    }
    let mut reading =
        Reading::new(tally.segments(), Kind::Capture, tally.count(), Some(Unit::Bytes), &ReadOptions::default())?;
    reading.notes.extend(cut);
    Ok(reading)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_goes_on_is_remembered_and_memory_is_bounded() {
        let mut seen = Seen::new(10);
        assert!(seen.is_new(0));
        for other in 1..1_000 {
            assert!(seen.is_new(other));
            assert!(other % 8 != 0 || !seen.is_new(0), "{other}");
        }
        assert!(seen.newer.len() + seen.older.len() < 20);
    }
}
