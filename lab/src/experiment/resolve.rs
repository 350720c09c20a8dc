//! Checks the file's values against each other, and fills in the defaults.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_base::{Cutoffs, Faults};
use homafab_controller::Rule;
use homafab_network::{Event, Timeline};
use homafab_results::Transport;
use homafab_transport::{Path, Settings};
use serde::Deserialize;
use serde_json::{Value, json};

use super::host_model::{self, HostModel, LIVE_RTT};
use super::keys::{ControllerKeys, FaultKeys, HOUR, Mode, RootKeys, RuleKey, Share, SpanOrNever, side_by_side};
use super::network::Network;
use super::schedule::Schedule;
use super::sizes::SizeFiles;
use super::{Experiment, cutoffs, events};
use crate::catalog::{BackendKind, Catalog, PER_TRANSPORT, keys_of, schema_of};
use crate::yaml::{Node, Problem};

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<RootKeys>);

/// Every key at the top of a file that is about one experiment.
pub(super) fn top_keys(catalog: &Catalog) -> Vec<&'static str> {
    [
        vec!["topology", "transports", "traffic", "events", host_model::KEY, PER_TRANSPORT],
        keys_of(&SCHEMA),
        catalog.sections.names(),
    ]
    .concat()
}

pub(super) fn backend(catalog: &Catalog, root: &Node) -> Result<Option<BackendKind>, Problem> {
    root.get("backend").map(|name| Ok(BackendKind::named(catalog.backends.named_by(name, "backend")?.0))).transpose()
}

pub(super) fn resolve(
    catalog: &Arc<Catalog>,
    root: &Node,
    file: &std::path::Path,
    backend: Option<BackendKind>,
    files: &mut SizeFiles<'_>,
) -> Result<Experiment, Problem> {
    root.allow_keys(&[top_keys(catalog), vec!["backend", "sweep", "cases"]].concat())?;
    let (mut keys, blame) = (root.only(&keys_of(&SCHEMA))?.to::<RootKeys>()?, |error| root.blame_setting(error));
    let network = Network::resolve(catalog, root.require("topology")?, file)?;
    let (events, filled_events) =
        root.get("events").map(|list| events::resolve(list, &network.graph)).transpose()?.unzip();
    let events = events.unwrap_or_default();
    let Schedule { traffic, filled_traffic, duration, warmup, timeout } =
        Schedule::resolve(catalog, root, &mut keys, &network, files)?;
    let faults = keys.faults.get_or_insert_default().complete();

    let is_live =
        backend.map_or(Ok(true), |backend| catalog.backends.find(backend.name(), "backend").map(|found| found.1))?;
    let given_model = root.get(host_model::KEY).filter(|_| !is_live);
    let host_model = given_model.map(|given| HostModel::resolve(catalog, given, file, network.graph.hosts().len()));
    let host_model = host_model.transpose()?.flatten();
    let software_rtt = match &host_model {
        Some(model) => model.software_rtt,
        None if is_live => LIVE_RTT,
        None => Duration::ZERO,
    };
    let mut path = Path::new(network.link(), network.rtt() + software_rtt);
    path.mtu = network.mtu;
    path.is_mtu_given = network.is_mtu_given;
    path.buffer = network.graph.hardware().buffer;
    path.ecn_threshold = network.given_ecn_threshold;
    path.hosts = network.hosts();
    path.priorities = within("priorities", *keys.priorities.get_or_insert(8), 1..=8).map_err(blame)? as u8;
    path.oversubscription = network.graph.oversubscription();
    path.is_routed = network.graph.switches().len() > 1;
    path.sprays_homa = keys.controller.as_ref().and_then(|controller| controller.spray).unwrap_or(true);
    path.is_stock = network.is_stock;
    path.has_faults = faults != Faults::default() || events.iter().any(Event::loses_frames);
    path.is_live = is_live;
    path.timeout = timeout;

    // Hosts that wait for their CPU need the patient timers of live ones.
    let mut path_for_defaults = path;
    path_for_defaults.is_live |= host_model.is_some();
    let defaults = sections(catalog, &Node::default(), &path_for_defaults).unwrap_or_default();
    let sections = sections(catalog, root, &path_for_defaults)?;
    let homa = homafab_proto::lab::Settings::deserialize(&sections[homafab_proto::lab::Settings::SECTION]);
    let unsched_bytes = homa.map_err(|error| Problem::anywhere(error.to_string()))?.unsched_bytes.0 as u32;
    let control = keys.controller.get_or_insert_default().complete(&path, unsched_bytes, !events.is_empty());
    let control = control.map_err(|error| root.get("controller").unwrap_or(root).blame_setting(error))?;
    let transports = transports(catalog, root, &sections, &path)?;
    let own_settings =
        transports.iter().copied().filter(|it| has_own_settings(catalog, *it, &sections, &defaults)).collect();
    let seed = *keys.seed.get_or_insert(1);

    let first = json!({ "topology": network.filled, "transports": transports });
    let mut last = json!({ "traffic": filled_traffic });
    if let Some(filled) = filled_events.filter(|_| !events.is_empty()) {
        last["events"] = filled;
    }
    if let Some((model, given)) = host_model.as_ref().zip(given_model) {
        model.check_covers(&transports, given)?;
        last[host_model::KEY] = model.filled.clone();
    }
    Ok(Experiment {
        filled: side_by_side([first, json!(keys), sections, last]),
        catalog: Arc::clone(catalog),
        network,
        path,
        transports,
        own_settings,
        traffic,
        duration,
        warmup,
        seed,
        faults,
        timeline: Timeline { events, reroute_after: control.reroute_after },
        cutoffs: control.cutoffs,
        rule: control.rule,
        allows_spraying: control.allows_spraying,
        watch_interval: control.watch_interval,
        host_model,
        unsched_bytes,
    })
}

