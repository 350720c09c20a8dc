//! Gives each header field its slot, and finds the members of stacks and unions.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use homafab_p4runtime::value::MAX_WIDTH;
use serde_json::Value;

use super::{LoadError, Slot, invalid, json, unsupported};

/// The most slots that a packet may carry: 64 KiB of them.
const MAX_PACKET_SLOTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub slot: Slot,
    /// In bits. For a varbit, the most that it can hold.
    pub width: u32,
    /// A varbit's slot holds its length, and the following slots its bits, 128 in each.
    pub is_varbit: bool,
    /// Its slot holds the bare bits all the same. Expressions extend the sign as they read it.
    pub is_signed: bool,
}

impl Field {
    pub(super) fn unsigned(slot: Slot, width: u32) -> Self {
        Self { slot, width, is_varbit: false, is_signed: false }
    }

    pub(crate) fn slots(&self) -> Range<Slot> {
        self.slot..self.slot + 1 + if self.is_varbit { self.width.div_ceil(MAX_WIDTH) as Slot } else { 0 }
    }
}

/// A stack of headers, or of unions.
#[derive(Clone, Debug)]
pub(super) struct Stack {
    /// The slot that holds `nextIndex`.
    pub next: Slot,
    /// For each element, its header or its union's members.
    pub elements: Vec<Vec<u16>>,
    pub member_names: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Header {
    /// The slot that is 1 while it is valid.
    pub valid: Slot,
    /// All its slots after that.
    pub contents: Range<usize>,
    /// A field that is wider than a slot is here as several.
    pub fields: Vec<Field>,
    /// Its length without any varbit.
    pub fixed_bits: usize,
    pub max_varbits: usize,
    pub is_metadata: bool,
    /// The slot that says where in the frame the parser found it.
    pub start: Slot,
    pub in_place: Option<InPlace>,
}

impl Header {
    /// Its fields, each with its offset while any varbit is empty.
    pub(crate) fn placed(&self) -> impl Iterator<Item = Placed> {
        self.fields.iter().scan(0, |offset, field| {
            let width = if field.is_varbit { 0 } else { field.width as usize };
            Some((std::mem::replace(offset, *offset + width), *field))
        })
    }

    pub(crate) fn varbit(&self) -> Option<Field> {
        self.fields.iter().copied().find(|field| field.is_varbit)
    }
}

/// A field, and how many bits lie before it.
pub(crate) type Placed = (usize, Field);

/// Some bytes of a header as they now are: those of the frame, with the fields that may have changed.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub valid: Slot,
    /// The slot that says where in the frame the header starts.
    pub start: Slot,
    pub bytes: Range<usize>,
    pub changed: Vec<Placed>,
}

/// How a header that stays in the frame is read and written.
#[derive(Clone, Debug)]
pub(crate) struct InPlace {
    /// What the parser must read.
    pub used: Vec<Placed>,
    pub image: Image,
}

macro_rules! standard_metadata {
    ($($name:ident),*) => {
        /// The fields of v1model's `standard_metadata` that the switch reads or writes.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Standard {
            $(pub $name: Field,)*
        }

        impl Layout {
            pub(super) fn standard(&self, root: &json::Root) -> Result<Standard, LoadError> {
                Ok(Standard { $($name: self.standard_field(root, stringify!($name))?,)* })
            }
        }
    };
}

standard_metadata!(
    ingress_port,
    egress_spec,
    egress_port,
    instance_type,
    packet_length,
    enq_timestamp,
    enq_qdepth,
    deq_timedelta,
    deq_qdepth,
    ingress_global_timestamp,
    egress_global_timestamp,
    mcast_grp,
    egress_rid,
    checksum_error,
    parser_error,
    priority
);

#[derive(Default)]
pub(super) struct Layout {
    pub headers: Vec<Header>,
    pub slots: usize,
    /// Whether any field of fixed width takes several slots.
    pub has_wide_fields: bool,
    header_names: HashMap<String, u16>,
    /// For each header, the name and the pieces of each field, and last of `$valid$`.
    named_fields: Vec<Vec<(String, Vec<Field>)>>,
    stacks: HashMap<String, Stack>,
    unions: BTreeMap<String, Vec<u16>>,
}

