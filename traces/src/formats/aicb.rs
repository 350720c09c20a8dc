//! AICB's CSV workloads: a row for each collective, which every rank runs in turn.

use std::collections::BTreeMap;

use homafab_workload::Transfer;
use homafab_workload::collective::{Kind, Layout};

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, TraceError, quoted};
use crate::graph::{Action, Graph, Members, Node};
use crate::lines::Lines;
use crate::table::{Column, Row, Table};

const COLUMNS: &[Column] = &[
    Column::text(&["comm_type"]),
    Column::text(&["comm_group"]),
    Column::number(&["comm_group_size"]),
    Column::number(&["msg_size"]),
    Column::number(&["count"]).optional(),
];
const TYPE: usize = 0;
const GROUP: usize = 1;
const GROUP_SIZE: usize = 2;
const BYTES: usize = 3;
const COUNT: usize = 4;
const MAX_REPEATS: u64 = 10_000;

/// `CommType.all_reduce` is `all_reduce`.
fn word(row: &Row, column: usize) -> String {
    row.text(column).rsplit('.').next().unwrap_or_default().to_lowercase()
}

/// The ranks that a title such as `[rank0 ~ rank127]` counts.
fn ranks_in(title: &str) -> Option<u32> {
    let title = title.to_lowercase();
    title.split_once('~')?.1.split_once(']')?.0.trim().strip_prefix("rank")?.parse::<u32>().ok()?.checked_add(1)
}

/// `ranks` stands in place of the title's. Without either, the job has all of the entry's hosts.
pub(crate) fn read(lines: Lines<'_>, ranks: Option<u32>, bounds: Bounds) -> Result<Graph> {
    let table = Table::open(lines, COLUMNS, &BTreeMap::new())?;
    let ranks = ranks.or_else(|| table.title.iter().find_map(|line| ranks_in(&line.text))).unwrap_or(bounds.hosts);
    bounds.rank((ranks - 1).into()).map_err(TraceError::new)?;
    let mut draft = Draft::default();
    draft.graph.copies = Some(ranks);
    for row in table {
        let row = row?;
        let name = word(&row, TYPE);
        let kind = match &*name {
            "epoch_end" | "computation" => continue,
            "all_reduce" | "barrier" => Kind::RingAllReduce,
            "all_gather" => Kind::AllGather,
            "reduce_scatter" => Kind::ReduceScatter,
            "all_to_all" => Kind::AllToAll,
            "broadcast" => Kind::Broadcast,
            "reduce" => Kind::Reduce,
            _ => return Err(row.error(TYPE, format!("{} cannot be replayed: only collectives can", quoted(&name)))),
        };
        let size = row.count(GROUP_SIZE, ranks.into())?.max(1) as u32;
        // Tensor-parallel ranks are neighbours, and data-parallel ones are as far apart as they can be.
        let stride = if word(&row, GROUP).contains("dp") { ranks / size } else { 1 };
        if !(Layout { size, stride }).fits(ranks) {
            return Err(row.error(GROUP_SIZE, format!("groups of {size} do not divide {ranks} ranks")));
        }
        let group = draft.group(Members::Divided(Layout { size, stride }));
        let bytes = if name == "barrier" { 1 } else { row.count(BYTES, Transfer::LONGEST)? };
        for _ in 0..if row.text(COUNT).is_empty() { 1 } else { row.count(COUNT, MAX_REPEATS)? } {
            let action = Action::Collective { kind, bytes, group, number: draft.graph.nodes.len() as u32 };
            draft.add(row.line, Node { blocks: true, ..Node::new(0, action) })?;
        }
    }
    draft.finish(bounds)
}
