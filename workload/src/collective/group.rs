//! The ranks of a collective, and each one's neighbours in its rings and trees.

use std::sync::Arc;

use foldhash::HashMap;
use homafab_topology::HostId;
use serde::{Deserialize, Serialize};

/// Divides a job's ranks into groups of `size`, whose members are `stride` apart.
///
/// With a size of 2 and a stride of 4, sixteen ranks make the groups {0, 4}, {1, 5}, {2, 6}, {3, 7}, {8, 12} and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Layout {
    pub size: u32,
    pub stride: u32,
}

impl Layout {
    /// Whether it gives each of that many ranks a whole group.
    pub fn fits(self, ranks: u32) -> bool {
        self.size.checked_mul(self.stride).is_some_and(|block| ranks.checked_rem(block) == Some(0))
    }

    /// The group of each rank. The layout must fit them. `servers` is as for [`Group::new`].
    pub fn groups(self, ranks: u32, servers: &[Option<u32>]) -> Vec<Arc<Group>> {
        let mut groups: Vec<Arc<Group>> = Vec::new();
        for rank in 0..ranks {
            groups.push(match rank / self.stride % self.size {
                0 => Arc::new(Group::new((0..self.size).map(|place| HostId(rank + place * self.stride)), servers)),
                _ => Arc::clone(&groups[(rank - self.stride) as usize]),
            });
        }
        groups
    }
}

#[derive(Clone, Copy, Debug)]
struct Seat {
    /// In the group.
    place: usize,
    node: usize,
    /// In its node.
    slot: usize,
}

/// The ranks that run a collective together.
#[derive(Debug)]
pub struct Group {
    members: Vec<HostId>,
    /// The members of each server. A host with no NVLink is a node by itself.
    nodes: Vec<Vec<HostId>>,
    seats: HashMap<HostId, Seat>,
}

impl Group {
    /// `servers` has the server of each rank of the job, if it has one.
    pub fn new(members: impl IntoIterator<Item = HostId>, servers: &[Option<u32>]) -> Self {
        let members = Vec::from_iter(members);
        let (mut nodes, mut seats, mut node_of) = (Vec::<Vec<_>>::new(), HashMap::default(), HashMap::default());
        for (place, rank) in members.iter().enumerate() {
            let node =
                servers[rank.index()].map_or(nodes.len(), |server| *node_of.entry(server).or_insert(nodes.len()));
            if node == nodes.len() {
                nodes.push(Vec::new());
            }
            seats.insert(*rank, Seat { place, node, slot: nodes[node].len() });
            nodes[node].push(*rank);
        }
        Self { members, nodes, seats }
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn at(&self, place: usize) -> HostId {
        self.members[place]
    }

    pub(crate) fn place_of(&self, rank: HostId) -> usize {
        self.seats[&rank].place
    }

    /// One for each NIC of the server that has the fewest members. A group inside one server needs only one.
    pub(super) fn channels(&self) -> u64 {
        match &self.nodes[..] {
            [_] => 1,
            nodes => nodes.iter().map(Vec::len).min().unwrap_or(1) as u64,
        }
    }

    /// The ranks before and after this one in a channel's ring.
    ///
    /// Channel c enters an even server at GPU c, visits the others over NVLink, and leaves by GPU c - 1. It takes an odd
    /// server the other way round. So a hop between servers joins GPUs of one number, which share a rail.
    pub(super) fn ring_neighbours(&self, rank: HostId, channel: u64) -> [HostId; 2] {
        let (Seat { node, slot, .. }, count) = (self.seats[&rank], self.nodes.len());
        let last_stop = |node: usize| self.nodes[node].len() - 1;
        let turned = |node: usize, stop: usize| if node.is_multiple_of(2) { stop } else { last_stop(node) - stop };
        let at = |node: usize, stop| self.nodes[node][(channel as usize + turned(node, stop)) % self.nodes[node].len()];
        let stop = turned(node, self.offset(node, slot, channel));
        let (earlier, later) = ((node + count - 1) % count, (node + 1) % count);
        [
            if stop == 0 { at(earlier, last_stop(earlier)) } else { at(node, stop - 1) },
            if stop == last_stop(node) { at(later, 0) } else { at(node, stop + 1) },
        ]
    }

    /// A rank's parent and children in one of a channel's two trees.
    ///
    /// GPU c of each server is in channel c's binary tree, and the server's other GPUs hang below it in a chain. The
    /// second tree has the servers in reverse, so that no server has children in both.
    pub(super) fn tree_neighbours(&self, rank: HostId, channel: u64, is_second: bool) -> (Option<HostId>, Vec<HostId>) {
        let (Seat { node, slot, .. }, count) = (self.seats[&rank], self.nodes.len());
        let at = |node: usize, depth| self.nodes[node][(channel as usize + depth) % self.nodes[node].len()];
        let turned = |node: usize| if is_second { count - 1 - node } else { node };
        let depth = self.offset(node, slot, channel);
        let mut children = Vec::from_iter((depth + 1 < self.nodes[node].len()).then(|| at(node, depth + 1)));
        if depth > 0 {
            return (Some(at(node, depth - 1)), children);
        }
        // Position p has the children 2p + 1 and 2p + 2.
        let position = turned(node);
        children.extend((2 * position + 1..count.min(2 * position + 3)).map(|child| at(turned(child), 0)));
        (position.checked_sub(1).map(|before| at(turned(before / 2), 0)), children)
    }

    /// How far a GPU is past the channel's own in its server, counting round.
    fn offset(&self, node: usize, slot: usize, channel: u64) -> usize {
        let gpus = self.nodes[node].len();
        (slot + gpus - channel as usize % gpus) % gpus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ring_visits_every_rank_and_stays_on_a_rail_between_servers() {
        let group = Group::new((0..16).map(HostId), &Vec::from_iter((0..16).map(|rank| Some(rank / 4))));
        let mut exits = Vec::new();
        for channel in 0..group.channels() {
            let mut rank = HostId(0);
            for hop in 1..=16 {
                let [_, next] = group.ring_neighbours(rank, channel);
                assert_eq!(group.ring_neighbours(next, channel)[0], rank);
                assert_eq!(next == HostId(0), hop == 16);
                if next.0 / 4 != rank.0 / 4 {
                    assert_eq!(next.0 % 4, rank.0 % 4);
                    exits.push(rank.0);
                }
                rank = next;
            }
        }
        exits.sort();
        assert_eq!(exits, Vec::from_iter(0..16), "each NIC sends for one channel");
    }
}
