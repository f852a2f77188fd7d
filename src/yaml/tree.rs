//! The only module that touches the YAML parser. It makes a tree in which every scalar keeps its spelling.
//!
//! serde_yaml tells what kind a node is or what its text is, never both, so a first pass takes the shape and a second
//! the text. It tells a position only in an error, so a node is found again by a pass that fails there on purpose.

use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use crate::error::Error;

/// About how many bytes a document may come to with its aliases expanded.
const MAX_EXPANSION: usize = 1 << 20;
const NODE_COST: usize = 4;
const MAX_DEPTH: usize = 32;
/// The parser visits every open bracket for every item, before it reports a single node.
const MAX_BRACKETS: usize = 2048;
const MAX_BRACKETS_TIMES_COMMAS: usize = 4_000_000;
const RUNAWAY: &str = "aliases or nesting make this file too large to read";
const MERGE_KEY: &str = "<<";
pub(super) const QUOTE_HINT: &str = "put text in quotes if it has `: ` in it or starts with one of * & ! % @ ` [ {";

#[derive(Debug)]
pub(super) struct Node {
    /// How many nodes come before it, for [`offset_of`].
    pub id: usize,
    pub content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    /// With its spelling: nothing, `~` or `null`.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub key: String,
    pub key_id: usize,
    pub value: Node,
}

/// An error comes with its byte offset.
pub(super) fn parse(text: &str) -> Result<Node, (Error, usize)> {
    check_characters(text)?;
    check_anchors(text)?;
    let mut documents = shapes(text, None)?.into_iter().enumerate();
    let mut not_empty = || documents.find(|(_, node)| !matches!(node.content, Content::Null(_)));
    let Some((index, mut root)) = not_empty() else { return Ok(Node { id: 0, content: Content::Null(String::new()) }) };
    if let Some((_, second)) = not_empty() {
        let error = Error::usage("a second YAML document starts here").hint("remove the `---` line above it");
        return Err((error, offset_of(text, second.id)));
    }
    if let Some(document) = serde_yaml::Deserializer::from_str(text).nth(index) {
        Spelling(&mut root).deserialize(document).map_err(|error| syntax_error(text, &error))?;
    }
    settle(&mut root).map_err(|(error, id)| (error, offset_of(text, id)))?;
    Ok(root)
}

pub(super) fn offset_of(text: &str, id: usize) -> usize {
    shapes(text, Some(id)).err().map_or(0, |(_, offset)| offset)
}

/// The values that a schema validator sees.
#[cfg(test)]
pub fn as_an_editor_reads(text: &str) -> serde_json::Value {
    let mut value: serde_yaml::Value = serde_yaml::from_str(text).unwrap();
    value.apply_merge().unwrap();
    serde_json::to_value(value).unwrap()
}

fn check_characters(text: &str) -> Result<(), (Error, usize)> {
    // The parser refuses these too, but gives no position.
    if let Some(offset) = text.find(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
        return Err((Error::usage("a control character cannot stand in YAML").hint("save the file as UTF-8"), offset));
    }
    let allowed = MAX_BRACKETS.min(MAX_BRACKETS_TIMES_COMMAS / text.matches(',').count().max(1));
    match text.match_indices(['[', '{']).nth(allowed) {
        Some((offset, _)) => Err((Error::usage("the file has too many brackets to read"), offset)),
        None => Ok(()),
    }
}

pub fn to_text(value: &impl serde::Serialize) -> Result<String, Error> {
    serde_yaml::to_string(value).map_err(|error| Error::failed(error.to_string()))
}

/// Once an anchor is defined twice, serde_yaml can silently give its aliases another anchor's value.
fn check_anchors(text: &str) -> Result<(), (Error, usize)> {
    let names_after = |sigil: char| {
        let starts = text.match_indices(sigil).map(|(offset, _)| offset);
        let starts = starts.filter(|&offset| offset == 0 || text[..offset].ends_with([' ', '\t', '\n', '[', '{', ',']));
        starts.filter_map(|offset| {
            let name = text[offset + 1..].split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').next()?;
            (!name.is_empty()).then_some((name, offset))
        })
    };
    let aliased: HashSet<&str> = names_after('*').map(|(name, _)| name).collect();
    let mut defined = HashSet::new();
    match names_after('&').find(|&(name, _)| aliased.contains(name) && !defined.insert(name)) {
        Some((name, offset)) => Err((Error::usage(format!("duplicate anchor `&{name}`")).hint("rename one"), offset)),
        None => Ok(()),
    }
}

fn syntax_error(text: &str, error: &serde_yaml::Error) -> (Error, usize) {
    let (offset, line, column) = error.location().map_or((0, 1, 1), |at| (at.index(), at.line(), at.column()));
    let message = error.to_string().replacen(&format!(" at line {line} column {column}"), "", 1);
    let line = text.lines().nth(line - 1).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start_matches([' ', '\t', '-']).len()];
    if let Some(marker) = text.find("\n<<<<<<< ").map(|at| at + 1).or(text.starts_with("<<<<<<< ").then_some(0)) {
        (Error::usage("the file has an unresolved merge conflict"), marker)
    } else if message == "repetition limit exceeded" {
        (Error::usage(RUNAWAY), offset)
    } else if line.starts_with("```") {
        (Error::usage("a Markdown code fence is not YAML").hint("remove the lines of backticks"), offset)
    } else if let Some(colon) = text.find(":\u{a0}") {
        (Error::usage("a key's colon needs a plain space after it"), colon + 1)
    } else if indentation.contains('\t') {
        (Error::usage("this line is indented with a tab, which YAML forbids").hint("indent with spaces"), offset)
    } else {
        (Error::usage(format!("this is not valid YAML: {message}")).hint(QUOTE_HINT), offset)
    }
}

