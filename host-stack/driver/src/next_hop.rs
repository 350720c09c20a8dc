//! Next hops, from the host's own routes and neighbours.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::io::{Netlink, NetworkInterface};
use homafab_base::{MacAddr, Time};
use homafab_proto::wire::PROTOCOL;
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, SockFilter, Socket, Type};

/// How long a next hop is used before the kernel is asked again.
const LIFETIME: Duration = Duration::from_secs(1);
/// The same for a neighbour that the kernel is still looking for.
const UNRESOLVED_LIFETIME: Duration = Duration::from_millis(1);
const MAX_CACHED: usize = 16_384;

/// How to reach a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Send a frame to this neighbour, which is the host or its gateway.
    Direct(MacAddr),
    /// Hand the packet to the kernel, which makes it find or confirm the neighbour.
    Kernel,
    Unreachable,
}

pub(crate) struct NextHops {
    index: u32,
    is_loopback: bool,
    netlink: Netlink,
    /// While this is open the kernel takes Homa for a protocol that it has, and sends no ICMP for it.
    raw: Socket,
    cache: HashMap<IpAddr, Cached>,
}

struct Cached {
    route: Route,
    until: Time,
}

struct Neighbour {
    mac: MacAddr,
    /// Whether the kernel wants to confirm it, which a packet sent through the kernel makes it do.
    is_stale: bool,
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

impl NextHops {
    pub(crate) fn new(interface: &NetworkInterface, local: IpAddr, netlink: Netlink) -> io::Result<Self> {
        let domain = if local.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
        let raw = Socket::new(domain, Type::RAW, Some(i32::from(PROTOCOL).into()))?;
        // A filter that keeps nothing. If the socket's buffer filled, the ICMP would start again.
        raw.attach_filter(&[SockFilter::new(0x06, 0, 0, 0)])?;
        if local.is_ipv4() {
            raw.set_header_included_v4(true)?
        } else {
            raw.set_header_included_v6(true)?
        }
        raw.bind_device(Some(interface.name.as_bytes()))?;
        raw.set_nonblocking(true)?;
        Ok(Self {
            index: interface.index,
            is_loopback: interface.is_loopback(),
            netlink,
            raw,
            cache: HashMap::default(),
        })
    }

    pub(crate) fn route_to(&mut self, now: Time, host: IpAddr) -> Route {
        if let Some(cached) = self.cache.get(&host).filter(|cached| now < cached.until) {
            return cached.route;
        }
        let (this_packet, later) = match self.next_hop(host) {
            None => (Route::Unreachable, Route::Unreachable),
            Some(_) if self.is_loopback => (Route::Direct(MacAddr::zero()), Route::Direct(MacAddr::zero())),
            Some(hop) => match self.neighbour(hop) {
                Some(Neighbour { mac, is_stale: false }) => (Route::Direct(mac), Route::Direct(mac)),
                Some(Neighbour { mac, is_stale: true }) => (Route::Kernel, Route::Direct(mac)),
                None => (Route::Kernel, Route::Kernel),
            },
        };
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let lifetime = if matches!(later, Route::Direct(_)) { LIFETIME } else { UNRESOLVED_LIFETIME };
        self.cache.insert(host, Cached { route: later, until: now + lifetime });
        this_packet
    }

    /// Sends an IP packet by [`Route::Kernel`].
    pub(crate) fn send_through_kernel(&self, packet: &[u8], host: IpAddr) -> io::Result<()> {
        let address = match host {
            IpAddr::V4(_) => SocketAddr::new(host, 0),
            IpAddr::V6(v6) => SocketAddrV6::new(v6, 0, 0, self.index).into(),
        };
        self.raw.send_to(packet, &address.into()).map(drop)
    }

    /// The host itself or a gateway, if a route to it leaves by our interface.
    fn next_hop(&mut self, host: IpAddr) -> Option<IpAddr> {
        // Asked about one interface, the kernel takes any IPv4 address for a neighbour. So first
        // ask whether there is a route at all.
        let any = self.query_route(host, None)?;
        let is_usable = any.header.kind == if self.is_loopback { RouteType::Local } else { RouteType::Unicast };
        let is_ours = self.is_loopback || any.attributes.contains(&RouteAttribute::Oif(self.index));
        let route = if is_ours { any } else { self.query_route(host, Some(self.index))? };
        let gateway = route.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Gateway(RouteAddress::Inet(v4)) => Some(IpAddr::V4(*v4)),
            RouteAttribute::Gateway(RouteAddress::Inet6(v6)) => Some(IpAddr::V6(*v6)),
            _ => None,
        });
        is_usable.then(|| gateway.unwrap_or(host))
    }

    fn query_route(&mut self, host: IpAddr, interface: Option<u32>) -> Option<RouteMessage> {
        let mut query = RouteMessage::default();
        query.header.address_family = family(host);
        query.header.destination_prefix_length = if host.is_ipv4() { 32 } else { 128 };
        query.attributes.push(RouteAttribute::Destination(host.into()));
        query.attributes.extend(interface.map(RouteAttribute::Oif));
        match self.netlink.request(RouteNetlinkMessage::GetRoute(query)) {
            Ok(Some(RouteNetlinkMessage::NewRoute(route))) => Some(route),
            _ => None,
        }
    }

    /// An entry of the kernel's ARP or NDP table.
    fn neighbour(&mut self, hop: IpAddr) -> Option<Neighbour> {
        let mut query = NeighbourMessage::default();
        query.header.family = family(hop);
        query.header.ifindex = self.index;
        query.attributes.push(NeighbourAttribute::Destination(match hop {
            IpAddr::V4(v4) => NeighbourAddress::Inet(v4),
            IpAddr::V6(v6) => NeighbourAddress::Inet6(v6),
        }));
        let Ok(Some(RouteNetlinkMessage::NewNeighbour(found))) =
            self.netlink.request(RouteNetlinkMessage::GetNeighbour(query))
        else {
            return None;
        };
        let mac = found.attributes.iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(bytes) => <[u8; 6]>::try_from(bytes.as_slice()).ok(),
            _ => None,
        })?;
        Some(Neighbour { mac: mac.into(), is_stale: found.header.state == NeighbourState::Stale })
    }
}
