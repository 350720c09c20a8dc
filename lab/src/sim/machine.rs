//! The cores and the memory that simulated runs share.

use homafab_base::ByteSize;
use parking_lot::{Condvar, Mutex};
use sysinfo::System;

/// The memory that this process may yet use: the least of what the machine has free, its cgroup's limit and `ulimit -v`.
pub(super) fn available_memory() -> ByteSize {
    let mut system = System::new();
    system.refresh_memory();
    // A system that sysinfo does not know reports none.
    let free = Some(system.available_memory()).filter(|free| *free > 0);
    #[cfg(target_os = "linux")]
    let address_space =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_AS).ok().map(|(soft, _)| soft);
    #[cfg(not(target_os = "linux"))]
    let address_space = None;
    let limits = [free, system.cgroup_limits().map(|limits| limits.total_memory), address_space];
    ByteSize(limits.into_iter().flatten().min().unwrap_or(u64::MAX))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub cores: usize,
    pub bytes: u64,
}

/// Keeps runs from starting while those under way have taken the cores or the memory that they need.
pub(super) struct Machine {
    whole: Share,
    taken: Mutex<Share>,
    freed: Condvar,
}

/// A run's share, which it has until this is dropped.
pub(super) struct Lease<'a>(&'a Machine, Share);

impl Machine {
    pub(super) fn new(whole: Share) -> Self {
        Self { whole, taken: Mutex::default(), freed: Condvar::new() }
    }

    fn has_room(&self, taken: Share, wanted: Share) -> bool {
        // A run that is alone always starts.
        taken.cores == 0
            || (taken.cores + wanted.cores <= self.whole.cores && taken.bytes + wanted.bytes <= self.whole.bytes)
    }

    pub(super) fn wait_for(&self, wanted: Share) -> Lease<'_> {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| !self.has_room(*taken, wanted));
        *taken = Share { cores: taken.cores + wanted.cores, bytes: taken.bytes + wanted.bytes };
        Lease(self, wanted)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let (Self(machine, share), mut taken) = (&self, self.0.taken.lock());
        *taken = Share { cores: taken.cores - share.cores, bytes: taken.bytes - share.bytes };
        machine.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_waits_for_memory_or_cores_unless_it_is_alone() {
        let machine = Machine::new(Share { cores: 4, bytes: 100 });
        let has_room = |cores, bytes| machine.has_room(*machine.taken.lock(), Share { cores, bytes });
        let first = machine.wait_for(Share { cores: 2, bytes: 60 });
        assert_eq!([has_room(2, 40), has_room(3, 40), has_room(2, 41)], [true, false, false]);
        drop(first);
        assert!(has_room(8, 1_000));
    }
}
