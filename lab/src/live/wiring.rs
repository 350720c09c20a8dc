//! A host's namespace, and the veth pair that joins it to the fabric's.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use homafab_base::io::{Netlink, disable_offloads};
use homafab_base::{BitRate, Link, MacAddr};
use homafab_controller::{Fabric, Host};
use netlink_packet_core::DefaultNla;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo,
    LinkMessage,
};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{
    RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage, TcOption};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};

use super::namespace::Namespace;
use crate::experiment::{Experiment, TcpSettings};
use crate::model::MTU;

/// Every host's interface has this name. Its peer in the fabric's namespace has the host's.
pub(super) const INTERFACE: &str = "eth0";
/// The address by which hosts know their switch. No packet carries it.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 255, 254);

pub(super) struct HostSide {
    pub namespace: Namespace,
    pub address: IpAddr,
    /// Why the host has no shaper, if it has none.
    pub shaper_error: Option<io::Error>,
    netlink: Netlink,
}

fn named(name: &str, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link.attributes.extend(attributes);
    link
}

/// Brings an interface up, with no IPv6 address to chatter about.
pub(super) fn bring_up(netlink: &mut Netlink, name: &str) -> io::Result<()> {
    let quiet = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
    // A kernel without IPv6 refuses, and is quiet anyway.
    let _ = netlink.request(Request::SetLink(named(name, [LinkAttribute::AfSpecUnspec(vec![quiet])])));
    let mut up = named(name, []);
    (up.header.flags, up.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    netlink.request(Request::SetLink(up)).map(drop)
}

impl HostSide {
    /// `fabric` is a socket in the namespace that gets the switch's end of the pair.
    pub(super) fn new(fabric: &mut Netlink, host: &Host, experiment: &Experiment) -> io::Result<Self> {
        let namespace = Namespace::new()?;
        let host_end = [
            LinkAttribute::NetNsFd(namespace.fd()),
            LinkAttribute::Address(host.mac.octets().into()),
            // Otherwise TCP would pass its shaper in bursts of up to 64 KB.
            LinkAttribute::GsoMaxSegs(1),
        ];
        let peer = InfoData::Veth(InfoVeth::Peer(named(INTERFACE, host_end)));
        let veth = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)]);
        fabric.create(Request::NewLink(named(&host.name, [veth])))?;
        bring_up(fabric, &host.name)?;

        let (netlink, shaper_error) = namespace.run(|| {
            let mut netlink = Netlink::open()?;
            let index = netlink.link(INTERFACE)?.header.index;
            disable_offloads(INTERFACE)?;
            bring_up(&mut netlink, INTERFACE)?;
            netlink.create(address(index, host.address))?;
            netlink.create(gateway(index, Fabric::switch_mac(host.at.switch)))?;
            netlink.create(route(index, &experiment.tcp))?;
            let shaper_error = shape(&mut netlink, index, experiment.topology.link).err();
            // Connections stay warm between bursts. Where /proc/sys is read-only, they do without.
            let _ = std::fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
            Ok::<_, io::Error>((netlink, shaper_error))
        })?;
        Ok(Self { namespace, address: host.address, shaper_error, netlink })
    }

    /// How many frames the kernel has seen leave and reach the host's interface.
    pub(super) fn frames(&mut self) -> io::Result<(u64, u64)> {
        let stats = self.netlink.link(INTERFACE)?.attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::Stats64(stats) => Some((stats.tx_packets, stats.rx_packets)),
            _ => None,
        });
        stats.ok_or_else(|| io::Error::other("the kernel gave no interface counters"))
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

/// Holds the host to its link's rate, so that TCP feels back-pressure as it would from a NIC.
///
/// The kernel's timers are too coarse to be the link itself. They let a millisecond through at
/// once, and the fabric's model of the NIC spaces those frames exactly.
fn shape(netlink: &mut Netlink, index: u32, rate: BitRate) -> io::Result<()> {
    const TCA_TBF_PARMS: u16 = 1;
    const TCA_TBF_RATE64: u16 = 4;
    const TCA_TBF_BURST: u16 = 6;
    const LINKLAYER_ETHERNET: u8 = 1;
    let bytes_per_second = rate.bps() / 8;
    let burst = (bytes_per_second / 1_000).max(4 * MTU) as u32;
    // `struct tc_tbf_qopt`: a rate, no peak rate, and a limit that the child qdisc replaces.
    let parameters = [
        &[0, LINKLAYER_ETHERNET][..],
        &(Link::ETHERNET_OVERHEAD as u16).to_ne_bytes(),
        &[0; 4],
        &u32::try_from(bytes_per_second).unwrap_or(u32::MAX).to_ne_bytes(),
        &[0; 12],
        &burst.to_ne_bytes(),
        &[0; 8],
    ];
    let options = [
        (TCA_TBF_PARMS, parameters.concat()),
        (TCA_TBF_RATE64, bytes_per_second.to_ne_bytes().into()),
        (TCA_TBF_BURST, burst.to_ne_bytes().into()),
    ];
    let options = options.map(|(kind, bytes)| TcOption::Other(DefaultNla::new(kind, bytes)));
    let qdisc = |major, parent, attributes| {
        let mut message = TcMessage::with_index(index as i32);
        (message.header.handle, message.header.parent) = (TcHandle { major, minor: 0 }, parent);
        message.attributes = attributes;
        Request::NewQueueDiscipline(message)
    };
    netlink.create(qdisc(
        1,
        TcHandle::ROOT,
        vec![TcAttribute::Kind("tbf".into()), TcAttribute::Options(options.into())],
    ))?;
    // Its bands let tcp-prio's short messages pass the host's own bulk data.
    netlink.create(qdisc(2, TcHandle { major: 1, minor: 1 }, vec![TcAttribute::Kind("pfifo_fast".into())]))
}
