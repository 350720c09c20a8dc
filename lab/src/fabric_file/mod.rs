//! `kind: file`: any graph, from a list of nodes and links or from htsim's `.topo`.

mod drawing;
mod htsim;
mod list;

use std::path::Path;

pub(crate) use drawing::Drawing;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::yaml::{self, InputError, Node, Problem};

pub(crate) const KIND: &str = "file";

/// Any graph of hosts and switches.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileKeys {
    /// htsim's `.topo`, the tutorials' `topology.json`, or a list of `hosts`, `switches` and `links` in YAML or JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// Such a list itself, in place of `file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = "object"))]
    graph: Option<Value>,
}

impl Drawing {
    fn read(path: &Path) -> Result<Self, InputError> {
        let text = yaml::read(path)?;
        let drawing = if yaml::is_blank(&text) {
            Err(Problem::anywhere("the file is empty"))
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("topo")) {
            htsim::read(&text).map_err(Problem::anywhere)
        } else {
            Node::parse(&text).and_then(|root| list::read(&root))
        };
        drawing.map_err(|problem| problem.locate(&text, path))
    }

    /// What an experiment's `topology` names or holds.
    pub(crate) fn of(topology: &Node, experiment: &Path) -> Result<Self, Problem> {
        match (topology.get("file"), topology.get("graph")) {
            (Some(file), None) => {
                let path = experiment.parent().unwrap_or(experiment).join(file.text()?.trim());
                Self::read(&path).map_err(|error| file.problem(error.to_string()))
            }
            (None, Some(graph)) => list::read(graph),
            _ => Err(topology.problem("give exactly one of `file` and `graph`")),
        }
    }
}
