//! From text to rows of cells. The `csv` crate splits them; this file keeps comments from it, and numbers the lines.

use std::io::{self, BufReader, Cursor, Read};

use super::SizesError;
use super::numbers::{is_number, suffix};

/// The longest row, in bytes.
const MAX_ROW: usize = 1 << 20;
const TOO_LONG: &str = "the row is longer than the limit of 1 MiB, or a quote in it is never closed";
/// What a spreadsheet leaves in a cell that it could not compute. These are not comments.
const SPREADSHEET_ERRORS: [&str; 6] = ["#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"];

#[derive(Clone)]
pub(super) struct Line {
    pub number: u64,
    pub text: String,
}

/// Trimmed cells, with no empty ones at the end.
pub(super) struct Row {
    /// The line on which the row starts.
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    /// Empty past the row's end.
    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub(super) fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.cells.iter().all(|cell| cell.is_empty() || is_number(cell))
    }

    /// A row such as `Total,200`, or a comment that a spreadsheet has put in quotes.
    fn is_remark(&self) -> bool {
        let label = self.cell(0).split(|c: char| !c.is_alphabetic() && c != '_').next().unwrap_or_default();
        let is_total = ["total", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word));
        is_comment(self.cell(0)) && !self.has_number()
            || is_total && self.cells.iter().any(|cell| cell.contains(char::is_numeric))
    }
}

/// The lines that are not blank. LF, CRLF and a lone CR each end one.
pub(super) fn lines(input: impl Read) -> impl Iterator<Item = io::Result<Line>> {
    let mut input = BufReader::new(encoding_rs_io::DecodeReaderBytes::new(input)).bytes().peekable();
    let (mut number, mut bytes) = (0, Vec::new());
    let mut next = move || {
        while input.peek().is_some() {
            number += 1;
            bytes.clear();
            while let Some(byte) = input.next().transpose()? {
                if byte == b'\r' {
                    input.next_if(|next| matches!(next, Ok(b'\n')));
                }
                if matches!(byte, b'\r' | b'\n') {
                    break;
                }
                if bytes.len() == MAX_ROW {
                    return Err(io::Error::other(SizesError::at(number, TOO_LONG)));
                }
                bytes.push(byte);
            }
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{FEFF}');
            if !text.trim().is_empty() {
                return Ok(Some(Line { number, text: text.into() }));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

pub(super) fn is_comment(text: &str) -> bool {
    ["#", "//", "%", "```"].iter().any(|mark| text.starts_with(mark))
        && !SPREADSHEET_ERRORS.iter().any(|error| text.starts_with(error))
}

/// A comment starts the line, or is a `#` after white space and outside quotes.
fn without_comment(line: &str) -> &str {
    if is_comment(line.trim_start()) {
        return "";
    }
    let mut marks = line.match_indices('#').map(|(at, _)| line.split_at(at));
    match marks.find(|(before, rest)| before.ends_with(char::is_whitespace) && is_comment(rest)) {
        Some((before, _)) if before.matches('"').count() % 2 == 0 => before,
        _ => line,
    }
}

/// Gives `csv` one line at a time, and so knows whether a line starts a row or continues a quoted cell.
struct Feed<I> {
    lines: I,
    separator: char,
    pending: Cursor<String>,
    /// Where the row that `csv` is reading started, and its length so far. That is 0 between rows.
    row_line: u64,
    row_bytes: usize,
}

impl<I: Iterator<Item = io::Result<Line>>> Read for Feed<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending.position() == self.pending.get_ref().len() as u64 {
            let Some(line) = self.lines.next().transpose()? else {
                if self.row_bytes > 0 {
                    return Err(io::Error::other(SizesError::at(self.row_line, "a quote in this row is never closed")));
                }
                return Ok(0);
            };
            let mut text = line.text.as_str();
            if self.row_bytes == 0 {
                (self.row_line, text) = (line.number, without_comment(text));
            }
            self.row_bytes += text.len();
            if self.row_bytes > MAX_ROW {
                return Err(io::Error::other(SizesError::at(self.row_line, TOO_LONG)));
            }
            if !text.is_empty() {
                self.pending = Cursor::new(for_csv(text, self.separator) + "\n");
            }
        }
        self.pending.read(buffer)
    }
}

/// `csv` has one separator, and sees a quote only straight after it: `a, "b"` must become `a,"b"`.
fn for_csv(line: &str, separator: char) -> String {
    if separator == ' ' {
        return line.replace('\t', " ");
    }
    let mut text = String::with_capacity(line.len() + 1);
    for c in line.chars() {
        if c == '"' {
            let before = text.trim_end_matches(' ');
            if before.is_empty() || before.ends_with(separator) {
                text.truncate(before.len());
            }
        }
        text.push(c);
    }
    text
}

/// The rows that hold anything. A space as separator stands for any run of spaces and tabs.
pub(super) struct Rows<I> {
    reader: csv::Reader<Feed<I>>,
    record: csv::StringRecord,
    /// How many rows were left out as totals or quoted comments, and the line of the last.
    remarks: u64,
    last_remark: u64,
}

impl<I: Iterator<Item = io::Result<Line>>> Rows<I> {
    pub(super) fn new(lines: I, separator: char) -> Self {
        let feed = Feed { lines, separator, pending: Cursor::default(), row_line: 0, row_bytes: 0 };
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(separator as u8).has_headers(false).flexible(true).from_reader(feed);
        Self { reader, record: csv::StringRecord::new(), remarks: 0, last_remark: 0 }
    }

    pub(super) fn note(&self) -> Option<String> {
        let Self { remarks, last_remark, .. } = self;
        (*remarks > 0)
            .then(|| format!("rows left out as totals or comments: {remarks}, the last on line {last_remark}"))
    }

    fn read(&mut self) -> Result<Option<Row>, SizesError> {
        while self.reader.read_record(&mut self.record).map_err(SizesError::new)? {
            let feed = self.reader.get_mut();
            feed.row_bytes = 0;
            let cells = self.record.iter().map(str::trim);
            let mut cells = if feed.separator == ' ' { join_units(cells) } else { cells.map(String::from).collect() };
            // Bare separators of another kind, such as `,,` in a file of one column, are blank too.
            while cells.last().is_some_and(|cell| cell.chars().all(|c| ",;|\" ".contains(c))) {
                cells.pop();
            }
            let row = Row { line: feed.row_line, cells };
            if row.is_remark() {
                (self.remarks, self.last_remark) = (self.remarks + 1, row.line);
            } else if !row.cells.is_empty() {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

impl<I: Iterator<Item = io::Result<Line>>> Iterator for Rows<I> {
    type Item = Result<Row, SizesError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Where spaces separate cells, `10 KB`, `50 %` and `size (KB)` are still one cell each.
fn join_units<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut cells: Vec<String> = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let unit = word.trim_matches(['(', ')', '[', ']']);
        match cells.last_mut() {
            Some(last) if (unit != word || last.ends_with(char::is_numeric)) && suffix(unit).is_some() => *last += word,
            _ => cells.push(word.into()),
        }
    }
    cells
}
