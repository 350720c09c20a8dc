//! Integers as P4Runtime's byte strings (specification, section 8.4).

use tonic::Status;

/// The widest value that is supported.
pub const MAX_WIDTH: u32 = 128;

/// A value with its low `width` bits set.
pub const fn mask(width: u32) -> u128 {
    if width >= MAX_WIDTH { u128::MAX } else { (1 << width) - 1 }
}

/// The canonical form: big-endian, with no leading zero byte, and at least one byte.
pub fn encode(value: u128) -> Vec<u8> {
    value.to_be_bytes()[(value.leading_zeros() as usize / 8).min(15)..].to_vec()
}

/// Reads a byte string, padded or not, for the field called `name`.
pub fn decode(bytes: &[u8], width: u32, name: &str) -> Result<u128, Status> {
    if bytes.is_empty() {
        return Err(Status::invalid_argument(format!("{name} is an empty byte string")));
    }
    let value = bytes.iter().try_fold(0u128, |value, byte| Some(value.checked_mul(256)? | u128::from(*byte)));
    value
        .filter(|value| *value <= mask(width))
        .ok_or_else(|| Status::invalid_argument(format!("{name} does not fit in {width} bits")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_form_is_shortest_but_never_empty() {
        assert_eq!([encode(0), encode(255), encode(256)], [vec![0], vec![255], vec![1, 0]]);
    }

    #[test]
    fn padding_is_accepted_and_excess_bits_are_not() {
        assert_eq!(decode(&[0, 0, 0, 7], 3, "level").unwrap(), 7);
        assert!(decode(&[8], 3, "level").unwrap_err().message().contains("level does not fit in 3 bits"));
        assert!(decode(&[1; 17], 128, "dst").is_err());
        assert!(decode(&[], 8, "dst").is_err());
    }
}
