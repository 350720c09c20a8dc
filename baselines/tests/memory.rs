//! A large fabric has hundreds of thousands of connections, most of them idle.

use std::sync::Arc;
use std::time::Duration;

use homafab_base::packet::Batch;
use homafab_base::{BitRate, Time};
use homafab_baselines::transports::{self, RoceSettings};
use homafab_topology::{Builder, Hardware, HostId};
use homafab_transport::{Event, Host, HostContext, Message, MessageId, Path, Settings, Transport, reliable};

const RATE: BitRate = BitRate::from_mbps(100_000);
const CONNECTIONS: u32 = 256;

/// Runs two hosts, with no delay between them, until they are quiet. Returns how many responses came.
fn settle(hosts: &mut [Box<dyn Host>; 2], now: &mut Time) -> usize {
    let (mut batch, mut responses) = (Batch::eliding(16), 0);
    while let Some(next) = hosts.iter().filter_map(|host| host.deadline()).min() {
        *now = next.max(*now);
        for index in 0..2 {
            while let Some(event) = hosts[index].poll_event(*now) {
                match event {
                    Event::Request { id, .. } => hosts[index].respond(*now, id, Some(100_000)),
                    _ => responses += 1,
                }
            }
            hosts[index].transmit(*now, &mut batch);
            for packet in batch.packets() {
                hosts[1 - index].receive(*now, packet);
            }
            batch.clear();
        }
    }
    responses
}

fn pair(transport: &dyn Transport) -> [Box<dyn Host>; 2] {
    let mut builder = Builder::new(Hardware::new(RATE));
    let switch = builder.add_switch("s1");
    let ids = [(); 2].map(|()| builder.add_host_on(switch));
    let topology = Arc::new(builder.build().unwrap());
    ids.map(|id| transport.host(&HostContext::new(id, topology.clone(), 1)).unwrap())
}

/// The memory that each end keeps, after one call of 100 KB each way on each connection.
fn idle_bytes(transport: &dyn Transport) -> i64 {
    let (mut hosts, mut now) = (pair(transport), Time::ZERO);
    let allocated = allocation_counter::measure(|| {
        for sequence in 0..CONNECTIONS {
            let mut message =
                Message::new(MessageId { client: HostId(0), sequence }, HostId(1), 100_000, Some(100_000));
            message.entry = sequence as usize;
            hosts[0].send(now, message);
            assert_eq!(settle(&mut hosts, &mut now), 1);
        }
    });
    allocated.bytes_current / i64::from(2 * CONNECTIONS)
}

#[test]
fn an_idle_connection_keeps_under_three_kilobytes() {
    let path = Path::new(RATE, Duration::from_micros(4));
    let (tcp, roce) = (reliable::Settings::defaults(&path), RoceSettings::defaults(&path));
    let all = [transports::tcp(&tcp, &path), transports::iwarp(&tcp, &path), transports::roce(&roce, &path)];
    let sizes = all.map(|transport| idle_bytes(&*transport.unwrap()));
    println!("tcp, iwarp and roce keep {sizes:?} bytes");
    assert!(sizes.iter().all(|bytes| *bytes < 3_000), "{sizes:?}");
}

#[test]
fn a_long_iwarp_message_is_framed_as_it_leaves() {
    let path = Path::new(RATE, Duration::from_micros(4));
    let mut hosts = pair(&*transports::iwarp(&reliable::Settings::defaults(&path), &path).unwrap());
    let allocated = allocation_counter::measure(|| {
        let id = MessageId { client: HostId(0), sequence: 0 };
        hosts[0].send(Time::ZERO, Message::new(id, HostId(1), 20_000_000, Some(100_000)));
        assert_eq!(settle(&mut hosts, &mut Time::default()), 1);
    });
    assert!(allocated.bytes_max < 50_000, "{allocated:?}");
}
