//! Opens the live backends.

use std::io;

use homafab_lab::live::docker::{Docker, Engine};
use homafab_lab::live::{Mininet, Netns, Sandbox};
use homafab_lab::{Backend, BackendKind, Error, SwitchKind, Switches};
use homafab_switch::live::Bmv2;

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
        remove_on_interruption(engine.clone())?;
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

/// Namespaces go when their process does, but images would stay.
fn remove_on_interruption(engine: Engine) -> io::Result<()> {
    const INTERRUPTED: i32 = 130;
    let runtime = super::runtime()?;
    let interruption = runtime.block_on(async { super::interruption() })?;
    std::thread::spawn(move || {
        runtime.block_on(interruption);
        // Holding this keeps the main thread from reporting the failure that the removal causes.
        let _quiet = std::io::stderr().lock();
        engine.remove_everything();
        std::process::exit(INTERRUPTED);
    });
    Ok(())
}
