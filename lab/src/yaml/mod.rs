//! YAML as a tree that knows the place of every value, so that sweeps can patch it and every error can name its line.

mod deserialize;
mod node;
mod problem;

pub(crate) use node::{Node, read};
pub use problem::InputError;
pub(crate) use problem::{Problem, choose, nearest};

/// Whether a file has nothing but blank lines and comments.
pub(crate) fn is_blank(text: &str) -> bool {
    text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
}
