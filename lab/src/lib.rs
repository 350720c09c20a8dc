//! Races transports through a P4 switch, with the same links, buffers and arrivals for each.
//!
//! An [`Experiment`] is read from YAML and gives a [`Workload`]. A backend runs that once for each
//! transport, and a [`Folder`] takes the [`Results`].
//!
//! ```
//! use homafab_lab::{Backend, Experiment, Heat, Sim, Switches, Transport, Workload};
//!
//! let text = "
//! backend: sim
//! topology: { hosts: 5, link: 10Gbit }
//! traffic: [{ pattern: incast, sizes: 100KB, rounds: 2 }]
//! ";
//! let workload = Workload::new(Experiment::parse(text, "example.yaml".as_ref())?);
//! let heat = Heat { workload: &workload, transport: Transport::Homa, capture: None, progress: &mut |_| {} };
//! let run = Sim { switches: Switches::default() }.run(heat)?;
//! assert_eq!(run.traffic[0].completed, 8);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Some parts serve only the live backends.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod apps;
mod backend;
mod control;
mod experiment;
mod ledger;
#[cfg(target_os = "linux")]
pub mod live;
mod lossless;
mod model;
mod network;
mod payload;
mod report;
mod results;
mod setup;
mod sim;
mod tuning;
mod workload;

pub use backend::{Backend, Error, Heat};
pub use experiment::{Experiment, InputError, Label, Overrides, Sweep, TopologyFile, Transport};
pub use report::cutoffs_chart;
pub use results::{Comparison, Figures, Folder, FolderError, Results, Run, Table, TrafficResult};
pub use setup::{BackendKind, SwitchKind, Switches};
pub use sim::Sim;
pub use tuning::{Tuned, Tuning};
pub use workload::Workload;
