//! Where a traffic entry runs: its `hosts` and their `placement`.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::settings::SettingError;
use homafab_topology::HostId;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::servers::Servers;

/// The entries use the random streams from 0 up. Placement uses this one, which none reaches.
const PLACEMENT_STREAM: u64 = u64::MAX;

/// Some hosts, as a file gives them: `h1-h8`, `[h1-h8, h17]`, or a count such as `8`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[non_exhaustive]
pub enum HostSet {
    /// That many, which a [`Placement`] picks.
    Count(u32),
    /// The first and the last host of each range.
    Ranges(Vec<[HostId; 2]>),
}

impl TryFrom<Vec<String>> for HostSet {
    type Error = String;

    fn try_from(items: Vec<String>) -> Result<Self, String> {
        if let [only] = &items[..]
            && let Ok(count) = only.trim().parse()
        {
            return Ok(Self::Count(count));
        }
        let range = |text: &str| {
            let (first, last) = text.split_once(['-', '\u{2013}']).unwrap_or((text, text));
            let ends = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
            let rule = "give a rising range such as h1-h8, a list of ranges, or a count";
            ends.map(<[HostId; 2]>::from).ok_or_else(|| format!("{rule}, not {:?}", text.trim()))
        };
        items.iter().flat_map(|item| item.split(',')).map(range).collect::<Result<_, _>>().map(Self::Ranges)
    }
}

impl From<HostSet> for Vec<String> {
    fn from(set: HostSet) -> Self {
        let text =
            |[first, last]: [HostId; 2]| if first == last { first.to_string() } else { format!("{first}-{last}") };
        match set {
            HostSet::Count(count) => vec![count.to_string()],
            HostSet::Ranges(ranges) => ranges.into_iter().map(text).collect(),
        }
    }
}

impl JsonSchema for HostSet {
    fn schema_name() -> Cow<'static, str> {
        "Hosts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer", "array"], "items": { "type": "string" } })
    }
}

/// How a count of hosts is picked from those that no earlier entry has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Placement {
    /// The first of them.
    #[default]
    Packed,
    /// Evenly spaced over them.
    Spread,
    /// Any of them, in any order, by the seed.
    Random,
}

/// What a pattern is built for. One site serves all the entries of an experiment in turn, and remembers their hosts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// How the entry's counts of hosts are picked.
    pub placement: Placement,
    /// Whether the entry has `rounds`.
    pub has_rounds: bool,
    /// Whether a count of hosts has been picked for the entry, so that `placement` had a say.
    pub has_picked: bool,
    /// The experiment's `duration`, if its file gives one.
    pub duration: Option<Duration>,
    /// The entry's hosts, unless it has them all.
    own: Option<Arc<[HostId]>>,
    all: u32,
    servers: Servers,
    taken: BTreeSet<HostId>,
    rng: ChaCha8Rng,
}

impl Site {
    /// A network of that many hosts.
    pub fn new(hosts: u32, servers: Servers, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(PLACEMENT_STREAM);
        let (placement, taken) = (Placement::default(), BTreeSet::new());
        Self {
            placement,
            has_rounds: false,
            has_picked: false,
            duration: None,
            own: None,
            all: hosts,
            servers,
            taken,
            rng,
        }
    }

    /// The same, with no NVLink and seed 1.
    pub fn flat(hosts: u32) -> Self {
        Self::new(hosts, Servers::default(), 1)
    }

    /// The hosts that a key stands for. A count never gets a host that an earlier call has returned.
    pub fn take(&mut self, key: &'static str, set: &HostSet) -> Result<Vec<HostId>, SettingError> {
        let hosts = match set {
            HostSet::Count(count) => self.pick(*count as usize),
            HostSet::Ranges(ranges) => self.expand(ranges),
        };
        let hosts = hosts.map_err(|message| SettingError::at(key, message))?;
        if hosts.is_empty() {
            return Err(SettingError::at(key, "it has no host: name at least one"));
        }
        self.taken.extend(&hosts);
        Ok(hosts)
    }

