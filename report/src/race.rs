//! The report of one race.

use std::io;

use homafab_results::{Results, Run, Transport, Verdict};

use crate::page::Page;
use crate::{charts, configure, congestion, cutoffs, distinct, fabric, ranks};

pub(super) const METHOD: &str = "Latency runs from a message's scheduled start to its last byte, or its response's. \
    Slowdown divides that by the best time that the links allow, which is the same for every transport.";
/// The most runs that get pictures of their own.
const MAX_FEATURED: usize = 3;

/// Homa, the winners, and then the other transports that the verdict names.
fn featured(results: &Results) -> Vec<&Run> {
    let verdicts = Verdict::all(std::slice::from_ref(results));
    let (winners, named) = (verdicts.iter().map(|it| it.best), verdicts.iter().flat_map(Verdict::named));
    let transports = distinct([Transport::Homa].into_iter().chain(winners).chain(named));
    let runs = transports.into_iter().filter_map(|name| results.runs.iter().find(|run| run.transport == name));
    runs.take(MAX_FEATURED).collect()
}

/// The figures of each traffic entry, with a curve for each run of these races.
pub(super) fn latency_figures(page: &mut Page, races: &[(&str, &Results)], suffix: &str) -> io::Result<()> {
    let runs = || races.iter().flat_map(|(name, race)| race.runs.iter().map(move |run| (*name, run)));
    for name in distinct(runs().flat_map(|(_, run)| &run.traffic).filter(|it| it.sent > 0).map(|it| &it.name)) {
        let curves = runs().filter_map(|(race, run)| {
            let legend =
                if races.len() > 1 { format!("{}, {race}", run.transport.label()) } else { run.transport.label() };
            Some((legend, run.traffic.iter().find(|entry| entry.name == *name)?))
        });
        let curves: Vec<_> = curves.collect();
        page.figure(&format!("Latency of {name}, out to P99.9{suffix}. Lower is better."), charts::tail(&curves))?;
        if curves.iter().any(|(_, entry)| entry.has_many_sizes()) {
            let p99 = charts::slowdown(&curves, "P99 slowdown", |figures| figures.p99_slowdown);
            page.figure(&format!("P99 slowdown of {name}, by size{suffix}."), p99)?;
            let median = charts::slowdown(&curves, "median slowdown", |figures| figures.p50_slowdown);
            page.figure(&format!("Median slowdown of {name}, by size{suffix}."), median)?;
        }
    }
    Ok(())
}

pub(super) fn slowest(page: &mut Page, results: &Results) {
    page.explained(
        "Where the slowest 1% of the messages, by slowdown, spent their time. \"Receiver's link\" and \"sender's link\" \
         are the time that those links needed for other messages meanwhile, estimated from when each began and ended. \
         \"Other waits\" are queues in the core, timeouts, and waiting for a window or a grant.",
        &results.slowest_table(),
    );
}

fn latency(page: &mut Page, results: &Results) -> io::Result<()> {
    page.heading("Latency");
    page.paragraph(&format!("{METHOD} The idle figures are for like messages sent one at a time."));
    for table in [results.latency_table(), results.size_table(), results.finish_table()] {
        page.table(&table);
    }
    for meaning in results.legend() {
        page.paragraph(&meaning);
    }
    latency_figures(page, &[("", results)], "")?;
    slowest(page, results);
    Ok(())
}

fn jobs(page: &mut Page, results: &Results, featured: &[&Run]) -> io::Result<()> {
    let tables = [results.job_table(), results.inference_table()];
    let entries = featured.first().map_or(&[][..], |run| &run.traffic);
    if tables.iter().all(|table| table.rows.is_empty()) && entries.iter().all(|entry| entry.timeline.is_none()) {
        return Ok(());
    }
    page.heading("Jobs");
    for table in &tables {
        page.table(table);
    }
    for (number, entry) in entries.iter().enumerate() {
        let jobs = || featured.iter().filter_map(|run| Some((run, run.traffic.get(number)?.timeline.as_ref()?)));
        // One scale for all, so that a slower run is a longer picture.
        let end_us = jobs().map(|(_, timeline)| ranks::length_us(timeline)).fold(0.0, f64::max);
        for (run, timeline) in jobs() {
            let which = match (timeline.ranks.len(), timeline.all_ranks) {
                (shown, all) if shown < all => format!("{shown} of the {all} ranks"),
                _ => "Each rank".into(),
            };
            let caption = format!("{which} of {} with {}.", entry.name, run.transport.label());
            page.figure(&caption, ranks::chart(timeline, end_us, &congestion::events(&[*run])))?;
        }
    }
    Ok(())
}

fn network(page: &mut Page, results: &Results, featured: &[&Run]) -> io::Result<()> {
    page.heading("The network");
    page.table(&results.network_table());
    page.table(&results.fabric_table());
    page.explained(
        "A transport has recovered from an event once the messages that were under way while frames were lost have made \
         up their delay: the latency beyond the best time that the links allow.",
        &results.event_table(),
    );
    congestion::figures(page, &results.runs, featured)?;
    for run in featured.iter().filter(|run| !run.links.is_empty()) {
        let caption = format!("The fabric's hot links with {}, over the whole run.", run.transport.label());
        page.figure(&caption, fabric::chart(&run.links))?;
    }
    page.explained("The links that dropped most, and then those that carried most.", &results.link_table());
    if results.runs.iter().flat_map(|run| run.level_bytes).any(|bytes| bytes > 0) {
        page.figure("What reached the hosts at each priority level.", cutoffs::bytes_per_level(results))?;
    }
    page.explained(
        "With priority flow control (PFC), headroom is what a port may take in after it has asked for a pause. It is on \
         top of the buffers.",
        &results.pfc_table(),
    );
    page.table(&results.pause_table());
    let pushes = results.cutoff_table();
    if !pushes.rows.is_empty() {
        page.heading("The closed loop");
        page.table(&pushes);
        let caption = "The longest message at each level, for the host that got most. A line at the top has no limit.";
        page.figure(caption, cutoffs::over_time(results))?;
    }
    Ok(())
}

pub(super) fn setup(page: &mut Page, results: &Results) -> io::Result<()> {
    let rto = results.experiment["tcp"]["rto_min"].as_str().unwrap_or("not known");
    page.paragraph(&format!("{}. TCP's minimum RTO is {rto}.", results.headline()));
    let hosts = results.host_table();
    page.explained("The host model charged these costs, to both the sender and the receiver.", &hosts);
    if hosts.rows.is_empty() && results.is_simulated() {
        page.paragraph("There was no host model, so the hosts had no CPU limit.");
    }
    let experiment = serde_saphyr::to_string(&results.experiment).map_err(io::Error::other)?;
    page.folded("The experiment, with every default filled in", &experiment);
    Ok(())
}

/// The report of one race.
pub fn of_race(results: &Results) -> io::Result<String> {
    let (mut page, featured) = (Page::answering(&results.answer(), &results.headline()), featured(results));
    latency(&mut page, results)?;
    jobs(&mut page, results, &featured)?;
    network(&mut page, results, &featured)?;
    if let Some(run) = configure::homas_run(results) {
        page.heading(configure::HEADING);
        configure::settings(&mut page, results, run);
    }
    page.heading("Set-up");
    setup(&mut page, results)?;
    Ok(page.finish())
}
