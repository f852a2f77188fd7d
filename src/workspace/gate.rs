//! Which ignored files may enter the guest: only those that a plan has shown.
//!
//! A pull or a branch switch can change what is ignored, and what `.worktreeinclude` names. So the gate keeps each
//! version of the ignore lists since the last plan, and a new file passes only if none of them ignores it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Workspace;
use super::ignoring::{ignored_among, make_stand_in};
use super::on_disk::obstacle;
use super::scan::{IGNORE_LIST, INCLUDE_LIST, Scan};
use super::scope::Scope;
use super::sent::Sent;
use super::tracker::Tracker;
use crate::error::{Context, Error, Result};
use crate::host::git::Repository;
use crate::project::Admission;
use crate::store::record;

pub const FILE: &str = "gate.json";

/// The lists above a repository do not count in it, so it stands among them as an exception.
const REPOSITORY: &str = ".git";

/// The text of each `.gitignore`.
type Lists = BTreeMap<String, String>;

/// Paths are relative to the top of the copy.
#[derive(Default, Deserialize, Serialize)]
pub struct Gate {
    admitted: BTreeSet<String>,
    /// The newest is last.
    lists: Vec<Lists>,
}

/// The files that a look has kept out.
#[derive(Default)]
pub struct Waiting {
    pub named: Vec<PathBuf>,
    pub unignored: Vec<PathBuf>,
}

impl Gate {
    pub fn load(state_dir: &Path) -> Result<Self> {
        Ok(record::read(&state_dir.join(FILE))?.unwrap_or_default())
    }

    pub fn admitting(paths: &[String]) -> Self {
        Self { admitted: paths.iter().cloned().collect(), ..Self::default() }
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        record::write(&state_dir.join(FILE), self)
    }

    /// Takes out of `scan` what has to wait, and adds the admitted files that are still named.
    pub fn sift(&self, scan: &mut Scan, scope: &Scope, sent: &Sent, is_trusted: bool) -> Result<Waiting> {
        let newcomers = Vec::from_iter(scan.untracked.iter().filter(|path| !sent.reaches(path)).cloned());
        let mut waiting = Waiting { named: Vec::new(), unignored: self.were_ignored(scan, &newcomers)? };
        let is_named = is_trusted && has_include_list(&scan.top, &sent.subfolder)?;
        let mut named = if is_named { scan.named(scope)? } else { Vec::new() };
        named.retain(|path| !scan.files.contains_key(path.as_os_str()));
        waiting.unignored.iter().for_each(|path| scan.leave_out(path));
        for path in named {
            match path.to_str() {
                Some(text) if self.admitted.contains(text) => scan.add_file(&path)?,
                Some(_) => waiting.named.push(path),
                None => {}
            }
        }
        Ok(waiting)
    }

    /// Whether `path` is an admitted file, or a folder on the way to one.
    pub fn admits_within(&self, path: &Path) -> bool {
        let Some(folder) = path.join("").to_str().map(str::to_owned) else { return false };
        self.admitted.contains(folder.trim_end_matches('/'))
            || self.admitted.range(folder.clone()..).next().is_some_and(|first| first.starts_with(&folder))
    }

    /// After a look at everything. Says whether there is anything to save.
    pub fn note_lists(&mut self, scan: &Scan) -> Result<bool> {
        let marks = scan.repositories.iter().map(|(folder, _)| folder.join(REPOSITORY));
        let paths = scan.ignore_lists()?.into_iter().chain(marks);
        let now: Lists = paths.filter_map(|path| Some((path.to_str()?.to_owned(), read(&scan.top, &path)?))).collect();
        let is_new = self.lists.last() != Some(&now);
        if is_new {
            self.lists.retain(|earlier| !only_ignores_more(earlier, &now));
            self.lists.push(now);
        }
        Ok(is_new)
    }

    fn were_ignored(&self, scan: &Scan, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let folders = BTreeSet::from_iter(paths.iter().flat_map(|path| path.ancestors().skip(1)));
        let files = folders.iter().flat_map(|folder| [IGNORE_LIST, REPOSITORY].map(|name| folder.join(name)));
        let files = files.filter_map(|file| file.into_os_string().into_string().ok());
        let now = Vec::from_iter(files.map(|file| (read(&scan.top, file.as_ref()), file)));
        let mut ignored = BTreeSet::new();
        // Git may have read another version, between two branch switches.
        let is_in_flux =
            now.iter().any(|(_, file)| file.ends_with(IGNORE_LIST) && scan.has_just_changed(file.as_ref()));
        let may_differ = |lists: &&Lists| is_in_flux || now.iter().any(|(text, file)| lists.get(file) != text.as_ref());
        for lists in self.lists.iter().filter(may_differ) {
            // Git judges by what it finds in a folder.
            let then = tempfile::tempdir_in(&scan.scratch).context(scan.scratch.display())?;
            for (file, text) in now.iter().filter_map(|(_, file)| Some((then.path().join(file), lists.get(file)?))) {
                fs_err::create_dir_all(file.parent().unwrap_or(&file))?;
                if file.ends_with(REPOSITORY) { make_stand_in(&file)? } else { fs_err::write(&file, text)? }
            }
            ignored.extend(ignored_among(then.path(), &scan.scratch, paths)?);
        }
        Ok(ignored.into_iter().collect())
    }

