//! The TCP rivals on the kernel's sockets, between loopback addresses.

#![cfg(all(feature = "kernel", target_os = "linux"))]

use std::sync::Arc;
use std::time::{Duration, Instant};

use homafab_base::packet::Batch;
use homafab_base::settings::SettingError;
use homafab_base::{BitRate, MacAddr, Port, Time};
use homafab_baselines::transports;
use homafab_topology::{Builder, Hardware, HostId, SwitchPort};
use homafab_transport::{Event, Flow, Host, HostContext, Message, MessageId, Path, Settings, Transport, reliable};

type Build = fn(&reliable::Settings, &Path) -> Result<Box<dyn Transport>, SettingError>;

const RATE: BitRate = BitRate::from_mbps(1_000);
const SIZES: [u32; 6] = [1, 8, 1_424, 3_001, 100_000, 3_000_000];
const MESSAGES: u32 = 60;

/// A client and its server. The ports are fixed, so each test and each process has addresses of its own.
fn hosts(build: Build, test: u8) -> Vec<Box<dyn Host>> {
    let mut builder = Builder::new(Hardware::new(RATE));
    let (switch, [.., high, low]) = (builder.add_switch("s1"), std::process::id().to_be_bytes());
    for index in 1..=2 {
        let (host, at) = (builder.add_host(format!("h{index}")), SwitchPort { switch, port: Port(index.into()) });
        builder.add_nic_at(host, [127, high, low, 10 * test + index].into(), MacAddr::zero(), at, builder.cable());
    }
    let topology = Arc::new(builder.build().unwrap());
    let mut path = Path::new(RATE, Duration::from_micros(10));
    path.is_live = true;
    let transport = build(&reliable::Settings::defaults(&path), &path).unwrap();
    let mut flows = [Flow::new(HostId(1), 0, 1)];
    (flows[0].messages, flows[0].longest) = (MESSAGES.into(), u32::MAX);
    let make = |id| {
        let mut context = HostContext::new(id, topology.clone(), 1);
        context.flows = if id == HostId(0) { &flows } else { &[] };
        transport.host(&context).unwrap()
    };
    topology.host_ids().map(make).collect()
}

/// Two messages in three are calls.
fn message(sequence: u32) -> Message {
    let size = |index: u32| SIZES[index as usize % SIZES.len()];
    let response = (!sequence.is_multiple_of(3)).then(|| size(sequence / 6));
    Message::new(MessageId { client: HostId(0), sequence }, HostId(1), size(sequence + sequence / 6), response)
}

fn serve(host: &mut dyn Host, events: &mut Vec<Event>) {
    while let Some(event) = host.poll_event(Time::ZERO) {
        if let Event::Request { id, .. } = event {
            host.respond(Time::ZERO, id, message(id.sequence).response);
        }
        events.push(event);
    }
    host.transmit(Time::ZERO, &mut Batch::new(1));
}

/// The limit only keeps a broken host from hanging the test.
fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "the hosts have stalled");
    }
}

fn every_message_arrives_once(build: Build, test: u8) {
    let (mut hosts, mut events) = (hosts(build, test), Vec::new());
    let mut turn = |hosts: &mut [Box<dyn Host>]| {
        for host in hosts {
            serve(&mut **host, &mut events);
            assert_eq!(host.take_error().map(|error| error.to_string()), None);
        }
        events.len()
    };
    assert!(!hosts[0].is_ready());
    until(|| {
        turn(&mut hosts);
        hosts[0].is_ready()
    });
    let mut expected = Vec::new();
    for message in (0..MESSAGES).map(message) {
        hosts[0].send(Time::ZERO, message);
        turn(&mut hosts);
        expected.push(Event::Request { id: message.id, is_intact: true });
        if message.response.is_some() {
            expected.push(Event::Response { id: message.id, is_intact: true });
        }
    }
    until(|| turn(&mut hosts) >= expected.len());
    assert_eq!(events.len(), expected.len());
    for event in expected {
        assert!(events.contains(&event), "{event:?}");
    }
}

#[test]
fn tcp_delivers() {
    every_message_arrives_once(transports::tcp, 1);
}

#[test]
fn tcp_delivers_in_two_classes() {
    every_message_arrives_once(transports::tcp_prio, 2);
}

#[test]
fn iwarp_delivers() {
    every_message_arrives_once(transports::iwarp, 3);
}

#[test]
fn a_server_that_is_not_there_is_an_error() {
    let (mut client, mut error) = (hosts(transports::tcp, 4).swap_remove(0), None);
    until(|| {
        serve(&mut *client, &mut Vec::new());
        error = client.take_error();
        error.is_some()
    });
    assert_eq!(error.unwrap().kind(), std::io::ErrorKind::ConnectionRefused);
}
