//! A Compose project that leaves a topology up.

use std::fmt::Write;
use std::fs;
use std::io;
use std::path::Path;

use homafab_network::SwitchKind;
use homafab_topology::Topology;

use super::image;
use super::services::{CONTROLLER, Service};

const JOB: &str = "/fabric.json";
const LABEL: &str = "homafab.compose";

/// Writes `compose.yaml` and its build context. Every host runs `homafab serve` on port 4000.
///
/// `job` is the file that the controller's container is started with.
pub fn write_compose_project(
    topology: &Topology,
    kind: SwitchKind,
    job: &[u8],
    bmv2_image: Option<&str>,
    folder: &Path,
) -> io::Result<()> {
    let files = image::copy_binary(folder)?;
    fs::write(folder.join("Dockerfile"), files.dockerfile(None)?)?;
    if bmv2_image.is_some() {
        fs::write(folder.join("Dockerfile.bmv2"), files.dockerfile(bmv2_image)?)?;
    }
    fs::write(folder.join(format!("root{JOB}")), job)?;

    let mut text = String::from(
        "# docker compose up --detach\n\
         # docker compose exec h2 homafab ping 10.0.0.1:4000 --interface eth0\n\
         # docker compose down --rmi local\n\
         services:\n",
    );
    for service in [Service::controller(&["standing", JOB])].into_iter().chain(Service::nodes(topology, kind, true)) {
        let Service { name, is_switch, command, capabilities, sysctls } = service;
        let dockerfile = if is_switch && bmv2_image.is_some() { "Dockerfile.bmv2" } else { "Dockerfile" };
        // JSON is YAML, and quotes whatever needs it.
        let mut keys = vec![
            ("build", serde_json::json!({ "context": ".", "dockerfile": dockerfile, "labels": [LABEL] })),
            ("labels", [LABEL].into()),
            ("hostname", name.clone().into()),
            ("network_mode", "none".into()),
            ("command", command.into()),
        ];
        if name != CONTROLLER {
            keys.push(("pid", format!("service:{CONTROLLER}").into()));
        }
        for (key, list) in [("cap_add", capabilities), ("sysctls", sysctls)] {
            if !list.is_empty() {
                keys.push((key, list.into()));
            }
        }
        let _ = writeln!(text, "  {name}:");
        text.extend(keys.iter().map(|(key, value)| format!("    {key}: {value}\n")));
    }
    fs::write(folder.join("compose.yaml"), text)
}
