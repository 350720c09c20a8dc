//! From an address to a running UDP endpoint.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::io::Netlink;
use homafab_proto::wire::udp;
use homafab_proto::{Config, ConfigError, Encapsulation, Homa, PathChoice};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::gate::Gate;
use super::key::Key;
use super::outbox::MAX_RUN;
use super::socket;
use super::worker::{TICK, Worker};
use crate::endpoint::Endpoint;
use crate::error::BindError;
use crate::settings::{Settings, first_id, mtu_of};
use crate::shared::Shared;

/// Containers and virtual machines do not know their link's rate. This is high enough not to hold a host back.
const DEFAULT_RATE: BitRate = BitRate::from_mbps(100_000);
/// Linux Homa's `unsched_bytes` as it is deployed at 100 Gbit/s. It fits in one run.
const ASSUMED_BDP: u64 = 60_000;
/// Grants must also cover the time that a process takes to wake up. At 100 Gbit/s this gives Linux's 1.6 MB.
const WAKE_UP: Duration = Duration::from_micros(128);
/// A peer answers probes on its application's runtime, which a slow handler can hold up.
const MIN_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_DEFAULT_WORKERS: usize = 8;
const MAX_WORKERS: usize = 64;

impl Endpoint {
    /// Opens an endpoint on a UDP port, or with port 0 on a free one. It needs no privilege.
    ///
    /// Call it inside a tokio runtime that has I/O enabled, which then runs the endpoint. `[::]` takes both IPv4 and IPv6.
    pub fn bind_udp(address: SocketAddr) -> Result<Self, BindError> {
        Self::udp(address).bind()
    }

    /// Starts on a UDP endpoint with other settings.
    pub fn udp(address: SocketAddr) -> UdpBuilder {
        UdpBuilder { address, key: None, workers: None, settings: Settings::default() }
    }
}

/// A UDP endpoint's settings. Get one from [`Endpoint::udp`].
#[must_use]
pub struct UdpBuilder {
    address: SocketAddr,
    key: Option<Key>,
    workers: Option<usize>,
    settings: Settings,
}

/// The MTU of the interface with this address. For "any address" it is the largest, leaving loopback out if it can.
fn local_mtu(address: IpAddr) -> io::Result<Option<usize>> {
    let (mut netlink, mut best) = (Netlink::open()?, None);
    for interface in pnet_datalink::interfaces() {
        let has_address = interface.ips.iter().any(|network| address.is_unspecified() || network.ip() == address);
        // An interface may go while we look.
        if has_address && let Ok(Some(mtu)) = mtu_of(&mut netlink, &interface.name) {
            best = best.max(Some((!interface.is_loopback(), mtu)));
        }
    }
    Ok(best.map(|(_, mtu)| mtu))
}

impl UdpBuilder {
    /// Encrypts, and talks only to endpoints that have the same key.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The link's rate. The default is 100 Gbit/s.
    ///
    /// Give the true one: a short message can pass a long one only while that waits in the endpoint, and not in the NIC.
    pub fn rate(mut self, rate: BitRate) -> Self {
        self.settings.rate = Some(rate);
        self
    }

    /// The network's unloaded round trip, which sizes the windows.
    pub fn round_trip(mut self, round_trip: Duration) -> Self {
        self.settings.round_trip = Some(round_trip);
        self
    }

    /// How many tasks receive, encrypt and send, from 1 to 64. The default is one for each thread of the runtime, up to 8.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Changes protocol settings, after they have been derived.
    pub fn configure(mut self, adjust: impl FnOnce(&mut Config) + Send + 'static) -> Self {
        self.settings.adjustments.push(Box::new(adjust));
        self
    }

    /// Opens the endpoint in this thread's network namespace, and starts its tasks on this tokio runtime.
    pub fn bind(mut self) -> Result<Endpoint, BindError> {
        let runtime = Handle::try_current().map_err(|_| BindError::NoRuntime)?;
        let workers = self.workers.unwrap_or(runtime.metrics().num_workers().min(MAX_DEFAULT_WORKERS));
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(ConfigError { setting: "workers", requirement: "from 1 to 64" }.into());
        }
        let (sockets, local) = socket::bind(self.address, workers).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => BindError::PortInUse(self.address.port()),
            _ => BindError::Address(self.address, error),
        })?;
        let config = self.config(local_mtu(local.ip())?, sockets[0].recv_buffer_size()?)?;

        let shared = Shared::new(Homa::new(local, config, first_id())?);
        let gate = Arc::new(Mutex::new(Gate::new(self.key)));
        let endpoint = Endpoint::new(Arc::clone(&shared), None);
        for socket in sockets {
            runtime.spawn(Worker::new(socket, Arc::clone(&shared), Arc::clone(&gate))?.run());
        }
        Ok(endpoint)
    }

    pub(super) fn config(&mut self, mtu: Option<usize>, receive_buffer: usize) -> Result<Config, ConfigError> {
        let rate = self.settings.rate.unwrap_or(DEFAULT_RATE);
        let mut config = self.settings.derive(rate, ASSUMED_BDP, mtu);
        // What has been granted must fit in the socket, where the kernel charges a packet up to twice its length.
        let wanted = rate.bytes_in(WAKE_UP).max(config.max_incoming.into());
        config.max_incoming = wanted.min(receive_buffer as u64 / 2).max(config.mtu as u64) as u32;
        config.send_ahead = 2 * TICK;
        config.probe_mtu = true;
        config.timeout = config.timeout.max(MIN_TIMEOUT);
        config.at_most_once_window = config.at_most_once_window.max(5 * config.timeout);
        let burst = rate.bytes_in(TICK).min(MAX_RUN as u64) as usize;
        config.grant_step = burst as u32;
        self.settings.adjust(&mut config);

        let overhead = udp::HEADER + if self.key.is_some() { udp::TRAILER } else { 0 };
        config.udp = Some(Encapsulation { overhead, burst });
        let rules = [
            ("paths", config.paths == PathChoice::Switches, "left to the switches over UDP, where the port is fixed"),
            ("as_tcp", !config.as_tcp, "off over UDP"),
            ("trim", !config.trim || self.key.is_none(), "off with a key, as a trimmed packet cannot be authenticated"),
        ];
        match rules.into_iter().find(|(_, holds, _)| !holds) {
            Some((setting, _, requirement)) => Err(ConfigError { setting, requirement }),
            None => Ok(config),
        }
    }
}
