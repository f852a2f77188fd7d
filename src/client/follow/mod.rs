//! The follower: one background process per running VM that has a copy of a checkout. It sends the host's edits, or
//! only keeps count of them, and notices the guest's. This file is how commands talk to it.

mod agent;
mod report;
mod serve;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::agent::announce_agent;
pub(super) use self::agent::note_no_agent;
use self::report::Aftermath;
pub use self::report::Standing;
pub use self::serve::serve;
use crate::engine::{Following, PATIENCE, Vm};
use crate::error::{Context, Error, Result};
use crate::guest::connection::Patient;
use crate::helper::follower_in;
use crate::host::git::BULK_LIMIT;
use crate::host::{cancel, process, wait};
use crate::plan::Step;
use crate::progress::{Progress, Silent};
use crate::protocol::{VERSION, message};
use crate::store;
use crate::store::lock::Lock;
use crate::workspace::Synced;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "_follow";
const SOCKET: &str = "follower.sock";
const LOG: &str = "follower.log";
const START_LIMIT: Duration = Duration::from_secs(30);
/// A command that has ended waits no longer to hear what it has changed.
const AFTERMATH_LIMIT: Duration = Duration::from_secs(60);
/// A longer wait is shown.
const UNNOTICED: Duration = Duration::from_secs(2);

/// It comes after the version. A follower of another hangs up, and is replaced.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
enum Ask {
    /// A [`Standing`], once all that was saved before now has been dealt with.
    CatchUp,
    /// The same, with the guest's own edits since the follower began.
    Review,
    /// With all of them.
    Survey,
    /// An [`Aftermath`].
    AfterCommand { guest_has_changes: bool },
    /// A `Synced` for each round. The VM follows until the asker hangs up, whatever holds it.
    Watch,
}

/// Before a command runs. Warns if it will run on other code than the checkout's, or on an outdated `setup`.
pub fn catch_up(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    let warnings = standing(vm, Ask::CatchUp, progress)?.map(|it| [it.warning(), it.setup_warning()]);
    warnings.into_iter().flatten().flatten().for_each(|line| progress.warn(&line));
    Ok(())
}

/// The same amid a plan, which deals with `setup` itself.
pub(super) fn catch_up_to_start(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    standing(vm, Ask::CatchUp, progress)?.and_then(|standing| standing.warning()).inspect(|line| progress.warn(line));
    Ok(())
}

/// The same without a word.
pub(super) fn settle(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    cancel::within("the follower", PATIENCE, || standing(vm, Ask::CatchUp, progress))
        .map(drop)
        .or_else(|_| cancel::check())
}

/// Starts the follower if there is none, and waits for nothing that it does.
pub fn begin(vm: &Vm) -> Result<()> {
    let Some(folder) = run_dir(vm).filter(|folder| !follower_in(folder).is_alive()) else { return Ok(()) };
    let _only_starter = lock_start(&folder)?;
    if follower_in(&folder).is_alive() { Ok(()) } else { start(vm, &folder) }
}

fn lock_start(folder: &Path) -> Result<Lock> {
    Lock::acquire(&folder.join("follower-start.lock"), || {})
}

/// `None` for a VM that has no checkout to follow.
pub fn survey(vm: &Vm, progress: &dyn Progress) -> Result<Option<Standing>> {
    standing(vm, Ask::Survey, progress)
}

/// The files that the guest was seen to change.
pub fn changed_paths(vm: &Vm, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
    let standing = standing(vm, Ask::Review, progress)?;
    Ok(standing.into_iter().flat_map(|standing| standing.differences.changed_paths).map(PathBuf::from).collect())
}

/// Tells of the files that the guest has changed.
pub fn after_command(vm: &Vm, guest_has_changes: bool, progress: &dyn Progress) {
    // Without a follower nobody has watched, and the command's own result counts for more.
    let Some(mut stream) = run_dir(vm).and_then(|folder| send(&folder, Ask::AfterCommand { guest_has_changes }).ok())
    else {
        return;
    };
    stream.allow(AFTERMATH_LIMIT);
    let aftermath = receive::<Aftermath>(&mut stream, "Looking for what the command has changed", progress);
    aftermath.ok().and_then(|aftermath| aftermath.line()).inspect(|line| progress.note(line));
}

