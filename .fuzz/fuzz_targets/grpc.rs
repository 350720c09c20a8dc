//! Arbitrary bytes as a frame of gRPC over Homa, and as the status that tonic then reads from it.

#![no_main]

use bytes::Bytes;
use homafab_grpc::wire::{Frame, Head, MAX_METADATA, PREFIX, fields_len};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(frame) = Frame::parse(Bytes::copy_from_slice(input)) else { return };
    let lengths = [frame.head.as_ref().map_or(0, Head::encoded_len), frame.trailers.as_ref().map_or(0, fields_len)];
    assert!(lengths.iter().all(|length| *length <= MAX_METADATA));
    for fields in frame.head.iter().map(|head| &head.headers).chain(&frame.trailers) {
        tonic::Status::from_header_map(fields);
    }
    let emitted = frame.emit(0).unwrap();
    assert_eq!(emitted.len(), PREFIX + lengths[0] + lengths[1] + frame.data.len());
    assert_eq!(Frame::parse(emitted.into()), Ok(frame));
});
