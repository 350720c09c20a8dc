//! Adds a topology to the lab: switches in a ring, one of whose links may be cut.

use homafab_base::settings::{SettingError, within};
use homafab_topology::Builder;

/// Switches in a ring, each with its own hosts.
#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
struct Ring {
    /// How many switches.
    switches: u32,
    /// How many hosts each has.
    hosts_per_switch: u32,
    /// Whether the link from the last switch back to the first is down.
    #[serde(default)]
    cut: bool,
}

fn generate(ring: &mut Ring, builder: &mut Builder) -> Result<(), SettingError> {
    let count = within("switches", ring.switches, 3..=32)?;
    let switches: Vec<_> = (1..=count).map(|number| builder.add_switch(format!("s{number}"))).collect();
    for (index, switch) in switches.iter().enumerate() {
        for _ in 0..within("hosts_per_switch", ring.hosts_per_switch, 1..=64)? {
            builder.add_host_on(*switch);
        }
        let next = (index + 1) % switches.len();
        let link = builder.join([*switch, switches[next]], builder.cable());
        if ring.cut && next == 0 {
            builder.take_down(link);
        }
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let mut registry = homafab::Registry::default();
    registry.topology("ring", generate);
    homafab::main(registry)
}
