//! htsim's connection matrix, `.cm`: flows such as `0->5 start 0 size 2000000`, and triggers that start flows.

use std::collections::BTreeMap;

use homafab_workload::Transfer;

use crate::bounds::Bounds;
use crate::draft::Draft;
use crate::error::{Result, TraceError, quoted};
use crate::graph::{Action, Graph, HOUR, Node, NodeId};
use crate::lines::{Line, Lines};
use crate::numbers;

#[derive(Clone, Copy)]
enum Rule {
    /// Starts all its flows when it has fired this often. `oneshot` is a count of 1.
    Barrier(u32),
    /// Starts its next flow each time.
    Multishot,
}

#[derive(Default)]
struct Trigger {
    rule: Option<Rule>,
    /// The flows that it starts, and those whose ends fire it, each with its line.
    starts: Vec<(NodeId, u64)>,
    fired_by: Vec<(NodeId, u64)>,
}

struct Reader {
    draft: Draft,
    bounds: Bounds,
    /// The unit of `start`, in seconds.
    unit: f64,
    triggers: BTreeMap<u32, Trigger>,
    /// What the header says of each thing, and on which line.
    declared: BTreeMap<String, (u64, u64)>,
    has_a_start: bool,
}

fn count(line: &Line, key: &str, word: Option<&str>, most: u64) -> Result<u64> {
    numbers::count(word.unwrap_or_default(), Some('.'), most)
        .map_err(|message| line.error(format!("in `{key}`, {message}")))
}

impl Reader {
    fn rank(&self, line: &Line, word: &str) -> Result<u32> {
        let rank = count(line, "SRC->DST", Some(word), u32::MAX.into())?;
        match self.declared.get("nodes") {
            Some((nodes, _)) if rank >= *nodes => {
                Err(line.error(format!("there is no node {rank}: `Nodes` is {nodes}")))
            }
            _ => self.bounds.rank(rank).map_err(|message| line.error(message)),
        }
    }

    fn flow(&mut self, line: &Line, from: &str, rest: &str) -> Result<()> {
        let mut words = rest.split_whitespace();
        let (from, to) = (self.rank(line, from.trim())?, self.rank(line, words.next().unwrap_or_default())?);
        let node = self.draft.graph.nodes.len() as NodeId;
        let (mut bytes, mut start, mut is_triggered) = (None, None, false);
        while let Some(key) = words.next() {
            let value = words.next();
            match key {
                "size" => bytes = Some(count(line, key, value, Transfer::LONGEST)?),
                "start" => {
                    let time = numbers::real(value.unwrap_or_default(), Some('.'));
                    start = Some(self.unit * time.map_err(|message| line.error(format!("in `start`, {message}")))?);
                }
                "trigger" | "send_done_trigger" | "recv_done_trigger" => {
                    let trigger = self.triggers.entry(count(line, key, value, u32::MAX.into())? as u32).or_default();
                    is_triggered |= key == "trigger";
                    if key == "trigger" { &mut trigger.starts } else { &mut trigger.fired_by }
                        .push((node, line.number));
                }
                "id" | "prio" | "msg" => drop(count(line, key, value, u64::MAX)?),
                _ => return Err(line.error(format!("a flow has no key {}", quoted(key)))),
            }
        }
        let bytes = bytes.ok_or_else(|| line.error("the flow has no `size`"))?;
        if start.is_some() == is_triggered {
            return Err(line.error("a flow needs one of `start` and `trigger`"));
        }
        let seconds = start.unwrap_or(0.0);
        self.has_a_start |= seconds > 0.0;
        let start = if self.bounds.excludes(seconds) { Ok(HOUR) } else { self.bounds.time(seconds) };
        let start = start.map_err(|message| line.error(message))?;
        let send = Node::new(from, Action::Send { to, bytes, response: None });
        self.draft.add(line.number, Node { start, ..send }).map(drop)
    }

