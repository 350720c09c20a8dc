//! The `topology` key.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use homafab_base::frame::MAX_MTU;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use homafab_topology::{BestTimes, Builder, Cable, Hardware, Topology};
use serde_json::{Value, json};

use super::keys::{TopologyKeys, side_by_side};
use crate::catalog::{Catalog, keys_of, schema_of};
use crate::yaml::{self, InputError, Node, Problem};

const BUFFERS: RangeInclusive<ByteSize> = ByteSize(4 << 10)..=ByteSize(1 << 30);
const DELAYS: RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_millis(100));
const MTUS: RangeInclusive<ByteSize> = ByteSize(576)..=ByteSize(MAX_MTU as u64);
const USUAL_MTU: u32 = 1_500;
/// With no more than this, the prefixes of any leaf-spine fit the P4 program's 4,096 routes.
const MAX_NICS: usize = 32_768;

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(schema_of::<TopologyKeys>);

#[derive(Clone, Debug)]
pub(crate) struct Network {
    /// The file's `topology`, with every default filled in.
    pub filled: Value,
    pub graph: Arc<Topology>,
    pub best_times: Arc<BestTimes>,
    /// The file's own `ecn_threshold`.
    pub given_ecn_threshold: Option<ByteSize>,
    /// The same, or else Homa's.
    pub ecn_threshold: ByteSize,
    /// The largest IP packet.
    pub mtu: u32,
    pub is_mtu_given: bool,
}

impl TopologyKeys {
    fn hardware(&mut self) -> Result<Hardware, SettingError> {
        let link = within("link", *self.link.get_or_insert(BitRate::from_mbps(100)), Cable::RATES)?;
        let mut hardware = Hardware::new(link);
        hardware.buffer = within("buffer", *self.buffer.get_or_insert(hardware.buffer), BUFFERS)?;
        hardware.switch_delay = within("delay", *self.delay.get_or_insert(Span(hardware.switch_delay)), DELAYS)?.0;
        hardware.host_delay =
            within("host_delay", *self.host_delay.get_or_insert(Span(hardware.host_delay)), DELAYS)?.0;
        hardware.cable.delay = within("link_delay", self.link_delay.unwrap_or_default(), DELAYS)?.0;
        let usual = homafab_proto::lab::usual_ecn_threshold(link).min(ByteSize(hardware.buffer.0 / 2));
        within("ecn_threshold", *self.ecn_threshold.get_or_insert(usual), ByteSize(1)..=hardware.buffer)?;
        Ok(hardware)
    }
}

impl Network {
    /// Reads the `topology` of any file that has one.
    pub(crate) fn read(catalog: &Catalog, path: &Path) -> Result<Self, InputError> {
        let text = yaml::read(path)?;
        let resolve = |root: Node| Self::resolve(catalog, root.require("topology")?);
        Node::parse(&text).and_then(resolve).map_err(|problem| problem.locate(&text, path))
    }

    pub(super) fn resolve(catalog: &Catalog, given: &Node) -> Result<Self, Problem> {
        let (name, kind) = match given.get("kind") {
            Some(kind) => catalog.topologies.named_by(kind, "kind of topology")?,
            // The kind that has most of the keys that are given.
            None => {
                let matches = |schema| keys_of(schema).into_iter().filter(|key| given.get(key).is_some()).count();
                let implied = catalog.topologies.0.iter().min_by_key(|(_, kind)| Reverse(matches(&kind.schema)));
                implied.ok_or_else(|| given.problem("the key `kind` is missing: add it"))?
            }
        };
        let (common_keys, own_keys) = (keys_of(&SCHEMA), keys_of(&kind.schema));
        given.allow_keys(&[&["kind"][..], &own_keys, &common_keys].concat())?;
        let mut keys: TopologyKeys = given.only(&common_keys)?.to()?;
        let (given_ecn_threshold, blame) = (keys.ecn_threshold, |error| given.blame_setting(error));
        let mut builder = Builder::new(keys.hardware().map_err(blame)?);
        let mtu = within("mtu", keys.mtu.unwrap_or(ByteSize(USUAL_MTU.into())), MTUS).map_err(blame)?;
        if keys.buffer < Some(ByteSize(2 * mtu.0)) {
            return Err(blame(SettingError::at("buffer", format!("it must hold two packets of the MTU, {mtu}"))));
        }
        let own = (kind.build)(&given.only(&own_keys)?, &mut builder)?;
        let graph = builder.build().map_err(blame)?;
        if graph.hosts().len() < 2 {
            return Err(given.problem("a fabric needs at least 2 hosts"));
        }
        if graph.hosts().iter().map(|host| host.nics.len()).sum::<usize>() > MAX_NICS {
            return Err(given.problem(format!("a fabric has at most {MAX_NICS} hosts, counting each NIC as one")));
        }
        Ok(Self {
            best_times: Arc::new(BestTimes::of(&graph).map_err(blame)?),
            graph: Arc::new(graph),
            given_ecn_threshold,
            mtu: mtu.0 as u32,
            is_mtu_given: keys.mtu.is_some(),
            ecn_threshold: keys.ecn_threshold.unwrap_or_default(),
            filled: side_by_side([json!({ "kind": name }), own, json!(keys)]),
        })
    }

    pub(crate) fn hosts(&self) -> u32 {
        self.graph.hosts().len() as u32
    }

    /// The rate of a host's link.
    pub(crate) fn link(&self) -> BitRate {
        self.graph.hardware().cable.rate
    }
}
