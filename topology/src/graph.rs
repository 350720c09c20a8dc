//! The graph itself.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize, MacAddr, Port};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

macro_rules! index {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// Its place in the topology's list.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index! {
    /// A host. Files count from one, so `HostId(0)` is `h1`.
    HostId
}
index! {
    /// A switch.
    SwitchId
}
index! {
    /// A link. It keeps its identity when it goes down.
    LinkId
}

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "h{}", u64::from(self.0) + 1)
    }
}

impl FromStr for HostId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().strip_prefix(['h', 'H']).and_then(|number| number.parse::<u32>().ok());
        let index = number.and_then(|number| number.checked_sub(1));
        index.map(Self).ok_or_else(|| format!("there is no host {text:?}: the hosts are h1, h2 and so on"))
    }
}

homafab_base::serde_as_text!(HostId);

impl JsonSchema for HostId {
    fn schema_name() -> Cow<'static, str> {
        "Host".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[hH][0-9]+$" })
    }
}

impl SwitchId {
    /// The MAC address that the switch routes from, and that its hosts use as their gateway's.
    pub fn mac(self) -> MacAddr {
        let [a, b, c, d] = self.0.to_be_bytes();
        MacAddr(2, 1, a, b, c, d)
    }
}

/// What a network is made of, where its generator says nothing else.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hardware {
    /// The usual link, which hosts have.
    pub cable: Cable,
    /// What the queues of each switch port share. With `shared_buffer`, what a port gets if all are congested.
    pub buffer: ByteSize,
    /// One buffer for all the ports of a switch, if they have none of their own.
    pub shared_buffer: Option<SharedBuffer>,
    /// How long a frame takes through a switch, once it has all arrived.
    pub switch_delay: Duration,
    /// How long a host takes to act on a frame.
    pub host_delay: Duration,
}

impl Hardware {
    /// Links of this rate with no delay. A port buffers 400 us of it, and at least 256 KiB.
    pub fn new(rate: BitRate) -> Self {
        Self {
            cable: Cable::new(rate, Duration::ZERO),
            buffer: ByteSize(rate.bytes_in(Duration::from_micros(400)).max(256 << 10)),
            shared_buffer: None,
            switch_delay: Duration::from_nanos(250),
            host_delay: Duration::from_nanos(1_500),
        }
    }
}

/// A switch's one buffer, with dynamic thresholds: a queue may grow while it is below `alpha` x the bytes that are free.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SharedBuffer {
    /// Its size.
    pub size: ByteSize,
    /// With n congested queues, each gets `alpha / (1 + n x alpha)` of the buffer.
    pub alpha: f64,
}

/// A link's properties, which are the same in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Cable {
    /// Its rate on the wire.
    pub rate: BitRate,
    /// Its propagation delay.
    pub delay: Duration,
}

impl Cable {
    /// The rates that an experiment may ask for.
    pub const RATES: std::ops::RangeInclusive<BitRate> = BitRate::from_mbps(1)..=BitRate::from_mbps(1_600_000);

    /// The same between switches, where one link may stand for a bundle.
    pub const TRUNK_RATES: std::ops::RangeInclusive<BitRate> = BitRate::from_mbps(1)..=BitRate::from_mbps(51_200_000);

    /// The delays that an experiment may ask for.
    pub const DELAYS: std::ops::RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_millis(100));

    /// One of this rate and propagation delay.
    pub fn new(rate: BitRate, delay: Duration) -> Self {
        Self { rate, delay }
    }
}

/// One port of one switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SwitchPort {
    /// The switch.
    pub switch: SwitchId,
    /// Its port.
    pub port: Port,
}

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// At a host.
    Nic {
        /// The host.
        host: HostId,
        /// Which of its NICs.
        nic: usize,
    },
    /// At a switch.
    Port(SwitchPort),
}

/// A full-duplex link from a NIC to a switch, or between two switches.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// A NIC, if it has one, comes first.
    pub ends: [End; 2],
    /// Its rate and delay.
    pub cable: Cable,
    /// A link that is down carries nothing, and routes avoid it.
    pub is_up: bool,
}

/// A host's network interface.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Nic {
    /// Its IP address.
    pub address: IpAddr,
    /// Its MAC address.
    pub mac: MacAddr,
    /// Its link.
    pub link: LinkId,
    /// Where that is plugged in.
    pub at: SwitchPort,
}

/// A host. It forwards nothing between its NICs.
///
/// NICs that have one address are a *bond*: a transport sees one fast NIC, and the backend picks a link for each packet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Host {
    /// Its name, such as `h1`.
    pub name: String,
    /// There is at least one.
    pub nics: Vec<Nic>,
    /// The server that it is a GPU of, if it shares one with other hosts.
    pub server: Option<Server>,
}

impl Host {
    /// Whether it has several NICs with one address.
    pub fn is_bonded(&self) -> bool {
        self.bond().count() > 1
    }