    fn trigger(&mut self, line: &Line, words: &[&str]) -> Result<()> {
        let value = |key: &str| words.iter().position(|word| *word == key).and_then(|at| words.get(at + 1)).copied();
        let rule = match words.iter().find(|word| ["oneshot", "multishot", "barrier"].contains(word)) {
            Some(&"oneshot") => Rule::Barrier(1),
            Some(&"multishot") => Rule::Multishot,
            Some(_) => Rule::Barrier(count(line, "count", value("count"), u32::MAX.into())? as u32),
            None => return Err(line.error("a trigger is `oneshot`, `multishot` or `barrier count N`")),
        };
        let id = count(line, "id", value("id"), u32::MAX.into())? as u32;
        match self.triggers.entry(id).or_default().rule.replace(rule) {
            Some(_) => Err(line.error(format!("trigger {id} is defined twice"))),
            None => Ok(()),
        }
    }

    fn check_counts(&self) -> Result<()> {
        let triggers = self.triggers.values().filter(|trigger| trigger.rule.is_some()).count();
        for (what, found) in [("connections", self.draft.graph.nodes.len()), ("triggers", triggers)] {
            if let Some((count, line)) = self.declared.get(what).filter(|(count, _)| *count != found as u64) {
                return Err(TraceError::at(*line, format!("the header has {count} {what}, and the file {found}")));
            }
        }
        Ok(())
    }

    /// A trigger lives at the sender of its first flow.
    fn connect(&mut self, id: u32, Trigger { rule, starts, fired_by }: Trigger) -> Result<()> {
        let Some(&(first, line)) = starts.first().or(fired_by.first()) else { return Ok(()) };
        let rule = rule.ok_or_else(|| TraceError::at(line, format!("no line defines trigger {id}")))?;
        let draft = &mut self.draft;
        let at = draft.graph.nodes[first as usize].rank;
        for (flow, line) in fired_by {
            let rank = draft.graph.nodes[flow as usize].rank;
            let fire = draft.add(line, Node::new(rank, Action::Fire { trigger: id, at }))?;
            draft.depend(fire, flow)?;
        }
        let mut last_wait = None;
        for (flow, line) in starts {
            let wait = match (rule, last_wait) {
                (Rule::Barrier(_), Some(wait)) => wait,
                (Rule::Barrier(count), None) => draft.add(line, Node::new(at, Action::Wait { trigger: id, count }))?,
                (Rule::Multishot, earlier) => {
                    let wait = draft.add(line, Node::new(at, Action::Wait { trigger: id, count: 1 }))?;
                    earlier.map_or(Ok(()), |earlier| draft.depend(wait, earlier))?;
                    wait
                }
            };
            last_wait = Some(wait);
            draft.depend(flow, wait)?;
        }
        Ok(())
    }
}

/// `unit` is that of `start` in seconds, if the experiment says.
pub(crate) fn read(lines: Lines<'_>, unit: Option<f64>, bounds: Bounds) -> Result<Graph> {
    let (draft, triggers, declared) = (Draft::default(), BTreeMap::new(), BTreeMap::new());
    let mut reader = Reader { draft, bounds, unit: unit.unwrap_or(1e-6), triggers, declared, has_a_start: false };
    for line in lines {
        let mut line = line?;
        line.text = line.words().join(" ").to_lowercase();
        match (line.text.split_once("->"), &line.words()[..]) {
            (Some((from, rest)), _) => reader.flow(&line, from, rest)?,
            (_, []) => {}
            (_, [what @ ("nodes" | "connections" | "triggers" | "failures"), number]) => {
                reader.declared.insert((*what).into(), (count(&line, what, Some(number), u64::MAX)?, line.number));
            }
            (_, ["trigger", words @ ..]) => reader.trigger(&line, words)?,
            (_, ["failure", ..]) => {
                return Err(line.error("a failure belongs under the experiment's `events`: move it there"));
            }
            _ => return Err(line.error(format!("{} is no header, flow or trigger", quoted(&line.text)))),
        }
    }
    reader.check_counts()?;
    for (id, trigger) in std::mem::take(&mut reader.triggers) {
        reader.connect(id, trigger)?;
    }
    if reader.has_a_start && unit.is_none() {
        let note = "`start` was read in microseconds, as htsim_uec does. For htsim_ndp's files, set `time_unit: ps`";
        reader.draft.graph.notes.push(note.into());
    }
    reader.draft.finish(bounds)
}
