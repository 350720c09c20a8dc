//! Traffic from files: traces of messages and of training jobs, and the requests of an inference service.
//!
//! A reader streams its file once, and keeps only what will run. Every trace format becomes one graph of operations,
//! which is checked as a whole before a run starts. Use this crate through `homafab-lab`: its items may change.

mod bounds;
mod draft;
mod error;
mod files;
mod formats;
mod graph;
mod inference;
mod lines;
mod numbers;
mod order;
mod replay;
mod requests;
mod serving;
mod shelf;
mod table;
mod trace;

pub use files::Files;
pub use inference::InferenceSettings;
pub use shelf::{Recording, Shelf};
pub use trace::TraceSettings;
