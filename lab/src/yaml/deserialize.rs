//! Reads typed settings from the tree, as people write them: `1_000`, `yes`, and words in any case.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::node::{Entry, Node, Value};
use super::problem::{Problem, choose};

impl Node {
    /// Reads this value as a type.
    pub(crate) fn to<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.read_with(std::marker::PhantomData)
    }

    fn read_with<'de, S: DeserializeSeed<'de>>(&'de self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(self).map_err(|problem| self.blame(problem))
    }

    fn integer<T: FromStr + Display>(&self, [least, most]: [T; 2]) -> Result<T, Problem> {
        let text = self.text()?;
        let digits = text.trim().replace('_', "");
        let parsed = digits.strip_suffix(".0").unwrap_or(&digits).parse();
        parsed.map_err(|_| self.problem(format!("it must be a whole number from {least} to {most}, not {text}")))
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        self.0.next().map(|item| item.read_with(seed)).transpose()
    }
}

/// The entries that are left. The first one's key may have been read.
struct Entries<'a>(&'a [Entry]);

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        let Some(entry) = self.0.first() else { return Ok(None) };
        let key: Result<_, Problem> = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some).map_err(|problem| problem.or_at(&entry.key_place))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        self.0.split_off_first().ok_or_else(|| Problem::anywhere("a value is missing"))?.value.read_with(seed)
    }
}

macro_rules! integers {
    ($($method:ident: $visit:ident, $type:ty;)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.$visit(self.integer([<$type>::MIN, <$type>::MAX])?)
        })*
    };
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    integers! {
        deserialize_u8: visit_u8, u8;
        deserialize_u16: visit_u16, u16;
        deserialize_u32: visit_u32, u32;
        deserialize_u64: visit_u64, u64;
        deserialize_i8: visit_i8, i8;
        deserialize_i16: visit_i16, i16;
        deserialize_i32: visit_i32, i32;
        deserialize_i64: visit_i64, i64;
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let text = self.text()?;
        let number = text.trim().replace('_', "").parse().ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| self.problem(format!("it must be a number, not {text}")))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_bool(choose(self.text()?, "setting", &["true", "false", "yes", "no", "on", "off"])? % 2 == 0)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_seq(Items(self.items()?.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_map(Entries(self.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.value {
            Value::Map(entries) => visitor.visit_enum(de::value::MapAccessDeserializer::new(Entries(entries))),
            _ => visitor.visit_enum(words[choose(self.text()?, "choice", words)?].into_deserializer()),
        }
    }

    serde::forward_to_deserialize_any! { i128 u128 char str bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}
