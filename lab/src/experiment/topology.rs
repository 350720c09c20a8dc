//! The `topology` key.

use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize, Link, Port};
use homafab_controller::Fabric;
use serde::Serialize;
use serde_saphyr::Spanned;

use super::file::{self, Problem};
use super::keywords;
use super::scalar::{Scalar, integer, keyword, optional, quantity};

const RATES: std::ops::RangeInclusive<BitRate> = BitRate::from_mbps(1)..=BitRate::from_mbps(1_600_000);
const BUFFERS: std::ops::RangeInclusive<ByteSize> = ByteSize(4 << 10)..=ByteSize(1 << 30);
const DELAYS: std::ops::RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_millis(100));
/// The size of the P4 program's route table.
const MAX_HOSTS: u32 = 4096;

keywords! {
    enum Kind {
        Star = "star",
        LeafSpine = "leaf-spine",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Shape {
    Star { hosts: u16 },
    LeafSpine { leaves: u16, spines: u16, hosts_per_leaf: u16, uplink: BitRate },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Topology {
    #[serde(flatten)]
    pub shape: Shape,
    pub link: BitRate,
    pub buffer: ByteSize,
    pub ecn_threshold: ByteSize,
    pub delay: Span,
    pub host_delay: Span,
}

impl Topology {
    pub(crate) fn hosts(&self) -> u16 {
        match self.shape {
            Shape::Star { hosts } => hosts,
            Shape::LeafSpine { leaves, hosts_per_leaf, .. } => leaves * hosts_per_leaf,
        }
    }

    pub(crate) fn hosts_per_switch(&self) -> u16 {
        match self.shape {
            Shape::Star { hosts } => hosts,
            Shape::LeafSpine { hosts_per_leaf, .. } => hosts_per_leaf,
        }
    }

    /// The rate between switches.
    pub(crate) fn uplink(&self) -> BitRate {
        match self.shape {
            Shape::Star { .. } => self.link,
            Shape::LeafSpine { uplink, .. } => uplink,
        }
    }

    /// How many paths join two hosts on different switches.
    pub(crate) fn paths(&self) -> u16 {
        match self.shape {
            Shape::Star { .. } => 1,
            Shape::LeafSpine { spines, .. } => spines,
        }
    }

    /// The link on each port of one of the fabric's switches.
    pub(crate) fn links(&self, fabric: &Fabric, switch: usize) -> Vec<(Port, Link)> {
        let hosts = fabric.hosts.iter().map(|host| (host.at, self.link));
        let ends = hosts.chain(fabric.trunks.iter().flatten().map(|end| (*end, self.uplink())));
        ends.filter(|(end, _)| end.switch == switch).map(|(end, rate)| (end.port, Link::ethernet(rate))).collect()
    }

    pub(crate) fn fabric(&self) -> Fabric {
        match self.shape {
            Shape::Star { hosts } => Fabric::star(hosts),
            Shape::LeafSpine { leaves, spines, hosts_per_leaf, .. } => {
                Fabric::leaf_spine(leaves, spines, hosts_per_leaf)
            }
        }
    }
}

pub(super) fn resolve(file: &Spanned<file::Topology>) -> Result<Topology, Problem> {
    let given = &file.value;
    let link = optional(&given.link, |s| quantity(s, "link", RATES))?.unwrap_or(BitRate::from_mbps(100));
    // What a 100 Mbit/s port gets, or 400 us of a faster link.
    let usual_buffer = ByteSize(link.bytes_in(Duration::from_micros(400)).max(256 << 10));
    let buffer = optional(&given.buffer, |s| quantity(s, "buffer", BUFFERS))?.unwrap_or(usual_buffer);
    // DCTCP's authors mark from 20 packets at 1 Gbit/s, and HPCC from 30 KB for each 10 Gbit/s.
    let usual_threshold = ByteSize((link.bps() / 333_333).max(30_000).min(buffer.0 / 2));
    let span = |scalar, key, nanos| {
        optional(scalar, |s| quantity(s, key, DELAYS)).map(|span| span.unwrap_or(Span(Duration::from_nanos(nanos))))
    };
    Ok(Topology {
        shape: shape(file, link)?,
        link,
        buffer,
        ecn_threshold: optional(&given.ecn_threshold, |s| quantity(s, "ecn_threshold", ByteSize(1)..=buffer))?
            .unwrap_or(usual_threshold),
        delay: span(&given.delay, "delay", 250)?,
        host_delay: span(&given.host_delay, "host_delay", 1_500)?,
    })
}

fn shape(file: &Spanned<file::Topology>, link: BitRate) -> Result<Shape, Problem> {
    let given = &file.value;
    let implied = if given.leaves.is_some() { Kind::LeafSpine } else { Kind::Star };
    let kind = optional(&given.kind, |s| keyword(s, "kind of topology", Kind::WORDS))?.unwrap_or(implied);
    let count = |scalar: &Option<Scalar>, key: &str, least: u16| match scalar {
        Some(scalar) => integer(scalar, key, least..=Port::MAX.0),
        None => Err(Problem::at(file, format!("a {kind} needs `{key}`: add it"))),
    };
    let foreign = match kind {
        Kind::Star => vec![&given.leaves, &given.spines, &given.hosts_per_leaf, &given.uplink],
        Kind::LeafSpine => vec![&given.hosts],
    };
    if let Some(scalar) = foreign.into_iter().flatten().next() {
        return Err(Problem::at(scalar, format!("a {kind} does not take this key: remove it, or change `kind`")));
    }
    if kind == Kind::Star {
        return Ok(Shape::Star { hosts: count(&given.hosts, "hosts", 2)? });
    }
    let (leaves, spines) = (count(&given.leaves, "leaves", 2)?, count(&given.spines, "spines", 1)?);
    let hosts_per_leaf = count(&given.hosts_per_leaf, "hosts_per_leaf", 1)?;
    if hosts_per_leaf + spines > Port::MAX.0 {
        return Err(Problem::at(file, format!("each leaf would need {} ports, and has 510", hosts_per_leaf + spines)));
    }
    if u32::from(leaves) * u32::from(hosts_per_leaf) > MAX_HOSTS {
        return Err(Problem::at(file, format!("a fabric has at most {MAX_HOSTS} hosts")));
    }
    let uplink = optional(&given.uplink, |s| quantity(s, "uplink", RATES))?.unwrap_or(link);
    Ok(Shape::LeafSpine { leaves, spines, hosts_per_leaf, uplink })
}
