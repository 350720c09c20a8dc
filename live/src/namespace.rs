//! Network namespaces that only this process holds, so that they go when it does, however it ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{self, AssertUnwindSafe};

use homafab_network::Error;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{getegid, geteuid};

/// Proof that this process may make network namespaces.
#[derive(Debug)]
pub struct Sandbox {
    is_user_namespace: bool,
}

/// Whether a setting under `/proc/sys` has this value.
fn setting_is(name: &str, value: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).is_ok_and(|text| text.trim() == value)
}

fn forbidden(cause: impl std::fmt::Display) -> Error {
    let switches = [
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "15000"),
        ("user.max_net_namespaces", "0", "15000"),
    ];
    let fix = match switches.iter().find(|(name, off, _)| setting_is(name, off)) {
        Some((name, _, on)) => format!("Allow them with `sudo sysctl {name}={on}`, or run this with sudo"),
        None => "Run this with sudo. In a container, start that with `--privileged`".into(),
    };
    Error::Forbidden { cause: cause.to_string(), fix }
}

impl Sandbox {
    /// Moves this thread to an empty network namespace, inside a user namespace if it lacks the privilege.
    ///
    /// Call it before any other thread starts: Linux lets only a lone thread enter a user namespace.
    pub fn enter() -> Result<Self, Error> {
        let is_user_namespace = match unshare(CloneFlags::CLONE_NEWNET) {
            Ok(()) => false,
            Err(Errno::EPERM) => {
                let (user, group) = (geteuid(), getegid());
                unshare(CloneFlags::CLONE_NEWUSER).map_err(forbidden)?;
                // We are root only inside. The files that we write still belong to the user.
                let maps = [
                    ("setgroups", "deny".into()),
                    ("gid_map", format!("0 {group} 1")),
                    ("uid_map", format!("0 {user} 1")),
                ];
                for (file, text) in maps {
                    fs::write(format!("/proc/self/{file}"), text).map_err(forbidden)?;
                }
                unshare(CloneFlags::CLONE_NEWNET).map_err(forbidden)?;
                true
            }
            Err(error) => return Err(forbidden(error)),
        };
        Self::raise_file_limit();
        Ok(Self { is_user_namespace })
    }

    /// All-to-all traffic needs a TCP connection for each pair of hosts.
    pub(crate) fn raise_file_limit() {
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }
    }

    /// Whether the privilege comes from a user namespace.
    pub fn is_user_namespace(&self) -> bool {
        self.is_user_namespace
    }
}

/// A network namespace with no name.
#[derive(Debug)]
pub(crate) struct Namespace(File);

impl Namespace {
    pub(crate) fn current() -> io::Result<Self> {
        File::open("/proc/thread-self/ns/net").map(Self)
    }

    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/ns/net")).map(Self)
    }

    /// That of the process which has the number `pid` in the `/proc` of the process `viewer`.
    pub(crate) fn as_seen_by(viewer: u32, pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{viewer}/root/proc/{pid}/ns/net")).map(Self)
    }

    /// Makes an empty one.
    pub(crate) fn new() -> io::Result<Self> {
        let home = Self::current()?;
        unshare(CloneFlags::CLONE_NEWNET)?;
        let new = Self::current();
        setns(&home.0, CloneFlags::CLONE_NEWNET)?;
        new
    }

    /// Does some work inside it. Sockets and threads that the work makes stay there.
    pub(crate) fn run<T, E: From<io::Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let home = Self::current()?;
        setns(&self.0, CloneFlags::CLONE_NEWNET).map_err(io::Error::from)?;
        // The next transport runs on this thread, so it must come home after a panic too.
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        setns(&home.0, CloneFlags::CLONE_NEWNET).map_err(io::Error::from)?;
        result.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