    fn has_seen(&self, top: &Path) -> bool {
        let is_on_disk = |(file, text): (&String, &String)| read(top, file.as_ref()).as_ref() == Some(text);
        self.lists.len() <= 1 && self.lists.iter().flatten().all(is_on_disk)
    }
}

/// `None` if a plan has nothing to do. `copy` is where a VM's notes are, and its project's folder.
pub fn admission(checkout: &Path, copy: Option<(&Path, &str)>, is_trusted: bool) -> Result<Option<Admission>> {
    let gate = copy.map(|(state_dir, _)| Gate::load(state_dir)).transpose()?.unwrap_or_default();
    let (top, subfolder) = top_of(checkout)?;
    if gate.admitted.is_empty() && gate.has_seen(&top) && !(is_trusted && has_include_list(&top, &subfolder)?) {
        return Ok(None);
    }
    let sent = copy.map(|(state_dir, dir)| Sent::load(&super::layout::record_path(state_dir, dir))).transpose()?;
    let mut sent = sent.flatten().unwrap_or_default();
    sent.subfolder = subfolder;
    let scratch = tempfile::tempdir()?;
    // With nothing admitted, all that is named waits.
    let closed = Gate { admitted: BTreeSet::new(), lists: gate.lists.clone() };
    let waiting = closed.sift(&mut Scan::of(&top, scratch.path())?, &Scope::Everything, &sent, is_trusted)?;
    let named = texts(&waiting.named);
    let is_due = !gate.has_seen(&top) || BTreeSet::from_iter(named.clone()) != gate.admitted;
    let newly_named = named.iter().filter(|path| !gate.admitted.contains(*path)).cloned().collect();
    Ok(is_due.then(|| Admission { named, newly_named, unignored: texts(&waiting.unignored) }))
}

impl Workspace<'_> {
    /// Sends the files too, if the guest has its copy by now.
    pub fn admit(&self, checkout: &Path, admission: &Admission) -> Result<()> {
        Gate { admitted: admission.named.iter().cloned().collect(), ..Gate::load(self.state_dir)? }
            .save(self.state_dir)?;
        if self.record_of(self.name())?.is_none() {
            return Ok(());
        }
        let mut tracker = Tracker::open(self, checkout)?;
        let unignored = tracker.look(&Scope::Everything)?.unignored;
        // More may have come since the plan was shown.
        if BTreeSet::from_iter(texts(&unignored)).is_subset(&admission.unignored.iter().cloned().collect()) {
            tracker.gate.lists.drain(..tracker.gate.lists.len().saturating_sub(1));
            tracker.gate.save(self.state_dir)?;
            tracker.look(&Scope::Paths(unignored.iter().cloned().collect()))?;
        }
        let shown = Scope::Paths(admission.newly_named.iter().map(PathBuf::from).chain(unignored).collect());
        tracker.unsent.retain(|path, _| shown.covers(path));
        if tracker.unsent.is_empty() {
            return Ok(());
        }
        self.visit(&tracker.guest_top(), |guest| tracker.send(guest, &[], &[]).map(drop))
    }
}

/// The folder that is copied for a checkout, and the way from there to the checkout.
pub fn top_of(checkout: &Path) -> Result<(PathBuf, String)> {
    Repository::of(checkout)?.map_or(Ok((checkout.to_owned(), String::new())), |repository| {
        repository.subfolder(checkout).map(|subfolder| (repository.top, subfolder))
    })
}

fn has_include_list(top: &Path, subfolder: &str) -> Result<bool> {
    let mut has_one = false;
    for file in Path::new(subfolder).ancestors().map(|folder| folder.join(INCLUDE_LIST)) {
        let Some(text) = read(top, &file) else { continue };
        // Git would silently match nothing.
        let fault = match () {
            () if text.contains('\0') => Some("is not saved as UTF-8"),
            () if text.replace("\r\n", "").contains('\r') => Some("has lines that end in CR alone"),
            () => None,
        };
        if let Some(fault) = fault {
            let error = Error::usage(format!("{} {fault}", top.join(file).display()));
            return Err(error.hint("save it as UTF-8, with LF or CRLF at the ends of its lines"));
        }
        has_one = true;
    }
    Ok(has_one)
}

/// Like git, it follows no link.
fn read(top: &Path, file: &Path) -> Option<String> {
    if file.ends_with(REPOSITORY) {
        return Repository::at(top.join(file).parent()?).map(|_| "!".to_owned());
    }
    let is_plain = top.join(file).symlink_metadata().ok()?.is_file() && obstacle(top, file).is_none();
    std::fs::read(top.join(file)).ok().filter(|_| is_plain).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether `later` has all the lines of `earlier`, and after them no exception.
fn only_ignores_more(earlier: &Lists, later: &Lists) -> bool {
    let keeps = |(file, text): (&String, &String)| {
        let lines = Vec::from_iter(earlier.get(file).into_iter().flat_map(|text| text.lines()));
        text.lines().take(lines.len()).eq(lines.iter().copied())
            && !text.lines().skip(lines.len()).any(|line| line.contains('!'))
    };
    earlier.keys().all(|file| later.contains_key(file)) && later.iter().all(keeps)
}

/// The shallowest first, since a long list is cut short.
fn texts(paths: &[PathBuf]) -> Vec<String> {
    let mut texts = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    texts.sort_by_cached_key(|text| (text.matches('/').count(), text.clone()));
    texts
}
