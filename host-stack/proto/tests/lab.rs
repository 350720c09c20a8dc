//! Homa as a transport of the lab.

use std::sync::Arc;
use std::time::Duration;

use homafab_base::packet::{self, Batch, Payload};
use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize, Time};
use homafab_proto::lab::{LinuxSettings, Settings, homa, homa_linux};
use homafab_proto::wire::{Content, DATA_HEADER, Packet};
use homafab_topology::{Builder, Hardware, HostId};
use homafab_transport::{Event, Host, HostContext, Marking, Message, MessageId, Path, Settings as _, conformance};

fn path() -> Path {
    Path::new(BitRate::from_mbps(100_000), Duration::from_micros(4))
}

fn settings(path: &Path, is_extended: bool) -> Settings {
    let mut settings = Settings::defaults(path);
    settings.ecn = is_extended;
    settings.trim = is_extended;
    settings
}

/// Two hosts on one switch.
fn pair() -> [Box<dyn Host>; 2] {
    let mut builder = Builder::new(Hardware::new(path().link));
    let switch = builder.add_switch("s1");
    builder.add_host_on(switch);
    builder.add_host_on(switch);
    let (topology, transport) =
        (Arc::new(builder.build().unwrap()), homa(&Settings::defaults(&path()), &path()).unwrap());
    [0, 1].map(|id| transport.host(&HostContext::new(HostId(id), topology.clone(), 1)).unwrap())
}

fn client() -> Box<dyn Host> {
    let [client, _] = pair();
    client
}

fn message(sequence: u32, bytes: u32) -> Message {
    Message::new(MessageId { client: HostId(0), sequence }, HostId(1), bytes, None)
}

#[test]
fn it_conforms_plain_and_with_extensions() {
    for is_extended in [false, true] {
        let report = conformance::check(|path| homa(&settings(path, is_extended), path).unwrap());
        report.assert_passed();
        assert!(report.skipped.is_empty());
    }
}

#[test]
fn it_conforms_at_the_smallest_and_the_largest_mtu() {
    for mtu in [576, 9_216] {
        conformance::check_with_mtu(mtu, |path| homa(&Settings::defaults(path), path).unwrap()).assert_passed();
    }
}

#[test]
fn two_jumbo_packets_go_without_a_grant() {
    let mut path = Path::new(BitRate::from_mbps(1_000), Duration::from_micros(4));
    (path.mtu, path.buffer) = (9_216, ByteSize(1 << 20));
    let settings = Settings::defaults(&path);
    assert_eq!([settings.unsched_bytes, settings.max_incoming], [ByteSize(18_432), ByteSize(184_320)]);
}

#[test]
fn the_defaults_follow_from_the_path_and_keep_their_order() {
    let mut settings = Settings::defaults(&path());
    settings.complete(&path()).unwrap();
    assert_eq!(
        serde_json::to_string(&settings).unwrap(),
        r#"{"unsched_bytes":"50KB","overcommit":8,"max_incoming":"181072B","ecn":true,"trim":true,"incast_control":true,"learn_paths":true,"fast_repair":true,"grant_step":"6250B","resend_after":"80us"}"#
    );
}

#[test]
fn incast_control_goes_with_the_other_extensions_unless_it_is_given() {
    for (given, completed) in [(None, false), (Some(true), true)] {
        let mut plain = settings(&path(), false);
        plain.incast_control = given;
        plain.complete(&path()).unwrap();
        assert_eq!(plain.incast_control, Some(completed));
    }
}

#[test]
fn a_value_out_of_range_is_refused_by_its_key() {
    let blamed = |change: fn(&mut Settings)| {
        let mut settings = Settings::defaults(&path());
        change(&mut settings);
        homa(&settings, &path()).err().and_then(|error| error.key)
    };
    assert_eq!(blamed(|it| it.unsched_bytes = ByteSize(0)), Some("unsched_bytes"));
    assert_eq!(blamed(|it| it.overcommit = 65), Some("overcommit"));
    assert_eq!(blamed(|it| it.max_incoming = ByteSize(1_499)), Some("max_incoming"));
    assert_eq!(blamed(|it| it.resend_after = Span(Duration::from_nanos(999))), Some("resend_after"));
}

#[test]
fn the_defaults_are_in_range_on_the_fastest_path() {
    let path = Path::new(BitRate::from_mbps(1_600_000), Duration::ZERO);
    assert_eq!(homa(&Settings::defaults(&path), &path).err(), None);
}

