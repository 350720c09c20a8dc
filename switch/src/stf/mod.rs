//! Runs p4c's STF packet tests, by the rules of its `bmv2stf.py`.

mod entries;

use std::collections::{BTreeMap, BTreeSet};

use homafab_base::{ByteSize, Port, Time};
use homafab_p4runtime::MulticastGroup;

use crate::control::Installed;
use crate::{Notice, PortConfig, Switch, Units};

/// How a test ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every port sent what was expected.
    Passed,
    /// The switch would not load the program, for this reason.
    Refused(String),
    /// A packet was wrong, missing or extra, or the script could not be followed.
    Failed(String),
}

struct Test {
    switch: Switch,
    /// The ports and the instance of each multicast node, in the order of their creation.
    nodes: Vec<Vec<(u32, u32)>>,
    /// In hexadecimal. An empty expectation accepts whatever the port sends.
    expected: BTreeMap<u16, Vec<String>>,
    sent: BTreeMap<u16, Vec<String>>,
}

/// Runs a script on a fresh switch with the program in this BMv2 JSON.
///
/// It runs twice, as machine code and in the interpreter, and fails if the two disagree.
pub fn run(json: &[u8], script: &str) -> Outcome {
    // Scripts name tables as the JSON does, so they need no P4Info.
    let load = || Installed::without_p4info(json, 1);
    let both = load().and_then(|compiled| Ok([compiled, load()?.interpreted(1)]));
    let [mut compiled, mut interpreted] = match both {
        Ok(both) => both.map(Test::new),
        Err(status) => return Outcome::Refused(status.message().into()),
    };
    let mut lines = (1..).zip(script.trim_start_matches('\u{FEFF}').lines());
    let ran = lines.try_for_each(|(number, line)| {
        let ran = compiled.line(line).and_then(|()| interpreted.line(line));
        let ran = ran.and_then(|()| compiled.agrees_with(&interpreted));
        let ran = ran.and_then(|()| compiled.check_assertions()).and_then(|()| interpreted.check_assertions());
        ran.map_err(|cause| format!("line {number}: {cause}"))
    });
    ran.and_then(|()| compiled.compare()).map_or_else(Outcome::Failed, |()| Outcome::Passed)
}

fn number<T: TryFrom<u128>>(text: &str) -> Result<T, String> {
    let (value, _) = entries::masked_number(text)?;
    value.try_into().map_err(|_| format!("{text} is too large"))
}

fn frame_of(digits: &str) -> Result<Vec<u8>, String> {
    let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>().ok_or("the packet is not whole bytes of hex".into())
}

/// `*` is any digit. Bytes past the pattern's end are accepted, unless it ends with `$`.
fn matches(pattern: &str, frame: &str) -> bool {
    let digits = pattern.trim_end_matches('$');
    let is_long_enough = if digits == pattern { frame.len() >= digits.len() } else { frame.len() == digits.len() };
    is_long_enough && digits.chars().zip(frame.chars()).all(|(wanted, digit)| wanted == '*' || wanted == digit)
}

impl Test {
    fn new(installed: Installed) -> Self {
        let ports = (0..=Port::MAX.0).map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(1 << 30) }));
        let mut switch = Switch::new(ports, Units::Bmv2, 1);
        switch.install(installed);
        Self { switch, nodes: Vec::new(), expected: BTreeMap::new(), sent: BTreeMap::new() }
    }

    fn agrees_with(&self, other: &Self) -> Result<(), String> {
        let both = self.switch.installed.as_ref().zip(other.switch.installed.as_ref());
        let in_state = || both.and_then(|(a, b)| a.pipeline.read_state().difference(b.pipeline.read_state()));
        match (self.sent != other.sent).then_some("packets sent").or_else(in_state) {
            Some(what) => Err(format!("machine code and the interpreter disagree on the {what}")),
            None => Ok(()),
        }
    }

    fn check_assertions(&mut self) -> Result<(), String> {
        self.switch.take_notices(Time::ZERO).0.into_iter().try_for_each(|notice| match notice {
            Notice::Failure(text) => Err(text),
            _ => Ok(()),
        })
    }

    fn line(&mut self, line: &str) -> Result<(), String> {
        let line = line.split('#').next().unwrap_or_default().replace(['(', ')', ','], " ");
        let words: Vec<_> = line.split_whitespace().collect();
        let Some((command, words)) = words.split_first() else { return Ok(()) };
        let installed = self.switch.installed.as_mut().expect("`new` has installed it");
        match (command.to_lowercase().as_str(), words) {
            ("packet", [port, digits @ ..]) => {
                let mut output = |_, port: Port, frame: &[u8]| {
                    self.sent.entry(port.0).or_default().push(frame.iter().map(|byte| format!("{byte:02x}")).collect());
                };
                self.switch.receive(Time::ZERO, Port(number(port)?), &frame_of(&digits.concat())?, &mut output);
            }
            ("expect", [port, digits @ ..]) => {
                self.expected.entry(number(port)?).or_default().push(digits.concat().to_lowercase());
            }
            ("add", [table, rest @ ..]) => entries::add(&mut installed.pipeline, table, rest, false)?,
            ("setdefault", [table, rest @ ..]) => {
                entries::add(&mut installed.pipeline, table, rest, true)?;
            }
            ("mirroring_add", [id, port]) => {
                let session = MulticastGroup { id: number(id)?, replicas: [(number(port)?, 0)].into() };
                installed.sessions.insert(session.id, session);
            }
            ("mc_mgrp_create", [id]) => {
                installed.groups.insert(number(id)?, MulticastGroup { id: number(id)?, replicas: BTreeSet::new() });
            }
            ("mc_node_create", [instance, ports @ ..]) => {
                let replica = |port: &&str| Ok::<_, String>((number(port)?, number(instance)?));
                self.nodes.push(ports.iter().map(replica).collect::<Result<_, _>>()?);
            }
            ("mc_node_associate", [id, node]) => {
                let found = installed.groups.get_mut(&number(id)?).zip(self.nodes.get(number::<usize>(node)?));
                let (group, node) = found.ok_or("there is no such group or node")?;
                group.replicas.extend(node);
            }
            ("wait", []) => {}
            _ => return Err(format!("{command} with {} arguments is not supported", words.len())),
        }
        Ok(())
    }

    fn compare(&self) -> Result<(), String> {
        for port in self.expected.keys().chain(self.sent.keys()) {
            let [expected, sent] = [&self.expected, &self.sent].map(|all| all.get(port).map_or(&[][..], Vec::as_slice));
            if expected.iter().any(String::is_empty) {
                continue;
            }
            if expected.len() != sent.len() {
                return Err(format!("port {port} sent {} packets, not {}", sent.len(), expected.len()));
            }
            if let Some((pattern, frame)) = expected.iter().zip(sent).find(|(pattern, frame)| !matches(pattern, frame))
            {
                return Err(format!("port {port} sent {frame}, not {pattern}"));
            }
        }
        Ok(())
    }
}
