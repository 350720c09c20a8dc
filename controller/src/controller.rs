//! One switch's controller: its program and its standing settings.

use homafab_base::{ByteSize, Level, Port};
use homafab_p4runtime::proto::v1::{Update, update};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Schema, Target};

use crate::program::compatible_schema;
use crate::reconcile::read_group;
use crate::{Change, Error, Program, histogram};

/// The group that the `macs` table floods to by default.
pub(crate) const FLOOD_GROUP: u32 = 1;
/// The width of the `depth` key.
pub(crate) const DEPTH_BITS: u32 = 19;
/// The stairs that stand for a ramp of marks.
const RAMP_STEPS: u128 = 16;

/// What a switch counts queue depth in. Nothing else tells the targets apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DepthUnit {
    /// Packets, taken to be full ones, as in BMv2. Time is in microseconds.
    Packets,
    /// Cells of 80 bytes, as in Tofino. Time is in nanoseconds.
    Cells,
}

impl DepthUnit {
    /// The bytes in one unit, and the ticks in a second.
    pub(crate) fn scales(self) -> (u64, u64) {
        if self == Self::Packets { (1_500, 1_000_000) } else { (80, 1_000_000_000) }
    }
}

/// The settings that do not follow from message sizes or from the topology.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How many levels are in use. Class selector n of other traffic gets level n, up to the top one.
    pub priorities: u8,
    /// The queue depth from which ECN-capable packets are marked.
    pub ecn_threshold: ByteSize,
    /// A smaller depth from which they are marked by chance, and the chance that this rises to at the threshold.
    pub ecn_ramp: Option<(ByteSize, f64)>,
    /// What the switch counts depth in.
    pub depth_unit: DepthUnit,
    /// Whether Homa's packets take any shortest path, or keep to one as other flows do.
    pub spray: bool,
}

impl Default for Settings {
    /// Eight levels, marking from 20 packets as DCTCP does at 1 Gbit/s, and spraying.
    fn default() -> Self {
        Self {
            priorities: 8,
            ecn_threshold: ByteSize(30_000),
            ecn_ramp: None,
            depth_unit: DepthUnit::Packets,
            spray: true,
        }
    }
}

impl Settings {
    fn ecn_entries(&self) -> Vec<Entry> {
        let depth = |size: ByteSize| u128::from(size.0.div_ceil(self.depth_unit.scales().0)).clamp(1, mask(DEPTH_BITS));
        let entry = |low, high, action| {
            Entry::new("ecn_thresholds", [("depth", Match::Range(low, high))], action).with_priority(1)
        };
        let top = depth(self.ecn_threshold);
        let mut entries = vec![entry(top, mask(DEPTH_BITS), Action::new("congested", []))];
        if let Some((start, most)) = self.ecn_ramp {
            let edge = |step| top - top.saturating_sub(depth(start)) * (RAMP_STEPS - step) / RAMP_STEPS;
            entries.extend((0..RAMP_STEPS).filter(|step| edge(*step) < edge(step + 1)).map(|step| {
                let chance = (most * (step as f64 + 0.5) / RAMP_STEPS as f64 * 65_536.0) as u16;
                entry(edge(step), edge(step + 1) - 1, Action::new("congested_by_chance", [("chance", chance.into())]))
            }));
        }
        entries
    }
}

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

    /// Sets the DSCP table, the ECN threshold, spraying and the histogram's buckets.
    pub fn configure(&mut self, settings: &Settings) -> Result<Vec<Change>, Error> {
        let top = Level::top_of(settings.priorities);
        let class_selectors = Level::all().skip(1).map(|class| {
            let action = Action::new("set_level", [("level", class.min(top).get().into())]);
            Entry::new("dscp_levels", [("dscp", Match::Exact((class.tos() >> 2).into()))], action)
        });
        let wanted: Vec<_> = class_selectors.chain(settings.ecn_entries()).chain(histogram::bucket_entries()).collect();
        self.converge(|this| {
            let spraying = Action::new("set_spraying", [("enabled", settings.spray.into())]);
            let mut changes = Vec::from_iter(this.default_change("spraying", spraying)?);
            for table in ["dscp_levels", "ecn_thresholds", "size_buckets"] {
                changes.extend(this.table_changes(table, &wanted)?);
            }
            Ok(changes)
        })
    }

    /// Whether the switch has a flood group, which is written after its settings.
    pub fn is_set_up(&mut self) -> Result<bool, Error> {
        Ok(read_group(&mut self.target, FLOOD_GROUP)?.is_some())
    }

    /// Makes a lone switch usable with no topology: it floods every frame that it has no route for.
    pub fn flood_to(&mut self, ports: impl IntoIterator<Item = Port>) -> Result<Vec<Change>, Error> {
        let replicas = ports.into_iter().map(|port| (port.0.into(), 0)).collect();
        let group = MulticastGroup { id: FLOOD_GROUP, replicas };
        self.converge(|this| Ok(this.group_change(group.clone())?.into_iter().collect()))
    }
}
