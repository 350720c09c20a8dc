//! One switch's controller: its program and its standing settings.

use homafab_base::{ByteSize, Level, Port};
use homafab_p4runtime::proto::config::v1::P4Info;
use homafab_p4runtime::proto::v1::{ForwardingPipelineConfig, forwarding_pipeline_config::Cookie};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Schema, Target};
use prost::Message;

use crate::{Change, Error, histogram};

/// The group that the `macs` table floods to by default.
pub(crate) const FLOOD_GROUP: u32 = 1;
/// The width of the `depth` key.
const DEPTH_BITS: u32 = 19;

/// What a switch counts queue depth in. Nothing else tells the targets apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DepthUnit {
    /// Packets, taken to be full ones, as in BMv2.
    Packets,
    /// Cells of 80 bytes, as in Tofino.
    Cells,
}

/// The settings that do not follow from message sizes or from the topology.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How many levels are in use. Class selector n of other traffic gets level n, up to the top one.
    pub priorities: u8,
    /// The queue depth from which ECN-capable packets are marked.
    pub ecn_threshold: ByteSize,
    /// What the switch counts depth in.
    pub depth_unit: DepthUnit,
    /// Whether Homa's packets take any shortest path, or keep to one as other flows do.
    pub spray: bool,
}

impl Default for Settings {
    /// Eight levels, marking from 20 packets as DCTCP does at 1 Gbit/s, and spraying.
    fn default() -> Self {
        Self { priorities: 8, ecn_threshold: ByteSize(30_000), depth_unit: DepthUnit::Packets, spray: true }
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

fn our_pipeline() -> ForwardingPipelineConfig {
    // FNV-1a, which any tool can recompute to see whether a switch runs this build of the program.
    let hash = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01B3);
    ForwardingPipelineConfig {
        p4info: Some(P4Info::decode(homafab_p4src::P4INFO).expect("the embedded P4Info is p4c's")),
        p4_device_config: homafab_p4src::BMV2_JSON.into(),
        cookie: Some(Cookie { cookie: homafab_p4src::BMV2_JSON.iter().fold(0xCBF2_9CE4_8422_2325, hash) }),
    }
}

/// The schema of a pipeline, if it has every table and counter of ours.
fn compatible_schema(pipeline: &ForwardingPipelineConfig) -> Result<Schema, Error> {
    let schema = |pipeline: &ForwardingPipelineConfig| Schema::new(&pipeline.p4info.clone().unwrap_or_default());
    let (theirs, ours) = (schema(pipeline)?, schema(&our_pipeline())?);
    ours.tables().iter().try_for_each(|table| theirs.table(&table.name).map(drop))?;
    ours.counters().iter().try_for_each(|(_, name)| theirs.counter_id(name).map(drop))?;
    Ok(theirs)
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
    pub fn install(mut target: T, force: bool) -> Result<Self, Error> {
        let installed_program = Self::needs_program(&mut target, force)?;
        if installed_program {
            target.set_pipeline(our_pipeline())?;
        }
        Ok(Self { installed_program, ..Self::attach(target)? })
    }

    /// Whether [`install`](Self::install) would load the program. It fails where that would.
    pub fn needs_program(target: &mut T, force: bool) -> Result<bool, Error> {
        match target.pipeline()? {
            Some(theirs) if !force || theirs.cookie == our_pipeline().cookie => {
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
        let unit = if settings.depth_unit == DepthUnit::Packets { 1_500 } else { 80 };
        let depth = u128::from(settings.ecn_threshold.0.div_ceil(unit)).clamp(1, mask(DEPTH_BITS));
        let congested = [("depth", Match::Range(depth, mask(DEPTH_BITS)))];
        let threshold = Entry::new("ecn_thresholds", congested, Action::new("congested", [])).with_priority(1);
        let wanted: Vec<_> = class_selectors.chain([threshold]).chain(histogram::bucket_entries()).collect();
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
        Ok(self.group(FLOOD_GROUP)?.is_some())
    }

    /// Makes a lone switch usable with no topology: it floods every frame that it has no route for.
    pub fn flood_everywhere(&mut self) -> Result<Vec<Change>, Error> {
        // P4Runtime cannot list a switch's ports.
        let replicas = (0..=Port::MAX.0.into()).map(|port| (port, 0)).collect();
        let group = MulticastGroup { id: FLOOD_GROUP, replicas };
        self.converge(|this| Ok(this.group_change(group.clone())?.into_iter().collect()))
    }
}
