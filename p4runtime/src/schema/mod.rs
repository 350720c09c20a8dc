//! P4Info, indexed for look-up by name and by id.

mod codec;

use tonic::Status;

use crate::proto::config::v1 as info;
use crate::value::MAX_WIDTH;

/// How a table matches one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are P4's own match kinds")]
pub enum MatchKind {
    Exact,
    Lpm,
    Ternary,
    Range,
    Optional,
}

/// A field of a key, or a parameter of an action.
#[derive(Clone, Debug)]
pub struct FieldInfo {
    /// Its id within its table or action.
    pub id: u32,
    /// Its name.
    pub name: String,
    /// Its width in bits.
    pub width: u32,
}

/// An action as one table may use it.
#[derive(Clone, Debug)]
pub struct ActionInfo {
    /// Its id.
    pub id: u32,
    /// Its name.
    pub name: String,
    /// Its parameters, in the program's order.
    pub params: Vec<FieldInfo>,
    scope: info::action_ref::Scope,
}

/// A table.
#[derive(Clone, Debug)]
pub struct TableInfo {
    /// Its id.
    pub id: u32,
    /// Its name.
    pub name: String,
    /// Its key, in the program's order.
    pub fields: Vec<(FieldInfo, MatchKind)>,
    /// The actions that it may run.
    pub actions: Vec<ActionInfo>,
}

impl TableInfo {
    /// Whether entries can overlap, and so need a priority.
    pub fn has_priorities(&self) -> bool {
        self.fields.iter().any(|(_, kind)| !matches!(kind, MatchKind::Exact | MatchKind::Lpm))
    }
}

/// The tables, counters, meters and controller headers of one P4 program.
#[derive(Clone, Debug)]
pub struct Schema {
    tables: Vec<TableInfo>,
    counters: Vec<(u32, String)>,
    meters: Vec<(u32, String)>,
    packet_headers: Vec<(String, Vec<FieldInfo>)>,
}

fn named(preamble: &Option<info::Preamble>) -> (u32, String) {
    preamble.as_ref().map(|preamble| (preamble.id, preamble.name.clone())).unwrap_or_default()
}

fn field(id: u32, name: &str, width: i32) -> Result<FieldInfo, Status> {
    match u32::try_from(width) {
        Ok(width @ 1..=MAX_WIDTH) => Ok(FieldInfo { id, name: name.into(), width }),
        _ => Err(Status::unimplemented(format!("{name} is {width} bits wide; 1 to {MAX_WIDTH} are supported"))),
    }
}

fn key_field(key: &info::MatchField) -> Result<(FieldInfo, MatchKind), Status> {
    use info::match_field::{Match, MatchType};
    let known = match key.r#match {
        Some(Match::MatchType(kind)) => MatchType::try_from(kind).ok(),
        _ => None,
    };
    let kind = match known {
        Some(MatchType::Exact) => MatchKind::Exact,
        Some(MatchType::Lpm) => MatchKind::Lpm,
        Some(MatchType::Ternary) => MatchKind::Ternary,
        Some(MatchType::Range) => MatchKind::Range,
        Some(MatchType::Optional) => MatchKind::Optional,
        _ => return Err(Status::unimplemented(format!("the match kind of {} is not supported", key.name))),
    };
    Ok((field(key.id, &key.name, key.bitwidth)?, kind))
}

fn action(p4info: &info::P4Info, reference: &info::ActionRef) -> Result<ActionInfo, Status> {
    let found = p4info.actions.iter().find(|action| action.preamble.as_ref().is_some_and(|p| p.id == reference.id));
    let action = found.ok_or_else(|| Status::invalid_argument(format!("P4Info lacks action {}", reference.id)))?;
    let (id, name) = named(&action.preamble);
    let params = action.params.iter().map(|param| field(param.id, &param.name, param.bitwidth));
    Ok(ActionInfo { id, name, params: params.collect::<Result<_, _>>()?, scope: reference.scope() })
}

impl Schema {
    /// Indexes a P4Info.
    pub fn new(p4info: &info::P4Info) -> Result<Self, Status> {
        let table = |table: &info::Table| {
            let (id, name) = named(&table.preamble);
            let fields = table.match_fields.iter().map(key_field).collect::<Result<_, _>>()?;
            let actions = table.action_refs.iter().map(|used| action(p4info, used)).collect::<Result<_, _>>()?;
            Ok(TableInfo { id, name, fields, actions })
        };
        let packet_header = |header: &info::ControllerPacketMetadata| {
            let fields = header.metadata.iter().map(|one| field(one.id, &one.name, one.bitwidth));
            Ok::<_, Status>((named(&header.preamble).1, fields.collect::<Result<_, _>>()?))
        };
        Ok(Self {
            meters: p4info.meters.iter().map(|meter| named(&meter.preamble)).collect(),
            packet_headers: p4info.controller_packet_metadata.iter().map(packet_header).collect::<Result<_, _>>()?,
            tables: p4info.tables.iter().map(table).collect::<Result<_, Status>>()?,
            counters: p4info.counters.iter().map(|counter| named(&counter.preamble)).collect(),
        })
    }

    /// Every table.
    pub fn tables(&self) -> &[TableInfo] {
        &self.tables
    }

    /// The id and the name of every indexed counter.
    pub fn counters(&self) -> &[(u32, String)] {
        &self.counters
    }

    /// The id and the name of every indexed meter.
    pub fn meters(&self) -> &[(u32, String)] {
        &self.meters
    }

    /// The fields of the `packet_in` or `packet_out` header, if the program has it.
    pub fn packet_header(&self, name: &str) -> &[FieldInfo] {
        self.packet_headers.iter().find(|(known, _)| known == name).map_or(&[], |(_, fields)| fields)
    }

    /// Finds a table by name.
    pub fn table(&self, name: &str) -> Result<&TableInfo, Status> {
        let found = self.tables.iter().find(|table| table.name == name);
        found.ok_or_else(|| Status::not_found(format!("the P4 program has no table {name}")))
    }

    /// Finds a table by id.
    pub fn table_by_id(&self, id: u32) -> Result<&TableInfo, Status> {
        let found = self.tables.iter().find(|table| table.id == id);
        found.ok_or_else(|| Status::not_found(format!("the P4 program has no table with id {id}")))
    }

    /// Finds a counter's id by its name.
    pub fn counter_id(&self, name: &str) -> Result<u32, Status> {
        let found = self.counters.iter().find(|(_, known)| known == name);
        found.map(|(id, _)| *id).ok_or_else(|| Status::not_found(format!("the P4 program has no counter {name}")))
    }
}
