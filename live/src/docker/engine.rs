//! The `docker` command, and the label that says whose each container and image is.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::image;

const LABEL: &str = "homafab.owner";
/// How long Docker may take to remove a container that has ended.
const REMOVAL: Duration = Duration::from_secs(30);

/// Runs a `docker` command, and returns what it printed.
pub(super) fn output(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::other(format!("cannot run docker ({error}): install Docker Engine")))?;
    if !output.status.success() {
        let verb = command.get_args().next().unwrap_or_default().display();
        return Err(io::Error::other(format!(
            "docker {verb} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn docker(arguments: &[&str]) -> io::Result<String> {
    output(Command::new("docker").args(arguments))
}

/// A process's id with its start time, which no later process with that id shares.
fn identity(pid: &str) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let started = fields.get(19).filter(|_| fields[0] != "Z")?;
    Some(format!("{pid}-{started}"))
}

/// The machine's Docker Engine, as one process uses it.
#[derive(Clone, Debug)]
pub struct Engine {
    /// Names the machine and the process namespace, in which alone a process id means something.
    place: String,
    process: String,
}

impl Engine {
    /// Checks that the engine answers.
    pub fn connect() -> io::Result<Self> {
        docker(&["version", "--format", "{{.Server.Version}}"])?;
        let (host, namespace) = (fs::read_to_string("/proc/sys/kernel/hostname")?, fs::read_link("/proc/self/ns/pid")?);
        let process =
            identity(&std::process::id().to_string()).ok_or_else(|| io::Error::other("/proc is unreadable"))?;
        Ok(Self { place: format!("{}/{}/", host.trim(), namespace.display()), process })
    }

    fn label(&self) -> String {
        format!("{LABEL}={}{}", self.place, self.process)
    }

    pub(super) fn container(&self, node: &str) -> String {
        format!("homafab-{}-{node}", self.process)
    }

    /// The start of the command that runs a node's container.
    pub(super) fn run(&self, node: &str) -> Command {
        let mut command = Command::new("docker");
        command.args(["run", "--rm", "--pull=never", "--network=none", "--label", &self.label()]);
        command.args(["--name", &self.container(node), "--hostname", node]);
        command
    }

    /// Builds an image of this binary, alone or on top of an image that is here already.
    pub(super) fn build(&self, base: Option<&str>) -> io::Result<String> {
        if let Some(base) = base {
            docker(&["image", "inspect", "--", base])
                .map_err(|_| io::Error::other(format!("there is no image {base}: pull or build it first")))?;
        }
        let (context, suffix) = (tempfile::tempdir()?, if base.is_some() { "-bmv2" } else { "" });
        let tag = format!("homafab-run:{}{suffix}", self.process);
        let files = image::copy_binary(context.path())?;
        fs::write(context.path().join("Dockerfile"), files.dockerfile(base)?)?;
        output(
            Command::new("docker")
                .args(["build", "--force-rm", "--label", &self.label(), "--tag", &tag])
                .arg(context.path()),
        )?;
        Ok(tag)
    }

    pub(super) fn copy_out(&self, container: &str, from: &str, to: &Path) -> io::Result<()> {
        output(Command::new("docker").args(["cp", &format!("{container}:{from}")]).arg(std::path::absolute(to)?))
            .map(drop)
    }

    /// Removes the containers, and perhaps the images, of processes that were here and have gone.
    pub(super) fn remove_abandoned(&self) -> io::Result<()> {
        let mut owners = std::collections::BTreeSet::new();
        for kind in ["container", "image"] {
            for id in list(kind, LABEL)? {
                let format = format!("{{{{index .Config.Labels \"{LABEL}\"}}}}");
                // It may have gone since it was listed.
                owners
                    .extend(docker(&[kind, "inspect", "--format", &format, &id]).map(|owner| owner.trim().to_owned()));
            }
        }
        let processes = owners.iter().filter_map(|owner| owner.strip_prefix(&self.place));
        for process in
            processes.filter(|process| process.split('-').next().and_then(identity).as_deref() != Some(process))
        {
            Self { process: process.into(), ..self.clone() }.remove_everything();
        }
        Ok(())
    }

    pub(super) fn remove_containers(&self) {
        let started = Instant::now();
        while let Some(ids) = list("container", &self.label()).ok().filter(|ids| !ids.is_empty()) {
            // This fails for one that Docker is removing already.
            let _ = output(Command::new("docker").args(["rm", "--force"]).args(ids));
            if started.elapsed() > REMOVAL {
                return;
            }
        }
    }

    /// Removes this process's containers and images.
    pub fn remove_everything(&self) {
        self.remove_containers();
        for id in list("image", &self.label()).unwrap_or_default() {
            let _ = docker(&["rmi", &id]);
        }
    }
}

fn list(kind: &str, label: &str) -> io::Result<Vec<String>> {
    let ids = docker(&[kind, "ls", "--all", "--quiet", "--filter", &format!("label={label}")])?;
    Ok(ids.lines().map(Into::into).collect())
}
