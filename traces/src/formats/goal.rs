//! GOAL, the schedules of LogGOPSim and ATLAHS: for each rank, sends, receives, computing, and what requires what.

use std::collections::BTreeSet;

use foldhash::HashMap;
use homafab_workload::Transfer;

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, TraceError, quoted};
use crate::graph::{Action, Graph, MAX_NODES, Node, NodeId};
use crate::lines::{Line, Lines};
use crate::numbers;

/// `later requires earlier`, or with `irequires`, which waits only for its start.
struct Requirement {
    line: u64,
    later: String,
    earlier: String,
    is_of_start: bool,
}

/// The rank whose statements are being read.
struct Block {
    rank: u32,
    line: u64,
    labels: HashMap<String, NodeId>,
    requirements: Vec<Requirement>,
}

struct Reader {
    draft: Draft,
    bounds: Bounds,
    /// `num_ranks`, and its line.
    ranks: Option<(u32, u64)>,
    seen: BTreeSet<u32>,
    block: Option<Block>,
}

/// A line without its comments. `is_in_comment` says whether a `/*` is open.
fn without_comments(mut text: &str, is_in_comment: &mut bool) -> String {
    let mut kept = String::new();
    loop {
        if *is_in_comment {
            let Some((_, rest)) = text.split_once("*/") else { return kept };
            (text, *is_in_comment) = (rest, false);
        }
        let opens = |(at, _): &(usize, &str)| matches!(text.as_bytes().get(at + 1), Some(b'/' | b'*'));
        let Some((at, _)) = text.match_indices('/').find(opens) else { return kept + text };
        kept = kept + &text[..at] + " ";
        if text[at..].starts_with("//") {
            return kept;
        }
        (text, *is_in_comment) = (&text[at + 2..], true);
    }
}

fn count(line: &Line, word: &str, most: u64) -> Result<u64> {
    numbers::count(word, Some('.'), most).map_err(|message| line.error(format!("for a number, {message}")))
}

impl Reader {
    fn rank(&self, line: &Line, word: &str) -> Result<u32> {
        let (ranks, _) = self.ranks.ok_or_else(|| line.error("the file must start with `num_ranks`"))?;
        let rank = count(line, word, u32::MAX.into())? as u32;
        if rank < ranks {
            Ok(rank)
        } else {
            Err(line.error(format!("there is no rank {rank}: `num_ranks` is {ranks}")))
        }
    }

    fn statement(&mut self, line: &Line, text: &str) -> Result<()> {
        let (label, text) = text.split_once(':').map_or((None, text), |(label, rest)| (Some(label.trim()), rest));
        let lower = text.to_lowercase();
        let words: Vec<_> = lower.split_whitespace().collect();
        match (&words[..], &mut self.block) {
            ([], _) if label.is_none() => {}
            (["num_ranks", ranks], None) if self.ranks.is_none() => {
                let ranks = count(line, ranks, u32::MAX.into())?;
                self.bounds.rank(ranks.saturating_sub(1)).map_err(|message| line.error(message))?;
                self.ranks = Some((ranks as u32, line.number));
            }
            (["rank", rank], None) => {
                let rank = self.rank(line, rank)?;
                if !self.seen.insert(rank) {
                    return Err(line.error(format!("rank {rank} has two blocks")));
                }
                self.block =
                    Some(Block { rank, line: line.number, labels: HashMap::default(), requirements: Vec::new() });
            }
            ([_, verb @ ("requires" | "irequires"), _], Some(block)) => {
                if block.requirements.len() == 2 * MAX_NODES {
                    return Err(line.error(format!("a rank is past the limit of {} requirements", 2 * MAX_NODES)));
                }
                let label = |at: usize| text.split_whitespace().nth(at).unwrap_or_default().to_owned();
                let is_of_start = *verb == "irequires";
                block.requirements.push(Requirement {
                    line: line.number,
                    later: label(0),
                    earlier: label(2),
                    is_of_start,
                });
            }
            (["send" | "recv" | "calc", ..], Some(Block { rank, .. })) => {
                let rank = *rank;
                let node = self.operation(line, rank, &words)?;
                if let Some((label, block)) = label.zip(self.block.as_mut())
                    && block.labels.insert(label.into(), node).is_some()
                {
                    return Err(line.error(format!("rank {rank} has the label {} twice", quoted(label))));
                }
            }
            (_, block) => {
                let expected =
                    if block.is_some() { "send, recv, calc, requires or `}`" } else { "`num_ranks N` or `rank R {`" };
                return Err(line.error(format!("expected {expected}, not {}", quoted(text.trim()))));
            }
        }
        Ok(())
    }

