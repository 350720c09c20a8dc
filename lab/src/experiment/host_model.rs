//! A file's `host_model`: what each transport costs a simulated host.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_network::HostCosts;
use homafab_results::Transport;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalog::{Catalog, keys_of, schema_of};
use crate::yaml::{self, Node, Problem};

pub(super) const KEY: &str = "host_model";
/// What live hosts and the live switch add to a round trip, which the windows must cover.
pub(super) const LIVE_RTT: Duration = Duration::from_micros(200);
const MAX_CORES: u64 = 1_024;
const MAX_TIME: Span = Span(Duration::from_millis(10));
/// A shared core stands for a live run, which has no more hosts than this. Each host that waits for it slows the simulator.
const MAX_SHARING_HOSTS: usize = 128;

/// What each transport costs a simulated host. Without this, hosts have no CPU limit. A live run ignores it.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelKeys {
    /// A file that has these same keys, as `homafab calibrate` writes it. Keys that are given here replace its own.
    #[serde(skip_serializing)]
    #[allow(dead_code, reason = "the file is read before these keys are, and this puts it in the schema")]
    file: Option<String>,
    /// How many cores each host has for a transport that names no number. The default is 1.
    cores: Option<u64>,
    /// Whether all hosts take turns on one core, as in a live run on one machine. The default is false.
    shared: Option<bool>,
    /// What is added to the RTT from which windows and timers follow. The default is 200us, as in a live run.
    software_rtt: Option<Span>,
    /// The costs of each transport, by its name. Both the sender and the receiver pay them.
    #[serde(default)]
    transports: BTreeMap<String, CostKeys>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CostKeys {
    /// How many cores of each host work for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    cores: Option<u64>,
    /// CPU time for each packet, control packets included. The default is 0.
    per_packet: Option<Span>,
    /// CPU time for each 1,000 bytes of a frame. The default is 0.
    per_kilobyte: Option<Span>,
    /// CPU time for each request and each response. The default is 0.
    per_message: Option<Span>,
    /// How long a packet that has arrived waits before a core can take it. The default is 0.
    delay: Option<Span>,
}

fn cores(count: u64, is_shared: bool) -> Result<u16, SettingError> {
    if is_shared && count != 1 {
        return Err(SettingError::at("cores", "with `shared`, all hosts have one core between them: remove one key"));
    }
    Ok(within("cores", count, 1..=MAX_CORES)? as u16)
}

fn time(key: &'static str, given: &mut Option<Span>) -> Result<Duration, SettingError> {
    Ok(within(key, *given.get_or_insert_default(), Span::default()..=MAX_TIME)?.0)
}

impl CostKeys {
    fn complete(&mut self, usual_cores: u64, is_shared: bool) -> Result<HostCosts, SettingError> {
        Ok(HostCosts {
            cores: cores(self.cores.unwrap_or(usual_cores), is_shared)?,
            is_shared,
            per_packet: time("per_packet", &mut self.per_packet)?,
            per_kilobyte: time("per_kilobyte", &mut self.per_kilobyte)?,
            per_message: time("per_message", &mut self.per_message)?,
            delay: time("delay", &mut self.delay)?,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct HostModel {
    /// With every default filled in, and a file's keys in place of its name.
    pub(super) filled: Value,
    pub(super) software_rtt: Duration,
    costs: BTreeMap<String, HostCosts>,
}

impl HostModel {
    /// `given` is a map, a file's name, or `none`. `experiment` is the file that has it, to which names are relative.
    pub(super) fn resolve(
        catalog: &Catalog,
        given: &Node,
        experiment: &Path,
        hosts: usize,
    ) -> Result<Option<Self>, Problem> {
        let (name, own) = match given.text() {
            Ok(text) if text.trim() == "none" => return Ok(None),
            Ok(_) => (Some(given), &Node::default()),
            Err(_) => (given.get("file"), given),
        };
        let merged = match name {
            Some(name) => {
                let path = experiment.parent().unwrap_or(experiment).join(name.text()?.trim());
                laid_over(own, &read(catalog, &path).map_err(|cause| name.problem(cause.to_string()))?, given)?
            }
            None => own.clone(),
        };
        let model = Self::complete(catalog, &merged).map_err(|problem| given.blame(problem))?;
        if hosts > MAX_SHARING_HOSTS && model.costs.values().any(|costs| costs.is_shared) {
            return Err(given.problem(format!("at most {MAX_SHARING_HOSTS} hosts share a core, and there are {hosts}")));
        }
        Ok(Some(model))
    }

    fn complete(catalog: &Catalog, given: &Node) -> Result<Self, Problem> {
        let (mut keys, blame) = (given.to::<ModelKeys>()?, |error| given.blame_setting(error));
        let (usual_cores, is_shared) = (*keys.cores.get_or_insert(1), *keys.shared.get_or_insert(false));
        cores(usual_cores, is_shared).map_err(blame)?;
        keys.software_rtt.get_or_insert(Span(LIVE_RTT));
        let software_rtt = time("software_rtt", &mut keys.software_rtt).map_err(blame)?;
        let (absent, mut costs) = (Node::default(), BTreeMap::new());
        let transports = given.get("transports").unwrap_or(&absent);
        transports.allow_keys(&catalog.transports.names())?;
        for (name, own) in &mut keys.transports {
            let blame = |error| transports.get(name).unwrap_or(transports).blame_setting(error);
            costs.insert(name.clone(), own.complete(usual_cores, is_shared).map_err(blame)?);
        }
        Ok(Self { filled: json!(keys), software_rtt, costs })
    }

    /// Fails if a transport has no costs: a race in which only some pay for their hosts is not fair by accident.
    pub(super) fn check_covers(&self, transports: &[Transport], given: &Node) -> Result<(), Problem> {
        match transports.iter().find(|transport| self.costs_of(**transport).is_none()) {
            Some(name) => Err(given.problem(format!(
                "{name} has no costs: measure them with `homafab calibrate`, or, if its NIC does all the work, add \
                 `transports: {{ {name}: {{}} }}`"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn costs_of(&self, transport: Transport) -> Option<HostCosts> {
        self.costs.get(transport.name()).copied()
    }
}

/// Reads a file of costs, and checks it alone, so that a mistake in it is shown at its own line.
fn read(catalog: &Catalog, path: &Path) -> Result<Node, yaml::InputError> {
    let text = yaml::read(path)?;
    let checked = Node::parse(&text).and_then(|root| {
        let mut known = Vec::from_iter(keys_of(&schema_of::<ModelKeys>()).into_iter().map(String::from));
        known.retain(|key| key != "file");
        root.allow_keys(&Vec::from_iter(known.iter().map(String::as_str)))?;
        HostModel::complete(catalog, &root)
    });
    // The copy has no places, which would be lines of the wrong file.
    checked.map(|model| Node::from_json(&model.filled)).map_err(|problem| problem.locate(&text, path))
}

/// The experiment's own keys, with the file's for those that it lacks, down to each single cost.
fn laid_over(own: &Node, file: &Node, cause: &Node) -> Result<Node, Problem> {
    let mut merged = own.over(file)?;
    if let Some((own, file)) = own.get("transports").zip(file.get("transports")) {
        let transports = merged.slot("transports", cause)?;
        *transports = own.over(file)?;
        for entry in own.entries()? {
            if let Some(measured) = file.get(&entry.key) {
                *transports.slot(&entry.key, cause)? = entry.value.over(measured)?;
            }
        }
    }
    Ok(merged)
}
