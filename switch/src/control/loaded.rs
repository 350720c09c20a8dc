//! A pipeline configuration that has been parsed, checked and compiled, once for all the switches of a process.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use homafab_p4runtime::proto::config::v1::{P4Info, Preamble};
use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use homafab_p4runtime::{Schema, Status, TableInfo};
use parking_lot::Mutex;
use prost::Message;

use crate::pipeline::Executable;
use crate::program::{Indirection, Program, Table};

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
    /// For each table that has an action profile, by its index: the profile's id, and the tables that stand for it.
    pub indirect_tables: BTreeMap<usize, (u32, Indirection)>,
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

/// The id and the name of an object of the P4Info.
pub(super) fn named(preamble: &Option<Preamble>) -> (u32, &str) {
    preamble.as_ref().map_or((0, ""), |preamble| (preamble.id, &preamble.name))
}

/// The objects with this id, which must exist. Id 0 is all of them.
pub(super) fn with_id<'a, T>(
    all: &'a [T],
    preamble: fn(&T) -> &Option<Preamble>,
    id: u32,
    kind: &str,
) -> Result<Vec<&'a T>, Status> {
    let found: Vec<_> = all.iter().filter(|object| id == 0 || named(preamble(object)).0 == id).collect();
    if found.is_empty() && id != 0 {
        return Err(Status::not_found(format!("the P4 program has no {kind} with id {id}")));
    }
    Ok(found)
}

/// The same for a write, which must name one.
pub(super) fn one_with_id<'a, T>(
    all: &'a [T],
    preamble: fn(&T) -> &Option<Preamble>,
    id: u32,
    kind: &str,
) -> Result<&'a T, Status> {
    let found = with_id(all, preamble, id, kind)?.pop().filter(|_| id != 0);
    found.ok_or_else(|| Status::invalid_argument(format!("a write needs the id of its {kind}")))
}

pub(super) fn mismatch(name: &str) -> Status {
    Status::invalid_argument(format!("{name} differs between the P4Info and the BMv2 JSON"))
}

impl Loaded {
    pub(super) fn p4info(&self) -> &P4Info {
        self.config.p4info.as_ref().expect("loading has checked it")
    }

    /// The program's table, with its index.
    pub(super) fn table(&self, info: &TableInfo) -> (usize, &Table) {
        let index = self.indexes[&info.id];
        (index, &self.executable.program.tables[index])
    }

    /// P4Runtime makes the default of a table with an action profile constant.
    pub(super) fn has_const_default(&self, table: usize) -> bool {
        self.executable.program.tables[table].has_const_default || self.indirect_tables.contains_key(&table)
    }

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
        let mut bind = |id, name: &str, index: Option<usize>| match index.map(|index| indexes.insert(id, index)) {
            Some(None) => Ok(()),
            Some(Some(_)) => Err(Status::invalid_argument(format!("{name} has the id of another object"))),
            None => Err(mismatch(name)),
        };
        for info in schema.tables() {
            bind(info.id, &info.name, program.tables.iter().position(|table| describes(info, table)))?;
        }
        for (infos, arrays) in [(schema.counters(), &program.counters), (schema.meters(), &program.meters)] {
            for (id, name) in infos {
                bind(*id, name, arrays.iter().position(|array| array.name == *name))?;
            }
        }
        let mut indirect_tables = BTreeMap::new();
        for table in &p4info.tables {
            let (id, name) = named(&table.preamble);
            let profile = p4info.action_profiles.iter().find(|it| named(&it.preamble).0 == table.implementation_id);
            match (profile, program.indirection(indexes[&id])) {
                (None, None) => {}
                (Some(profile), Some(indirection)) if profile.with_selector == indirection.weights.is_some() => {
                    indirect_tables.insert(indexes[&id], (table.implementation_id, indirection));
                }
                _ => return Err(mismatch(&format!("the action profile of {name}"))),
            }
        }
        Ok(Self { config: Arc::new(config), executable: Executable::new(program), schema, indexes, indirect_tables })
    }
}
