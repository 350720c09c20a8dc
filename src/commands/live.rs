//! Opens the live backends.

use homafab_lab::live::docker::{Docker, Engine};
use homafab_lab::live::{Mininet, Netns, Sandbox};
use homafab_lab::{Backend, BackendKind, Error, SwitchKind, Switches};
use homafab_switch::live::Bmv2;

use super::ending;

macro_rules! modules {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../mininet/homafab_mininet/", $name)))),*] };
}

/// What `--backend mininet` runs, so that the package need not be installed.
const MININET_PACKAGE: &[(&str, &str)] =
    modules!("__init__.py", "lab.py", "network.py", "switches.py", "topologies.py");

/// No other thread may have started yet.
pub(super) fn open(
    backend: BackendKind,
    switches: Switches,
    bmv2_image: Option<&str>,
) -> Result<Box<dyn Backend>, Error> {
    if backend == BackendKind::Docker {
        let engine = Engine::connect()?;
        // Namespaces go when their process does, but containers and images would stay.
        let ours = engine.clone();
        ending::clean_up_with(move || ours.remove_everything());
        ending::catch_signals()?;
        // An image that is still being built could not be removed.
        let _building = ending::delay();
        return Ok(Box::new(Docker::new(engine, switches, bmv2_image)?));
    }
    if switches.kind == SwitchKind::Bmv2 {
        Bmv2::probe()?;
    }
    let sandbox = Sandbox::enter()?;
    Ok(match backend {
        BackendKind::Mininet => Box::new(Mininet::new(sandbox, switches, MININET_PACKAGE)?),
        _ => Box::new(Netns { sandbox, switches }),
    })
}
