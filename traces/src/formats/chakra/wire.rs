//! The parts of Chakra's `et_def.proto` that a replay needs. A file is one `GlobalMetadata` and then `Node`s, each after
//! its length as a varint.

use std::io::{self, BufRead, Read};

use prost::Message;

/// The longest record, in bytes.
const MAX_RECORD: u64 = 16 << 20;

pub(super) const COMPUTE: i32 = 4;
pub(super) const SEND: i32 = 5;
pub(super) const RECEIVE: i32 = 6;
pub(super) const COLLECTIVE: i32 = 7;

#[derive(Message)]
pub(super) struct Node {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int32, tag = "3")]
    pub kind: i32,
    #[prost(uint64, repeated, tag = "5")]
    pub data_deps: Vec<u64>,
    #[prost(uint64, tag = "7")]
    pub duration_micros: u64,
    #[prost(message, repeated, tag = "10")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(bytes = "vec", tag = "1")]
    name: Vec<u8>,
    #[prost(oneof = "Value", tags = "7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29")]
    value: Option<Value>,
}

/// Writers differ in the type that they give a number.
#[derive(prost::Oneof)]
enum Value {
    #[prost(int32, tag = "7")]
    Int32(i32),
    #[prost(int64, tag = "9")]
    Int64(i64),
    #[prost(uint32, tag = "11")]
    Uint32(u32),
    #[prost(uint64, tag = "13")]
    Uint64(u64),
    #[prost(sint32, tag = "15")]
    Sint32(i32),
    #[prost(sint64, tag = "17")]
    Sint64(i64),
    #[prost(fixed32, tag = "19")]
    Fixed32(u32),
    #[prost(fixed64, tag = "21")]
    Fixed64(u64),
    #[prost(sfixed32, tag = "23")]
    Sfixed32(i32),
    #[prost(sfixed64, tag = "25")]
    Sfixed64(i64),
    #[prost(bool, tag = "27")]
    Bool(bool),
    #[prost(string, tag = "29")]
    String(String),
}

impl Node {
    fn attribute(&self, name: &str) -> Option<&Value> {
        self.attributes.iter().find(|attribute| attribute.name == name.as_bytes())?.value.as_ref()
    }

    pub(super) fn number(&self, name: &str) -> Option<i128> {
        Some(match *self.attribute(name)? {
            Value::Int32(number) | Value::Sint32(number) | Value::Sfixed32(number) => number.into(),
            Value::Int64(number) | Value::Sint64(number) | Value::Sfixed64(number) => number.into(),
            Value::Uint32(number) | Value::Fixed32(number) => number.into(),
            Value::Uint64(number) | Value::Fixed64(number) => number.into(),
            Value::Bool(truth) => truth.into(),
            Value::String(ref text) => text.parse().ok()?,
        })
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        match self.attribute(name)? {
            Value::String(text) => Some(text.clone()),
            _ => Some(self.number(name)?.to_string()),
        }
    }
}

/// The bytes of the next record, or `None` at the end of the file.
pub(super) fn record(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut prefix = Vec::new();
    for byte in input.by_ref().bytes().take(10) {
        prefix.push(byte?);
        if prefix.last() < Some(&0x80) {
            break;
        }
    }
    if prefix.is_empty() {
        return Ok(None);
    }
    let length = prost::decode_length_delimiter(&prefix[..])? as u64;
    if length > MAX_RECORD {
        return Err(io::Error::other("it is longer than the limit of 16 MiB"));
    }
    let mut bytes = Vec::new();
    if input.take(length).read_to_end(&mut bytes)? < length as usize {
        return Err(io::Error::other("the file ends in the middle of it"));
    }
    Ok(Some(bytes))
}
