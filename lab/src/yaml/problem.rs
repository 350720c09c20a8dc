//! What is wrong with a file, where, and how to mend it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de;
use serde_saphyr::Location;

/// Where a value is in its file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub(super) location: Option<Location>,
    /// The keys that lead to it, as in `traffic[0].sizes`.
    pub(super) path: Arc<str>,
}

/// Something wrong, perhaps at a place in the file.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(super) place: Option<Place>,
    message: String,
}

impl Problem {
    pub(crate) fn anywhere(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into() }
    }

    /// Gives it a place, unless it has a more exact one already.
    pub(super) fn or_at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    pub(super) fn unknown_key(key: &str, known: &[&str]) -> Self {
        Self::anywhere(match key.split_once('.').filter(|(section, _)| known.contains(section)) {
            Some((section, inner)) => format!("unknown key {key:?}: write it as `{section}: {{ {inner}: ... }}`"),
            None => format!("unknown key {key:?}: {}", nearest(key, known)),
        })
    }

    /// Adds the file's name, and quotes the line.
    pub(crate) fn locate(self, text: &str, path: &Path) -> InputError {
        let Place { location, path: keys } = self.place.unwrap_or_default();
        let line = location.filter(|at| at.line() > 0).map(|at| {
            let source = without_bom(text).lines().nth(at.line() as usize - 1).unwrap_or_default();
            Line { number: at.line(), column: at.column(), text: source.replace(char::is_control, " ") }
        });
        let message = if keys.is_empty() { self.message } else { format!("in `{keys}`, {}", self.message) };
        InputError { file: path.display().to_string(), line, message }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::anywhere(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_key(key, known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::anywhere(format!("the key `{key}` is missing: add it"))
    }
}

/// Advice for a word that is none of `known`.
pub(crate) fn nearest(word: &str, known: &[&str]) -> String {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let best = known.iter().map(|candidate| (strsim::damerau_levenshtein(&word, candidate), candidate)).min();
    match best {
        Some((..=2, best)) => format!("did you mean `{best}`?"),
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "remove it".into(),
    }
}

/// Finds a word among `known`, whatever its case, and with `_` or a space in place of `-`.
pub(crate) fn choose(word: &str, what: &str, known: &[&str]) -> Result<usize, Problem> {
    let plain = |word: &str| word.trim().to_lowercase().replace(['_', ' '], "-");
    let found = known.iter().position(|candidate| plain(candidate) == plain(word));
    found.ok_or_else(|| Problem::anywhere(format!("there is no {what} {word:?}: {}", nearest(&plain(word), known))))
}

pub(super) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{FEFF}')
}

#[derive(Debug)]
struct Line {
    number: u64,
    column: u64,
    text: String,
}

/// What is wrong with an input file, where, and how to mend it.
#[derive(Debug)]
pub struct InputError {
    file: String,
    line: Option<Line>,
    message: String,
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_QUOTED: usize = 200;
        let Some(Line { number, column, text }) = &self.line else {
            return write!(f, "{}: {}", self.file, self.message);
        };
        write!(f, "{}, line {number}, column {column}: {}", self.file, self.message)?;
        if text.len() <= LONGEST_QUOTED && !text.trim().is_empty() {
            write!(f, "\n  {text}\n  {:>width$}", "^", width = LONGEST_QUOTED.min(*column as usize))?;
        }
        Ok(())
    }
}

impl std::error::Error for InputError {}
