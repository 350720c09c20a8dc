//! Quantities as users write them: `100Mbit`, `256KiB`, `1.5us`.
//!
//! Case and a space before the unit do not matter. Printing is exact and reads back unchanged.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A quantity that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a {what}: {fix}")]
pub struct UnitError {
    text: String,
    what: &'static str,
    fix: String,
}

/// One kind of quantity and the units that it is written in.
struct Scale {
    what: &'static str,
    example: &'static str,
    /// The units that are printed, largest first.
    units: &'static [(&'static str, u64)],
    /// Other spellings, as a suffix and what replaces it.
    spellings: &'static [(&'static str, &'static str)],
    /// Whether a bare number is in the smallest unit, or is ambiguous.
    bare_number: bool,
}

const SIZES: Scale = Scale {
    what: "size",
    example: "500KB",
    units: &[
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("KB", 1_000),
        ("B", 1),
    ],
    spellings: &[("bytes", "b"), ("byte", "b")],
    bare_number: true,
};

const RATES: Scale = Scale {
    what: "bit rate",
    example: "100Mbit",
    units: &[("Tbit", 1_000_000_000_000), ("Gbit", 1_000_000_000), ("Mbit", 1_000_000), ("Kbit", 1_000), ("bit", 1)],
    spellings: &[("bit/s", "bit"), ("bits/s", "bit"), ("bps", "bit")],
    bare_number: false,
};

const DURATIONS: Scale = Scale {
    what: "duration",
    example: "250ms",
    units: &[("min", 60_000_000_000), ("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000), ("ns", 1)],
    spellings: &[("µs", "us"), ("μs", "us"), ("seconds", "s"), ("sec", "s")],
    bare_number: false,
};

impl Scale {
    fn error(&self, text: &str, fix: impl Into<String>) -> UnitError {
        UnitError { text: text.chars().take(40).collect(), what: self.what, fix: fix.into() }
    }

    fn parse(&self, text: &str) -> Result<u64, UnitError> {
        let trimmed = text.trim();
        let digits = trimmed.find(|c: char| !c.is_ascii_digit() && !"._".contains(c));
        let (number, unit) = trimmed.split_at(digits.unwrap_or(trimmed.len()));
        let mut unit = unit.trim().to_lowercase();
        for (spelling, usual) in self.spellings {
            if let Some(prefix) = unit.strip_suffix(spelling) {
                unit = format!("{prefix}{usual}");
            }
        }
        let number = number.replace('_', "").parse::<f64>().ok();
        let factor = match self.units.iter().find(|(name, _)| name.eq_ignore_ascii_case(&unit)) {
            Some((_, factor)) => Some(*factor),
            None => (unit.is_empty() && (self.bare_number || number == Some(0.0))).then_some(1),
        };
        let (Some(number), Some(factor)) = (number, factor) else {
            let names: Vec<_> = self.units.iter().rev().map(|(name, _)| *name).collect();
            let fix = format!("write a number and one of {}, as in {}", names.join(", "), self.example);
            return Err(self.error(text, fix));
        };
        let value = (number * factor as f64).round();
        // Past 2^53 a float no longer holds every integer.
        if value >= (1u64 << 53) as f64 {
            return Err(self.error(text, "it is too large"));
        }
        Ok(value as u64)
    }

    fn print(&self, value: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.units.iter().filter(|(_, factor)| value.is_multiple_of(*factor));
        let unit = if value == 0 { self.units.last() } else { exact.into_iter().next() };
        let (name, factor) = unit.unwrap_or(&("", 1));
        f.pad(&format!("{}{name}", value / factor))
    }
}

/// Lets serde read and write a type as its text form, taking bare numbers as text too.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// A number of bytes. `KB` is 1,000 and `KiB` is 1,024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        SIZES.parse(text).map(Self)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SIZES.print(self.0, f)
    }
}

/// Bits per second, never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BitRate(u64);

impl BitRate {
    /// That many bits per second, or one if it is zero.
    pub const fn from_bps(bps: u64) -> Self {
        Self(if bps == 0 { 1 } else { bps })
    }

    /// That many megabits per second.
    pub const fn from_mbps(mbps: u64) -> Self {
        Self::from_bps(mbps.saturating_mul(1_000_000))
    }

    /// Bits per second.
    pub const fn bps(self) -> u64 {
        self.0
    }

    /// How long `bytes` take at this rate.
    #[inline]
    pub fn time_for(self, bytes: u64) -> Duration {
        Duration::from_nanos((bytes as f64 * 8e9 / self.0 as f64).round() as u64)
    }

    /// How many bytes pass in `duration` at this rate.
    pub fn bytes_in(self, duration: Duration) -> u64 {
        (duration.as_secs_f64() * self.0 as f64 / 8.0).round() as u64
    }
}

impl FromStr for BitRate {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        // Case matters in this one spelling alone: MB/s and MBps count bytes.
        if text.contains("Bps") {
            return Err(RATES.error(text, "rates count bits, as in 100Mbit"));
        }
        match RATES.parse(&text.replace("b/s", "bit"))? {
            0 => Err(RATES.error(text, "it must be above zero")),
            bps => Ok(Self(bps)),
        }
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RATES.print(self.0, f)
    }
}

/// A [`Duration`] with a text form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        DURATIONS.parse(text).map(|nanos| Self(Duration::from_nanos(nanos)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        DURATIONS.print(u64::try_from(self.0.as_nanos()).unwrap_or(u64::MAX), f)
    }
}

serde_as_text!(ByteSize);
serde_as_text!(BitRate);
serde_as_text!(Span);

/// A switch port's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(pub u16);

impl Port {
    /// The highest port of a v1model switch, where 511 means "drop".
    pub const MAX: Self = Self(510);
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, bytes) in
            [("50", 50), ("50 bytes", 50), ("500kb", 500_000), ("256 KiB", 262_144), ("1.5MB", 1_500_000)]
        {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
        }
        for text in ["100Mbit", "100 mbit/s", "100Mbps", "100 Mb/s", "0.1Gbit"] {
            assert_eq!(text.parse(), Ok(BitRate::from_mbps(100)), "{text}");
        }
        for text in ["1.5us", "1.5 µs", "1500ns"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_nanos(1500))), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_and_names_the_units() {
        for text in ["100", "100M", "100MB/s", "100MBps", "0Mbit", "-1Mbit", "1,5Gbit", ""] {
            assert!(text.parse::<BitRate>().is_err(), "{text}");
        }
        let error = "5 parsecs".parse::<Span>().unwrap_err().to_string();
        assert!(error.contains("ns, us, ms, s, min"), "{error}");
        assert!("99999999999GiB".parse::<ByteSize>().unwrap_err().to_string().contains("too large"));
    }

    #[test]
    fn prints_the_largest_exact_unit() {
        let printed = [0, 1424, 500_000, 262_144].map(|n| ByteSize(n).to_string());
        assert_eq!(printed, ["0B", "1424B", "500KB", "256KiB"]);
    }
}
