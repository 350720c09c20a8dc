//! What this machine can test. Only other people's tools are asked: if `homafab` answered, a fault
//! in it would turn its own tests off.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Lists the needs, with commas between them, whose tests must not be skipped. `.ci/run` sets it.
const REQUIRED: &str = "HOMAFAB_TESTS_REQUIRE";

/// What a live run asks of the kernel.
const WIRING: &str =
    "ip link add near type veth peer name far && tc qdisc add dev near root tbf rate 1mbit burst 4k limit 4k";

/// The user and group `nobody`.
pub(crate) const NOBODY: u32 = 65_534;

/// Something that a test needs, and that a machine may lack.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    /// Network namespaces and veth pairs, by any privilege.
    Namespaces,
    /// The same for a user with no privilege, and mount and PID namespaces too.
    UserNamespaces,
    Mininet,
    Docker,
    /// OpenSSH's server and client, and what the server needs to run in namespaces: root.
    Sshd,
    /// Its daemons and commands, and the privilege to start a cluster.
    Slurm,
    Bmv2,
    P4c,
    Tofino,
    Tshark,
    /// yanglint, and a folder of SONiC's YANG models in `HOMAFAB_SONIC_YANG`.
    SonicYang,
}

impl Need {
    fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::UserNamespaces => "user-namespaces",
            Self::Mininet => "mininet",
            Self::Docker => "docker",
            Self::Sshd => "sshd",
            Self::Slurm => "slurm",
            Self::Bmv2 => "bmv2",
            Self::P4c => "p4c",
            Self::Tofino => "tofino",
            Self::Tshark => "tshark",
            Self::SonicYang => "sonic-yang",
        }
    }

    /// A command that succeeds if the machine has it.
    fn probe(self) -> Command {
        let is_root = nix::unistd::geteuid().is_root();
        let script = match self {
            Self::Namespaces => format!("unshare -n sh -c '{WIRING}' || unshare -rn sh -c '{WIRING}'"),
            Self::UserNamespaces => format!("unshare -rnmpf --mount-proc sh -c '{WIRING}'"),
            // A distribution's Mininet is not in a virtual environment's Python.
            Self::Mininet => "command -v mnexec && \
                 { python3 -c 'import mininet.net' || /usr/bin/python3 -c 'import mininet.net'; }"
                .into(),
            Self::Docker => "docker info".into(),
            // Only a true root can become another user, as sshd does for each login.
            Self::Sshd => format!(
                "test -x /usr/sbin/sshd && command -v ssh && unshare -nmpfT sh -c '{WIRING}' && \
                 chroot --userspec={NOBODY} / true"
            ),
            Self::Slurm => "for tool in munged slurmctld slurmd sbatch; do command -v $tool || exit; done; \
                 unshare -nmpuf --mount-proc true"
                .into(),
            Self::Bmv2 => "command -v simple_switch_grpc".into(),
            Self::P4c => "command -v p4c-bm2-ss".into(),
            Self::Tofino => "command -v p4c-barefoot".into(),
            Self::Tshark => "command -v tshark".into(),
            Self::SonicYang => "command -v yanglint && test -d \"$HOMAFAB_SONIC_YANG\"".into(),
        };
        let mut command = Command::new("sh");
        // Debian keeps `tc` off an ordinary user's path.
        command.arg("-c").arg(format!("PATH=$PATH:/usr/sbin:/sbin; {script}")).current_dir("/");
        if is_root && matches!(self, Self::UserNamespaces) {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

/// Whether the machine has it. Panics if it is required and missing, which fails the whole test program.
pub(crate) fn has(need: Need) -> bool {
    let output = need.probe().output();
    let is_there = output.as_ref().is_ok_and(|output| output.status.success());
    if std::env::var(REQUIRED).unwrap_or_default().split(',').any(|name| name.trim() == need.name()) {
        assert!(is_there, "{REQUIRED} lists {}, but {:?} gave {output:?}", need.name(), need.probe());
    }
    is_there
}
