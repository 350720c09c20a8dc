//! The built-in transports, topologies and patterns. They come in the same way as anybody else's.

mod patterns;
mod transports;

use std::sync::{Arc, LazyLock};

use homafab_topology::{LeafSpine, Star};

use crate::catalog::{BackendKind, Catalog};

pub(crate) static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    transports::add_to(&mut catalog);
    patterns::add_to(&mut catalog);

    catalog.add_topology("star", Star::generate);
    catalog.add_topology("leaf-spine", LeafSpine::generate);

    for backend in [BackendKind::Netns, BackendKind::Mininet, BackendKind::Docker, BackendKind::Sim] {
        catalog.backends.insert(backend.name(), backend != BackendKind::Sim);
    }
    Arc::new(catalog)
});
