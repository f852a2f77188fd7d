//! What a front end can ask for, with the policy on when the user has to agree.
//!
//! Each `ask` fails unless the user agrees. An agent's front end lets go of its locks while a question waits, and then
//! calls again, so its `ask` may come more than once.

use super::apply::{Applied, carry_out, carry_out_with};
use super::claim::{Claimed, Grip};
use super::inspection::{Inspection, inspect};
use super::logs::check_service;
use super::propose::{Access, Proposal, Request, Target, propose};
use crate::engine::snapshot::free_tag;
use crate::engine::{Dropped, Effects, Fate, Garbage, Machines, Supplies, Vm};
use crate::error::{Error, Result};
use crate::helper::Forward;
use crate::host::{cancel, programs};
use crate::plan::{Operation, Plan, Standing, State, Step};
use crate::progress::Progress;
use crate::project::Port;

/// Whose idea an operation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    User,
    /// It may have read hostile text, and the user may agree without looking.
    Agent,
}

impl Caller {
    /// A user who types `up` has said that a stopped VM is to start.
    fn needs_a_yes(self, plan: &Plan) -> bool {
        plan.needs_approval() || (self == Self::Agent && !plan.changes.is_empty())
    }

    /// Only the user replaces disks that hold unsaved work. The look comes after the yes, since a guest runs on while a
    /// question waits, and may have to be started for it.
    fn must_spare_work(self) -> bool {
        self == Self::Agent
    }
}

/// Makes a VM match its project. `ask` sees every plan, and is told whether it takes a yes.
pub fn reconcile<E: From<Error>>(
    machines: &Machines,
    request: Request,
    caller: Caller,
    progress: &dyn Progress,
    ask: impl Fn(&Proposal, bool) -> Result<(), E>,
) -> Result<Applied, E> {
    // The trash also holds the VMs of folders that are no agent's business.
    if caller == Caller::User {
        machines.engine().delete(&Garbage::Overdue, progress)?;
    }
    let approved = || -> Result<Proposal, E> {
        let proposal = propose(machines, request.clone(), Access::Change, progress)?;
        ask(&proposal, caller.needs_a_yes(&proposal.plan)).map(|()| proposal)
    };
    if let Target::Named(name, _) = &request.target
        && request.flags.force_rebuild
        && caller.must_spare_work()
    {
        // The look takes the VM's lock, so the plan is made and compared again after it.
        drop(approved()?);
        match inspect(machines.named(name)?, progress) {
            Ok(inspection) => all_saved(inspection, progress)?.keep(progress)?,
            // A system that is too broken to look into is what a rebuild is for, and the work stays.
            Err(_) => cancel::check()?,
        }
    }
    let proposal = approved()?;
    programs::require(&proposal.programs())?;
    Ok(proposal.apply(progress)?)
}

/// Returns the state that it is left in.
pub fn down(vm: Vm, suspend: bool, progress: &dyn Progress) -> Result<State> {
    let mut vm = vm.locked(progress)?;
    vm.only(if suspend { Step::Suspend } else { Step::Rest }, progress)?;
    Ok(if vm.record.lifecycle.has_memory() { State::Suspended } else { State::Stopped })
}

/// Stops it and starts it as it is.
pub fn restart(vm: Vm, progress: &dyn Progress) -> Result<()> {
    carry_out(&mut vm.locked(progress)?, Operation::Restart, progress).map(drop)
}

/// Returns once it is ready.
pub fn restart_service(vm: Vm, name: &str, progress: &dyn Progress) -> Result<()> {
    let mut vm = vm.connected(progress)?.locked(progress)?;
    check_service(&vm, name)?;
    carry_out(&mut vm, Operation::RestartService(name.to_owned()), progress).map(drop)
}

/// Without a tag, it gets the first free number. Returns the tag. `ask` is for a VM that has to stop for it.
pub fn save_snapshot<E: From<Error>>(
    vm: Vm,
    (tag, live): (Option<&str>, bool),
    progress: &dyn Progress,
    ask: impl FnOnce(&Vm, &str) -> Result<(), E>,
) -> Result<String, E> {
    let mut vm = vm.locked(progress)?;
    let tag = free_tag(&vm, tag)?;
    if standing_for_snapshot(&vm, live)?.must_stop_for_snapshot() {
        ask(&vm, &tag)?;
    }
    carry_out(&mut vm, Operation::SaveSnapshot { tag: tag.clone(), live }, progress)?;
    Ok(tag)
}

/// Fails if the snapshot is to be `live`, and cannot be.
fn standing_for_snapshot(vm: &Vm, live: bool) -> Result<Standing> {
    let standing = vm.standing()?;
    let is_off = || Error::in_the_way(format!("{} is not running, so it has no programs to keep", vm.name));
    match standing.memory_refusal.clone().or_else(|| (!standing.is_running).then(is_off)) {
        Some(refusal) if live => Err(refusal.hint("without --live, the disks are kept")),
        _ => Ok(standing),
    }
}

/// `ask` is told the fate of the present state, whose id in the trash is returned.
pub fn restore<E: From<Error>>(
    vm: Vm,
    tag: &str,
    caller: Caller,
    progress: &dyn Progress,
    ask: impl Fn(&Vm, &Fate) -> Result<(), E>,
) -> Result<Option<String>, E> {
    let approved = |vm: &Vm| -> Result<Fate, E> {
        let fate = vm.fate(Dropped::StateFor(vm.snapshot(tag)?.clone()))?;
        ask(vm, &fate).map(|()| fate)
    };
    if caller.must_spare_work() {
        approved(&vm)?;
        all_saved(inspect(vm.clone(), progress)?, progress)?.keep(progress)?;
    }
    let mut vm = vm.locked(progress)?;
    let (to_trash, is_locked) = (approved(&vm)?.keeps(), vm.snapshot(tag)?.system.locked);
    Ok(carry_out(&mut vm, Operation::Restore { tag: tag.to_owned(), is_locked, to_trash }, progress)?.trashed)
}

