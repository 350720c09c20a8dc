//! A table with a header, as programs and spreadsheets save it: with any usual separator, and perhaps under a title.

use std::collections::{BTreeMap, VecDeque};

use csv_core::ReadFieldResult;

use crate::error::{Result, TraceError};
use crate::lines::{Line, Lines, MAX_LINE};
use crate::numbers;

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// How many lines may stand above the header.
const MAX_TITLE: usize = 100;
/// How many rows are searched for the file's decimal mark.
const SAMPLE_ROWS: usize = 1_000;

/// A column that a format has.
pub(crate) struct Column {
    /// Its name, and then any others that it goes by.
    pub names: &'static [&'static str],
    pub is_required: bool,
    pub is_numeric: bool,
}

impl Column {
    pub(crate) const fn text(names: &'static [&'static str]) -> Self {
        Self { names, is_required: true, is_numeric: false }
    }

    pub(crate) const fn number(names: &'static [&'static str]) -> Self {
        Self { is_numeric: true, ..Self::text(names) }
    }

    pub(crate) const fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }
}

/// A name's letters and digits in lower case, so that `Start (us)` is `start_us`.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(['\u{B5}', '\u{3BC}'], "u").chars().filter(|c| c.is_alphanumeric()).collect()
}

struct Splitter {
    separator: u8,
    /// Made for the first row that has a quote.
    parser: Option<csv_core::Reader>,
}

impl Splitter {
    fn new(separator: u8) -> Self {
        Self { separator, parser: None }
    }

    /// The trimmed cells of a row, or `None` if it ends inside quotes.
    fn split(&mut self, text: &str) -> Option<Vec<String>> {
        if self.separator == b' ' {
            return Some(text.split_whitespace().map(String::from).collect());
        }
        if !text.contains('"') {
            return Some(text.split(char::from(self.separator)).map(|cell| cell.trim().into()).collect());
        }
        let parser =
            self.parser.get_or_insert_with(|| csv_core::ReaderBuilder::new().delimiter(self.separator).build());
        let (text, mut cells) = (format!("{text}\n"), Vec::new());
        let (mut rest, mut cell) = (text.as_bytes(), vec![0; text.len()]);
        parser.reset();
        loop {
            // A quote counts only at the very start of a cell.
            while let [b' ', after @ ..] = rest {
                rest = after;
            }
            let (result, read, written) = parser.read_field(rest, &mut cell);
            let ReadFieldResult::Field { record_end } = result else { return None };
            cells.push(String::from_utf8_lossy(&cell[..written]).trim().to_owned());
            rest = &rest[read..];
            if record_end {
                return Some(cells);
            }
        }
    }
}

/// One row's cells, in the order of the format's columns. Those that the file lacks are empty.
pub(crate) struct Row {
    pub line: u64,
    cells: Vec<String>,
    columns: &'static [Column],
    decimal: Option<char>,
    /// The mark of a number such as 1.500, where the file shows none.
    likely_decimal: Option<char>,
}

impl Row {
    pub(crate) fn text(&self, column: usize) -> &str {
        &self.cells[column]
    }

    pub(crate) fn error(&self, column: usize, message: impl std::fmt::Display) -> TraceError {
        TraceError::at(self.line, format!("in `{}`, {message}", self.columns[column].names[0]))
    }

    pub(crate) fn real(&self, column: usize) -> Result<f64> {
        let cell = self.text(column);
        let decimal = self.decimal.or_else(|| numbers::decimal_mark(cell)).or(self.likely_decimal);
        numbers::real(cell, decimal).map_err(|message| self.error(column, message))
    }

    pub(crate) fn count(&self, column: usize, most: u64) -> Result<u64> {
        numbers::count(self.text(column), self.decimal, most).map_err(|message| self.error(column, message))
    }
}

pub(crate) struct Table<'a> {
    /// The lines above the header.
    pub title: Vec<Line>,
    lines: Lines<'a>,
    splitter: Splitter,
    header: Vec<String>,
    columns: &'static [Column],
    /// Where the file has each of `columns`.
    places: Vec<Option<usize>>,
    decimal: Option<char>,
    sample: VecDeque<Row>,
}

