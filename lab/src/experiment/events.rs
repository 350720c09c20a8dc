//! The `events` key: what happens to links and switches during a run.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_network::{Event, Subject};
use homafab_topology::{Cable, LinkId, Topology};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keys::{HOUR, Share};
use crate::catalog::schema_of;
use crate::yaml::{Node, Problem};

const MAX_EVENTS: usize = 1_000;

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<EventKeys>);

/// One change to a link or a switch. What it leaves out stays as it was.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventKeys {
    /// When it happens, from the start of the measurement.
    at: Span,
    /// The names of a link's two ends, as in [leaf1, spine2].
    link: Option<Vec<String>>,
    /// Which of several links between those two, from 1. The default is all.
    member: Option<u64>,
    /// The name of a switch, in place of `link`. The change is to all its links.
    switch: Option<String>,
    /// Whether it comes back or fails.
    state: Option<State>,
    /// A new rate, up to the one in the topology.
    rate: Option<BitRate>,
    /// The chance that a frame is lost, in either direction.
    loss: Option<Share>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    Up,
    Down,
}

/// The links of each host and switch, by its name in small letters.
struct Nodes<'a> {
    topology: &'a Topology,
    links: BTreeMap<String, Vec<LinkId>>,
}

impl<'a> Nodes<'a> {
    fn of(topology: &'a Topology) -> Self {
        let mut links: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, link) in (0..).map(LinkId).zip(topology.links()) {
            for end in link.ends {
                links.entry(topology.name_of(end).to_lowercase()).or_default().push(id);
            }
        }
        Self { topology, links }
    }

    fn links_of(&self, key: &'static str, name: &str) -> Result<&[LinkId], SettingError> {
        self.links.get(&name.trim().to_lowercase()).map(Vec::as_slice).ok_or_else(|| {
            let switches = self.topology.switches();
            let (first, last) = (&switches[0].name, &switches[switches.len() - 1].name);
            SettingError::at(key, format!("the topology has no {name:?}: its switches run from {first} to {last}"))
        })
    }

    fn between(&self, ends: &[String], member: Option<u64>) -> Result<(Subject, String), SettingError> {
        let [a, b] = ends else { return Err(SettingError::at("link", "name its two ends, as in [leaf1, spine2]")) };
        let (of_a, of_b) = (self.links_of("link", a)?, self.links_of("link", b)?);
        let links: Vec<_> = of_a.iter().copied().filter(|link| of_b.contains(link)).collect();
        if links.is_empty() || std::ptr::eq(of_a, of_b) {
            return Err(SettingError::at("link", format!("no link joins {a} and {b}")));
        }
        let Some(member) = member else { return Ok((Subject::Links(links), format!("the link {a}-{b}"))) };
        let link = links[within("member", member, 1..=links.len() as u64)? as usize - 1];
        Ok((Subject::Links(vec![link]), format!("link {member} of {a}-{b}")))
    }

    fn switch(&self, name: &str) -> Result<(Subject, String), SettingError> {
        self.links_of("switch", name)?;
        let mut switches = self.topology.switch_ids().zip(self.topology.switches());
        let found = switches.find(|(_, switch)| switch.name.to_lowercase() == name.trim().to_lowercase());
        let is_host = || SettingError::at("switch", format!("{name} is a host: name its link, with `link`"));
        found.map(|(id, switch)| (Subject::Switch(id), switch.name.clone())).ok_or_else(is_host)
    }
}

impl EventKeys {
    fn resolve(&self, nodes: &Nodes<'_>) -> Result<Event, SettingError> {
        let at = within("at", self.at, Span(Duration::ZERO)..=HOUR)?.0;
        let (subject, name) = match (&self.link, &self.switch, self.member) {
            (Some(ends), None, member) => nodes.between(ends, member)?,
            (None, Some(switch), None) => nodes.switch(switch)?,
            (None, Some(_), Some(_)) => return Err(SettingError::at("member", "it goes with `link`")),
            _ => return Err(SettingError::new("give exactly one of `link` and `switch`")),
        };
        if let Some(rate) = self.rate {
            let links = match &subject {
                Subject::Links(links) => links,
                Subject::Switch(_) => nodes.links_of("switch", &name)?,
            };
            // Slowdowns are measured against the topology's rates.
            let most = links.iter().map(|link| nodes.topology.link(*link).cable.rate).min().unwrap_or(rate);
            within("rate", rate, *Cable::RATES.start()..=most)?;
        }
        let (is_up, loss) = (self.state.map(|state| state == State::Up), self.loss.map(|share| share.0));
        let changes = [
            is_up.map(|is_up| if is_up { "comes up" } else { "goes down" }.to_owned()),
            self.rate.map(|rate| format!("runs at {rate}")),
            loss.map(|loss| format!("loses {}%", (loss * 1e10).round() / 1e8)),
        ];
        let changes = Vec::from_iter(changes.into_iter().flatten()).join(" and ");
        if changes.is_empty() {
            return Err(SettingError::new("say what happens, with `state`, `rate` or `loss`"));
        }
        Ok(Event { at, subject, is_up, rate: self.rate, loss, title: format!("{name} {changes}") })
    }
}

/// The events in the order of time, and the file's list with every value spelled the usual way.
pub(super) fn resolve(list: &Node, topology: &Topology) -> Result<(Vec<Event>, Value), Problem> {
    if list.items()?.len() > MAX_EVENTS {
        return Err(list.problem(format!("there may be at most {MAX_EVENTS} events")));
    }
    let (nodes, mut events, mut filled) = (Nodes::of(topology), Vec::new(), Vec::new());
    for given in list.items()? {
        let keys: EventKeys = given.to()?;
        events.push(keys.resolve(&nodes).map_err(|error| given.blame_setting(error))?);
        let mut keys = json!(keys);
        if let Some(keys) = keys.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        filled.push(keys);
    }
    events.sort_by_key(|event| event.at);
    Ok((events, filled.into()))
}
