//! A list of hosts, switches and links. One reader takes ours, both generations of the tutorials' `topology.json`, and
//! the `p4app.json` of p4-utils. It ignores their addresses and port numbers.

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::settings::within;
use homafab_base::units::Span;
use homafab_topology::{Cable, HostId, Topology};

use super::drawing::{Drawing, Line, MAX_SWITCHES};
use crate::yaml::{Node, Problem};

const MAX_NAME: usize = 64;

/// The nodes, by their names in small letters: the name as it was declared, and whether it is a host's.
type Declared<'a> = BTreeMap<String, (&'a str, bool)>;

/// Reads a list of names, a map whose keys are names, or a count of nodes whose names start with `prefix`.
fn names(given: &Node, prefix: &str, most: usize) -> Result<Vec<String>, Problem> {
    let names: Vec<String> = if let Ok(count) = given.to::<u32>() {
        (1..=count.min(most as u32 + 1)).map(|number| format!("{prefix}{number}")).collect()
    } else if let Ok(entries) = given.entries() {
        entries.iter().map(|entry| entry.key.trim().into()).collect()
    } else {
        given.items()?.iter().map(|item| Ok(item.text()?.trim().into())).collect::<Result<_, Problem>>()?
    };
    if !(1..=most).contains(&names.len()) {
        return Err(given.problem(format!("there must be 1 to {most}")));
    }
    match names.iter().find(|name| !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control)) {
        Some(name) => Err(given.problem(format!("{name:.80?} is no name: use one line of 1 to {MAX_NAME} bytes"))),
        None => Ok(names),
    }
}

/// A bare number is in `unit`, as in Mininet.
fn quantity<T: std::str::FromStr<Err: ToString>>(given: &Node, unit: &str) -> Result<T, Problem> {
    let text = given.text()?.trim();
    let unit = if text.parse::<f64>().is_ok() { unit } else { "" };
    format!("{text}{unit}").parse().map_err(|error: T::Err| given.problem(error.to_string()))
}

fn rate(given: &Node) -> Result<BitRate, Problem> {
    within("rate", quantity(given, "Mbit")?, Cable::TRUNK_RATES).map_err(|error| given.problem(error.message))
}

fn delay(given: &Node) -> Result<Duration, Problem> {
    let span: Span = quantity(given, "ms")?;
    within("delay", span, Cable::DELAYS).map(|span| span.0).map_err(|error| given.problem(error.message))
}

/// Finds a node by its name, or by one of its ports such as `s1-p2`.
fn end<'a>(given: &Node, declared: &Declared<'a>) -> Result<(&'a str, bool), Problem> {
    let name = given.text()?.trim().to_lowercase();
    let without_port = name.rsplit_once("-p").filter(|(_, port)| port.parse::<u16>().is_ok()).map(|(node, _)| node);
    let found = declared.get(&name).or_else(|| declared.get(without_port?));
    found.copied().ok_or_else(|| given.problem(format!("{name:.80?} is not among `hosts` or `switches`")))
}

/// Reads `{ a, b, rate, delay }`, `[a, b, delay, rate]` or `[a, b, { bw, delay }]`. `usual` is p4-utils' `default`.
fn line(given: &Node, usual: Option<&Node>, declared: &Declared<'_>) -> Result<Line, Problem> {
    let (ends, options, in_order) = match given.items() {
        Ok([a, b, options]) if options.entries().is_ok() => ([a, b], Some(options), &[][..]),
        Ok([a, b, rest @ ..]) if rest.len() <= 2 => ([a, b], None, rest),
        Ok(_) => return Err(given.problem("write a link as [a, b], or as { a: h1, b: s1, rate: 100Gbit, delay: 1us }")),
        Err(_) => {
            given.allow_keys(&["a", "b", "rate", "delay"])?;
            ([given.require("a")?, given.require("b")?], Some(given), &[][..])
        }
    };
    let option =
        |keys: &[&str]| options.into_iter().chain(usual).find_map(|map| keys.iter().find_map(|key| map.get(key)));
    let at = |place: usize| in_order.get(place).filter(|node| node.items().map_or(true, |items| !items.is_empty()));
    let mut ends = [end(ends[0], declared)?, end(ends[1], declared)?];
    ends.sort_by_key(|(_, is_host)| !is_host);
    match ends {
        [(a, _), (b, _)] if a == b => Err(given.problem(format!("this joins {a} to itself"))),
        [(a, true), (b, true)] => Err(given.problem(format!("{a} and {b} are both hosts: put a switch between them"))),
        [(a, is_to_host), (b, _)] => Ok(Line {
            ends: [a.into(), b.into()],
            is_to_host,
            rate: at(1).or(option(&["rate", "bw"])).map(rate).transpose()?,
            delay: at(0).or(option(&["delay"])).map(delay).transpose()?,
        }),
    }
}

pub(super) fn read(root: &Node) -> Result<Drawing, Problem> {
    if root.entries().is_err() {
        return Err(root.problem("a fabric has `hosts`, `switches` and `links`, unless its file's name ends in .topo"));
    }
    let root = root.get("topology").unwrap_or(root);
    let mut hosts = names(root.require("hosts")?, "h", Topology::MAX_NICS)?;
    // Traffic counts hosts in this order, so h2 must come before h10.
    if hosts.iter().all(|name| name.parse::<HostId>().is_ok()) {
        hosts.sort_by_key(|name| name.parse::<HostId>().ok());
    }
    let switches = names(root.require("switches")?, "s", MAX_SWITCHES)?;
    let mut declared = Declared::new();
    for (name, is_host) in hosts.iter().map(|name| (name, true)).chain(switches.iter().map(|name| (name, false))) {
        if declared.insert(name.to_lowercase(), (name, is_host)).is_some() {
            return Err(root.problem(format!("two nodes are named {name:?}")));
        }
    }
    let lines = root.require("links")?.items()?.iter().map(|given| line(given, root.get("default"), &declared));
    Ok(Drawing { lines: lines.collect::<Result<_, _>>()?, hosts, switches, switch_delay: None })
}
