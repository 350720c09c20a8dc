//! The tree. Every single value is kept as the text that the file has, until something asks for it as a type.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use homafab_base::settings::SettingError;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde_saphyr::Spanned;

use super::problem::{InputError, Place, Problem, without_bom};

/// The longest experiment file.
const MAX_BYTES: u64 = 1 << 20;

/// Reads text in UTF-8, or in UTF-16 with a byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String, InputError> {
    let fail = |message: String| Problem::anywhere(message).locate("", path);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(fail("the file is longer than the limit of 1 MiB".into()));
    }
    String::from_utf8(bytes).map(|text| text.replace("\r\n", "\n").replace('\r', "\n")).map_err(|error| {
        let line =
            1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        fail(format!("line {line} is not UTF-8: save the file as UTF-8"))
    })
}

#[derive(Clone, Debug, Default)]
pub(super) enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub(super) key_place: Place,
    pub value: Node,
}

/// A value, and where it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(super) value: Value,
    pub(super) place: Place,
}

/// A value as the YAML library gives it.
enum Parsed {
    Null,
    Text(String),
    /// A number or a truth value, whose spelling the library does not keep: `0.50`, or a name such as `no`.
    Typed(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

struct ParsedVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Parsed, E> {
            Ok(Parsed::Typed(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_none<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

impl Node {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let text = without_bom(text);
        if super::is_blank(text) {
            return Err(Problem::anywhere("the file is empty: an experiment needs `topology` and `traffic`"));
        }
        let mut options = serde_saphyr::Options::default();
        // The key that has `.nan` then says what it wants instead.
        options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
        let parsed = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let place = Place { location: error.location(), ..Place::default() };
            Problem::anywhere(message.split(" at line ").next().unwrap_or_default()).or_at(&place)
        })?;
        Ok(Self::from_parsed(parsed, text, ""))
    }

    fn from_parsed(parsed: Spanned<Parsed>, source: &str, path: &str) -> Self {
        let place = Place { location: Some(parsed.referenced), path: path.into() };
        let value = match parsed.value {
            Parsed::Null => Value::Null,
            Parsed::Text(text) => Value::Text(text),
            Parsed::Typed(value) => {
                let span = parsed.defined.span();
                let bytes =
                    span.byte_offset().zip(span.byte_len()).map(|(at, length)| at as usize..(at + length) as usize);
                Value::Text(bytes.and_then(|bytes| source.get(bytes)).map_or(value, String::from))
            }
            Parsed::List(items) => {
                let item = |(index, item)| Self::from_parsed(item, source, &format!("{path}[{index}]"));
                Value::List(items.into_iter().enumerate().map(item).collect())
            }
            Parsed::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| Entry {
                    key_place: Place { location: Some(key.referenced), ..place.clone() },
                    value: Self::from_parsed(
                        value,
                        source,
                        format!("{path}.{:.64}", key.value).trim_start_matches('.'),
                    ),
                    key: key.value,
                };
                Value::Map(entries.into_iter().map(entry).collect())
            }
        };
        Self { value, place }
    }

    /// A value that is in no file, such as a default.
    pub(crate) fn from_json(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let entry = |(key, value): (&String, _)| Entry {
            key: key.clone(),
            key_place: Place::default(),
            value: Self::from_json(value),
        };
        let value = match json {
            Json::Null => Value::Null,
            Json::String(text) => Value::Text(text.clone()),
            Json::Bool(_) | Json::Number(_) => Value::Text(json.to_string()),
            Json::Array(items) => Value::List(items.iter().map(Self::from_json).collect()),
            Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
        };
        Self { value, place: Place::default() }
    }

    /// Something wrong with this value.
    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        self.blame(Problem::anywhere(message))
    }

    /// Places a problem at this value, unless it has a place.
    pub(crate) fn blame(&self, problem: Problem) -> Problem {
        problem.or_at(&self.place)
    }

    /// Places an error in the settings that were read from this map, at its key if the file gives that.
    pub(crate) fn blame_setting(&self, error: SettingError) -> Problem {
        match error.key.map(|key| (key, self.get(key))) {
            Some((_, Some(value))) => value.problem(error.message),
            Some((key, None)) => self.problem(format!("the default of `{key}` will not do: {}", error.message)),
            None => self.problem(error.message),
        }
    }

    /// The text of a single value.
    pub(crate) fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(self.problem("a value is missing: add it")),
            Value::List(_) | Value::Map(_) => Err(self.problem("this takes a single value, and not a list or keys")),
        }
    }

    /// The items of a list. A single value is a list of one.
    pub(crate) fn items(&self) -> Result<&[Node], Problem> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Null => Ok(&[]),
            Value::Text(_) => Ok(std::slice::from_ref(self)),
            Value::Map(_) => Err(self.problem("this takes a list, as in [a, b]")),
        }
    }

    pub(crate) fn items_mut(&mut self) -> &mut [Node] {
        if let Value::List(items) = &mut self.value { items } else { &mut [] }
    }

    /// The entries of a map.
    pub(crate) fn entries(&self) -> Result<&[Entry], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            Value::Text(_) | Value::List(_) => Err(self.problem("this takes keys with values, as in { key: value }")),
        }
    }

    /// The value of a key, unless it is absent or empty.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries().ok()?.iter().find(|entry| entry.key == key)?;
        Some(&entry.value).filter(|node| !matches!(node.value, Value::Null))
    }

    /// The same, for a key that must be there.
    pub(crate) fn require(&self, key: &'static str) -> Result<&Node, Problem> {
        self.entries()?;
        self.get(key).ok_or_else(|| self.blame(de::Error::missing_field(key)))
    }

    /// The value of a key, which is added if it is absent. `cause` is blamed for what is added.
    pub(crate) fn slot(&mut self, key: &str, cause: &Node) -> Result<&mut Node, Problem> {
        if matches!(self.value, Value::Null) {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else {
            return Err(cause.problem(format!("there is no key {key:?} there")));
        };
        let index = entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
            let value = Node { value: Value::Null, place: cause.place.clone() };
            entries.push(Entry { key: key.into(), key_place: cause.place.clone(), value });
            entries.len() - 1
        });
        Ok(&mut entries[index].value)
    }

    /// This map, with the entries of `defaults` that it lacks.
    pub(crate) fn over(&self, defaults: &Node) -> Result<Node, Problem> {
        let given = self.entries()?.iter().filter(|entry| !matches!(entry.value.value, Value::Null));
        let rest = defaults.entries()?.iter().filter(|entry| self.get(&entry.key).is_none());
        Ok(Node { value: Value::Map(given.chain(rest).cloned().collect()), place: self.place.clone() })
    }

    /// This map, with only these keys.
    pub(crate) fn only(&self, keys: &[&str]) -> Result<Node, Problem> {
        let kept = self.entries()?.iter().filter(|entry| keys.contains(&&*entry.key));
        Ok(Node { value: Value::Map(kept.cloned().collect()), place: self.place.clone() })
    }

    /// Fails at the first key that is not one of these.
    pub(crate) fn allow_keys(&self, keys: &[&str]) -> Result<(), Problem> {
        match self.entries()?.iter().find(|entry| !keys.contains(&&*entry.key)) {
            Some(entry) => Err(Problem::unknown_key(&entry.key, keys).or_at(&entry.key_place)),
            None => Ok(()),
        }
    }
}
