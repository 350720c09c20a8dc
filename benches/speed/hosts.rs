//! Homa against kernel TCP on one veth pair. The client is one thread, and the server another.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use homafab_base::io::disable_offloads;
use nix::time::ClockId;

use crate::namespace::{Namespace, ip};
use crate::{ROUNDS, compare, homa, interleave, tcp};

pub(crate) const INTERFACE: &str = "eth0";
pub(crate) const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 254)), 4000);
pub(crate) const RESPONSE: usize = 50;
const MAX_PEERS: u8 = 100;
const WARM_UP: Duration = Duration::from_millis(200);
const MEASURED: Duration = Duration::from_secs(1);

/// Each peer keeps `depth` calls outstanding.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub peers: u8,
    pub depth: usize,
    pub request: usize,
    pub waiting: Waiting,
}

/// How both ends wait for work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiting {
    Sleeping,
    Polling,
    /// As each does for its users: TCP sleeps, and Homa polls briefly first.
    Usual,
}

pub(crate) fn peer_address(index: u8) -> IpAddr {
    [10, 0, 0, 1 + index].into()
}

/// One end of the pair.
pub(crate) trait End: Send {
    /// Waits a little for work, and does it. A client adds how long each call took that has ended.
    fn step(&mut self, latencies: &mut Vec<Duration>);
}

pub(crate) type Open = fn(Load) -> Box<dyn End>;

struct Figures {
    p50_us: f64,
    p99_us: f64,
    per_second: f64,
    /// Both threads', with all that the kernel did for them.
    per_cpu_second: f64,
}

pub(crate) fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap().into()
}

/// Keeps this thread to one of the cores that it may use.
pub(crate) fn pin(rank: usize) {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (this, mut one) = (nix::unistd::Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(this).unwrap();
    if let Some(core) = (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).nth(rank) {
        one.set(core).and_then(|()| sched_setaffinity(this, &one)).unwrap();
    }
}

struct Pair([Namespace; 2]);

impl Pair {
    fn new(has_offloads: bool) -> Self {
        let [server, client] = [(); 2].map(|()| Namespace::enter_new());
        server.cable(INTERFACE, &client, INTERFACE);
        for (namespace, addresses) in
            [(&server, vec![SERVER.ip()]), (&client, (0..MAX_PEERS).map(peer_address).collect())]
        {
            namespace.enter();
            addresses.iter().for_each(|address| ip(&format!("address add {address}/24 dev {INTERFACE}")));
            if !has_offloads {
                disable_offloads(INTERFACE).unwrap();
            }
        }
        Self([server, client])
    }

    fn measure(&self, [server, client]: [Open; 2], load: Load) -> Figures {
        let [mut server, mut client] = [(server, &self.0[0]), (client, &self.0[1])].map(|(open, namespace)| {
            namespace.enter();
            open(load)
        });
        let is_over = AtomicBool::new(false);
        let mut run_for = |time| {
            let (mut latencies, started, cpu) = (Vec::with_capacity(1 << 20), Instant::now(), cpu_time());
            while started.elapsed() < time {
                client.step(&mut latencies);
            }
            (latencies, started.elapsed(), cpu_time() - cpu)
        };
        let (mut latencies, elapsed, cpu) = std::thread::scope(|scope| {
            scope.spawn(|| {
                pin(0);
                while !is_over.load(Ordering::Relaxed) {
                    server.step(&mut Vec::new());
                }
            });
            let client = scope.spawn(|| {
                pin(1);
                run_for(WARM_UP);
                run_for(MEASURED)
            });
            let measured = client.join();
            is_over.store(true, Ordering::Relaxed);
            measured.unwrap()
        });
        latencies.sort();
        let [p50_us, p99_us] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e6);
        let [per_second, per_cpu_second] = [elapsed, cpu].map(|time| latencies.len() as f64 / time.as_secs_f64());
        Figures { p50_us, p99_us, per_second, per_cpu_second }
    }
}

/// The first `N` of Homa, TCP with its offloads, and TCP without them.
fn race<const N: usize>(load: Load) -> [Vec<Figures>; N] {
    let (plain, offloaded) = (Pair::new(false), Pair::new(true));
    let sides = [(&plain, homa::ENDS), (&offloaded, tcp::ENDS), (&plain, tcp::ENDS)];
    interleave(ROUNDS, |side| sides[side].0.measure(sides[side].1, load))
}

pub(crate) fn round_trip() {
    for (how, waiting) in [("sleeping", Waiting::Sleeping), ("polling", Waiting::Polling)] {
        let [ours, theirs] = race(Load { peers: 1, depth: 1, request: 50, waiting });
        compare(&format!("50-byte round trip, {how}, P50, against TCP"), "us", [&ours, &theirs], |it| it.p50_us);
        compare(&format!("50-byte round trip, {how}, P99, against TCP"), "us", [&ours, &theirs], |it| it.p99_us);
    }
}

pub(crate) fn calls() {
    let [ours, theirs] = race(Load { peers: MAX_PEERS, depth: 1, request: 50, waiting: Waiting::Usual });
    compare("50-byte calls of 100 peers, by CPU time, against TCP", "kcalls/s", [&ours, &theirs], |it| {
        it.per_cpu_second / 1e3
    });
}

pub(crate) fn bulk() {
    let [ours, with, without] = race(Load { peers: 1, depth: 2, request: 1_000_000, waiting: Waiting::Usual });
    for (how, theirs) in [("off", &without), ("on", &with)] {
        let name = |what| format!("1 MB messages, {what}, against TCP with offloads {how}");
        compare(&name("goodput"), "Gbit/s", [&ours, theirs], |it| it.per_second * 8e-3);
        compare(&name("CPU time"), "ns/byte", [&ours, theirs], |it| 1e3 / it.per_cpu_second);
    }
}
