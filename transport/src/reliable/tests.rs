//! What the sender does with a congestion control's answers, and what it tells it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use homafab_base::packet::{Batch, Packet, PacketEngine};
use homafab_base::{BitRate, Level, Time};

use super::{Ack, Config, CongestionControl, Loss, LossKind, Stream, Tcp};
use crate::Path;

/// Not a whole number of microseconds, which is all that TCP's timestamps resolve.
const ONE_WAY: Duration = Duration::from_nanos(5_123);
const MSS: u64 = 1_448;

struct Zeros;

impl Stream for Zeros {
    fn read(&mut self, range: Range<u64>, frame: &mut Vec<u8>) {
        frame.extend(range.map(|_| 0));
    }

    fn write(&mut self, _: u64, _: &[u8]) {}
}

struct Fixed {
    cwnd: f64,
    rate: Option<BitRate>,
    rtts: Sender<Option<Duration>>,
    losses: Sender<LossKind>,
}

impl CongestionControl for Fixed {
    fn on_ack(&mut self, _: Time, ack: &Ack) {
        self.rtts.send(ack.rtt).unwrap();
    }

    fn on_loss(&mut self, _: Time, loss: &Loss) {
        self.losses.send(loss.kind).unwrap();
    }

    fn cwnd(&self) -> f64 {
        self.cwnd
    }

    fn pacing_rate(&self) -> Option<BitRate> {
        self.rate
    }
}

struct InFlight {
    arrives: Time,
    frame: Vec<u8>,
}

struct Seen {
    departures: Vec<Time>,
    rtts: Vec<Option<Duration>>,
    losses: Vec<LossKind>,
}

impl Seen {
    fn gaps(&self) -> Vec<Duration> {
        self.departures.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

/// Sends six segments. The path loses the data packets with these numbers, counted from 1.
fn transfer(cwnd: f64, rate: Option<BitRate>, lost: &[usize]) -> Seen {
    let ((rtts, seen_rtts), (losses, seen_losses)) = (mpsc::channel(), mpsc::channel());
    let addresses: [IpAddr; 2] = [[10, 0, 0, 1].into(), [10, 0, 0, 2].into()];
    let config = Config::new(&Path::new(BitRate::from_mbps(100_000), 2 * ONE_WAY), Duration::from_millis(1));
    let mut hosts = addresses.map(|address| Tcp::new(address, config));
    let [id, _] = [0, 1].map(|host| {
        let control = Box::new(Fixed { cwnd, rate, rtts: rtts.clone(), losses: losses.clone() });
        hosts[host].open(1, (addresses[1 - host], 1).into(), Level::LOWEST, control, Zeros)
    });
    hosts[0].send(id, 6 * MSS, false);
    let (mut path, mut departures, mut now) = (VecDeque::<InFlight>::new(), Vec::new(), Time::ZERO);
    while let Some(next) = hosts.iter().filter_map(Tcp::next_wake).chain(path.front().map(|it| it.arrives)).min() {
        now = now.max(next);
        for arrived in path.drain(..path.partition_point(|it| it.arrives <= now)) {
            for host in &mut hosts {
                host.receive_packet(now, Packet::from_frame(&arrived.frame).unwrap());
            }
        }
        for (index, host) in hosts.iter_mut().enumerate() {
            let mut batch = Batch::new(16);
            host.send_packets(now, &mut batch);
            for packet in batch.packets() {
                if index == 0 {
                    departures.push(now);
                }
                if index == 1 || !lost.contains(&departures.len()) {
                    let mut frame = Vec::new();
                    packet.write_frame(&mut frame);
                    path.push_back(InFlight { arrives: now + ONE_WAY, frame });
                }
            }
        }
    }
    assert_eq!(hosts[0].acknowledged(id), 6 * MSS);
    Seen { departures, rtts: seen_rtts.try_iter().collect(), losses: seen_losses.try_iter().collect() }
}

#[test]
fn a_window_of_one_stays_one_and_its_samples_are_exact() {
    let seen = transfer(1.0, None, &[]);
    assert_eq!(seen.gaps(), [2 * ONE_WAY; 5]);
    assert_eq!(seen.rtts, [Some(2 * ONE_WAY); 6]);
}

#[test]
fn a_quarter_of_a_packet_is_one_packet_in_four_rtts() {
    assert_eq!(transfer(0.25, None, &[]).gaps(), [8 * ONE_WAY; 5]);
}

#[test]
fn a_pacing_rate_spaces_a_large_window() {
    let rate = BitRate::from_mbps(1_000);
    assert_eq!(transfer(100.0, Some(rate), &[]).gaps(), [rate.time_for(MSS); 5]);
}

#[test]
fn a_window_that_makes_no_sense_does_not_stop_the_connection() {
    for cwnd in [0.0, -1.0, f64::NAN] {
        assert_eq!(transfer(cwnd, None, &[]).departures.len(), 6);
    }
}

#[test]
fn two_holes_are_one_fast_loss_and_their_retransmissions_give_no_sample() {
    let seen = transfer(10.0, None, &[1, 2]);
    assert_eq!(seen.losses, [LossKind::Fast]);
    assert_eq!(seen.rtts[4..], [None, None]);
}

#[test]
fn a_lost_tail_and_a_lost_probe_are_a_timeout() {
    assert_eq!(transfer(10.0, None, &[6, 7]).losses, [LossKind::Timeout]);
}
