//! Hosts in namespaces around one `homafab switch`, set up as the lab sets up its own.

use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};
use std::time::Duration;

use homafab_base::io::{Netlink, end_with_this_thread, interface};
use homafab_base::{BitRate, Cutoffs, Link};
use homafab_controller::{Controller, Fabric, Policy, Settings};
use homafab_p4runtime::{Client, ClientOptions};
use tokio::runtime::Runtime;

use crate::homafab;
use crate::namespace::{Namespace, ip};

/// Low enough that two cores carry the switch and every host, with time to spare.
pub(super) const RATE: BitRate = BitRate::from_mbps(200);
pub(super) const CUTOFFS: Cutoffs = Cutoffs([0, 0, 0, 0, 1_000_000, 15_000, 2_800, 500]);
const P4RUNTIME: &str = "127.0.0.1:9559";
/// The address by which hosts know their switch. No packet carries it.
const GATEWAY: &str = "10.0.255.254";

pub(super) struct Star {
    hosts: Vec<Namespace>,
    switch: Child,
}

impl Drop for Star {
    fn drop(&mut self) {
        let _ = self.switch.kill().and_then(|()| self.switch.wait());
    }
}

fn set_up_host(host: &homafab_controller::Host) {
    ip(&format!("link set eth0 address {}", host.mac));
    ip(&format!("address add {}/32 dev eth0", host.address));
    ip(&format!("neighbour add {GATEWAY} lladdr {} dev eth0", Fabric::switch_mac(0)));
    // TCP as a datacenter would tune it. The switch marks from a queue of 30 KB, and quinn heeds ECN too.
    ip(&format!("route add default via {GATEWAY} dev eth0 onlink rto_min 5ms quickack 1 features ecn"));
    std::fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0").unwrap();
    Netlink::open().unwrap().shape_host(interface("eth0").unwrap().index, Link::ethernet(RATE)).unwrap();
}

impl Star {
    pub(super) fn new(count: usize) -> Self {
        let (fabric, middle) = (Fabric::star(count as u16), Namespace::enter_new());
        let mut command = homafab();
        command.args(format!("switch --rate {}Mbit --overhead 24", RATE.bps() / 1_000_000).split(' '));
        command.args(["--grpc-addr", P4RUNTIME]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut hosts = Vec::new();
        for host in &fabric.hosts {
            let (namespace, port) = (Namespace::enter_new(), host.at.port);
            namespace.cable("eth0", &middle, &format!("p{port}"));
            set_up_host(host);
            command.args(format!("-i {port}@p{port} --uplinks {port}").split(' '));
            hosts.push(namespace);
        }

        middle.enter();
        let mut star = Self { hosts, switch: end_with_this_thread(&mut command).spawn().unwrap() };
        while TcpStream::connect(P4RUNTIME).is_err() {
            assert!(star.switch.try_wait().unwrap().is_none(), "{command:?} has ended");
            std::thread::sleep(Duration::from_millis(20));
        }
        let options = ClientOptions { timeout: Duration::from_secs(60), ..ClientOptions::new(P4RUNTIME) };
        let mut controller = Controller::install(Client::connect(options).unwrap(), false).unwrap();
        controller.configure(&Settings::default()).unwrap();
        controller.route(&fabric, 0).unwrap();
        controller.push(&Policy::uniform(CUTOFFS)).unwrap();
        star
    }

    pub(super) fn hosts(&self) -> usize {
        self.hosts.len()
    }

    pub(super) fn address(host: usize) -> IpAddr {
        Ipv4Addr::new(10, 0, 0, 1 + host as u8).into()
    }

    /// Moves this thread into a host, and gives that host a thread of its own. Dropping it closes the host's sockets.
    pub(super) fn start(&self, host: usize) -> Runtime {
        self.hosts[host].enter();
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    }
}
