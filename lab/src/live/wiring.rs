//! Cables between namespaces, and each host's settings.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::io::{Netlink, disable_offloads};
use homafab_base::{Link, MacAddr};
use homafab_controller::{Attachment, Fabric, Host};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{
    RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};

use super::namespace::Namespace;
use crate::Error;
use crate::experiment::{Experiment, TcpSettings};

/// The name of the interface of a host that we cable ourselves.
pub(super) const INTERFACE: &str = "eth0";
/// The address by which hosts know their switch. No packet carries it.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 255, 254);

/// The interface of a switch's port, named as in Mininet.
pub(super) fn port_name(fabric: &Fabric, at: Attachment) -> String {
    format!("{}-eth{}", fabric.switches[at.switch], at.port)
}

/// Makes a veth pair, and brings its first end up.
fn lay(near: (&Namespace, &str), far: (&Namespace, &str)) -> io::Result<()> {
    let mut netlink = near.0.run(Netlink::open)?;
    netlink.add_veth(near.1, far.1, far.0.fd())?;
    netlink.bring_up(near.1)
}

pub(super) fn lay_trunks<'a>(fabric: &Fabric, namespace_of: impl Fn(usize) -> &'a Namespace) -> io::Result<()> {
    fabric.trunks.iter().try_for_each(|[a, b]| {
        lay((namespace_of(a.switch), &port_name(fabric, *a)), (namespace_of(b.switch), &port_name(fabric, *b)))?;
        namespace_of(b.switch).run(Netlink::open)?.bring_up(&port_name(fabric, *b))
    })
}

pub(super) fn attach_host(
    experiment: &Experiment,
    fabric: &Fabric,
    host: &Host,
    namespace: Namespace,
    switch: &Namespace,
) -> Result<HostSide, Error> {
    lay((switch, &port_name(fabric, host.at)), (&namespace, INTERFACE)).map_err(|cause| failed(host, cause))?;
    HostSide::new(experiment, host, namespace, INTERFACE.into())
}

fn failed(host: &Host, cause: io::Error) -> Error {
    Error::Wiring { host: host.name.clone(), cause }
}

pub(super) struct HostSide {
    pub namespace: Namespace,
    pub interface: String,
    pub address: IpAddr,
    /// Why the host has no shaper, if it has none.
    pub shaper_error: Option<io::Error>,
    netlink: Netlink,
}

impl HostSide {
    /// Sets up a host that has its interface, and nothing on it yet.
    pub(super) fn new(
        experiment: &Experiment,
        host: &Host,
        namespace: Namespace,
        interface: String,
    ) -> Result<Self, Error> {
        let configured = namespace.run(|| {
            let mut netlink = Netlink::open()?;
            let index = netlink.link(&interface)?.header.index;
            disable_offloads(&interface)?;
            netlink.prepare_host(&interface, host.mac)?;
            netlink.bring_up(&interface)?;
            netlink.create(address(index, host.address))?;
            netlink.create(gateway(index, Fabric::switch_mac(host.at.switch)))?;
            netlink.create(route(index, &experiment.tcp))?;
            let shaper_error = netlink.shape_host(index, Link::ethernet(experiment.topology.link)).err();
            // Connections stay warm between bursts. Where /proc/sys is read-only, they do without.
            let _ = std::fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
            Ok((netlink, shaper_error))
        });
        let (netlink, shaper_error) = configured.map_err(|cause| failed(host, cause))?;
        Ok(Self { namespace, interface, address: host.address, shaper_error, netlink })
    }

    /// How many frames the kernel has seen leave and reach the host's interface.
    pub(super) fn frames(&mut self) -> io::Result<(u64, u64)> {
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
fn route(index: u32, tcp: &TcpSettings) -> Request {
    // The kernel heeds a route's minimum RTO only if that metric is locked.
    const LOCK_RTO_MIN: u32 = 1 << 13;
    const FEATURE_ECN: u32 = 1;
    let mut message = RouteMessage::default();
    message.header.address_family = AddressFamily::Inet;
    (message.header.table, message.header.protocol) = (RouteHeader::RT_TABLE_MAIN, RouteProtocol::Static);
    (message.header.kind, message.header.flags) = (RouteType::Unicast, RouteFlags::Onlink);
    let metrics = vec![
        RouteMetric::Lock(LOCK_RTO_MIN),
        RouteMetric::RtoMin(tcp.rto_min.0.as_millis() as u32),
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
