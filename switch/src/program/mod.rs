//! A P4 program in flat form: one array of operations over one array of slots.
//!
//! Every field, parameter, temporary and constant has a slot, and every name has been resolved to
//! an index, so running it needs no look-up and no allocation. It never changes once it is loaded.

mod binary;
mod expand;
mod hash;
mod in_place;
mod json;
mod layout;
mod lower;
mod packing;
mod report;
mod straighten;
mod table;
mod upgrade;
mod usage;

use std::sync::Arc;

pub(crate) use binary::Binary;
pub(crate) use expand::Indirection;
pub(crate) use hash::Algorithm;
pub(crate) use layout::{Field, Header, Image, Standard};
pub(crate) use packing::{Packer, Place};
pub(crate) use report::{LogFormat, Report, ReportKind};
pub(crate) use table::{Call, Format, KeyField, RowKey, Table, TableAction};
pub(crate) use usage::Usage;

/// The `egress_spec` that drops a packet.
pub(crate) const DROP_PORT: u16 = 511;

/// The most jumps that one block may take for one packet. P4 parsers can loop for ever.
pub(crate) const MAX_JUMPS: u32 = 100_000;

/// The widest value that a program may compute with. Wider fields can only be copied and compared.
const MAX_COMPUTED_WIDTH: usize = 2048;

/// The values of `instance_type`.
#[derive(Clone, Copy)]
pub(crate) enum Instance {
    Normal = 0,
    IngressClone = 1,
    EgressClone = 2,
    Recirculated = 4,
    Replicated = 5,
    Resubmitted = 6,
}

/// An index into the machine's values.
pub(crate) type Slot = u16;
/// An index into the code.
pub(crate) type Address = u32;

/// Why a program was refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the device configuration is not BMv2 JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the embedded switch does not support {0}")]
    Unsupported(String),
    #[error("the BMv2 JSON is invalid: {0}")]
    Invalid(String),
}

fn unsupported<T>(what: impl Into<String>) -> Result<T, LoadError> {
    Err(LoadError::Unsupported(what.into()))
}

fn invalid<T>(what: impl Into<String>) -> Result<T, LoadError> {
    Err(LoadError::Invalid(what.into()))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    /// Copies the low `width` bits.
    Assign {
        to: Slot,
        from: Slot,
        width: u8,
    },
    Binary {
        op: Binary,
        to: Slot,
        left: Slot,
        right: Slot,
    },
    Jump {
        to: Address,
    },
    /// The commonest conditions, in one step. It jumps if the comparison comes out as `is_equal`.
    JumpIfEqual {
        left: Slot,
        right: Slot,
        is_equal: bool,
        to: Address,
    },
    JumpUnless {
        op: Binary,
        left: Slot,
        right: Slot,
        to: Address,
    },
    /// Looks a key up, loads the entry's parameters, and jumps to its action.
    Apply {
        table: u32,
    },
    /// Makes a header valid, and zero if it was not.
    AddHeader {
        header: u16,
    },
    RemoveHeader {
        header: u16,
    },
    /// Copies a header's fields and validity.
    CopyHeader {
        to: u16,
        from: u16,
    },
    /// This and the next three do nothing if the index is out of range.
    Count {
        counter: u32,
        index: Slot,
    },
    Meter {
        to: Slot,
        meter: u32,
        index: Slot,
    },
    ReadRegister {
        to: Slot,
        register: u32,
        index: Slot,
    },
    WriteRegister {
        register: u32,
        index: Slot,
        from: Slot,
    },
    /// Asks for a clone, made at the end of the block. `list` indexes the field lists.
    Clone {
        session: Slot,
        list: u32,
    },
    /// Asks for another pass: a resubmission in ingress, or a recirculation in egress.
    Again {
        list: u32,
    },
    Truncate {
        bytes: Slot,
    },
    Hash {
        to: Slot,
        calculation: u32,
    },
    Random {
        to: Slot,
        low: Slot,
        high: Slot,
    },
    /// Passes the values of one of the program's reports on to the control plane.
    Report {
        report: u32,
    },
    /// `varbits` holds the length of the header's variable field, if it has one.
    Extract {
        header: u16,
        varbits: Slot,
    },
    Lookahead {
        to: Slot,
        offset: u32,
        width: u8,
    },
    Advance {
        bits: Slot,
    },
    /// Ends parsing with the error in the slot. In any other block it drops the packet.
    Reject {
        error: Slot,
    },
    Halt,
}

/// What a hash or a checksum is taken over.
#[derive(Debug)]
pub(crate) struct Calculation {
    pub algorithm: Algorithm,
    /// Each field with its header's validity: fields of invalid headers are left out.
    pub fields: Vec<(Slot, Field)>,
    pub with_payload: bool,
    /// Its first bytes, as far as the interpreter can take them from the frame, and how many fields those are.
    pub images: Vec<Image>,
    pub in_images: usize,
}

/// The numbers that the program gave to the errors that the parser raises by itself.
#[derive(Debug)]
pub(crate) struct ParserErrors {
    /// `NoError`, which old compilers numbered 1.
    pub none: u32,
    pub packet_too_short: u32,
    pub header_too_short: u32,
    pub invalid_argument: u32,
    pub timeout: u32,
}

/// Where each of v1model's blocks starts.
#[derive(Debug)]
pub(crate) struct Blocks {
    pub parser: Address,
    pub verify_checksums: Address,
    pub ingress: Address,
    pub egress: Address,
    pub update_checksums: Address,
}

#[derive(Debug)]
pub(crate) struct Program {
    pub code: Vec<Op>,
    pub blocks: Blocks,
    /// What the slots start as. Only constants are not zero.
    pub slots: Vec<u128>,
    /// The slots below this one belong to a packet, and go through the queue with it.
    pub packet_slots: usize,
    /// Where `Apply` leaves whether it hit. The action's parameters follow it.
    pub hit: Slot,
    pub headers: Vec<Header>,
    pub deparse_order: Vec<u16>,
    pub standard: Standard,
    pub errors: ParserErrors,
    pub calculations: Vec<Calculation>,
    pub tables: Vec<Arc<Table>>,
    pub counters: Vec<Array>,
    pub meters: Vec<Array>,
    pub registers: Vec<Array>,
    /// The slots that each field list keeps. The first list is empty.
    pub field_lists: Vec<Vec<Slot>>,
    pub reports: Vec<Report>,
    /// A value set is a table wherever the parser selects by it. These are their indexes, each with the set's name.
    pub value_sets: Vec<(String, usize)>,
}

/// Counters, meters or registers. Direct ones have a cell for each entry that their table can hold.
#[derive(Debug)]
pub(crate) struct Array {
    pub name: String,
    pub size: usize,
    /// Whether a meter counts packets, and not bytes.
    pub counts_packets: bool,
    /// How many bits a register's cell has.
    pub width: u32,
}

impl Program {
    /// The index of the header that a field's slot belongs to.
    pub(crate) fn header_of(&self, slot: Slot) -> usize {
        self.headers.partition_point(|header| header.contents.end <= usize::from(slot))
    }

    /// Lowers BMv2 JSON, and refuses by name whatever the switch could not run faithfully.
    pub(crate) fn load(json: &[u8]) -> Result<Self, LoadError> {
        let mut root = serde_json::from_slice(json)?;
        upgrade::upgrade(&mut root);
        expand::expand(&mut root)?;
        let mut program = lower::lower(&root)?;
        straighten::straighten(&mut program);
        in_place::leave_in_place(&mut program);
        Ok(program)
    }
}
