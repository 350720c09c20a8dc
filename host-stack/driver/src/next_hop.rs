//! Next hops and path MTUs, from the host's own routes and neighbours.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::Duration;

use foldhash::HashMap;
use homafab_base::io::{Netlink, NetworkInterface};
use homafab_base::{MacAddr, Time};
use homafab_proto::wire::PROTOCOL;
use homafab_proto::{Body, Error, Homa};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::settings::mtu_of;

/// How long a next hop is used before the kernel is asked again.
const LIFETIME: Duration = Duration::from_secs(1);
/// The same for a neighbour that the kernel is still looking for.
const UNRESOLVED_LIFETIME: Duration = Duration::from_millis(1);
const MAX_CACHED: usize = 16_384;
/// The engine cuts no packet below this.
const LEAST_MTU: usize = 576;

/// How to reach a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Send a frame to this neighbour, which is the host or its gateway.
    Direct(MacAddr),
    /// Hand the packet to the kernel, which makes it find or confirm the neighbour.
    Kernel,
}

/// Why a packet cannot be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    NoRoute,
    /// The kernel reaches its own addresses through loopback, and a frame sent on our interface would not come back.
    OwnAddress,
    /// The path takes only packets of this many bytes.
    Mtu(usize),
}

impl Obstacle {
    /// Has the engine go on in shorter packets, or end its calls to the peer.
    pub(crate) fn report<B: Body>(self, engine: &mut Homa<B>, now: Time, peer: SocketAddr) {
        match self {
            Self::NoRoute => engine.no_route(now, peer.ip()),
            Self::OwnAddress => engine.fail_peer(now, peer, None, Error::OwnAddress),
            Self::Mtu(mtu @ LEAST_MTU..) => engine.set_path_mtu(now, peer.ip(), mtu),
            Self::Mtu(mtu) => engine.fail_peer(now, peer, None, Error::PacketTooBig { mtu: mtu as u32 }),
        }
    }
}

pub(crate) struct NextHops {
    index: u32,
    name: String,
    is_loopback: bool,
    netlink: Netlink,
    /// While this is open the kernel takes Homa for a protocol that it has, and sends no ICMP for it.
    raw: Socket,
    cache: HashMap<IpAddr, Cached>,
    link_mtu: usize,
    link_mtu_until: Time,
}

#[derive(Clone, Copy)]
struct Path {
    route: Route,
    mtu: usize,
}

struct NextHop {
    /// The host itself, or a gateway.
    address: IpAddr,
    /// The route's own MTU, or the one that the kernel has learned from ICMP. It is `usize::MAX` if there is neither.
    mtu: usize,
}

struct Cached {
    path: Result<Path, Obstacle>,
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
            name: interface.name.clone(),
            is_loopback: interface.is_loopback(),
            netlink,
            raw,
            cache: HashMap::default(),
            link_mtu: usize::MAX,
            link_mtu_until: Time::ZERO,
        })
    }

    /// How to send an IP packet of this length to a host.
    pub(crate) fn route_to(&mut self, now: Time, host: IpAddr, length: usize) -> Result<Route, Obstacle> {
        let path = match self.cache.get(&host).filter(|cached| now < cached.until) {
            Some(cached) => cached.path,
            None => self.look_up(now, host),
        }?;
        if length > path.mtu { Err(Obstacle::Mtu(path.mtu)) } else { Ok(path.route) }
    }

    /// Asks the kernel, and keeps its answer for later packets.
    fn look_up(&mut self, now: Time, host: IpAddr) -> Result<Path, Obstacle> {
        let mut needs_confirming = false;
        let path = self.next_hop(host).map(|NextHop { address, mtu }| {
            let neighbour = if self.is_loopback {
                Some(Neighbour { mac: MacAddr::zero(), is_stale: false })
            } else {
                self.neighbour(address)
            };
            needs_confirming = neighbour.as_ref().is_some_and(|neighbour| neighbour.is_stale);
            let route = neighbour.map_or(Route::Kernel, |neighbour| Route::Direct(neighbour.mac));
            Path { route, mtu: mtu.min(self.link_mtu(now)) }
        });
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let is_resolved = matches!(path, Ok(Path { route: Route::Direct(_), .. }));
        self.cache.insert(host, Cached { path, until: now + if is_resolved { LIFETIME } else { UNRESOLVED_LIFETIME } });
        path.map(|path| if needs_confirming { Path { route: Route::Kernel, ..path } } else { path })
    }

    /// The interface's MTU, which may have been lowered since the endpoint opened.
    fn link_mtu(&mut self, now: Time) -> usize {
        if now >= self.link_mtu_until {
            self.link_mtu = mtu_of(&mut self.netlink, &self.name).ok().flatten().unwrap_or(usize::MAX);
            self.link_mtu_until = now + LIFETIME;
        }
        self.link_mtu
    }

    /// Sends an IP packet by [`Route::Kernel`].
    pub(crate) fn send_through_kernel(&self, packet: &[u8], host: IpAddr) -> io::Result<()> {
        let address = match host {
            IpAddr::V4(_) => SocketAddr::new(host, 0),
            IpAddr::V6(v6) => SocketAddrV6::new(v6, 0, 0, self.index).into(),
        };
        self.raw.send_to(packet, &address.into()).map(drop)
    }

    /// Follows the route to a host that leaves by our interface.
    fn next_hop(&mut self, host: IpAddr) -> Result<NextHop, Obstacle> {
        // Asked about one interface, the kernel takes any IPv4 address for a neighbour. So first
        // ask whether there is a route at all.
        let any = self.query_route(host, None).ok_or(Obstacle::NoRoute)?;
        match (any.header.kind, self.is_loopback) {
            (RouteType::Local, true) | (RouteType::Unicast, false) => {}
            (RouteType::Local, false) => return Err(Obstacle::OwnAddress),
            _ => return Err(Obstacle::NoRoute),
        }
        let is_ours = self.is_loopback || any.attributes.contains(&RouteAttribute::Oif(self.index));
        let route = if is_ours { any } else { self.query_route(host, Some(self.index)).ok_or(Obstacle::NoRoute)? };
        let mut hop = NextHop { address: host, mtu: usize::MAX };
        for attribute in route.attributes {
            match attribute {
                RouteAttribute::Gateway(RouteAddress::Inet(v4)) => hop.address = v4.into(),
                RouteAttribute::Gateway(RouteAddress::Inet6(v6)) => hop.address = v6.into(),
                RouteAttribute::Metrics(metrics) => {
                    for metric in metrics {
                        if let RouteMetric::Mtu(mtu @ 1..) = metric {
                            hop.mtu = mtu as usize;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(hop)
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
