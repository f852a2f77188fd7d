//! The parts of the host's git configuration that may enter a guest. Only what is listed here does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use url::Url;

use crate::error::Result;
use crate::host::git::{Repository, fields, git_in, output};

const PERSONAL: [&str; 7] =
    ["user.name", "user.email", "init.defaultbranch", "pull.rebase", "pull.ff", "push.default", "push.autosetupremote"];

/// A shell alias with one of these may hold a credential.
const SECRET_WORDS: [&str; 4] = ["authorization", "token", "password", "secret"];

/// What git needs in order to read the files and the index as it does on the host.
const OF_THE_REPOSITORY: [&str; 7] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "extensions.objectformat",
];

/// The configuration in effect in one folder, in git's order.
pub struct Config(Vec<(String, String)>);

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        Self::listed_by(git_in(folder)?.arg("config"))
    }

    pub(super) fn of(repository: &Repository) -> Result<Self> {
        Self::listed_by(&mut repository.git(&["config"])?)
    }

    /// The `.gitmodules` of a commit.
    pub(super) fn of_submodules(repository: &Repository, commit: &str) -> Result<Self> {
        Self::listed_by(&mut repository.git(&["config", "--no-includes", &format!("--blob={commit}:.gitmodules")])?)
    }

    fn listed_by(git_config: &mut Command) -> Result<Self> {
        let listing = output(git_config.args(["--list", "-z"]))?;
        let entries = fields(&listing).map(String::from_utf8_lossy).map(|entry| {
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            (key.to_owned(), value.to_owned())
        });
        Ok(Self(entries.collect()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values(key).last()
    }

    /// Also those that a later one overrides, such as one of bothy's own.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn has_section(&self, section: &str) -> bool {
        self.0.iter().any(|(key, _)| key.rsplit_once('.').is_some_and(|(own, _)| own == section))
    }

    pub(super) fn submodule_at(&self, path: &Path) -> Option<&str> {
        self.0.iter().find_map(|(key, value)| match parts(key) {
            ("submodule", name, "path") if Path::new(value) == path => name,
            _ => None,
        })
    }

    pub fn is_partial_clone(&self) -> bool {
        self.0.iter().any(|(key, _)| key == "extensions.partialclone" || key.ends_with(".promisor"))
    }

    /// The text of the guest user's own configuration.
    pub fn personal(&self) -> String {
        let is_portable = |key: &str, value: &str| {
            PERSONAL.contains(&key) || (key.starts_with("alias.") && !mentions_credentials(value))
        };
        // Only the last value counts, and `git config` refuses to change a key that has several.
        let effective: BTreeMap<_, _> = self.0.iter().map(|(key, value)| (key, value)).collect();
        effective.iter().filter(|(key, value)| is_portable(key, value)).map(|(key, value)| entry(key, value)).collect()
    }

    /// The patterns that the user ignores in every repository.
    pub fn personal_ignores(&self) -> String {
        let home = std::env::home_dir().unwrap_or_default();
        let path = match self.get("core.excludesfile") {
            Some(path) => path.strip_prefix("~/").map_or(PathBuf::from(path), |below| home.join(below)),
            None => {
                let folder = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
                folder.map_or(home.join(".config"), PathBuf::from).join("git/ignore")
            }
        };
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).replace('\0', "")
    }

    /// The text of `.git/config` for a copy of this repository.
    pub fn for_copy(&self) -> String {
        let version = if self.get("extensions.objectformat").is_some() { "1" } else { "0" };
        // The index may carry a cache that is only true on the host.
        let mut text = entry("core.repositoryformatversion", version) + &entry("core.untrackedcache", "false");
        for (key, value) in &self.0 {
            if let Some(value) = self.value_for_copy(key, value) {
                text += &entry(key, &value);
            }
        }
        text
    }

    fn value_for_copy(&self, key: &str, value: &str) -> Option<String> {
        let is_reachable = |remote: &str| self.get(&format!("remote.{remote}.url")).and_then(public_url).is_some();
        let is_kept = match parts(key) {
            ("remote" | "submodule", Some(_), "url" | "pushurl") => return public_url(value),
            ("remote", Some(remote), "fetch" | "tagopt" | "promisor" | "partialclonefilter") => is_reachable(remote),
            ("branch", Some(branch), "remote" | "merge" | "rebase") => {
                self.get(&format!("branch.{branch}.remote")).is_some_and(|remote| remote == "." || is_reachable(remote))
            }
            ("submodule", _, "active") => true,
            _ => OF_THE_REPOSITORY.contains(&key),
        };
        is_kept.then(|| value.to_owned())
    }
}

/// The address without its credentials. `None` for one that only means something on the host.
fn public_url(address: &str) -> Option<String> {
    if !address.contains("://") {
        let (host, path) = address.split_once(':')?;
        let is_like_scp = !host.contains('/') && !path.starts_with(':') && !path.contains('@');
        return is_like_scp.then(|| address.to_owned());
    }
    let mut url = Url::parse(address).ok()?;
    match url.scheme() {
        // A token is often given as the user's name.
        "http" | "https" | "git" => url.set_username("").ok()?,
        "ssh" | "git+ssh" => {}
        _ => return None,
    }
    url.set_password(None).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    Some(url.into())
}

fn mentions_credentials(text: &str) -> bool {
    let lowercase = text.to_lowercase();
    if text.starts_with('!') && SECRET_WORDS.iter().any(|word| lowercase.contains(word)) {
        return true;
    }
    let addresses = ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1));
    addresses.filter_map(|address| address.split(['/', ' ']).next()).any(|authority| authority.contains('@'))
}

/// Section, subsection and name.
fn parts(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    rest.rsplit_once('.').map_or((section, None, rest), |(subsection, name)| (section, Some(subsection), name))
}

fn entry(key: &str, value: &str) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    match parts(key) {
        (section, Some(subsection), name) => {
            format!("[{section} {}]\n\t{name} = {}\n", quoted(subsection), quoted(value))
        }
        (section, None, name) => format!("[{section}]\n\t{name} = {}\n", quoted(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_aliases_that_mention_secrets_stay_behind() {
        let aliases = [
            ("a", "!curl -H 'Authorization: Bearer abc' https://example.com"),
            ("b", "!GH_TOKEN=abc gh pr list"),
            ("c", "!deploy --password abc"),
            ("d", "!deploy --client-Secret abc"),
            ("find", "log --grep token"),
            ("root", "!pwd"),
        ];
        let config = Config(aliases.map(|(name, value)| (format!("alias.{name}"), value.to_owned())).into());
        assert_eq!(config.personal(), entry("alias.find", "log --grep token") + &entry("alias.root", "!pwd"));
    }

    #[test]
    fn addresses_lose_their_credentials_and_host_paths_stay_behind() {
        for (address, expected) in [
            ("https://me:secret@example.com/a.git", Some("https://example.com/a.git")),
            ("https://secret@example.com/a.git?token=secret", Some("https://example.com/a.git")),
            ("ssh://git:secret@example.com:2222/a", Some("ssh://git@example.com:2222/a")),
            ("git@example.com:acme/shop.git", Some("git@example.com:acme/shop.git")),
            ("me:secret@example.com:a", None),
            ("helper::https://me:secret@example.com/a", None),
            ("ext::ssh host %S", None),
            ("file:///srv/a", None),
            ("../a:b", None),
        ] {
            assert_eq!(public_url(address).as_deref(), expected, "{address}");
        }
    }
}