fn found<T>(thing: Option<T>, kind: &str, name: impl std::fmt::Display) -> Result<T, LoadError> {
    thing.map_or_else(|| invalid(format!("there is no {kind} {name}")), Ok)
}

impl Layout {
    pub(super) fn new(root: &json::Root) -> Result<Self, LoadError> {
        let mut layout = Self::default();
        for header in &root.headers {
            let header_type = root.header_types.iter().find(|known| known.name == header.header_type);
            layout.add(header, found(header_type, "header type", &header.header_type)?)?;
        }
        let members = |group: &json::HeaderGroup| -> Result<Vec<u16>, LoadError> {
            let index = |id: &u32| root.headers.iter().position(|header| header.id == *id && !header.metadata);
            group.header_ids.iter().map(|id| Ok(found(index(id), "header", id)? as u16)).collect()
        };
        for union in &root.header_unions {
            layout.unions.insert(union.name.clone(), members(union)?);
        }
        for stack in &root.header_stacks {
            layout.add_stack(&stack.name, members(stack)?.into_iter().map(|one| vec![one]).collect(), Vec::new())?;
        }
        for stack in &root.header_union_stacks {
            let union = |id: &u32| found(root.header_unions.iter().find(|union| union.id == *id), "union", id);
            let elements = stack.header_union_ids.iter().map(|id| members(union(id)?)).collect::<Result<_, _>>()?;
            let kind = root.header_union_types.iter().find(|known| known.name == stack.union_type);
            let names = found(kind, "union type", &stack.union_type)?.headers.iter().map(|(name, _)| name.clone());
            layout.add_stack(&stack.name, elements, names.collect())?;
        }
        Ok(layout)
    }

    /// P4-14 keeps some of v1model's fields in headers of their own, and p4c gives the same names as aliases.
    fn standard_field(&self, root: &json::Root, name: &str) -> Result<Field, LoadError> {
        let places = ["intrinsic_metadata", "queueing_metadata", "standard_metadata"].map(|header| {
            let alias = root.field_aliases.iter().find(|(alias, _)| alias.split_once('.') == Some((header, name)));
            alias.map_or((header, name), |(_, (header, field))| (header, field))
        });
        let Some((header, field)) = places.iter().find_map(|(at, name)| Some((at, self.scalar(at, name).ok()?))) else {
            return unsupported(format!("architectures other than v1model: standard_metadata.{name} is missing"));
        };
        if !self.headers[usize::from(self.header(header)?)].is_metadata {
            return invalid(format!("{header} is not metadata"));
        }
        Ok(field)
    }

    fn add_stack(&mut self, name: &str, elements: Vec<Vec<u16>>, member_names: Vec<String>) -> Result<(), LoadError> {
        if elements.len() > MAX_PACKET_SLOTS || elements.iter().any(|one| one.len() != member_names.len().max(1)) {
            return invalid(format!("the elements of {name} do not suit its type"));
        }
        let next = self.take_slots(1)?;
        self.stacks.insert(name.into(), Stack { next, elements, member_names });
        Ok(())
    }

