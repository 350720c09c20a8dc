//! A fabric as a file has it, before the experiment's keys fill in the rates and delays that it leaves out.

use std::collections::BTreeMap;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::settings::SettingError;
use homafab_base::units::Span;
use homafab_topology::{Builder, Cable, End, HostId, SwitchId, Topology};
use serde_json::{Value, json};

pub(super) const MAX_SWITCHES: usize = 2_048;

/// A link. Its ends are names of the drawing, and a host comes first.
#[derive(Debug, PartialEq)]
pub(super) struct Line {
    pub ends: [String; 2],
    pub is_to_host: bool,
    pub rate: Option<BitRate>,
    pub delay: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Drawing {
    pub(super) hosts: Vec<String>,
    pub(super) switches: Vec<String>,
    pub(super) lines: Vec<Line>,
    pub switch_delay: Option<Duration>,
}

impl Drawing {
    pub(super) fn from_topology(topology: &Topology) -> Self {
        let lines = topology.links().iter().map(|link| Line {
            ends: link.ends.map(|end| topology.name_of(end).into()),
            is_to_host: matches!(link.ends[0], End::Nic { .. }),
            rate: Some(link.cable.rate),
            delay: Some(link.cable.delay),
        });
        Self {
            hosts: topology.hosts().iter().map(|host| host.name.clone()).collect(),
            switches: topology.switches().iter().map(|switch| switch.name.clone()).collect(),
            lines: lines.collect(),
            switch_delay: Some(topology.hardware().switch_delay),
        }
    }

    /// The fastest link of any host, if the file gives them all a rate.
    pub(crate) fn host_rate(&self) -> Option<BitRate> {
        let rates: Option<Vec<_>> = self.lines.iter().filter(|line| line.is_to_host).map(|line| line.rate).collect();
        rates?.into_iter().max()
    }

    /// The builder's usual link gives what the file leaves out. Where the file leaves nothing out, it scales the rates
    /// so that the fastest host has its own, and if `is_delay_given` it replaces the delays.
    pub(crate) fn lay_out(&self, builder: &mut Builder, is_delay_given: bool) -> Result<(), SettingError> {
        let usual = builder.cable();
        let scale = self.host_rate().map_or(1.0, |rate| usual.rate.bps() as f64 / rate.bps() as f64);
        let replaces_delays = is_delay_given && self.lines.iter().all(|line| line.delay.is_some());
        let hosts: BTreeMap<_, HostId> = self.hosts.iter().map(|name| (name, builder.add_host(name))).collect();
        let switches: BTreeMap<_, SwitchId> =
            self.switches.iter().map(|name| (name, builder.add_switch(name))).collect();
        for Line { ends: [a, b], is_to_host, rate, delay } in &self.lines {
            let rate = rate.map_or(usual.rate, |rate| BitRate::from_bps((rate.bps() as f64 * scale).round() as u64));
            if !Cable::TRUNK_RATES.contains(&rate) {
                return Err(SettingError::at("link", format!("it would scale the link {a}-{b} to {rate}")));
            }
            let cable = Cable::new(rate, delay.filter(|_| !replaces_delays).unwrap_or(usual.delay));
            match is_to_host {
                true => builder.add_bonded_nic(hosts[a], switches[b], cable),
                false => builder.join([switches[a], switches[b]], cable),
            };
        }
        Ok(())
    }

    /// As a list that reads back the same, but for `switch_delay`.
    pub(crate) fn to_json(&self) -> Value {
        let link = |Line { ends: [a, b], rate, delay, .. }: &Line| json!([a, b, delay.map(Span), rate]);
        json!({ "hosts": self.hosts, "switches": self.switches, "links": Value::from_iter(self.lines.iter().map(link)) })
    }
}
