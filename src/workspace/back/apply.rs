//! Carries out a plan on the host, without asking the guest anything more.

use std::path::Path;

use super::plan::identity;
use super::{BackPlan, Brought};
use crate::error::{Error, Result};
use crate::protocol::workspace::Found;
use crate::workspace::Workspace;
use crate::workspace::content::Content;
use crate::workspace::replace::{Replacement, Source};
use crate::workspace::replaced::Bin;
use crate::workspace::scope::Scope;
use crate::workspace::tracker::Tracker;

impl Workspace<'_> {
    /// Changes nothing if one of the plan's files has changed on the host since.
    pub fn apply_back(&self, checkout: &Path, plan: BackPlan, bin: &Bin, vm: &str) -> Result<Brought> {
        let mut tracker = Tracker::open(self, checkout)?;
        let (top, deleted) = (&tracker.top, plan.deleted_files(&tracker.top));
        for edit in &plan.edits {
            let is_renamed =
                edit.on_host.is_none() && identity(top, &edit.path).is_some_and(|it| deleted.contains(&it));
            if !is_renamed && Content::read(top, &edit.path)? != edit.on_host {
                let error = Error::in_the_way(format!("{} has changed since the edits were shown", edit.name));
                return Err(error.hint("run `bothy sync --back` again"));
            }
        }
        let brought = tracker.apply_back(&plan, bin, vm)?;
        // This takes a file that the host ignores off the record again.
        tracker.look(&Scope::Everything).map(|_| brought)
    }
}

impl Tracker<'_> {
    pub fn apply_back(&mut self, plan: &BackPlan, bin: &Bin, vm: &str) -> Result<Brought> {
        let replacements = plan.edits.iter().map(|edit| Replacement {
            path: edit.path.clone(),
            expected: edit.on_host,
            source: match &edit.in_guest {
                Found::File(content) => {
                    Source::File(plan.downloads.path().join(hex::encode(content.digest)), content.kind)
                }
                Found::Link(target) => Source::Link(target.into()),
                _ => Source::Nothing,
            },
        });
        let (outcomes, trashed) = bin.replace(&self.top, self.sent.subfolder.as_ref(), vm, replacements.collect())?;
        let mut brought = Brought { trashed, ..Brought::default() };
        for (edit, has_arrived) in plan.edits.iter().zip(outcomes) {
            if has_arrived {
                self.agree(&edit.path, edit.in_guest.content());
            }
            if has_arrived { &mut brought.files } else { &mut brought.passed_over }.push(edit.name.clone());
        }
        self.save(true).map(|()| brought)
    }
}
