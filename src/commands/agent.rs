//! `homafab agent`, which only the ssh backend runs.

use homafab_lab::Registry;

use crate::failure::{Failure, Outcome};

pub(crate) fn run(registry: &Registry) -> Outcome {
    registry.serve_as_agent().map_err(Failure::failed)
}