    fn pick(&mut self, count: usize) -> Result<Vec<HostId>, String> {
        self.has_picked = true;
        let mut free: Vec<_> = (0..self.all).map(HostId).filter(|host| !self.taken.contains(host)).collect();
        if count > free.len() {
            let fix = "ask for fewer, or share hosts by naming them, as in h1-h8";
            return Err(format!("{count} hosts are asked for, and {} are free: {fix}", free.len()));
        }
        if self.placement == Placement::Random {
            free.shuffle(&mut self.rng);
        }
        let reach = if self.placement == Placement::Spread { free.len() } else { count };
        Ok((0..count).map(|index| free[index * reach / count]).collect())
    }

    fn expand(&self, ranges: &[[HostId; 2]]) -> Result<Vec<HostId>, String> {
        let (mut hosts, mut seen) = (Vec::new(), BTreeSet::new());
        for [first, last] in ranges {
            if last.0 >= self.all {
                return Err(format!("there is no host {last}: the hosts are h1 to h{}", self.all));
            }
            for host in (first.0..=last.0).map(HostId) {
                if !seen.insert(host) {
                    return Err(format!("{host} is listed twice"));
                }
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    /// Gives the entry these hosts, which its pattern knows as 0, 1, 2 and so on. `None` gives it all.
    pub fn assign(&mut self, hosts: Option<Vec<HostId>>) {
        self.own = hosts.map(Arc::from);
    }

    /// The entry's hosts, unless it has them all.
    pub fn assigned(&self) -> Option<Arc<[HostId]>> {
        self.own.clone()
    }

    /// How many hosts the entry has.
    pub fn hosts(&self) -> u32 {
        self.own.as_ref().map_or(self.all, |own| own.len() as u32)
    }

    /// Random numbers that follow from the seed, and that no other entry gets.
    #[doc(hidden)]
    pub fn fork_rng(&mut self) -> impl rand::Rng + use<> {
        ChaCha8Rng::from_rng(&mut self.rng)
    }

    /// Which of the network's hosts share a server.
    pub fn servers(&self) -> &Servers {
        &self.servers
    }

    /// For each of the entry's hosts, the number of its server, if it has one.
    pub fn server_numbers(&self) -> Arc<[Option<u32>]> {
        let host = |rank: u32| self.own.as_ref().map_or(HostId(rank), |own| own[rank as usize]);
        (0..self.hosts()).map(|rank| Some(self.servers.server(host(rank))?.number)).collect()
    }

    /// The number by which the pattern knows a host that a key names.
    pub(crate) fn rank_of(&self, key: &'static str, host: HostId) -> Result<HostId, SettingError> {
        if host.0 >= self.all {
            return Err(SettingError::at(key, format!("there is no host {host}: the hosts are h1 to h{}", self.all)));
        }
        let Some(own) = &self.own else { return Ok(host) };
        let rank = own.iter().position(|other| *other == host).map(|rank| HostId(rank as u32));
        rank.ok_or_else(|| SettingError::at(key, format!("{host} is not among this entry's `hosts`: name one that is")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(site: &mut Site, text: &str) -> Result<Vec<u32>, String> {
        let hosts = site.take("hosts", &HostSet::try_from(vec![text.to_owned()])?).map_err(|error| error.message)?;
        Ok(hosts.into_iter().map(|host| host.0 + 1).collect())
    }

    #[test]
    fn a_count_gets_hosts_that_no_earlier_entry_has() {
        let mut site = Site::flat(12);
        assert_eq!(take(&mut site, "h4, h1-h2").unwrap(), [4, 1, 2]);
        assert_eq!(take(&mut site, "1").unwrap(), [3]);
        site.placement = Placement::Spread;
        assert_eq!(take(&mut site, "4").unwrap(), [5, 7, 9, 11]);
        site.placement = Placement::Random;
        assert_eq!(BTreeSet::from_iter(take(&mut site, "4").unwrap()), [6, 8, 10, 12].into());
        assert!(take(&mut site, "2").unwrap_err().contains("0 are free"));
    }

    #[test]
    fn a_bad_range_is_named() {
        for (text, cause) in [("h3-h1", "rising"), ("h1-h13", "no host h13"), ("h1-h3,h2", "twice"), ("0", "no host")] {
            assert!(take(&mut Site::flat(12), text).unwrap_err().contains(cause), "{text}");
        }
    }
}
