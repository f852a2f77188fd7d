//! The user's own agent settings and skills, as a new VM gets them: without credentials.

use std::path::Path;

use serde_json::{Map, Value};
use walkdir::{DirEntry, WalkDir};

use crate::error::{Context, Error, Result};
use crate::guest::home::ask;
use crate::guest::user::User;
use crate::protocol::home::Request;
use crate::protocol::tree::{FileHeader, Writer};

const COPIED: [&str; 8] = [
    ".claude/CLAUDE.md",
    ".claude/agents",
    ".claude/commands",
    ".claude/output-styles",
    ".claude/skills",
    ".codex/AGENTS.md",
    ".codex/prompts",
    ".codex/skills",
];
/// Named one by one, since tokens lie under `env`, in hooks and among MCP servers.
const CLAUDE_KEYS: [&str; 7] =
    ["alwaysThinkingEnabled", "attribution", "effortLevel", "language", "model", "outputStyle", "theme"];
const CODEX_KEYS: [&str; 5] =
    ["model", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "personality"];
const SECRET_WORDS: &str = ".env .key .netrc .npmrc .pem .pgpass .pypirc auth.json credential hosts.yml id_ecdsa id_ed25519 id_rsa secret token";
pub const MAX_BYTES: u64 = 32 << 20;

impl User {
    /// Files that the guest has already stay.
    pub fn add_own_agent_files(&self, home: &Path) -> Result<()> {
        ask(&self.connection, Request::AddFiles, &archive(home)?).map(drop)
    }
}

fn archive(home: &Path) -> Result<Vec<u8>> {
    let (mut archive, mut total) = (Writer::new(Vec::new()), 0);
    for place in COPIED.into_iter().filter(|place| home.join(place).exists()) {
        let top = fs_err::canonicalize(home.join(place))?;
        // People link skills in from their dotfiles.
        let entries = WalkDir::new(home.join(place)).follow_links(true).into_iter();
        for entry in entries.filter_entry(|entry| is_harmless(entry, &top)).flatten() {
            total += entry.metadata().map_or(0, |file| file.len());
            if total > MAX_BYTES {
                return Err(Error::failed(format!("they take more than {} MiB", MAX_BYTES >> 20)));
            }
            if entry.file_type().is_file() {
                let (file, path) = (fs_err::File::open(entry.path())?, entry.path());
                archive.add_file(FileHeader::of(path.strip_prefix(home).unwrap_or(path), &file.metadata()?), file)?;
            }
        }
    }
    let mut add = |path: &str, filter: &dyn Fn(&str) -> Result<String>| -> Result<()> {
        let Ok(text) = std::fs::read_to_string(home.join(path)) else { return Ok(()) };
        let text = filter(text.trim_start_matches('\u{feff}')).context(path)?;
        let header = FileHeader { path: path.into(), mode: 0o600, modified: None, size: text.len() as u64 };
        Ok(archive.add_file(header, text.as_bytes())?)
    };
    add(".claude/settings.json", &|text| {
        let own = serde_json::from_str::<Map<String, Value>>(text)?.into_iter();
        let mut settings = super::settings::defaults();
        own.filter(|(key, _)| CLAUDE_KEYS.contains(&key.as_str())).for_each(|(key, value)| settings[key] = value);
        Ok(format!("{settings:#}\n"))
    })?;
    add(".codex/config.toml", &|text| {
        let own: toml::Table = toml::from_str(text).map_err(|error| Error::usage(error.message()))?;
        // JSON's strings are TOML's too.
        let line = |key: &str| Some(format!("{key} = {}\n", Value::from(own.get(key)?.as_str()?)));
        Ok(CODEX_KEYS.into_iter().filter_map(line).collect())
    })?;
    Ok(archive.finish()?)
}

/// A skill may be a stranger's, with a link to the user's keys. So of what lies elsewhere, only skills and Markdown go.
fn is_harmless(entry: &DirEntry, top: &Path) -> bool {
    let Ok(target) = entry.path().canonicalize() else { return false };
    let belongs = target.starts_with(top) || target.ancestors().any(|folder| folder.join("SKILL.md").is_file());
    if matches!(&*name_of(entry.path()), ".git" | "node_modules") {
        return false;
    }
    if entry.file_type().is_dir() {
        return belongs || entry.depth() == 1 || !entry.path_is_symlink();
    }
    !looks_secret(entry.path()) && !looks_secret(&target) && (belongs || name_of(&target).ends_with(".md"))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// By its name alone.
pub fn looks_secret(file: &Path) -> bool {
    let name = name_of(file);
    SECRET_WORDS.split(' ').any(|word| name.contains(word)) && !name.ends_with(".md")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_bring_skills_and_markdown_but_no_credentials() {
        let dir = tempfile::tempdir().unwrap();
        let in_home = |path: &str| {
            let path = dir.path().join(path);
            fs_err::create_dir_all(path.parent().unwrap()).map(|()| path).unwrap()
        };
        let files = ".ssh/work .claude/.credentials.json dotfiles/team/plan.md dotfiles/lint/SKILL.md \
                     dotfiles/lint/run.sh dotfiles/lint/id_rsa dotfiles/lint/.env";
        files.split(' ').for_each(|file| fs_err::write(in_home(file), "").unwrap());
        for (link, target) in [
            (".claude/skills/lint", "dotfiles/lint"),
            (".claude/commands/team", "dotfiles/team"),
            (".claude/skills/keys", ".ssh"),
            ("dotfiles/lint/all", "dotfiles/team"),
            ("dotfiles/lint/key.md", ".ssh/work"),
            ("dotfiles/lint/login.md", ".claude/.credentials.json"),
            ("dotfiles/lint/settings", "dotfiles/lint/.env"),
        ] {
            std::os::unix::fs::symlink(in_home(target), in_home(link)).unwrap();
        }
        let guest = crate::guest::home::LocalHome::new();
        guest.sh("mkdir -p .claude/skills/lint; echo mine >.claude/skills/lint/run.sh");
        ask(&guest, Request::AddFiles, &archive(dir.path()).unwrap()).unwrap();
        assert_eq!(
            guest.sh("find .claude -type f | sort; cat .claude/skills/lint/run.sh"),
            ".claude/commands/team/plan.md\n.claude/skills/lint/SKILL.md\n.claude/skills/lint/run.sh\nmine"
        );
    }
}
