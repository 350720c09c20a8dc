//! What a race found: the format of `results.json`, the statistics in it, and the tables that show them.
//!
//! Use it through `homafab-lab`. Items that these pages do not show serve the workspace's other crates, and may change.

mod answer;
mod comparison;
mod depth;
mod fabric;
mod fabric_tables;
mod figures;
mod findings;
mod jobs;
mod label;
#[doc(hidden)]
pub mod messages;
mod metric;
mod name;
mod race;
mod rules;
mod run;
mod slowest;
mod statistics;
#[doc(hidden)]
pub mod store;
mod table;
mod text;
mod timeline;
#[doc(hidden)]
pub mod trace;
mod verdict;

pub use answer::Answer;
pub use comparison::{Comparison, Group};
pub use depth::{Congestion, QueueDepth};
pub use fabric::{EventFindings, FabricFindings, LinkTotals};
pub use figures::TrafficResult;
pub use findings::{Findings, Frames, PausedPort, Pauses, QueueTotals, RealHosts};
pub use label::Label;
pub use metric::{Estimate, Metric};
pub use name::{Name, Transport};
pub use race::{Describe, Results, Setup};
pub use rules::Rules;
pub use run::Run;
pub use statistics::Figures;
pub use store::FolderError;
pub use text::Table;
pub use timeline::Timeline;
pub use verdict::{Verdict, judged_figures};
