//! Network namespaces, for a thread to enter.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use homafab_base::io::Netlink;
use nix::sched::{CloneFlags, setns, unshare};

pub(crate) struct Namespace(File);

impl Namespace {
    /// Makes one, and moves this thread into it.
    pub(crate) fn enter_new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        Netlink::open().unwrap().bring_up("lo").unwrap();
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    pub(crate) fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    /// Lays a veth pair from this namespace to another, and stays in this one.
    pub(crate) fn cable(&self, near: &str, other: &Self, far: &str) {
        self.enter();
        Netlink::open().unwrap().add_veth(near, far, other.0.as_fd()).unwrap();
        for (namespace, name) in [(other, far), (self, near)] {
            namespace.enter();
            Netlink::open().unwrap().bring_up(name).unwrap();
        }
    }
}

pub(crate) fn ip(arguments: &str) {
    crate::output(Command::new("ip").args(arguments.split(' ')));
}
