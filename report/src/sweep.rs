//! The report that sets several races side by side.

use std::io;

use homafab_results::{Comparison, Group, Metric, Transport, judged_figures};

use crate::page::Page;
use crate::race::{METHOD, latency_figures, setup, slowest};
use crate::{charts, configure, distinct, plot};

/// The most cases that get figures or settings of their own.
const MAX_DRAWN: usize = 24;

fn value_of<'a>(group: &'a Group, key: &str) -> Option<&'a str> {
    group.label.values.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
}

/// One figure against one swept key, with a curve for each transport and setting of the other keys.
fn swept_figure(page: &mut Page, comparison: &Comparison, key: &str, name: &str, metric: &Metric) -> io::Result<()> {
    let values = distinct(comparison.groups.iter().filter_map(|group| value_of(group, key)));
    let mut curves: Vec<(String, Vec<_>)> = Vec::new();
    for (group, _, transport) in comparison.rows().filter(|(_, entry, _)| entry.name == name) {
        let Some(value) = value_of(group, key) else { continue };
        let others = group.name.replace(&format!("{key}={value}"), "").replace(", , ", ", ");
        let legend = format!("{}, {}", transport.label(), others.trim_matches([',', ':', ' ']));
        let legend = legend.trim_end_matches(", ");
        let curve = curves.iter().position(|(known, _)| known == legend).unwrap_or_else(|| {
            curves.push((legend.into(), vec![None; values.len()]));
            curves.len() - 1
        });
        if let Some(place) = values.iter().position(|known| *known == value) {
            curves[curve].1[place] = group.summary(name, transport, metric).estimate;
        }
    }
    for some in curves.chunks(plot::MAX_CURVES) {
        let caption = format!("The {} of {name}, against {key}.", metric.title);
        page.figure(&caption, charts::swept(key, &values, metric, some))?;
    }
    Ok(())
}

fn swept_figures(page: &mut Page, comparison: &Comparison) -> io::Result<()> {
    let keys = distinct(comparison.groups.iter().flat_map(|group| &group.label.values).map(|(key, _)| key.as_str()));
    let mut figures: Vec<(&str, &Metric)> = Vec::new();
    for (name, metric) in comparison.groups.iter().flat_map(|group| judged_figures(&group.races)) {
        for metric in [metric, &Metric::GOODPUT] {
            if !figures.iter().any(|known| (known.0, known.1.name) == (name, metric.name)) {
                figures.push((name, metric));
            }
        }
    }
    for key in keys.into_iter().filter(|key| *key != "seed") {
        for (name, metric) in &figures {
            swept_figure(page, comparison, key, name, metric)?;
        }
    }
    Ok(())
}

/// The geometric mean of Homa's figures, as a logarithm. `None` if it lacks one.
fn homas_score(group: &Group) -> Option<f64> {
    let figures = judged_figures(&group.races);
    let logs =
        figures.iter().map(|(name, metric)| Some(group.summary(name, Transport::Homa, metric).estimate?.mean.ln()));
    Some(logs.sum::<Option<f64>>()? / figures.len() as f64).filter(|score| !score.is_nan())
}

/// Whether two cases differ only in what an operator configures.
fn have_same_problem(a: &Group, b: &Group) -> bool {
    let problem = |group: &Group| {
        let experiment = &group.races[0].experiment;
        let mut parts = ["topology", "traffic", "events", "faults", "host_model"].map(|key| experiment[key].clone());
        if let Some(topology) = parts[0].as_object_mut() {
            topology.remove("ecn_threshold");
        }
        parts
    };
    problem(a) == problem(b)
}

/// For each fabric and traffic, the case in which Homa did best, and how many cases there were to choose from.
fn winning_cases(comparison: &Comparison) -> Vec<(&Group, usize)> {
    let mut winners: Vec<(&Group, f64, usize)> = Vec::new();
    for (group, score) in comparison.groups.iter().filter_map(|group| Some((group, homas_score(group)?))) {
        match winners.iter().position(|(other, ..)| have_same_problem(group, other)) {
            Some(place) => {
                let (best, least, count) = winners[place];
                winners[place] = if score < least { (group, score, count + 1) } else { (best, least, count + 1) };
            }
            None if winners.len() < MAX_DRAWN => winners.push((group, score, 1)),
            None => {}
        }
    }
    winners.into_iter().map(|(group, _, count)| (group, count)).collect()
}

fn what_to_configure(page: &mut Page, comparison: &Comparison) {
    let winners = winning_cases(comparison);
    if !winners.is_empty() {
        page.heading(configure::HEADING);
    }
    for (group, count) in winners {
        let Some((race, run)) = group.races.iter().find_map(|race| Some((race, configure::homas_run(race)?))) else {
            continue;
        };
        if !group.name.is_empty() {
            page.subheading(&group.name);
        }
        if count > 1 {
            page.paragraph(&format!(
                "Of the {count} cases with this fabric and traffic, Homa did best in this one, by the geometric mean of \
                 the verdict's figures."
            ));
        }
        configure::settings(page, race, run);
    }
}

/// The report that sets several races side by side.
pub fn of_comparison(comparison: &Comparison) -> io::Result<String> {
    let mut page = Page::answering(&comparison.answer(), &comparison.headline());
    page.heading("The figures");
    page.paragraph(METHOD);
    swept_figures(&mut page, comparison)?;
    for table in comparison.tables() {
        page.table(&table);
    }
    for meaning in comparison.legend() {
        page.paragraph(&meaning);
    }

    page.heading("Each case's first seed");
    let races: Vec<_> =
        comparison.groups.iter().take(MAX_DRAWN).map(|group| (group.name.as_str(), &group.races[0])).collect();
    let shown = match comparison.groups.len() > MAX_DRAWN {
        true => format!("These are the first {MAX_DRAWN} cases. "),
        false => String::new(),
    };
    page.paragraph(&format!("{shown}Each race's folder has its own report, with its queues, its links and its jobs."));
    if races.iter().map(|(_, race)| race.runs.len()).sum::<usize>() <= plot::MAX_CURVES {
        latency_figures(&mut page, &races, "")?;
    } else {
        for race in &races {
            latency_figures(&mut page, &[*race], &format!(" ({})", race.0))?;
        }
    }
    if let [(_, only)] = races[..] {
        slowest(&mut page, only);
    }
    what_to_configure(&mut page, comparison);
    page.heading("Set-up");
    for (name, race) in races {
        page.subheading(name);
        setup(&mut page, race)?;
    }
    Ok(page.finish())
}
