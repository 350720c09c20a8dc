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
            if cells.len() < 2 {
                // A column that is empty throughout still leaves its separators.
                return usize::from(numbers > 0 && separator != ' ' && line.text.ends_with(separator));
            }
            usize::from(numbers > 0) + 2 * usize::from(is_clean)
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

fn is_numeric(row: &[String]) -> bool {
    row.iter().all(|cell| cell.is_empty() || is_number(cell))
}

/// The first column whose name is one of these words or, failing that, has one in it.
fn column(names: &[String], known: &[&str]) -> Option<usize> {
    let is_known = |word: &String| known.contains(&word.as_str());
    let exact = names.iter().position(|name| is_known(&name.to_lowercase()));
    exact.or_else(|| names.iter().position(|name| words(name).iter().any(is_known)))
}

/// The header's row and its column of sizes. It is the last line of words that is as wide as the data.
fn find_header(rows: &[Vec<String>], separator: char) -> Option<(usize, usize)> {
    let has_number = |row: &Vec<String>| row.iter().any(|cell| is_number(cell));
    let heads_data = |index: &usize| !has_number(&rows[*index]) && rows[index + 1..].iter().any(has_number);
    let first_numeric = rows.iter().position(|row| is_numeric(row)).unwrap_or(rows.len());
    (0..first_numeric).rev().filter(heads_data).find_map(|index| {
        let (names, width) = (&rows[index], rows[index + 1..].iter().map(Vec::len).max()?);
        let size = column(names, &SIZE_WORDS)?;
        // Split at its spaces, a title such as "Flow sizes" looks like two names.
        let names_weights =
            [&CDF_WORDS[..], &HISTOGRAM_WORDS, &SHARE_WORDS].iter().any(|known| column(names, known).is_some());
        let is_title = separator == ' ' && (names.len() != width || size != 0 && !names_weights);
        (names.len() >= width && !is_title).then_some((index, size))
    })
}

/// Where the data starts in a file with no header. A damaged first row must not pass for a title.
fn find_data(rows: &[Vec<String>]) -> Option<usize> {
    let whole = rows.iter().position(|row| is_numeric(row))?;
    let is_damaged = |row: &&Vec<String>| row.len() == rows[whole].len() && row.iter().any(|cell| is_number(cell));
    Some(whole - rows[..whole].iter().rev().take_while(is_damaged).count())
}

impl Layout {
    pub(super) fn detect(sample: &[Line], options: &ReadOptions) -> Result<Self, SizesError> {
        let mut separator = separator(sample);
        if matches!(separator, ',' | ' ') && is_one_column(sample, separator, options)? {
            separator = '\t';
        }
        let rows: Vec<_> = sample.iter().map(|line| cells::split(&line.text, separator)).collect();
        let header = find_header(&rows, separator);
        let Some(first_row) = header.map(|(row, _)| row + 1).or_else(|| find_data(&rows)) else {
            let lack = "there is no row of numbers, and no header with a column such as `size` or `bytes` above any";
            return Err(sample
                .first()
                .map_or(SizesError::at(1, "the file is empty"), |line| SizesError::at(line.number, lack)));
        };
        let data = &rows[first_row..];
        let mark = data.iter().flatten().filter(|cell| is_number(cell)).find_map(|cell| cells::decimal_mark(cell));
        let mut layout = Self {
            separator,
            decimal: mark.unwrap_or('.'),
            decimal_is_known: mark.is_some(),
            first_row,
            sizes: None,
            weights: Vec::new(),
            kind: options.kind,
            unit: options.unit,
            factor: 1.0,
            stated_mean: None,
        };
        let widest =
            data.iter().max_by_key(|row| row.iter().filter(|cell| !cell.is_empty()).count()).unwrap_or(&data[0]);
        let used: Vec<_> = (0..widest.len()).filter(|column| !widest[*column].is_empty()).collect();
        if let Some((row, size)) = header {
            layout.read_header(&rows[row], size);
            if layout.weights.is_empty() && is_numeric(widest) && matches!(used[..], [first, _] if first == size) {
                layout.weights = vec![used[1]];
            }
        } else if (2..=MAX_TABLE_COLUMNS).contains(&used.len()) && (data.len() > 1 || used.len() == 2) {
            (layout.sizes, layout.weights) = (Some(vec![used[0]]), used[1..].into());
            if let [mean] = &data[0][..] {
                layout.stated_mean = cells::number(mean, layout.decimal).map(|mean| mean.value);
                layout.first_row += usize::from(options.kind != Some(Kind::List));
            }
        }
        match layout.kind {
            Some(Kind::List) => {
                (layout.weights, layout.sizes) = (Vec::new(), layout.sizes.filter(|_| header.is_some()))
            }
            Some(_) if layout.weights.is_empty() => {
                return Err(SizesError::at(sample[first_row].number, "a CDF or a histogram needs a second column"));
            }
            _ => {}
        }
        Ok(layout)
    }

    fn read_header(&mut self, names: &[String], size: usize) {
        let [cdf, histogram, share] = [&CDF_WORDS[..], &HISTOGRAM_WORDS, &SHARE_WORDS]
            .map(|known| column(names, known).filter(|found| *found != size));
        let named = words(&names[size]).iter().filter_map(|word| cells::suffix(word)).find(|(_, unit)| unit.is_some());
        if let Some((factor, unit)) = named {
            (self.factor, self.unit) = (factor, self.unit.or(unit));
        }
        // Our own `messages.csv` has the responses in a column of their own.
        let responses = names.iter().position(|name| name.eq_ignore_ascii_case("response_bytes"));
        self.sizes = Some([size].into_iter().chain(responses.filter(|column| *column != size)).collect());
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
