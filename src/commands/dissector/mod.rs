//! `homafab dissector`

use crate::failure::Outcome;
use crate::output;

pub(crate) fn run() -> Outcome {
    Ok(output::verbatim(include_bytes!("homa.lua"))?)
}
