//! Our own format: a row for each message, with `start_us`, `src`, `dst` and `bytes`.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use homafab_topology::HostId;
use homafab_workload::Transfer;

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, quoted};
use crate::graph::{Action, Graph, HOUR, Node, NodeId};
use crate::lines::Lines;
use crate::table::{Column, Row, Table};

pub(crate) const COLUMNS: &[Column] = &[
    Column::number(&["start_us"]),
    Column::text(&["src"]),
    Column::text(&["dst"]),
    Column::number(&["bytes"]),
    Column::number(&["response_bytes"]).optional(),
    Column::text(&["id"]).optional(),
    Column::text(&["after"]).optional(),
];
const START: usize = 0;
const SRC: usize = 1;
const DST: usize = 2;
const BYTES: usize = 3;
const RESPONSE: usize = 4;
const ID: usize = 5;
const AFTER: usize = 6;

/// A start past this many microseconds, three years, is a Unix time. Those count from the earliest in the file.
const UNIX_TIMES: f64 = 1e14;

/// `h1` and `0` are both the entry's first host.
fn rank(row: &Row, column: usize, bounds: Bounds) -> Result<u32> {
    let (cell, hosts) = (row.text(column), bounds.hosts);
    let rank = cell
        .parse::<HostId>()
        .map(|host| host.0)
        .ok()
        .or_else(|| Some(row.count(column, u32::MAX.into()).ok()? as u32));
    rank.filter(|rank| *rank < hosts).ok_or_else(|| {
        row.error(
            column,
            format!("there is no host {}: the hosts are h1 to h{hosts}, or 0 to {}", quoted(cell), hosts - 1),
        )
    })
}

fn message(row: &Row, bounds: Bounds) -> Result<Node> {
    let response = (!row.text(RESPONSE).is_empty()).then(|| row.count(RESPONSE, Transfer::LONGEST)).transpose()?;
    let (from, to) = (rank(row, SRC, bounds)?, rank(row, DST, bounds)?);
    let (bytes, response) = (row.count(BYTES, Transfer::LONGEST)?, response.filter(|bytes| *bytes > 0));
    Ok(Node::new(from, Action::Send { to, bytes, response }))
}

pub(crate) fn read(lines: Lines<'_>, renames: &BTreeMap<String, String>, bounds: Bounds) -> Result<Graph> {
    let table = Table::open(lines, COLUMNS, renames).map_err(|mut error| {
        if error.message.starts_with("the header lacks") {
            error.message += ": give the file's own names under `columns`, as in `columns: { src: client }`";
        }
        error
    })?;
    let (mut draft, mut starts, mut origin) = (Draft::default(), Vec::new(), f64::INFINITY);
    let (mut ids, mut dependencies) = (HashMap::<String, NodeId>::default(), Vec::new());
    // Of a row past the horizon, only a hash of its id is kept, to know the rows that wait for it.
    let (mut late_ids, hasher) = (HashSet::default(), FixedState::default());
    for row in table {
        let row = row?;
        let (node, id, after) = (message(&row, bounds)?, row.text(ID), row.text(AFTER));
        let start = (after.is_empty() || !row.text(START).is_empty()).then(|| row.real(START)).transpose()?;
        if let Some(start) = start.filter(|start| after.is_empty() || *start > 0.0) {
            origin = origin.min(if start > UNIX_TIMES { start } else { 0.0 });
        }
        if start.is_some_and(|start| bounds.excludes((start - origin) / 1e6)) {
            if !id.is_empty() {
                late_ids.insert(hasher.hash_one(id));
            }
            continue;
        }
        let node = draft.add(row.line, node)?;
        starts.push(start.unwrap_or(0.0));
        if !id.is_empty() && ids.insert(id.into(), node).is_some() {
            return Err(row.error(ID, format!("an earlier row has the id {} too", quoted(id))));
        }
        if !after.is_empty() {
            dependencies.push((node, after.to_owned()));
        }
    }
    for (node, start) in (0..).zip(starts) {
        let seconds = (start - origin).max(0.0) / 1e6;
        let start = if bounds.excludes(seconds) { Ok(HOUR) } else { bounds.time(seconds) };
        draft.graph.nodes[node as usize].start = start.map_err(|message| draft.error(node, message))?;
    }
    for (node, after) in dependencies {
        for id in after.split(|c: char| c.is_whitespace() || ";,|".contains(c)).filter(|id| !id.is_empty()) {
            match ids.get(id) {
                Some(earlier) => draft.depend(node, *earlier)?,
                None if late_ids.contains(&hasher.hash_one(id)) => draft.graph.nodes[node as usize].start = HOUR,
                None => return Err(draft.error(node, format!("in `after`, no row has the id {}", quoted(id)))),
            }
        }
    }
    draft.finish(bounds)
}
