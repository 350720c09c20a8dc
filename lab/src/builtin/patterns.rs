//! The built-in traffic patterns.

use homafab_workload::patterns::{AllReduce, AllToAll, Barrier, FanIn, Gather, Incast, KvCache, Moe};

use crate::catalog::Catalog;

pub(super) fn add_to(catalog: &mut Catalog) {
    catalog.add_pattern("incast", Incast::build);
    catalog.add_pattern("gather", Gather::build);
    catalog.add_pattern("fan-in", FanIn::build);
    catalog.add_pattern("all-to-all", AllToAll::build);
    catalog.add_pattern("kv-cache", KvCache::build);
    catalog.add_pattern("barrier", Barrier::build);
    catalog.add_pattern("all-reduce", AllReduce::build);
    catalog.add_pattern("moe", Moe::build);
}