impl<'a> Table<'a> {
    /// Finds the header. `renames` has the file's own name for any column.
    pub(crate) fn open(
        mut lines: Lines<'a>,
        columns: &'static [Column],
        renames: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (mut splitters, mut title) = (SEPARATORS.map(Splitter::new), Vec::new());
        let names = |column: &Column| renames.get(column.names[0]).map_or(column.names.to_vec(), |own| vec![own]);
        let is_needed = |column: &Column| column.is_required || renames.contains_key(column.names[0]);
        let mut nearest: Option<(u64, Vec<&str>)> = None;
        while title.len() < MAX_TITLE
            && let Some(line) = lines.next().transpose()?
        {
            for splitter in &mut splitters {
                let header = splitter.split(&line.text).unwrap_or_default();
                let plain_header: Vec<_> = header.iter().map(|name| plain(name)).collect();
                let find = |name: &&str| plain_header.iter().position(|own| *own == plain(name));
                let places: Vec<_> = columns.iter().map(|column| names(column).iter().find_map(find)).collect();
                let absent = columns.iter().zip(&places).filter(|(column, place)| is_needed(column) && place.is_none());
                let absent: Vec<_> = absent.map(|(column, _)| names(column)[0]).collect();
                if !absent.is_empty() {
                    if nearest.as_ref().is_none_or(|(_, fewest)| absent.len() < fewest.len()) {
                        nearest = Some((line.number, absent));
                    }
                    continue;
                }
                if let Some(twice) =
                    places.iter().flatten().find(|at| plain_header[**at + 1..].contains(&plain_header[**at]))
                {
                    return Err(line.error(format!("two columns are named {:?}: rename one", header[*twice])));
                }
                let (splitter, sample) = (Splitter::new(splitter.separator), VecDeque::new());
                return Self { title, lines, splitter, header, columns, places, decimal: None, sample }.sampled();
            }
            title.push(line);
        }
        let (line, absent) = nearest.ok_or_else(|| TraceError::new("the file is empty"))?;
        Err(TraceError::at(line, format!("the header lacks `{}`", absent.join("`, `"))))
    }

    /// Reads ahead until a cell shows the file's decimal mark.
    fn sampled(mut self) -> Result<Self> {
        while self.decimal.is_none()
            && self.sample.len() < SAMPLE_ROWS
            && let Some(row) = self.read()?
        {
            let mut numeric = row.cells.iter().zip(self.columns).filter(|(_, column)| column.is_numeric);
            self.decimal = numeric.find_map(|(cell, _)| numbers::decimal_mark(cell));
            self.sample.push_back(row);
        }
        Ok(self)
    }

    fn read(&mut self) -> Result<Option<Row>> {
        while let Some(line) = self.lines.next().transpose()? {
            if line.is_remark() {
                continue;
            }
            let mut cells = self.cells_from(&line)?;
            if cells.iter().all(String::is_empty) || cells == self.header {
                continue;
            }
            if cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
                let (found, named) = (cells.len(), self.header.len());
                return Err(
                    line.error(format!("the row has {found} cells, and the header {named}: is a quote missing?"))
                );
            }
            cells.resize(self.header.len(), String::new());
            let cells =
                self.places.iter().map(|place| place.map_or_else(String::new, |at| cells[at].clone())).collect();
            // Semicolons are what spreadsheets use where a comma is the decimal mark.
            let likely_decimal = (self.splitter.separator != b';').then_some('.');
            return Ok(Some(Row { line: line.number, cells, columns: self.columns, decimal: None, likely_decimal }));
        }
        Ok(None)
    }

    /// The cells of the row that starts on this line. A quoted cell may run over several lines.
    fn cells_from(&mut self, first: &Line) -> Result<Vec<String>> {
        const MAX_LINES: usize = 100;
        let mut text = first.text.clone();
        for _ in 0..MAX_LINES {
            if let Some(cells) = self.splitter.split(&text) {
                return Ok(cells);
            }
            let Some(line) = self.lines.next().transpose()?.filter(|_| text.len() < MAX_LINE) else { break };
            text = text + "\n" + &line.text;
        }
        Err(first.error("a quote in this row is not closed within 100 lines or 1 MiB"))
    }
}

impl Iterator for Table<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.sample.pop_front().map(Ok).or_else(|| self.read().transpose())?;
        Some(row.map(|row| Row { decimal: self.decimal, ..row }))
    }
}
