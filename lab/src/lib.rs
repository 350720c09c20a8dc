//! Races transports through a P4 switch, with the same links, buffers and arrivals for each.
//!
//! An [`Experiment`] is read from YAML and gives a [`Workload`]. A backend runs that once for each
//! transport, and a [`Folder`] takes the [`Results`].

// Elsewhere there is no backend yet to use the parts that every backend shares.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod backend;
mod control;
mod experiment;
mod ledger;
#[cfg(target_os = "linux")]
pub mod live;
mod model;
mod network;
mod payload;
mod report;
mod results;
mod setup;
#[cfg(test)]
mod virtual_clock;
mod workload;

pub use backend::{Backend, Error, Heat};
pub use experiment::{Experiment, InputError, TopologyFile, Transport};
pub use report::cutoffs_chart;
pub use results::{Figures, Folder, FolderError, Results, Run, Table, TrafficResult};
pub use setup::{BackendKind, SwitchKind, Switches};
pub use workload::Workload;
