//! The settings of a Homa run, as commands and code to copy.
//!
//! A stored file may hold anything, and these lines go into shells. So each value is parsed, and written out again.

use std::fmt::Display;
use std::str::FromStr;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use homafab_controller::Plan;
use homafab_results::{Results, Run, Table, Transport};
use serde_json::Value;

use crate::page::Page;

pub(super) const HEADING: &str = "What to configure";

pub(super) fn homas_run(results: &Results) -> Option<&Run> {
    results.runs.iter().find(|run| run.transport == Transport::Homa)
}

fn parsed<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str().map_or_else(|| value.to_string().parse().ok(), |text| text.parse().ok())
}

fn levels(plan: &Plan) -> Table {
    let unscheduled = plan.levels.iter().map(|level| {
        let sizes = match level.max_bytes {
            Some(max) => format!("messages of {} to {max} bytes", level.min_bytes),
            None => format!("messages from {} bytes", level.min_bytes),
        };
        vec![level.level.to_string(), sizes, format!("{:.1}%", 100.0 * level.message_share.max(0.0))]
    });
    let scheduled = match plan.cutoffs.top_scheduled().get() {
        0 => "0".into(),
        top => format!("0 to {top}"),
    };
    let rows = unscheduled.chain([vec![scheduled, "granted bytes".into(), "-".into()]]);
    Table { header: &["priority level", "carries", "messages"], labels: 2, rows: rows.collect() }
}

/// What the run had.
struct Settings<'a> {
    homa: &'a Value,
    topology: &'a Value,
    priorities: u8,
    unsched_bytes: u32,
    /// From level 0 up, with spaces between them.
    cutoffs: String,
    link: Option<BitRate>,
    ecn_threshold: Option<u64>,
}

/// One line for each value that is known.
fn lines<'a>(values: impl IntoIterator<Item = (&'a str, Option<String>)>, line: fn(&str, &str) -> String) -> String {
    values.into_iter().filter_map(|(name, value)| Some(line(name, &value?))).collect()
}

fn text(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

impl Settings<'_> {
    fn bytes(&self, key: &str) -> Option<String> {
        text(parsed(&self.homa[key]).map(|ByteSize(bytes)| bytes))
    }

    fn flags<'a>(&self, more: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
        let common = [("priorities", text(Some(self.priorities))), ("unsched-bytes", text(Some(self.unsched_bytes)))];
        let all = common.into_iter().chain([("ecn-threshold", text(self.ecn_threshold))]).chain(more);
        lines(all, |name, value| format!(" \\\n    --{name} {value}"))
    }

    fn p4_switch(&self) -> String {
        let trim = self.link.filter(|_| self.homa["trim"] == true);
        let buffer = trim.and(parsed::<ByteSize>(&self.topology["buffer"]));
        let more = [("cutoffs", Some(format!("'{}'", self.cutoffs))), ("trim", text(trim)), ("buffer", text(buffer))];
        format!("homafab cutoffs push --target SWITCH:9559{}", self.flags(more))
    }

    /// SONiC's tables do not depend on the sizes, so any will do.
    fn sonic(&self) -> String {
        format!("homafab cutoffs compute w4 --format sonic --ports Ethernet0 --uplinks Ethernet4{}", self.flags([]))
    }

    fn our_hosts(&self) -> String {
        let switch = |key: &'static str| (key, text(self.homa[key].as_bool()));
        let resend_after = parsed(&self.homa["resend_after"]).map(|Span(time)| time.as_nanos());
        let values = [
            ("cutoffs", Some(format!("Cutoffs([{}])", self.cutoffs.replace(' ', ", ")))),
            ("unsched_bytes", text(Some(self.unsched_bytes))),
            ("overcommit", text(self.homa["overcommit"].as_u64())),
            ("max_incoming", self.bytes("max_incoming")),
            ("grant_step", self.bytes("grant_step")),
            ("resend_after", resend_after.map(|nanos| format!("Duration::from_nanos({nanos})"))),
            switch("ecn"),
            switch("trim"),
            switch("incast_control"),
            switch("fast_repair"),
            ("paths", (self.homa["learn_paths"] == true).then(|| "PathChoice::Negotiated".into())),
        ];
        let rate = self.link.map(|link| format!(".rate(BitRate::from_bps({}))", link.bps())).unwrap_or_default();
        let lines = lines(values, |name, value| format!("    config.{name} = {value};\n"));
        format!("Endpoint::builder(\"eth0\").port(4000){rate}.configure(|config| {{\n{lines}}}).bind()?")
    }

    fn linux_hosts(&self) -> String {
        let values = [
            ("num_priorities", text(Some(self.priorities))),
            ("unsched_bytes", text(Some(self.unsched_bytes))),
            ("unsched_cutoffs", Some(self.cutoffs.clone())),
            ("max_overcommit", text(self.homa["overcommit"].as_u64())),
            ("max_incoming", self.bytes("max_incoming")),
            ("link_mbps", text(self.link.map(|link| link.bps() / 1_000_000))),
        ];
        lines(values, |name, value| format!("net.homa.{name} = {value}\n"))
    }
}

pub(super) fn settings(page: &mut Page, results: &Results, run: &Run) {
    let experiment = &results.experiment;
    let settings = Settings {
        homa: experiment["per_transport"].get("homa").unwrap_or(&experiment["homa"]),
        topology: &experiment["topology"],
        priorities: parsed(&experiment["priorities"]).unwrap_or(8),
        unsched_bytes: results.plan.unsched_bytes,
        cutoffs: results.plan.cutoffs.0.map(|cutoff| cutoff.to_string()).join(" "),
        link: parsed(&experiment["topology"]["link"]),
        ecn_threshold: run.ecn_threshold_bytes,
    };
    page.paragraph("The cutoffs with which Homa began. A packet's DSCP is 8 x its level, and level 7 goes first.");
    page.table(&levels(&results.plan));
    if settings.topology["switches"] != "stock" {
        page.paragraph(match run.cutoff_changes.is_empty() {
            true => "On each P4 switch. For a whole fabric and its routes, add --topology and the experiment's file.",
            false => "On each P4 switch. Then run homafab cutoffs watch, so that the cutoffs follow the traffic.",
        });
        page.preformatted(&settings.p4_switch());
    }
    page.paragraph("On a switch that runs SONiC, with your own ports. It cannot trim Homa's packets.");
    page.preformatted(&settings.sonic());
    page.paragraph(match results.is_simulated() {
        true => "In a service, with homafab-host. Simulated hosts answer at once, so raise resend_after for real ones.",
        false => "In a service, with homafab-host.",
    });
    page.preformatted(&settings.our_hosts());
    page.paragraph("In sysctl.conf, for Linux Homa. It lacks our extensions: race homa-linux to see how it would do.");
    page.preformatted(&settings.linux_hosts());
}
