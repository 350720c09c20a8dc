//! Chooses the switches and the backend, for `run` and `compose`.

use std::path::PathBuf;

use homafab_controller::{Controller, Program};
use homafab_lab::{BackendKind, Opening, SwitchKind, Switches};
use homafab_switch::{Switch, Units};

use super::ending;
use crate::failure::{Failure, Outcome};

macro_rules! modules {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../mininet/homafab_mininet/", $name)))),*] };
}

/// What `--backend mininet` runs, so that the package need not be installed.
const MININET_PACKAGE: &[(&str, &str)] =
    modules!("__init__.py", "lab.py", "network.py", "switches.py", "topologies.py");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// The switch inside this program
    Embedded,
    /// Stock simple_switch_grpc, behind the kernel's shaper
    Bmv2,
}

#[derive(clap::Args)]
pub(super) struct SwitchArgs {
    /// Which switch runs the P4 program
    #[arg(long, value_enum, default_value_t = Kind::Embedded)]
    switch: Kind,
    /// For BMv2 in containers: a local image that has simple_switch_grpc
    #[arg(long, value_name = "IMAGE")]
    bmv2_image: Option<String>,
    /// A folder that `p4src/compile` wrote, to run in place of the built-in program
    #[arg(long, value_name = "DIR")]
    program: Option<PathBuf>,
}

impl SwitchArgs {
    pub(super) fn image(&self) -> Option<&str> {
        self.bmv2_image.as_deref()
    }

    pub(super) fn switches(&self, backend: BackendKind) -> Outcome<Switches> {
        match (self.switch == Kind::Bmv2 && backend == BackendKind::Docker, self.image()) {
            (true, None) => {
                return Err(Failure::bad_input(
                    "BMv2 in containers needs --bmv2-image, such as p4lang/behavioral-model",
                ));
            }
            (false, Some(_)) => return Err(Failure::bad_input("--bmv2-image is for --switch bmv2 in containers")),
            _ => {}
        }
        let program =
            self.program.as_deref().map_or(Ok(Program::default()), Program::read).map_err(Failure::bad_input)?;
        if self.switch == Kind::Embedded && self.program.is_some() {
            Controller::install_program(Switch::new([], Units::Bmv2, 0), &program, false)
                .map_err(Failure::bad_input)?;
        }
        Ok(Switches { kind: if self.switch == Kind::Bmv2 { SwitchKind::Bmv2 } else { SwitchKind::Embedded }, program })
    }

    pub(super) fn is_embedded(&self) -> bool {
        self.switch == Kind::Embedded
    }

    pub(super) fn opening(&self, switches: Switches) -> Opening<'_> {
        let mut opening = Opening::new(switches);
        opening.bmv2_image = self.image();
        opening.mininet_package = MININET_PACKAGE;
        opening.real_hosts.warn = |fault| crate::output::note(fault);
        opening.on_signal = |clean_up| {
            ending::clean_up_with(clean_up);
            ending::catch_signals()?;
            Ok(Box::new(ending::delay()))
        };
        opening
    }
}
