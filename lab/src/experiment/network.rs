//! The `topology` key.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use homafab_base::frame::MAX_MTU;
use homafab_base::settings::{SettingError, within};
use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use homafab_topology::{BestTimes, Builder, Cable, Hardware, Routing, Topology};
use serde_json::{Value, json};

use super::keys::{Features, TopologyKeys, side_by_side};
use crate::catalog::{Catalog, keys_of, schema_of};
use crate::fabric_file::{self, Drawing};
use crate::yaml::{self, InputError, Node, Problem};

const BUFFERS: RangeInclusive<ByteSize> = ByteSize(4 << 10)..=ByteSize(1 << 30);
const DELAYS: RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_millis(100));
const MTUS: RangeInclusive<ByteSize> = ByteSize(576)..=ByteSize(MAX_MTU as u64);
const USUAL_MTU: u32 = 1_500;
const SHARED_BUFFERS: RangeInclusive<ByteSize> = ByteSize(16 << 10)..=ByteSize(16 << 30);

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
    pub is_stock: bool,
    link: BitRate,
    /// What `kind: file` has read.
    pub drawing: Option<Arc<Drawing>>,
    /// Computed when the first run needs it.
    routing: Arc<OnceLock<Arc<Routing>>>,
}

impl TopologyKeys {
    fn hardware(&mut self) -> Result<Hardware, SettingError> {
        let link = within("link", *self.link.get_or_insert(BitRate::from_mbps(100)), Cable::RATES)?;
        let mut hardware = Hardware::new(link);
        if self.shared_buffer.is_none() {
            hardware.buffer = within("buffer", *self.buffer.get_or_insert(hardware.buffer), BUFFERS)?;
        }
        hardware.switch_delay = within("delay", *self.delay.get_or_insert(Span(hardware.switch_delay)), DELAYS)?.0;
        hardware.host_delay =
            within("host_delay", *self.host_delay.get_or_insert(Span(hardware.host_delay)), DELAYS)?.0;
        hardware.cable.delay = within("link_delay", self.link_delay.unwrap_or_default(), DELAYS)?.0;
        Ok(hardware)
    }

    /// Shares the buffers if the file asks for that, and checks what depends on their size. Returns the MTU.
    fn fit_buffers(&mut self, graph: &mut Topology) -> Result<u32, SettingError> {
        let mtu = within("mtu", self.mtu.unwrap_or(ByteSize(USUAL_MTU.into())), MTUS)?;
        let (key, share) = match (self.shared_buffer, self.buffer, self.alpha) {
            (Some(_), Some(_), _) => return Err(SettingError::at("buffer", "give it or `shared_buffer`, not both")),
            (Some(size), None, _) => {
                let alpha = within("alpha", *self.alpha.get_or_insert(1.0), 1.0 / 128.0..=128.0)?;
                graph.share_buffers(within("shared_buffer", size, SHARED_BUFFERS)?, alpha);
                ("shared_buffer", " for each port")
            }
            (None, _, Some(_)) => return Err(SettingError::at("alpha", "it goes with `shared_buffer`")),
            (None, _, None) => ("buffer", ""),
        };
        let buffer = graph.hardware().buffer;
        if buffer.0 < 2 * mtu.0 {
            return Err(SettingError::at(key, format!("it must hold two packets of the MTU, {mtu}{share}")));
        }
        let usual = homafab_proto::lab::usual_ecn_threshold(graph.usual_rate()).min(ByteSize(buffer.0 / 2));
        let most = self.shared_buffer.unwrap_or(buffer);
        within("ecn_threshold", *self.ecn_threshold.get_or_insert(usual), ByteSize(1)..=most)?;
        Ok(mtu.0 as u32)
    }
}

impl Network {
    /// Reads the `topology` of any file that has one.
    pub(crate) fn read(catalog: &Catalog, path: &Path) -> Result<Self, InputError> {
        let text = yaml::read(path)?;
        let resolve = |root: Node| Self::resolve(catalog, root.require("topology")?, path);
        Node::parse(&text).and_then(resolve).map_err(|problem| problem.locate(&text, path))
    }

    /// `experiment` is the file that has it, to which the paths in it are relative.
    pub(super) fn resolve(catalog: &Catalog, given: &Node, experiment: &Path) -> Result<Self, Problem> {
        let (name, kind) = match given.get("kind") {
            Some(kind) => catalog.topologies.named_by(kind, "kind of topology")?,
            // The kind that has most of the keys that are given.
            None => {
                let matches = |schema| keys_of(schema).into_iter().filter(|key| given.get(key).is_some()).count();
                let implied = catalog.topologies.0.iter().min_by_key(|(_, kind)| Reverse(matches(&kind.schema)));
                implied.ok_or_else(|| given.problem("the key `kind` is missing: add it"))?
            }
        };
        let (mut common_keys, own_keys) = (keys_of(&SCHEMA), keys_of(&kind.schema));
        // A plug-in's key keeps its meaning when the lab gains one of that name.
        common_keys.retain(|key| !own_keys.contains(key));
        given.allow_keys(&[&["kind"][..], &own_keys, &common_keys].concat())?;
        let mut keys: TopologyKeys = given.only(&common_keys)?.to()?;
        let (given_ecn_threshold, blame) = (keys.ecn_threshold, |error| given.blame_setting(error));
        let drawing = (*name == fabric_file::KIND).then(|| Drawing::of(given, experiment)).transpose()?;
        if let Some(drawing) = &drawing {
            keys.link = keys.link.or(drawing.host_rate());
            keys.delay = keys.delay.or(drawing.switch_delay.map(Span));
        }
        let mut builder = Builder::new(keys.hardware().map_err(blame)?);
        let own = (kind.build)(&given.only(&own_keys)?, &mut builder)?;
        if let Some(drawing) = &drawing {
            drawing.lay_out(&mut builder, keys.link_delay.is_some()).map_err(blame)?;
        }
        let mut graph = builder.build().map_err(blame)?;
        let mtu = keys.fit_buffers(&mut graph).map_err(blame)?;
        if graph.hosts().len() < 2 {
            return Err(given.problem("a fabric needs at least 2 hosts"));
        }
        if graph.hosts().iter().map(|host| host.nics.len()).sum::<usize>() > Topology::MAX_NICS {
            return Err(
                given.problem(format!("a fabric has at most {} hosts, counting each NIC as one", Topology::MAX_NICS))
            );
        }
        Ok(Self {
            best_times: Arc::new(BestTimes::of(&graph).map_err(blame)?),
            link: graph.usual_rate(),
            graph: Arc::new(graph),
            given_ecn_threshold,
            mtu,
            is_stock: keys.switches == Some(Features::Stock),
            drawing: drawing.map(Arc::new),
            routing: Arc::default(),
            is_mtu_given: keys.mtu.is_some(),
            ecn_threshold: keys.ecn_threshold.unwrap_or_default(),
            filled: side_by_side([json!({ "kind": name }), own, json!(keys)]),
        })
    }

    pub(crate) fn hosts(&self) -> u32 {
        self.graph.hosts().len() as u32
    }

    /// The rate of a host's link, or of all its links together if it has one into each of several planes.
    pub(crate) fn link(&self) -> BitRate {
        self.link
    }

    pub(crate) fn routing(&self) -> Arc<Routing> {
        Arc::clone(self.routing.get_or_init(|| Arc::new(Routing::of(&self.graph))))
    }

    /// Tells apart files of one name that hold different fabrics.
    pub(crate) fn checksum(&self) -> Option<u32> {
        self.drawing.as_ref().map(|drawing| crc32fast::hash(drawing.to_json().to_string().as_bytes()))
    }
}
