//! Works out from a file's first lines how it is laid out.

use super::cells::{self, Number, SEPARATORS};
use super::{Kind, Line, ReadOptions, SizesError, Unit};

/// With more columns than this and no header, every cell is a size.
const MAX_TABLE_COLUMNS: usize = 4;

const SIZE_WORDS: [&str; 9] = ["size", "sizes", "bytes", "length", "len", "packets", "pkts", "msgsize", "flowsize"];
const CDF_WORDS: [&str; 6] = ["cdf", "ecdf", "cum", "cumulative", "percentile", "quantile"];
const HISTOGRAM_WORDS: [&str; 9] = ["count", "counts", "freq", "frequency", "weight", "pdf", "pmf", "messages", "n"];
/// These head a column that may or may not be cumulative.
const SHARE_WORDS: [&str; 6] = ["prob", "probability", "percent", "fraction", "share", "p"];

pub(super) struct Layout {
    pub separator: char,
    pub decimal: char,
    /// Whether any cell showed which mark is the decimal one.
    decimal_is_known: bool,
    /// The index of the first line of data.
    pub first_row: usize,
    /// The columns with sizes. A list may have several, and `None` is all of them.
    pub sizes: Option<Vec<usize>>,
    /// The columns that may hold the weights. A list has none.
    pub weights: Vec<usize>,
    /// In our `messages.csv`, the column that names the transport.
    pub transport: Option<usize>,
    pub kind: Option<Kind>,
    pub unit: Option<Unit>,
    /// What a header such as "size (KB)" multiplies bare sizes by.
    factor: f64,
    /// The mean that stands alone above some tables.
    pub stated_mean: Option<f64>,
}

