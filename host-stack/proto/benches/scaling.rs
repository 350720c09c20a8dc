//! Cost per packet against the number of concurrent RPCs, and memory over millions of RPCs.
//!
//! Two engines talk back to back on a virtual clock. Run it with `cargo bench -p homafab-proto`.

use std::time::{Duration, Instant};

use bytes::Bytes;
use homafab_base::packet::{Batch, PacketEngine};
use homafab_base::{BitRate, Time};
use homafab_proto::{Config, Homa};

const REPEATS: usize = 7;

struct Pair {
    hosts: [Homa<Bytes>; 2],
    now: Time,
    batch: Batch,
    request: Bytes,
}

impl Pair {
    fn new(mbps: u64, length: usize, concurrent: usize) -> Self {
        let mut config = Config::for_path(BitRate::from_mbps(mbps), Duration::ZERO);
        // Long enough that waiting behind 10,000 others draws no probes, which are cheap packets.
        (config.resend_after, config.memory) = (Duration::from_millis(500), 8 << 30);
        // The defaults of any link from 100 Mbit/s up.
        (config.timeout, config.at_most_once_window) = (Duration::from_secs(1), Duration::from_secs(10));
        let hosts = [1, 2].map(|host| Homa::new(([10, 0, 0, host], 4000).into(), config.clone(), 2).unwrap());
        let mut pair = Self { hosts, now: Time::ZERO, batch: Batch::new(8), request: vec![7; length].into() };
        (0..concurrent).for_each(|_| pair.call());
        pair
    }

    fn call(&mut self) {
        let server = self.hosts[1].local_addr();
        self.hosts[0].call(self.now, server, self.request.clone()).unwrap();
    }

    /// Completes that many RPCs, starting a new one for each, and returns how many packets it took.
    fn run(&mut self, mut rpcs: usize) -> u64 {
        let mut packets = 0;
        while rpcs > 0 {
            let before = packets;
            for from in 0..2 {
                loop {
                    self.batch.clear();
                    self.hosts[from].send_packets(self.now, &mut self.batch);
                    for packet in self.batch.packets() {
                        self.hosts[1 - from].receive_packet(self.now, packet);
                        packets += 1;
                    }
                    if !self.batch.is_full() {
                        break;
                    }
                }
                while let Some((rpc, request)) = self.hosts[1].accept() {
                    self.hosts[1].respond(self.now, rpc, request).unwrap();
                }
            }
            while let Some(event) = self.hosts[0].poll_event() {
                assert_eq!(event.result.unwrap().len(), self.request.len());
                rpcs = rpcs.saturating_sub(1);
                self.call();
            }
            if packets == before {
                self.now = self.hosts.iter().filter_map(PacketEngine::next_wake).min().unwrap().max(self.now);
            }
        }
        packets
    }
}

fn cost_per_packet(length: usize, rpcs: usize) {
    let mut pairs = [100, 10_000].map(|concurrent| Pair::new(100_000, length, concurrent));
    let measure = |pair: &mut Pair| {
        let (start, packets) = (Instant::now(), pair.run(rpcs));
        start.elapsed().as_nanos() as f64 / packets as f64
    };
    let mut samples: Vec<_> = (0..REPEATS).map(|_| pairs.each_mut().map(measure)).collect();
    samples.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [least, median, most] = [0, REPEATS / 2, REPEATS - 1].map(|index| samples[index][1] / samples[index][0]);
    let [few, many] = samples[REPEATS / 2];
    println!(
        "{length:>6} B: {few:.0} ns per packet with 100 RPCs, {many:.0} ns with 10,000: {median:.2}x ({least:.2} to {most:.2})"
    );
}

fn memory() {
    // At this rate a million RPCs span several at-most-once windows.
    let mut pair = None;
    let mut heap = allocation_counter::measure(|| pair = Some(Pair::new(20, 50, 100))).bytes_current;
    let mut pair = pair.unwrap();
    let (mut done, mut first) = (0, None);
    for rpcs in [250_000, 500_000, 1_000_000, 2_000_000, 4_000_000] {
        heap += allocation_counter::measure(|| _ = pair.run(rpcs - done)).bytes_current;
        done = rpcs;
        let (seconds, ratio) = ((pair.now - Time::ZERO).as_secs(), heap as f64 / *first.get_or_insert(heap) as f64);
        println!("heap after {rpcs:>7} RPCs, {seconds:>3} virtual seconds: {heap} bytes, {ratio:.2}x");
    }
}

fn main() {
    cost_per_packet(50, 200_000);
    cost_per_packet(20_000, 20_000);
    memory();
}
