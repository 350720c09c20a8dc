//! What is wrong with a trace, and where.

use std::fmt::Display;

use homafab_base::settings::SettingError;

pub(crate) type Result<T> = std::result::Result<T, TraceError>;

#[derive(Debug)]
pub(crate) struct TraceError {
    /// Given only where a trace has several files.
    pub file: Option<String>,
    /// Such as "line 7".
    pub place: Option<String>,
    pub message: String,
}

impl TraceError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { file: None, place: None, message: message.to_string() }
    }

    pub(crate) fn at(line: u64, message: impl Display) -> Self {
        Self { place: Some(format!("line {line}")), ..Self::new(message) }
    }

    pub(crate) fn in_file(self, name: &str) -> Self {
        Self { file: self.file.or_else(|| Some(name.into())), ..self }
    }
}

impl From<TraceError> for SettingError {
    fn from(TraceError { file, place, message }: TraceError) -> Self {
        let place = Vec::from_iter(file.into_iter().chain(place)).join(", ");
        Self::at("file", format!("{place}: {message}").replace(char::is_control, " "))
    }
}

/// Text from a file, made short and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}
