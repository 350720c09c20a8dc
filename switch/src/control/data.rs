//! Gives a flat list of fields the form of its P4 type, as `P4Data` (P4Runtime specification, section 8.5).

use homafab_p4runtime::proto::config::v1::p4_bitstring_like_type_spec::TypeSpec as Bits;
use homafab_p4runtime::proto::config::v1::p4_data_type_spec::TypeSpec;
use homafab_p4runtime::proto::config::v1::p4_new_type_spec::Representation;
use homafab_p4runtime::proto::config::v1::{P4DataTypeSpec, P4Info, P4TypeInfo};
use homafab_p4runtime::proto::v1::p4_data::Data;
use homafab_p4runtime::proto::v1::{P4Data, P4StructLike};
use homafab_p4runtime::{Status, value};

/// The most types within a type. A malformed P4Info can have a struct within itself.
const MAX_PARTS: usize = 256;

pub(super) enum Shape {
    /// With its width, to which a negative number is cut.
    Bits(u32),
    Bool,
    Enum,
    Struct(Vec<Shape>),
    Tuple(Vec<Shape>),
}

impl Shape {
    pub(super) fn of(spec: Option<&P4DataTypeSpec>, p4info: &P4Info) -> Result<Self, Status> {
        let (none, mut parts) = (P4TypeInfo::default(), 0);
        Self::parse(spec, p4info.type_info.as_ref().unwrap_or(&none), &mut parts).ok_or_else(|| {
            Status::unimplemented(format!("a digest has up to {MAX_PARTS} bits, bools, enums, structs and tuples"))
        })
    }

    fn parse(spec: Option<&P4DataTypeSpec>, types: &P4TypeInfo, parts: &mut usize) -> Option<Self> {
        *parts += 1;
        Some(match spec.filter(|_| *parts <= MAX_PARTS)?.type_spec.as_ref()? {
            TypeSpec::Bitstring(bits) => match bits.type_spec? {
                Bits::Bit(_) => Self::Bits(value::MAX_WIDTH),
                Bits::Int(int) => Self::Bits(int.bitwidth.try_into().ok()?),
                Bits::Varbit(_) => return None,
            },
            TypeSpec::Bool(_) => Self::Bool,
            TypeSpec::SerializableEnum(_) => Self::Enum,
            TypeSpec::Struct(named) => {
                let members = types.structs.get(&named.name)?.members.iter();
                Self::Struct(members.map(|it| Self::parse(it.type_spec.as_ref(), types, parts)).collect::<Option<_>>()?)
            }
            TypeSpec::Tuple(tuple) => {
                Self::Tuple(tuple.members.iter().map(|it| Self::parse(Some(it), types, parts)).collect::<Option<_>>()?)
            }
            TypeSpec::NewType(named) => match types.new_types.get(&named.name)?.representation.as_ref()? {
                Representation::OriginalType(original) => Self::parse(Some(original), types, parts)?,
                Representation::TranslatedType(_) => Self::Bits(value::MAX_WIDTH),
            },
            _ => return None,
        })
    }

    pub(super) fn fields(&self) -> usize {
        match self {
            Self::Struct(members) | Self::Tuple(members) => members.iter().map(Self::fields).sum(),
            _ => 1,
        }
    }

    pub(super) fn encode(&self, values: &mut impl Iterator<Item = u128>) -> P4Data {
        let mut all = |members: &[Self]| P4StructLike { members: members.iter().map(|it| it.encode(values)).collect() };
        let data = match self {
            Self::Struct(members) => Data::Struct(all(members)),
            Self::Tuple(members) => Data::Tuple(all(members)),
            Self::Bits(width) => Data::Bitstring(value::encode(values.next().unwrap_or(0) & value::mask(*width))),
            Self::Enum => Data::EnumValue(value::encode(values.next().unwrap_or(0))),
            Self::Bool => Data::Bool(values.next().unwrap_or(0) != 0),
        };
        P4Data { data: Some(data) }
    }
}
