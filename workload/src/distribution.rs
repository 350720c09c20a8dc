//! Distributions of message sizes.

/// Messages of one size, or spread evenly over sizes above `low` and up to `high`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Segment {
    /// In bytes. Equal to `high` for a single size.
    pub low: f64,
    /// In bytes.
    pub high: f64,
    /// How many messages, on any scale.
    pub weight: f64,
}

impl Segment {
    /// Messages of exactly this size.
    pub fn at(size: f64, weight: f64) -> Self {
        Self { low: size, high: size, weight }
    }

    /// The part of the segment with sizes up to `limit`.
    fn up_to(self, limit: f64) -> Self {
        if self.high <= limit {
            self
        } else if self.low >= limit {
            Self { weight: 0.0, ..self }
        } else {
            Self { high: limit, weight: self.weight * (limit - self.low) / (self.high - self.low), ..self }
        }
    }

    /// Its bytes, counting at most `cap` of each message.
    fn bytes(self, cap: f64) -> f64 {
        let uncapped = self.up_to(cap);
        let capped_weight = self.weight - uncapped.weight;
        uncapped.weight * (uncapped.low + uncapped.high) / 2.0
            + if capped_weight > 0.0 { capped_weight * cap } else { 0.0 }
    }
}

/// How likely each message size is.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Distribution {
    /// In rising order, with weights that sum to one.
    segments: Vec<Segment>,
    /// The sum of the weights up to and including each segment.
    cumulative: Vec<f64>,
}

impl Distribution {
    /// Every message has this size.
    pub fn fixed(bytes: u64) -> Self {
        Self { segments: vec![Segment::at(bytes.max(1) as f64, 1.0)], cumulative: vec![1.0] }
    }

    /// The segments may overlap. `None` if they hold no bytes, or a size or a weight makes no sense.
    pub fn new(segments: impl IntoIterator<Item = Segment>) -> Option<Self> {
        let mut segments: Vec<_> = segments.into_iter().filter(|segment| segment.weight != 0.0).collect();
        let total: f64 = segments.iter().map(|segment| segment.weight).sum();
        let is_sane = |s: &Segment| s.weight > 0.0 && 0.0 <= s.low && s.low <= s.high && s.high.is_finite();
        if !total.is_finite() || !segments.iter().all(is_sane) || !segments.iter().any(|segment| segment.high > 0.0) {
            return None;
        }
        segments.sort_by(|a, b| a.high.total_cmp(&b.high).then(a.low.total_cmp(&b.low)));
        segments.iter_mut().for_each(|segment| segment.weight /= total);
        let cumulative = segments.iter().scan(0.0, |sum, segment| {
            *sum += segment.weight;
            Some(*sum)
        });
        Some(Self { cumulative: cumulative.collect(), segments })
    }

    /// Several distributions, each with its share of the messages on any scale.
    pub fn mixture<'a>(parts: impl IntoIterator<Item = (&'a Self, f64)>) -> Option<Self> {
        let scaled = |(part, share): (&'a Self, f64)| {
            part.segments.iter().map(move |s| Segment { weight: s.weight * share, ..*s })
        };
        Self::new(parts.into_iter().flat_map(scaled))
    }

    /// The sizes of the parts, when each message is cut into that many.
    pub fn divided(&self, parts: u16) -> Self {
        let cut = |size: f64| (size / f64::from(parts.max(1))).ceil();
        let segments = self.segments.iter().map(|s| Segment { low: cut(s.low), high: cut(s.high), ..*s });
        Self { segments: segments.collect(), cumulative: self.cumulative.clone() }
    }

    /// The same, but that each message above `limit` has that size.
    pub fn capped(&self, limit: u64) -> Self {
        if self.max() <= limit {
            return self.clone();
        }
        let limit = limit as f64;
        let below = self.segments.iter().map(|segment| segment.up_to(limit));
        let above = Segment::at(limit, (1.0 - self.share_up_to(limit)).max(0.0));
        Self::new(below.chain([above])).unwrap_or_else(|| Self::fixed(limit as u64))
    }

    /// Whether every message has one size.
    pub fn is_fixed(&self) -> bool {
        matches!(self.segments[..], [only] if only.low == only.high)
    }

    /// The mean size in bytes.
    pub fn mean(&self) -> f64 {
        self.bytes_up_to(f64::INFINITY, f64::INFINITY)
    }

    /// The largest size.
    pub fn max(&self) -> u64 {
        self.segments.last().map_or(1, |last| last.high.ceil() as u64)
    }

    /// The size that a uniform draw from 0 to 1 stands for. It is at least one byte.
    pub fn sample(&self, draw: f64) -> u64 {
        let index = self.cumulative.partition_point(|sum| *sum < draw).min(self.segments.len() - 1);
        let Segment { low, high, weight } = self.segments[index];
        let within = (1.0 - (self.cumulative[index] - draw) / weight).clamp(0.0, 1.0);
        ((low + within * (high - low)).ceil() as u64).max(1)
    }

    /// The mean of `of` over the sizes. Segments that are spread out are sampled at 64 points.
    pub fn expectation(&self, of: impl Fn(u64) -> f64) -> f64 {
        let mean_over = |&Segment { low, high, weight }: &Segment| {
            let points = if low == high { 1 } else { 64 };
            let size = |point: u32| (low + (high - low) * (f64::from(point) + 0.5) / f64::from(points)).ceil() as u64;
            weight * (0..points).map(|point| of(size(point).max(1))).sum::<f64>() / f64::from(points)
        };
        self.segments.iter().map(mean_over).sum()
    }

    /// The share of messages with at most `limit` bytes.
    pub fn share_up_to(&self, limit: f64) -> f64 {
        self.segments.iter().map(|segment| segment.up_to(limit).weight).sum()
    }

    /// What messages of at most `limit` bytes add to the mean, counting at most `cap` bytes of each.
    pub fn bytes_up_to(&self, limit: f64, cap: f64) -> f64 {
        self.segments.iter().map(|segment| segment.up_to(limit).bytes(cap)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_segment_is_uniform() {
        let sizes =
            Distribution::new([Segment::at(10.0, 1.0), Segment { low: 100.0, high: 300.0, weight: 1.0 }]).unwrap();
        assert_eq!((sizes.mean(), sizes.max(), sizes.share_up_to(200.0)), (105.0, 300, 0.75));
        assert_eq!([0.0, 0.5, 0.75, 1.0].map(|draw| sizes.sample(draw)), [10, 10, 200, 300]);
        assert_eq!(sizes.bytes_up_to(f64::INFINITY, 200.0), 0.5 * 10.0 + 0.25 * 150.0 + 0.25 * 200.0);
        assert_eq!(sizes.capped(200).mean(), sizes.bytes_up_to(f64::INFINITY, 200.0));
    }

    #[test]
    fn nonsense_is_no_distribution() {
        for segment in
            [Segment::at(0.0, 1.0), Segment::at(-1.0, 1.0), Segment::at(f64::NAN, 1.0), Segment::at(1.0, -1.0)]
        {
            assert_eq!(Distribution::new([segment]), None);
        }
    }
}