/// Until the VM stops or this is cancelled.
pub fn watch(vm: &Vm, mut on_round: impl FnMut(Result<Synced, String>)) -> Result<()> {
    vm.copied_checkout()?;
    let folder =
        run_dir(vm).ok_or_else(|| Error::in_the_way(format!("{} has no copy of the checkout yet", vm.name)))?;
    let (first, mut stream) = ask(vm, &folder, Ask::Watch, &Silent)?;
    on_round(first);
    loop {
        stream.allow(Duration::from_secs(u32::MAX.into()));
        match message::read(&mut stream) {
            Ok(round) => on_round(round),
            Err(_) => return cancel::check(),
        }
    }
}

pub fn set_following(vm: Vm, wanted: Following, progress: &dyn Progress) -> Result<()> {
    vm.copied_checkout()?;
    let mut vm = vm.locked(progress)?;
    if !vm.record.can_follow() {
        let error = Error::usage(format!("{} is a fork or a throwaway, and those do not follow the checkout", vm.name));
        return Err(
            error.hint(format!("`bothy sync {0}` sends edits once, `bothy sync {0} --watch` until Ctrl-C", vm.name))
        );
    }
    if wanted.both_ways && vm.record.untrusted {
        let error = Error::in_the_way("the files of an untrusted project's VM never come home by themselves");
        return Err(error.hint("`bothy sync --back` shows them, and asks"));
    }
    vm.only(Step::SetFollowing { paused: wanted.paused, both_ways: wanted.both_ways }, progress)?;
    // This also outwaits a round that began under the old setting.
    let standing = standing(&vm, if wanted.both_ways { Ask::Survey } else { Ask::CatchUp }, progress)?;
    standing.and_then(|standing| standing.warning()).inspect(|line| progress.warn(line));
    after_command(&vm, false, progress);
    Ok(())
}

fn standing(vm: &Vm, question: Ask, progress: &dyn Progress) -> Result<Option<Standing>> {
    let Some(folder) = run_dir(vm) else { return Ok(None) };
    match ask(vm, &folder, question, progress) {
        Ok((standing, _)) => Ok(Some(standing)),
        // A command may be what mends it.
        Err(error) => cancel::check().map(|()| Some(Standing { failure: Some(error.message), ..Standing::of(vm) })),
    }
}

/// A VM that was made for one command has just got its copy.
fn run_dir(vm: &Vm) -> Option<PathBuf> {
    let has_copy = vm.record.code.delivered && !vm.record.holds_no_work() && vm.copied_checkout().is_ok();
    has_copy.then(|| vm.machines.engine().run_dir(&vm.name).ok())??
}

fn ask<T: DeserializeOwned>(vm: &Vm, folder: &Path, question: Ask, progress: &dyn Progress) -> Result<(T, Patient)> {
    let attempt = || {
        let mut stream = send(folder, question)?;
        receive(&mut stream, "Sending the checkout's changes", progress).map(|answer| (answer, stream))
    };
    attempt().or_else(|_| {
        cancel::check()?;
        let _only_starter = lock_start(folder)?;
        attempt().or_else(|_| cancel::check().and_then(|()| start(vm, folder)).and_then(|()| attempt()))
    })
}

fn start(vm: &Vm, folder: &Path) -> Result<()> {
    let (follower, socket) = (follower_in(folder), folder.join(SOCKET));
    follower.kill().and_then(|()| store::remove(&socket))?;
    let (mut command, log) = (Command::new("env"), fs_err::File::create(folder.join(LOG))?.into_file());
    command.args(vm.machines.store.own_command()?).args([COMMAND, &vm.name]).current_dir("/");
    follower.spawn(command.stdout(log.try_clone()?).stderr(log))?;
    wait::until_true("the follower to start", START_LIMIT, || match follower.is_alive() {
        true => Ok(UnixStream::connect(&socket).is_ok()),
        false => Err(Error::failed(format!("the follower has ended: {}", process::log_tail(&folder.join(LOG))))),
    })
}

fn send(folder: &Path, question: Ask) -> Result<Patient> {
    let mut stream = Patient::new(UnixStream::connect(folder.join(SOCKET))?, BULK_LIMIT)?;
    message::write(&mut stream, &(VERSION, question))?;
    Ok(stream)
}

fn receive<T: DeserializeOwned>(stream: &mut Patient, step: &str, progress: &dyn Progress) -> Result<T> {
    let is_slow = poll(&mut [PollFd::new(&stream.socket, PollFlags::IN)], UNNOTICED.try_into().ok().as_ref()) == Ok(0);
    if is_slow {
        progress.linger(step);
    }
    let answer = message::read(stream).context("the follower does not answer");
    if is_slow {
        progress.finish();
    }
    answer
}