    fn add(&mut self, header: &json::Header, header_type: &json::HeaderType) -> Result<(), LoadError> {
        let (start, valid) = (self.take_slots(1)?, self.take_slots(1)?);
        let fixed_bits =
            header_type.fields.iter().filter_map(|field| field.get(1)?.as_u64()).fold(0, u64::saturating_add);
        let (mut fields, mut named) = (Vec::<Field>::new(), Vec::new());
        for field in &header_type.fields {
            let [Value::String(name), width, flags @ ..] = field.as_slice() else {
                return invalid(format!("a field of {} has no name or width", header_type.name));
            };
            let [is_signed, saturates] = [0, 1].map(|at| flags.get(at).is_some_and(|flag| flag == true || flag == 1));
            if saturates {
                return unsupported(format!("the saturating field {}.{name}", header.name));
            }
            let first = fields.len();
            match width.as_u64() {
                Some(mut left) => loop {
                    let width = left.min(MAX_WIDTH.into());
                    fields.push(Field { is_signed, ..Field::unsigned(self.take_slots(1)?, width as u32) });
                    left -= width;
                    if left == 0 {
                        break;
                    }
                },
                None if width == "*" && !fields.iter().any(|field| field.is_varbit) => {
                    let width = (u64::from(header_type.max_length.unwrap_or(0)) * 8).saturating_sub(fixed_bits);
                    let slot = self.take_slots(1 + width.div_ceil(MAX_WIDTH.into()) as usize)?;
                    fields.push(Field { is_varbit: true, ..Field::unsigned(slot, width as u32) });
                }
                None => return invalid(format!("{}.{name} has the width {width}", header.name)),
            }
            self.has_wide_fields |= fields.len() > first + 1;
            named.push((name.clone(), fields[first..].to_vec()));
        }
        if !header.metadata && !fixed_bits.is_multiple_of(8) {
            return invalid(format!("header {} is not a whole number of bytes", header.name));
        }
        named.push(("$valid$".into(), vec![Field::unsigned(valid, 1)]));
        self.named_fields.push(named);
        self.header_names.insert(header.name.clone(), self.headers.len() as u16);
        self.headers.push(Header {
            valid,
            contents: usize::from(valid) + 1..self.slots,
            fixed_bits: fixed_bits as usize,
            max_varbits: fields.iter().find(|field| field.is_varbit).map_or(0, |field| field.width as usize),
            fields,
            is_metadata: header.metadata,
            start,
            in_place: None,
        });
        Ok(())
    }

    fn take_slots(&mut self, count: usize) -> Result<Slot, LoadError> {
        let first = self.slots;
        self.slots += count;
        if self.slots > MAX_PACKET_SLOTS {
            return unsupported(format!("programs with more than {MAX_PACKET_SLOTS} fields"));
        }
        Ok(first as Slot)
    }

    pub(super) fn header(&self, name: &str) -> Result<u16, LoadError> {
        found(self.header_names.get(name).copied(), "header", name)
    }

    pub(super) fn stack(&self, name: &str) -> Result<&Stack, LoadError> {
        found(self.stacks.get(name), "stack", name)
    }

    pub(super) fn union(&self, name: &str) -> Result<&[u16], LoadError> {
        found(self.unions.get(name).map(Vec::as_slice), "union", name)
    }

    /// The other members of a header's union.
    pub(super) fn siblings(&self, header: u16) -> Vec<u16> {
        let union = self.unions.values().find(|members| members.contains(&header));
        union.into_iter().flatten().copied().filter(|member| *member != header).collect()
    }

    /// The pieces of the field with this name, or at this offset.
    pub(super) fn pieces(&self, header: u16, field: &Value) -> Result<Pieces, LoadError> {
        let mut named = (0..).zip(&self.named_fields[usize::from(header)]);
        let (_, (name, fields)) =
            found(named.find(|(offset, (name, _))| field == name || field.as_u64() == Some(*offset)), "field", field)?;
        Ok(Pieces { name: name.clone(), fields: fields.clone() })
    }

    /// A field that fits in one slot.
    pub(super) fn scalar(&self, header: &str, name: &str) -> Result<Field, LoadError> {
        self.pieces(self.header(header)?, &name.into())?.scalar()
    }
}

/// One field of the program, which may take several slots.
#[derive(Clone, Debug)]
pub(super) struct Pieces {
    name: String,
    pub fields: Vec<Field>,
}

impl Pieces {
    pub(super) fn scalar(&self) -> Result<Field, LoadError> {
        match self.fields.as_slice() {
            [field] if !field.is_varbit => Ok(*field),
            _ => unsupported(format!("this use of {}, which is a varbit or over {MAX_WIDTH} bits wide", self.name)),
        }
    }

    pub(super) fn is_varbit(&self) -> bool {
        self.fields.iter().any(|field| field.is_varbit)
    }

    pub(super) fn width(&self) -> usize {
        self.fields.iter().map(|field| field.width as usize).sum()
    }

    pub(super) fn slots(&self) -> Vec<Slot> {
        self.fields.iter().flat_map(Field::slots).collect()
    }
}
