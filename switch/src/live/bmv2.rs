//! Runs an unmodified `simple_switch_grpc`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use homafab_base::io::{Netlink, Poller, Waker, disable_offloads, end_with_this_thread, now};
use homafab_base::{Level, Port};
use homafab_p4runtime::{Client, ClientOptions, Target};

use super::shaper::Shaper;
use super::{Status, StatusServer};
use crate::PortConfig;

const START_TIMEOUT: Duration = Duration::from_secs(20);
/// How often the kernel's queues are read. A peak between two readings is missed.
const SAMPLE: Duration = Duration::from_millis(10);

/// How to start BMv2.
#[derive(Clone, Debug)]
pub struct Bmv2Options {
    /// Each port's interface and link. A port with no link has no shaper.
    pub ports: Vec<(Port, String, PortConfig)>,
    /// Where it serves P4Runtime. Port 0 picks a free one.
    pub address: SocketAddr,
    /// Its P4Runtime device id.
    pub device_id: u64,
    /// The port for packet in and out.
    pub cpu_port: Option<Port>,
}

/// A running BMv2. Dropping it ends the process and removes its shapers.
pub struct Bmv2 {
    child: Option<Child>,
    address: SocketAddr,
    netlink: Netlink,
    shapers: Vec<Shaper>,
    ports: Vec<Attachment>,
    recent_peak: [u64; Level::COUNT],
    poller: Poller,
}

/// One port's interfaces, and what the kernel has counted on them.
struct Attachment {
    /// The port's own interface.
    outside: Counter,
    /// The one that BMv2 uses. It is the same, if the port has no shaper.
    inside: Counter,
}

/// The frames that have left and reached an interface since the start.
struct Counter {
    interface: String,
    first: (u64, u64),
    last: (u64, u64),
}

impl Counter {
    fn start(netlink: &mut Netlink, interface: &str) -> io::Result<Self> {
        netlink.frames(interface).map(|first| Self { interface: interface.into(), first, last: first })
    }

    /// An interface that has been deleted keeps its last reading.
    fn read(&mut self, netlink: &mut Netlink) -> (u64, u64) {
        if let Ok((sent, received)) = netlink.frames(&self.interface) {
            self.last = (self.last.0.max(sent), self.last.1.max(received));
        }
        (self.last.0 - self.first.0, self.last.1 - self.first.1)
    }
}

/// Checks that nobody listens there, since gRPC would share the port, and fills in port 0.
fn free(address: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address);
    listener.map_err(|error| io::Error::new(error.kind(), format!("cannot serve on {address}: {error}")))?.local_addr()
}

/// Passes BMv2's errors on. In a network namespace it also complains five times a second for each
/// port, whose state it looks for in another namespace's `/sys`.
fn relay(log: ChildStderr) -> io::Result<()> {
    let mut lines = BufReader::new(log).lines().map_while(Result::ok).filter(|line| !line.starts_with("open: "));
    lines.try_for_each(|line| writeln!(io::stderr(), "{line}"))
}

impl Bmv2 {
    /// The program's name.
    pub const PROGRAM: &str = "simple_switch_grpc";

    /// Checks that the program is on PATH and runs. Returns whether it was built with Thrift.
    pub fn probe() -> io::Result<bool> {
        let help = Command::new(Self::PROGRAM).arg("--help").output().map_err(|error| {
            let fix = "install p4lang's p4lang-bmv2 package, or use their p4lang/behavioral-model image";
            io::Error::new(error.kind(), format!("cannot run {} from PATH ({error}): {fix}", Self::PROGRAM))
        })?;
        Ok(String::from_utf8_lossy(&help.stdout).contains("--thrift-port"))
    }

