//! Decides from a file's first rows which columns hold the sizes and which the weights.
//!
//! A flag is believed first, then a plain name in the header, then numbers that can only be a CDF or shares. What
//! none of them settles is refused, and whatever is left unread gets a note.

use super::data::Data;
use super::header;
use super::numbers::{self, Number};
use super::rows::Row;
use super::{Kind, ReadOptions, SizesError, Unit, quoted};

/// With more columns than this and no header, every cell is a size.
const MAX_TABLE_COLUMNS: usize = 4;

/// The start of a file.
pub(super) struct Sample {
    pub rows: Vec<Row>,
    pub is_whole_file: bool,
    /// Whether spaces separate its cells.
    pub is_spaced: bool,
}

#[derive(Default)]
pub(super) struct Layout {
    /// The index of the header in the sample, and of the first row of data.
    pub header: Option<usize>,
    pub first_row: usize,
    /// The columns with sizes. With none, every cell is a size.
    pub sizes: Vec<usize>,
    /// The columns that may hold the weights. A list has none.
    pub weights: Vec<usize>,
    /// Whether only their position says which column is which.
    pub is_by_position: bool,
    pub kind: Option<Kind>,
    pub unit: Option<Unit>,
    /// The mean that stands alone above some tables.
    pub stated_mean: Option<f64>,
    pub notes: Vec<String>,
    /// The decimal mark, if any cell showed it.
    decimal: Option<char>,
    /// What a header such as `size (KB)` multiplies bare sizes by.
    factor: f64,
}

/// Where the data starts in a file with no header. A damaged first row must not pass for a title.
fn find_data(rows: &[Row], has_column: bool) -> Option<usize> {
    let whole = rows.iter().position(|row| row.is_numeric() || has_column && row.has_number())?;
    let is_damaged = |row: &&Row| row.cells.len() == rows[whole].cells.len() && row.has_number();
    Some(whole - rows[..whole].iter().rev().take_while(is_damaged).count())
}

impl Layout {
    pub(super) fn detect(sample: &Sample, column: Option<&str>, options: &ReadOptions) -> Result<Self, SizesError> {
        let rows = &sample.rows[..];
        let top = rows.first().ok_or_else(|| SizesError::at(1, "the file is empty"))?;
        let index = header::find(rows, sample.is_spaced, column);
        let header = index.map(|index| &rows[index]);
        let Some(first_row) = index.map(|index| index + 1).or_else(|| find_data(rows, column.is_some())) else {
            let problem = "there is no row of numbers, and no header that is as wide as the rows below it; if the \
                           sizes are in the second column, `--column 2` says so";
            return Err(SizesError::at(top.line, problem));
        };
        let data = Data::new(&rows[first_row..], sample.is_whole_file);
        let (ReadOptions { kind, unit, .. }, decimal) = (*options, data.decimal);
        let mut layout = Self { header: index, first_row, kind, unit, decimal, factor: 1.0, ..Self::default() };
        if let Some(title) = rows[..index.unwrap_or(first_row)].last() {
            let (line, text) = (title.line, quoted(&title.cells.join(" ")));
            layout.notes.push(format!("all up to line {line}, {text}, was taken for a title and not read"));
        }

        let size = match (column, header) {
            (Some(name), _) => Some(header::chosen(header, name, data.columns.last().map_or(1, |last| last + 1))?),
            (None, Some(header)) => header::sizes(header)?,
            (None, None) => None,
        };
        match size {
            Some(size) => layout.beside(size, header, &data, column.is_some())?,
            None => layout.by_position(header, &data)?,
        }
        let is_list = layout.weights.is_empty();
        if is_list && kind.is_some_and(|kind| kind != Kind::List) {
            let problem = "a CDF or a histogram needs a second column: name it `cdf` or `count`";
            return Err(SizesError::at(data.rows[0].line, problem));
        }
        let has_named_sizes = header.is_some() && size.is_some();
        if !is_list && !has_named_sizes && data.rows[0].cells.len() == 1 {
            layout.stated_mean = Some(layout.weight(&data.rows[0], 0)?);
            layout.first_row += 1;
        }
        if let Some(header) = header {
            layout.account_for(header, column.is_some());
        } else if is_list && data.columns.len() > 1 && data.rows.len() > 1 {
            let message = if layout.sizes.is_empty() { "cell" } else { "row" };
            let fix = "`--column N` picks the sizes, and `--kind histogram` reads counts beside them";
            layout.notes.push(format!("each {message} was read as one message: {fix}"));
        }
        Ok(layout)
    }

