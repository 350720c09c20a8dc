//! Which switches run which P4 program.

use std::fmt;

use homafab_controller::Program;
use serde::{Deserialize, Serialize};

/// What runs the P4 program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SwitchKind {
    /// Our own switch.
    Embedded,
    /// Stock `simple_switch_grpc`, behind the kernel's shaper.
    Bmv2,
}

impl fmt::Display for SwitchKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Embedded => "embedded",
            Self::Bmv2 => "bmv2",
        })
    }
}

/// The switches of a race.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Switches {
    /// What they are.
    pub kind: SwitchKind,
    /// What they run.
    pub program: Program,
}

impl Default for Switches {
    fn default() -> Self {
        Self { kind: SwitchKind::Embedded, program: Program::default() }
    }
}
