//! Standard output and standard error, either of which may be closed.
//!
//! Names come from users and from stored files, so control characters are shown as escapes and never sent.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use homafab_lab::{Answer, Table};

/// Replaces each control character with its escape, such as `\u{1b}`, except those that are `allowed`.
fn escaped(text: impl Display, allowed: &[char]) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if character.is_control() && !allowed.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Writes to standard output. A closed pipe is an error to pass up.
pub(crate) fn verbatim(bytes: &[u8]) -> io::Result<()> {
    let written = io::stdout().write_all(bytes);
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot write to standard output: {error}")))
}

pub(crate) fn line(text: impl Display) -> io::Result<()> {
    verbatim((escaped(text, &['\n', '\t']) + "\n").as_bytes())
}

/// Writes a line to standard error. If it cannot be written it is dropped, and the work goes on.
pub(crate) fn log(text: impl Display) {
    let _ = io::stderr().write_all((escaped(text, &['\n', '\t']) + "\n").as_bytes());
}

pub(crate) fn note(text: impl Display) {
    log(format_args!("note: {text}"));
}

/// Prints aligned columns. The first `labels` of them hold names, and the rest numbers.
pub(crate) fn table(header: &[&str], labels: usize, rows: Vec<Vec<String>>) -> io::Result<()> {
    let rows = rows.iter().map(|row| row.iter().map(|cell| escaped(cell, &[])).collect::<Vec<_>>());
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < labels { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt())
}

fn list(title: &str, items: &[String]) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    if !title.is_empty() {
        line(escaped(title, &[]))?;
    }
    for item in items {
        line(format_args!("- {}", escaped(item, &[])))?;
    }
    line("")
}

/// Prints the verdict and what qualifies it, and then the tables with the meaning of their marks.
pub(crate) fn results(headline: &str, answer: &Answer, tables: Vec<Table>, legend: &[String]) -> io::Result<()> {
    line(format_args!("{headline}:\n"))?;
    if let Some(summary) = &answer.summary {
        line(escaped(summary, &[]) + "\n")?;
    }
    for (case, sentences) in &answer.cases {
        list(case, sentences)?;
    }
    list("What qualifies it:", &answer.caveats)?;
    for each in tables {
        table(each.header, each.labels, each.rows)?;
        line("")?;
    }
    legend.iter().try_for_each(line)
}

pub(crate) fn json(value: &impl serde::Serialize) -> io::Result<()> {
    verbatim((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}
