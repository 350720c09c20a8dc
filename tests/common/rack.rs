//! Four stand-ins for real machines, for the tests and the benchmark of the ssh backend. It needs root.
//!
//! Each is a set of network, mount, PID and time namespaces with an sshd of its own, and a clock days from the others'.
//!
//! ```text
//!  this thread's own namespace              machine N
//! ┌───────────────────────────┐            ┌─────────────────────────────┐
//! │ ssh                 mgmtN ├────────────┤ mgmt  172.16.N.2      sshd  │
//! │ homafab switch      portN ├────────────┤ eth0  192.168.7.1N    agent │
//! └───────────────────────────┘            └─────────────────────────────┘
//! ```

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use homafab_base::io::{Netlink, disable_offloads, end_with_this_thread};
use homafab_base::{Link, MacAddr};
use nix::sched::{CloneFlags, setns, unshare};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_homafab");
const MACHINES: std::ops::RangeInclusive<u8> = 1..=4;

/// An experiment's keys that describe the rack.
pub(crate) const TOPOLOGY: &str = "topology: { hosts: 4, link: 20Mbit, buffer: 64KiB }\ntcp: { rto_min: 30ms }\n";

/// The addresses and the ports are not those that the lab would choose.
pub(crate) const INVENTORY: &str = "
ssh_config: ssh_config
hosts:
  h1: { machine: node1, address: 192.168.7.11 }
  h2: { machine: node2, address: 192.168.7.12 }
  h3: { machine: node3, address: 192.168.7.13, interface: eth0 }
  h4: { machine: root@node4, address: 192.168.7.14 }
switches:
  s1: { target: '127.0.0.1:9559', ports: { h1: 11, h2: 12, h3: 13, h4: 14 } }
";

pub(crate) struct Rack {
    /// The `unshare` of each machine, whose end ends all that runs there, and then the switch.
    processes: Vec<Child>,
    folder: TempDir,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a script in this thread's namespace.
pub(crate) fn shell(script: &str) -> String {
    succeed(Command::new("sh").arg("-ec").arg(format!("PATH=$PATH:/usr/sbin:/sbin; {script}")))
}

/// Starts a process, and waits until its standard error has this text.
fn start(command: &mut Command, text: &str, meanwhile: impl FnOnce(&mut Child)) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = end_with_this_thread(command).spawn().unwrap();
    meanwhile(&mut child);
    let (mut lines, mut seen) = (BufReader::new(child.stderr.take().unwrap()).lines(), Vec::<String>::new());
    while !seen.last().is_some_and(|line| line.contains(text)) {
        seen.push(lines.next().unwrap_or_else(|| panic!("{command:?} ended: {seen:#?}")).unwrap());
    }
    std::thread::spawn(move || lines.count());
    child
}

/// Does some work in a process's network namespace.
fn inside<T: Send>(pid: u32, work: impl FnOnce() -> T + Send) -> T {
    let enter = || setns(File::open(format!("/proc/{pid}/ns/net")).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
    std::thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
}

fn write_keys_and_settings(folder: &Path) {
    let path = folder.display();
    for key in ["host_key", "user_key"] {
        succeed(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key)));
    }
    let host_key = fs::read_to_string(folder.join("host_key.pub")).unwrap();
    fs::write(folder.join("known_hosts"), format!("172.16.*.2 {host_key}")).unwrap();
    let mut client = String::from_iter(MACHINES.map(|n| format!("Host node{n}\nHostName 172.16.{n}.2\n")));
    client += &format!(
        "Host *\nUser root\nIdentityFile {path}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n\
         UserKnownHostsFile {path}/known_hosts\nGlobalKnownHostsFile /dev/null\nUpdateHostKeys no\n\
         KexAlgorithms curve25519-sha256\nStrictHostKeyChecking no\n"
    );
    fs::write(folder.join("ssh_config"), client).unwrap();
    // The machines share a home folder, as on many clusters.
    fs::create_dir(folder.join("home")).unwrap();
    let server = format!(
        "HostKey {path}/host_key\nAuthorizedKeysFile {path}/user_key.pub\nStrictModes no\nPidFile none\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\nSetEnv HOME={path}/home\n"
    );
    fs::write(folder.join("sshd_config"), server).unwrap();
}

