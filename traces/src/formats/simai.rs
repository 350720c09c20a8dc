//! SimAI's workloads: a row for each layer, with the computing and the collective of its three passes.
//!
//! Every rank runs the rows down for the forward pass, and up for the input and weight gradients. It waits for each
//! collective but those of the weight gradients, which overlap with the rest, one after another.

use std::time::Duration;

use homafab_workload::Transfer;
use homafab_workload::collective::{Kind, Layout};

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, TraceError, quoted};
use crate::graph::{Action, Graph, Members, Node, NodeId};
use crate::lines::{Line, Lines};
use crate::numbers;

const MAX_ROWS: u64 = 500_000;

/// The groups of each kind of parallelism, as Megatron lays them out.
#[derive(Clone, Copy)]
struct Groups {
    tensor: Layout,
    data: Layout,
    expert: Layout,
    /// The ranks that hold the same experts.
    expert_data: Layout,
}

#[derive(Clone, Copy)]
struct Pass {
    compute: Duration,
    collective: Option<(Kind, Layout, u64)>,
}

struct Layer {
    line: u64,
    forward: Pass,
    input_gradient: Pass,
    weight_gradient: Pass,
}

/// The number of ranks, their groups, and the number of pipeline stages.
fn header(line: &Line, ranks: Option<u32>, bounds: Bounds) -> Result<(u32, Groups, u32)> {
    let text = line.text.to_lowercase().replace(':', " ");
    let value = |key: &str| {
        let word = text.split_whitespace().skip_while(|word| *word != key).nth(1);
        let value = word.map(|word| numbers::count(word, Some('.'), 1_000_000)).transpose();
        value.map(|value| value.map(|value| value.max(1) as u32)).map_err(|it| line.error(format!("in `{key}`, {it}")))
    };
    let not_a_header =
        || line.error("the first line of a SimAI workload has `model_parallel_NPU_group`, and this lacks it");
    let tp = value("model_parallel_npu_group")?.ok_or_else(not_a_header)?;
    let (ep, pp) = (value("ep")?.unwrap_or(1), value("pp")?.unwrap_or(1));
    let ranks = ranks.or(value("all_gpus")?).unwrap_or(bounds.hosts);
    if ranks > bounds.hosts {
        return Err(line.error(format!(
            "the job has {ranks} GPUs, and this entry {} hosts: add hosts, or set `ranks`",
            bounds.hosts
        )));
    }
    let block = u64::from(tp) * u64::from(ep) * u64::from(pp);
    if !u64::from(ranks).is_multiple_of(block) {
        return Err(
            line.error(format!("the ranks must be a multiple of tp x ep x pp, which is {block}, and are {ranks}"))
        );
    }
    let dp = ranks / tp / pp;
    let [tensor, data, expert, expert_data] =
        [(tp, 1), (dp, tp), (ep, tp), (dp / ep, tp * ep)].map(|(size, stride)| Layout { size, stride });
    Ok((ranks, Groups { tensor, data, expert, expert_data }, pp))
}

/// `usual` is the group of a collective whose name has no suffix.
fn pass(line: &Line, fields: &[&str], groups: Groups, usual: Layout, bounds: Bounds) -> Result<Pass> {
    let nanos = numbers::real(fields[0], Some('.')).map_err(|it| line.error(format!("for a compute time, {it}")))?;
    let bytes = numbers::count(fields[2], Some('.'), Transfer::LONGEST)
        .map_err(|it| line.error(format!("for a size, {it}")))?;
    let name = fields[1].to_uppercase();
    let unknown = || line.error(format!("there is no collective {}", quoted(fields[1])));
    let (name, layout) = match name.split_once('_') {
        None => (&*name, usual),
        Some((name, "EP")) => (name, groups.expert),
        Some((name, "DP_EP")) => (name, groups.expert_data),
        Some(_) => return Err(unknown()),
    };
    let kind = match name {
        "NONE" => None,
        "ALLREDUCE" => Some(Kind::RingAllReduce),
        "ALLGATHER" => Some(Kind::AllGather),
        "REDUCESCATTER" => Some(Kind::ReduceScatter),
        "ALLTOALL" => Some(Kind::AllToAll),
        "BROADCAST" => Some(Kind::Broadcast),
        _ => return Err(unknown()),
    };
    let compute = bounds.time(nanos / 1e9).map_err(|message| line.error(message))?;
    Ok(Pass { compute, collective: kind.filter(|_| bytes > 0 && layout.size > 1).map(|kind| (kind, layout, bytes)) })
}

fn layer(line: &Line, groups: Groups, bounds: Bounds) -> Result<Layer> {
    let fields = line.words();
    if fields.len() != 12 {
        return Err(line.error(format!("a row has 12 fields, and this has {}", fields.len())));
    }
    let pass = |first: usize, usual| pass(line, &fields[first..first + 3], groups, usual, bounds);
    let (forward, input_gradient) = (pass(2, groups.tensor)?, pass(5, groups.tensor)?);
    Ok(Layer { line: line.number, forward, input_gradient, weight_gradient: pass(8, groups.data)? })
}

/// Returns the node of its collective, if it has one.
fn add(draft: &mut Draft, line: u64, pass: Pass, blocks: bool) -> Result<Option<NodeId>> {
    draft.add(line, Node { blocks: true, ..Node::new(0, Action::Compute { stream: 0, duration: pass.compute }) })?;
    let Some((kind, layout, bytes)) = pass.collective else { return Ok(None) };
    let (group, number) = (draft.group(Members::Divided(layout)), draft.graph.nodes.len() as u32);
    draft.add(line, Node { blocks, ..Node::new(0, Action::Collective { kind, bytes, group, number }) }).map(Some)
}

/// `ranks` stands in place of the file's `all_gpus`. Without either, the job has all of the entry's hosts.
pub(crate) fn read(lines: Lines<'_>, ranks: Option<u32>, bounds: Bounds) -> Result<Graph> {
    let mut lines = lines.filter(|line| !line.as_ref().is_ok_and(|line| line.words().is_empty()));
    let mut next = || lines.next().unwrap_or_else(|| Err(TraceError::new("the file ends before its rows")));
    let ((ranks, groups, stages), second) = (header(&next()?, ranks, bounds)?, next()?);
    let rows = numbers::count(&second.words().join(" "), Some('.'), MAX_ROWS);
    let rows = rows.map_err(|message| second.error(format!("for the number of rows, {message}")))? as usize;
    let layers = lines.take(rows + 1).map(|line| layer(&line?, groups, bounds)).collect::<Result<Vec<_>>>()?;
    if layers.len() != rows {
        let found = if layers.len() > rows { "more".into() } else { layers.len().to_string() };
        return Err(second.error(format!("this says {rows} rows, and the file has {found}")));
    }

    let (mut draft, mut last_overlapped) = (Draft::default(), None);
    draft.graph.copies = Some(ranks);
    for layer in &layers {
        add(&mut draft, layer.line, layer.forward, true)?;
    }
    for layer in layers.iter().rev() {
        add(&mut draft, layer.line, layer.input_gradient, true)?;
        if let Some(node) = add(&mut draft, layer.line, layer.weight_gradient, false)?
            && let Some(earlier) = last_overlapped.replace(node)
        {
            draft.depend(node, earlier)?;
        }
    }
    if stages > 1 {
        draft
            .graph
            .notes
            .push(format!("its {stages} pipeline stages run side by side: the rows have no sends between them"));
    }
    draft.finish(bounds)
}
