//! Races transports through a P4 switch, with the same links, buffers and arrivals for each.
//!
//! An [`Experiment`] is read from YAML and gives a [`Workload`]. A backend runs that once for each
//! transport, and a [`Folder`] takes the [`Results`]. A [`Registry`] says what the names in the file stand for.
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

mod builtin;
mod calibration;
mod catalog;
mod compat;
mod experiment;
mod fabric_file;
mod folder;
#[cfg(target_os = "linux")]
pub mod live;
mod opening;
mod race;
mod registry;
mod sim;
mod tuning;
mod workload;
mod yaml;

pub use calibration::{Agreement, Calibration, Calibrator, Performance};
pub use catalog::BackendKind;
pub use compat::TopologyFile;
pub use experiment::{Experiment, Overrides, Sweep};
pub use folder::Folder;
pub use homafab_network::{Error, SwitchKind, Switches};
pub use homafab_report::cutoffs_chart;
#[doc(hidden)]
pub use homafab_results::{Answer, trace};
pub use homafab_results::{
    Comparison, Figures, FolderError, Label, Name, Results, Run, Table, TrafficResult, Transport,
};
pub use opening::{BackendFactory, Opening};
pub use race::{Backend, Heat, Workload};
pub use registry::Registry;
pub use sim::Sim;
pub use tuning::{Tuned, Tuning};
pub use yaml::InputError;
