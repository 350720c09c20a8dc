//! The `topology.json` of p4lang/tutorials.

use std::collections::{BTreeMap, BTreeSet};

use homafab_base::Port;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::fabric::explore;
use crate::{Attachment, Fabric, Host};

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

impl Fabric {
    /// Reads the format of p4lang/tutorials. The error names what is wrong.
    pub fn from_tutorials(json: &str) -> Result<Self, String> {
        let file: File =
            serde_json::from_str(json.trim_start_matches('\u{FEFF}')).map_err(|error| error.to_string())?;
        let mut fabric = Self { switches: file.switches.into_keys().collect(), ..Self::default() };
        fabric.switches.sort_by_key(|name| natural(name));
        let mut used = BTreeSet::new();
        for link in &file.links {
            let [Value::String(a), Value::String(b), ..] = link.as_slice() else {
                return Err(format!("the link {} does not start with its two ends", Value::from(link.clone())));
            };
            let mut port = |end: &str| match fabric.port_named(end) {
                Some(at) if used.insert(at) => Ok(at),
                Some(_) => Err(format!("{end} is in two links")),
                None => Err(format!("{end} is not a switch's port, written as s1-p1 with a port up to 510")),
            };
            let (name, far) = if file.hosts.contains_key(b) { (b, a) } else { (a, b) };
            let Some(HostEntry { ip, mac }) = file.hosts.get(name) else {
                let trunk = [port(a)?, port(b)?];
                fabric.trunks.push(trunk);
                continue;
            };
            let at = port(far)?;
            let address = ip
                .split('/')
                .next()
                .and_then(|ip| ip.trim().parse().ok())
                .ok_or(format!("{name} has the bad address {ip:?}"))?;
            let mac = mac.trim().parse().map_err(|_| format!("{name} has the bad MAC address {mac:?}"))?;
            if let Some(twin) = fabric.hosts.iter().find(|other| other.address == address || other.mac == mac) {
                return Err(format!("{name} has the address of {}, or is in two links", twin.name));
            }
            fabric.hosts.push(Host { name: name.clone(), address, mac, at });
        }
        if let Some(name) = file.hosts.keys().find(|name| fabric.hosts.iter().all(|host| host.name != **name)) {
            return Err(format!("{name} is in no link"));
        }
        let [first, ..] = fabric.switches.as_slice() else { return Err("there is no switch".into()) };
        match explore(&fabric.neighbours(), 0).iter().position(Option::is_none) {
            Some(lone) => Err(format!("no links lead from {first} to {}", fabric.switches[lone])),
            None => Ok(fabric),
        }
    }

    fn port_named(&self, end: &str) -> Option<Attachment> {
        let (switch, port) = end.rsplit_once("-p")?;
        let port = port.parse().ok().map(Port).filter(|port| *port <= Port::MAX)?;
        Some(Attachment { switch: self.switches.iter().position(|name| name == switch)?, port })
    }
}
