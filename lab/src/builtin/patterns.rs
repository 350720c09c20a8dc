//! The built-in traffic patterns.

use homafab_traces::{InferenceSettings, TraceSettings};
use homafab_workload::collective::Kind;
use homafab_workload::patterns::{
    AllToAll, Barrier, CollectiveJob, FanIn, Gather, Incast, KvCache, Moe, Permutation, PipelineJob,
};

use crate::catalog::Catalog;

pub(super) fn add_to(catalog: &mut Catalog) {
    catalog.add_pattern("incast", Incast::build);
    catalog.add_pattern("gather", Gather::build);
    catalog.add_pattern("fan-in", FanIn::build);
    catalog.add_pattern("all-to-all", AllToAll::build);
    catalog.add_pattern("kv-cache", KvCache::build);
    catalog.add_pattern("barrier", Barrier::build);
    catalog.add_pattern("all-reduce", CollectiveJob::all_reduce);
    catalog.add_pattern("moe", Moe::build);
    catalog.add_pattern("permutation", Permutation::build);
    let collectives =
        [("all-gather", Kind::AllGather), ("reduce-scatter", Kind::ReduceScatter), ("broadcast", Kind::Broadcast)];
    for (name, kind) in collectives {
        catalog.add_pattern(name, move |job: &mut CollectiveJob, site| job.build(kind, site));
    }
    catalog.add_pattern("pipeline", PipelineJob::build);
    catalog.add_pattern_with_files("trace", TraceSettings::build);
    catalog.add_pattern_with_files("inference", InferenceSettings::build);
}
