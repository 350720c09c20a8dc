//! The settings of the patterns that have one receiver.

use std::ops::Range;

use homafab_base::settings::{SettingError, within};
use homafab_topology::HostId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::site::Site;
use crate::traffic::Draw;

/// One receiver, and the hosts that send to it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Senders {
    /// The receiver. The default is the first of the entry's hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<HostId>,
    /// The one sender, in place of `fan_in`.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<HostId>,
    /// How many hosts send: those just before `to`, counting round. The default is all the others.
    fan_in: Option<u32>,
}

/// The same, checked.
#[derive(Clone, Debug)]
pub(super) struct Fan {
    pub receiver: HostId,
    /// How far on from the receiver the senders are, counting round the hosts.
    offsets: Range<u32>,
    hosts: u32,
}

impl Senders {
    pub(super) fn complete(&mut self, site: &Site) -> Result<Fan, SettingError> {
        // Placed hosts may change with the seed, and the settings of two seeds must be equal for their mean to be taken.
        if site.assigned().is_none() {
            self.to.get_or_insert(HostId(0));
        }
        let receiver = self.to.map_or(Ok(HostId(0)), |to| site.rank_of("to", to))?;
        let (from, hosts) = (self.from.map(|from| site.rank_of("from", from)).transpose()?, site.hosts());
        let usual = if self.from.is_some() { 1 } else { hosts - 1 };
        let fan_in = within("fan_in", *self.fan_in.get_or_insert(usual), 1..=hosts - 1)?;
        let first = match from {
            Some(from) if from == receiver || fan_in > 1 => {
                let rule = "it is the one host that sends to `to`, so it needs a different `to`, and no `fan_in`";
                return Err(SettingError::at("from", rule));
            }
            Some(from) => (from.0 + hosts - receiver.0) % hosts,
            None => hosts - fan_in,
        };
        Ok(Fan { receiver, offsets: first..first + fan_in, hosts })
    }
}

impl Fan {
    fn at(&self, offset: u32) -> HostId {
        HostId((self.receiver.0 + offset) % self.hosts)
    }

    pub(super) fn width(&self) -> u32 {
        self.offsets.len() as u32
    }

    /// In the order of their ids.
    pub(super) fn senders(&self) -> Vec<HostId> {
        let mut senders: Vec<_> = self.offsets.clone().map(|offset| self.at(offset)).collect();
        senders.sort();
        senders
    }

    pub(super) fn random_pair(&self, draw: &mut Draw) -> [HostId; 2] {
        [self.at(draw.below(self.offsets.clone())), self.receiver]
    }
}
