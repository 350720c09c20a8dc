//! Checks for the typed settings of transports, topologies and traffic patterns.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::RangeInclusive;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::units::Span;
use crate::{BitRate, ByteSize};

/// What is wrong with some settings. The lab adds the path of the key, and its line in the experiment file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct SettingError {
    /// The key to blame, if it is any one.
    pub key: Option<&'static str>,
    /// The cause, and the fix.
    pub message: String,
}

impl SettingError {
    /// One key's value is wrong.
    pub fn at(key: &'static str, message: impl Into<String>) -> Self {
        Self { key: Some(key), message: message.into() }
    }

    /// The settings are wrong as a whole.
    pub fn new(message: impl Into<String>) -> Self {
        Self { key: None, message: message.into() }
    }
}

/// Passes a key's value if it lies in a range.
///
/// ```
/// let error = homafab_base::settings::within("hosts", 1, 2..=510).unwrap_err();
/// assert_eq!(error.message, "it must be from 2 to 510, not 1");
/// ```
pub fn within<T: PartialOrd + Display>(
    key: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, SettingError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(SettingError::at(key, format!("it must be from {} to {}, not {value}", range.start(), range.end())))
}

macro_rules! quantity_schema {
    ($type:ty, $title:literal, $description:literal) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "title": $title, "description": $description })
            }
        }
    };
}

quantity_schema!(ByteSize, "Size", "A size, such as 500KB or 256KiB");
quantity_schema!(BitRate, "Rate", "A rate, such as 100Gbit");
quantity_schema!(Span, "Time", "A time, such as 250us");
