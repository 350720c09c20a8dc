//! YAML as a tree that knows the place of every value, so that sweeps can patch it and every error can name its line.

mod deserialize;
mod node;
mod problem;

pub(crate) use node::{Node, read};
pub use problem::InputError;
pub(crate) use problem::{Problem, choose, nearest};
