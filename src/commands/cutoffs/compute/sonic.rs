//! `--format sonic`: the QoS tables of SONiC's CONFIG_DB that give Homa its priority levels.
//!
//! Such a switch cannot read a message's length. The hosts apply the cutoffs, and the switch serves eight queues in
//! strict priority by DSCP.

use std::collections::BTreeSet;

use homafab_base::Level;
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Outcome};
use crate::output;

/// What each map and profile is called.
const NAME: &str = "HOMA";
const MAX_PORTS: usize = 4_096;
/// 16 full packets. A lower threshold would mark any burst.
const LEAST_THRESHOLD: u32 = 24_000;

#[derive(clap::Args)]
#[group(id = "sonic")]
#[command(next_help_heading = "For --format sonic")]
pub(super) struct Args {
    /// The ports that lead to hosts, as in Ethernet0,Ethernet8. Ethernet0-124/4 is every fourth from 0 to 124
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = ports)]
    ports: Vec<Ports>,
    /// The ports that lead to other switches. These mark ECN too
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = ports)]
    uplinks: Vec<Ports>,
    /// The queue depth from which uplinks mark [default: half of --unsched-bytes, and at least 24KB]
    #[arg(long, value_name = "SIZE", value_parser = crate::commands::cutoffs::unsched_bytes)]
    ecn_threshold: Option<u32>,
}

/// The names that one word of a list stands for.
#[derive(Clone)]
struct Ports(Vec<String>);

/// `Ethernet0-124/4` as the prefix, the first number, the last and the step.
fn range(text: &str) -> Option<(&str, u32, u32, usize)> {
    let (first, rest) = text.rsplit_once('-')?;
    let (last, step) = rest.split_once('/').unwrap_or((rest, "1"));
    let (prefix, first) = first.split_at(first.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    Some((prefix, first.parse().ok()?, last.parse().ok()?, step.parse().ok()?))
}

fn ports(text: &str) -> Result<Ports, String> {
    // CONFIG_DB joins the parts of a key with `|`, and `global` means the whole switch.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_/.".contains(c);
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic());
    if !starts_well || text.len() > 128 || !text.chars().all(is_allowed) || text == "global" {
        return Err("write a port as SONiC names it, as in Ethernet0, or a range, as in Ethernet0-124/4".into());
    }
    let Some((prefix, first, last, step)) = range(text) else { return Ok(Ports(vec![text.into()])) };
    if last < first || step == 0 || (last - first) as usize / step >= MAX_PORTS {
        return Err(format!("a range must rise, by a step of 1 or more, and have at most {MAX_PORTS} ports"));
    }
    Ok(Ports((first..=last).step_by(step).map(|number| format!("{prefix}{number}")).collect()))
}

fn names(list: &[Ports]) -> Vec<&str> {
    list.iter().flat_map(|ports| &ports.0).map(String::as_str).collect()
}

impl Args {
    pub(super) fn check(&self, is_chosen: bool) -> Outcome {
        if !is_chosen && (!self.ports.is_empty() || !self.uplinks.is_empty() || self.ecn_threshold.is_some()) {
            return Err(Failure::bad_input("--ports, --uplinks and --ecn-threshold need `--format sonic`"));
        }
        let to_hosts = BTreeSet::from_iter(names(&self.ports));
        match names(&self.uplinks).into_iter().find(|port| to_hosts.contains(port)) {
            Some(port) => Err(Failure::bad_input(format!("{port} is in both --ports and --uplinks"))),
            None => Ok(()),
        }
    }

    pub(super) fn print(&self, priorities: u8, unsched_bytes: u32) -> Outcome {
        // `unsched_bytes` is about one BDP, and the lab marks Homa from half of one.
        let threshold = self.ecn_threshold.unwrap_or((unsched_bytes / 2).max(LEAST_THRESHOLD));
        let (mut ports, mut uplinks) = (names(&self.ports), names(&self.uplinks));
        let is_example = ports.is_empty() && uplinks.is_empty();
        if is_example {
            (ports, uplinks) = (vec!["Ethernet0"], vec!["Ethernet4"]);
        }
        output::json(&config_db(Level::top_of(priorities), threshold, &ports, &uplinks))?;
        if is_example {
            output::note("Ethernet0 and Ethernet4 are examples: name the switch's own with --ports and --uplinks");
        }
        if !uplinks.is_empty() {
            output::note(format_args!(
                "from {threshold} bytes of queue an uplink marks ECN-capable packets, and may drop the others, such \
                 as Linux Homa's: if your hosts send those, name the uplinks with --ports"
            ));
        }
        Ok(())
    }
}

/// A table with one map in it. CONFIG_DB keeps every value as a string.
fn map_of(pairs: impl Iterator<Item = (u8, u8)>) -> Value {
    let pairs: Map<_, _> = pairs.map(|(from, to)| (from.to_string(), to.to_string().into())).collect();
    json!({ NAME: pairs })
}

/// A step, as DCTCP has it: no packet is marked below the threshold, and every one above it.
fn marking(threshold: u32) -> Value {
    let mut profile = json!({ "ecn": "ecn_all" });
    for colour in ["green", "yellow", "red"] {
        profile[format!("wred_{colour}_enable")] = "true".into();
        profile[format!("{colour}_min_threshold")] = threshold.to_string().into();
        profile[format!("{colour}_max_threshold")] = threshold.to_string().into();
        profile[format!("{colour}_drop_probability")] = "100".into();
    }
    profile
}

fn config_db(top: Level, threshold: u32, ports: &[&str], uplinks: &[&str]) -> Value {
    // As on our own switch: class selector n is level n, up to the top one, and any other DSCP is level 0.
    let class_of = |dscp: u8| if dscp.is_multiple_of(8) { (dscp / 8).min(top.get()) } else { 0 };
    let levels = || Level::all().map(Level::get);
    let (mut port_maps, mut queues) = (Map::new(), Map::new());
    // Homa queues at the last hop on purpose, so marks from there would only slow it.
    let unmarked = json!({ "scheduler": NAME });
    let marked = json!({ "scheduler": NAME, "wred_profile": NAME });
    for (names, queue) in [(ports, &unmarked), (uplinks, &marked)] {
        for port in names {
            // SONiC's defaults make classes 3 and 4 lossless, and a pause there would hold up two of Homa's levels.
            let maps = json!({
                "dscp_to_tc_map": NAME, "tc_to_queue_map": NAME, "tc_to_pg_map": NAME,
                "pfc_enable": "", "pfcwd_sw_enable": "",
            });
            port_maps.insert((*port).into(), maps);
            queues.extend(levels().map(|level| (format!("{port}|{level}"), queue.clone())));
        }
    }
    json!({
        "DSCP_TO_TC_MAP": map_of((0..64).map(|dscp| (dscp, class_of(dscp)))),
        "TC_TO_QUEUE_MAP": map_of(levels().map(|level| (level, level))),
        "TC_TO_PRIORITY_GROUP_MAP": map_of(levels().map(|level| (level, 0))),
        // Strict queues are served by their number. The schema has a `priority` too, but orchagent refuses it.
        "SCHEDULER": { NAME: { "type": "STRICT" } },
        "WRED_PROFILE": { NAME: marking(threshold) },
        "PORT_QOS_MAP": port_maps,
        "QUEUE": queues,
    })
}

/// The lines of `--format sysctl`, and what else these tables expect of a host.
pub(super) fn host_settings(sysctl_lines: &str) -> String {
    format!("# For sysctl.conf on each Linux Homa host.\n{sysctl_lines}\nnet.homa.priority_map = 0 1 2 3 4 5 6 7")
}
