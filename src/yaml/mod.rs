//! YAML that people wrote: read as they meant it, with errors that point at their line.
//!
//! Scalars stay text until a type asks for something else, so `3.10` is never the number 3.1. An empty value is the
//! empty form of whatever is asked for. Top-level keys that start with `x-` are a place for anchors, and are skipped.

mod excerpt;
mod tree;
mod typed;

use std::io::Read;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
use serde::de::DeserializeOwned;

#[cfg(test)]
pub use self::tree::as_an_editor_reads;
pub use self::tree::to_text;
use self::tree::{Content, Node};
use crate::error::{Error, Result};
use crate::size::Bytes;

pub const MAX_FILE_SIZE: Bytes = Bytes(256 << 10);

/// Parses YAML. `origin` names the file in messages.
pub fn parse<T: DeserializeOwned>(text: &str, origin: &Path) -> Result<T> {
    Document::parse(text, origin)?.typed()
}

/// A parsed file, kept so that later checks can point into it.
#[derive(Debug)]
pub struct Document {
    origin: PathBuf,
    text: String,
    root: Node,
}

impl Document {
    pub fn read(file: &Path) -> Result<Self> {
        let bytes = read_capped(file).map_err(|error| Error::usage(error.to_string()))?;
        check_size(bytes.len(), file)?;
        let text = str::from_utf8(&bytes).map_err(|error| {
            let problem = Error::usage("this is not UTF-8 text").hint("save the file as UTF-8");
            excerpt::point_at(problem, file, &String::from_utf8_lossy(&bytes), error.valid_up_to())
        })?;
        Self::parse(text, file)
    }

    pub fn parse(text: &str, origin: &Path) -> Result<Self> {
        check_size(text.len(), origin)?;
        // The parser would count a byte-order mark as indentation.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut root = tree::parse(&text).map_err(|(error, offset)| excerpt::point_at(error, origin, &text, offset))?;
        if let Content::Map(entries) = &mut root.content {
            entries.retain(|entry| !entry.key.starts_with("x-"));
        }
        Ok(Self { origin: origin.to_owned(), text, root })
    }

    pub fn typed<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.root).map_err(|problem| self.point_at(problem.node.unwrap_or(self.root.id), problem.error))
    }

    /// Points an error at a value. A step of `path` is a key, or an index into a list.
    pub fn at(&self, path: &[&str], error: Error) -> Error {
        self.point_at(self.follow(path).1, error)
    }

    /// Points an error at the last key of `path`.
    pub fn at_key(&self, path: &[&str], error: Error) -> Error {
        self.point_at(self.follow(path).0, error)
    }

    /// Checks each item of the list at `path`, and points at the first that fails.
    pub fn each<T>(&self, path: &[&str], items: &[String], mut check: impl FnMut(&str) -> Result<T>) -> Result<Vec<T>> {
        let at_item = |index: usize, error| self.at(&[path, &[&index.to_string()]].concat(), error);
        items.iter().enumerate().map(|(index, item)| check(item).map_err(|error| at_item(index, error))).collect()
    }

    /// The ids of the key and of the value at `path`, or as far along it as the document goes.
    fn follow(&self, path: &[&str]) -> (usize, usize) {
        let (mut key_id, mut node) = (self.root.id, &self.root);
        for step in path {
            let next = match &node.content {
                Content::Map(entries) => {
                    entries.iter().find(|entry| entry.key == *step).map(|entry| (entry.key_id, &entry.value))
                }
                Content::List(items) => {
                    step.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.id, item))
                }
                Content::Null(_) | Content::Text(_) => None,
            };
            let Some(next) = next else { break };
            (key_id, node) = next;
        }
        (key_id, node.id)
    }

    fn point_at(&self, id: usize, error: Error) -> Error {
        excerpt::point_at(error, &self.origin, &self.text, tree::offset_of(&self.text, id))
    }
}