    /// The first NIC, and any others that have its address.
    fn bond(&self) -> impl Iterator<Item = &Nic> {
        self.nics.iter().filter(|nic| nic.address == self.nics[0].address)
    }
}

/// A machine with several GPUs, each of which is a host. They reach each other over NVLink, and not over the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// Which server it is, from 0.
    pub number: u32,
    /// What each GPU can send to the others, and receive from them, at once; and the delay from one to another.
    pub nvlink: Cable,
}

/// A switch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Switch {
    /// Its name, such as `leaf1`.
    pub name: String,
    /// The link on each port that has one.
    pub ports: BTreeMap<Port, LinkId>,
}

/// A network.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    pub(crate) hardware: Hardware,
    pub(crate) hosts: Vec<Host>,
    pub(crate) switches: Vec<Switch>,
    pub(crate) links: Vec<Link>,
    pub(crate) by_address: BTreeMap<IpAddr, HostId>,
}

impl Topology {
    /// The most NICs in an experiment. With no more, the prefixes of any leaf-spine fit the P4 program's 4,096 routes.
    pub const MAX_NICS: usize = 32_768;

    /// Its buffers and delays, and its usual link.
    pub fn hardware(&self) -> Hardware {
        self.hardware
    }

    /// The hosts, in the order of their ids.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The switches, in the order of their ids.
    pub fn switches(&self) -> &[Switch] {
        &self.switches
    }

    /// The links, in the order of their ids.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The id of each host.
    pub fn host_ids(&self) -> impl ExactSizeIterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    /// The id of each switch.
    pub fn switch_ids(&self) -> impl ExactSizeIterator<Item = SwitchId> + use<> {
        (0..self.switches.len() as u32).map(SwitchId)
    }

    /// A host's first NIC.
    pub fn nic(&self, host: HostId) -> &Nic {
        &self.hosts[host.index()].nics[0]
    }

    /// The rate of that NIC's link, or the sum over its bond.
    pub fn host_rate(&self, host: HostId) -> BitRate {
        BitRate::from_bps(self.hosts[host.index()].bond().map(|nic| self.link(nic.link).cable.rate.bps()).sum())
    }

    /// The rate of the usual link, times the most that any host has in a bond.
    pub fn usual_rate(&self) -> BitRate {
        let widest = self.hosts.iter().map(|host| host.bond().count()).max().unwrap_or(1);
        BitRate::from_bps(self.hardware.cable.rate.bps() * widest as u64)
    }

    /// The NVLink between two hosts, if they are GPUs of one server.
    pub fn nvlink(&self, a: HostId, b: HostId) -> Option<Cable> {
        let server = self.hosts[a.index()].server?;
        (self.hosts[b.index()].server == Some(server)).then_some(server.nvlink)
    }

    /// The host that has a NIC with this address.
    pub fn host_at(&self, address: IpAddr) -> Option<HostId> {
        self.by_address.get(&address).copied()
    }

    /// One link.
    pub fn link(&self, link: LinkId) -> &Link {
        &self.links[link.index()]
    }

    /// Takes a link down, or brings it back.
    pub fn set_up(&mut self, link: LinkId, is_up: bool) {
        self.links[link.index()].is_up = is_up;
    }

    /// Changes a link's rate.
    pub fn set_rate(&mut self, link: LinkId, rate: BitRate) {
        self.links[link.index()].cable.rate = rate;
    }

    /// Gives each switch one buffer of this size in place of its ports' own. See [`SharedBuffer`].
    pub fn share_buffers(&mut self, size: ByteSize, alpha: f64) {
        let ports = self.switches.iter().map(|switch| switch.ports.len()).max().unwrap_or(1) as f64;
        self.hardware.buffer = ByteSize((size.0 as f64 * alpha / (1.0 + ports * alpha)) as u64);
        self.hardware.shared_buffer = Some(SharedBuffer { size, alpha });
    }

    /// Each port of a switch, with its link and the far end of that.
    pub fn ports(&self, switch: SwitchId) -> impl Iterator<Item = (Port, &Link, End)> {
        self.switches[switch.index()].ports.iter().map(move |(port, link)| {
            let (link, near) = (self.link(*link), End::Port(SwitchPort { switch, port: *port }));
            (*port, link, link.ends[usize::from(link.ends[0] == near)])
        })
    }

    /// The links between switches, each with its two ends.
    pub fn trunks(&self) -> impl Iterator<Item = ([SwitchPort; 2], &Link)> {
        self.links.iter().filter_map(|link| match link.ends {
            [End::Port(a), End::Port(b)] => Some(([a, b], link)),
            _ => None,
        })
    }

    /// The name of the host or the switch at a link's end.
    pub fn name_of(&self, end: End) -> &str {
        match end {
            End::Nic { host, .. } => &self.hosts[host.index()].name,
            End::Port(at) => &self.switches[at.switch.index()].name,
        }
    }
}
