//! A VM's copy of the project: which folder it is, and what the record keeps about it.

use std::path::{Path, PathBuf};

use super::record::Code;
use super::{Locked, Supplies, Vm, mirror};
use crate::error::{Context, Error, Result};
use crate::guest::home::Report;
use crate::progress::{Progress, Silent};
use crate::store::lock::Lock;
use crate::workspace::{self, FastForward, Head, Unsaved, Workspace};
use crate::{plan, project};

const NAMED_IGNORED_FILES: usize = 6;

impl Vm<'_> {
    pub fn with_workspace<T>(&self, work: impl FnOnce(&Workspace) -> Result<T>) -> Result<T> {
        self.without_sync(|| self.look_at_workspace(work))
    }

    /// `sync` runs beside other commands, so the VM's own lock does not guard what is remembered of its files.
    pub fn lock_workspace(&self) -> Result<Lock> {
        self.machines.store.lock(&format!("workspace-{}", self.record.short_id()), "a sync", &Silent)
    }

    pub(super) fn without_sync<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = self.lock_workspace()?;
        work()
    }

    /// For what changes nothing, or takes the lock itself.
    pub fn look_at_workspace<T>(&self, work: impl FnOnce(&Workspace) -> Result<T>) -> Result<T> {
        let (dir, state_dir) = (&self.record.code.dir, &self.workspace_notes());
        work(&Workspace { shell: &*self.guest()?.shell()?, dir, state_dir, is_trusted: !self.record.untrusted })
    }

    /// What is remembered of the files in its copy.
    pub fn workspace_notes(&self) -> PathBuf {
        self.dir().join(self.record.notes.as_deref().unwrap_or("workspace"))
    }

    /// The checkout of which the guest has a copy.
    pub fn copied_checkout(&self) -> Result<&Path> {
        if self.record.mount.is_some() {
            return Err(Error::usage(format!(
                "{} works in the checkout itself, so there is nothing to sync",
                self.name
            )));
        }
        if let Some(repo) = &self.record.code.repo {
            return Err(Error::usage(format!("{} has a clone of {repo}, not a copy of a checkout", self.name)));
        }
        self.own_checkout()
    }

    pub fn own_checkout(&self) -> Result<&Path> {
        self.checkout_root().ok_or_else(|| {
            Error::not_found(format!("{} has no folder on this machine", self.name))
                .hint(format!("in a checkout, `bothy adopt {}` gives it one", self.name))
        })
    }

    /// Lets it find the checkout's repository once the checkout is gone. The VM need not be running.
    pub fn note_repository(&self) -> Result<()> {
        self.checkout_root().map_or(Ok(()), |checkout| workspace::note_repository(&self.workspace_notes(), checkout))
    }

    /// `None` if all its work exists elsewhere too.
    pub fn unsaved(&self) -> Result<Option<Unsaved>> {
        self.without_sync(|| self.guest()?.unsaved(self.checkout_root()))
    }

    /// Fetches its unsaved work into the repository that its checkout has or had. Returns where it is.
    pub fn rescue(&self, progress: &dyn Progress) -> Result<Vec<String>> {
        self.with_workspace(|workspace| workspace.rescue(self.checkout_root(), &self.name, progress))
    }
}

/// Corrects what the record suggests by what a running guest has.
pub fn recheck_code(vm: &Vm, mut code: plan::Code, head_line: Option<&str>) -> plan::Code {
    match (&mut code, head_line) {
        (_, Some(line)) if workspace::is_missing(line) => return plan::Code::Undelivered,
        (plan::Code::Behind { blocked, .. }, Some(line)) if *blocked => *blocked = is_still_blocked(vm, line),
        _ => {}
    }
    code
}

/// What the record should say for as long as the guest cannot be asked.
pub fn code_as_reported(vm: &Vm, report: &Report) -> Code {
    let code = vm.record.code.clone();
    Code {
        delivered: code.delivered && !workspace::is_missing(&report.head_line),
        head: workspace::parse_head(&report.head_line),
        blocked_commit: code.blocked_commit.filter(|_| is_still_blocked(vm, &report.head_line)),
        ..code
    }
}

