//! The least time in which a message can cross an idle network. Slowdowns are measured against it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use homafab_base::frame::{ETHERNET_HEADER, IPV4_HEADER};
use homafab_base::settings::SettingError;
use homafab_base::{BitRate, Link};

use crate::graph::{Cable, Hardware, HostId, SwitchId, Topology};

/// The link bytes that an IP packet costs beyond its own length.
const ETHERNET: u64 = ETHERNET_HEADER as u64 + Link::ETHERNET_OVERHEAD as u64;
/// The most distinct [`Attachments`]. Time and memory grow with its square.
const MAX_CLASSES: usize = 2_048;
const IP_AND_UDP: u64 = IPV4_HEADER as u64 + 8;

/// One hop of the shortest paths between two hosts, with every link that a packet could take there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hop {
    fastest: BitRate,
    /// The sum of their rates.
    capacity: BitRate,
    least_delay: Duration,
}

impl Hop {
    fn over(cables: impl Iterator<Item = Cable>) -> Option<Self> {
        let hops = cables.map(|cable| Self { fastest: cable.rate, capacity: cable.rate, least_delay: cable.delay });
        hops.reduce(|a, b| Self {
            fastest: a.fastest.max(b.fastest),
            capacity: BitRate::from_bps(a.capacity.bps() + b.capacity.bps()),
            least_delay: a.least_delay.min(b.least_delay),
        })
    }
}

/// All shortest paths between two hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Paths {
    /// There are at least two: to a switch, and from one.
    hops: Vec<Hop>,
    /// That of the cables, the switches and the receiving host.
    delay: Duration,
}

impl Paths {
    fn new(hops: Vec<Hop>, hardware: Hardware) -> Self {
        let on_cables: Duration = hops.iter().map(|hop| hop.least_delay).sum();
        Self { delay: on_cables + hardware.switch_delay * (hops.len() as u32 - 1) + hardware.host_delay, hops }
    }

    fn is_multipath(&self) -> bool {
        self.hops.iter().any(|hop| hop.capacity > hop.fastest)
    }

    /// The time for one frame of that many link bytes to be stored and forwarded all the way.
    fn crossing(&self, frame: u64) -> Duration {
        self.delay + self.hops.iter().map(|hop| hop.fastest.time_for(frame)).sum::<Duration>()
    }

    /// The time for a message as UDP datagrams, in IP packets of up to `mtu` bytes.
    fn transfer(&self, bytes: u64, mtu: u64) -> Duration {
        let total = bytes + bytes.div_ceil(mtu - IP_AND_UDP).max(1) * (IP_AND_UDP + ETHERNET);
        let first = total.min(mtu + ETHERNET);
        let (uplink, downlink, first_arrives) = (self.hops[0], self.hops[self.hops.len() - 1], self.crossing(first));
        if !self.is_multipath() {
            let bottleneck = self.hops.iter().map(|hop| hop.fastest).fold(uplink.fastest, BitRate::min);
            return first_arrives + bottleneck.time_for(total - first);
        }
        // Sprayed packets use every path at once, and a short last one can overtake the others. So the time is the
        // greatest of three lower bounds.
        let last = (total - 1) % first + 1;
        let after = |leaves: u64, frame: u64| {
            uplink.capacity.time_for(leaves).saturating_sub(uplink.fastest.time_for(frame)) + self.crossing(frame)
        };
        let full_frames_arrive = first_arrives.max(after(total - last % first, first));
        let downlink_starts = (first_arrives - downlink.fastest.time_for(first))
            .min(self.crossing(last).max(after(total, last)) - downlink.fastest.time_for(last));
        let through = |hop: &Hop| self.crossing(last) - hop.fastest.time_for(last) + hop.capacity.time_for(total);
        let bounds = [full_frames_arrive, downlink_starts + downlink.capacity.time_for(total)];
        self.hops.iter().map(through).chain(bounds).fold(Duration::ZERO, Duration::max)
    }
}

/// Where a host's working NICs are plugged in. Hosts that are alike in that have the same paths.
type Attachments = Vec<(SwitchId, Cable)>;

/// The shortest paths from every switch to hosts with the same attachments.
struct Approach<'a> {
    to: &'a Attachments,
    /// For each switch, how many hops it is from the nearest of those.
    distances: Vec<Option<u32>>,
    /// For each switch, its links that lead one hop nearer.
    nearer: Vec<Attachments>,
    /// The hops that are left from a set of switches. Most paths in a fabric soon come to the same sets.
    known: BTreeMap<BTreeSet<SwitchId>, Vec<Hop>>,
}

