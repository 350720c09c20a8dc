//! What each rival sends to a driver that elides payloads, and what it still notices without them.

use std::sync::Arc;
use std::time::Duration;

use homafab_base::packet::{Batch, Packet, Payload};
use homafab_base::{BitRate, Time};
use homafab_baselines::transports::{self, RoceSettings};
use homafab_topology::{Builder, Hardware, HostId};
use homafab_transport::{Event, HostContext, Message, MessageId, Path, Settings, Transport, reliable};

const RATE: BitRate = BitRate::from_mbps(100_000);

fn path(mtu: u32) -> Path {
    let mut path = Path::new(RATE, Duration::from_micros(4));
    path.mtu = mtu;
    path
}

fn rival(name: &str, path: &Path) -> Box<dyn Transport> {
    let (mut tcp, roce) = (reliable::Settings::defaults(path), RoceSettings::defaults(path));
    tcp.connections = 1;
    let built = match name {
        "tcp" => transports::tcp(&tcp, path),
        "iwarp" => transports::iwarp(&tcp, path),
        "roce" => transports::roce(&roce, path),
        "roce-v1" => transports::roce_v1(&roce, path),
        "infiniband" => transports::infiniband(&roce, path),
        _ => transports::udp(path),
    };
    built.unwrap()
}

const ALL: [&str; 6] = ["tcp", "iwarp", "roce", "roce-v1", "infiniband", "udp"];

/// Sends messages of these lengths between two hosts, and returns whether each that arrived was intact.
///
/// `change` gets the bytes and the elided count of each packet from the client.
fn transfer(
    transport: &dyn Transport,
    mut batch: Batch,
    lengths: &[u32],
    mut change: impl FnMut(&mut Vec<u8>, &mut usize),
) -> Vec<bool> {
    let mut builder = Builder::new(Hardware::new(RATE));
    let switch = builder.add_switch("s1");
    let ids = [(); 2].map(|()| builder.add_host_on(switch));
    let topology = Arc::new(builder.build().unwrap());
    let mut hosts = ids.map(|id| transport.host(&HostContext::new(id, topology.clone(), 1)).unwrap());
    let (mut now, mut verdicts) = (Time::ZERO, Vec::new());
    for (sequence, length) in (0..).zip(lengths) {
        hosts[0].send(now, Message::new(MessageId { client: HostId(0), sequence }, HostId(1), *length, None));
    }
    while let Some(next) = hosts.iter().filter_map(|host| host.deadline()).min()
        && next < Time::ZERO + Duration::from_millis(100)
    {
        now = next.max(now);
        for index in [1, 0] {
            while let Some(event) = hosts[index].poll_event(now) {
                if let Event::Request { id, is_intact } = event {
                    verdicts.push(is_intact);
                    hosts[index].respond(now, id, None);
                }
            }
            batch.clear();
            hosts[index].transmit(now, &mut batch);
            for packet in batch.packets() {
                let (mut bytes, mut elided) = (packet.content.bytes.to_vec(), packet.content.elided);
                if index == 0 {
                    change(&mut bytes, &mut elided);
                }
                hosts[1 - index].receive(now, Packet::new(packet.envelope, Payload::new(&bytes, elided)));
            }
        }
    }
    verdicts
}

#[test]
fn only_headers_and_labels_are_made() {
    for name in ALL {
        let verdicts = transfer(&*rival(name, &path(1_500)), Batch::eliding(8), &[1_000, 20_000], |bytes, _| {
            // Where two messages share a TCP segment, zeros lie between their labels.
            assert!(bytes.iter().filter(|byte| **byte != 0).count() <= 60, "{name}");
            assert!(bytes.len() <= 60 || name == "tcp", "{name}");
        });
        assert_eq!(verdicts, [true, true], "{name}");
    }
}

#[test]
fn zeros_in_place_of_real_bytes_are_damage() {
    for (name, header) in [("tcp", 32), ("udp", 20)] {
        let verdicts = transfer(&*rival(name, &path(1_500)), Batch::new(8), &[2_000], |bytes, _| {
            if bytes.len() < 1_000 {
                bytes[header..].fill(0);
            }
        });
        assert_eq!(verdicts, [false], "{name}");
    }
}

#[test]
fn an_elided_piece_at_the_wrong_offset_is_damage() {
    // Each header ends with the piece's offset. UDP's second piece is stretched to leave no gap.
    for (name, stretch) in [("iwarp", 0), ("udp", 1)] {
        let verdicts = transfer(&*rival(name, &path(1_500)), Batch::eliding(8), &[2_000], |bytes, elided| {
            if (1..1_000).contains(elided) {
                *bytes.last_mut().unwrap() -= 1;
                *elided += stretch;
            }
        });
        assert_eq!(verdicts, [false], "{name}");
    }
}

#[test]
fn a_packet_that_a_switch_has_cut_short_is_sent_again() {
    for name in ["tcp", "roce", "roce-v1"] {
        let mut has_cut = false;
        let verdicts = transfer(&*rival(name, &path(1_500)), Batch::eliding(8), &[500], |_, elided| {
            if !std::mem::replace(&mut has_cut, true) {
                *elided -= 100;
            }
        });
        assert_eq!(verdicts, [true], "{name}");
    }
}

#[test]
fn full_packets_follow_the_mtu() {
    let longest = |name, mtu| {
        let mut longest = 0;
        let verdicts = transfer(&*rival(name, &path(mtu)), Batch::eliding(8), &[30_000], |bytes, elided| {
            longest = longest.max(20 + bytes.len() + *elided);
        });
        assert_eq!(verdicts, [true], "{name}");
        longest
    };
    for name in ["tcp", "iwarp", "udp"] {
        assert_eq!([576, 9_216].map(|mtu| longest(name, mtu)), [576, 9_216], "{name}");
    }
    // An MPA frame is a multiple of four.
    assert_eq!(longest("iwarp", 1_503), 1_500);
}
