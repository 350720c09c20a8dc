//! Folded Clos networks of two or three tiers, and the fat tree, which is one of them.

use homafab_base::BitRate;
use homafab_base::settings::{SettingError, within};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builder::Builder;
use crate::graph::Cable;

/// The links from one tier of switches down to the tier below.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Downlinks {
    pub cable: Cable,
    /// How many run side by side between two switches.
    pub bundle: u64,
}

/// Pods in which every edge switch is joined to every aggregation switch, under an optional core.
///
/// With a core the switches are `edge1`..., `agg1`... and `core1`..., and without one `leaf1`... and `spine1`...
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Clos {
    pub pods: u64,
    pub edges_per_pod: u64,
    pub hosts_per_edge: u64,
    pub aggs_per_pod: u64,
    /// How many core switches each aggregation switch is joined to. The n-th of every pod has the same ones.
    pub cores_per_agg: u64,
    pub to_hosts: Cable,
    pub to_edges: Downlinks,
    pub to_aggs: Downlinks,
}

impl Clos {
    pub fn lay_out(&self, builder: &mut Builder) {
        let [edge, agg] = if self.cores_per_agg == 0 { ["leaf", "spine"] } else { ["edge", "agg"] };
        let mut add = |kind: &str, count: u64| -> Vec<_> {
            (1..=count).map(|number| builder.add_switch(format!("{kind}{number}"))).collect()
        };
        let edges = add(edge, self.pods * self.edges_per_pod);
        let aggs = add(agg, self.pods * self.aggs_per_pod);
        let cores = add("core", self.aggs_per_pod * self.cores_per_agg);
        for edge in &edges {
            for _ in 0..self.hosts_per_edge {
                builder.add_host_with(*edge, self.to_hosts);
            }
        }
        let mut join = |ends, links: Downlinks| {
            for _ in 0..links.bundle {
                builder.join(ends, links.cable);
            }
        };
        let aggs_by_pod = || aggs.chunks(self.aggs_per_pod as usize);
        for (edges, aggs) in edges.chunks(self.edges_per_pod as usize).zip(aggs_by_pod()) {
            for edge in edges {
                for agg in aggs {
                    join([*edge, *agg], self.to_edges);
                }
            }
        }
        for (place, agg) in aggs_by_pod().flat_map(|pod| pod.iter().enumerate()) {
            for core in cores.iter().skip(place * self.cores_per_agg as usize).take(self.cores_per_agg as usize) {
                join([*agg, *core], self.to_aggs);
            }
        }
    }
}

/// Three tiers of switches with k ports: k pods, and k^3 / 4 hosts. The switches are `edge1`..., `agg1`... and `core1`...
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FatTree {
    /// The number of ports on a switch: even, from 2 to 50.
    k: u64,
    /// What a pod's hosts can send, over what its links to the core can carry. The default is 1.
    oversubscription: Option<f64>,
}

impl FatTree {
    /// Fills in the defaults, and lays it out.
    pub fn generate(&mut self, builder: &mut Builder) -> Result<(), SettingError> {
        if !within("k", self.k, 2..=50)?.is_multiple_of(2) {
            return Err(SettingError::at("k", "it must be even, since half of a switch's ports lead up"));
        }
        let (half, cable) = (self.k / 2, builder.cable());
        // Operators buy fewer links, and not slower ones. They are slower only where their number is not whole.
        let uplinks = half as f64 / within("oversubscription", *self.oversubscription.get_or_insert(1.0), 1.0..=64.0)?;
        let rate = BitRate::from_bps((cable.rate.bps() as f64 * uplinks / uplinks.ceil()).round() as u64);
        let clos = Clos {
            pods: self.k,
            edges_per_pod: half,
            hosts_per_edge: half,
            aggs_per_pod: half,
            cores_per_agg: uplinks.ceil() as u64,
            to_hosts: cable,
            to_edges: Downlinks { cable, bundle: 1 },
            to_aggs: Downlinks { cable: Cable { rate, ..cable }, bundle: 1 },
        };
        clos.lay_out(builder);
        Ok(())
    }
}
