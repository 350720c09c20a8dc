//! The frame's parser.

use bytes::Bytes;
use homafab_grpc::wire::{Error, Frame, Head, Kind, MAX_METADATA, Start, fields_len};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn fields(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn parse(kind: u8, flags: u8, rest: &[u8]) -> Result<Frame, Error> {
    Frame::parse([&[kind, flags, 0, 0, 0, 0, 0, 0, 1, 2], rest].concat().into())
}

#[test]
fn a_frame_has_these_bytes() {
    let head = Head { start: Start::Path("/a/B".parse().unwrap()), headers: fields(&[("te", "x")]) };
    let frame =
        Frame { head: Some(head), trailers: Some(fields(&[])), data: "body".into(), ..Frame::bare(Kind::Open, 0x102) };
    let bytes = b"\x01\x03\0\0\0\0\0\0\x01\x02\0\x04/a/B\0\x01\0\x02te\0\x01x\0\0body";
    assert_eq!(frame.emit(0).unwrap(), bytes);
    assert_eq!(Frame::parse(Bytes::from_static(bytes)), Ok(frame));
}

#[test]
fn errors_name_their_cause() {
    assert_eq!(Frame::parse(Bytes::from_static(&[1; 9])), Err(Error::Truncated("prefix")));
    assert_eq!(parse(0, 0, b""), Err(Error::Kind(0)));
    assert_eq!(parse(1, 2, b"\0\0"), Err(Error::Flags(Kind::Open, 2)));
    assert_eq!(parse(2, 1, b""), Err(Error::Flags(Kind::Push, 1)));
    assert_eq!(parse(6, 4, b""), Err(Error::Flags(Kind::Reply, 4)));
    assert_eq!(parse(3, 0, b"x"), Err(Error::Data(Kind::Pull)));
    assert_eq!(parse(1, 1, b"\0\x09/a"), Err(Error::Truncated("head")));
    assert_eq!(parse(1, 1, b"\0\x01a\0\0"), Err(Error::Invalid("path")));
    assert_eq!(parse(6, 1, b"\0\x02/a\0\0"), Err(Error::Invalid("HTTP status")));
    assert_eq!(parse(6, 2, b"\xff\xff"), Err(Error::Truncated("trailers")));
    assert_eq!(parse(6, 2, b"\0\x01\0\x01 \0\0"), Err(Error::Invalid("metadata name")));
    assert_eq!(parse(6, 2, b"\0\x01\0\x01a\0\x01\n"), Err(Error::Invalid("metadata value")));
    assert_eq!(
        parse(6, 2, b"\0\x01\0\x17grpc-status-details-bin\0\x01!"),
        Err(Error::Invalid("grpc-status-details-bin"))
    );
}

#[test]
fn metadata_may_reach_its_limit_and_no_more() {
    let frame = |length| Frame { trailers: Some(fields(&[("a", &"x".repeat(length))])), ..Frame::bare(Kind::Reply, 1) };
    let longest = MAX_METADATA - fields_len(&fields(&[("a", "")]));
    let mut bytes = frame(longest).emit(0).unwrap();
    assert_eq!(Frame::parse(bytes.clone().into()), Ok(frame(longest)));
    assert_eq!(frame(longest + 1).emit(0), Err(Error::MetadataTooLong));

    bytes[15..17].copy_from_slice(&(longest as u16 + 1).to_be_bytes());
    bytes.push(b'x');
    assert_eq!(Frame::parse(bytes.into()), Err(Error::MetadataTooLong));
    let most_fields = [&[0xff, 0xff][..], &b"\0\x01a\0\0".repeat(0xffff)].concat();
    assert_eq!(parse(6, 2, &most_fields), Err(Error::MetadataTooLong));
}

fn any_fields() -> impl Strategy<Value = HeaderMap> {
    let name = "[a-c]{1,2}(-bin)?".prop_map(|name| name.parse::<HeaderName>().unwrap());
    let value = vec(prop_oneof![32..127u8, 128..=255u8], 0..20).prop_map(|bytes| HeaderValue::try_from(bytes).unwrap());
    vec((name, value), 0..6).prop_map(HeaderMap::from_iter)
}

fn any_frame() -> impl Strategy<Value = Frame> {
    let start = prop_oneof![
        "/[a-zA-Z./]{0,20}".prop_map(|path| (Kind::Open, Some(Start::Path(path.parse().unwrap())))),
        (100..600u16).prop_map(|code| (Kind::Reply, Some(Start::Status(StatusCode::from_u16(code).unwrap())))),
        Just((Kind::Reply, None)),
        Just((Kind::Push, None)),
    ];
    (start, any::<u64>(), any_fields(), proptest::option::of(any_fields()), vec(any::<u8>(), 0..40)).prop_map(
        |((kind, start), stream, headers, trailers, data)| Frame {
            kind,
            stream,
            head: start.map(|start| Head { start, headers }),
            trailers,
            data: data.into(),
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1_000, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_is_read(frame in any_frame()) {
        prop_assert_eq!(Frame::parse(frame.emit(0).unwrap().into()), Ok(frame));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_can_be_written_again(
        frame in any_frame(),
        changes in vec(any::<(prop::sample::Index, u8)>(), 0..4),
        cut in proptest::option::of(any::<prop::sample::Index>()),
    ) {
        let mut bytes = frame.emit(0).unwrap();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        if let Ok(frame) = Frame::parse(bytes.into()) {
            prop_assert_eq!(Frame::parse(frame.emit(0).unwrap().into()), Ok(frame));
        }
    }
}
