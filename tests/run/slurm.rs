//! `homafab run --slurm`, on a real Slurm cluster of one node in namespaces of its own.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::common::race::{folder_with, run_in};
use crate::common::{BINARY, Daemon, Finished, finish};

const SWEEP: &str = "
backend: sim
topology: { hosts: 4, link: 10Gbit }
transports: [homa, dctcp]
duration: 300us
traffic: [{ pattern: all-to-all, sizes: w3, load: 0.5 }]
sweep: { load: [0.3, 0.6], seed: [1, 2, 3] }
";

/// The partition starts down, so jobs wait until the test lets them run.
const CONFIGURATION: &str = "
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=HERE/munge.socket
StateSaveLocation=HERE/state
SlurmdSpoolDir=HERE/spool
SlurmctldPidFile=HERE/slurmctld.pid
SlurmdPidFile=HERE/slurmd.pid
SlurmctldLogFile=HERE/slurmctld.log
SlurmdLogFile=HERE/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=4
PartitionName=lab Nodes=node State=DOWN
";

/// Slurm resolves no address, not even loopback's, unless another interface has one. The daemons end with this shell.
const START: &str = "
set -e
PATH=$PATH:/usr/sbin:/sbin
hostname node
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
mkdir state spool
mungekey --keyfile munge.key
munged --force --key-file $PWD/munge.key --socket $PWD/munge.socket --pid-file $PWD/munge.pid \
    --log-file $PWD/munge.log --seed-file $PWD/munge.seed
slurmctld
slurmd
echo the cluster has started >&2
exec sleep 600
";

struct Cluster {
    daemons: Daemon,
    folder: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let configuration = folder.path().join("slurm.conf");
        fs::write(&configuration, CONFIGURATION.replace("HERE", folder.path().to_str().unwrap())).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--pid", "--uts", "--mount-proc", "--kill-child", "sh", "-c", START]);
        let daemons = Daemon::start(command.current_dir(&folder).env("SLURM_CONF", configuration));
        daemons.wait_for("the cluster has started");
        Self { daemons, folder }
    }

    /// Runs a command on the cluster's network, where no other Slurm can be reached.
    fn run(&self, directory: &Path, words: &[&str]) -> Finished {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--uts", "--target", &self.daemons.child.id().to_string()]).args(words);
        finish(command.current_dir(directory).env("SLURM_CONF", self.folder.path().join("slurm.conf")))
    }

    fn slurm(&self, line: &str) -> String {
        self.run(self.folder.path(), &Vec::from_iter(line.split(' '))).succeeded()
    }

    fn wait_until_idle(&self) {
        let give_up = Instant::now() + Duration::from_secs(120);
        while !self.slurm("squeue --noheader").is_empty() {
            let log = || fs::read_to_string(self.folder.path().join("slurmctld.log")).unwrap();
            assert!(Instant::now() < give_up, "{}{}", self.slurm("squeue"), log());
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

/// The number that follows `marker`.
fn job_id(printed: &str, marker: &str) -> String {
    let (_, rest) = printed.split_once(marker).unwrap_or_else(|| panic!("no {marker:?} in {printed}"));
    rest.chars().take_while(char::is_ascii_digit).collect()
}

pub(crate) fn a_sweep_whose_task_was_cancelled_is_completed_by_submitting_it_again() {
    // Neither the shell nor Slurm's patterns for file names may make anything of this.
    const OUT: &str = "it's $(out) 100%a";
    let (cluster, folder) = (Cluster::start(), folder_with(SWEEP));
    let out = folder.path().join(OUT);
    let submit = |slurm: &str, partition: &str| {
        cluster.run(folder.path(), &[BINARY, "run", "e.yaml", slurm, "--out", OUT, "--", "--partition", partition])
    };
    submit("--slurm=3", "nowhere").failed(1, "invalid partition");

    let array = job_id(&submit("--slurm=3", "lab").succeeded(), "Submitted shards 1-3 of 3 as job ");
    let again = submit("--slurm=3", "lab");
    assert!(again.err.contains("shards 1-3 of 3 are in the queue already"), "{again:?}");
    let printed = again.succeeded();
    assert!(!printed.contains("Submitted"), "{printed}");
    submit("--slurm=2", "lab").failed(2, &format!("job {array} is still at work"));

    cluster.slurm(&format!("scancel {array}_2"));
    cluster.slurm("scontrol update PartitionName=lab State=UP");
    cluster.wait_until_idle();
    let report = fs::read_to_string(out.join(format!("slurm/report.{}.out", job_id(&printed, "Job ")))).unwrap();
    assert!(report.contains("lacks 2 of its experiments:\n  load=0.3_seed=2\n  load=0.6_seed=2\n"), "{report}");

    let printed = submit("--slurm=3", "lab").succeeded();
    assert!(printed.contains("Submitted shards 2 of 3 as job "), "{printed}");
    finish(&mut run_in(&folder, "--out local")).succeeded();
    cluster.wait_until_idle();
    for name in ["summary.csv", "report.html"] {
        let [ours, local] = [&out, &folder.path().join("local")].map(|at| fs::read_to_string(at.join(name)).unwrap());
        assert!(ours == local, "{name} differs");
    }
    let last = submit("--slurm", "lab");
    assert!(last.err.contains("nothing is submitted"), "{last:?}");
    last.succeeded();
}
