//! Rail-optimised fabrics, as GPU clusters have them.
//!
//! ```text
//!      spine1     spine2
//!        │  ╲     ╱  │
//!      leaf1       leaf2        one leaf for each rail
//!      ╱    ╲     ╱    ╲
//!    h1      h3  h2     h4      GPU 1 of every server is on rail 1; h1 and h2 share a server, and NVLink
//! ```

use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builder::Builder;
use crate::generators::PORTS;
use crate::graph::{Cable, Topology};

/// What an H100 has in each direction.
const NVLINK: BitRate = BitRate::from_mbps(3_600_000);
const NVLINK_DELAY: Span = Span(Duration::from_micros(1));

/// Servers of several GPUs. Each GPU is a host, and GPU n of every server is on the leaves of rail n.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rail {
    /// How many servers.
    servers: u64,
    /// How many GPUs each has, which is the number of rails. The default is 8.
    gpus_per_server: Option<u64>,
    /// How many servers share a leaf on each rail. The default is all.
    servers_per_leaf: Option<u64>,
    /// How many spines each plane has. The default is 8, or `servers_per_leaf` if that is less.
    spines: Option<u64>,
    /// The rate between a leaf and a spine. The default leaves no oversubscription.
    uplink: Option<BitRate>,
    /// How many separate copies of the network there are. Each GPU has one `link` into each. The default is 1.
    planes: Option<u64>,
    /// What a GPU can send to the others of its server, and receive from them. The default is 3600Gbit.
    nvlink: Option<BitRate>,
    /// The delay from one GPU of a server to another. The default is 1us.
    nvlink_delay: Option<Span>,
}

impl Rail {
    /// Fills in the defaults, and lays it out.
    pub fn generate(&mut self, builder: &mut Builder) -> Result<(), SettingError> {
        let (link, most) = (builder.cable(), Topology::MAX_NICS as u64);
        let servers = within("servers", self.servers, 1..=most)?;
        let rails = within("gpus_per_server", *self.gpus_per_server.get_or_insert(8), 1..=72)?;
        let planes = within("planes", *self.planes.get_or_insert(1), 1..=8)?;
        let per_leaf = within("servers_per_leaf", *self.servers_per_leaf.get_or_insert(servers), 1..=servers)?;
        let spines = within("spines", *self.spines.get_or_insert(per_leaf.min(8)), 1..=PORTS)?;
        let leaves = rails * servers.div_ceil(per_leaf);
        if per_leaf + spines > PORTS || leaves > PORTS {
            return Err(SettingError::new(format!(
                "a leaf would need {} ports and a spine {leaves}, and each has {PORTS}: change `servers_per_leaf`",
                per_leaf + spines
            )));
        }
        if servers * rails * planes > most {
            return Err(SettingError::new(format!("servers x GPUs x planes may be at most {most}")));
        }
        let non_blocking = BitRate::from_bps(link.rate.bps() * per_leaf / spines);
        let uplink = within("uplink", *self.uplink.get_or_insert(non_blocking), Cable::TRUNK_RATES)?;
        let nvlink = Cable::new(
            within("nvlink", *self.nvlink.get_or_insert(NVLINK), Cable::TRUNK_RATES)?,
            within("nvlink_delay", *self.nvlink_delay.get_or_insert(NVLINK_DELAY), Cable::DELAYS)?.0,
        );

        // The switches are numbered on from one plane to the next.
        let mut add = |kind: &str, each: u64| -> Vec<Vec<_>> {
            let plane = |plane| (1..=each).map(|n| builder.add_switch(format!("{kind}{}", plane * each + n))).collect();
            (0..planes).map(plane).collect()
        };
        let (leaves, spines) = (add("leaf", leaves), add("spine", spines));
        for server in 0..servers {
            let mut gpus = Vec::new();
            for rail in 0..rails {
                let leaf = (server / per_leaf * rails + rail) as usize;
                let gpu = builder.add_host_on(leaves[0][leaf]);
                for plane in &leaves[1..] {
                    builder.add_bonded_nic(gpu, plane[leaf], link);
                }
                gpus.push(gpu);
            }
            builder.add_server(gpus, nvlink);
        }
        for (leaves, spines) in leaves.iter().zip(&spines) {
            for leaf in leaves {
                for spine in spines {
                    builder.join([*leaf, *spine], Cable { rate: uplink, ..link });
                }
            }
        }
        Ok(())
    }
}
