//! What `setup` has learned from the checkout, and whether it would learn the same now.

#[cfg(test)]
mod tests;
mod view;
mod watch;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::view::{Aspect, View};
pub use self::watch::Watch;
use super::Config;
use super::gate::{Gate, top_of};
use super::layout::{record_path, shown};
use super::sent::Sent;
use crate::error::Result;
use crate::host::git::{Repository, fields, output};
use crate::store::{self, record};

/// Among a VM's notes, and in a cached `setup`.
pub const INPUTS_FILE: &str = "setup-inputs.json";

#[derive(Default, Deserialize, Serialize)]
struct Inputs {
    script: String,
    inputs: Vec<Input>,
}

#[derive(Deserialize, Serialize)]
struct Input {
    /// From the top of the copy.
    path: Name,
    aspect: Aspect,
    value: String,
    /// What the VM had there afterwards. It may come home, which is no news to `setup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own_value: Option<String>,
    /// A change rules a cached result out, but does not make `setup` due.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_doubt: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(OsString),
}

impl Name {
    fn of(path: PathBuf) -> Self {
        path.into_os_string().into_string().map_or_else(Self::Bytes, Self::Text)
    }

    fn path(&self) -> &Path {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Bytes(bytes) => bytes.as_ref(),
        }
    }
}

impl Inputs {
    fn are_same_in(&self, view: &View) -> bool {
        self.inputs.iter().all(|input| view.value(input.path.path(), input.aspect).is_ok_and(|now| now == input.value))
    }

    /// As the user would name them. One that cannot be read cannot have been sent either.
    fn changed_in(&self, view: &View, subfolder: &str) -> Vec<String> {
        let mut changed = BTreeSet::new();
        for input in self.inputs.iter().filter(|input| !input.is_doubt) {
            let path = input.path.path();
            let Ok(now) = view.value(path, input.aspect) else { continue };
            match input.aspect {
                _ if now == input.value || Some(&now) == input.own_value.as_ref() => {}
                Aspect::Names => {
                    let [now, before] = [&now, &input.value].map(|names| BTreeSet::from_iter(names.split('/')));
                    changed.extend((&now ^ &before).iter().map(|name| shown(subfolder, &path.join(name))));
                }
                Aspect::Commit => _ = changed.insert("the commit".to_owned()),
                _ => _ = changed.insert(shown(subfolder, path)),
            }
        }
        Vec::from_iter(changed)
    }
}

/// Those of the VM whose notes and project's folder these are, as a `checkout` has them, or else as the VM was sent them.
pub fn changed_inputs(
    (state_dir, dir): (&Path, &str),
    checkout: Option<&Path>,
    is_trusted: bool,
) -> Result<Vec<String>> {
    let Some(inputs) = record::read::<Inputs>(&state_dir.join(INPUTS_FILE))? else { return Ok(Vec::new()) };
    let Some(sent) = Sent::load(&record_path(state_dir, dir))? else { return Ok(Vec::new()) };
    let view = match checkout {
        Some(checkout) => View::of_checkout(&top_of(checkout)?.0, &sent, &Gate::load(state_dir)?, is_trusted)?,
        None => View::of_record(&sent),
    };
    Ok(inputs.changed_in(&view, &sent.subfolder))
}

/// Which of these files holds inputs that a new VM of the checkout would have too, given the ignored files `admitted`.
pub fn first_with_same_inputs(texts: &[&str], checkout: &Path, admitted: &[String]) -> Result<Option<usize>> {
    if texts.is_empty() {
        return Ok(None);
    }
    let (top, subfolder) = top_of(checkout)?;
    let sent = Sent::new(checkout, subfolder)?;
    let view = View::of_checkout(&top, &sent, &Gate::admitting(admitted), true)?;
    Ok(texts.iter().position(|text| serde_json::from_str::<Inputs>(text).is_ok_and(|it| it.are_same_in(&view))))
}

/// Changes with what git in a copy that is made now could learn.
pub fn git_mark(checkout: &Path) -> Result<String> {
    let mark = |repository| Ok(view::refs_and_index(&repository)? + &Config::of(&repository)?.for_copy());
    Repository::of(checkout)?.map_or(Ok(String::new()), mark)
}

/// Whether a file that is not committed was read as an archive, or as one of a folder's. A package manager keeps those.
pub fn may_have_packed_own_work(file: &Path, checkout: &Path) -> Result<bool> {
    const ARCHIVES: [&str; 8] = ["bz2", "gz", "nupkg", "tar", "tgz", "whl", "xz", "zip"];
    let (Some(repository), Some(Inputs { inputs, .. })) = (Repository::of(checkout)?, record::read(file)?) else {
        return Ok(false);
    };
    let committed = match repository.head()?.commit {
        Some(_) => {
            let listing = output(&mut repository.git(&["ls-tree", "-rz", "--name-only", "HEAD"])?)?;
            &BTreeSet::from_iter(fields(&listing).map(|path| OsStr::from_bytes(path).into()))
                - &repository.edited(&[])?
        }
        None => BTreeSet::new(),
    };
    let with = |aspect| inputs.iter().filter(move |input| input.aspect == aspect).map(|input| input.path.path());
    let listed = BTreeSet::from_iter(with(Aspect::Names));
    Ok(with(Aspect::Content).filter(|path| !committed.contains(*path)).any(|path| {
        path.parent().is_some_and(|folder| listed.contains(folder))
            || ARCHIVES.iter().any(|ending| path.extension().is_some_and(|own| own == *ending))
    }))
}

/// Makes them the VM's own, if they are of this script and what it was sent. Says whether they are.
pub fn take_inputs(file: &Path, script: &str, (state_dir, dir): (&Path, &str)) -> Result<bool> {
    match (record::read::<Inputs>(file)?, Sent::load(&record_path(state_dir, dir))?) {
        (Some(inputs), Some(sent))
            if inputs.script == store::digest(&[script.as_bytes()]) && inputs.are_same_in(&View::of_record(&sent)) =>
        {
            record::write(&state_dir.join(INPUTS_FILE), &inputs).map(|()| true)
        }
        _ => Ok(false),
    }
}

/// The changed inputs, for one who asks often.
#[derive(Default)]
pub struct Due {
    /// Of the inputs and of the record, when they were last compared.
    marks: [Option<(u64, u64, i64)>; 2],
    inputs: Inputs,
    changed: Vec<String>,
}

impl Due {
    pub fn changed(&mut self, (state_dir, dir): (&Path, &str), sent: &Sent) -> Vec<String> {
        let files = [state_dir.join(INPUTS_FILE), record_path(state_dir, dir)];
        let marks = files.each_ref().map(|file| file.metadata().ok().map(|it| (it.ino(), it.len(), it.mtime_nsec())));
        if marks[0] != self.marks[0] {
            self.inputs = record::read(&files[0]).ok().flatten().unwrap_or_default();
        }
        if std::mem::replace(&mut self.marks, marks) != marks {
            self.changed = self.inputs.changed_in(&View::of_record(sent), &sent.subfolder);
        }
        self.changed.clone()
    }
}
