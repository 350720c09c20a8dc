//! A request's deadline and a response's status. They ride in bytes of the common header that Linux never reads.
//!
//! If the top bit of byte 10 of a DATA header is set, its low five bits are the status, and bytes 14 and 15 the timeout.
//! The timeout is a small float: `low 11 bits << top 5 bits` microseconds, so 0x47A2 is 1,954 << 8, about half a second.

use std::time::Duration;

use serde::Serialize;
use serde::ser::SerializeStruct;

use crate::Code;

const IS_PRESENT: u8 = 0x80;
const CODE: u8 = 0x1F;
const MANTISSA_BITS: u32 = 11;
const MAX_MANTISSA: u16 = (1 << MANTISSA_BITS) - 1;

/// What a message says besides its bytes. A request with a label also shows that its client understands statuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// A [`Code`]'s number, or 0 for success.
    code: u8,
    /// As on the wire. 0 is no limit.
    timeout: [u8; 2],
}

impl Label {
    /// For a request whose client waits this long. It is rounded up by at most 0.1%, and over 50 days is no limit.
    pub fn request(timeout: Option<Duration>) -> Self {
        let encode = |timeout: Duration| {
            let micros = timeout.as_nanos().div_ceil(1_000).max(1);
            (0..32).find_map(|exponent: u16| {
                let mantissa = u16::try_from(micros.div_ceil(1 << exponent)).ok()?;
                (mantissa <= MAX_MANTISSA).then_some(exponent << MANTISSA_BITS | mantissa)
            })
        };
        Self { code: 0, timeout: timeout.and_then(encode).unwrap_or(0).to_be_bytes() }
    }

    /// For a response whose bytes are the text of an error.
    pub fn failure(code: Code) -> Self {
        Self { code: code as u8, timeout: [0; 2] }
    }

    /// Why the request failed, if it did.
    pub fn code(self) -> Option<Code> {
        (self.code != 0).then(|| Code::from_number(self.code).unwrap_or(Code::Unknown))
    }

    /// How long the client was going to wait, when it made the call.
    pub fn timeout(self) -> Option<Duration> {
        let bits = u16::from_be_bytes(self.timeout);
        (bits != 0).then(|| Duration::from_micros(u64::from(bits & MAX_MANTISSA) << (bits >> MANTISSA_BITS)))
    }

    #[inline]
    pub(super) fn parse(flags: u8, timeout: u16) -> Option<Self> {
        (flags & IS_PRESENT != 0).then_some(Self { code: flags & CODE, timeout: timeout.to_be_bytes() })
    }

    /// Byte 10, and bytes 14 and 15.
    #[inline]
    pub(super) fn to_fields(self) -> (u8, u16) {
        (IS_PRESENT | self.code, u16::from_be_bytes(self.timeout))
    }
}

impl Serialize for Label {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Label", 2)?;
        fields.serialize_field("status", &self.code)?;
        fields.serialize_field("timeout_us", &self.timeout().map(|timeout| timeout.as_micros() as u64))?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_never_shortened_and_grows_by_at_most_a_thousandth() {
        assert_eq!(Label::request(Some(Duration::from_millis(500))).to_fields(), (0x80, 0x47A2));
        for micros in (0..42).flat_map(|power| [(1 << power) - 1, 1 << power, 3 << power >> 1]).filter(|it| *it > 0) {
            let timeout = Duration::from_micros(micros);
            let sent = Label::request(Some(timeout)).timeout().unwrap();
            assert!((timeout..=timeout.mul_f64(1.001)).contains(&sent), "{timeout:?} became {sent:?}");
        }
        assert_eq!(Label::request(Some(Duration::ZERO)).timeout(), Some(Duration::from_micros(1)));
        assert_eq!(Label::request(Some(Duration::MAX)).timeout(), None);
    }
}
