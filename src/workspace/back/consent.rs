//! Which of a guest's edits never come home unasked: those that the host's tools would act on by themselves.

use std::path::{Path, PathBuf};

use super::BackPlan;
use crate::error::Result;
use crate::host::git::Repository;
use crate::host::home;
use crate::protocol::workspace::{FileKind, Found};
use crate::workspace::config::Config;
use crate::workspace::ignoring::ignored_among;
use crate::workspace::safe_path::folded_names;
use crate::workspace::tracker::Tracker;

/// Beside all names that begin with a dot. `head` would make its folder a repository, whose settings git obeys.
const NAMES: [&str; 8] = ["agents", "claude", "gemini", "opencode", "mise", "lefthook", "lefthook-local", "head"];
const ENDINGS: [&str; 4] = ["md", "toml", "yml", "yaml"];
const EDITOR_PROJECTS: [&str; 2] = [".code-workspace", ".sublime-project"];
/// More at once are likelier an accident than an edit.
const MOST_DELETIONS: usize = 50;

impl BackPlan {
    /// Leaves only the edits that need no question.
    pub fn keep_harmless(&mut self, tracker: &Tracker) -> Result<()> {
        let (top, guarded) = (&tracker.top, guarded_places(tracker)?);
        let new = self.edits.iter().map(|edit| edit.path.clone()).filter(|path| !tracker.sent.reaches(path));
        let ignored = ignored_among(top, self.downloads.path(), &new.collect::<Vec<_>>())?;
        let deletes_many = self.edits.iter().filter(|edit| edit.is_deletion()).count() > MOST_DELETIONS;
        self.edits.retain(|edit| {
            let place = Vec::from_iter(folded_names(&edit.path));
            let below = edit.path.strip_prefix(&tracker.sent.subfolder).unwrap_or(&edit.path);
            let needs_consent = edit.is_conflict
                || ignored.contains(&edit.path)
                || tracker.gate.admits_within(&edit.path)
                || matches!(edit.in_guest, Found::Link(_))
                || (deletes_many && edit.is_deletion())
                || folded_names(below).any(|name| is_acted_on(&name))
                || guarded.iter().any(|folder| place.starts_with(folder));
            !needs_consent
        });
        Ok(())
    }
}

fn is_acted_on(name: &str) -> bool {
    let (stem, ending) = (name.split('.').next().unwrap_or(name), name.rsplit('.').next().unwrap_or(name));
    // Such as ENVRC~1, which Windows' file systems take for a longer name.
    let is_short_form = name.split('~').skip(1).any(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit()));
    stem.is_empty()
        || is_short_form
        || (NAMES.contains(&stem) && (ENDINGS.contains(&ending) || ["head", "opencode.json"].contains(&name)))
        || EDITOR_PROJECTS.iter().any(|ending| name.ends_with(ending))
}

/// Git's hook folders, and where the links among the hooks and the guarded names lead.
fn guarded_places(tracker: &Tracker) -> Result<Vec<Vec<String>>> {
    let top = fs_err::canonicalize(&tracker.top)?;
    let hooks = |(_, repository): &(PathBuf, Repository)| -> Result<Vec<PathBuf>> {
        let place = |path: &str| match path.strip_prefix("~/").zip(home::canonical()) {
            Some((below, home)) => home.join(below),
            None => repository.top.join(path),
        };
        Ok(Config::of(repository)?
            .values("core.hookspath")
            .map(place)
            .chain([repository.common_dir.join("hooks")])
            .collect())
    };
    let mut places = tracker.repositories.iter().map(hooks).collect::<Result<Vec<_>>>()?.concat();
    let beside_project = [top.clone(), top.join(&tracker.sent.subfolder)].into_iter().flat_map(std::fs::read_dir);
    let named = beside_project.flatten().flatten().filter(|entry| entry.file_name() != ".git");
    places.extend(
        named
            .filter(|entry| folded_names(entry.file_name().as_ref()).any(|name| is_acted_on(&name)))
            .map(|entry| entry.path()),
    );
    let links = tracker
        .sent
        .files
        .iter()
        .filter(|(_, file)| file.content.kind == FileKind::Link)
        .map(|(path, _)| Path::new(path));
    places.extend(links.filter(|link| folded_names(link).any(|name| is_acted_on(&name))).map(|link| top.join(link)));
    let inside =
        Vec::from_iter(places.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path()));
    let real = places.into_iter().chain(inside).map(|place| resolved(&place));
    let own = real
        .filter_map(|place| Some(Vec::from_iter(folded_names(place.strip_prefix(&top).ok().filter(|it| *it != "")?))));
    Ok(own.collect())
}

/// Also if the place does not exist yet, as a guest could make it.
fn resolved(place: &Path) -> PathBuf {
    let place = place.read_link().map_or(place.to_owned(), |target| place.parent().unwrap_or(place).join(target));
    let existing =
        place.ancestors().find_map(|above| Some((above.canonicalize().ok()?, place.strip_prefix(above).ok()?)));
    existing.map_or(place.clone(), |(real, rest)| real.join(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_tools_act_on_are_known_in_every_spelling() {
        let is_guarded = |path: &str| folded_names(path.as_ref()).any(|name| is_acted_on(&name));
        for path in [
            ".envrc",
            "web/.vscode/tasks.json",
            "\u{200c}.claude/settings.json",
            "CLAUDE.local.md",
            "docs/Agents.md",
            "mi\u{17f}e.toml",
            "bare/HEAD",
            "ENVRC~1",
            "shop.code-workspace",
            ".project.yaml",
        ] {
            assert!(is_guarded(path), "{path}");
        }
        for path in ["package-lock.json", "src/hooks/use.ts", "src/agents/claude.py", "views/head.html", "a~"] {
            assert!(!is_guarded(path), "{path}");
        }
    }
}
