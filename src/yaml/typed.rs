//! Reads Rust types from the tree, and says in a user's words what does not fit.

use std::fmt;
use std::str::FromStr;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::tree::{Content, Node, QUOTE_HINT};
use crate::error::{Error, unknown_name};

#[derive(Debug)]
pub(super) struct Problem {
    pub error: Error,
    /// The innermost node that was being read.
    pub node: Option<usize>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { error, node: None }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Error::usage(message.to_string()).into()
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        unknown_name("key", name, known).into()
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        unknown_name("choice", name, known).into()
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format!("the key `{name}` is missing"))
    }
}

impl Node {
    fn placed<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.map_err(|problem| Problem { node: problem.node.or(Some(self.id)), ..problem })
    }

    fn mismatch(&self, expected: &str, hint: Option<String>) -> Problem {
        let found = match &self.content {
            Content::Null(_) => "nothing".to_owned(),
            Content::Text(text) => format!("`{text}`"),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "`key: value`".to_owned(),
        };
        let error =
            Error { hints: Vec::from_iter(hint), ..Error::usage(format!("expected {expected}, found {found}")) };
        Problem { error, node: Some(self.id) }
    }

    fn text(&self, expected: &str) -> Result<&str, Problem> {
        match &self.content {
            Content::Null(text) | Content::Text(text) => Ok(text),
            _ => Err(self.mismatch(expected, Some(QUOTE_HINT.to_owned()))),
        }
    }

    fn number<T: FromStr>(&self, expected: &str) -> Result<T, Problem> {
        self.text(expected)?.trim().parse().map_err(|_| self.mismatch(expected, None))
    }
}

impl<'de> IntoDeserializer<'de, Problem> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($expected:literal, $($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            self.placed(visitor.$visit(self.number($expected)?))
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.content {
            Content::Null(_) => self.placed(visitor.visit_unit()),
            Content::Text(_) => self.deserialize_str(visitor),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    numbers!("a whole number", deserialize_u8 => visit_u8, deserialize_u16 => visit_u16, deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64, deserialize_i8 => visit_i8, deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32, deserialize_i64 => visit_i64);
    numbers!("a number", deserialize_f32 => visit_f32, deserialize_f64 => visit_f64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let expected = "true or false";
        self.placed(match self.text(expected)?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.mismatch(expected, None)),
        })
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.placed(visitor.visit_str(self.text("a single value")?))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if matches!(self.content, Content::Null(_)) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Problem> {
        self.placed(visitor.visit_newtype_struct(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = match &self.content {
            Content::List(items) => items.as_slice(),
            Content::Null(_) => &[],
            Content::Text(text) => {
                let words: Vec<&str> = text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
                return Err(self.mismatch("a list", Some(format!("write it as [{}]", words.join(", ")))));
            }
            Content::Map(_) => return Err(self.mismatch("a list", Some("start each item with `- `".to_owned()))),
        };
        self.placed(SeqDeserializer::new(items.iter()).deserialize_any(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let entries = match &self.content {
            Content::Map(entries) => entries.as_slice(),
            Content::Null(_) => &[],
            _ => {
                let hint = "write each as `key: value`, with a space after the colon and no dash before it";
                return Err(self.mismatch("keys with values", Some(hint.to_owned())));
            }
        };
        let keys: Vec<Node> =
            entries.iter().map(|entry| Node { id: entry.key_id, content: Content::Text(entry.key.clone()) }).collect();
        let pairs = keys.iter().zip(entries.iter().map(|entry| &entry.value));
        self.placed(MapDeserializer::new(pairs).deserialize_any(visitor))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if matches!(&self.content, Content::Text(word) if !word.contains(':')) {
            return Err(self.mismatch("keys with values", Some(format!("its keys are: {}", keys.join(", ")))));
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.placed(visitor.visit_enum(self.text(&variants.join(" or "))?.into_deserializer()))
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}
