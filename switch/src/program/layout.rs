//! Gives each header field its slot.

use std::collections::HashMap;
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
}

#[derive(Clone, Debug)]
pub(crate) struct Header {
    /// The header's first slot, which is 1 while it is valid.
    pub valid: Slot,
    /// All its slots after that.
    pub contents: Range<usize>,
    pub fields: Vec<Field>,
    /// Its length without any varbit.
    pub fixed_bits: usize,
    pub max_varbits: usize,
    pub is_metadata: bool,
}

macro_rules! standard_metadata {
    ($($name:ident),*) => {
        /// The fields of v1model's `standard_metadata` that the switch reads or writes.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Standard {
            $(pub $name: Field,)*
        }

        impl Layout {
            pub(super) fn standard(&self) -> Result<Standard, LoadError> {
                let field = |name| self.scalar("standard_metadata", name).or_else(|_| {
                    unsupported(format!("architectures other than v1model: standard_metadata.{name} is missing"))
                });
                Ok(Standard { $($name: field(stringify!($name))?,)* })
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
    header_names: HashMap<String, u16>,
    field_names: HashMap<(u16, String), Field>,
}

impl Layout {
    pub(super) fn new(root: &json::Root) -> Result<Self, LoadError> {
        let mut layout = Self::default();
        for header in &root.headers {
            match root.header_types.iter().find(|known| known.name == header.header_type) {
                Some(header_type) => layout.add(header, header_type)?,
                None => return invalid(format!("header {} has no type", header.name)),
            }
        }
        Ok(layout)
    }

    fn add(&mut self, header: &json::Header, header_type: &json::HeaderType) -> Result<(), LoadError> {
        let index = self.headers.len() as u16;
        let valid = self.take_slots(1)?;
        self.field_names.insert((index, "$valid$".into()), Field { slot: valid, width: 1, is_varbit: false });
        let fixed_bits =
            header_type.fields.iter().filter_map(|field| field.get(1)?.as_u64()).fold(0, u64::saturating_add);
        let mut fields: Vec<Field> = Vec::new();
        for field in &header_type.fields {
            let [Value::String(name), width, signed @ ..] = field.as_slice() else {
                return invalid(format!("a field of {} has no name or width", header_type.name));
            };
            if signed.first().is_some_and(|signed| signed == true || signed == 1) {
                return unsupported(format!("the signed field {}.{name}", header.name));
            }
            let field = match width.as_u64() {
                Some(width) if width > MAX_WIDTH.into() => {
                    return unsupported(format!("{}.{name}, which is wider than {MAX_WIDTH} bits", header.name));
                }
                Some(width) => Field { slot: self.take_slots(1)?, width: width as u32, is_varbit: false },
                None if width == "*" && !fields.iter().any(|field| field.is_varbit) => {
                    let width = (u64::from(header_type.max_length.unwrap_or(0)) * 8).saturating_sub(fixed_bits);
                    let slot = self.take_slots(1 + width.div_ceil(MAX_WIDTH.into()) as usize)?;
                    Field { slot, width: width as u32, is_varbit: true }
                }
                None => return invalid(format!("{}.{name} has the width {width}", header.name)),
            };
            self.field_names.insert((index, name.clone()), field);
            fields.push(field);
        }
        if !header.metadata && !fixed_bits.is_multiple_of(8) {
            return invalid(format!("header {} is not a whole number of bytes", header.name));
        }
        self.header_names.insert(header.name.clone(), index);
        self.headers.push(Header {
            valid,
            contents: usize::from(valid) + 1..self.slots,
            fixed_bits: fixed_bits as usize,
            max_varbits: fields.iter().find(|field| field.is_varbit).map_or(0, |field| field.width as usize),
            fields,
            is_metadata: header.metadata,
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
        self.header_names.get(name).copied().map_or_else(|| invalid(format!("there is no header {name}")), Ok)
    }

    pub(super) fn field(&self, header: &str, name: &str) -> Result<Field, LoadError> {
        let found = self.field_names.get(&(self.header(header)?, name.into()));
        found.copied().map_or_else(|| invalid(format!("there is no field {header}.{name}")), Ok)
    }

    /// A field that fits in one slot.
    pub(super) fn scalar(&self, header: &str, name: &str) -> Result<Field, LoadError> {
        match self.field(header, name)? {
            field if field.is_varbit => unsupported(format!("the varbit {header}.{name} as a value")),
            field => Ok(field),
        }
    }
}
