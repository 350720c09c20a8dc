//! Figures as text: their digits, their units, and the marks of those that are not to be trusted.

use crate::statistics::{Figures, Statistic};

/// Rows of text under a header.
pub struct Table {
    /// The column names.
    pub header: &'static [&'static str],
    /// How many columns, from the left, hold names and not numbers.
    pub labels: usize,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

/// A time in microseconds with three significant digits and its unit.
pub(crate) fn time_text(micros: f64) -> String {
    match micros {
        ..999.5 => format!("{} us", three_digits(micros)),
        ..999_500.0 => format!("{} ms", three_digits(micros / 1e3)),
        _ => format!("{} s", three_digits(micros / 1e6)),
    }
}

pub(crate) fn three_digits(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

/// Why a figure is not to be trusted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Marks {
    pub too_few_samples: bool,
    pub set_by_stalls: bool,
}

impl Marks {
    pub(crate) fn of(figures: &Figures, statistic: Statistic) -> Self {
        Self {
            too_few_samples: figures.too_few_samples.contains(statistic),
            set_by_stalls: figures.set_by_stalls.contains(statistic),
        }
    }

    pub(crate) fn text(self) -> String {
        [(self.too_few_samples, '*'), (self.set_by_stalls, '!')]
            .iter()
            .filter_map(|(is, mark)| is.then_some(mark))
            .collect()
    }

    /// Explains the marks that these tables use.
    pub(crate) fn legend(tables: &[Table]) -> Vec<String> {
        let meanings = [
            ('*', "rests on too few samples: a P50 needs 20 messages, a P99 1,000 and a P99.9 10,000"),
            ('!', "was set by stalls of this machine's CPU, and not by the network"),
        ];
        let cells = || tables.iter().flat_map(|table| table.rows.iter().flat_map(|row| &row[table.labels..]));
        let used = meanings.iter().filter(|(mark, _)| cells().any(|cell| cell.contains(*mark)));
        used.map(|(mark, meaning)| format!("A figure with {mark} {meaning}.")).collect()
    }
}
