//! P4Runtime's byte strings as people read them: numbers, addresses and strings.
//!
//! Nothing is checked here. A switch's entries are shown as they are, however wide or odd.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use homafab_base::MacAddr;
use homafab_p4runtime::proto::v1::field_match::FieldMatchType;
use homafab_p4runtime::proto::v1::{P4Data, P4Header, p4_data};
use serde::Serialize;

/// The widest field whose every value a JSON number holds exactly.
const MAX_NUMBER_WIDTH: i32 = 53;

/// In JSON, a number or a string. Which it is depends on the field and never on the value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(crate) enum Value {
    Number(u64),
    Ipv4(Ipv4Addr),
    Ipv6(Ipv6Addr),
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Ipv4(address) => address.fmt(f),
            Self::Ipv6(address) => address.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Decimal,
    Hexadecimal,
    Ipv4,
    Ipv6,
    Mac,
    String,
}

/// Whether a name such as `hdr.ipv4.dstAddr` or `next_hop_ip` suggests an address.
fn names_address(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let ends = ["addr", "address", "ip", "ipv4", "ipv6", "mac", "dst", "src"];
    let last = last.trim_end_matches(['0', '1', '2', '3', '_']);
    ends.iter().any(|end| last.ends_with(end)) && !last.ends_with("skip")
}

impl Style {
    /// By the field's `@format` annotation. P4Info keeps no typedefs, so without one its width and name must tell.
    pub(super) fn of(name: &str, width: i32, annotations: &[String]) -> Self {
        let says = |format: &str| annotations.iter().any(|text| text.starts_with("@format") && text.contains(format));
        match width {
            // A type that is translated to a string has no width.
            0 => Self::String,
            32 if says("IPV4_ADDRESS") || names_address(name) => Self::Ipv4,
            48 if says("MAC_ADDRESS") || names_address(name) => Self::Mac,
            128 if says("IPV6_ADDRESS") || names_address(name) => Self::Ipv6,
            ..=MAX_NUMBER_WIDTH => Self::Decimal,
            _ => Self::Hexadecimal,
        }
    }

    pub(super) fn show(self, bytes: &[u8]) -> Value {
        let digits = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
        let shown = match self {
            Self::Decimal => padded(digits).map(u64::from_be_bytes).map(Value::Number),
            Self::Ipv4 => padded::<4>(digits).map(|octets| Value::Ipv4(octets.into())),
            Self::Ipv6 => padded::<16>(digits).map(|octets| Value::Ipv6(octets.into())),
            Self::Mac => padded::<6>(digits).map(|octets| Value::Text(MacAddr::from(octets).to_string())),
            Self::String => str::from_utf8(bytes).ok().map(|text| Value::Text(text.into())),
            Self::Hexadecimal => None,
        };
        shown.unwrap_or_else(|| {
            let hex: String = digits.iter().map(|byte| format!("{byte:02x}")).collect();
            Value::Text(format!("0x{:0>1}", hex.trim_start_matches('0')))
        })
    }
}

fn padded<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let mut whole = [0; N];
    whole[N.checked_sub(digits.len())?..].copy_from_slice(digits);
    Some(whole)
}

/// How one field of a key is matched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(crate) enum Match {
    Exact {
        value: Value,
    },
    Prefix {
        value: Value,
        prefix_len: i32,
    },
    Ternary {
        value: Value,
        mask: Value,
    },
    Range {
        low: Value,
        high: Value,
    },
    /// A match kind that the architecture has added.
    Other {
        type_url: String,
        value: Value,
    },
}

impl Match {
    pub(super) fn new(given: &FieldMatchType, style: Style) -> Self {
        match given {
            FieldMatchType::Exact(it) => Self::Exact { value: style.show(&it.value) },
            FieldMatchType::Optional(it) => Self::Exact { value: style.show(&it.value) },
            FieldMatchType::Lpm(it) => Self::Prefix { value: style.show(&it.value), prefix_len: it.prefix_len },
            FieldMatchType::Ternary(it) => Self::Ternary { value: style.show(&it.value), mask: style.show(&it.mask) },
            FieldMatchType::Range(it) => Self::Range { low: style.show(&it.low), high: style.show(&it.high) },
            FieldMatchType::Other(it) => {
                Self::Other { type_url: it.type_url.clone(), value: Style::Hexadecimal.show(&it.value) }
            }
        }
    }
}

/// As P4 writes a key set.
impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact { value } => write!(f, "{value}"),
            Self::Prefix { value, prefix_len } => write!(f, "{value}/{prefix_len}"),
            Self::Ternary { value: Value::Number(value), mask: Value::Number(mask) } => {
                write!(f, "{value:#x}&&&{mask:#x}")
            }
            Self::Ternary { value, mask } => write!(f, "{value}&&&{mask}"),
            Self::Range { low, high } => write!(f, "{low}..{high}"),
            Self::Other { type_url, value } => write!(f, "{type_url}({value})"),
        }
    }
}

/// The scalars in a register's cell, in order. A `bit<N>` has one, and a struct has one for each member.
pub(super) fn scalars(data: &P4Data) -> Vec<Value> {
    use p4_data::Data;
    let number = |bytes: &Vec<u8>| Style::Decimal.show(bytes);
    let fields = |header: &P4Header| header.bitstrings.iter().map(number).collect::<Vec<_>>();
    match &data.data {
        Some(Data::Bitstring(bytes) | Data::EnumValue(bytes)) => vec![number(bytes)],
        Some(Data::Varbit(varbit)) => vec![number(&varbit.bitstring)],
        Some(Data::Bool(flag)) => vec![Value::Number((*flag).into())],
        Some(Data::Enum(name) | Data::Error(name)) => vec![Value::Text(name.clone())],
        Some(Data::Tuple(parts) | Data::Struct(parts)) => parts.members.iter().flat_map(scalars).collect(),
        Some(Data::Header(header)) => fields(header),
        Some(Data::HeaderStack(stack)) => stack.entries.iter().flat_map(fields).collect(),
        Some(Data::HeaderUnion(union)) => union.valid_header.iter().flat_map(fields).collect(),
        Some(Data::HeaderUnionStack(stack)) => {
            stack.entries.iter().flat_map(|union| &union.valid_header).flat_map(fields).collect()
        }
        None => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_shown_by_its_width_and_name() {
        for (name, width, bytes, expected) in [
            ("hdr.ipv4.dstAddr", 32, &[10, 0, 1, 2][..], "10.0.1.2"),
            ("next_hop_ip", 32, &[1], "0.0.0.1"),
            ("hdr.ipv4.totalLen", 32, &[0, 0, 1, 0], "256"),
            ("dst_id", 32, &[7], "7"),
            ("dmac", 48, &[8, 0, 0, 0, 1, 0x11], "08:00:00:00:01:11"),
            ("timestamp", 48, &[1, 0], "256"),
            ("dst", 128, &[1], "::1"),
            ("cookie", 64, &[0], "0x0"),
            ("digest", 256, &[1; 20], "0x101010101010101010101010101010101010101"),
            ("port", 0, b"Ethernet4", "Ethernet4"),
            // More bytes than the field has room for.
            ("src", 32, &[1, 0, 0, 0, 0], "0x100000000"),
        ] {
            assert_eq!(Style::of(name, width, &[]).show(bytes).to_string(), expected, "{name}");
        }
        assert_eq!(Style::of("gateway", 32, &["@format(IPV4_ADDRESS)".into()]), Style::Ipv4);
    }
}