    /// With the column of sizes known, finds the weights or decides that there are none.
    fn beside(&mut self, size: usize, header: Option<&Row>, data: &Data, is_chosen: bool) -> Result<(), SizesError> {
        self.sizes = vec![size];
        let mut columns =
            header.map_or(data.others(size), |row| (0..row.cells.len()).filter(|at| *at != size).collect());
        let responses =
            columns.iter().copied().find(|at| header.is_some_and(|row| header::is_responses(row.cell(*at))));
        columns.retain(|column| Some(*column) != responses);
        let named = header.and_then(|header| header::weights(header, &columns, self.kind));
        let widest_table = if header.is_some() { 2 } else { MAX_TABLE_COLUMNS };
        let candidates = match named {
            _ if self.kind == Some(Kind::List) => Vec::new(),
            Some(named) => vec![named.column],
            None if responses.is_some() => Vec::new(),
            None if data.columns.len() <= widest_table && data.rows.iter().any(Row::is_numeric) => data.others(size),
            None => Vec::new(),
        };
        let plain = named.filter(|named| named.is_plain);
        if !candidates.is_empty() && (self.kind.is_some() || plain.is_some()) {
            (self.weights, self.kind) = (candidates, self.kind.or(plain.and_then(|named| named.kind)));
        } else if let Some((column, kind)) = data.evident_weights(size, &candidates) {
            (self.weights, self.kind) = (vec![column], Some(kind));
        } else if !is_chosen && let Some(header) = header {
            // Tables put their weights after the sizes, so `time,bytes` is a list unless a name hints otherwise.
            let doubtful = candidates.iter().find(|other| **other > size || named.is_some());
            if let Some(&other) = doubtful.filter(|_| !data.is_log(size)) {
                let (name, number) = (quoted(header.cell(other)), size + 1);
                let problem = format!(
                    "{name} may or may not count the messages of each size: `--kind histogram` says that it does, \
                     and `--kind list` or `--column {number}` that each row is one message"
                );
                return Err(SizesError::at(header.line, problem));
            }
            if let Some(responses) = responses {
                self.sizes.push(responses);
            }
        }
        Ok(())
    }

    /// With no name for the sizes, they come first, unless the first column can only be probabilities.
    fn by_position(&mut self, header: Option<&Row>, data: &Data) -> Result<(), SizesError> {
        let (first, last, width) = (data.columns[0], data.columns[data.columns.len() - 1], data.columns.len());
        let is_table = (2..=MAX_TABLE_COLUMNS).contains(&width) && self.kind != Some(Kind::List);
        let size = if data.is_fractions(first) && data.values(last).iter().any(|v| *v > 1.0) { last } else { first };
        let Some(header) = header else {
            if is_table && (data.rows.len() > 1 || width == 2) {
                (self.sizes, self.weights, self.is_by_position) = (vec![size], data.others(size), true);
            }
            return Ok(());
        };
        let named = header::weights(header, &data.columns, self.kind).filter(|named| named.is_plain);
        if let Some(named) = named
            && let [size] = data.others(named.column)[..]
        {
            return self.beside(size, Some(header), data, false);
        }
        self.sizes = vec![size];
        if is_table && self.kind.is_some() && data.rows.iter().any(Row::is_numeric) {
            (self.weights, self.is_by_position) = (data.others(size), true);
        } else if is_table && let Some((column, kind)) = data.evident_weights(size, &data.others(size)) {
            (self.weights, self.kind) = (vec![column], Some(kind));
        } else if width > 1 {
            let names = header::list(header, 0..header.cells.len());
            let fix = "`--column NAME` settles it, with `--kind histogram` if another column counts the messages";
            return Err(SizesError::at(header.line, format!("none of {names} is named as the sizes: {fix}")));
        }
        Ok(())
    }

    /// Takes the unit from the header, and notes every name that was not both understood and used.
    fn account_for(&mut self, header: &Row, is_chosen: bool) {
        let name = header.cell(self.sizes[0]);
        if let Some((factor, unit)) = header::unit(name) {
            if self.unit.is_some_and(|given| given != unit) {
                self.notes.push(format!("`--unit` overrides the unit in {}", quoted(name)));
            }
            (self.factor, self.unit) = (factor, self.unit.or(Some(unit)));
        }
        let is_unused = |column: &usize| !self.sizes.contains(column) && !self.weights.contains(column);
        let unused = header::list(header, (0..header.cells.len()).filter(is_unused));
        let are_weights_plain = header::weights(header, &self.weights, None).is_some_and(|named| named.is_plain);
        let is_understood =
            (is_chosen || header::is_plain_size(name)) && (self.weights.is_empty() || are_weights_plain);
        if is_understood && unused.is_empty() {
            return;
        }
        let mut note = format!("the sizes are from {}", header::list(header, self.sizes.clone()));
        if !self.weights.is_empty() {
            note += &format!(", weighted by {}", header::list(header, self.weights.clone()));
        }
        if !unused.is_empty() {
            note += &format!("; not read: {unused}");
        }
        if !is_chosen && header.cells.len() > 1 {
            note += "; `--column NAME` picks other sizes";
        }
        self.notes.push(note);
    }

    pub(super) fn weight(&self, row: &Row, column: usize) -> Result<f64, SizesError> {
        let weight = numbers::checked(row.cell(column), self.decimal.unwrap_or('.'), "weight");
        Ok(weight.map_err(|problem| SizesError::at(row.line, problem))?.value)
    }

    /// Reads a size, and records the unit that it names.
    pub(super) fn size(&self, row: &Row, column: usize, unit: &mut Option<Unit>) -> Result<f64, SizesError> {
        let (cell, here) = (row.cell(column), |problem: String| SizesError::at(row.line, problem));
        let Number { value, unit: named, has_suffix } =
            numbers::checked(cell, self.decimal.unwrap_or('.'), "size").map_err(here)?;
        if named.is_some_and(|named| *unit.get_or_insert(named) != named) {
            return Err(here("bytes and packets are mixed, here or with `--unit`".into()));
        }
        if self.decimal.is_none() && self.factor == 1.0 && numbers::is_grouped(cell, '.') {
            return Err(here(format!(
                "the dot in {cell} may mark decimals or thousands: write whole sizes with no dot"
            )));
        }
        let size = if has_suffix { value } else { value * self.factor };
        if size > numbers::MAX_SIZE {
            return Err(here(format!("the size {cell:.40} is past the limit of 1 TiB")));
        }
        Ok(size)
    }
}
