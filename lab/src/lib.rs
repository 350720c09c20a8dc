//! Races transports through a P4 switch, with the same links, buffers and arrivals for each.
//!
//! An [`Experiment`] is read from YAML and gives a [`Workload`]. A backend runs that once for each
//! transport, and a [`Folder`] takes the [`Results`].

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
mod workload;

pub use backend::{Backend, Error, Heat};
pub use experiment::{Experiment, InputError, Label, Overrides, Sweep, TopologyFile, Transport};
pub use report::cutoffs_chart;
pub use results::{Comparison, Figures, Folder, FolderError, Results, Run, Table, TrafficResult};
pub use setup::{BackendKind, SwitchKind, Switches};
pub use sim::Sim;
pub use workload::Workload;
