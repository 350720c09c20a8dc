//! Derives Homa's priority cutoffs from message sizes, and programs switches with them.
//!
//! A [`Distribution`] gives a [`Plan`]. A [`Controller`] puts that on a switch: it computes the
//! state that it wants, reads the state that is there, and writes the difference.
//!
//! ```
//! use homafab_controller::{Plan, ReadOptions, Reading};
//!
//! let file = "bytes,cdf\n100,0.9\n500KB,1\n";
//! let sizes = Reading::read(file.as_bytes(), &ReadOptions::default())?.distribution;
//! let cutoffs = Plan::compute(&sizes, 8, 10_000).cutoffs;
//! assert!(cutoffs.level_for(100) > cutoffs.level_for(500_000));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `captures`, on by default, reads sizes from packet captures too.

mod backlogs;
mod banks;
mod compat;
mod controller;
mod destinations;
mod error;
mod histogram;
mod latency_rule;
mod plan;
mod program;
mod reconcile;
mod routes;
mod settings;
mod signals;
mod sizes;
mod statistics;
mod tofino;
mod watch;

pub use banks::Policy;
pub use compat::{Attachment, Fabric, Host};
pub use controller::Controller;
pub use error::Error;
pub use homafab_workload::{Distribution, Segment};
pub use plan::{LevelShare, Plan, Rule};
pub use program::{Program, ProgramError};
pub use reconcile::Change;
pub use routes::Forwarding;
pub use settings::{DepthUnit, Settings};
pub use signals::{DequeueRamp, DscpTrimming};
pub use sizes::{Interpolation, Kind, ReadOptions, Reading, SizesError, Unit};
pub use statistics::QueueCounts;
pub use tofino::{TofinoServer, tofino_queue_script};
pub use watch::{Decision, WatchOptions, Watcher};
