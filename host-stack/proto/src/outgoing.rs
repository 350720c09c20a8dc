//! The sending side of one message: what may go next. Linux's counterpart is `homa_outgoing.c`.

use std::ops::Range;

use homafab_base::Level;

use crate::collections::Runs;

/// The next packet of a message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub range: Range<u32>,
    /// `None` for unscheduled bytes, whose level comes from the receiver's cutoffs.
    pub level: Option<Level>,
    /// The DATA header's field of that name: how much of the message comes without further grants.
    pub incoming: u32,
    pub retransmit: bool,
}

pub(crate) struct Outgoing<B> {
    pub body: B,
    pub length: u32,
    /// Orders messages by when they were handed over.
    pub age: u64,
    /// The rank under which the pacer has it.
    pub paced_rank: Option<u32>,
    /// How many START_MSGs have gone since the receiver last answered one.
    pub announcements: u8,
    unscheduled: u32,
    payload_size: u32,
    /// Whether some packets have gone at a larger size, so that their boundaries no longer follow from `payload_size`.
    has_shrunk: bool,
    /// The first byte that has not been sent.
    sent: u32,
    granted: u32,
    scheduled_level: Level,
    /// The bytes that wait to be sent again. They are whole packets, unless those have shrunk.
    resend: Runs,
    resend_bytes: u32,
    resend_level: Level,
}

impl<B> Outgoing<B> {
    pub(crate) fn new(body: B, length: u32, unscheduled: u32, payload_size: u32, age: u64) -> Self {
        let unscheduled = unscheduled.min(length);
        Self {
            body,
            length,
            age,
            paced_rank: None,
            announcements: 0,
            unscheduled,
            payload_size,
            has_shrunk: false,
            sent: 0,
            granted: unscheduled,
            scheduled_level: Level::LOWEST,
            resend: Runs::default(),
            resend_bytes: 0,
            resend_level: Level::LOWEST,
        }
    }

    /// Its SRPT rank, which is the count of bytes that wait to be sent, or sent again. `None` while no packet may go.
    pub(crate) fn rank(&self) -> Option<u32> {
        (self.sent < self.granted || !self.resend.is_empty()).then_some(self.length - self.sent + self.resend_bytes)
    }

    /// Whether the message opened with START_MSG, and nothing has been granted.
    pub(crate) fn is_unopened(&self) -> bool {
        self.granted == 0
    }

    /// Lets an unopened message send this many bytes without a grant after all.
    pub(crate) fn open_with_prefix(&mut self, unscheduled: u32) {
        self.unscheduled = unscheduled.min(self.length);
        self.granted = self.unscheduled;
    }

    /// Whether every byte has been sent, and none waits to be sent again.
    pub(crate) fn is_sent(&self) -> bool {
        self.sent == self.length && self.resend.is_empty()
    }

    pub(crate) fn needs_no_grant(&self) -> bool {
        self.unscheduled == self.length
    }

    /// As in Linux, the level counts even when the offset is stale.
    pub(crate) fn grant(&mut self, offset: u32, level: Level) {
        self.granted = self.granted.max(offset.min(self.length));
        self.scheduled_level = level;
    }

    /// Whether a byte waits to be sent again.
    pub(crate) fn will_resend(&self, offset: u32) -> bool {
        self.resend.contains(offset)
    }

    /// Queues the packets that were sent and touch a range, and says whether there are any.
    ///
    /// A range that ends past the grant stands in for a GRANT that was lost. `None` has no end.
    pub(crate) fn resend(&mut self, start: u32, end: Option<u32>, level: Level) -> bool {
        self.granted = self.granted.max(end.unwrap_or(0).min(self.length));
        let end = end.unwrap_or(self.sent).min(self.sent);
        if start < end && !self.resend.is_full() {
            // Only the receiver knows where packets of two sizes have left its holes, and it asks for exactly those.
            let packets =
                if self.has_shrunk { start..end } else { self.packet_at(start).start..self.packet_at(end - 1).end };
            self.resend_bytes += packets.end - packets.start - self.resend.count_within(packets.clone());
            self.resend.insert(packets);
            self.resend_level = level;
        }
        start < end
    }

