//! `homafab doctor`, against what other tools say of the machine.

use std::process::Command;

use crate::common::machine::{self, Need};
use crate::common::{BINARY, finish, homafab};

pub(crate) fn it_agrees_with_other_tools() {
    let findings = finish(&mut homafab("doctor")).succeeded();
    for (need, line) in [
        (Need::Namespaces, "has    veth pairs, packet sockets and the tbf qdisc"),
        (Need::Namespaces, "has    transport homa"),
        (Need::Mininet, "has    Mininet"),
        (Need::Docker, "has    a Docker Engine"),
        (Need::Bmv2, "has    simple_switch_grpc"),
    ] {
        assert_eq!(findings.contains(line), machine::has(need), "{line}:\n{findings}");
    }
}

pub(crate) fn it_names_what_is_missing_and_the_cure() {
    let script = format!("echo 0 > /proc/sys/user/max_net_namespaces && PATH= exec {BINARY} doctor");
    let findings = finish(Command::new("unshare").args(["-r", "sh", "-c", &script])).succeeded();
    for text in ["lacks  network namespaces", "sudo sysctl", "install Docker Engine", "lacks  p4c-bm2-ss"] {
        assert!(findings.contains(text), "{text}:\n{findings}");
    }
}
