//! `homafab run` and `homafab report`, as far as they need nothing of the machine. These tests always run.

#[path = "../common/mod.rs"]
mod common;

mod collectives;
mod endings;
mod events;
mod fabrics;
mod figures;
mod host_model;
mod placement;
mod races;
mod rdma;
mod refusals;
mod rivals;
mod scale;
mod schema;
mod shards;
mod sweeps;
mod traces;
mod verdicts;

const MIXED: &str = "
backend: sim
topology: { leaves: 3, spines: 2, hosts_per_leaf: 3, link: 10Gbit, uplink: 20Gbit }
duration: 300us
traffic: [{ name: '<i>mix', pattern: all-to-all, sizes: w3, load: 0.7 }]
";