    /// Begins again, for a receiver that has none of the message.
    ///
    /// Linux resends all that it had sent, unscheduled. That could be 64 MiB here, so the rest
    /// waits for new grants.
    pub(crate) fn restart(&mut self, level: Level) {
        (self.resend, self.resend_bytes) = (Runs::default(), 0);
        (self.sent, self.granted) = (self.sent.min(self.unscheduled), self.unscheduled);
        self.resend(0, None, level);
    }

    #[inline]
    pub(crate) fn next_segment(&mut self) -> Option<Segment> {
        if let Some(asked) = self.resend.first() {
            let range = asked.start..self.packet_from(asked.start).end.min(asked.end);
            self.resend.remove(range.clone());
            self.resend_bytes -= range.end - range.start;
            return Some(Segment { range, level: Some(self.resend_level), incoming: asked.end, retransmit: true });
        }
        // A packet may leave once its first byte is granted.
        (self.sent < self.granted).then(|| {
            let range = self.packet_from(self.sent);
            self.sent = range.end;
            let level = (range.start >= self.unscheduled).then_some(self.scheduled_level);
            Segment { range, level, incoming: self.unscheduled, retransmit: false }
        })
    }

    /// The packet after the last new one, if it is granted and has the same level.
    #[inline]
    pub(crate) fn next_of_run(&mut self) -> Option<Range<u32>> {
        (self.sent < self.granted && self.sent != self.unscheduled).then(|| {
            let range = self.packet_from(self.sent);
            self.sent = range.end;
            range
        })
    }

    /// Goes on in shorter packets. If only unscheduled bytes have gone, they were too long to arrive, and go again.
    pub(crate) fn shrink_packets(&mut self, payload_size: u32) {
        if payload_size < self.payload_size.min(self.length) {
            self.payload_size = payload_size;
            self.has_shrunk |= self.sent > 0;
            if self.sent <= self.unscheduled {
                (self.sent, self.resend, self.resend_bytes) = (0, Runs::default(), 0);
            }
        }
    }

    /// The packet that holds a byte. Boundaries never move: Linux discards a packet that overlaps
    /// in part what it has. One boundary is at the end of the unscheduled bytes.
    fn packet_at(&self, offset: u32) -> Range<u32> {
        let part_start = if offset < self.unscheduled { 0 } else { self.unscheduled };
        self.packet_from(offset - (offset - part_start) % self.payload_size)
    }

    /// The packet that starts at a boundary.
    fn packet_from(&self, start: u32) -> Range<u32> {
        let part_end = if start < self.unscheduled { self.unscheduled } else { self.length };
        start..part_end.min(start + self.payload_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(message: &mut Outgoing<()>) -> Vec<(Range<u32>, Option<u8>, bool)> {
        let segments = std::iter::from_fn(|| message.next_segment());
        segments.map(|segment| (segment.range, segment.level.map(Level::get), segment.retransmit)).collect()
    }

    #[test]
    fn unscheduled_bytes_end_on_a_boundary_and_the_rest_wait_for_grants() {
        let mut message = Outgoing::new((), 500, 150, 100, 0);
        assert_eq!(drain(&mut message), [(0..100, None, false), (100..150, None, false)]);
        assert_eq!(message.rank(), None);
        message.grant(251, Level::saturating(2));
        assert_eq!(drain(&mut message), [(150..250, Some(2), false), (250..350, Some(2), false)]);
    }

    #[test]
    fn after_shrinking_a_resend_fills_exactly_the_hole() {
        let mut message = Outgoing::new((), 400, 100, 100, 0);
        message.grant(300, Level::LOWEST);
        drain(&mut message);
        message.shrink_packets(70);
        message.grant(400, Level::LOWEST);
        assert!(message.resend(200, Some(300), Level::LOWEST));
        let ranges: Vec<_> = drain(&mut message).into_iter().map(|(range, ..)| range).collect();
        assert_eq!(ranges, [200..270, 270..300, 300..370, 370..400]);
    }

    #[test]
    fn a_resend_keeps_the_boundaries_and_repairs_a_lost_grant() {
        let mut message = Outgoing::new((), 500, 150, 100, 0);
        drain(&mut message);
        assert!(message.resend(120, Some(200), Level::HIGHEST));
        assert_eq!(drain(&mut message), [(100..150, Some(7), true), (150..250, Some(0), false)]);
        assert!(!message.resend(250, None, Level::HIGHEST));
        assert_eq!(message.rank(), None);
    }
}
