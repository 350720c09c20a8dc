//! An error with a code and a text, which can cross the network.

use bytes::Bytes;
use homafab_proto::wire::Label;
use homafab_proto::{Code, Error};

use crate::message::Message;

/// The most of a status's text that is sent.
const MAX_TEXT: usize = 4096;
/// Stands for an empty text, as Homa has no empty messages.
const NO_TEXT: &str = "\0";

/// Why a call failed, as its server said or its own endpoint found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code:?}: {message}")]
pub struct Status {
    code: Code,
    message: String,
}

impl Status {
    /// A client gets the first 4,096 bytes of the message.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.code
    }

    /// What went wrong, for a person to read.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// As a response of at most `limit` bytes.
    pub(crate) fn into_response(self, limit: usize) -> Message {
        let mut text = self.message;
        let fits = (0..=text.len().min(limit).min(MAX_TEXT)).rev().find(|end| text.is_char_boundary(*end));
        text.truncate(fits.unwrap_or(0));
        let bytes = if text.is_empty() { Bytes::from_static(NO_TEXT.as_bytes()) } else { text.into() };
        Message::new(bytes, Some(Label::failure(self.code)))
    }

    /// A response's bytes, or the status that they stand for.
    pub(crate) fn from_response(response: Message) -> Result<Bytes, Self> {
        match response.label.and_then(Label::code) {
            None => Ok(response.bytes),
            Some(code) if response.bytes == NO_TEXT => Err(Self::new(code, "")),
            Some(code) => Err(Self::new(code, String::from_utf8_lossy(&response.bytes))),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Status(code) => code,
            Error::DeadlineExceeded => Code::DeadlineExceeded,
            Error::BadAddress | Error::BadSize { length: 0, .. } => Code::InvalidArgument,
            Error::BadSize { .. } | Error::ResponseTooLong { .. } => Code::ResourceExhausted,
            Error::KeyMismatch => Code::Unauthenticated,
            _ => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_between_characters_and_may_be_empty() {
        for (text, limit, arrives) in [("no such key", 100, "no such key"), ("né", 2, "n"), ("é", 1, ""), ("", 9, "")]
        {
            let response = Status::new(Code::NotFound, text).into_response(limit);
            assert!((1..=limit).contains(&response.bytes.len()));
            assert_eq!(Status::from_response(response), Err(Status::new(Code::NotFound, arrives)));
        }
    }
}
