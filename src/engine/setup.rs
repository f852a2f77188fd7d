//! Running a project's `setup` and learning its inputs, or taking its result from the cache.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use jiff::Timestamp;

use super::setup_cache::Keeping;
use super::{Chore, Locked, Supplies, Vm, agents, network};
use crate::error::{Context, Error, Result};
use crate::host::log::Writer;
use crate::host::{cancel, locked};
use crate::plan::{Outcome, Setup};
use crate::progress::Progress;
use crate::store::{self, lock};
use crate::workspace::{self, INPUTS_FILE};

pub(super) const LOG: &str = "setup.log";
pub(super) const CACHED_INPUTS: &str = "cached-inputs.json";

impl Vm<'_> {
    pub fn setup_log(&self) -> PathBuf {
        self.dir().join(LOG)
    }

    /// While a `setup` runs whose result is to be kept, which an edit would spoil.
    pub fn holds_edits_back(&self) -> bool {
        lock::is_held(&self.machines.store.locks_dir().join(self.edits_lock()))
    }

    fn edits_lock(&self) -> String {
        format!("edits-{}", self.record.short_id())
    }
}

fn note(vm: &mut Locked, script: &str, outcome: Outcome) -> Result<()> {
    vm.update(|record| record.setup = Some(Setup { script: script.to_owned(), outcome }))
}

/// `supplies` have a `SetupWish` only for a new VM.
pub fn run_setup(vm: &mut Locked, script: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    let wish = supplies.setup.as_ref();
    let _no_edits = wish.map(|_| vm.machines.store.lock(&vm.edits_lock(), "a sync", progress)).transpose()?;
    wish.into_iter().try_for_each(|wish| vm.have_done(Chore::WarmSetup(wish.clone()), progress))?;
    progress.step("Running setup");
    agents::brief(vm);
    note(vm, script, Outcome::Unfinished)?;
    store::remove(&cached_inputs(vm))?;
    let (watch, began) = (vm.without_sync(|| vm.guest()?.watch_setup()), Instant::now());
    let is_steady = wish.is_some_and(|wish| workspace::git_mark(&wish.checkout).is_ok_and(|now| now == wish.git_mark));
    run(vm, script, progress)?;
    let took = began.elapsed();
    let note_inputs = |watch| vm.look_at_workspace(|workspace| workspace.note_inputs(watch, script, wish.is_some()));
    let remains = watch.and_then(|watch| watch.map(note_inputs).transpose());
    if !matches!(remains, Ok(Some(_))) {
        store::remove(&vm.workspace_notes().join(INPUTS_FILE))?;
    }
    note(vm, script, Outcome::Done)?;
    let kept = match (remains.context("bothy could not follow what it reads"), wish) {
        (Ok(Some(_)), Some(_)) if !is_steady => Err(Error::failed("the repository changed while it was being copied")),
        (Ok(Some(remains)), Some(wish)) => Keeping::of(vm, wish, remains, took)
            .and_then(|keeping| vm.have_done(Chore::KeepSetup(keeping.into()), progress)),
        (remains, _) => remains.map(drop),
    };
    kept.or_else(|why| cancel::check().map(|()| progress.note(&format!("setup is not cached: {why}"))))
}

fn run(vm: &mut Locked, script: &str, progress: &dyn Progress) -> Result<()> {
    let (began, log) = (Timestamp::now(), Mutex::new(Writer::create(&vm.setup_log())?));
    let code = vm.guest()?.run_setup(script, &|line| {
        progress.output(line);
        // The user has seen the line, so a full disk is no reason to stop.
        let _ = locked(&log).append(line);
    });
    match code? {
        Some(0) => Ok(()),
        Some(code) => {
            note(vm, script, Outcome::Failed)?;
            let error = Error::failed(format!("setup failed with exit code {code}"))
                .hint("the VM is up: `bothy ssh` to look around, `bothy up --setup` to try again");
            Err(network::blame_blocked(vm, error, began))
        }
        None => Err(Error::failed("the VM was lost during setup").hint("`bothy up` starts it and runs setup again")),
    }
}

/// For one whose inputs have changed. It does not run if the changes could not be sent.
pub fn renew_setup(vm: &mut Locked, script: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    if !workspace::changed_inputs((&vm.workspace_notes(), &vm.record.code.dir), None, !vm.record.untrusted)?.is_empty()
    {
        return run_setup(vm, script, supplies, progress);
    }
    progress.note("setup is not run, as the VM has not taken the changes");
    Ok(())
}

/// For a new VM on the disks of a cached `setup`.
pub(super) fn note_cached(vm: &Vm, entry: &Path) -> Result<()> {
    store::create_private_dir(&vm.workspace_notes())?;
    fs_err::copy(entry.join(LOG), vm.setup_log())?;
    store::record::replace(&cached_inputs(vm), &fs_err::read(entry.join(INPUTS_FILE))?)
}

/// It is there for as long as the VM holds a cached result that has yet to join its code.
pub(super) fn cached_inputs(vm: &Vm) -> PathBuf {
    vm.workspace_notes().join(CACHED_INPUTS)
}

/// It runs after all if the cached one could not be had.
pub fn reuse_setup(vm: &mut Locked, script: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    let inputs = cached_inputs(vm);
    if inputs.exists() {
        progress.step("Taking setup from the cache");
        agents::brief(vm);
        let fits = vm.with_workspace(|copy| {
            let fits = workspace::take_inputs(&inputs, script, (copy.state_dir, copy.dir))?;
            fits.then(|| copy.adopt_outputs()).transpose().map(|_| fits)
        })?;
        if fits {
            return note(vm, script, Outcome::Done).and_then(|()| store::remove(&inputs));
        }
        // Its home folder has what other inputs led to. One from an earlier command may hold work by now.
        if supplies.source.is_some() {
            vm.have_done(Chore::Destroy, progress)?;
            let error = Error::in_the_way("an input of setup changed while the VM was being made");
            return Err(error.hint("run the command again"));
        }
    }
    run_setup(vm, script, supplies, progress)
}
