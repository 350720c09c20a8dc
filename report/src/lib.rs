//! `report.html`, for one race or for several. It is made from `results.json` alone.

mod axis;
mod charts;
mod cutoffs;
mod page;
mod plot;

use std::io;

pub use cutoffs::cutoffs_chart;
use page::Page;

use homafab_results::{Comparison, Group, Metric, Results};

const METHOD: &str = "Latency runs from a message's scheduled start to its last byte, or its response's. Slowdown \
    divides that by the best time that the links allow, which is the same for every transport.";
/// The most cases that get figures of their own.
const MAX_DRAWN: usize = 24;

fn begin(headline: &str, warnings: &[String]) -> Page {
    let mut page = Page::default();
    page.paragraph(&format!("{headline}. In each race, every transport had the same arrivals, links and buffers."));
    warnings.iter().for_each(|warning| page.warning(warning));
    page
}

/// Each item once, in the order of first appearance.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

/// The figures of each traffic entry, with a curve for each run of these races.
fn latency_figures(page: &mut Page, races: &[(&str, &Results)], suffix: &str) -> io::Result<()> {
    let runs = || races.iter().flat_map(|(name, race)| race.runs.iter().map(move |run| (*name, run)));
    for name in distinct(runs().flat_map(|(_, run)| &run.traffic).map(|entry| &entry.name)) {
        let curves = runs().filter_map(|(race, run)| {
            let legend =
                if races.len() > 1 { format!("{}, {race}", run.transport.label()) } else { run.transport.label() };
            Some((legend, run.traffic.iter().find(|entry| entry.name == *name)?))
        });
        let curves: Vec<_> = curves.collect();
        if curves.iter().any(|(_, entry)| entry.has_many_sizes()) {
            let p99 = charts::slowdown(&curves, "P99 slowdown", |figures| figures.p99_slowdown);
            page.figure(&format!("P99 slowdown of {name}, by size{suffix}"), p99)?;
            let median = charts::slowdown(&curves, "median slowdown", |figures| figures.p50_slowdown);
            page.figure(&format!("Median slowdown of {name}, by size{suffix}"), median)?;
        }
        page.figure(&format!("Latency of {name}{suffix}"), charts::latency_cdf(&curves))?;
    }
    Ok(())
}

fn setup(page: &mut Page, results: &Results) -> io::Result<()> {
    let levels = results.plan.levels.iter().map(|level| match level.max_bytes {
        Some(max) => format!("level {} up to {max} bytes", level.level),
        None => format!("level {} from {} bytes", level.level, level.min_bytes),
    });
    let rto = results.experiment["tcp"]["rto_min"].as_str().unwrap_or("not known");
    let levels = Vec::from_iter(levels).join(", ");
    page.paragraph(&format!(
        "{}. Homa's unscheduled bytes start out with {levels}. TCP's minimum RTO is {rto}.",
        results.headline()
    ));
    let hosts = results.host_table();
    if !hosts.rows.is_empty() {
        page.paragraph("The host model charged these costs, to both the sender and the receiver.");
        page.table(&hosts);
    } else if results.is_simulated() {
        page.paragraph("There was no host model, so the hosts had no CPU limit.");
    }
    page.preformatted(&serde_saphyr::to_string(&results.experiment).map_err(io::Error::other)?);
    Ok(())
}

/// The report of one race.
pub fn of_race(results: &Results) -> io::Result<String> {
    let mut page = begin(&results.headline(), &results.warnings());
    page.heading("Latency");
    page.paragraph(&format!("{METHOD} The idle figures are for like messages sent one at a time."));
    [
        results.latency_table(),
        results.size_table(),
        results.finish_table(),
        results.job_table(),
        results.inference_table(),
    ]
    .iter()
    .for_each(|table| page.table(table));
    latency_figures(&mut page, &[("", results)], "")?;
    let events = results.event_table();
    if !events.rows.is_empty() {
        page.heading("Events");
        page.paragraph(
            "A transport has recovered once the messages that were under way while frames were lost have made up their \
             delay: the latency beyond the best time that the links allow.",
        );
        page.table(&events);
    }
    page.heading("The network");
    page.table(&results.network_table());
    page.table(&results.fabric_table());
    page.table(&results.link_table());
    // A real network's buffers are not known.
    if results.runs.iter().any(|run| !run.queue_depth.bytes.is_empty()) {
        page.figure("The fullest port's buffer, at its peak in each interval", charts::queue_depth(&results.runs))?;
    }
    for (run, chart) in results.runs.iter().filter_map(|run| Some((run, charts::queue_depth_by_level(run)?))) {
        page.figure(&format!("The same for {}, by level", run.transport.label()), chart)?;
    }
    if results.runs.iter().flat_map(|run| run.level_bytes).any(|bytes| bytes > 0) {
        page.figure("What reached the hosts at each level", cutoffs::bytes_per_level(results))?;
    }
    if results.runs.iter().any(|run| run.pfc.is_some()) {
        page.heading("Priority flow control");
        page.paragraph(
            "Headroom is what a port may take in after it has asked for a pause. It is on top of the buffers.",
        );
        [results.pfc_table(), results.pause_table()].iter().for_each(|table| page.table(table));
    }
    let pushes = results.cutoff_table();
    if !pushes.rows.is_empty() {
        page.heading("The closed loop");
        page.table(&pushes);
        let caption = "The longest message at each level, for the host that got most. A line at the top has no limit";
        page.figure(caption, cutoffs::over_time(results))?;
    }
    page.heading("Set-up");
    setup(&mut page, results)?;
    Ok(page.finish())
}