/// Also if the guest cannot tell, since an offer that fails would be made for ever.
fn is_still_blocked(vm: &Vm, head_line: &str) -> bool {
    let (Some(checkout), Some(guest)) = (vm.checkout_root(), workspace::parse_head(head_line)) else {
        return true;
    };
    let to = Head { commit: vm.record.code.blocked_commit.clone(), ..guest };
    !vm.guest().and_then(|guest| guest.can_fast_forward(checkout, &to)).unwrap_or(false)
}

pub fn deliver(vm: &mut Locked, repo: Option<&str>, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    let checkout = supplies.folder.as_ref().map(|folder| &*folder.path);
    let is_personal = !supplies.outset.as_ref().is_some_and(|outset| outset.is_for_others);
    switch_source(vm, repo)?;
    vm.note_repository()?;
    let guest = vm.guest()?;
    if vm.record.code.delivered && !workspace::is_missing(&guest.report()?.head_line) {
        return Ok(());
    }
    let head = vm.without_sync(|| match (repo, checkout) {
        (Some(repo), _) => {
            progress.step(&format!("Cloning {repo}"));
            guest.clone_repo(&project::repo_url(repo), progress).context(format_args!("cannot clone {repo}"))?;
            Ok(None)
        }
        (None, Some(checkout)) => {
            progress.step("Copying the checkout");
            let (head, left_behind) = guest.copy_in(checkout, progress).context("cannot copy the checkout")?;
            progress.finish();
            if !left_behind.is_empty() {
                let way_in = if vm.record.untrusted { "" } else { "; name those that it needs in .worktreeinclude" };
                progress.note(&format!("ignored files stay behind: {}{way_in}", first_few(&left_behind)));
            }
            Ok(head)
        }
        (None, None) => guest.create_empty(is_personal).map(|()| None),
    })?;
    vm.update(|record| (record.code.delivered, record.code.head) = (true, head))
}

/// Each source has a folder of its own, to which the VM returns if the file does.
fn switch_source(vm: &mut Locked, repo: Option<&str>) -> Result<()> {
    if vm.record.code.repo.as_deref() == repo {
        return Ok(());
    }
    vm.update(|record| {
        let next = match record.earlier_code.iter().position(|code| code.repo.as_deref() == repo) {
            Some(position) => record.earlier_code.remove(position),
            None => {
                let dir = format!("code/{}.{}", record.wanted_name, record.earlier_code.len() + 2);
                Code::undelivered(dir, repo.map(str::to_owned))
            }
        };
        record.earlier_code.push(std::mem::replace(&mut record.code, next));
        record.setup = None;
    })
}

/// Returns a warning if the guest's own work is in the way.
pub fn fast_forward(vm: &mut Locked, checkout: &Path, to: &Head, progress: &dyn Progress) -> Result<Option<String>> {
    progress.step("Fast-forwarding the VM's copy");
    match vm.without_sync(|| vm.guest()?.fast_forward(checkout, to))? {
        FastForward::Done => {
            vm.update(|record| (record.code.head, record.code.blocked_commit) = (Some(to.clone()), None))?;
            Ok(None)
        }
        FastForward::Blocked(reason) => {
            vm.update(|record| record.code.blocked_commit.clone_from(&to.commit))?;
            Ok(Some(format!("the VM's copy was not fast-forwarded: {reason}")))
        }
    }
}

/// The remote would lead nowhere once the VM's name is gone. What it fetched stays.
/// Without a checkout it needs the VM's notes, so it comes before the VM's folder goes.
pub fn drop_remote(vm: &Vm, progress: &dyn Progress) {
    // It has moved, or has failed to.
    if mirror::is_taken_elsewhere(&vm.machines.store, &vm.name).unwrap_or(false) {
        return;
    }
    let home = workspace::home_repository(&vm.workspace_notes(), vm.checkout_root());
    if let Err(error) = home.and_then(|home| home.map_or(Ok(()), |home| workspace::remove_remote(&home, &vm.name))) {
        progress.warn(&format!("cannot remove the VM's git remote: {error}"));
    }
}

fn first_few(paths: &[String]) -> String {
    // Files before folders: a missing `.env` surprises more than a missing `node_modules/`.
    let mut paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    paths.sort_by_key(|path| (!path.contains(".env"), path.ends_with('/')));
    match paths.split_at_checked(NAMED_IGNORED_FILES) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => paths.join(", "),
    }
}
