//! Each host sends to one other, and hears from one other: the usual test of how a fabric balances its load.

use homafab_base::settings::SettingError;
use homafab_topology::HostId;
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::incast::rank;
use crate::program::Rank;
use crate::site::Site;
use crate::traffic::{Draw, Pacing, Pattern, Shape};

/// The hosts stand in one random cycle, and in each round every host sends to the next.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Permutation {
    #[serde(skip)]
    hosts: u32,
}

impl Permutation {
    /// It has no settings.
    pub fn build(&mut self, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self { hosts: site.hosts() }))
    }
}

impl Pattern for Permutation {
    fn shape(&self) -> Shape {
        Shape { receivers_send: true, ..Shape::new(Pacing::Rounds, self.hosts, 1) }
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        // The sizes come from the start of the stream, so the cycle comes from far past them.
        let mut rng = draw.rng.clone();
        rng.set_word_pos(1 << 64);
        // Sattolo's shuffle, which leaves no host in its own place.
        let mut peers: Vec<_> = (0..self.hosts).map(HostId).collect();
        for last in (1..self.hosts).rev() {
            peers.swap(last as usize, rng.random_range(0..last) as usize);
        }
        let sender =
            |(host, peer): (u32, HostId)| rank(HostId(host), vec![(host.into(), peer)], self.hosts, draw.clone());
        (0..).zip(peers).map(sender).collect()
    }
}