/// Every section of transports' settings, and any `per_transport`, with the defaults filled in.
fn sections(catalog: &Catalog, root: &Node, path: &Path) -> Result<Value, Problem> {
    let (absent, mut sections) = (Node::default(), json!({}));
    for (key, section) in &catalog.sections.0 {
        sections[key] = (section.complete)(root.get(key).unwrap_or(&absent), path)?;
    }
    let Some(given) = root.get(PER_TRANSPORT) else { return Ok(sections) };
    given
        .allow_keys(&catalog.sections.0.iter().flat_map(|(_, section)| section.readers.clone()).collect::<Vec<_>>())?;
    for (key, section) in &catalog.sections.0 {
        for (name, own) in section.readers.iter().filter_map(|name| given.get(name).map(|own| (name, own))) {
            sections[PER_TRANSPORT][name] = (section.complete)(&own.over(root.get(key).unwrap_or(&absent))?, path)?;
        }
    }
    Ok(sections)
}

fn has_own_settings(catalog: &Catalog, transport: Transport, sections: &Value, defaults: &Value) -> bool {
    let mut read = catalog.sections.0.iter().filter(|(_, section)| section.readers.contains(&transport.name()));
    read.any(|(key, _)| *sections[PER_TRANSPORT].get(transport.name()).unwrap_or(&sections[key]) != defaults[key])
}

/// Makes each transport once, so that one which does not suit the network is refused at its line.
fn transports(catalog: &Catalog, root: &Node, sections: &Value, path: &Path) -> Result<Vec<Transport>, Problem> {
    let usual = Node::from_json(&json!(["homa", "tcp", if path.is_live { "tcp-bbr" } else { "dctcp" }, "tcp-prio"]));
    let (list, mut transports) = (root.get("transports").unwrap_or(&usual), Vec::new());
    for given in list.items()? {
        let (name, build) = catalog.transports.named_by(given, "transport")?;
        if transports.contains(&Transport::named(name)) {
            return Err(given.problem(format!("{name} is listed twice")));
        }
        build(sections, path).map_err(|error| given.problem(error.message))?;
        transports.push(Transport::named(name));
    }
    if transports.is_empty() { Err(list.problem("the list is empty: name at least one")) } else { Ok(transports) }
}

impl FaultKeys {
    fn complete(&mut self) -> Faults {
        let chance = |given: &mut Option<Share>| given.get_or_insert_default().0;
        Faults {
            loss: chance(&mut self.loss),
            duplicate: chance(&mut self.duplicate),
            reorder: chance(&mut self.reorder),
        }
    }
}

struct Control {
    cutoffs: Option<Cutoffs>,
    rule: Rule,
    allows_spraying: bool,
    watch_interval: Option<Duration>,
    reroute_after: Option<Duration>,
}

impl ControllerKeys {
    fn complete(&mut self, path: &Path, unsched_bytes: u32, has_events: bool) -> Result<Control, SettingError> {
        if path.is_stock && self.mode == Some(Mode::Watch) {
            return Err(SettingError::at("mode", "stock switches keep no histogram of sizes: use `static`"));
        }
        if has_events {
            self.reroute_after.get_or_insert(SpanOrNever(Some(Span(Duration::from_millis(1)))));
        }
        let reroute_after = self.reroute_after.and_then(|given| given.0);
        let reroute_after =
            reroute_after.map(|span| within("reroute_after", span, Span::default()..=HOUR)).transpose()?;
        let least = Span(if path.is_live { Duration::from_millis(10) } else { Duration::from_micros(100) });
        let interval = within("interval", *self.interval.get_or_insert(Span(Duration::from_secs(1))), least..=HOUR)?;
        let rule = match self.rule.get_or_insert(RuleKey::Latency) {
            RuleKey::Paper => Rule::Paper,
            RuleKey::Latency => Rule::Latency,
        };
        let cutoffs = self.cutoffs.as_ref().map(|text| cutoffs::parse(text, path.priorities, unsched_bytes, rule));
        let cutoffs = cutoffs.transpose().map_err(|message| SettingError::at("cutoffs", message))?;
        self.cutoffs = cutoffs.map(|cutoffs| cutoffs.0.map(|cutoff| cutoff.to_string()).join(" "));
        Ok(Control {
            reroute_after: reroute_after.map(|span| span.0),
            cutoffs,
            rule,
            allows_spraying: *self.spray.get_or_insert(true),
            watch_interval: (*self.mode.get_or_insert(Mode::Static) == Mode::Watch).then_some(interval.0),
        })
    }
}
