//! Message sizes from whatever data people have: CDF tables, histograms, lists and captures.

mod cells;
mod layout;
mod table;
mod tally;

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use homafab_base::capture;
use homafab_proto::wire::{Content, PROTOCOL, Packet};
use layout::Layout;
use serde::Serialize;
use tally::Tally;

use crate::Distribution;

const PRESETS: [(&str, &str); 5] = [
    ("w1", include_str!("../../presets/w1.csv")),
    ("w2", include_str!("../../presets/w2.csv")),
    ("w3", include_str!("../../presets/w3.csv")),
    ("w4", include_str!("../../presets/w4.csv")),
    ("w5", include_str!("../../presets/w5.csv")),
];
/// The longest line.
const MAX_LINE: u64 = 1 << 20;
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

/// A line that is neither blank nor a comment.
struct Line {
    number: u64,
    text: String,
}

impl Reading {
    /// Reads one of the presets `w1` to `w5`, or else a file, which may be relative to `folder`.
    pub fn open(name: &str, folder: &Path, options: &ReadOptions) -> Result<Self, SizesError> {
        match PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name)) {
            Some((_, table)) => {
                let interpolation = options.interpolation.or(Some(Interpolation::Step));
                Self::read(table.as_bytes(), &ReadOptions { interpolation, ..*options })
            }
            None => Self::read(File::open(folder.join(name)).map_err(SizesError::new)?, options),
        }
    }

    /// Reads text or a capture. A list or a capture may be of any length.
    pub fn read(mut input: impl Read, options: &ReadOptions) -> Result<Self, SizesError> {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start).map_err(SizesError::new)?;
        let input = start.as_slice().chain(input);
        if capture::is_capture(&start) {
            return read_capture(input);
        }
        if start.starts_with(&[0x1F, 0x8B]) || start.starts_with(b"PK\x03\x04") {
            return Err(SizesError::new("this is a compressed file or a workbook: unpack it, or save it as CSV"));
        }
        let mut lines = lines(BufReader::new(encoding_rs_io::DecodeReaderBytes::new(input)));
        let (mut sample, mut bytes) = (Vec::new(), 0);
        while let Some(line) = (sample.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES).then(|| lines.next()).flatten() {
            let line = line?;
            bytes += line.text.len();
            sample.push(line);
        }
        let layout = Layout::detect(&sample, options)?;
        let rows = sample.into_iter().skip(layout.first_row).map(Ok).chain(lines);
        if layout.weights.is_empty() {
            tally::read_list(&layout, rows, options)
        } else {
            table::read(&layout, rows, options)
        }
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

/// The lines that hold anything, without their comments. A lone CR ends a line too.
fn lines(mut input: impl BufRead) -> impl Iterator<Item = Result<Line, SizesError>> {
    let (mut number, mut after_cr, mut bytes) = (0, false, Vec::new());
    let mut next = move || loop {
        bytes.clear();
        let end = loop {
            let buffer = input.fill_buf().map_err(SizesError::new)?;
            let found = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (end, taken) = (found.map(|at| buffer[at]), found.unwrap_or(buffer.len()));
            bytes.extend_from_slice(&buffer[..taken]);
            input.consume(taken + usize::from(end.is_some()));
            if bytes.len() as u64 > MAX_LINE {
                return Err(SizesError::at(number + 1, "the line is longer than the limit of 1 MiB"));
            }
            if end.is_some() || taken == 0 {
                break end;
            }
        };
        if end.is_none() && bytes.is_empty() {
            return Ok(None);
        }
        let is_rest_of_crlf = after_cr && bytes.is_empty() && end == Some(b'\n');
        (number, after_cr) = (number + u64::from(!is_rest_of_crlf), end == Some(b'\r'));
        let text = String::from_utf8_lossy(&bytes);
        let text = cells::without_comment(text.trim_start_matches('\u{FEFF}'));
        if !text.chars().all(|c| c.is_whitespace() || ",;|\"".contains(c)) {
            return Ok(Some(Line { number, text: text.into() }));
        }
    };
    std::iter::from_fn(move || next().transpose())
}

/// Counts each message by its first packet, as the switch's histogram does.
fn read_capture(input: impl Read) -> Result<Reading, SizesError> {
    let mut tally = Tally::default();
    let count = |captured: capture::Captured<'_>| {
        let ip = captured.packet.ok().filter(|ip| ip.header.protocol == PROTOCOL);
        if let Some(Ok(Packet { content: Content::Data(data), .. })) = ip.map(|ip| Packet::parse(ip.payload))
            && data.offset == 0
            && !data.retransmit
        {
            tally.add(data.message_length.into());
        }
        io::Result::Ok(())
    };
    capture::read(input, count).map_err(SizesError::new)?;
    if tally.count() == 0 {
        return Err(SizesError::new("the capture has no Homa message"));
    }
    Reading::new(tally.segments(), Kind::Capture, tally.count(), Some(Unit::Bytes), &ReadOptions::default())
}
