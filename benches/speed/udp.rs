//! Homa over UDP against kernel TCP and quinn, all on tokio, on one veth pair with offloads on.
//!
//! Homa and TCP are `homafab perf`. Each end is one thread on a core of its own, and sleeps when it has no work.

use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use nix::time::ClockId;
use nix::unistd::Pid;
use serde_json::Value;

use crate::hosts::{INTERFACE, RESPONSE, SERVER, cpu_time, pin};
use crate::namespace::{Namespace, ip};
use crate::quic::{self, Congestion, Tuning};
use crate::{ROUNDS, compare, homafab, interleave, output};

const CLIENT: &str = "10.0.0.1";
const MEASURED: Duration = Duration::from_secs(1);
/// As `perf` has it.
const WARM_UP: Duration = Duration::from_millis(100);
const MESSAGE: usize = 1_000_000;
/// One message is on the wire while the next is handed over. More make neither side faster.
const BULK_CALLS: usize = 2;

struct Figures {
    per_second: f64,
    p50_us: f64,
    /// Both ends', with all that the kernel did for them.
    per_cpu_second: f64,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The server's namespace and the client's.
struct Pair([Namespace; 2]);

impl Pair {
    fn new(mtu: u16) -> Self {
        let [server, client] = [(); 2].map(|()| Namespace::enter_new());
        server.cable(INTERFACE, &client, INTERFACE);
        for (namespace, address) in [(&server, SERVER.ip().to_string()), (&client, CLIENT.into())] {
            namespace.enter();
            ip(&format!("address add {address}/24 dev {INTERFACE}"));
            ip(&format!("link set {INTERFACE} mtu {mtu}"));
        }
        Self([server, client])
    }

    /// Runs a thread at one end. The processes that it starts inherit its namespace and its core.
    fn at<T: Send>(&self, end: usize, work: impl FnOnce() -> T + Send) -> T {
        let placed = || {
            self.0[end].enter();
            pin(end);
            work()
        };
        std::thread::scope(|scope| scope.spawn(placed).join().unwrap())
    }

    /// `shared` are arguments for both ends.
    fn perf(&self, shared: &[&str], load: &str) -> Figures {
        let mut listen = homafab();
        listen.args(["perf", "--listen", &SERVER.to_string()]).args(shared).stderr(Stdio::null());
        let server = Server(self.at(0, || listen.spawn().unwrap()));
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(server.0.id() as i32)).unwrap();
        std::thread::sleep(WARM_UP);
        let (mut client, before) = (homafab(), clock.now().unwrap());
        client.args(["perf", &SERVER.to_string(), "--format=json", "--duration=1s"]).args(shared).args(load.split(' '));
        let figures: Value = serde_json::from_str(&self.at(1, || output(&mut client))).unwrap();
        let server_cpu =
            Duration::from(clock.now().unwrap() - before).as_secs_f64() * MEASURED.div_duration_f64(MEASURED + WARM_UP);
        let figure = |name: &str| figures[name].as_f64().unwrap();
        let per_cpu_second = figure("calls") / (figure("cpu_seconds") + server_cpu);
        Figures { per_second: figure("calls_per_second"), p50_us: figure("p50_us"), per_cpu_second }
    }

    /// Bulk calls, each on a stream of its own. The server takes quinn's chunks as they are, and does not even join them.
    fn quinn(&self) -> Figures {
        let tuning = Tuning { congestion: Congestion::Cubic, mtu: 1_500 };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let serve = async move {
            let endpoint = tuning.server(SERVER);
            let connection = endpoint.accept().await.unwrap().await.unwrap();
            while let Ok((mut response, mut request)) = connection.accept_bi().await {
                tokio::spawn(async move {
                    let mut chunks = [const { Bytes::new() }; 64];
                    while let Ok(Some(_)) = request.read_chunks(&mut chunks).await {}
                    response.write_all(&[7; RESPONSE]).await
                });
            }
        };
        let call = async move {
            tokio::time::sleep(WARM_UP).await;
            let endpoint = tuning.client(SocketAddr::new(CLIENT.parse().unwrap(), 0));
            let (connection, calls) = (quic::connect(&endpoint, SERVER).await, Arc::new(AtomicU64::new(0)));
            for _ in 0..BULK_CALLS {
                let (connection, calls, message) =
                    (connection.clone(), Arc::clone(&calls), Bytes::from(vec![7; MESSAGE]));
                tokio::spawn(async move {
                    while let Ok((mut request, mut response)) = connection.open_bi().await
                        && request.write_chunk(message.clone()).await.is_ok()
                        && request.finish().is_ok()
                        && response.read_to_end(RESPONSE).await.is_ok()
                    {
                        calls.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            tokio::time::sleep(WARM_UP).await;
            let (before, cpu) = (calls.load(Ordering::Relaxed), cpu_time());
            tokio::time::sleep(MEASURED).await;
            let (calls, cpu) = ((calls.load(Ordering::Relaxed) - before) as f64, cpu_time() - cpu);
            connection.close(0u8.into(), b"");
            endpoint.wait_idle().await;
            Figures {
                per_second: calls / MEASURED.as_secs_f64(),
                p50_us: f64::NAN,
                per_cpu_second: calls / cpu.as_secs_f64(),
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| self.at(0, || runtime().block_on(serve)));
            self.at(1, || runtime().block_on(call))
        })
    }

    fn against_tcp(&self, load: &str) -> [Vec<Figures>; 2] {
        interleave(ROUNDS, |side| self.perf(&[], &format!("{load} --transport={}", ["homa", "tcp"][side])))
    }
}

pub(crate) fn run() {
    let (usual, jumbo) = (Pair::new(1_500), Pair::new(9_000));
    let bulk = format!("--size={MESSAGE} --concurrency={BULK_CALLS}");
    let (goodput, cpu) = (|it: &Figures| it.per_second * 8e-3, |it: &Figures| 1e3 / it.per_cpu_second);
    for (pair, mtu) in [(&usual, "1,500"), (&jumbo, "9,000")] {
        let [ours, theirs] = pair.against_tcp(&bulk);
        compare(&format!("UDP, 1 MB messages, MTU {mtu}, goodput, against TCP"), "Gbit/s", [&ours, &theirs], goodput);
    }

    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, [b'k'; 32]).unwrap();
    let sealed = ["--key", key.path().to_str().unwrap()];
    let [ours, theirs] = interleave(ROUNDS, |side| if side == 0 { usual.perf(&sealed, &bulk) } else { usual.quinn() });
    compare("UDP, encrypted, 1 MB messages, goodput, against quinn", "Gbit/s", [&ours, &theirs], goodput);
    compare("UDP, encrypted, 1 MB messages, CPU time, against quinn", "ns/byte", [&ours, &theirs], cpu);

    for (who, peers) in [("100 peers", 100), ("one peer, 100 at once", 1)] {
        let [ours, theirs] = usual.against_tcp(&format!("--concurrency=100 --peers={peers}"));
        let name = format!("UDP, 50-byte calls of {who}, by CPU time, against TCP");
        compare(&name, "kcalls/s", [&ours, &theirs], |it| it.per_cpu_second / 1e3);
    }
    let [ours, theirs] = usual.against_tcp("--concurrency=1");
    compare("UDP, 50-byte round trip, sleeping, P50, against TCP", "us", [&ours, &theirs], |it| it.p50_us);
}
