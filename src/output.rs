//! Standard output. A closed pipe is an error to pass up, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};

pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Prints aligned columns. The first `labels` of them hold names, and the rest numbers.
pub(crate) fn table(header: &[&str], labels: usize, rows: Vec<Vec<String>>) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < labels { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt())
}

pub(crate) fn results(headline: &str, tables: Vec<homafab_lab::Table>, warnings: &[String]) -> io::Result<()> {
    line(format_args!("{headline}:\n"))?;
    for each in tables {
        table(each.header, each.labels, each.rows)?;
        line("")?;
    }
    warnings.iter().try_for_each(line)
}

pub(crate) fn json(value: &impl serde::Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}
