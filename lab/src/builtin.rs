//! The built-in transports, topologies and patterns. They come in the same way as anybody else's.

use std::sync::{Arc, LazyLock};

use homafab_baselines::transports;
use homafab_topology::{LeafSpine, Star};
use homafab_workload::patterns::{AllReduce, AllToAll, Barrier, FanIn, Gather, Incast, KvCache, Moe};

use crate::catalog::{BackendKind, Catalog};

pub(crate) static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    catalog.add_transport("homa", homafab_proto::lab::homa);
    catalog.add_transport("tcp", transports::tcp);
    catalog.add_transport("tcp-bbr", transports::tcp_bbr);
    catalog.add_transport("tcp-prio", transports::tcp_prio);
    catalog.add_transport("dctcp", transports::dctcp);
    catalog.transports.insert("udp", Arc::new(|_, path| transports::udp(path)));
    catalog.add_transport("roce", transports::roce);
    catalog.add_transport("roce-prio", transports::roce_prio);
    catalog.add_transport("roce-v1", transports::roce_v1);
    catalog.add_transport("iwarp", transports::iwarp);
    catalog.add_transport("infiniband", transports::infiniband);
    catalog.add_transport("omni-path", transports::omni_path);

    catalog.add_topology("star", Star::generate);
    catalog.add_topology("leaf-spine", LeafSpine::generate);

    catalog.add_pattern("incast", Incast::build);
    catalog.add_pattern("gather", Gather::build);
    catalog.add_pattern("fan-in", FanIn::build);
    catalog.add_pattern("all-to-all", AllToAll::build);
    catalog.add_pattern("kv-cache", KvCache::build);
    catalog.add_pattern("barrier", Barrier::build);
    catalog.add_pattern("all-reduce", AllReduce::build);
    catalog.add_pattern("moe", Moe::build);

    for backend in [BackendKind::Netns, BackendKind::Mininet, BackendKind::Docker, BackendKind::Sim] {
        catalog.backends.insert(backend.name(), backend != BackendKind::Sim);
    }
    Arc::new(catalog)
});
