//! The star and the leaf-spine. Each is its settings, and a function that lays it out.

use homafab_base::settings::{SettingError, within};
use homafab_base::{BitRate, Port};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builder::Builder;
use crate::graph::Cable;

pub(crate) const PORTS: u64 = Port::MAX.0 as u64;

/// Hosts `h1` to `hN` on ports 1 to N of one switch, `s1`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Star {
    /// How many hosts, from 2 to 510.
    hosts: u64,
}

impl Star {
    /// Lays it out.
    pub fn generate(&mut self, builder: &mut Builder) -> Result<(), SettingError> {
        let switch = builder.add_switch("s1");
        for _ in 0..within("hosts", self.hosts, 2..=PORTS)? {
            builder.add_host_on(switch);
        }
        Ok(())
    }
}

/// Switches `leaf1`... with hosts on their first ports, each joined once to every one of `spine1`...
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeafSpine {
    /// How many leaves, from 2 to 510.
    leaves: u64,
    /// How many spines.
    spines: u64,
    /// How many hosts each leaf has.
    hosts_per_leaf: u64,
    /// The rate between a leaf and a spine. The default is `link`.
    uplink: Option<BitRate>,
}

impl LeafSpine {
    /// Fills in the defaults, and lays it out.
    pub fn generate(&mut self, builder: &mut Builder) -> Result<(), SettingError> {
        within("leaves", self.leaves, 2..=PORTS)?;
        let ports =
            within("spines", self.spines, 1..=PORTS)? + within("hosts_per_leaf", self.hosts_per_leaf, 1..=PORTS)?;
        if ports > PORTS {
            return Err(SettingError::new(format!("each leaf would need {ports} ports, and has {PORTS}")));
        }
        let rate = within("uplink", *self.uplink.get_or_insert(builder.cable().rate), Cable::TRUNK_RATES)?;
        let leaves: Vec<_> = (1..=self.leaves).map(|number| builder.add_switch(format!("leaf{number}"))).collect();
        let spines: Vec<_> = (1..=self.spines).map(|number| builder.add_switch(format!("spine{number}"))).collect();
        for leaf in &leaves {
            for _ in 0..self.hosts_per_leaf {
                builder.add_host_on(*leaf);
            }
        }
        for leaf in &leaves {
            for spine in &spines {
                builder.join([*leaf, *spine], Cable { rate, ..builder.cable() });
            }
        }
        Ok(())
    }
}
