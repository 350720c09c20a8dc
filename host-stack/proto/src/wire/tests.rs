use super::*;

fn packet(content: Content<'_>) -> Packet<'_> {
    Packet { src_port: 0x8001, dst_port: 4000, sender_id: 0x0102_0304_0506_0708, content }
}

fn emitted(packet: &Packet<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.emit(&mut bytes);
    bytes
}

fn data() -> Content<'static> {
    Content::Data(Data {
        message_length: 100_000,
        incoming: 40_000,
        offset: 1424,
        ack: Some(Ack { client_id: 6, server_port: 99 }),
        cutoff_version: 3,
        retransmit: true,
        extensions: Default::default(),
        payload: b"hi",
    })
}

/// Each control packet with its type code and the bytes after the common header.
fn controls() -> Vec<(Content<'static>, u8, Vec<u8>)> {
    let cutoffs = [[0; 28].as_slice(), &[0, 0, 0, 200, 0, 9]].concat();
    let acks = [[0, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 80].as_slice(), &[0; 40]].concat();
    let paths = [[2, 7, 200].as_slice(), &[0; 14]].concat();
    vec![
        (Content::Paths { paths: Echoes::parse(&paths) }, 0x91, paths),
        (Content::Grant { offset: 0x1234, priority: 3 }, 0x11, vec![0, 0, 0x12, 0x34, 3, 0]),
        (Content::Resend { offset: 1, length: ALL_SENT, priority: 7 }, 0x12, vec![0, 0, 0, 1, 255, 255, 255, 255, 7]),
        (Content::RpcUnknown, 0x13, vec![]),
        (Content::Busy, 0x14, vec![]),
        (Content::Cutoffs { cutoffs: Cutoffs([0, 0, 0, 0, 0, 0, 0, 200]), version: 9 }, 0x15, cutoffs),
        (Content::Freeze, 0x16, vec![]),
        (Content::NeedAck, 0x17, vec![]),
        (Content::Ack { acks: vec![Ack { client_id: 2, server_port: 80 }] }, 0x18, acks),
        (Content::StartMsg { message_length: 256 }, 0x19, vec![0, 0, 1, 0]),
    ]
}

#[test]
fn data_matches_literal_bytes() {
    #[rustfmt::skip]
    let bytes = [
        0x80, 0x01, 0x0F, 0xA0, 0, 0, 0x05, 0x90, 0, 0, 0, 0x10, 0xE0, 0x06, 0, 0, 0, 0, 0xB9, 0x7D,
        1, 2, 3, 4, 5, 6, 7, 8,
        0, 0x01, 0x86, 0xA0, 0, 0, 0x9C, 0x40, 0, 0, 0, 0, 0, 0, 0, 6, 0, 99, 0, 3, 1, 0, 0, 0,
        0, 0, 0x05, 0x90, b'h', b'i',
    ];
    assert_eq!(emitted(&packet(data())), bytes);
    assert_eq!(Packet::parse(&bytes), Ok(packet(data())));
}

#[test]
fn extensions_and_trimmed_headers_match_literal_bytes() {
    let Content::Data(plain) = data() else { unreachable!() };
    let extensions = Extensions {
        trim_level: Some(homafab_base::Level::saturating(5)),
        locate_mark: true,
        marked_last: false,
        fans_out: true,
        response_limit: 0x0102.try_into().ok(),
        label: None,
    };
    let trimmed = packet(Content::Trimmed { header: Data { extensions, payload: &[], ..plain }, trimmed_bytes: 1_424 });
    let mut bytes = emitted(&packet(data()))[..56].to_vec();
    bytes[11] = 0x90;
    bytes[14..16].copy_from_slice(&[0x05, 0x90]);
    bytes[49..52].copy_from_slice(&[0xD5, 1, 2]);
    assert_eq!(emitted(&trimmed), bytes);
    assert_eq!(Packet::parse(&bytes), Ok(trimmed));
}

#[test]
fn a_path_changes_the_port_on_the_wire_and_not_the_one_that_is_read() {
    let (busy, mut bytes) = (packet(Content::Busy), Vec::new());
    let steering = Steering { understands_paths: true, path: Some(0x13) };
    Emitter { src_port: 0x8001, dst_port: 4000, sender_id: busy.sender_id, steering }.any(&busy.content, &mut bytes);
    assert_eq!(bytes[..12], [0x80, 0x12, 0x0F, 0xA0, 0, 0, 0, 0, 0xC0, 0x13, 0, 0x14]);
    assert_eq!(Steering::of(&bytes), steering);
    assert_eq!(Packet::parse(&bytes), Ok(busy));
}

