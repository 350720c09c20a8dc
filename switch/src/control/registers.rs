//! Registers of type `bit<W>` (P4Runtime specification, section 9.7). BMv2 serves these only over Thrift.

use homafab_p4runtime::proto::config::v1::p4_bitstring_like_type_spec::TypeSpec as Bits;
use homafab_p4runtime::proto::config::v1::p4_data_type_spec::TypeSpec;
use homafab_p4runtime::proto::config::v1::{P4BitstringLikeTypeSpec, Register};
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::p4_data::Data;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Status, value};

use super::Installed;
use super::cells::{require_modify, selected};
use super::loaded::{named, one_with_id, with_id};

impl Installed {
    /// The program's index of a register.
    fn register(&self, info: &Register) -> Result<usize, Status> {
        let name = named(&info.preamble).1;
        let width = match info.type_spec.as_ref().and_then(|spec| spec.type_spec.as_ref()) {
            Some(TypeSpec::Bitstring(P4BitstringLikeTypeSpec { type_spec: Some(Bits::Bit(bits)), .. })) => {
                bits.bitwidth
            }
            _ => -1,
        };
        let mut arrays = self.pipeline.program.registers.iter();
        arrays.position(|array| array.name == name && array.width as i32 == width).ok_or_else(|| {
            Status::unimplemented(format!("{name} is not a register of type bit<W>, with W up to {}", value::MAX_WIDTH))
        })
    }

    pub(super) fn write_register(&mut self, kind: update::Type, entry: &p4::RegisterEntry) -> Result<(), Status> {
        require_modify(kind)?;
        let info = one_with_id(&self.loaded.p4info().registers, |it| &it.preamble, entry.register_id, "register")?;
        let index = self.register(info)?;
        let array = &self.pipeline.program.registers[index];
        let Some(p4::P4Data { data: Some(Data::Bitstring(bytes)) }) = &entry.data else {
            return Err(Status::invalid_argument(format!("the data of {} must be a bitstring", array.name)));
        };
        let (cells, value) = (selected(entry.index, array.size)?, value::decode(bytes, array.width, &array.name)?);
        self.pipeline.state().set_registers(index, cells, value);
        Ok(())
    }

    /// Id 0 reads all those that can be read.
    pub(super) fn read_registers(&self, query: &p4::RegisterEntry) -> Result<Vec<Entity>, Status> {
        let mut found = Vec::new();
        for info in with_id(&self.loaded.p4info().registers, |it| &it.preamble, query.register_id, "register")? {
            let cells = match self.register(info) {
                Err(_) if query.register_id == 0 => continue,
                index => self.pipeline.read_state().registers(index?),
            };
            found.extend(selected(query.index, cells.size())?.map(|cell| {
                let data = Some(Data::Bitstring(value::encode(cells.get(cell).unwrap_or_default())));
                Entity::RegisterEntry(p4::RegisterEntry {
                    register_id: named(&info.preamble).0,
                    index: Some(p4::Index { index: cell as i64 }),
                    data: Some(p4::P4Data { data }),
                })
            }));
        }
        Ok(found)
    }
}
