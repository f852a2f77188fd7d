//! Carrying a plan out: the client's own steps here, and all others by the engine.

use serde_json::{Value, json};

use super::claim::Claimed;
use super::propose::{Hold, Proposal};
use super::remembered::Remembered;
use super::{agents, checkout, consent, container, follow, lock, pool};
use crate::engine::system::{Order, Outset};
use crate::engine::{Effects, Supplies};
use crate::error::{Error, Result};
use crate::helper::Forward;
use crate::host::cancel;
use crate::plan::{self, Operation, Plan, StartInFile, Step};
use crate::progress::Progress;

pub struct Applied {
    pub plan: Plan,
    /// The layers that were built.
    pub built: Vec<String>,
    pub ports: Vec<Forward>,
    /// Those that arose on the way.
    pub warnings: Vec<String>,
}

impl Applied {
    /// The plan with what came of it, as scripts and agents read them.
    pub fn report(&self) -> Value {
        let mut report = json!(self.plan);
        report["warnings"] = json!([&self.plan.warnings[..], &self.warnings].concat());
        report["built"] = json!(self.built);
        report["ports"] = Forward::listing(&self.ports, true);
        report
    }
}

impl Proposal<'_> {
    /// Builds what is missing, before anything is changed. Returns the image's key too.
    fn supply(&mut self, progress: &dyn Progress) -> Result<(Supplies, String)> {
        let Self { machines, plan, desired, .. } = self;
        let new_size = plan.steps.iter().find_map(|step| match step {
            Step::Create(size) | Step::Rebuild(size) => Some(size),
            _ => None,
        });
        let mut image = desired.image.key.clone();
        let (lock, blueprint) = self.lock.take().unzip();
        if new_size.is_some() {
            container::deliver(machines, blueprint.flatten().as_ref(), &desired.project, progress)?;
        }
        if let Some(mut file) = lock.filter(|_| !desired.tools_to_lock.is_empty()) {
            match lock::settle(machines, (&mut file, &mut desired.project), self.wish.clone(), false, progress) {
                Ok(pinned) => image = pinned,
                Err(error) if new_size.is_some() || error.is_cancelled() => return Err(error),
                // The VM has its tools, and must start without a network too.
                Err(error) => progress.warn(&format!("the lockfile is left as it is: {error}")),
            }
        }
        let (can_resume, setup) = (desired.mount.is_none(), self.sharing.as_ref().and_then(|it| it.cached.clone()));
        let order = new_size.map(|&size| Order { size, can_resume, setup, stale_before: None });
        let source = order.map(|order| machines.engine().prepare(&image, &order, progress)).transpose()?;
        let mut limits = plan.limits.clone();
        if let (Some(source), Some(allow)) = (&source, &mut limits.allow) {
            // Only a built image knows its package mirrors.
            allow.expand(&consent::presets(machines, [&*allow], Some(&source.system.build))?);
        }
        let (mut setup, folder_name) = self.sharing.take().map(|it| (it.wish, it.folder_name)).unzip();
        if let Some(wish) = setup.as_mut().filter(|_| plan.steps.iter().any(|step| matches!(step, Step::RunSetup(_)))) {
            wish.git_mark = crate::workspace::git_mark(&wish.checkout)?;
        }
        let (folder, head, is_new) = (self.folder.take(), self.head.take(), self.vm.is_none());
        let pool =
            folder.as_ref().filter(|_| is_new).map(|folder| pool::pool_of(machines, &folder.path)).transpose()?;
        if pool.iter().flatten().any(|row| row.waiting > 0 && row.is_full_for_others()) {
            progress.note("the pool was set with another locale, time zone or proxy; `bothy pool set` makes it anew");
        }
        let outset = is_new.then(|| Outset {
            wanted_name: desired.project.name.clone(),
            folder_name,
            repo: desired.project.repo.clone(),
            mount: desired.mount.as_ref().map(|mount| mount.path.clone()),
            ttl: desired.ttl,
            for_one_command: desired.for_one_command,
            for_a_lease: desired.for_a_lease,
            untrusted: desired.consent.untrusted,
            is_for_others: desired.consent.is_for_others,
            pool: pool.flatten().map(|row| row.pool.id),
        });
        let enforcement = desired.consent.enforcement;
        Ok((Supplies { limits, enforcement, source, outset, setup, folder, head, ..Supplies::default() }, image))
    }

    pub(super) fn supplies_for_spares(mut self, progress: &dyn Progress) -> Result<Supplies> {
        self.supply(progress).map(|(supplies, _)| supplies)
    }

    pub fn apply(mut self, progress: &dyn Progress) -> Result<Applied> {
        let (machines, (supplies, image)) = (self.machines, self.supply(progress)?);
        let pool = supplies.outset.as_ref().and_then(|outset| outset.pool.clone());
        let applied = self.apply_with(supplies, image, progress);
        // Only now, so that a new spare does not slow this VM down.
        if let Some(Err(error)) = pool.map(|id| machines.refill(&id)) {
            progress.warn(&format!("cannot fill the pool: {error}"));
        }
        applied
    }

    fn apply_with(self, mut supplies: Supplies, image: String, progress: &dyn Progress) -> Result<Applied> {
        let Self { machines, plan, desired, mut name_lock, skips_sync, .. } = self;
        let built = supplies.source.iter().flat_map(|source| source.built.clone()).collect();
        let (mut vm, steps) = match (self.vm, &plan.steps[..]) {
            (Some(Hold::Locked(vm)), steps) => (vm, steps),
            (None, [create @ Step::Create(_), steps @ ..]) if let Some(name) = name_lock.take() => {
                let own_folder = supplies.folder.as_ref().filter(|_| !desired.for_one_command);
                let remembered = Remembered::at(&machines.store, own_folder, desired.consent.untrusted);
                remembered.note_trust().and_then(|()| remembered.narrow_to(&supplies.limits))?;
                (name.make(create, &supplies, progress)?, steps)
            }
            _ => return Err(Error::failed("this plan was made only to be looked at")),
        };
        supplies.names.extend(name_lock.as_ref().map(|name| name.token.clone()));
        if vm.record.expiry.is_some() {
            vm.only(Step::WatchExpiry, progress)?;
        }
        cancel::check()?;

        let mut effects = Effects::default();
        if matches!(plan.steps.first(), Some(Step::Create(_))) {
            follow::note_no_agent(&vm)?;
        }
        let conclude = Step::Conclude { image, has_started: plan.powers_on() };
        let taken = take_all(&mut vm, steps, &supplies, &mut effects, !skips_sync, progress)
            .and_then(|()| vm.take(&conclude, &supplies, &mut effects, progress));
        if !skips_sync && !cancel::requested() && plan.steps.iter().any(Step::sets_up) {
            follow::after_command(&vm, true, progress);
        }
        // One of them may be the cause.
        taken.inspect_err(|_| effects.warnings.iter().for_each(|warning| progress.warn(warning)))?;
        Ok(Applied { ports: vm.record.ports.clone(), plan, built, warnings: effects.warnings })
    }
}

