//! A switch's standing settings: DSCP levels, ECN marking, spraying and flooding.

use homafab_base::{ByteSize, Level, Port};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Entry, Match, MulticastGroup, Target};

use crate::controller::{FLOOD_GROUP, read_group};
use crate::{Change, Controller, Error, histogram};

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

impl<T: Target> Controller<T> {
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
