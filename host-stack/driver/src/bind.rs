//! From an interface's name to a running driver.

use std::net::IpAddr;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::io::{Netlink, NetworkInterface};
use homafab_proto::{Body, Config, Homa};

use crate::driver::Driver;
use crate::endpoint::Endpoint;
use crate::error::BindError;
use crate::link::Link;
use crate::ports::Ports;
use crate::settings::{Settings, first_id, mtu_of};
use crate::thread;

/// For interfaces that report no rate.
const DEFAULT_RATE: BitRate = BitRate::from_mbps(10_000);
/// Linux's `unsched_bytes`. With no RTT given, the BDP is taken to be this.
const LINUX_UNSCHEDULED: u64 = 40_000;

impl Endpoint {
    /// Opens a raw endpoint, which speaks IP protocol 146 as Linux Homa does, on an interface's first address.
    ///
    /// It needs `CAP_NET_RAW`. With port 0 it only makes calls.
    pub fn bind(interface: &str, port: u16) -> Result<Self, BindError> {
        Self::builder(interface).port(port).bind()
    }

    /// Starts on a raw endpoint with other settings.
    pub fn builder(interface: &str) -> Builder {
        Builder::new(interface)
    }
}

/// A raw endpoint's settings. Get one from [`Endpoint::builder`].
#[must_use]
pub struct Builder {
    interface: String,
    port: u16,
    address: Option<IpAddr>,
    peer: Option<IpAddr>,
    settings: Settings,
    first_id: u64,
    is_portable: bool,
}

impl Builder {
    fn new(interface: &str) -> Self {
        let interface = interface.into();
        Self {
            interface,
            port: 0,
            address: None,
            peer: None,
            settings: Settings::default(),
            first_id: first_id(),
            is_portable: false,
        }
    }

    /// The port to serve on. With 0, the default, the endpoint gets a free one and only makes calls.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Which of the interface's addresses to use. The default is the first, with IPv4 before IPv6.
    pub fn address(self, address: IpAddr) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Uses whichever of the interface's addresses suits this peer.
    pub fn toward(self, peer: IpAddr) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// The link's rate, if not the one that the interface reports.
    pub fn rate(mut self, rate: BitRate) -> Self {
        self.settings.rate = Some(rate);
        self
    }

    /// The network's unloaded round trip, which sizes the windows.
    pub fn round_trip(mut self, round_trip: Duration) -> Self {
        self.settings.round_trip = Some(round_trip);
        self
    }

    /// The id of the first call, in place of a random one. It makes a capture repeatable.
    pub fn first_id(self, first_id: u64) -> Self {
        Self { first_id, ..self }
    }

    /// Moves frames through pnet's channel, as an endpoint does by itself where the kernel gives it no packet ring.
    pub fn portable(self) -> Self {
        Self { is_portable: true, ..self }
    }

    /// Changes protocol settings, after they have been derived from the interface.
    pub fn configure(mut self, adjust: impl FnOnce(&mut Config) + Send + 'static) -> Self {
        self.settings.adjustments.push(Box::new(adjust));
        self
    }

    /// Opens the endpoint in this thread's network namespace, and starts its thread.
    pub fn bind(self) -> Result<Endpoint, BindError> {
        Ok(thread::start(self.open()?)?)
    }

    /// Opens a driver with no thread, for a program that has its own event loop.
    pub fn open<B: Body>(mut self) -> Result<Driver<B>, BindError> {
        let interface =
            homafab_base::io::interface(&self.interface).map_err(|error| BindError::Interface(error.to_string()))?;
        if !interface.is_up() {
            return Err(BindError::Interface(format!("{0} is down: run `ip link set {0} up`", interface.name)));
        }
        let address = self.choose_address(&interface)?;
        let mut netlink = Netlink::open()?;
        let mtu = mtu_of(&mut netlink, &interface.name)?;

        let rate = self.settings.rate.or_else(|| homafab_base::io::link_rate(&interface.name)).unwrap_or(DEFAULT_RATE);
        let mut config = self.settings.derive(rate, LINUX_UNSCHEDULED, mtu);
        config.serve = self.port != 0;
        (config.probe_generation, config.probe_mtu) = (true, true);
        self.settings.adjust(&mut config);
        if let Some(mtu) = mtu.filter(|mtu| config.mtu > *mtu) {
            return Err(BindError::Interface(format!("{} has an MTU of {mtu}, not {}", interface.name, config.mtu)));
        }

        let ports = Ports::claim(address, self.port, self.first_id)?;
        let engine = Homa::new((address, ports.own()).into(), config, self.first_id)?;
        Ok(Driver { engine, link: Link::open(&interface, address, ports, netlink, self.is_portable)? })
    }

    fn choose_address(&self, interface: &NetworkInterface) -> Result<IpAddr, BindError> {
        let suits = |address: IpAddr| match (self.address, self.peer) {
            (Some(wanted), _) => address == wanted,
            (None, Some(peer)) => address.is_ipv4() == peer.is_ipv4(),
            (None, None) => true,
        };
        let best = interface.ips.iter().filter(|network| suits(network.ip())).min_by_key(|network| {
            let is_link_local = matches!(network.ip(), IpAddr::V6(v6) if v6.is_unicast_link_local());
            (!self.peer.is_some_and(|peer| network.contains(peer)), network.is_ipv6(), is_link_local)
        });
        best.map(|network| network.ip()).ok_or_else(|| {
            let wanted = match (self.address, self.peer) {
                (Some(address), _) => format!("address {address}"),
                (None, Some(peer)) => format!("address that could reach {peer}"),
                (None, None) => "IP address".into(),
            };
            BindError::Interface(format!("{} has no {wanted}", interface.name))
        })
    }
}
