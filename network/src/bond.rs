//! Picks a link for each packet of a host that has one into each of several planes.

use std::net::IpAddr;
use std::sync::Arc;

use homafab_base::packet::{Envelope, Packet};
use homafab_topology::{HostId, Routing};

use crate::race::Race;

/// 2^64 over the golden ratio. Its multiples spread evenly, and a product with it mixes the bits of a flow's name.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// A flow keeps to one link, unless its transport's packets are sprayed. Links are weighted by rate, and one from
/// which the routes do not lead to the destination is left out.
#[doc(hidden)]
pub struct Bond {
    pub routing: Arc<Routing>,
    salt: u64,
    /// How many packets have been sprayed, if they are.
    turn: Option<u64>,
}

fn mix(state: u64, word: u64) -> u64 {
    let product = (state ^ word).wrapping_mul(GOLDEN);
    (product ^ product >> 32).wrapping_mul(GOLDEN)
}

impl Bond {
    /// `None` for a host that has no bond.
    pub fn of(race: &Race<'_>, host: HostId) -> Option<Self> {
        race.topology.hosts()[host.index()].is_bonded().then(|| Self {
            routing: Arc::clone(&race.routing),
            salt: mix(race.workload.seed, u64::from(host.0) << 32),
            turn: race.is_sprayed().then_some(0),
        })
    }

    /// The index of the NIC that a packet leaves by.
    pub fn pick(&mut self, packet: &Packet<'_>) -> usize {
        let Envelope::Ip(ip) = packet.envelope else { return 0 };
        let Some(rates) = self.routing.ways_out(ip.src, ip.dst) else { return 0 };
        let draw = if let Some(turn) = &mut self.turn {
            *turn += 1;
            turn.wrapping_mul(GOLDEN)
        } else {
            let ports = packet.content.bytes.first_chunk().map_or(0, |ports| u32::from_be_bytes(*ports));
            let peer = match ip.dst {
                IpAddr::V4(address) => address.to_bits(),
                IpAddr::V6(address) => address.to_bits() as u32,
            };
            mix(self.salt, u64::from(peer) << 32 | u64::from(ports))
        };
        let point = ((u128::from(draw) * u128::from(rates.clone().sum::<u64>())) >> 64) as u64;
        let mut ends = rates.scan(0, |sum, rate| {
            *sum += rate;
            Some(*sum)
        });
        ends.position(|end| point < end).unwrap_or(0)
    }
}
