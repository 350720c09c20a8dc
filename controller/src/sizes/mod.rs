//! Message sizes from whatever data people have: CDF tables, histograms, lists and captures.
//!
//! Text goes through `rows` (cells), `layout` (which column is what), and then `table` or `tally`.

#[cfg(feature = "captures")]
mod capture;
mod data;
mod header;
mod layout;
mod numbers;
mod rows;
mod separator;
mod table;
mod tally;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use layout::{Layout, Sample};
use rows::Rows;
use serde::Serialize;

use crate::Distribution;

const PRESETS: [(&str, &str); 5] = [
    ("w1", include_str!("../../presets/w1.csv")),
    ("w2", include_str!("../../presets/w2.csv")),
    ("w3", include_str!("../../presets/w3.csv")),
    ("w4", include_str!("../../presets/w4.csv")),
    ("w5", include_str!("../../presets/w5.csv")),
];
/// How many lines, or bytes, the layout is judged by. The rest of a file only streams past.
const SAMPLE_LINES: usize = 1_000;
const SAMPLE_BYTES: usize = 4 << 20;

/// What a file's sizes count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// Bytes.
    Bytes,
    /// Packets of [`ReadOptions::packet_bytes`].
    Packets,
}

/// Where the messages of a table's row lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    /// All at the row's size.
    Step,
    /// Evenly between the previous row's size and this one's.
    Linear,
}

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Sizes, each with the share of messages up to it.
    Cdf,
    /// Sizes, each with its own count or share.
    Histogram,
    /// One size for each message.
    List,
    /// Homa packets.
    Capture,
}

/// What a file may leave open. `None` goes by what the file shows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// What the file holds.
    pub kind: Option<Kind>,
    /// What its sizes count.
    pub unit: Option<Unit>,
    /// How to read between a table's rows.
    pub interpolation: Option<Interpolation>,
    /// The payload of one packet.
    pub packet_bytes: u32,
}

impl Default for ReadOptions {
    /// Nothing settled, and TCP's 1,460 bytes to a packet, which published tables assume.
    fn default() -> Self {
        Self { kind: None, unit: None, interpolation: None, packet_bytes: 1_460 }
    }
}

/// A distribution, and how it was read.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reading {
    /// The sizes, in bytes.
    #[serde(skip)]
    pub distribution: Distribution,
    /// What the file held.
    pub kind: Kind,
    /// Its rows, or its messages.
    pub rows: u64,
    /// What its sizes were taken to count.
    pub unit: Unit,
    /// How it was read between rows.
    pub interpolation: Interpolation,
    /// The mean in the file's own unit.
    pub mean: f64,
    /// What the file left open, and the flag that settles each.
    pub notes: Vec<String>,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.interpolation == Interpolation::Step { "step" } else { "linear" };
        match self.kind {
            Kind::Cdf => write!(f, "a {how} CDF of {} rows", self.rows)?,
            Kind::Histogram => write!(f, "a {how} histogram of {} rows", self.rows)?,
            Kind::List => write!(f, "a list of {} sizes", self.rows)?,
            Kind::Capture => write!(f, "a capture of {} Homa messages", self.rows)?,
        }
        match self.unit {
            Unit::Bytes => write!(f, " in bytes; mean {:.1} bytes", self.mean),
            Unit::Packets => {
                write!(f, " in packets; mean {:.1} packets, or {:.0} bytes", self.mean, self.distribution.mean())
            }
        }
    }
}

/// Why sizes could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}{message}", line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct SizesError {
    line: Option<u64>,
    message: String,
}

impl SizesError {
    fn new(message: impl fmt::Display) -> Self {
        Self { line: None, message: message.to_string() }
    }

    fn at(line: u64, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }
}

/// Text from the file, made short and safe to print.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

impl Reading {
    /// Reads one of the presets `w1` to `w5`, or else a file, which may be relative to `folder`.
    pub fn open(name: &str, folder: &Path, options: &ReadOptions) -> Result<Self, SizesError> {
        Self::open_column(name, folder, None, options)
    }

