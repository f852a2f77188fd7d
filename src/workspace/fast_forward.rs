//! Brings the host's new commits to the guest, wholly or not at all.

use std::path::Path;

use super::advance::{Advance, send_objects};
use super::content::Content;
use super::guest_copy::GuestCopy;
use super::guest_git::Status;
use super::layout::{shown, some_of};
use super::sent::Sent;
use super::stamp::Stamp;
use super::triage::{Change, Triage};
use super::{Head, Workspace, note_repository};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::{Step, Swap};

#[derive(Debug, PartialEq, Eq)]
pub enum FastForward {
    Done,
    /// Why nothing was changed, on one line.
    Blocked(String),
}

impl Workspace<'_> {
    pub fn fast_forward(&self, checkout: &Path, to: &Head) -> Result<FastForward> {
        let Some(repository) = Repository::of(checkout)? else {
            return Ok(FastForward::Blocked("the checkout is no git repository".into()));
        };
        let record = self.record_if_copied(checkout)?;
        // A folder that the guest cloned has no record, and gets none.
        let is_recorded = record.is_some();
        let mut sent = record.unwrap_or_default();
        let scratch = self.scratch()?;
        note_repository(self.state_dir, checkout)?;
        let outcome =
            self.visit(&self.guest_top(&sent), |guest| forward(guest, &repository, to, &mut sent, scratch.path()));
        let outcome = outcome.context("cannot fast-forward the VM's copy")?;
        if is_recorded {
            sent.write_out(&self.record_path(), true)?;
        }
        Ok(outcome)
    }

    /// Whether [`Self::fast_forward`] would succeed. Nothing is changed.
    pub fn can_fast_forward(&self, checkout: &Path, to: &Head) -> Result<bool> {
        let Some(repository) = Repository::of(checkout)? else { return Ok(false) };
        let sent = self.record_if_copied(checkout)?.unwrap_or_default();
        self.visit(&self.guest_top(&sent), |guest| {
            let status = guest.status()?;
            Ok(plan(guest, &status, &repository, to, &sent)?.is_ok())
        })
    }
}

fn forward(
    guest: &mut GuestCopy,
    repository: &Repository,
    to: &Head,
    sent: &mut Sent,
    scratch: &Path,
) -> Result<FastForward> {
    let status = guest.status()?;
    if status.head.as_ref() == Some(to) {
        return Ok(FastForward::Done);
    }
    let (advance, triage) = match plan(guest, &status, repository, to, sent)? {
        Ok(planned) => planned,
        Err(reason) => return Ok(FastForward::Blocked(reason)),
    };

    send_objects(guest, repository, &advance.commit, &[status.head.as_ref()], sent, scratch)?;
    let stage = advance.apply(guest, &Vec::from_iter(triage.to_write.iter().map(|(path, _)| path)))?;
    // Only the guest knows what its filters made of the committed files.
    let staged = Vec::from_iter(triage.to_write.iter().map(|(path, _)| Path::new("..").join(&stage).join(path)));
    let contents =
        triage.to_delete.iter().map(|_| None).chain(guest.describe(&staged)?.into_iter().map(|found| found.content()));
    let deletions = triage.to_delete.iter().map(|(path, expected)| Swap::deleting(path, *expected));
    let writes = triage.to_write.iter().map(|(path, expected)| Swap::writing(path, stage.join(path), *expected));
    let outcomes = guest.swap(deletions.chain(writes).collect())?;
    triage.tidy(guest, &repository.top)?;

    // A file that the guest has edited in the last moment stays its own.
    for (((path, _), content), has_arrived) in
        triage.to_delete.iter().chain(&triage.to_write).zip(contents).zip(outcomes)
    {
        if has_arrived {
            sent.agree(path, content, Stamp::default());
        }
    }
    guest.change(Step::Flush, &Vec::from_iter(triage.already_there.iter().map(|change| change.path.clone())))?;
    triage.already_there.iter().for_each(|change| sent.agree(&change.path, change.on_host, Stamp::default()));
    sent.agree_on_head(Path::new(""), to);
    Ok(FastForward::Done)
}

/// The inner error says what is in the way.
fn plan(
    guest: &mut GuestCopy,
    status: &Status,
    repository: &Repository,
    to: &Head,
    sent: &Sent,
) -> Result<Result<(Advance, Triage), String>> {
    let advance = match Advance::plan(guest, status, repository, to, None)? {
        Ok(advance) => advance,
        Err(reason) => return Ok(Err(reason)),
    };
    let committed = advance.committed(guest, Path::new(""), sent)?;
    let changes = advance.files().map(|file| {
        Ok(Change {
            path: file.path.clone(),
            is_deletion: !file.is_file,
            on_host: Content::read(&repository.top, &file.path)?,
            base: committed.get(&file.path).copied().unwrap_or_else(|| sent.content(&file.path)),
            size: sent.size(&file.path).max(repository.top.join(&file.path).metadata().map_or(0, |it| it.len())),
            is_approved: false,
        })
    });
    let triage = Triage::of(guest, changes.collect::<Result<_>>()?)?;
    if !triage.conflicts.is_empty() {
        let names: Vec<_> = triage.conflicts.iter().map(|path| shown(&sent.subfolder, path)).collect();
        return Ok(Err(format!("the VM has uncommitted changes to {}", some_of(&names))));
    }
    Ok(Ok((advance, triage)))
}
