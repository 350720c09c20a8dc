//! Message sizes from a pcap or pcapng file of Homa packets.

use std::io::{self, Read};

use homafab_base::capture;
use homafab_proto::wire::{Content, Packet, is_homa};

use super::tally::Tally;
use super::{Kind, ReadOptions, Reading, SizesError, Unit};

/// Counts each message by its first packet, as the switch's histogram does.
pub(super) fn read(input: impl Read) -> Result<Reading, SizesError> {
    let mut tally = Tally::default();
    let count = |captured: capture::Captured<'_>| {
        let ip = captured.packet.ok().filter(|ip| is_homa(ip.header.protocol, ip.payload));
        if let Some(Ok(Packet { content: Content::Data(data), .. })) = ip.map(|ip| Packet::parse(ip.payload))
            && data.offset == 0
            && !data.retransmit
        {
            tally.add(data.message_length.into());
        }
        io::Result::Ok(())
    };
    capture::read(input, count).map_err(SizesError::new)?;
    if tally.count() == 0 {
        return Err(SizesError::new("the capture has no Homa message"));
    }
    Reading::new(tally.segments(), Kind::Capture, tally.count(), Some(Unit::Bytes), &ReadOptions::default())
}
