//! The follower process itself. It sleeps until either side has news, and ends with the link to its guest.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::report::{Aftermath, Hold, Standing};
use super::{Ask, SOCKET, agent};
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::guest::connection::Connection;
use crate::plan::Outcome;
use crate::protocol::request::{Reply, Request};
use crate::protocol::{VERSION, message};
use crate::workspace::{Bin, Follower, Synced, Workspace};

/// How long the host has to be quiet after a save, and amid a burst.
const AFTER_SAVE: Duration = Duration::from_millis(2);
const AFTER_BURST: Duration = Duration::from_millis(100);
/// A side that is never quiet is dealt with all the same.
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// Between two looks at a guest that keeps writing.
const GUEST_PAUSE: Duration = Duration::from_millis(100);
/// Between two looks at what tells nothing by itself: an agent, a failure, a full trash.
const RETRY_PAUSE: Duration = Duration::from_secs(3);
const ASKER_LIMIT: Duration = Duration::from_secs(5);

pub fn serve(machines: &Machines, name: &str) -> Result<()> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    let vm = machines.recall(name)?;
    let folder = machines.engine().run_dir(name)?.ok_or_else(|| Error::failed("the VM is not connected"))?;
    fs_err::write(folder.join("follower.pid"), format!("{}\n", std::process::id()))?;
    let (listener, guest) = (UnixListener::bind(folder.join(SOCKET))?, vm.user()?.connection);
    let checkout = vm.copied_checkout()?;
    vm.look_at_workspace(|workspace| {
        let (follower, failure, failures, hold, is_trash_full, brought_home, watchers, host, retry_at) =
            Default::default();
        Server {
            vm: vm.clone(),
            workspace,
            checkout,
            guest: &guest,
            follower,
            failure,
            failures,
            hold,
            is_trash_full,
            brought_home,
            watchers,
            host,
            retry_at,
        }
        .run(&listener)
    })
}

struct Server<'a> {
    vm: Vm<'a>,
    workspace: &'a Workspace<'a>,
    checkout: &'a Path,
    guest: &'a Connection,
    follower: Option<Follower<'a>>,
    failure: Option<String>,
    /// In a row.
    failures: u32,
    hold: Option<Hold>,
    is_trash_full: bool,
    /// Since the user last heard.
    brought_home: BTreeSet<String>,
    watchers: Vec<UnixStream>,
    host: Burst,
    retry_at: Option<Instant>,
}

/// Events that are waited out.
#[derive(Default)]
struct Burst(Option<(Instant, Instant)>);

impl Burst {
    fn extend(&mut self, quiet: Duration) {
        let began = self.0.map_or_else(Instant::now, |(began, _)| began);
        self.0 = Some((began, (Instant::now() + quiet).min(began + LONGEST_DELAY)));
    }

    fn end(&self) -> Option<Instant> {
        self.0.map(|(_, end)| end)
    }
}

/// How far a round looks into the guest.
#[derive(Clone, Copy, PartialEq)]
enum Review {
    /// Only if its edits come home by themselves.
    Unasked,
    Touched,
    All,
}