#[test]
fn control_packets_match_literal_bytes() {
    for (content, code, tail) in controls() {
        let common = [0x80, 0x01, 0x0F, 0xA0, 0, 0, 0, 0, 0, 0, 0, code, 0x50, 0x06, 0, 0, 0, 0, 0xB9, 0x7D];
        let bytes = [&common[..], &[1, 2, 3, 4, 5, 6, 7, 8], &tail].concat();
        assert_eq!(emitted(&packet(content.clone())), bytes);
        assert_eq!(Packet::parse(&bytes), Ok(packet(content)));
    }
}

#[test]
fn the_offset_is_in_the_sequence_only_when_the_segment_says_so() {
    let mut in_sequence = emitted(&packet(data()));
    in_sequence[52..56].fill(0xFF);
    let mut in_segment = emitted(&packet(data()));
    in_segment[4..8].fill(0x77);
    assert_eq!(Packet::parse(&in_sequence), Ok(packet(data())));
    assert_eq!(Packet::parse(&in_segment), Ok(packet(data())));
}

#[test]
fn a_cut_header_is_refused_with_its_length() {
    let lengths = [45, 33, 36, 28, 28, 62, 28, 28, 80, 32, 56];
    for (content, needed) in controls().into_iter().map(|(content, ..)| content).chain([data()]).zip(lengths) {
        let bytes = emitted(&packet(content));
        assert!(Packet::parse(&bytes[..needed]).is_ok());
        for length in 0..needed {
            assert!(
                matches!(Packet::parse(&bytes[..length]), Err(WireError::Truncated { .. })),
                "{length} of {needed}"
            );
        }
    }
}

#[test]
fn unknown_types_and_impossible_counts_are_named() {
    let mut bytes = emitted(&packet(Content::Ack { acks: Vec::new() }));
    bytes[29] = 6;
    assert_eq!(Packet::parse(&bytes), Err(WireError::TooManyAcks(6)));
    bytes[11] = 0x1A;
    assert_eq!(Packet::parse(&bytes), Err(WireError::UnknownType(0x1A)));
}

#[test]
fn a_label_lies_in_bytes_that_linux_leaves_zero() {
    let label = Some(Label::request(Some(std::time::Duration::from_millis(500))));
    let extensions = Extensions { label, ..Extensions::default() };
    let labelled = packet(Content::Data(Data { message_length: 1, extensions, payload: b"x", ..Data::default() }));
    let mut bytes = Vec::new();
    labelled.emit(&mut bytes);
    assert_eq!(bytes[8..20], [0, 0, 0x80, 0x10, 0xE0, 0x06, 0x47, 0xA2, 0, 0, 0xB9, 0x7D]);
    assert_eq!(Packet::parse(&bytes), Ok(labelled));
    assert!(udp::is_homa(&bytes));
}

#[test]
fn a_session_packet_has_its_step_and_then_its_body() {
    let hello = packet(Content::Session { step: udp::Step::Hello, body: b"noise" });
    let mut bytes = Vec::new();
    hello.emit(&mut bytes);
    assert_eq!((bytes[11], &bytes[28..]), (0x92, &b"\x03noise"[..]));
    assert_eq!(Packet::parse(&bytes), Ok(hello));
    bytes[28] = 9;
    assert_eq!(Packet::parse(&bytes), Err(WireError::UnknownStep(9)));
}

#[test]
fn the_stripped_builds_resend_has_no_level() {
    let bytes = emitted(&packet(Content::Resend { offset: 1, length: 2, priority: 7 }));
    assert_eq!(Packet::parse(&bytes[..36]), Ok(packet(Content::Resend { offset: 1, length: 2, priority: 0 })));
}

#[test]
fn bytes_that_a_stripped_build_leaves_unset_are_not_taken_for_extensions() {
    let mut bytes = emitted(&packet(data()));
    for unset in [8..11, 13..20, 49..52] {
        bytes[unset].fill(0xFF);
    }
    assert_eq!(Packet::parse(&bytes), Ok(packet(data())));
}
