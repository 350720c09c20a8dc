//! The `grpc-timeout` header: up to eight digits and a unit, such as `250m` for 250 ms.

use std::time::Duration;

use http::HeaderMap;
use tonic::Status;

pub(crate) fn from_headers(headers: &HeaderMap) -> Result<Option<Duration>, Status> {
    let Some(value) = headers.get("grpc-timeout") else { return Ok(None) };
    let invalid = || Status::invalid_argument(format!("grpc-timeout is {value:?}, and not up to 8 digits and a unit"));
    parse(value.as_bytes()).map(Some).ok_or_else(invalid)
}

fn parse(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    if !(1..=8).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count = digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    match unit {
        b'H' => Some(Duration::from_secs(count * 3_600)),
        b'M' => Some(Duration::from_secs(count * 60)),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_unit() {
        let nanoseconds = [("H", 3_600e9), ("M", 60e9), ("S", 1e9), ("m", 1e6), ("u", 1e3), ("n", 1.0)];
        for (unit, nanoseconds) in nanoseconds {
            assert_eq!(parse(format!("25{unit}").as_bytes()), Some(Duration::from_nanos(25 * nanoseconds as u64)));
        }
        assert_eq!(parse(b"99999999H"), Some(Duration::from_secs(359_999_996_400)));
    }

    #[test]
    fn refuses_anything_else() {
        for text in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789n", "5 S"] {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
