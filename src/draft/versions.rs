//! From the range of versions that a manifest accepts to the one that mise should install, if any.

use semver::{Op, Version, VersionReq};

use super::guesses::Guesses;

/// A language as its pack installs it on the default base.
pub struct Packed {
    tool: &'static str,
    version: Version,
    /// Whether its releases are counted by the first number, like Node 22, or by the second, like Python 3.13.
    by_major: bool,
}

pub const NODE: Packed = Packed { tool: "node", version: Version::new(20, 19, 2), by_major: true };
pub const JAVA: Packed = Packed { tool: "java", version: Version::new(21, 0, 0), by_major: true };
pub const PYTHON: Packed = Packed { tool: "python", version: Version::new(3, 13, 5), by_major: false };
pub const RUBY: Packed = Packed { tool: "ruby", version: Version::new(3, 3, 8), by_major: false };
pub const RUST: Packed = Packed { tool: "rust", version: Version::new(1, 85, 0), by_major: false };
pub const DOTNET_MAJOR: u64 = 10;

const MAX_RANGE_LENGTH: usize = 200;
const RELEASES_AHEAD: u64 = 60;

/// For a release such as `3.12` or `22`, unless the pack has that one.
pub fn pin_release(tool: &str, release: &str, source: &str, guesses: &mut Guesses) {
    let has_it =
        |packed: &Packed| packed.tool == tool && packed.version.to_string().starts_with(&format!("{release}."));
    if ![NODE, JAVA, PYTHON, RUBY].iter().any(has_it) {
        guesses.tool(tool, release, source);
    }
}

impl Packed {
    pub fn require(&self, range: &str, source: &str, guesses: &mut Guesses) {
        if let Some(version) = self.version_for(range) {
            guesses.tool(self.tool, &version, source);
        }
    }

    /// `None` where the range is wide and the pack's version is in it.
    fn version_for(&self, range: &str) -> Option<String> {
        let alternatives = parse(range)?;
        let accepts = |version: &Version| alternatives.iter().any(|range| range.matches(version));
        let packed = if self.by_major { self.version.major } else { self.version.minor };
        let accepts_release = |release: &u64| accepts(&self.newest_of(*release));
        if accepts(&self.version) && [packed - 1, packed + 1, packed + 2].iter().any(accepts_release) {
            return None;
        }
        let mut nearest_first = (0..=packed).rev().chain(packed + 1..packed + RELEASES_AHEAD);
        Some(match nearest_first.find(accepts_release) {
            Some(release) if self.by_major => release.to_string(),
            Some(release) => format!("{}.{release}", self.version.major),
            None => {
                let bound = alternatives.last()?.comparators.iter().find(|bound| !matches!(bound.op, Op::Less))?;
                let patch = bound.patch.filter(|_| bound.op == Op::Exact);
                [Some(bound.major), bound.minor, patch]
                    .iter()
                    .flatten()
                    .map(u64::to_string)
                    .collect::<Vec<_>>()
                    .join(".")
            }
        })
    }

    fn newest_of(&self, release: u64) -> Version {
        if self.by_major { Version::new(release, 999, 0) } else { Version::new(self.version.major, release, 999) }
    }
}

/// Takes the spellings of npm, Python and Ruby.
fn parse(range: &str) -> Option<Vec<VersionReq>> {
    let alternative = |text: &str| {
        let text = text.split_once(" - ").map_or(text.to_owned(), |(from, to)| format!(">={from} <={to}"));
        let mut bounds = Vec::new();
        let mut operator = "";
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let (own_operator, version) = word.split_at(word.find(|c| !"<>=!~^".contains(c)).unwrap_or(word.len()));
            operator = if own_operator.is_empty() { operator } else { own_operator };
            if !version.is_empty() {
                bounds.extend(bound(std::mem::take(&mut operator), version.trim_start_matches('v')));
            }
        }
        VersionReq::parse(&bounds.join(",")).ok()
    };
    (range.len() <= MAX_RANGE_LENGTH).then(|| range.split("||").map(alternative).collect())?
}

fn bound(operator: &str, version: &str) -> Option<String> {
    let operator = match operator {
        "!=" => return None,
        _ if version == "*" => "",
        "~=" | "~>" if version.matches('.').count() > 1 => "~",
        "~=" | "~>" => "^",
        "" | "==" => "=",
        other => other,
    };
    Some(format!("{operator}{version}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_needs_a_tool_when_it_names_one_release_or_excludes_the_pack() {
        for (language, range, version) in [
            (NODE, ">=18", None),
            (NODE, "*", None),
            (NODE, "^18.18 || ^20.9 || >= 22", None),
            (NODE, "soon", None),
            (NODE, "20.x", Some("20")),
            (NODE, ">= 22.12.0", Some("22")),
            (NODE, "14 - 18", Some("18")),
            (NODE, "v22.3.0", Some("22.3.0")),
            (NODE, "~22.3.1", Some("22.3")),
            (PYTHON, "^3.9", None),
            (PYTHON, ">=2.7, !=3.0.*", None),
            (PYTHON, ">=3.8,<3.12", Some("3.11")),
            (PYTHON, "==3.12.*", Some("3.12")),
            (PYTHON, "~=3.14", Some("3.14")),
            (RUBY, "~> 3.1.2", Some("3.1")),
            (RUBY, ">= 4.0", Some("4.0")),
        ] {
            assert_eq!(language.version_for(range).as_deref(), version, "{range}");
        }
    }
}