impl<'a> Approach<'a> {
    fn new(topology: &Topology, to: &'a Attachments) -> Self {
        let reached = topology.explore(to.iter().map(|(switch, _)| *switch));
        let distances: Vec<_> = reached.into_iter().map(|reached| Some(reached?.hops)).collect();
        let nearer = |switch: SwitchId| {
            let is_nearer = |far: SwitchId| distances[far.index()] < distances[switch.index()];
            let links = topology.neighbours(switch).filter(|(.., far)| is_nearer(far.switch));
            links.map(|(_, link, far)| (far.switch, link.cable)).collect()
        };
        Self { to, nearer: topology.switch_ids().map(nearer).collect(), distances, known: BTreeMap::new() }
    }

    /// The hops of the shortest paths that begin with one of these links.
    fn hops_from(&mut self, from: &Attachments) -> Option<Vec<Hop>> {
        const WORTH_KEEPING: usize = 8;
        let nearest = from.iter().filter_map(|(switch, _)| self.distances[switch.index()]).min()?;
        let (mut links, mut hops, mut passed) = (from.clone(), Vec::new(), Vec::new());
        links.retain(|(switch, _)| self.distances[switch.index()] == Some(nearest));
        for left in (0..=nearest).rev() {
            hops.push(Hop::over(links.iter().map(|(_, cable)| *cable))?);
            let switches: BTreeSet<_> = links.iter().map(|(switch, _)| *switch).collect();
            if let Some(rest) = self.known.get(&switches) {
                hops.extend(rest);
                break;
            }
            if left == 0 {
                let last = self.to.iter().filter(|(switch, _)| switches.contains(switch));
                hops.push(Hop::over(last.map(|(_, cable)| *cable))?);
                break;
            }
            links = switches.iter().flat_map(|switch| &self.nearer[switch.index()]).copied().collect();
            if switches.len() >= WORTH_KEEPING {
                passed.push((switches, hops.len()));
            }
        }
        self.known.extend(passed.into_iter().map(|(switches, done)| (switches, hops[done..].to_vec())));
        Some(hops)
    }
}

/// The best-case times between any two hosts of a topology.
#[derive(Clone, Debug, PartialEq)]
pub struct BestTimes {
    /// For each host, which of the distinct attachments it has.
    class_of: Vec<usize>,
    classes: usize,
    /// For each pair of classes, `to * classes + from`, an index into `paths`.
    between: Vec<u32>,
    paths: Vec<Paths>,
}

impl BestTimes {
    /// Fails if some host cannot reach another.
    pub fn of(topology: &Topology) -> Result<Self, SettingError> {
        let (mut classes, mut class_of) = (Vec::<(Attachments, &str)>::new(), Vec::new());
        let mut known_classes = BTreeMap::new();
        for host in &topology.hosts {
            let working = host.nics.iter().filter(|nic| topology.link(nic.link).is_up);
            let attachments: Attachments = working.map(|nic| (nic.at.switch, topology.link(nic.link).cable)).collect();
            class_of.push(*known_classes.entry(attachments.clone()).or_insert_with(|| {
                classes.push((attachments, &host.name));
                classes.len() - 1
            }));
        }
        if classes.len() > MAX_CLASSES {
            let cause = format!("the hosts are plugged in in {} different ways", classes.len());
            return Err(SettingError::new(format!("{cause}, and the limit is {MAX_CLASSES}")));
        }
        let (mut between, mut paths, mut known_paths) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (to, receiver) in &classes {
            let mut approach = Approach::new(topology, to);
            for (from, sender) in &classes {
                let cut_off = || {
                    let receiver = if from == to { "any other host" } else { receiver };
                    SettingError::new(format!("no working links lead from {sender} to {receiver}"))
                };
                let found = Paths::new(approach.hops_from(from).ok_or_else(cut_off)?, topology.hardware);
                between.push(*known_paths.entry(found).or_insert_with_key(|found| {
                    paths.push(found.clone());
                    paths.len() as u32 - 1
                }));
            }
        }
        Ok(Self { class_of, classes: classes.len(), between, paths })
    }

    /// The least time for a message of that many bytes, as bare UDP datagrams in IP packets of up to `mtu` bytes.
    ///
    /// On a single path it is the time of the first frame over every hop, plus the other frames at the slowest link.
    pub fn one_way(&self, from: HostId, to: HostId, bytes: u64, mtu: u32) -> Duration {
        let pair = self.class_of[to.index()] * self.classes + self.class_of[from.index()];
        self.paths[self.between[pair] as usize].transfer(bytes, u64::from(mtu).max(IP_AND_UDP + 1))
    }

    /// The unloaded round-trip time (RTT) of the longest path, for IP packets of these sizes there and back.
    pub fn longest_rtt(&self, packets: [u32; 2]) -> Duration {
        let rtt = |paths: &Paths| packets.iter().map(|bytes| paths.crossing(u64::from(*bytes) + ETHERNET)).sum();
        self.paths.iter().map(rtt).max().unwrap_or_default()
    }

    /// Whether any two hosts have more than one shortest path between them.
    pub fn is_multipath(&self) -> bool {
        self.paths.iter().any(Paths::is_multipath)
    }
}
