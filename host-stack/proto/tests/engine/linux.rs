//! Packets that the Linux module really sent. `captures/README.md` says how they were taken.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use homafab_base::frame::IpHeader;
use homafab_base::{Engine, Time, capture};
use homafab_proto::wire::{Content, PROTOCOL, Packet};
use homafab_proto::{Error, Homa};

use crate::net::{config, parse};

const IPV4: (&[u8], &str) = (include_bytes!("../captures/linux-ipv4.pcap"), "10.0.0.1");
const IPV6: (&[u8], &str) = (include_bytes!("../captures/linux-ipv6.pcapng"), "fd00::1");
const HEADERS: (&[u8], &str) = (include_bytes!("../captures/linux-1mb-headers.pcap"), "10.0.0.1");

/// The frames that Linux sent, with zeros for any payload that the capture did not keep.
fn from_linux((file, ours): (&[u8], &str)) -> Vec<Vec<u8>> {
    let (ours, mut frames) = (ours.parse::<IpAddr>().unwrap(), Vec::new());
    let keep = |captured: capture::Captured<'_>| {
        if let Some(ip) = captured.packet.ok().filter(|ip| ip.header.dst == ours) {
            let mut frame = Vec::new();
            IpHeader::build(&ip.header, &mut frame, |frame| {
                frame.extend(ip.payload.iter().chain([0].iter().cycle()).take(ip.payload_len))
            });
            frames.push(frame);
        }
        Ok(())
    };
    capture::read(file, keep).unwrap();
    frames
}

fn requests_in(capture: (&[u8], &str)) -> Vec<Bytes> {
    let mut server = Homa::<Bytes>::new(SocketAddr::new(capture.1.parse().unwrap(), 4000), config(10_000), 2).unwrap();
    let serve = |frame: &Vec<u8>| {
        server.receive(Time::ZERO, frame);
        server.accept().map(|(_, request)| request)
    };
    let requests = from_linux(capture).iter().filter_map(serve).collect();
    assert_eq!(server.metrics().packets_invalid, 0);
    requests
}

#[test]
fn its_requests_reassemble() {
    let request = |length: usize| (0..length).map(|k| (7 * k + k / 251 + length) as u8).collect::<Bytes>();
    assert!(requests_in(IPV4) == [1, 1_425, 50_000].map(request));
    assert!(requests_in(IPV6) == [1, 1_405, 12_000].map(request));
    assert_eq!(requests_in(HEADERS).iter().map(Bytes::len).collect::<Vec<_>>(), [1_000_000]);
}

#[test]
fn we_write_each_field_that_a_receiver_reads_where_it_does() {
    for frame in [IPV4, IPV6, HEADERS].into_iter().flat_map(from_linux) {
        let ip = homafab_base::frame::IpPacket::from_frame(&frame).unwrap();
        if ip.header.protocol != PROTOCOL {
            continue;
        }
        let (theirs, packet, mut ours) = (ip.payload, Packet::parse(ip.payload).unwrap(), Vec::new());
        packet.emit(&mut ours);
        // Linux leaves padding and unused ack slots as they were, and has two places for the offset.
        let compared = match &packet.content {
            Content::Data(data) if data.ack.is_some() => vec![20..49, 56..theirs.len()],
            Content::Data(_) => vec![20..44, 46..49, 56..theirs.len()],
            Content::Ack { acks } => vec![0..4, 20..30 + 10 * acks.len()],
            _ => vec![0..4, 20..theirs.len()],
        };
        assert_eq!(ours.len(), theirs.len(), "{packet:?}");
        assert!(
            compared.into_iter().chain([0..4, 11..12]).all(|range| ours[range.clone()] == theirs[range]),
            "{packet:?}"
        );
    }
}

#[test]
fn its_icmp_ends_the_call_that_drew_it() {
    let icmp = from_linux(IPV4).into_iter().rfind(|frame| parse(frame).is_none()).unwrap();
    let quoted = Packet::parse(&icmp[14 + 20 + 8 + 20..]).unwrap();
    let mut client =
        Homa::<Bytes>::new(([10, 0, 0, 1], quoted.src_port).into(), config(10_000), quoted.sender_id).unwrap();
    client.call(Time::ZERO, ([10, 0, 0, 2], 4001).into(), Bytes::from_static(b"x")).unwrap();
    client.receive(Time::ZERO, &icmp);
    assert_eq!(client.poll_event().unwrap().result, Err(Error::PortUnreachable));
}
