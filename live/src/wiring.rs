//! Cables between namespaces, and each host's settings.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::io::{Netlink, disable_offloads};
use homafab_base::{Link, MacAddr};
use homafab_network::Error;
use homafab_topology::{HostId, SwitchId, SwitchPort, Topology};
use homafab_transport::KernelTcp;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{
    RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};

use crate::namespace::Namespace;

/// The name of the interface of a host that we cable ourselves.
pub(crate) const INTERFACE: &str = "eth0";
/// The address by which hosts know their switch. No packet carries it.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 255, 254);

/// The interface of a switch's port, named as in Mininet.
pub(crate) fn port_name(topology: &Topology, at: SwitchPort) -> String {
    format!("{}-eth{}", topology.switches()[at.switch.index()].name, at.port)
}

/// Makes a veth pair, and brings its first end up.
fn lay(near: (&Namespace, &str), far: (&Namespace, &str)) -> io::Result<()> {
    let mut netlink = near.0.run(Netlink::open)?;
    netlink.add_veth(near.1, far.1, far.0.fd())?;
    netlink.bring_up(near.1)
}

pub(crate) fn lay_trunks<'a>(topology: &Topology, namespace_of: impl Fn(SwitchId) -> &'a Namespace) -> io::Result<()> {
    topology.trunks().try_for_each(|([a, b], _)| {
        lay((namespace_of(a.switch), &port_name(topology, a)), (namespace_of(b.switch), &port_name(topology, b)))?;
        namespace_of(b.switch).run(Netlink::open)?.bring_up(&port_name(topology, b))
    })
}

/// Cables a host to its switch, and sets it up as [`HostSide::new`] does.
pub(crate) fn attach_host(
    topology: &Topology,
    host: HostId,
    tcp: Option<KernelTcp>,
    namespace: Namespace,
    switch: &Namespace,
) -> Result<HostSide, Error> {
    let port = port_name(topology, topology.nic(host).at);
    lay((switch, &port), (&namespace, INTERFACE)).map_err(|cause| failed(topology, host, cause))?;
    HostSide::new(topology, host, tcp, namespace, INTERFACE.into())
}

fn failed(topology: &Topology, host: HostId, cause: io::Error) -> Error {
    Error::Wiring { host: topology.hosts()[host.index()].name.clone(), cause }
}

pub(crate) struct HostSide {
    pub namespace: Namespace,
    pub interface: String,
    /// Why the host has no shaper, if it has none.
    pub shaper_error: Option<io::Error>,
    netlink: Netlink,
}

impl HostSide {
    /// Sets up a host that has its interface, and nothing on it yet.
    ///
    /// Its kernel gets an address only with `tcp`. Without one it ignores every packet, and so never answers those of a
    /// transport in user space with a reset or an ICMP error.
    pub(crate) fn new(
        topology: &Topology,
        host: HostId,
        tcp: Option<KernelTcp>,
        namespace: Namespace,
        interface: String,
    ) -> Result<Self, Error> {
        let nic = topology.nic(host);
        let configured = namespace.run(|| {
            let mut netlink = Netlink::open()?;
            let index = netlink.link(&interface)?.header.index;
            disable_offloads(&interface)?;
            netlink.prepare_host(&interface, nic.mac)?;
            netlink.bring_up(&interface)?;
            if let Some(tcp) = tcp {
                netlink.create(address(index, nic.address))?;
                netlink.create(gateway(index, nic.at.switch.mac()))?;
                netlink.create(route(index, tcp))?;
                // Connections stay warm between bursts. Where /proc/sys is read-only, they do without.
                let _ = std::fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
            }
            let shaper_error = netlink.shape_host(index, Link::ethernet(topology.host_rate(host))).err();
            Ok((netlink, shaper_error))
        });
        let (netlink, shaper_error) = configured.map_err(|cause| failed(topology, host, cause))?;
        Ok(Self { namespace, interface, shaper_error, netlink })
    }

    pub(crate) fn set_mtu(&mut self, mtu: u32) -> io::Result<()> {
        self.netlink.set_mtu(&self.interface, mtu)
    }

    /// How many frames the kernel has seen leave and reach the host's interface.
    pub(crate) fn frames(&mut self) -> io::Result<(u64, u64)> {
        self.netlink.frames(&self.interface)
    }
}

fn address(index: u32, address: IpAddr) -> Request {
    let mut message = AddressMessage::default();
    (message.header.family, message.header.prefix_len, message.header.index) = (AddressFamily::Inet, 32, index);
    message.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
    Request::NewAddress(message)
}

fn gateway(index: u32, mac: MacAddr) -> Request {
    let mut message = NeighbourMessage::default();
    (message.header.family, message.header.ifindex) = (AddressFamily::Inet, index);
    message.header.state = NeighbourState::Permanent;
    message.attributes = vec![
        NeighbourAttribute::Destination(NeighbourAddress::Inet(GATEWAY)),
        NeighbourAttribute::LinkLayerAddress(mac.octets().into()),
    ];
    Request::NewNeighbour(message)
}

/// The default route, which also carries TCP's settings.
fn route(index: u32, tcp: KernelTcp) -> Request {
    // The kernel heeds a route's minimum RTO only if that metric is locked.
    const LOCK_RTO_MIN: u32 = 1 << 13;
    const FEATURE_ECN: u32 = 1;
    let mut message = RouteMessage::default();
    message.header.address_family = AddressFamily::Inet;
    (message.header.table, message.header.protocol) = (RouteHeader::RT_TABLE_MAIN, RouteProtocol::Static);
    (message.header.kind, message.header.flags) = (RouteType::Unicast, RouteFlags::Onlink);
    let metrics = vec![
        RouteMetric::Lock(LOCK_RTO_MIN),
        RouteMetric::RtoMin(tcp.rto_min.as_millis() as u32),
        // An ACK that was delayed for longer than that minimum would look like a loss.
        RouteMetric::QuickAck(1),
        RouteMetric::Features(if tcp.ecn { FEATURE_ECN } else { 0 }),
    ];
    message.attributes = vec![
        RouteAttribute::Gateway(IpAddr::V4(GATEWAY).into()),
        RouteAttribute::Oif(index),
        RouteAttribute::Metrics(metrics),
    ];
    Request::NewRoute(message)
}