impl Server<'_> {
    fn run(&mut self, listener: &UnixListener) -> Result<()> {
        // Nothing is ever said on it, so it is readable only once the link has ended.
        let link = self.guest.hold()?;
        let (mut awaited, mut await_at, mut guest) = (None::<UnixStream>, None, Burst::default());
        self.retry_at = Some(Instant::now());
        loop {
            if awaited.is_none() && await_at.is_none() && self.follower.is_some() {
                awaited = Some(self.guest.post(&Request::AwaitChanges)?);
            }
            let due = [self.host.end(), guest.end(), self.retry_at, await_at].into_iter().flatten().min();
            let host_news = self.follower.as_ref().and_then(|follower| follower.host_news().ok());
            let sources = [Some(link.as_fd()), Some(listener.as_fd()), host_news, awaited.as_ref().map(AsFd::as_fd)];
            let [has_ended, is_asked, host_has_news, guest_has_news] = readable(sources, due)?;
            if has_ended {
                return Ok(());
            }
            if let Some(follower) = self.follower.as_mut().filter(|_| host_has_news)
                && follower.hear_host()
            {
                self.host.extend(if follower.is_mid_burst() { AFTER_BURST } else { AFTER_SAVE });
            }
            if let Some(mut stream) = awaited.take_if(|_| guest_has_news) {
                let _ = message::read::<Reply>(&mut stream);
                await_at = Some(Instant::now() + GUEST_PAUSE);
                if self.hear_guest() {
                    guest.extend(2 * GUEST_PAUSE);
                }
            }
            let has_come = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
            await_at = await_at.filter(|_| !has_come(await_at));
            let is_guest_quiet = has_come(guest.end());
            if is_guest_quiet {
                guest = Burst::default();
            }
            if is_asked {
                self.answer(listener.accept()?.0)?;
            } else if has_come(self.host.end()) || has_come(self.retry_at) || is_guest_quiet {
                self.round(guest.end().is_none().then_some(Review::Unasked))?;
            }
        }
    }

    fn hear_guest(&mut self) -> bool {
        // One that cannot be heard has lost its watch, and the next round begins anew.
        let heard = self.follower.as_mut().map(Follower::hear_guest);
        heard.is_some_and(|heard| heard.inspect_err(|_| self.follower = None).unwrap_or(true))
    }

    fn answer(&mut self, mut asker: UnixStream) -> Result<()> {
        asker.set_read_timeout(Some(ASKER_LIMIT)).and(asker.set_write_timeout(Some(ASKER_LIMIT)))?;
        let Ok((VERSION, question)) = message::read(&mut asker) else { return Ok(()) };
        // Nothing is lost on an asker that is gone.
        match question {
            Ask::CatchUp | Ask::Review | Ask::Survey => {
                let review = if question == Ask::Survey { Review::All } else { Review::Touched };
                let review = (question != Ask::CatchUp).then_some(review);
                if review.is_some() {
                    self.hear_guest();
                }
                self.follower.iter_mut().for_each(Follower::reconsider_commits);
                self.round(review)?;
                let is_done = self.vm.record.setup.as_ref().is_some_and(|setup| setup.outcome == Outcome::Done);
                let setup_changes = self.follower.as_mut().filter(|_| is_done).map(Follower::setup_changes);
                let standing = Standing { setup_changes: setup_changes.unwrap_or_default(), ..self.standing() };
                let _ = message::write(&mut asker, &standing);
            }
            Ask::AfterCommand { guest_has_changes } => {
                if guest_has_changes {
                    self.hear_guest();
                }
                if let Some(follower) = self.follower.as_mut().filter(|follower| follower.has_to_review()) {
                    follower.reconsider_commits();
                    self.round(Some(Review::Touched))?;
                }
                let brought_home = std::mem::take(&mut self.brought_home).into_iter().collect();
                let left_in_vm = self.follower.as_mut().map(Follower::untold).unwrap_or_default();
                let aftermath = Aftermath {
                    brought_home,
                    left_in_vm,
                    has_left_the_commit: self.follower.as_mut().is_some_and(Follower::has_left_untold),
                    is_trash_full: self.is_trash_full,
                    vm: Standing::of(&self.vm).vm,
                };
                let _ = message::write(&mut asker, &aftermath);
            }
            Ask::Watch => {
                let known = Synced { conflicts: self.standing().differences.conflicts, ..Synced::default() };
                let _ = message::write(&mut asker, &Ok::<_, String>(known));
                self.watchers.push(asker);
                self.round(None)?;
            }
        }
        Ok(())
    }

    /// It fails only if this is no longer the VM's follower.
    fn round(&mut self, review: Option<Review>) -> Result<()> {
        let began = Instant::now();
        self.follower.as_mut().map(Follower::hear_host);
        self.reload()?;
        (self.host, self.retry_at) = (Burst::default(), None);
        self.watchers.retain(|watcher| readable([Some(watcher.as_fd())], Some(began)).is_ok_and(|[is_gone]| !is_gone));
        let outcome = self.work(review);
        if outcome.is_err() {
            self.reload()?;
        }
        let failure =
            outcome.err().map(|error| match error.detail.as_deref().and_then(|detail| detail.lines().last()) {
                Some(cause) => cause.to_owned(),
                None => error.message,
            });
        if failure != self.failure {
            failure.iter().for_each(|failure| self.tell_watchers(&Err(failure.clone())));
        }
        (self.failures, self.failure) = (if failure.is_some() { self.failures + 1 } else { 0 }, failure);

        let is_blind = self.follower.as_ref().is_none_or(|follower| follower.host_news().is_err());
        let waits = matches!(self.hold, Some(Hold::Agent | Hold::Setup)) && self.standing().differs();
        if self.failures > 0 || self.is_trash_full || waits {
            self.retry_at = Some(Instant::now() + (RETRY_PAUSE * self.failures.clamp(1, 20)).max(began.elapsed() * 10));
        } else if is_blind && (self.hold.is_none() || !self.watchers.is_empty()) {
            // Reading a large checkout must not take a whole processor.
            self.retry_at = Some(Instant::now() + (began.elapsed() * 10).max(RETRY_PAUSE / 6));
        }
        Ok(())
    }

    fn work(&mut self, review: Option<Review>) -> Result<()> {
        let brings_home = |vm: &Vm| vm.record.following.both_ways && Hold::of(vm).is_none() && !vm.record.untrusted;
        let review = review.filter(|review| *review != Review::Unasked || brings_home(&self.vm));
        self.hold = Hold::of(&self.vm);
        if let Some(follower) = &self.follower
            && !(follower.has_to_look() || follower.has_to_send()? || review == Some(Review::All))
            && !(review.is_some() && follower.has_to_review())
        {
            return Ok(());
        }
        let _only_sync = self.vm.lock_workspace()?;
        self.reload()?;
        let is_new = self.follower.is_none();
        let follower = match &mut self.follower {
            Some(follower) => follower,
            none => none.insert(Follower::begin(self.workspace, self.checkout, self.guest)?),
        };
        // What was saved while it waited for the lock, or began.
        follower.hear_host();
        follower.look()?;
        if review == Some(Review::All) || (is_new && brings_home(&self.vm)) {
            follower.doubt_the_guest();
        }
        self.hold = Hold::of(&self.vm);
        let has_to_send = follower.has_to_send()?;
        if self.hold.is_none() && (has_to_send || review == Some(Review::All)) && agent::is_at_work(&self.vm)? {
            self.hold = Some(Hold::Agent);
        }
        let may_send = self.hold.is_none() || !self.watchers.is_empty();
        let synced = (has_to_send && may_send).then(|| follower.send()).transpose()?;
        if review.is_some() || (is_new && brings_home(&self.vm)) {
            let bin = Bin::of(&self.vm.machines.store);
            let brought = follower.review(brings_home(&self.vm).then_some((&bin, &self.vm.name)))?;
            self.is_trash_full = brought.is_none();
            self.brought_home.extend(brought.into_iter().flatten());
        }
        synced.into_iter().for_each(|synced| self.tell_watchers(&Ok(synced)));
        Ok(())
    }

    /// Takes the record's present settings.
    fn reload(&mut self) -> Result<()> {
        let now = self.vm.machines.recall(&self.vm.name)?;
        let identity =
            |vm: &Vm| (vm.record.id, vm.record.code.dir.clone(), vm.record.notes.clone(), vm.record.untrusted);
        if identity(&now) != identity(&self.vm) || now.copied_checkout()? != self.checkout {
            return Err(Error::failed("the VM has another copy now"));
        }
        self.vm = now;
        Ok(())
    }

    fn tell_watchers(&mut self, round: &Result<Synced, String>) {
        self.watchers.retain_mut(|watcher| message::write(watcher, round).is_ok());
    }

    fn standing(&self) -> Standing {
        Standing {
            hold: self.hold,
            is_trash_full: self.is_trash_full,
            differences: self.follower.as_ref().map(Follower::differences).unwrap_or_default(),
            failure: self.failure.clone(),
            ..Standing::of(&self.vm)
        }
    }
}

/// Waits until one is, or until `deadline`.
fn readable<const N: usize>(
    sources: [Option<std::os::fd::BorrowedFd>; N],
    deadline: Option<Instant>,
) -> Result<[bool; N]> {
    let mut polled = Vec::from_iter(sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)));
    let limit = deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
    rustix::io::retry_on_intr(|| poll(&mut polled, limit.as_ref())).map_err(std::io::Error::from)?;
    let mut outcomes = polled.iter().map(|source| !source.revents().is_empty());
    Ok(sources.map(|source| source.is_some() && outcomes.next() == Some(true)))
}