fn value_of<'a>(group: &'a Group, key: &str) -> Option<&'a str> {
    group.label.values.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
}

/// Each entry's figures against one swept key, with a curve for each transport and setting of the other keys.
fn swept_figures(page: &mut Page, comparison: &Comparison, key: &str) -> io::Result<()> {
    let values = distinct(comparison.groups.iter().filter_map(|group| value_of(group, key)));
    for name in distinct(comparison.rows().map(|(_, entry, _)| &entry.name)) {
        let rows =
            comparison.rows().filter(|(_, entry, _)| entry.name == *name).filter_map(|(group, entry, transport)| {
                let value = value_of(group, key)?;
                let others = group.name.replace(&format!("{key}={value}"), "");
                let legend =
                    format!("{}, {}", transport.label(), others.replace(", , ", ", ").trim_matches([',', ':', ' ']));
                Some((legend.trim_end_matches(", ").to_owned(), value, group, entry, transport))
            });
        let rows: Vec<_> = rows.collect();
        let has_many_sizes = rows.iter().any(|(.., entry, _)| entry.has_many_sizes());
        for metric in if has_many_sizes { [Metric::SHORT, Metric::LONG] } else { [Metric::P99, Metric::P50] } {
            let curve = |legend: &String| {
                let at = |value: &&str| {
                    let (.., group, _, transport) = rows.iter().find(|row| (&row.0, row.1) == (legend, *value))?;
                    group.summary(name, *transport, &metric).estimate
                };
                (legend.clone(), values.iter().map(at).collect())
            };
            let curves: Vec<_> = distinct(rows.iter().map(|row| &row.0)).into_iter().map(curve).collect();
            let label = if has_many_sizes { axis::plain } else { charts::time_label };
            for some in curves.chunks(plot::COLOURS.len()) {
                page.figure(
                    &format!("The {} of {name}, against {key}", metric.title),
                    charts::swept(key, &values, metric.title, some, label),
                )?;
            }
        }
    }
    Ok(())
}

/// The report that sets several races side by side.
pub fn of_comparison(comparison: &Comparison) -> io::Result<String> {
    let mut page = begin(&comparison.headline(), &comparison.warnings());
    page.paragraph(METHOD);
    comparison.tables().iter().for_each(|table| page.table(table));
    let keys = distinct(comparison.groups.iter().flat_map(|group| &group.label.values).map(|(key, _)| key.as_str()));
    keys.into_iter().filter(|key| *key != "seed").try_for_each(|key| swept_figures(&mut page, comparison, key))?;

    page.heading("Each case's first seed");
    let races: Vec<_> =
        comparison.groups.iter().take(MAX_DRAWN).map(|group| (group.name.as_str(), &group.races[0])).collect();
    if comparison.groups.len() > MAX_DRAWN {
        page.paragraph(&format!("These are the first {MAX_DRAWN} cases. Every race's folder has its own report."));
    }
    if races.iter().map(|(_, race)| race.runs.len()).sum::<usize>() <= plot::COLOURS.len() {
        latency_figures(&mut page, &races, "")?;
    } else {
        races.iter().try_for_each(|race| latency_figures(&mut page, &[*race], &format!(" ({})", race.0)))?;
    }
    page.heading("Set-up");
    for (name, race) in races {
        page.subheading(name);
        setup(&mut page, race)?;
    }
    Ok(page.finish())
}
