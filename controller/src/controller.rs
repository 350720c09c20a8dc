//! One switch's controller, and how it takes up a switch and installs the program.

use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::packet_replication_engine_entry::Type as Replication;
use homafab_p4runtime::proto::v1::{Update, update};
use homafab_p4runtime::{MulticastGroup, Schema, Target};

use crate::program::compatible_schema;
use crate::{Error, Program};

/// The group that the `macs` table floods to by default.
pub(crate) const FLOOD_GROUP: u32 = 1;

/// Controls one switch that runs Homa Fabric's P4 program, or one with the same tables.
///
/// Each method that changes the switch is idempotent, reads back what it wrote, and returns the
/// changes that it made.
pub struct Controller<T> {
    pub(crate) target: T,
    pub(crate) schema: Schema,
    pub(crate) dry_run: bool,
    installed_program: bool,
}

pub(crate) fn read_group(target: &mut impl Target, id: u32) -> Result<Option<MulticastGroup>, Error> {
    // Reading them all works on every server, where reading one that is absent may be an error.
    for found in target.read(vec![MulticastGroup { id: 0, replicas: [].into() }.encode()])? {
        if let Some(Entity::PacketReplicationEngineEntry(entry)) = found.entity
            && let Some(Replication::MulticastGroupEntry(group)) = entry.r#type
            && group.multicast_group_id == id
        {
            return Ok(Some(MulticastGroup::decode(id, &group.replicas)?));
        }
    }
    Ok(None)
}

/// BMv2 keeps a group's replicas under a new program, though P4Runtime no longer shows them. They
/// would double every flood, so the flood group goes first.
fn replace_program(target: &mut impl Target, program: &Program) -> Result<(), Error> {
    let group = if target.pipeline()?.is_some() { read_group(target, FLOOD_GROUP)? } else { None };
    let Some(group) = group else { return Ok(target.set_pipeline(program.pipeline())?) };
    let batch = |kind: update::Type| vec![Update { r#type: kind.into(), entity: Some(group.encode()) }];
    target.write(batch(update::Type::Delete))?;
    Ok(target.set_pipeline(program.pipeline()).inspect_err(|_| drop(target.write(batch(update::Type::Insert))))?)
}

impl<T: Target> Controller<T> {
    /// Takes up a switch that has its program already.
    pub fn attach(mut target: T) -> Result<Self, Error> {
        let schema = compatible_schema(&target.pipeline()?.ok_or(Error::NoProgram)?)?;
        Ok(Self { target, schema, dry_run: false, installed_program: false })
    }

    /// Takes up a switch, and installs our program if it has none.
    ///
    /// With `force`, any program but this very one is replaced, which wipes its tables.
    pub fn install(target: T, force: bool) -> Result<Self, Error> {
        Self::install_program(target, &Program::default(), force)
    }

    /// The same with a program of one's own.
    pub fn install_program(mut target: T, program: &Program, force: bool) -> Result<Self, Error> {
        let installed_program = Self::needs_program(&mut target, program, force)?;
        if installed_program {
            replace_program(&mut target, program)?;
        }
        Ok(Self { installed_program, ..Self::attach(target)? })
    }

    /// Whether [`install`](Self::install) would load the program. It fails where that would.
    pub fn needs_program(target: &mut T, program: &Program, force: bool) -> Result<bool, Error> {
        match target.pipeline()? {
            Some(theirs) if !force || theirs.cookie == program.pipeline().cookie => {
                compatible_schema(&theirs).map(|_| false)
            }
            _ => Ok(true),
        }
    }

    /// From now on, only returns the changes that it would make.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Whether [`install`](Self::install) had to load the program.
    pub fn installed_program(&self) -> bool {
        self.installed_program
    }

    /// The switch.
    pub fn target(&mut self) -> &mut T {
        &mut self.target
    }
}
