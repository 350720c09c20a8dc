//! Two adapters with one connection between them. Host 0 posts the work.

use std::collections::VecDeque;
use std::time::Duration;

use homafab_base::{BitRate, Engine, FaultInjector, Faults, Level, MacAddr, Time};
use homafab_baselines::iwarp::Iwarp;
use homafab_baselines::roce::{Address, Config, Peer, Roce, Version};
use homafab_baselines::verbs::{Access, Completion, CompletionQueue, Device, QueuePair, Slice};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ONE_WAY: Duration = Duration::from_micros(5);
/// Sequence numbers wrap soon after it.
const FIRST_PSN: u32 = 0xFF_FFF0;

pub(crate) trait Link {
    fn device(&mut self, host: usize) -> &mut impl Device<Memory = Vec<u8>>;

    /// Both hosts' first.
    fn handles(&self) -> (CompletionQueue, QueuePair);

    fn run_for(&mut self, time: Duration);

    fn run(&mut self) {
        self.run_for(Duration::from_secs(10));
    }

    fn pair(&self) -> QueuePair {
        self.handles().1
    }

    fn register(&mut self, host: usize, bytes: Vec<u8>, allowed: &[Access]) -> Slice {
        self.device(host).verbs().regions.register(bytes, allowed)
    }

    fn post_receive(&mut self, id: u64, length: usize) {
        let (local, pair) = (self.register(1, vec![0; length], &[]), self.pair());
        self.device(1).verbs().post_receive(pair, id, local).unwrap();
    }

    fn completions(&mut self, host: usize) -> Vec<Completion> {
        let queue = self.handles().0;
        std::iter::from_fn(|| self.device(host).verbs().poll(queue)).collect()
    }

    /// Each completion's id and memory. All must have succeeded.
    fn finished(&mut self, host: usize) -> Vec<(u64, Vec<u8>)> {
        let completions = self.completions(host).into_iter().inspect(|completion| completion.result.unwrap());
        let regions = &mut self.device(host).verbs().regions;
        completions
            .map(|it| (it.id, regions.deregister(it.local.key).unwrap()[..it.local.length as usize].into()))
            .collect()
    }
}

pub(crate) struct OverEthernet {
    hosts: [Roce<Vec<u8>>; 2],
    handles: (CompletionQueue, QueuePair),
    injector: FaultInjector<(usize, Vec<u8>)>,
    path: VecDeque<(Time, (usize, Vec<u8>))>,
    now: Time,
}

pub(crate) fn roce(version: Version, faults: Faults, seed: u64, retries: u32) -> OverEthernet {
    let ips = if seed % 5 == 4 { ["fd00::1", "fd00::2"] } else { ["10.0.0.1", "10.0.0.2"] };
    let addresses = ips.map(|ip| Address { ip: ip.parse().unwrap(), mac: MacAddr::zero() });
    let mut config = Config::new(BitRate::from_mbps(10_000));
    (config.version, config.timeout, config.retries) = (version, Duration::from_micros(200), retries);
    let mut hosts = addresses.map(|address| Roce::new(address, config));
    let [handles, _] = [0, 1].map(|host| {
        let queue = hosts[host].verbs().create_queue();
        let pair = hosts[host].create_pair(queue, Level::LOWEST, FIRST_PSN);
        hosts[host].connect(pair, Peer { address: addresses[1 - host], queue_pair: pair.number(), psn: FIRST_PSN });
        (queue, pair)
    });
    OverEthernet {
        hosts,
        handles,
        injector: FaultInjector::new(faults, 4 * ONE_WAY, seed),
        path: VecDeque::new(),
        now: Time::ZERO,
    }
}

impl Link for OverEthernet {
    fn device(&mut self, host: usize) -> &mut impl Device<Memory = Vec<u8>> {
        &mut self.hosts[host]
    }

    fn handles(&self) -> (CompletionQueue, QueuePair) {
        self.handles
    }

    fn run_for(&mut self, time: Duration) {
        let (Self { hosts, injector, path, now, .. }, mut frame) = (self, Vec::new());
        let end = *now + time;
        loop {
            let waiting =
                [hosts[0].deadline(), hosts[1].deadline(), injector.deadline(), path.front().map(|(at, _)| *at)];
            let Some(next) = waiting.into_iter().flatten().min().filter(|next| *next < end) else { return };
            *now = next.max(*now);
            for (_, (to, frame)) in path.drain(..path.partition_point(|(at, _)| at <= now)) {
                hosts[to].receive(*now, &frame);
            }
            path.extend(std::iter::from_fn(|| injector.pop(*now)).map(|(_, held)| (*now + ONE_WAY, held)));
            for (from, host) in hosts.iter_mut().enumerate() {
                while host.transmit(*now, &mut frame).is_some() {
                    path.extend(injector.pass(*now, (1 - from, frame.clone())).map(|frame| (*now + ONE_WAY, frame)));
                }
            }
        }
    }
}

pub(crate) struct OverStream {
    hosts: [Iwarp<Vec<u8>>; 2],
    handles: (CompletionQueue, QueuePair),
    rng: ChaCha8Rng,
}

pub(crate) fn iwarp(seed: u64) -> OverStream {
    let mut hosts = [(); 2].map(|()| Iwarp::default());
    let [handles, _] = [0, 1].map(|host| {
        let queue = hosts[host].verbs().create_queue();
        (queue, hosts[host].create_pair(queue, host == 0))
    });
    OverStream { hosts, handles, rng: ChaCha8Rng::seed_from_u64(seed) }
}

impl Link for OverStream {
    fn device(&mut self, host: usize) -> &mut impl Device<Memory = Vec<u8>> {
        &mut self.hosts[host]
    }

    fn handles(&self) -> (CompletionQueue, QueuePair) {
        self.handles
    }

    fn run_for(&mut self, _: Duration) {
        let (pair, mut streams) = (self.pair(), [Vec::new(), Vec::new()]);
        loop {
            for (host, stream) in self.hosts.iter_mut().zip(&mut streams) {
                while host.transmit(pair, stream) {}
            }
            if streams.iter().all(Vec::is_empty) {
                return;
            }
            for (host, stream) in self.hosts.iter_mut().zip(streams.iter_mut().rev()) {
                let piece: Vec<_> = stream.drain(..stream.len().min(self.rng.random_range(1..2_000))).collect();
                host.receive(pair, &piece);
            }
        }
    }
}
