//! A pipeline configuration that has been parsed, checked and compiled, once for all the switches of a process.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use homafab_p4runtime::{Schema, Status, TableInfo};
use parking_lot::Mutex;
use prost::Message;

use crate::pipeline::Executable;
use crate::program::{Program, Table};

/// The deprecated `p4.tmp.P4DeviceConfig`, in which p4lang's tutorials still wrap the JSON.
#[derive(Clone, PartialEq, Message)]
struct WrappedConfig {
    #[prost(bytes = "vec", tag = "3")]
    device_data: Vec<u8>,
}

pub(super) struct Loaded {
    pub config: Arc<ForwardingPipelineConfig>,
    pub executable: Executable,
    pub schema: Schema,
    /// The program's index of each table, counter and meter in the P4Info, by id.
    pub indexes: BTreeMap<u32, usize>,
}

struct Known {
    in_use: Vec<Weak<Loaded>>,
    /// Kept even when no switch has it, since the runs of a sweep follow each other with one program.
    latest: Option<Arc<Loaded>>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known { in_use: Vec::new(), latest: None });

/// Whether a table of the P4Info is this table of the program.
fn describes(info: &TableInfo, table: &Table) -> bool {
    let keys_agree = info.fields.iter().map(|(field, _)| field.width).eq(table.key.iter().map(|key| key.width));
    let actions_agree = info.actions.iter().all(|action| {
        let own = table.actions.iter().find(|own| own.name == action.name);
        own.is_some_and(|own| action.params.iter().map(|param| &param.width).eq(&own.widths))
    });
    info.name == table.name && keys_agree && actions_agree
}

impl Loaded {
    pub(super) fn shared(config: ForwardingPipelineConfig) -> Result<Arc<Self>, Status> {
        // The lock is held while a program loads, so that threads which want the same one wait and do not repeat it.
        let mut known = KNOWN.lock();
        known.in_use.retain(|loaded| loaded.strong_count() > 0);
        if let Some(same) = known.in_use.iter().filter_map(Weak::upgrade).find(|loaded| *loaded.config == config) {
            return Ok(same);
        }
        let loaded = Arc::new(Self::new(config)?);
        known.in_use.push(Arc::downgrade(&loaded));
        Ok(known.latest.insert(loaded).clone())
    }

    /// Loads a program and checks that the P4Info describes it.
    fn new(config: ForwardingPipelineConfig) -> Result<Self, Status> {
        let p4info = config.p4info.as_ref().ok_or_else(|| Status::invalid_argument("the pipeline has no P4Info"))?;
        let schema = Schema::new(p4info)?;
        let wrapped = WrappedConfig::decode(config.p4_device_config.as_slice()).unwrap_or_default().device_data;
        let json = if wrapped.is_empty() { &config.p4_device_config } else { &wrapped };
        let program = Program::load(json).map_err(|error| Status::invalid_argument(error.to_string()))?;

        let mut indexes = BTreeMap::new();
        let mut bind = |id, name: &str, index: Option<usize>| {
            let problem = match index.map(|index| indexes.insert(id, index)) {
                Some(None) => return Ok(()),
                Some(Some(_)) => "has the id of another object",
                None => "differs between the P4Info and the BMv2 JSON",
            };
            Err(Status::invalid_argument(format!("{name} {problem}")))
        };
        for info in schema.tables() {
            bind(info.id, &info.name, program.tables.iter().position(|table| describes(info, table)))?;
        }
        for (infos, arrays) in [(schema.counters(), &program.counters), (schema.meters(), &program.meters)] {
            for (id, name) in infos {
                bind(*id, name, arrays.iter().position(|array| array.name == *name))?;
            }
        }
        Ok(Self { config: Arc::new(config), executable: Executable::new(program), schema, indexes })
    }
}