/// Returns its id in the trash.
pub fn remove_snapshot(
    vm: Vm,
    tag: &str,
    progress: &dyn Progress,
    ask: impl FnOnce(&Fate) -> Result<()>,
) -> Result<Option<String>> {
    let mut vm = vm.locked(progress)?;
    let fate = vm.fate(Dropped::Snapshot(vm.snapshot(tag)?.clone()))?;
    ask(&fate)?;
    let (step, mut effects) =
        (Step::RemoveSnapshot { tag: tag.to_owned(), to_trash: fate.keeps() }, Effects::default());
    vm.take(&step, &Supplies::default(), &mut effects, progress).map(|()| effects.trashed)
}

#[derive(Clone, Copy, Default)]
pub struct Forking<'a> {
    /// The snapshot to begin from, in place of the present.
    pub tag: Option<&'a str>,
    pub grants: bool,
    /// Whether the programs go on.
    pub live: bool,
}

/// Makes and starts them. One that fails leaves nothing; the others stay. `ask` is told whether the source has to stop
/// for it.
pub fn fork<'a, E: From<Error>>(
    source: Vm<'a>,
    names: &[String],
    Forking { tag, grants, live }: Forking,
    progress: &dyn Progress,
    ask: impl FnOnce(&Vm, bool) -> Result<(), E>,
) -> Result<Vec<Vm<'a>>, E> {
    let mut source = source.locked(progress)?;
    if source.record.mount.is_some() {
        let error = Error::usage(format!("the files of {} are the host's own, so a fork would have none", source.name));
        return Err(error.hint("fork a VM with `workspace: copy`, or make a git worktree").into());
    }
    tag.map(|tag| source.record.check_lock_allows_fork(source.snapshot(tag)?)).transpose()?;
    if let Some(tag) = tag.filter(|tag| live && !source.snapshot(tag).is_ok_and(|snapshot| snapshot.is_live())) {
        let error = Error::in_the_way(format!("the snapshot {tag} has no programs"));
        return Err(error.hint("`bothy snapshot save --live` keeps them").into());
    }
    let must_stop = tag.is_none() && standing_for_snapshot(&source, live)?.must_stop_for_snapshot();
    let grips = names.iter().map(|name| Grip::on_new_name(source.machines, name)).collect::<Result<Vec<_>>>()?;
    let supplies = Supplies { names: grips.iter().map(|grip| grip.token.clone()).collect(), ..Supplies::default() };
    ask(&source, must_stop)?;
    carry_out_with(&mut source, Operation::Fork { tag: tag.map(str::to_owned), grants, live }, supplies, progress)?;
    progress.finish();
    progress.note("the home folder was copied whole, with any logins that are saved in it");
    Ok(names.iter().map(|name| source.machines.named(name)).collect::<Result<_>>()?)
}

/// A user's answers about a VM that is to go.
pub trait Removal {
    type Halt: From<Error>;

    /// Fails if any of the unsaved work would still be lost.
    fn save_work(&self, inspection: &Inspection) -> Result<()> {
        refuse_unsaved(inspection)
    }

    /// Says whether it has waited for the answer.
    fn ask(&self, vm: &Vm, fate: &Fate) -> Result<bool, Self::Halt>;
}

/// No VM goes with unsaved work. Returns its id in the trash.
pub fn remove<R: Removal>(
    vm: Vm,
    purge: bool,
    caller: Caller,
    progress: &dyn Progress,
    removal: &R,
) -> Result<Option<String>, R::Halt> {
    let fate_of = |vm: &Vm| if purge { Ok(Fate::Deletion) } else { vm.fate(Dropped::Vm) };
    if caller.must_spare_work() {
        removal.ask(&vm, &fate_of(&vm)?)?;
    }
    let mut inspection = inspect(vm, progress)?;
    let mut agree = || -> Result<Fate, R::Halt> {
        let fate = fate_of(&inspection.vm)?;
        removal.save_work(&inspection)?;
        // The guest runs on while a question waits.
        if removal.ask(&inspection.vm, &fate)? {
            inspection.look_again(progress)?;
        }
        Ok(fate)
    };
    match agree() {
        Ok(fate) => Ok(inspection.remove(&fate, progress)?),
        Err(halt) => {
            inspection.keep(progress)?;
            progress.finish();
            Err(halt)
        }
    }
}

/// Until the VM stops.
pub fn forward(vm: &mut Claimed, port: Port, progress: &dyn Progress) -> Result<Forward> {
    vm.only(Step::Forward(port), progress)?;
    vm.all_forwards().find(|open| open.port() == port).ok_or_else(|| Error::failed("the port was not opened"))
}

pub fn end_forward(vm: &mut Claimed, guest: u16, progress: &dyn Progress) -> Result<()> {
    vm.only(Step::EndForward(guest), progress)
}

fn all_saved<'a>(inspection: Inspection<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    match refuse_unsaved(&inspection) {
        Ok(()) => Ok(inspection),
        Err(refusal) => inspection.keep(progress).and(Err(refusal)),
    }
}

fn refuse_unsaved(inspection: &Inspection) -> Result<()> {
    let Some(unsaved) = &inspection.unsaved else { return Ok(()) };
    Err(Error::in_the_way(format!("{} holds work that exists nowhere else", inspection.vm.name))
        .detail(unsaved.lines().join("\n"))
        .hint("tell the user, who can save it or give it up in a terminal"))
}