    /// As [`open`](Self::open), with the sizes in `column`: a name in the header, or a number from 1.
    pub fn open_column(
        name: &str,
        folder: &Path,
        column: Option<&str>,
        options: &ReadOptions,
    ) -> Result<Self, SizesError> {
        match PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name)) {
            Some((_, table)) => {
                let interpolation = options.interpolation.or(Some(Interpolation::Step));
                Self::read_column(table.as_bytes(), column, &ReadOptions { interpolation, ..*options })
            }
            None => Self::read_column(File::open(folder.join(name)).map_err(SizesError::new)?, column, options),
        }
    }

    /// Reads text or a capture. A list or a capture may be of any length.
    pub fn read(input: impl Read, options: &ReadOptions) -> Result<Self, SizesError> {
        Self::read_column(input, None, options)
    }

    /// As [`read`](Self::read), with the sizes in `column`: a name in the header, or a number from 1.
    pub fn read_column(mut input: impl Read, column: Option<&str>, options: &ReadOptions) -> Result<Self, SizesError> {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start).map_err(SizesError::new)?;
        let input = start.as_slice().chain(input);
        if homafab_base::capture::is_capture(&start) {
            if column.is_some() {
                return Err(SizesError::new("a capture has no columns: leave out `--column`"));
            }
            #[cfg(feature = "captures")]
            return capture::read(input);
            #[cfg(not(feature = "captures"))]
            return Err(SizesError::new(
                "this is a capture, and reading one needs homafab-controller's feature `captures`",
            ));
        }
        if start.starts_with(&[0x1F, 0x8B]) || start.starts_with(b"PK\x03\x04") {
            return Err(SizesError::new("this is a compressed file or a workbook: unpack it, or save it as CSV"));
        }
        read_text(input, column, options)
    }

    /// Finishes a reading whose segments are in the file's own unit.
    fn new(
        segments: Vec<crate::Segment>,
        kind: Kind,
        rows: u64,
        unit: Option<Unit>,
        options: &ReadOptions,
    ) -> Result<Self, SizesError> {
        // No real table of bytes has most of its messages this short.
        const SUSPICIOUS_MEDIAN: u64 = 64;
        let scale = if unit == Some(Unit::Packets) { f64::from(options.packet_bytes.max(1)) } else { 1.0 };
        let scaled = segments.into_iter().map(|s| crate::Segment { low: s.low * scale, high: s.high * scale, ..s });
        let distribution =
            Distribution::new(scaled).ok_or_else(|| SizesError::new("there is no message of one byte or more"))?;
        let mut notes = Vec::new();
        if unit.is_none() && distribution.sample(0.5) < SUSPICIOUS_MEDIAN {
            notes.push("the file does not say what its sizes count, and they are small for bytes: `--unit packets` or `--unit bytes` settles it".into());
        }
        let (unit, mean) = (unit.unwrap_or(Unit::Bytes), distribution.mean() / scale);
        Ok(Self { distribution, kind, rows, unit, interpolation: Interpolation::Step, mean, notes })
    }
}

fn read_text(input: impl Read, column: Option<&str>, options: &ReadOptions) -> Result<Reading, SizesError> {
    let mut lines = rows::lines(input).fuse();
    let (mut start, mut count, mut bytes) = (Vec::new(), 0, 0);
    while count < SAMPLE_LINES && bytes < SAMPLE_BYTES {
        let Some(line) = lines.next().transpose().map_err(SizesError::new)? else { break };
        count += usize::from(!rows::is_comment(&line.text));
        bytes += size_of_val(&line) + line.text.len();
        start.push(line);
    }
    let separator = separator::detect(&start, options.kind, column.is_some())?;
    let last_line = start.last().map_or(0, |line| line.number);
    let comments = start.iter().take_while(|line| rows::is_comment(&line.text));
    let commented_header = comments.last().filter(|line| header::mentions_size(&line.text)).map(|line| line.number);

    let mut rows = Rows::new(start.into_iter().map(Ok).chain(lines), separator);
    let mut sample = Sample { rows: Vec::new(), is_whole_file: true, is_spaced: separator == ' ' };
    while sample.is_whole_file
        && let Some(row) = rows.next().transpose()?
    {
        sample.is_whole_file = row.line <= last_line;
        sample.rows.push(row);
    }
    let mut layout = Layout::detect(&sample, column, options)?;
    let header = layout.header.map(|index| sample.rows[index].cells.clone());
    if let (Some(line), None) = (commented_header, &header) {
        layout.notes.push(format!("line {line} is a comment, and was not read: if it is the header, remove its mark"));
    }
    let data = sample.rows.into_iter().skip(layout.first_row).map(Ok).chain(&mut rows);
    let data = data.filter(|row| !row.as_ref().is_ok_and(|row| Some(&row.cells) == header.as_ref()));
    let mut reading = if layout.weights.is_empty() {
        tally::read_list(&layout, data, options)
    } else {
        table::read(&layout, data, options)
    }?;
    reading.notes.extend(layout.notes.into_iter().chain(rows.note()));
    Ok(reading)
}
