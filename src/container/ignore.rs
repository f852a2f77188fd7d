//! The rules of a `.dockerignore`. Unlike git's, each begins at the context's top.

use regex_lite::Regex;

use crate::error::{Error, Result};

/// Each with whether it ignores what it matches.
pub struct IgnoreList(Vec<(Regex, bool)>);

impl IgnoreList {
    pub fn parse(text: &str) -> Result<Self> {
        let rule = |line: &str| {
            let (glob, ignores) = line.strip_prefix('!').map_or((line, true), |glob| (glob.trim(), false));
            let regex = Regex::new(&as_regex(glob)).map_err(|_| Error::usage(format!("`{line}` is not a pattern")))?;
            Ok((regex, ignores))
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(rule).collect::<Result<_>>().map(Self)
    }

    pub fn ignores(&self, path: &str) -> bool {
        self.0.iter().rfind(|(regex, _)| regex.is_match(path)).is_some_and(|(_, ignores)| *ignores)
    }
}

/// It also matches all that lies below a match.
fn as_regex(glob: &str) -> String {
    let glob = Vec::from_iter(glob.split('/').filter(|part| !["", "."].contains(part))).join("/");
    let (mut regex, mut rest) = ("(?s)^".to_owned(), &*glob);
    while let Some(first) = rest.chars().next() {
        let one = |text: &str| text.chars().next().map_or(0, char::len_utf8);
        let (length, piece) = match first {
            '*' if rest.starts_with("**/") => (3, "(.*/)?".to_owned()),
            '*' if rest.starts_with("**") => (2, ".*".to_owned()),
            '*' => (1, "[^/]*".to_owned()),
            '?' => (1, "[^/]".to_owned()),
            '[' => rest.find(']').map_or((1, "[".to_owned()), |end| (end + 1, rest[..=end].to_owned())),
            '\\' => (1 + one(&rest[1..]), regex_lite::escape(&rest[1..=one(&rest[1..])])),
            _ => (one(rest), regex_lite::escape(&rest[..one(rest)])),
        };
        (regex, rest) = (regex + &piece, &rest[length..]);
    }
    regex + "(/|$)"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rule_that_matches_a_path_or_its_folder_decides() {
        let list = IgnoreList::parse("# a\n/dist/\n*.md\n! README.md\n**/*.py[co]\n./t?p\nä\\*\nlogs/**\nx\\").unwrap();
        let ignored = |paths: &str| Vec::from_iter(paths.split(' ').map(|path| list.ignores(path)));
        assert_eq!(ignored("dist/a/b notes.md a.pyc a/b/c.pyo tmp/x ä* logs/a/b"), [true; 7]);
        assert_eq!(ignored("a/dist distant README.md docs/a.md a.py äb # logs"), [false; 8]);
        assert!(IgnoreList::parse("a[").is_err());
    }
}