fn words(cell: &str) -> Vec<String> {
    cell.to_lowercase().split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn is_number(cell: &str) -> bool {
    cells::number(cell, '.').or_else(|| cells::number(cell, ',')).is_some()
}

/// The separator under which most lines have several numbers and little else.
fn separator(sample: &[Line]) -> char {
    let score = |separator: char| -> usize {
        let line_score = |line: &Line| {
            let cells = cells::split(&line.text, separator);
            let numbers = cells.iter().filter(|cell| is_number(cell)).count();
            let is_clean = cells.iter().all(|cell| cell.is_empty() || is_number(cell));
            if cells.len() < 2 { 0 } else { usize::from(numbers > 0) + 2 * usize::from(is_clean) }
        };
        sample.iter().map(line_score).sum()
    };
    // Reversed, so that the first of equals wins.
    SEPARATORS.into_iter().rev().max_by_key(|separator| score(*separator)).unwrap_or('\t')
}

/// Whether a file that splits at commas or spaces is really one column, with its thousands marked.
fn is_one_column(sample: &[Line], separator: char, options: &ReadOptions) -> Result<bool, SizesError> {
    let rows: Vec<_> =
        sample.iter().filter(|line| line.text.trim_start().starts_with(|c: char| c.is_ascii_digit())).collect();
    let marked: Vec<_> = rows.iter().filter(|line| line.text.trim().contains(separator)).collect();
    if marked.is_empty() || !marked.iter().all(|line| cells::is_grouped(line.text.trim(), separator)) {
        return Ok(false);
    }
    let has_header = sample
        .iter()
        .any(|line| cells::split(&line.text, separator).iter().filter(|cell| !is_number(cell)).count() == 2);
    let is_plain =
        |line: &&&Line| line.text.trim().split(separator).skip(1).map(|group| group.starts_with('0')).eq([false]);
    match options.kind {
        Some(kind) => Ok(kind == Kind::List),
        None if marked.len() < rows.len() || !marked.iter().all(is_plain) => Ok(true),
        None if has_header || separator == ' ' => Ok(false),
        None => {
            let fix = "`--kind list` or `--kind histogram` settles it";
            Err(SizesError::at(
                marked[0].number,
                format!("{} may be one size, or a size and a count: {fix}", marked[0].text.trim()),
            ))
        }
    }
}

impl Layout {
    pub(super) fn detect(sample: &[Line], options: &ReadOptions) -> Result<Self, SizesError> {
        let mut separator = separator(sample);
        if matches!(separator, ',' | ' ') && is_one_column(sample, separator, options)? {
            separator = '\t';
        }
        let rows: Vec<_> = sample.iter().map(|line| cells::split(&line.text, separator)).collect();
        let is_numeric = |row: &[String]| row.iter().all(|cell| cell.is_empty() || is_number(cell));
        let column = |row: &[String], names: &[&str]| {
            row.iter().position(|cell| words(cell).iter().any(|word| names.contains(&word.as_str())))
        };

        // A header names a column in which the next line has a number. Any other text is a title.
        let first_numeric = rows.iter().position(|row| is_numeric(row));
        let header = (1..rows.len().min(first_numeric.map_or(usize::MAX, |first| first + 1))).rev().find_map(|next| {
            let (row, below) = (&rows[next - 1], &rows[next]);
            let size = column(row, &SIZE_WORDS)
                .filter(|size| !is_number(&row[*size]) && below.get(*size).is_some_and(|cell| is_number(cell)));
            size.filter(|_| row.len() >= below.len() && (row.len() == below.len() || !is_numeric(below)))
                .map(|size| (next, size))
        });
        let Some(mut first_row) = header.map(|(next, _)| next).or(first_numeric) else {
            return Err(SizesError::at(
                sample.first().map_or(1, |line| line.number),
                match sample.len() {
                    0 => "the file is empty",
                    _ => "there is no row of numbers, and no header with a column such as `size` or `bytes`",
                },
            ));
        };
        // A damaged first row of data must not pass for a title.
        if let Some(above) =
            first_row.checked_sub(1).filter(|above| header.is_none() && rows[*above].len() == rows[first_row].len())
            && rows[above].first().is_some_and(|cell| is_number(cell))
        {
            first_row = above;
        }

        let marks = rows[first_row..]
            .iter()
            .flatten()
            .filter(|cell| is_number(cell))
            .find_map(|cell| cells::decimal_mark(cell));
        let mut layout = Self {
            separator,
            decimal: marks.unwrap_or('.'),
            decimal_is_known: marks.is_some(),
            first_row,
            sizes: None,
            weights: Vec::new(),
            transport: None,
            kind: options.kind,
            unit: options.unit,
            factor: 1.0,
            stated_mean: None,
        };
        if let [mean, next, ..] = &rows[first_row..]
            && (mean.len(), header) == (1, None)
            && (2..=MAX_TABLE_COLUMNS).contains(&next.len())
        {
            layout.stated_mean = cells::number(&mean[0], layout.decimal).map(|mean| mean.value);
            layout.first_row += 1;
        }
        let data = &rows[layout.first_row];
        let numeric: Vec<_> = (0..data.len()).filter(|column| !data[*column].is_empty()).collect();
        match header {
            Some((next, size)) => {
                let names = &rows[next - 1];
                let named = |words: &[&str]| column(names, words).filter(|found| *found != size);
                layout.read_header(names, size, [named(&CDF_WORDS), named(&HISTOGRAM_WORDS), named(&SHARE_WORDS)]);
                if layout.weights.is_empty() && numeric.len() == 2 && is_numeric(data) && size == numeric[0] {
                    layout.weights = vec![numeric[1]];
                }
            }
            None if (2..=MAX_TABLE_COLUMNS).contains(&numeric.len())
                && (rows.len() > layout.first_row + 1 || numeric.len() == 2) =>
            {
                (layout.sizes, layout.weights) = (Some(vec![numeric[0]]), numeric[1..].into());
            }
            None => {}
        }
        match layout.kind.filter(|_| layout.weights.is_empty() || options.kind == Some(Kind::List)) {
            Some(Kind::List) => {
                (layout.weights, layout.sizes) = (Vec::new(), layout.sizes.filter(|_| header.is_some()))
            }
            Some(_) => {
                return Err(SizesError::at(
                    sample[layout.first_row].number,
                    "a CDF or a histogram needs a second column",
                ));
            }
            None => {}
        }
        Ok(layout)
    }

    fn read_header(&mut self, names: &[String], size: usize, [cdf, histogram, share]: [Option<usize>; 3]) {
        let named = words(&names[size]).iter().filter_map(|word| cells::suffix(word)).find(|(_, unit)| unit.is_some());
        if let Some((factor, unit)) = named {
            (self.factor, self.unit) = (factor, self.unit.or(unit));
        }
        let exactly = |name: &str| names.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        self.transport = exactly("transport");
        self.sizes = Some(
            [Some(size), exactly("response_bytes").filter(|column| *column != size)].into_iter().flatten().collect(),
        );
        let (weight, kind) = match (cdf, histogram) {
            (Some(cdf), _) if self.kind != Some(Kind::Histogram) => (Some(cdf), Some(Kind::Cdf)),
            (_, Some(histogram)) => (Some(histogram), Some(Kind::Histogram)),
            _ => (share.or(cdf), None),
        };
        (self.weights, self.kind) = (weight.into_iter().collect(), self.kind.or(kind));
    }

    /// Reads a size, and notes the unit that it names.
    pub(super) fn size(&self, cell: Option<&String>, unit: &mut Option<Unit>) -> Result<f64, String> {
        let Number { value, unit: named, has_suffix } = cells::checked(cell, self.decimal, "size")?;
        if named.is_some_and(|named| *unit.get_or_insert(named) != named) {
            return Err("bytes and packets are mixed, here or with `--unit`".into());
        }
        let is_open = |cell: &&String| !self.decimal_is_known && self.factor == 1.0 && cells::is_grouped(cell, '.');
        if let Some(cell) = cell.filter(is_open) {
            return Err(format!("the dot in {cell} may mark decimals or thousands: write whole sizes with no dot"));
        }
        Ok(if has_suffix { value } else { value * self.factor })
    }
}