fn start_machine(folder: &Path, n: u8) -> Child {
    let script = format!(
        "mount -t tmpfs tmpfs /run; mkdir /run/sshd; echo; read is_cabled; \
         exec /usr/sbin/sshd -D -e -f \"$0\" -o ListenAddress=172.16.{n}.2"
    );
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--time"]);
    command.arg(format!("--monotonic={}", 100_000 * u32::from(n % 4))).args(["sh", "-ec", &script]);
    start(command.arg(folder.join("sshd_config")), "listening", |child| {
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        cable(child.id(), n);
        writeln!(child.stdin.take().unwrap()).unwrap();
    })
}

fn cable(pid: u32, n: u8) {
    shell(&format!(
        "ip link add mgmt{n} up type veth peer name mgmt netns {pid}; ip address add 172.16.{n}.1/24 dev mgmt{n}; \
         ip link add port{n} type veth peer name eth0 netns {pid}"
    ));
    Netlink::open().unwrap().bring_up(&format!("port{n}")).unwrap();
    inside(pid, || {
        // As the netns backend sets its hosts up, so that the two can be compared.
        let mut netlink = Netlink::open().unwrap();
        let index = netlink.link("eth0").unwrap().header.index;
        disable_offloads("eth0").unwrap();
        netlink.prepare_host("eth0", MacAddr(2, 7, 0, 0, 0, n)).unwrap();
        ["lo", "mgmt", "eth0"].iter().for_each(|name| netlink.bring_up(name).unwrap());
        netlink.shape_host(index, Link::ethernet("20Mbit".parse().unwrap())).unwrap();
        let _ = fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
        shell(&format!(
            "ip address add 172.16.{n}.2/24 dev mgmt; ip address add 192.168.7.1{n}/24 dev eth0 noprefixroute; \
             ip route add 192.168.7.0/24 dev eth0 rto_min 30ms quickack 1 features ecn"
        ));
    });
}

impl Rack {
    /// Moves this thread to a new network namespace, from which alone the machines can be reached.
    pub(crate) fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        Netlink::open().unwrap().bring_up("lo").unwrap();
        // The copied binary must be able to run, which it often cannot in /tmp.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        write_keys_and_settings(folder.path());
        let mut processes = Vec::from_iter(MACHINES.map(|n| start_machine(folder.path(), n)));
        let mut switch = Command::new(BINARY);
        switch.args(["switch", "--cells", "--rate=20Mbit", "--overhead=24", "--buffer=64KiB", "--uplinks=11,12,13,14"]);
        processes.push(start(switch.args(MACHINES.map(|n| format!("--interface=1{n}@port{n}"))), "P4Runtime", |_| {}));
        Self { processes, folder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The inventory, with a binary that need not be copied.
    pub(crate) fn installed() -> String {
        format!("{INVENTORY}binary: {}\n", serde_json::json!(BINARY))
    }

    /// `homafab run` on these machines, into the folder `out`.
    pub(crate) fn run(&self, experiment: &str, inventory: &str, out: &str) -> Command {
        fs::write(self.path("e.yaml"), format!("{TOPOLOGY}{experiment}")).unwrap();
        fs::write(self.path("i.yaml"), inventory).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["run", "e.yaml", "--backend", "ssh", "--inventory", "i.yaml", "--out", out]);
        command.current_dir(&self.folder);
        command
    }

    fn pid(&self, machine: u8) -> u32 {
        self.processes[usize::from(machine) - 1].id()
    }

    /// Runs a script in a machine's network namespace.
    pub(crate) fn on(&self, machine: u8, script: &str) -> String {
        inside(self.pid(machine), || shell(script))
    }

    /// The id of each process on a machine that runs something else than sshd, or the `unshare` that started that.
    pub(crate) fn guests(&self, machine: u8) -> Vec<i32> {
        let link = |pid: &dyn std::fmt::Display, name| fs::read_link(format!("/proc/{pid}/{name}")).ok();
        let network = link(&self.pid(machine), "ns/net");
        let is_own = |program: PathBuf| program.ends_with("unshare") || program.to_string_lossy().contains("/sshd");
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| link(pid, "ns/net") == network && link(pid, "exe").is_some_and(|it| !is_own(it))).collect()
    }
}

impl Drop for Rack {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