fn read_capped(path: &Path) -> std::io::Result<Vec<u8>> {
    // Opening a FIFO would otherwise wait for a writer.
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
    let file = fs_err::OpenOptions::new().read(true).custom_flags(flags.bits().cast_signed()).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(std::io::Error::other(format!("{} is not a regular file", path.display())));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_SIZE.0 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn check_size(length: usize, origin: &Path) -> Result<()> {
    if length as u64 > MAX_FILE_SIZE.0 {
        return Err(Error::usage(format!("{} is larger than {MAX_FILE_SIZE}", origin.display())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        count: Option<u32>,
        list: Vec<String>,
        map: BTreeMap<String, String>,
    }

    fn sample(text: &str) -> Result<Sample> {
        parse(text, Path::new("f.yaml"))
    }

    fn refusal(text: &str) -> String {
        sample(text).unwrap_err().message
    }

    #[test]
    fn empty_documents_and_keys_give_defaults() {
        for text in ["", "\u{feff}", "# nothing\n", "---\n", "{}", "count:\nlist:\nmap: ~\n", "list: null\n---\n"] {
            assert_eq!(sample(text).unwrap(), Sample::default(), "{text:?}");
        }
    }

    #[test]
    fn scalars_keep_their_spelling() {
        let list = sample("\u{feff}count: '2'\r\nlist: [3.10, 007, 0x1F, 1e3, True, no, null, 'é']\r\n").unwrap().list;
        assert_eq!(list, ["3.10", "007", "0x1F", "1e3", "True", "no", "null", "é"]);
    }

    #[test]
    fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
        let map = sample("x-a: &a {k: a, l: 1.10}\nx-b: &b {l: b, m: b}\nmap: {k: own, <<: [*a, *b]}").unwrap().map;
        assert_eq!(map.values().collect::<Vec<_>>(), ["own", "1.10", "b"]);
    }

    #[test]
    fn an_error_has_a_place_an_excerpt_and_a_suggestion() {
        let error = sample("map: {é: ü}\r\nlsit: [a]\r\n").unwrap_err();
        assert_eq!(error.message, "f.yaml:2:1: there is no key named `lsit`");
        assert_eq!(error.detail.unwrap(), "  |\n2 | lsit: [a]\n  | ^^^^");
        assert_eq!(error.hints, ["did you mean `list`?"]);
        assert!(refusal("map: {é: ü, é: x}").starts_with("f.yaml:1:13: duplicate key `é`"));
    }

    #[test]
    fn runaway_input_is_refused() {
        let nested: String = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        assert!(refusal(&format!("x-0: &a0 []\n{nested}")).contains("aliases"));
        for filler in ["x", "0"] {
            let wide = format!("x-0: &a 1.{}\nlist: [{}]", filler.repeat(100_000), "*a,".repeat(30_000));
            assert!(refusal(&wide).contains("aliases"), "{filler}");
        }
        assert!(refusal("list: &a [*a]").contains("aliases"));
        assert!(refusal(&"[".repeat(200_000)).contains("brackets"));
        assert!(refusal(&("[".repeat(1000) + &"a,".repeat(100_000))).contains("brackets"));
        assert!(refusal(&"#".repeat(300_000)).contains("larger than 256 KiB"));
    }

    #[test]
    fn terminal_escapes_are_not_echoed() {
        for text in ["\"\\e[2J\": 1", "list: [\u{1b}c]", "count: \u{9b}2J"] {
            let error = sample(text).unwrap_err();
            let shown = [error.message, error.detail.unwrap(), error.hints.concat()].concat();
            assert!(!shown.contains(['\u{1b}', '\u{9b}']), "{shown:?}");
        }
    }

    proptest::proptest! {
        #[test]
        fn every_refusal_has_a_place(text in "(list|map|<<|é|😀|&a|\\*a|---|: |- |[\\[\\]{},\"'!?|#% \t\n\r\u{2028}]){0,20}") {
            if let Err(error) = sample(&text) {
                assert!(error.message.starts_with("f.yaml:") && error.detail.is_some(), "{error:?}");
            }
        }
    }
}
