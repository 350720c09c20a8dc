//! The built-in transports, topologies and patterns. They come in the same way as anybody else's.

mod patterns;
mod transports;

use std::sync::{Arc, LazyLock};

use homafab_topology::{FatTree, LeafSpine, Rail, Star};

use crate::catalog::{BackendKind, Catalog};
use crate::fabric_file::{self, FileKeys};

pub(crate) static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    transports::add_to(&mut catalog);
    patterns::add_to(&mut catalog);

    catalog.add_topology("star", Star::generate);
    catalog.add_topology("leaf-spine", LeafSpine::generate);
    catalog.add_topology("fat-tree", FatTree::generate);
    catalog.add_topology("rail", Rail::generate);
    // The file gives the defaults of keys that come before any generator, so the lab reads it and lays it out itself.
    catalog.add_topology(fabric_file::KIND, |_: &mut FileKeys, _| Ok(()));

    for backend in [BackendKind::Netns, BackendKind::Mininet, BackendKind::Docker, BackendKind::Sim, BackendKind::Ssh] {
        catalog.backends.insert(backend.name(), backend != BackendKind::Sim);
    }
    Arc::new(catalog)
});