    /// Shapes the ports, starts BMv2 with no program, and waits until it answers.
    ///
    /// The process is killed if the calling thread ends.
    pub fn start(options: &Bmv2Options) -> io::Result<Self> {
        let mut command = Command::new(Self::PROGRAM);
        command.args(["--no-p4", "--device-id", &options.device_id.to_string()]);
        if Self::probe()? {
            // Nothing here uses Thrift, but two switches cannot both have its default port.
            command.args(["--thrift-port", &free(([127, 0, 0, 1], 0).into())?.port().to_string()]);
        }
        let mut this = Self {
            child: None,
            address: free(options.address)?,
            netlink: Netlink::open()?,
            shapers: Vec::new(),
            ports: Vec::new(),
            recent_peak: [0; Level::COUNT],
            poller: Poller::new(Duration::ZERO)?,
        };
        for (port, interface, config) in &options.ports {
            let attached = this.attach(interface, config).map_err(|error| {
                let needs = "it needs CAP_NET_ADMIN, and the kernel's veth, htb, ingress, u32 and mirred";
                io::Error::new(error.kind(), format!("cannot shape {interface} ({error}): {needs}"))
            })?;
            // With offloads on, libpcap gives each frame 64 KB of its ring, and so has room for very few.
            disable_offloads(&attached)?;
            command.args(["-i", &format!("{port}@{attached}")]);
            let outside = Counter::start(&mut this.netlink, interface)?;
            this.ports.push(Attachment { outside, inside: Counter::start(&mut this.netlink, &attached)? });
        }
        if this.shapers.len() < this.ports.len() {
            tracing::warn!(
                "BMv2 cannot finish offloads on a port with no rate: run `ethtool -K IFACE tx off` on its host"
            );
        }
        command.args(["--", "--priority-queues", "8", "--grpc-server-addr", &this.address.to_string()]);
        command.args(options.cpu_port.iter().flat_map(|port| ["--cpu-port".into(), port.to_string()]));
        end_with_this_thread(&mut command).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        if let Some(log) = this.child.insert(command.spawn()?).stderr.take() {
            std::thread::spawn(|| relay(log));
        }
        this.wait_until_it_answers(options.device_id)?;
        Ok(this)
    }

    /// Returns the interface that BMv2 should use for this one.
    fn attach(&mut self, interface: &str, config: &PortConfig) -> io::Result<String> {
        let Some(link) = config.link else { return Ok(interface.into()) };
        let shaper = Shaper::new(&mut self.netlink, interface, link)?;
        let (installed, inner) = (shaper.install(&mut self.netlink, config.buffer), shaper.inner.clone());
        self.shapers.push(shaper);
        installed.map(|()| inner)
    }

    fn wait_until_it_answers(&mut self, device_id: u64) -> io::Result<()> {
        let options = ClientOptions { device_id, election_id: None, ..ClientOptions::new(self.address.to_string()) };
        let started = Instant::now();
        while let Err(error) = Client::connect(options.clone()).and_then(|mut client| client.pipeline()) {
            self.check_alive()?;
            if started.elapsed() > START_TIMEOUT {
                return Err(io::Error::other(format!("{} did not answer: {error}", Self::PROGRAM)));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn check_alive(&mut self) -> io::Result<()> {
        match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => Err(io::Error::other(format!("{} ended with {status}", Self::PROGRAM))),
            None => Ok(()),
        }
    }

    /// Where it serves P4Runtime.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A handle that makes [`run`](Self::run) ask `keep_going` at once.
    pub fn waker(&self) -> Waker {
        self.poller.waker()
    }

    /// Watches the process and its queues until `keep_going` says no, or the process ends.
    pub fn run(&mut self, server: Option<&StatusServer>, mut keep_going: impl FnMut() -> bool) -> io::Result<()> {
        server.map(|server| self.poller.watch(&server.0, 0)).transpose()?;
        let (mut ready, pause) = (Vec::new(), if server.is_some() { SAMPLE } else { 20 * SAMPLE });
        loop {
            self.poller.wait(Some(now() + pause), &mut ready)?;
            if !keep_going() {
                return Ok(());
            }
            self.check_alive()?;
            if let Some(server) = server {
                self.sample()?;
                server.serve(|| self.status())?;
            }
        }
    }

    fn sample(&mut self) -> io::Result<()> {
        let (time, qdiscs) = (now(), self.netlink.queues()?);
        let levels = self.shapers.iter_mut().map(|shaper| shaper.observe(time, &qdiscs));
        self.recent_peak = Level::fullest(levels.chain([self.recent_peak]));
        Ok(())
    }

    /// What the kernel has seen of it.
    pub fn status(&mut self) -> io::Result<Status> {
        let (mut received, mut added_segments, mut emitted) = (0, 0, 0);
        for Attachment { outside, inside } in &mut self.ports {
            // In this order, a frame that comes between the two readings is not taken for a segment.
            let (sent, after_cutting) = inside.read(&mut self.netlink);
            let (_, arrived) = outside.read(&mut self.netlink);
            received += arrived.max(after_cutting);
            added_segments += after_cutting.saturating_sub(arrived);
            emitted += sent;
        }
        let mut status = Status {
            received,
            added_segments,
            copies: emitted.saturating_sub(received),
            socket_drops: received.saturating_sub(emitted),
            recent_peak: std::mem::take(&mut self.recent_peak),
            ..Status::default()
        };
        self.sample()?;
        self.shapers.iter().for_each(|shaper| shaper.report(&mut status));
        Ok(Status { sent: emitted.saturating_sub(status.buffer_drops), ..status })
    }
}

impl Drop for Bmv2 {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.shapers.iter().for_each(|shaper| shaper.remove(&mut self.netlink));
    }
}