    fn operation(&mut self, line: &Line, rank: u32, words: &[&str]) -> Result<NodeId> {
        let (head, options) = words.split_at(words.len().min(if words[0] == "calc" { 2 } else { 4 }));
        let (mut tag, mut stream) = (Some(0), 0);
        for option in options.chunks(2) {
            match option {
                ["tag", "-1"] if words[0] == "recv" => tag = None,
                ["tag", value] => tag = Some(count(line, value, u64::MAX)?),
                ["cpu", value] => stream = count(line, value, u16::MAX.into())? as u32,
                ["nic", value] => drop(count(line, value, u64::MAX)?),
                _ => {
                    return Err(
                        line.error(format!("expected tag, cpu or nic with a number, not {}", quoted(option[0])))
                    );
                }
            }
        }
        let bytes = |word: &str| {
            count(
                line,
                word.strip_suffix('b').filter(|it| it.ends_with(char::is_numeric)).unwrap_or(word),
                Transfer::LONGEST,
            )
        };
        match *head {
            ["send", size, "to", to] => {
                self.draft.send(line.number, [rank, self.rank(line, to)?], tag.unwrap_or(0), bytes(size)?)
            }
            ["recv", size, "from", from] => {
                bytes(size)?;
                let from = (from != "-1").then(|| self.rank(line, from)).transpose()?;
                self.draft.receive(line.number, rank, from, tag)
            }
            ["calc", nanos] => {
                let duration = self.bounds.time(count(line, nanos, u64::MAX)? as f64 / 1e9);
                let duration = duration.map_err(|message| line.error(message))?;
                self.draft.add(line.number, Node::new(rank, Action::Compute { stream, duration }))
            }
            _ => Err(line.error("expected `send SIZEb to RANK`, `recv SIZEb from RANK` or `calc NANOSECONDS`")),
        }
    }

    fn close_block(&mut self, line: &Line) -> Result<()> {
        let Block { rank, labels, requirements, .. } =
            self.block.take().ok_or_else(|| line.error("this `}` closes nothing"))?;
        let find = |label: &str, line: u64| {
            let unknown = || TraceError::at(line, format!("rank {rank} has no label {}", quoted(label)));
            labels.get(label).copied().ok_or_else(unknown)
        };
        // An operation whose start is waited for gets a gate before it, which takes over its requirements.
        let mut gates = HashMap::default();
        for Requirement { line, earlier, .. } in requirements.iter().filter(|it| it.is_of_start) {
            let node = find(earlier, *line)?;
            if let std::collections::hash_map::Entry::Vacant(vacant) = gates.entry(node) {
                let gate = *vacant.insert(self.draft.add(*line, Node::new(rank, Action::Join))?);
                self.draft.depend(node, gate)?;
            }
        }
        let start_of = |node: NodeId| gates.get(&node).copied().unwrap_or(node);
        for Requirement { line, later, earlier, is_of_start } in &requirements {
            let (later, earlier) = (find(later, *line)?, find(earlier, *line)?);
            self.draft.depend(start_of(later), if *is_of_start { start_of(earlier) } else { earlier })?;
        }
        Ok(())
    }
}

pub(crate) fn read(lines: Lines<'_>, bounds: Bounds) -> Result<Graph> {
    let mut reader = Reader { draft: Draft::default(), bounds, ranks: None, seen: BTreeSet::new(), block: None };
    let mut is_in_comment = false;
    for line in lines {
        let line = line?;
        for part in without_comments(&line.text, &mut is_in_comment).split_inclusive(['{', '}']) {
            reader.statement(&line, part.trim_end_matches(['{', '}']))?;
            if part.ends_with('}') {
                reader.close_block(&line)?;
            }
        }
    }
    if let Some(Block { rank, line, .. }) = reader.block {
        return Err(TraceError::at(line, format!("the block of rank {rank} is never closed")));
    }
    let (ranks, line) = reader.ranks.ok_or_else(|| TraceError::new("the file has no `num_ranks`"))?;
    if let Some(missing) = (0..ranks).find(|rank| !reader.seen.contains(rank)) {
        return Err(TraceError::at(line, format!("`num_ranks` is {ranks}, and rank {missing} is missing")));
    }
    reader.draft.finish(bounds)
}
