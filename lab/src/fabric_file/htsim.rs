//! htsim's `.topo`: a folded Clos of two or three tiers, as lines of a key and a number.
//!
//! ```text
//! Nodes 128
//! Tiers 2
//! Podsize 128
//! Tier 0                     the switches that hosts are on
//! Downlink_speed_Gbps 100
//! Radix_Down 16
//! ...
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_topology::{Builder, Cable, Clos, Downlinks, Hardware, Topology};

use super::drawing::{Drawing, MAX_SWITCHES};
use crate::yaml::choose;

const HEADER_KEYS: usize = 3;
/// Each key, with the least and the most that it may be. The first three belong to no tier.
const KEYS: [(&str, u64, u64); 13] = [
    ("Nodes", 2, Topology::MAX_NICS as u64),
    ("Tiers", 2, 3),
    ("Podsize", 1, Topology::MAX_NICS as u64),
    ("Tier", 0, 2),
    ("Downlink_speed_Gbps", 1, 51_200),
    ("Radix_Down", 1, 510),
    ("Radix_Up", 0, 510),
    ("Downlink_Latency_ns", 0, 10_000_000),
    ("Switch_Latency_ns", 0, 10_000_000),
    ("Bundle", 1, 510),
    // The radixes say as much.
    ("Oversubscribed", 0, u64::MAX),
    // The experiment gives the buffers.
    ("Queue_Up", 0, u64::MAX),
    ("Queue_Down", 0, u64::MAX),
];

/// The numbers, by tier and key.
struct Values(BTreeMap<(Option<u64>, &'static str), u64>);

impl Values {
    fn parse(text: &str) -> Result<Self, String> {
        let (mut values, mut tier) = (BTreeMap::new(), None);
        for (number, line) in (1..).zip(text.lines()) {
            let at = |cause: String| format!("line {number}: {cause}");
            let (key, value) = match line.split('#').next().unwrap_or(line).split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [key, value] => (key, value),
                _ => return Err(at("write a key and a number, as in `Nodes 128`, or start a comment with #".into())),
            };
            let index = choose(key, "key", &KEYS.map(|(key, ..)| key)).map_err(|problem| at(problem.to_string()))?;
            let (key, least, most) = KEYS[index];
            let value = value.parse().ok().filter(|value| (least..=most).contains(value));
            let value = value.ok_or_else(|| at(format!("`{key}` must be a whole number from {least} to {most}")))?;
            if key == "Tier" {
                tier = Some(value);
            } else if index >= HEADER_KEYS && tier.is_none() {
                return Err(at(format!("`{key}` must follow a line such as `Tier 0`")));
            }
            if values.insert((tier.filter(|_| index >= HEADER_KEYS), key), value).is_some() {
                return Err(at(format!("this `{key}` is given twice")));
            }
        }
        Ok(Self(values))
    }

    fn get(&self, tier: u64, key: &'static str) -> Option<u64> {
        self.0.get(&(Some(tier), key)).copied()
    }

    fn require(&self, tier: Option<u64>, key: &'static str) -> Result<u64, String> {
        let place = tier.map_or("the file".into(), |tier| format!("tier {tier}"));
        self.0.get(&(tier, key)).copied().ok_or_else(|| format!("{place} has no `{key}`"))
    }
}

fn divide(whole: u64, part: u64, what: &str) -> Result<u64, String> {
    let quotient = whole.checked_div(part).filter(|quotient| *quotient > 0 && quotient * part == whole);
    quotient.ok_or_else(|| format!("the number of {what} would be {whole} / {part}, and must be whole and above 0"))
}

/// The least latency of any tier's switches, and each tier's downlinks.
///
/// All our switches have one delay. What a tier has beyond it goes on its cables, half on each, since a packet crosses two.
fn downlinks(values: &Values, tiers: u64) -> Result<(Duration, Vec<Downlinks>), String> {
    let latency = |tier| values.get(tier, "Switch_Latency_ns").unwrap_or(0);
    let least = (0..tiers).map(latency).min().unwrap_or(0);
    let of = |tier: u64| {
        let extra: u64 = (tier.saturating_sub(1)..=tier).map(|tier| latency(tier) - least).sum();
        let delay = Duration::from_nanos(values.require(Some(tier), "Downlink_Latency_ns")? + extra / 2);
        let rate = BitRate::from_mbps(1_000 * values.require(Some(tier), "Downlink_speed_Gbps")?);
        Ok(Downlinks { cable: Cable::new(rate, delay), bundle: values.get(tier, "Bundle").unwrap_or(1) })
    };
    Ok((Duration::from_nanos(least), (0..tiers).map(of).collect::<Result<_, String>>()?))
}

pub(super) fn read(text: &str) -> Result<Drawing, String> {
    let values = Values::parse(text)?;
    let (nodes, tiers) = (values.require(None, "Nodes")?, values.require(None, "Tiers")?);
    let (switch_delay, links) = downlinks(&values, tiers)?;
    if links[0].bundle != 1 || values.get(tiers, "Tier").is_some() {
        return Err(format!("there must be no `Bundle` of links to a host, and no tier above {}", tiers - 1));
    }
    let radix = |tier, key| values.require(Some(tier), key);
    let pod_size = if tiers == 2 { nodes } else { values.require(None, "Podsize")? };
    let mut clos = Clos {
        pods: divide(nodes, pod_size, "pods")?,
        edges_per_pod: divide(pod_size, radix(0, "Radix_Down")?, "tier-0 switches in a pod")?,
        hosts_per_edge: radix(0, "Radix_Down")?,
        aggs_per_pod: divide(radix(0, "Radix_Up")?, links[1].bundle, "tier-1 switches in a pod")?,
        cores_per_agg: 0,
        to_hosts: links[0].cable,
        to_edges: links[1],
        to_aggs: links[links.len() - 1],
    };
    if tiers == 3 {
        clos.cores_per_agg = divide(radix(1, "Radix_Up")?, links[2].bundle, "tier-2 switches above a tier-1 switch")?;
    }
    for (tier, below) in (1..tiers).zip([clos.edges_per_pod, clos.pods]) {
        let (given, needed) = (radix(tier, "Radix_Down")?, below * links[tier as usize].bundle);
        if given != needed {
            return Err(format!("tier {tier} has a `Radix_Down` of {given}, and the switches below it need {needed}"));
        }
    }
    let switches = clos.pods * (clos.edges_per_pod + clos.aggs_per_pod) + clos.aggs_per_pod * clos.cores_per_agg;
    if switches > MAX_SWITCHES as u64 {
        return Err(format!("this is {switches} switches, and the limit is {MAX_SWITCHES}"));
    }
    let mut hardware = Hardware::new(clos.to_hosts.rate);
    hardware.switch_delay = switch_delay;
    let mut builder = Builder::new(hardware);
    clos.lay_out(&mut builder);
    Ok(Drawing::from_topology(&builder.build().map_err(|error| error.message)?))
}
