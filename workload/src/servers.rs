//! Which hosts are GPUs of one server.

use std::sync::Arc;

use homafab_topology::{Cable, HostId, Server, Topology};

/// Which hosts share a server. The default has none that do.
#[derive(Clone, Debug, Default)]
pub struct Servers(Arc<[Option<Server>]>);

impl Servers {
    /// Those of a network.
    pub fn of(topology: &Topology) -> Self {
        Self(topology.hosts().iter().map(|host| host.server).collect())
    }

    pub(crate) fn server(&self, host: HostId) -> Option<Server> {
        *self.0.get(host.index())?
    }

    pub(crate) fn nvlink(&self, a: HostId, b: HostId) -> Option<Cable> {
        self.server(a).filter(|server| self.server(b) == Some(*server)).map(|server| server.nvlink)
    }
}