pub fn carry_out(vm: &mut Claimed, operation: Operation, progress: &dyn Progress) -> Result<Effects> {
    carry_out_with(vm, operation, Supplies::default(), progress)
}

/// A project file that cannot be read keeps only `start` from running, and is the error once all else is done.
pub fn carry_out_with(
    vm: &mut Claimed,
    operation: Operation,
    supplies: Supplies,
    progress: &dyn Progress,
) -> Result<Effects> {
    let standing = vm.standing()?;
    let plan_for = |in_file| plan::plan_operation(operation.clone(), &standing, in_file);
    let usual = plan_for(StartInFile::Same);
    let may_run_start = usual.powers_on() || usual.steps.iter().any(|step| matches!(step, Step::LaunchStart(_)));
    let in_file = if may_run_start { checkout::start_in_file(vm) } else { Ok(StartInFile::Same) };
    let plan = plan_for(in_file.clone().unwrap_or(StartInFile::Unreadable));
    let (supplies, mut effects) = (Supplies { limits: plan.limits.clone(), ..supplies }, Effects::default());
    let catches_up = plan.powers_on() || plan.steps.iter().any(Step::runs_the_project);
    let taken = take_all(vm, &plan.steps, &supplies, &mut effects, catches_up, progress);
    effects.warnings.iter().for_each(|warning| progress.warn(warning));
    taken?;
    plan.warnings.iter().for_each(|warning| progress.warn(warning));
    let undo = effects.trashed.iter().map(|id| format!("; to undo it within a week: bothy trash restore {id}"));
    let done = format!("all but `start` is done{}", undo.collect::<String>());
    in_file.map(|_| effects).map_err(|error| error.hint(done))
}

/// With `catches_up`, the guest has the checkout's edits before the project's scripts run, and follows from then on.
fn take_all(
    vm: &mut Claimed,
    steps: &[Step],
    supplies: &Supplies,
    effects: &mut Effects,
    catches_up: bool,
    progress: &dyn Progress,
) -> Result<()> {
    let scripts = steps.iter().position(Step::runs_the_project);
    let (before, after) = steps.split_at(scripts.unwrap_or(steps.len()));
    take_each(vm, before, supplies, effects, progress)?;
    match catches_up {
        true => follow::catch_up_to_start(vm, progress)?,
        false => follow::begin(vm)?,
    }
    if !after.is_empty() {
        cancel::check()?;
    }
    let (setup, rest) = after.split_at(after.iter().take_while(|step| matches!(step, Step::RunSetup(_))).count());
    take_each(vm, setup, supplies, effects, progress)?;
    if catches_up && !setup.is_empty() {
        // Edits may have been held back meanwhile.
        follow::settle(vm, progress)?;
        cancel::check()?;
    }
    take_each(vm, rest, supplies, effects, progress)
}

fn take_each(
    vm: &mut Claimed,
    steps: &[Step],
    supplies: &Supplies,
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<()> {
    for (position, step) in steps.iter().enumerate() {
        // Not before the first: Ctrl-C must not keep a revocation out of the record.
        if position > 0 {
            cancel::check()?;
        }
        match step {
            Step::RememberLimits => Remembered::of(vm).narrow_to(&supplies.limits),
            Step::RememberTrust => Remembered::of(vm).note_trust(),
            Step::AddOwnFiles => agents::add_own_files(vm, progress),
            _ => vm.take(step, supplies, effects, progress),
        }?;
    }
    Ok(())
}
