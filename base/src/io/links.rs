//! Making and reading interfaces.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo,
    LinkMessage,
};

use super::Netlink;
use crate::MacAddr;

fn named(name: &str, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link.attributes.extend(attributes);
    link
}

/// What a switch must know of an interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
#[non_exhaustive]
pub struct LinkState {
    pub name: String,
    /// A new interface has a new index, even if it has an old name.
    pub index: u32,
    pub mtu: usize,
    /// Whether it is up and has a carrier. A veth has a carrier while its peer is up.
    pub is_up: bool,
}

impl LinkState {
    pub(super) fn of(link: LinkMessage) -> Self {
        let is_up = link.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
        let mut state = Self { index: link.header.index, is_up, ..Self::default() };
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(name) => state.name = name,
                LinkAttribute::Mtu(mtu) => state.mtu = mtu as usize,
                _ => {}
            }
        }
        state
    }
}

impl Netlink {
    /// Reads an interface's settings and counters.
    pub fn link(&mut self, name: &str) -> io::Result<LinkMessage> {
        match self.request(Request::GetLink(named(name, [])))? {
            Some(Request::NewLink(link)) => Ok(link),
            _ => Err(io::Error::other(format!("the kernel did not describe {name}"))),
        }
    }

    /// Reads an interface's state, or finds that there is none of that name.
    #[doc(hidden)]
    pub fn link_state(&mut self, name: &str) -> io::Result<Option<LinkState>> {
        match self.link(name) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            link => link.map(LinkState::of).map(Some),
        }
    }

    /// How many frames the kernel has seen leave and reach an interface.
    pub fn frames(&mut self, name: &str) -> io::Result<(u64, u64)> {
        let stats = self.link(name)?.attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::Stats64(stats) => Some((stats.tx_packets, stats.rx_packets)),
            _ => None,
        });
        stats.ok_or_else(|| io::Error::other("the kernel gave no interface counters"))
    }

    /// Brings an interface up, with no IPv6 address to chatter about.
    pub fn bring_up(&mut self, name: &str) -> io::Result<()> {
        let quiet = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        // A kernel without IPv6 refuses, and is quiet anyway.
        let _ = self.request(Request::SetLink(named(name, [LinkAttribute::AfSpecUnspec(vec![quiet])])));
        let mut up = named(name, []);
        (up.header.flags, up.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.request(Request::SetLink(up)).map(drop)
    }

    /// Sets a host's MAC address, and keeps its TCP from passing a shaper in bursts of up to 64 KB.
    pub fn prepare_host(&mut self, name: &str, mac: MacAddr) -> io::Result<()> {
        let attributes = [LinkAttribute::Address(mac.octets().into()), LinkAttribute::GsoMaxSegs(1)];
        self.request(Request::SetLink(named(name, attributes))).map(drop)
    }

    /// Sets the largest IP packet that an interface carries.
    #[doc(hidden)]
    pub fn set_mtu(&mut self, name: &str, mtu: u32) -> io::Result<()> {
        self.request(Request::SetLink(named(name, [LinkAttribute::Mtu(mtu)]))).map(drop)
    }

    fn add_pair(&mut self, mut near: LinkMessage, far: LinkMessage) -> io::Result<()> {
        let peer = InfoData::Veth(InfoVeth::Peer(far));
        near.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)]));
        self.create(Request::NewLink(near))
    }

    /// Makes a veth pair with its far end in another network namespace. Both ends are down.
    pub fn add_veth(&mut self, near: &str, far: &str, namespace: BorrowedFd<'_>) -> io::Result<()> {
        self.add_pair(named(near, []), named(far, [LinkAttribute::NetNsFd(namespace.as_raw_fd())]))
    }

    /// Makes a veth pair with the MTU of another interface, and brings it up.
    pub fn add_veth_like(&mut self, model: &str, names: [&str; 2]) -> io::Result<()> {
        let mtu = self.link(model)?.attributes.into_iter().find(|attribute| matches!(attribute, LinkAttribute::Mtu(_)));
        self.add_pair(named(names[0], mtu.clone()), named(names[1], mtu))?;
        names.into_iter().try_for_each(|name| self.bring_up(name))
    }

    /// Removes an interface, and a veth's peer with it.
    pub fn delete_link(&mut self, name: &str) -> io::Result<()> {
        self.request(Request::DelLink(named(name, []))).map(drop)
    }
}
