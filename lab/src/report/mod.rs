//! `report.html`: one page with no script and nothing to fetch.

mod charts;

use std::fmt::Write;
use std::io;

pub use charts::cutoffs_chart;

use crate::results::{Results, Table};

const STYLE: &str = "
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 920px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
.label { text-align: left }
.warning { background: #fff3cd; padding: .5em 1em }
figure { margin: 1.5em 0 }
figcaption { font-weight: 600 }
svg { max-width: 100%; height: auto }
pre { background: #f6f6f6; padding: 1em; overflow-x: auto }
";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |column| if column < table.labels { " class=\"label\"" } else { "" };
        let cells = cells.enumerate().map(|(column, cell)| format!("<{tag}{}>{}</{tag}>", class(column), escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let body: String = table.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))).collect();
    format!("<table>\n{}{body}</table>", row("th", &mut table.header.iter().copied()))
}

fn figure(caption: &str, svg: &str) -> String {
    format!("<figure><figcaption>{}</figcaption>\n{svg}</figure>\n", escape(caption))
}

pub(crate) fn page(results: &Results<'_>) -> io::Result<String> {
    let mut warnings = String::new();
    for warning in results.warnings() {
        let _ = writeln!(warnings, "<p class=\"warning\">{}</p>", escape(&warning));
    }
    let mut cdfs = String::new();
    for (index, entry) in results.experiment.traffic.iter().enumerate() {
        cdfs += &figure(&format!("Latency of {}", entry.name), &charts::latency_cdf(results, index)?);
    }
    let depth = figure("The fullest port's buffer, at its peak in each interval", &charts::queue_depth(results)?);
    let (pushes, mut closed_loop) = (results.cutoff_table(), String::new());
    if !pushes.rows.is_empty() {
        let chart = figure(
            "The longest message at each level, for the host that got most. A line at the top has no limit",
            &charts::cutoffs_over_time(results)?,
        );
        closed_loop = format!("<h2>The closed loop</h2>\n{}\n{chart}", table(&pushes));
    }
    let experiment = escape(&serde_saphyr::to_string(results.experiment).map_err(io::Error::other)?);
    let levels = results.plan.levels.iter().map(|level| match level.max_bytes {
        Some(max) => format!("level {} up to {max} bytes", level.level),
        None => format!("level {} from {} bytes", level.level, level.min_bytes),
    });
    let levels = levels.collect::<Vec<_>>().join(", ");
    let (latency, network) = (table(&results.latency_table()), table(&results.network_table()));
    let Results { backend, switch, .. } = results;
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Homa Fabric results</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Homa Fabric results</h1>
<p>Every figure is <strong>live</strong>: real packets on the {backend} backend, through the {switch} switch.
Each transport had the same arrivals, links and buffers.</p>
{warnings}<h2>Latency</h2>
<p>From a message's scheduled start to its last byte, or its response's. Slowdown divides that by the best time that
the links allow. The idle figures are for like messages sent one at a time, and show this machine's floor.</p>
{latency}
{cdfs}<h2>The network</h2>
{network}
{depth}{closed_loop}<h2>Set-up</h2>
<p>Homa's unscheduled bytes start out with {levels}.</p>
<pre>{experiment}</pre>
</body>
</html>
"#
    ))
}
