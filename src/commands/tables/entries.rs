//! What a switch returns, in the P4 program's own names. Each type has a line of text and a JSON form.

use std::fmt::{self, Display};
use std::time::Duration;

use homafab_base::units::Span;
use homafab_p4runtime::proto::config::v1::{self as info, P4Info};
use homafab_p4runtime::proto::v1::{self as p4, replica::PortKind, table_action};
use serde::{Serialize, Serializer};

use super::values::{Match, Style, Value};

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Values by name, in the program's order. In JSON, an object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Named<T>(Vec<(String, T)>);

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<T: Display> Named<T> {
    fn joined(&self, separator: &str) -> String {
        joined(self.0.iter().map(|(name, value)| format!("{name}={value}")), separator)
    }
}

/// A field of a key or a parameter of an action: its id, its name and how to show it.
type Declared<'a> = (u32, &'a str, Style);

impl<T> Named<T> {
    /// What P4Info does not declare comes last, under its id.
    fn new<G>(declared: &[Declared<'_>], given: impl Iterator<Item = (u32, G)>, show: impl Fn(G, Style) -> T) -> Self {
        let mut given: Vec<_> = given.map(|(id, it)| (declared.iter().position(|own| own.0 == id), id, it)).collect();
        given.sort_by_key(|(place, ..)| place.unwrap_or(usize::MAX));
        let name = |(place, id, it): (Option<usize>, u32, G)| match place.map(|place| declared[place]) {
            Some((_, name, style)) => (name.into(), show(it, style)),
            None => (format!("#{id}"), show(it, Style::Hexadecimal)),
        };
        Self(given.into_iter().map(name).collect())
    }
}

/// The fields that are not wildcards.
pub(crate) type Key = Named<Match>;

impl Key {
    pub(crate) fn of(fields: &[info::MatchField], given: &[p4::FieldMatch]) -> Self {
        let declared: Vec<_> =
            fields.iter().map(|it| (it.id, &*it.name, Style::of(&it.name, it.bitwidth, &it.annotations))).collect();
        let given = given.iter().filter_map(|field| Some((field.field_id, field.field_match_type.as_ref()?)));
        Self::new(&declared, given, Match::new)
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str("any") } else { f.write_str(&self.joined(" ")) }
    }
}

#[derive(Serialize)]
pub(super) struct Call {
    name: String,
    params: Named<Value>,
}

impl Call {
    pub(super) fn new(p4info: &P4Info, call: &p4::Action) -> Self {
        let action = p4info.actions.iter().find(|it| it.preamble.as_ref().is_some_and(|it| it.id == call.action_id));
        let params = action.into_iter().flat_map(|action| &action.params);
        let declared: Vec<_> =
            params.map(|it| (it.id, &*it.name, Style::of(&it.name, it.bitwidth, &it.annotations))).collect();
        let given = call.params.iter().map(|param| (param.param_id, &param.value));
        let name = action.and_then(|action| action.preamble.as_ref()).map(|preamble| preamble.name.clone());
        Self {
            name: name.unwrap_or_else(|| format!("#{}", call.action_id)),
            params: Named::new(&declared, given, |bytes, style| style.show(bytes)),
        }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name, self.params.joined(", "))
    }
}

/// One of the things that a selector picks from.
#[derive(Serialize)]
pub(super) struct Weighted {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub weight: i32,
}

impl Display for Weighted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.weight == 1 { self.outcome.fmt(f) } else { write!(f, "{} x {}", self.weight, self.outcome) }
    }
}

/// What a matching packet gets.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Action(Call),
    Member(u32),
    Group(u32),
    OneOf(Vec<Weighted>),
}

impl Outcome {
    fn new(p4info: &P4Info, action: &table_action::Type) -> Self {
        let weighted = |choice: &p4::ActionProfileAction| {
            Some(Weighted { outcome: Self::Action(Call::new(p4info, choice.action.as_ref()?)), weight: choice.weight })
        };
        match action {
            table_action::Type::Action(call) => Self::Action(Call::new(p4info, call)),
            table_action::Type::ActionProfileMemberId(id) => Self::Member(*id),
            table_action::Type::ActionProfileGroupId(id) => Self::Group(*id),
            table_action::Type::ActionProfileActionSet(set) => {
                Self::OneOf(set.action_profile_actions.iter().filter_map(weighted).collect())
            }
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action(call) => call.fmt(f),
            Self::Member(id) => write!(f, "member {id}"),
            Self::Group(id) => write!(f, "group {id}"),
            Self::OneOf(choices) => write!(f, "one of [{}]", joined(choices, ", ")),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Counts {
    packets: u64,
    bytes: u64,
}

impl From<p4::CounterData> for Counts {
    fn from(data: p4::CounterData) -> Self {
        Self { packets: data.packet_count as u64, bytes: data.byte_count as u64 }
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} packets, {} bytes", self.packets, self.bytes)
    }
}

/// A meter's rates and bursts, in its own unit.
#[derive(Serialize)]
pub(super) struct Rates {
    cir: i64,
    cburst: i64,
    pir: i64,
    pburst: i64,
}

impl From<p4::MeterConfig> for Rates {
    fn from(p4::MeterConfig { cir, cburst, pir, pburst, .. }: p4::MeterConfig) -> Self {
        Self { cir, cburst, pir, pburst }
    }
}

impl Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cir {}, cburst {}, pir {}, pburst {}", self.cir, self.cburst, self.pir, self.pburst)
    }
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize)]
pub(super) struct TableEntry {
    #[serde(skip_serializing_if = "is_zero")]
    default: bool,
    #[serde(rename = "match")]
    key: Key,
    #[serde(skip_serializing_if = "is_zero")]
    priority: i32,
    #[serde(flatten)]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "is_zero")]
    constant: bool,
    #[serde(skip_serializing_if = "is_zero")]
    idle_timeout_ns: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    counter: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meter: Option<Rates>,
}

