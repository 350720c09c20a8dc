//! Two hosts' TCP, joined by a path that a test can damage.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use homafab_base::frame::IpPacket;
use homafab_base::{BitRate, Engine, FaultInjector, Faults, Level, Time};
use homafab_baselines::tcp::{Algorithm, Config, Metrics, Stream, Tcp};

const ONE_WAY: Duration = Duration::from_micros(50);
const SEGMENT: u64 = 1_448;

#[derive(Default)]
struct Counting {
    arrived: u64,
}

impl Stream for Counting {
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>) {
        frame.extend(range.map(|offset| (offset % 251) as u8));
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        assert!(bytes.iter().zip(offset..).all(|(byte, offset)| u64::from(*byte) == offset % 251));
        self.arrived += bytes.len() as u64;
    }
}

/// Sends two messages, one after the other. The path loses the data packets with these numbers.
/// Returns how long the second took, and the sender's repairs.
fn transfer(algorithm: Algorithm, lengths: [u64; 2], lost: &[u64], faults: (Faults, u64)) -> (Duration, Metrics) {
    let addresses: [IpAddr; 2] = [[10, 0, 0, 1].into(), [10, 0, 0, 2].into()];
    let mut config = Config::for_path(BitRate::from_mbps(10_000), 2 * ONE_WAY);
    config.algorithm = algorithm;
    let mut hosts = addresses.map(|address| Tcp::new(address, config));
    let ids =
        [0, 1].map(|host| hosts[host].open(1, (addresses[1 - host], 1).into(), Level::LOWEST, Counting::default()));
    let (mut injector, mut path) =
        (FaultInjector::new(faults.0, 4 * ONE_WAY, faults.1), VecDeque::<(Time, (usize, Vec<u8>))>::new());
    let (mut now, mut frame, mut packets, mut started, mut total) = (Time::ZERO, Vec::new(), 0, Time::ZERO, 0);
    for length in lengths {
        (started, total) = (now, total + length);
        hosts[0].send(ids[0], length, false);
        while hosts[1].poll_readable().map(|(_, prefix)| prefix) != Some(total) {
            let waiting =
                [hosts[0].deadline(), hosts[1].deadline(), injector.deadline(), path.front().map(|(at, _)| *at)];
            now = waiting.into_iter().flatten().min().expect("the transfer has stalled").max(now);
            for (_, (to, frame)) in path.drain(..path.partition_point(|(at, _)| *at <= now)) {
                hosts[to].receive(now, &frame);
            }
            path.extend(std::iter::from_fn(|| injector.pop(now)).map(|(_, held)| (now + ONE_WAY, held)));
            for (from, host) in hosts.iter_mut().enumerate() {
                while host.transmit(now, &mut frame).is_some() {
                    let ip = IpPacket::from_frame(&frame).unwrap();
                    assert_eq!(ip.header.transport_checksum(ip.payload), 0);
                    packets += u64::from(from == 0);
                    if from == 1 || !lost.contains(&packets) {
                        path.extend(injector.pass(now, (1 - from, frame.clone())).map(|frame| (now + ONE_WAY, frame)));
                    }
                }
            }
        }
    }
    assert_eq!(hosts[1].stream(ids[1]).arrived, total);
    (now - started, hosts[0].metrics())
}

/// The second message has twenty segments, which are packets 2 to 21. Returns microseconds and repairs.
fn losing(lost: &[u64]) -> (u128, u64, u64) {
    let (time, metrics) = transfer(Algorithm::Cubic, [1, 20 * SEGMENT], lost, Default::default());
    (time.as_micros(), metrics.retransmissions, metrics.timeouts)
}

#[test]
fn a_warm_connection_sends_at_the_links_rate() {
    assert_eq!(losing(&[]), (73, 0, 0));
}

#[test]
fn several_holes_are_mended_in_one_round_trip() {
    assert!(matches!(losing(&[3, 4, 9, 15]), (150..180, 4, 0)), "{:?}", losing(&[3, 4, 9, 15]));
}

#[test]
fn a_lost_tail_draws_a_probe_and_no_timeout() {
    assert!(matches!(losing(&[19, 20, 21]), (..600, 3, 0)), "{:?}", losing(&[19, 20, 21]));
}

#[test]
fn a_lost_retransmission_is_noticed_without_a_timeout() {
    assert!(matches!(losing(&[3, 9, 22]), (..300, 3, 0)), "{:?}", losing(&[3, 9, 22]));
}

#[test]
fn a_lost_probe_waits_for_the_minimum_timeout() {
    assert!(matches!(losing(&[21, 22]), (5_000..5_600, 2, 1)), "{:?}", losing(&[21, 22]));
}

#[test]
fn every_byte_arrives_once_under_loss_duplication_and_reordering() {
    for seed in 0..40u32 {
        let (chance, algorithm) =
            (f64::from(seed % 4 + 1) * 0.05, [Algorithm::Cubic, Algorithm::Dctcp][seed as usize % 2]);
        let faults = Faults { loss: chance, duplicate: chance, reorder: chance };
        assert!(transfer(algorithm, [3_000, 200_000], &[], (faults, seed.into())).1.retransmissions > 0);
    }
}
