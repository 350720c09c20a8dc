//! The `topology.json` of p4lang/tutorials.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use homafab_base::settings::SettingError;
use homafab_base::{BitRate, MacAddr, Port};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::builder::Builder;
use crate::graph::{Hardware, SwitchId, SwitchPort, Topology};

#[derive(Deserialize)]
struct File {
    hosts: BTreeMap<String, HostEntry>,
    switches: BTreeMap<String, IgnoredAny>,
    /// Two ends, and perhaps a delay and a rate.
    links: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
struct HostEntry {
    ip: String,
    mac: String,
}

/// Mininet's order, in which s2 comes before s10. The tutorials number ports and devices by it.
fn natural(name: &str) -> (String, u64) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.into(), name[stem.len()..].parse().unwrap_or(0))
}

impl HostEntry {
    fn addresses(&self, name: &str) -> Result<(IpAddr, MacAddr), String> {
        let Self { ip, mac } = self;
        let without_prefix = ip.split_once('/').map_or(ip.as_str(), |(address, _)| address);
        Ok((
            without_prefix.trim().parse().map_err(|_| format!("{name} has the bad address {ip:?}"))?,
            mac.trim().parse().map_err(|_| format!("{name} has the bad MAC address {mac:?}"))?,
        ))
    }
}

/// Reads an end of a link such as `s1-p2`.
fn port_named(switches: &BTreeMap<&str, SwitchId>, end: &str) -> Option<SwitchPort> {
    let (switch, port) = end.rsplit_once("-p")?;
    let port = port.parse().ok().map(Port).filter(|port| *port <= Port::MAX)?;
    Some(SwitchPort { switch: *switches.get(switch)?, port })
}

fn lay_out(file: &File, builder: &mut Builder) -> Result<(), String> {
    let mut names: Vec<_> = file.switches.keys().map(String::as_str).collect();
    names.sort_by_key(|name| natural(name));
    let switches: BTreeMap<_, _> = names.into_iter().map(|name| (name, builder.add_switch(name))).collect();
    let mut used = BTreeSet::new();
    let mut claim_port = |end: &str| match port_named(&switches, end) {
        Some(at) if used.insert(at) => Ok(at),
        Some(_) => Err(format!("{end} is in two links")),
        None => Err(format!("{end} is not a switch's port, written as s1-p1 with a port up to 510")),
    };
    let (mut by_address, mut by_mac) = (BTreeMap::new(), BTreeMap::new());
    for link in &file.links {
        let [Value::String(a), Value::String(b), ..] = link.as_slice() else {
            return Err(format!("the link {} does not start with its two ends", Value::from(link.clone())));
        };
        let (name, far) = if file.hosts.contains_key(b) { (b, a) } else { (a, b) };
        let Some(entry) = file.hosts.get(name) else {
            builder.join_at([claim_port(a)?, claim_port(b)?], builder.cable());
            continue;
        };
        let at = claim_port(far)?;
        let (address, mac) = entry.addresses(name)?;
        if let Some(twin) = by_address.insert(address, name).or(by_mac.insert(mac, name)) {
            return Err(format!("{name} has the address of {twin}, or is in two links"));
        }
        let host = builder.add_host(name);
        builder.add_nic_at(host, address, mac, at, builder.cable());
    }
    let linked: BTreeSet<_> = by_address.into_values().collect();
    if let Some(name) = file.hosts.keys().find(|name| !linked.contains(name)) {
        return Err(format!("{name} is in no link"));
    }
    if switches.is_empty() {
        return Err("there is no switch".into());
    }
    Ok(())
}

/// Names the two related formats, which leave the addresses to whatever starts the network.
fn explain(json: &str, error: &serde_json::Error) -> SettingError {
    let root: Value = serde_json::from_str(json).unwrap_or_default();
    let format = match (&root["topology"], &root["hosts"]) {
        (Value::Object(_), _) => "the p4app.json of p4-utils",
        (_, Value::Array(_)) => "the tutorials' older format",
        _ => return SettingError::new(error.to_string()),
    };
    SettingError::new(format!(
        "this is {format}, which has no addresses to route to: give `hosts`, `switches` and `links` at the top, each \
         host an `ip` and a `mac`, and each link its ports, as in [\"h1\", \"s1-p1\"]"
    ))
}

impl Topology {
    /// Reads the `topology.json` of p4lang/tutorials. The error names what is wrong.
    ///
    /// It reads the cabling and the addresses. Every link is given 1 Gbit/s and no delay, whatever the file says.
    pub fn from_tutorials(json: &str) -> Result<Self, SettingError> {
        let json = json.trim_start_matches('\u{FEFF}');
        let file: File = serde_json::from_str(json).map_err(|error| explain(json, &error))?;
        let mut builder = Builder::new(Hardware::new(BitRate::from_mbps(1_000)));
        lay_out(&file, &mut builder).map_err(SettingError::new)?;
        let topology = builder.build()?;
        if let Some(lone) = topology.isolated_switch() {
            let (first, lone) = (&topology.switches[0].name, &topology.switches[lone.index()].name);
            return Err(SettingError::new(format!("no links lead from {first} to {lone}")));
        }
        Ok(topology)
    }
}