#[test]
fn it_needs_marks_and_trimming_only_for_its_extensions() {
    let mut path = path();
    path.buffer = ByteSize(5_000_000);
    let [plain, extended] = [false, true].map(|it| homa(&settings(&path, it), &path).unwrap().needs());
    let mut at_half_a_bdp = Marking::step(ByteSize(25_000));
    at_half_a_bdp.on_dequeue = true;
    assert_eq!([plain.marking, extended.marking], [None, Some(at_half_a_bdp)]);
    assert_eq!([plain.trimming, extended.trimming], [false, true]);
    assert_eq!(plain.cutoffs_for, Some(50_000));
}

#[test]
fn a_refused_message_fails_and_the_next_keeps_its_own_id() {
    let (mut host, mut batch) = (client(), Batch::eliding(8));
    host.send(Time::ZERO, message(0, u32::MAX));
    assert_eq!(host.poll_event(Time::ZERO), Some(Event::Failed(message(0, 1).id)));
    host.send(Time::ZERO, message(1, 1_000));
    host.transmit(Time::ZERO, &mut batch);
    let content = batch.packets().next().unwrap().content;
    assert_eq!(Packet::parse(content.bytes).unwrap().sender_id, 0x1_0000_0002);
    assert_eq!((content.bytes.len(), content.elided), (DATA_HEADER, 1_000));
}

#[test]
fn zeros_are_damage_unless_the_driver_elides() {
    for (mut batch, is_intact) in [(Batch::eliding(8), true), (Batch::new(8), false)] {
        let [mut client, mut server] = pair();
        server.transmit(Time::ZERO, &mut batch);
        client.send(Time::ZERO, message(0, 1_000));
        client.transmit(Time::ZERO, &mut batch);
        let sent = batch.packets().next().unwrap();
        let zeroed = [&sent.content.bytes[..DATA_HEADER], &[0; 1_000]].concat();
        server.receive(Time::ZERO, packet::Packet::new(sent.envelope, Payload::new(&zeroed, 0)));
        assert_eq!(server.poll_event(Time::ZERO), Some(Event::Request { id: message(0, 1).id, is_intact }));
    }
}

#[test]
fn a_host_takes_a_few_kilobytes_and_a_message_a_few_hundred_bytes_at_each_end() {
    const MESSAGES: u32 = 1_000;
    let mut hosts = None;
    let idle = allocation_counter::measure(|| hosts = Some(pair())).bytes_current;
    // The topology is a part of this.
    assert!(idle < 2 * 4_000, "{idle}");

    let ([mut client, mut server], mut batch, mut now) = (hosts.unwrap(), Batch::eliding(8), Time::ZERO);
    let in_flight = allocation_counter::measure(|| {
        (0..MESSAGES).for_each(|sequence| client.send(now, message(sequence, 1_000_000)));
        // No grant comes back, so the server gets the start of every message and the end of none.
        let mut opened = 0;
        while opened < MESSAGES {
            now = now.max(client.deadline().unwrap());
            batch.clear();
            client.transmit(now, &mut batch);
            for packet in batch.packets() {
                let content = Packet::parse(packet.content.bytes).unwrap().content;
                if matches!(content, Content::Data(data) if data.offset == 0) {
                    server.receive(now, packet);
                    opened += 1;
                }
            }
        }
    });
    let each_end = in_flight.bytes_current / i64::from(2 * MESSAGES);
    assert!((200..500).contains(&each_end), "{each_end}");
}

#[test]
fn a_call_to_a_dead_host_fails_at_a_deadline_and_not_before_the_timeout() {
    let (mut host, mut now) = (client(), Time::ZERO);
    host.send(now, message(0, 1));
    let event = loop {
        now = now.max(host.deadline().expect("the failure is still to be told"));
        if let Some(event) = host.poll_event(now) {
            break event;
        }
        host.transmit(now, &mut Batch::new(64));
    };
    assert_eq!(event, Event::Failed(message(0, 1).id));
    assert!(now >= Time::ZERO + path().timeout);
}

#[test]
fn both_generations_of_linux_homa_conform() {
    for start_msg in [false, true] {
        let linux = |path: &Path| {
            let mut settings = LinuxSettings::defaults(path);
            settings.start_msg = start_msg;
            homa_linux(&settings, path).unwrap()
        };
        conformance::check(linux).assert_passed();
    }
}

#[test]
fn it_conforms_when_it_picks_paths_in_the_guise_of_tcp() {
    let steering = |path: &Path| {
        let mut path = *path;
        (path.is_routed, path.is_stock) = (true, true);
        homa(&Settings::defaults(&path), &path).unwrap()
    };
    conformance::check(steering).assert_passed();
}
