//! The lines of a text file, however it was saved.

use std::io::{BufRead, BufReader};

use encoding_rs_io::DecodeReaderBytes;

use crate::error::{Result, TraceError};
use crate::files::Input;

/// The longest line, in bytes.
pub(crate) const MAX_LINE: usize = 1 << 20;

pub(crate) struct Line {
    pub number: u64,
    pub text: String,
}

impl Line {
    pub(crate) fn error(&self, message: impl std::fmt::Display) -> TraceError {
        TraceError::at(self.number, message)
    }

    /// Whether it is a comment, or the fence of a block that was pasted from Markdown.
    pub(crate) fn is_remark(&self) -> bool {
        let starts_with = |marks: &[&str]| marks.iter().any(|mark| self.text.trim_start().starts_with(mark));
        // The second are what a spreadsheet leaves in a cell that it could not compute.
        starts_with(&["#", "//", "```"]) && !starts_with(&["#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"])
    }

    /// Its words, up to any `#`.
    pub(crate) fn words(&self) -> Vec<&str> {
        self.text.split('#').next().unwrap_or_default().split_whitespace().collect()
    }
}

/// Those that are not blank. LF, CRLF and a lone CR each end one.
pub(crate) struct Lines<'a> {
    input: BufReader<DecodeReaderBytes<Input<'a>, Vec<u8>>>,
    number: u64,
    is_after_cr: bool,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(input: Input<'a>) -> Self {
        Self { input: BufReader::new(DecodeReaderBytes::new(input)), number: 0, is_after_cr: false }
    }

    fn read(&mut self) -> Result<Option<Line>> {
        let mut bytes = Vec::new();
        loop {
            let buffer = self.input.fill_buf().map_err(|error| TraceError::at(self.number + 1, error))?;
            if std::mem::take(&mut self.is_after_cr) && buffer.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            let (length, is_last) = (end.unwrap_or(buffer.len()), buffer.is_empty());
            bytes.extend_from_slice(&buffer[..length]);
            self.is_after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if bytes.len() > MAX_LINE {
                return Err(TraceError::at(self.number + 1, "the line is longer than the limit of 1 MiB"));
            }
            if end.is_none() && !is_last {
                continue;
            }
            self.number += 1;
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{FEFF}');
            if !text.trim().is_empty() {
                return Ok(Some(Line { number: self.number, text: text.into() }));
            }
            if is_last {
                return Ok(None);
            }
            bytes.clear();
        }
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
