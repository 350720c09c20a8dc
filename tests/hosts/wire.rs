//! Network namespaces for a test, set up with iproute2.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use crate::common::finish;

/// Runs `ip` commands, which semicolons separate, in this thread's namespace.
pub(crate) fn ip(commands: &str) {
    for command in commands.split(';') {
        finish(Command::new("ip").args(command.split_whitespace())).succeeded();
    }
}

pub(crate) struct Namespace(File);

impl Namespace {
    /// Moves this thread to a new namespace, with loopback up.
    pub(crate) fn create() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        ip("link set lo up");
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Moves this thread here.
    pub(crate) fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    /// Joins `name` in this namespace to eth0 in `host`, which gets the addresses. The thread ends up there.
    pub(crate) fn join(&self, name: &str, host: &Self, mtu: u32, addresses: &[&str]) {
        self.enter();
        let there = format!("/proc/{}/fd/{}", std::process::id(), host.0.as_raw_fd());
        ip(&format!(
            "link add name {name} mtu {mtu} type veth peer name eth0 mtu {mtu} netns {there}; link set dev {name} up"
        ));
        host.enter();
        ip("link set eth0 up");
        addresses.iter().for_each(|address| add_address("eth0", address));
    }
}

pub(crate) fn add_address(interface: &str, address: &str) {
    ip(&format!("address add {address} dev {interface} {}", if address.contains(':') { "nodad" } else { "" }));
}

/// How many ICMP errors this thread's kernel has sent.
pub(crate) fn icmp_errors_sent() -> u64 {
    let read = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap();
    let (v4, v6) = (read("snmp"), read("snmp6"));
    let mut rows = v4.lines().filter(|line| line.starts_with("Icmp:")).map(str::split_whitespace);
    let v4 = rows.next().unwrap().zip(rows.next().unwrap());
    let all = v4.chain(v6.lines().filter_map(|line| line.split_once(char::is_whitespace)));
    let errors = all.filter(|(name, _)| name.ends_with("OutDestUnreachs") || name.ends_with("OutParmProblems"));
    errors.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
}
