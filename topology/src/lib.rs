//! The one description of a network: a graph of hosts, their NICs, switches and links.
//!
//! Routes, best-case times, the simulator and every live backend read it. A generator, such as [`LeafSpine`], fills a
//! [`Builder`].
//!
//! ```
//! use homafab_base::BitRate;
//! use homafab_topology::{Builder, Hardware};
//!
//! // Two switches with one host each.
//! let mut builder = Builder::new(Hardware::new(BitRate::from_mbps(10_000)));
//! let switches = ["left", "right"].map(|name| builder.add_switch(name));
//! for switch in switches {
//!     builder.add_host_on(switch);
//! }
//! builder.join(switches, builder.cable());
//! let topology = builder.build()?;
//! assert_eq!(topology.links().len(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod best_time;
mod builder;
mod clos;
mod generators;
mod graph;
mod rail;
mod routes;
mod search;
mod tutorials;

pub use best_time::BestTimes;
pub use builder::Builder;
pub use clos::{Clos, Downlinks, FatTree};
pub use generators::{LeafSpine, Star};
pub use graph::{
    Cable, End, Hardware, Host, HostId, Link, LinkId, Nic, Server, SharedBuffer, Switch, SwitchId, SwitchPort, Topology,
};
pub use rail::Rail;
pub use routes::{NextHop, Route, Routing};