impl TableEntry {
    pub(super) fn new(p4info: &P4Info, table: &info::Table, entry: &p4::TableEntry) -> Self {
        let action = entry.action.as_ref().and_then(|action| action.r#type.as_ref());
        Self {
            default: entry.is_default_action,
            key: Key::of(&table.match_fields, &entry.r#match),
            priority: entry.priority,
            outcome: action.map(|action| Outcome::new(p4info, action)),
            constant: entry.is_const,
            idle_timeout_ns: entry.idle_timeout_ns,
            counter: entry.counter_data.map(Into::into),
            meter: entry.meter_config.map(Into::into),
        }
    }

    /// The highest priority first, then by key, and the default last. Switches return entries in any order.
    pub(super) fn order(&self, other: &Self) -> std::cmp::Ordering {
        (self.default, other.priority, &self.key).cmp(&(other.default, self.priority, &other.key))
    }
}

impl Display for TableEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = if self.default { "default".into() } else { self.key.to_string() };
        write!(f, "{key} -> {}", self.outcome.as_ref().map_or("no action".into(), ToString::to_string))?;
        let timeout = Span(Duration::from_nanos(self.idle_timeout_ns as u64));
        let details = [
            (self.priority != 0).then(|| format!("priority {}", self.priority)),
            self.constant.then(|| "constant".into()),
            (self.idle_timeout_ns != 0).then(|| format!("idle timeout {timeout}")),
            self.counter.as_ref().map(ToString::to_string),
            self.meter.as_ref().map(ToString::to_string),
        ];
        match joined(details.into_iter().flatten(), "; ") {
            details if details.is_empty() => Ok(()),
            details => write!(f, "  [{details}]"),
        }
    }
}

/// One copy that a multicast group or a clone session makes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Replica {
    port: Value,
    instance: u32,
}

impl From<&p4::Replica> for Replica {
    #[allow(deprecated, reason = "servers from before P4Runtime 1.4 know only `EgressPort`")]
    fn from(replica: &p4::Replica) -> Self {
        let port = match &replica.port_kind {
            Some(PortKind::EgressPort(port)) => Value::Number((*port).into()),
            // A port is a number of up to 32 bits, or a name such as Ethernet4.
            Some(PortKind::Port(bytes)) if bytes.len() > 4 => Style::String.show(bytes),
            Some(PortKind::Port(bytes)) => Style::Decimal.show(bytes),
            None => Value::Number(0),
        };
        Self { port, instance: replica.instance }
    }
}

impl Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.instance == 0 { self.port.fmt(f) } else { write!(f, "{} (instance {})", self.port, self.instance) }
    }
}

/// One line of the listing.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Item {
    Table(TableEntry),
    Member { member: u32, action: Option<Call> },
    Group { group: u32, one_of: Vec<Weighted> },
    Replicas { id: u32, replicas: Vec<Replica> },
    SetMember { r#match: Key },
    Digest { max_list_size: i32, max_timeout_ns: i64, ack_timeout_ns: i64 },
    Counter { index: i64, counter: Counts },
    Meter { index: i64, meter: Rates },
    Register { index: i64, values: Vec<Value> },
}

impl Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(entry) => entry.fmt(f),
            Self::Member { member, action } => write!(f, "member {member} -> {}", joined(action, "")),
            Self::Group { group, one_of } => write!(f, "group {group} -> one of [{}]", joined(one_of, ", ")),
            Self::Replicas { id, replicas } => write!(f, "{id} -> ports [{}]", joined(replicas, ", ")),
            Self::SetMember { r#match } => r#match.fmt(f),
            Self::Digest { max_list_size, max_timeout_ns, ack_timeout_ns } => write!(
                f,
                "max_list_size {max_list_size}, max_timeout_ns {max_timeout_ns}, ack_timeout_ns {ack_timeout_ns}"
            ),
            Self::Counter { index, counter } => write!(f, "[{index}] {counter}"),
            Self::Meter { index, meter } => write!(f, "[{index}] {meter}"),
            Self::Register { index, values } => write!(f, "[{index}] {}", joined(values, ", ")),
        }
    }
}