fn shapes(text: &str, stop_at: Option<usize>) -> Result<Vec<Node>, (Error, usize)> {
    // The parser does not say how long a number was written, so each is charged as the longest that there could be.
    let number_cost = text.split(|c: char| !c.is_ascii_hexdigit()).map(str::len).max().unwrap_or(0);
    let mut shape = Shape { next_id: 0, stop_at, depth: 0, expansion: 0, number_cost, refusal: None };
    let nodes: Result<_, _> = serde_yaml::Deserializer::from_str(text).map(|one| shape.deserialize(one)).collect();
    nodes.map_err(|error| {
        let (parsers_error, offset) = syntax_error(text, &error);
        (shape.refusal.unwrap_or(parsers_error), offset)
    })
}

/// The first pass: numbers the nodes, and leaves their text empty.
struct Shape {
    next_id: usize,
    stop_at: Option<usize>,
    depth: usize,
    expansion: usize,
    number_cost: usize,
    refusal: Option<Error>,
}

impl Shape {
    fn count<E: de::Error>(&mut self, length: usize) -> Result<usize, E> {
        let id = self.next_id;
        self.next_id += 1;
        self.expansion += NODE_COST + length;
        if self.stop_at == Some(id) {
            Err(E::custom("found"))
        } else if self.expansion > MAX_EXPANSION || self.depth > MAX_DEPTH {
            Err(self.refuse(Error::usage(RUNAWAY)))
        } else {
            Ok(id)
        }
    }

    fn text<E: de::Error>(&mut self, length: usize) -> Result<Node, E> {
        Ok(Node { id: self.count(length)?, content: Content::Text(String::new()) })
    }

    fn refuse<E: de::Error>(&mut self, error: Error) -> E {
        E::custom(self.refusal.insert(error))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Shape {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.depth += 1;
        let node = deserializer.deserialize_any(&mut *self);
        self.depth -= 1;
        node
    }
}

macro_rules! visit_as_text {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.text(self.number_cost)
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Shape {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value")
    }

    visit_as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.text(text.len())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node { id: self.count(0)?, content: Content::Null(String::new()) })
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(self.refuse(Error::usage("a value that starts with `!` is a YAML tag").hint("put it in quotes")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let id = self.count(0)?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Node { id, content: Content::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let id = self.count(0)?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(&mut *self)? {
            if matches!(key.content, Content::List(_) | Content::Map(_)) {
                return Err(self.refuse(Error::usage("a key must be plain text").hint(QUOTE_HINT)));
            }
            entries.push(Entry { key: String::new(), key_id: key.id, value: map.next_value_seed(&mut *self)? });
        }
        Ok(Node { id, content: Content::Map(entries) })
    }
}

/// The second pass: fills in the text.
struct Spelling<'a>(&'a mut Node);

impl<'de> DeserializeSeed<'de> for Spelling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match &mut self.0.content {
            Content::Null(text) | Content::Text(text) => String::deserialize(deserializer).map(|read| *text = read),
            Content::List(_) | Content::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Spelling<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("what the first pass found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Content::List(items) = &mut self.0.content {
            for item in items {
                list.next_element_seed(Spelling(item))?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Content::Map(entries) = &mut self.0.content {
            for entry in entries {
                entry.key = map.next_key()?.unwrap_or_default();
                map.next_value_seed(Spelling(&mut entry.value))?;
            }
        }
        Ok(())
    }
}

/// Refuses duplicate keys, applies merges and drops empty items. An error comes with the id of its node.
fn settle(node: &mut Node) -> Result<(), (Error, usize)> {
    let entries = match &mut node.content {
        Content::Null(_) | Content::Text(_) => return Ok(()),
        Content::List(items) => {
            // A dash with nothing after it, as is left when an item is commented out, is no item.
            items.retain(|item| !matches!(&item.content, Content::Null(text) if text.is_empty()));
            return items.iter_mut().try_for_each(settle);
        }
        Content::Map(entries) => entries,
    };
    let mut keys = HashSet::new();
    for entry in entries.iter_mut() {
        if !keys.insert(entry.key.clone()) {
            return Err((
                Error::usage(format!("duplicate key `{}`", entry.key)).hint("keep one of the two"),
                entry.key_id,
            ));
        }
        settle(&mut entry.value)?;
    }
    let Some(index) = entries.iter().position(|entry| entry.key == MERGE_KEY) else { return Ok(()) };
    let sources = match entries.remove(index).value {
        Node { content: Content::List(sources), .. } => sources,
        source => vec![source],
    };
    for source in sources {
        let Content::Map(merged) = source.content else {
            return Err((Error::usage("`<<` merges only keys with values").hint("write `<<: *anchor`"), source.id));
        };
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
    }
    Ok(())
}
