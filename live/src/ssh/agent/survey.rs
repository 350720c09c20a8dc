//! What an agent's kernel says about its interface and its routes. Nothing here changes a setting.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use homafab_base::io::{Netlink, NetworkInterface};
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteMetric};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use crate::ssh::protocol::Survey;

const LINUX_RTO_MIN: Duration = Duration::from_millis(200);
/// `RTAX_FEATURE_ECN`
const FEATURE_ECN: u32 = 1;

pub(in crate::ssh) fn boot_id() -> io::Result<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

/// `None` for one that this kernel lacks.
fn sysctl(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/net/ipv4/{name}")).ok()?.trim().parse().ok()
}

/// The interface that has this address, and this name if one is given.
pub(super) fn find_interface(address: Ipv4Addr, name: Option<&str>) -> io::Result<NetworkInterface> {
    let has_address = |interface: &NetworkInterface| interface.ips.iter().any(|network| network.ip() == address);
    let found = match name {
        Some(name) => Some(homafab_base::io::interface(name)?).filter(has_address),
        None => pnet_datalink::interfaces().into_iter().find(has_address),
    };
    found.ok_or_else(|| {
        io::Error::other(match name {
            Some(name) => format!("{name} does not have the address {address}"),
            None => format!("no interface has the address {address}"),
        })
    })
}

pub(super) fn survey(interface: &NetworkInterface) -> io::Result<Survey> {
    let name = interface.name.clone();
    let Some(link) = Netlink::open()?.link_state(&name)?.filter(|link| link.is_up) else {
        return Err(io::Error::other(format!("{name} is down, or has no carrier")));
    };
    Ok(Survey {
        interface: name,
        mac: interface.mac.unwrap_or_default().octets(),
        mtu: link.mtu as u32,
        boot_id: boot_id()?,
        cores: std::thread::available_parallelism()?.get(),
    })
}

/// How the kernel sends to one host.
pub(super) struct Route {
    pub interface: Option<u32>,
    /// If the route has one of its own, or ICMP has told of one.
    pub mtu: Option<u32>,
    pub rto_min: Duration,
    pub asks_for_ecn: bool,
}

/// What `ip route get TO from FROM` shows.
pub(super) fn route(netlink: &mut Netlink, from: Ipv4Addr, to: Ipv4Addr) -> Option<Route> {
    let mut query = RouteMessage::default();
    query.header.address_family = AddressFamily::Inet;
    (query.header.source_prefix_length, query.header.destination_prefix_length) = (32, 32);
    query.attributes =
        vec![RouteAttribute::Source(IpAddr::V4(from).into()), RouteAttribute::Destination(IpAddr::V4(to).into())];
    let Ok(Some(RouteNetlinkMessage::NewRoute(found))) = netlink.request(RouteNetlinkMessage::GetRoute(query)) else {
        return None;
    };
    let rto_min = sysctl("tcp_rto_min_us").map_or(LINUX_RTO_MIN, Duration::from_micros);
    let mut route = Route { interface: None, mtu: None, rto_min, asks_for_ecn: sysctl("tcp_ecn") == Some(1) };
    for attribute in found.attributes {
        match attribute {
            RouteAttribute::Oif(index) => route.interface = Some(index),
            RouteAttribute::Metrics(metrics) => metrics.into_iter().for_each(|metric| route.take(&metric)),
            _ => {}
        }
    }
    Some(route)
}

impl Route {
    fn take(&mut self, metric: &RouteMetric) {
        match *metric {
            RouteMetric::Mtu(mtu) => self.mtu = Some(mtu),
            RouteMetric::RtoMin(millis) => self.rto_min = Duration::from_millis(millis.into()),
            RouteMetric::Features(features) => self.asks_for_ecn |= features & FEATURE_ECN != 0,
            _ => {}
        }
    }
}
