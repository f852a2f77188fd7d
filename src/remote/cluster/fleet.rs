//! All berths of a cluster as one engine: giving a berth a pod when it is called, and freeing it afterwards.
//!
//! They have no other client, so the locks that keep commands apart are this machine's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;

use super::Cluster;
use super::berth::{Berth, DEPOT, id_for};
use super::pods::{Phase, Wait};
use crate::engine::trash::KEPT_FOR;
use crate::engine::{Claim, Engine, Garbage, Machines, Token, Wish, expiry, mirror};
use crate::error::{Error, Kind, Result};
use crate::host::{cancel, locked};
use crate::plan::State;
use crate::progress::{Progress, Silent};
use crate::project::check_name;
use crate::remote::engine::{Caller, Far};
use crate::remote::tether::{self, Line};
use crate::settings::Settings;
use crate::size::Size;
use crate::store::lock::Lock;
use crate::store::{self, Store};

pub struct Fleet {
    pub(super) store: Store,
    pub(super) cluster: Cluster,
    /// An engine on this machine's copies of the records. It keeps the pools and their seats.
    pub(super) desk: Machines,
    /// By berth.
    moorings: Mutex<BTreeMap<String, Arc<Mooring>>>,
    pub(super) held: Mutex<BTreeMap<Token, Held>>,
    /// By the key of their image.
    pub(super) wishes: Mutex<BTreeMap<String, Wish>>,
    /// That of the VM which is about to be sent here.
    pub(super) arriving: Mutex<Option<Size>>,
}

/// A session with the engine of one pod.
pub(super) struct Mooring {
    pub engine: Caller,
    /// Its own for those of the fleet.
    tokens: Mutex<BTreeMap<Token, Token>>,
    /// The keys of the images that it has been told of.
    pub knows: Mutex<BTreeSet<String>>,
}

pub(super) struct Held {
    pub claim: Claim,
    pub berth: Option<Arc<Use>>,
    pub _name: Option<Lock>,
}

/// Keeps other commands from freeing a berth.
pub(super) struct Use {
    pub id: String,
    _lock: Lock,
}

#[derive(Clone, Copy)]
pub(super) enum Need {
    /// No guest is started.
    Look,
    /// One may be, so the pod has room for it unless that means a wait.
    Perhaps(Size),
    Run(Size),
}

impl Fleet {
    pub fn new(store: Store, cluster: Cluster, settings: &Settings) -> Self {
        let (moorings, held, wishes, arriving) = Default::default();
        Self { desk: Machines::new(store.clone(), settings.clone()), store, cluster, moorings, held, wishes, arriving }
    }

    pub(super) fn line(&self, id: &str) -> Line {
        Line { store: self.store.clone(), berth: Some(id.to_owned()) }
    }

    /// Whether it can be asked without a word to the cluster.
    pub(super) fn is_tethered(&self, id: &str) -> bool {
        tether::is_held(&self.line(id))
    }

    pub(super) fn is_awake(&self, berth: &Berth) -> Result<bool> {
        let may_run = berth.has_had_a_pod && !berth.is_freed;
        Ok(self.is_tethered(&berth.id) || (may_run && self.cluster.phase(&berth.id)? == Some(Phase::Running)))
    }

    pub(super) fn mooring(&self, id: &str) -> Option<Arc<Mooring>> {
        locked(&self.moorings).get(id).filter(|mooring| mooring.engine.is_in_session()).cloned()
    }

    pub(super) fn any_mooring(&self) -> Option<Arc<Mooring>> {
        locked(&self.moorings).values().find(|mooring| mooring.engine.is_in_session()).cloned()
    }

    /// A pod with too little room is replaced, which shuts its guest down.
    pub(super) fn moor(&self, id: &str, need: Need, progress: Option<&dyn Progress>) -> Result<Arc<Mooring>> {
        let fits = || match need {
            Need::Run(size) => Berth::read(&self.store, id).map(|berth| berth.has_room_for(size)),
            _ => Ok(true),
        };
        if let (Some(mooring), true) = (self.mooring(id), fits()?) {
            return Ok(mooring);
        }
        let _only_waker = self.store.lock(&format!("waking-{id}"), "a pod", progress.unwrap_or(&Silent))?;
        match (self.mooring(id), fits()?) {
            (Some(moored_meanwhile), true) => return Ok(moored_meanwhile),
            (_, false) => self.free(id)?,
            _ => {}
        }
        let (line, engine) = (self.line(id), Caller::new(self.line(id), None));
        // A pod that was idle may be ending at this moment.
        if !(self.is_tethered(id) && engine.greet().is_ok()) {
            tether::cut(&line)?;
            self.give_a_pod(id, need, progress)?;
            engine.greet()?;
        }
        Berth::change(&self.store, id, |berth| (berth.is_new, berth.is_lost) = (false, false))?;
        let mooring = Arc::new(Mooring { engine, tokens: Mutex::default(), knows: Mutex::default() });
        let mut moorings = locked(&self.moorings);
        moorings.retain(|_, other| other.engine.is_in_session());
        moorings.insert(id.to_owned(), mooring.clone());
        Ok(mooring)
    }

    fn give_a_pod(&self, id: &str, need: Need, progress: Option<&dyn Progress>) -> Result<()> {
        let (cluster, berth) = (&self.cluster, Berth::read(&self.store, id)?);
        let phase = berth.has_had_a_pod.then(|| cluster.phase(id)).transpose()?.flatten();
        let mut has_one = !matches!(phase, None | Some(Phase::Over(_)));
        if phase == Some(Phase::Running) {
            return Ok(());
        } else if berth.has_had_a_pod && berth.claim.is_none() && !has_one {
            self.scrap(id)?;
            return Err(Error::not_found(format!("the pod of {} has ended, and the VM with it", berth.title())));
        }
        // An empty one in its place would say that the VM is gone, though the context may only lead elsewhere.
        if !berth.is_new && berth.claim.is_some() && id != DEPOT && !cluster.has_claim(id)? {
            Berth::change(&self.store, id, |berth| berth.is_lost = true)?;
            return Err(Error::in_the_way(format!(
                "the cluster has no claim {}, which held {}",
                cluster.name_of(id),
                berth.title()
            ))
            .hint("check the host's context and namespace; if the claim is gone for good, `bothy gc` forgets it"));
        }
        progress.inspect(|it| it.step(&format!("Starting the pod of {}", berth.title())));
        if phase.is_some() && !has_one {
            cluster.delete(id, "pod", true)?;
        }
        let mut wait = Wait { title: berth.title(), progress, began: Instant::now(), reason: String::new() };
        let rooms = match need {
            Need::Look => vec![None],
            Need::Perhaps(size) => vec![Some(size), None],
            Need::Run(size) => vec![Some(size)],
        };
        for room in &rooms {
            if !std::mem::take(&mut has_one) {
                let note = |it: &mut Berth| {
                    (it.room, it.has_had_a_pod, it.is_freed) = (*room, true, false);
                    it.clone()
                };
                store::remove(&self.line(id).furniture_note())?;
                cluster.create(&Berth::change(&self.store, id, note)?, &mut wait)?;
            }
            let started = cluster.await_start(id, rooms.last() == Some(room), &mut wait);
            if started.as_ref().is_ok_and(|has_started| *has_started) {
                break;
            }
            let withdrawn = cancel::shielded(|| cluster.delete(id, "pod", started.is_ok()));
            started.and(withdrawn)?;
        }
        progress.inspect(|it| it.finish());
        Ok(())
    }

    pub(super) fn depot(&self, progress: Option<&dyn Progress>) -> Result<Arc<Mooring>> {
        self.moor(DEPOT, Need::Look, progress)
    }

    pub(super) fn berth_of(&self, vm: &str) -> Result<String> {
        id_for(&self.store, vm)?.ok_or_else(|| Error::not_found(format!("there is no VM named {vm}")))
    }

    pub(super) fn look_at(&self, vm: &str) -> Result<Arc<Mooring>> {
        self.moor(&self.berth_of(vm)?, Need::Look, None)
    }

    /// It has no pod yet.
    pub(super) fn add_berth(&self, berth: Berth) -> Result<Arc<Use>> {
        let id = store::new_id();
        let used = self.use_berth(&id, &Silent)?;
        Berth { id, ..berth }.write(&self.store).map(|()| used)
    }

    pub(super) fn use_berth(&self, id: &str, progress: &dyn Progress) -> Result<Arc<Use>> {
        let own = locked(&self.held).values().flat_map(|held| &held.berth).find(|used| used.id == id).cloned();
        let lock = || self.store.lock(&format!("berth-{id}"), "another bothy to finish with its pod", progress);
        own.map_or_else(|| Ok(Arc::new(Use { id: id.to_owned(), _lock: lock()? })), Ok)
    }

    pub(super) fn use_unless_busy(&self, id: &str) -> Result<Option<Arc<Use>>> {
        Ok(self.store.try_lock(&format!("berth-{id}"))?.map(|_lock| Arc::new(Use { id: id.to_owned(), _lock })))
    }

    /// The token's steps are taken in this berth from now on.
    pub(super) fn bind(&self, token: &Token, used: Arc<Use>) -> Result<()> {
        Berth::change(&self.store, &used.id, |berth| berth.is_settled = false)?;
        let earlier = locked(&self.held).get_mut(token).and_then(|held| held.berth.replace(used));
        earlier.map_or(Ok(()), |earlier| self.let_go(earlier))
    }

    /// The same lock in that engine.
    pub(super) fn token_in(&self, mooring: &Mooring, token: &Token, progress: &dyn Progress) -> Result<Token> {
        if let Some(known) = locked(&mooring.tokens).get(token) {
            return Ok(known.clone());
        }
        let claim = locked(&self.held).get(token).map(|held| held.claim.clone());
        let theirs = claim.map(|claim| mooring.engine.lock(&claim, progress)).transpose()?.flatten();
        let theirs = theirs.ok_or_else(|| Error::failed("that lock is not held"))?;
        locked(&mooring.tokens).insert(token.clone(), theirs.clone());
        Ok(theirs)
    }

    pub(super) fn release_token(&self, token: &Token) -> Result<()> {
        for mooring in Vec::from_iter(locked(&self.moorings).values().cloned()) {
            let theirs = locked(&mooring.tokens).remove(token).filter(|_| mooring.engine.is_in_session());
            // An engine that cannot be told has ended.
            let _ = theirs.map(|theirs| mooring.engine.release(&theirs));
        }
        self.desk.unlock(token)?;
        let Some(Held { berth: Some(used), _name, .. }) = locked(&self.held).remove(token) else { return Ok(()) };
        self.let_go(used)
    }

    /// The last user notes what the berth holds, and frees what it no longer needs.
    pub(super) fn let_go(&self, used: Arc<Use>) -> Result<()> {
        let Some(Use { id, _lock }) = Arc::into_inner(used) else { return Ok(()) };
        cancel::shielded(|| {
            let berth = Berth::read(&self.store, &id)?;
            let Some(mooring) = self.mooring(&id) else {
                return if berth.is_new { self.scrap(&id) } else { Ok(()) };
            };
            let (rows, (items, trash)) = (mooring.engine.list()?, mooring.engine.trash(&Silent)?);
            rows.iter().try_for_each(|row| check_name(&row.name))?;
            let runs = berth.spare.is_some() || rows.iter().any(|row| row.state == Some(State::Running));
            if !runs && (berth.claim.is_none() || (rows.is_empty() && items.is_empty())) {
                return self.scrap(&id);
            }
            // The answer to its last step may have been lost.
            for (name, record) in mooring.engine.records()? {
                record.into_iter().try_for_each(|record| mirror::admit(&self.store, &name, record).map(drop))?;
            }
            let (names, trash) = (rows.iter().map(|row| row.name.clone()).collect(), trash?);
            let note = |it: &mut Berth| (it.names, it.rows, it.trash, it.is_settled) = (names, rows, trash, true);
            Berth::change(&self.store, &id, note)?;
            if runs { Ok(()) } else { self.free(&id) }
        })
    }

    pub(super) fn free(&self, id: &str) -> Result<()> {
        locked(&self.moorings).remove(id);
        tether::cut(&self.line(id))?;
        let berth = Berth::read(&self.store, id)?;
        if berth.has_had_a_pod && !berth.is_freed {
            self.cluster.delete(id, "pod", false)?;
        }
        Berth::change(&self.store, id, |berth| berth.is_freed = true)
    }

    /// With all that it holds.
    pub(super) fn scrap(&self, id: &str) -> Result<()> {
        locked(&self.moorings).remove(id);
        tether::cut(&self.line(id))?;
        let berth = Berth::read(&self.store, id)?;
        if berth.has_had_a_pod {
            self.cluster.delete(id, if berth.claim.is_some() { "pod,pvc" } else { "pod" }, false)?;
        }
        Berth::forget(&self.store, id)
    }

    /// Does that to a berth that no command is at work on, and settles it.
    pub(super) fn visit(&self, id: &str, errand: &Garbage, progress: &dyn Progress) -> Result<()> {
        let Some(used) = self.use_unless_busy(id)? else { return Ok(()) };
        let run = || match Berth::read(&self.store, id)?.is_new {
            true => Ok(()),
            false => self.moor(id, Need::Look, Some(progress))?.engine.delete(errand, progress),
        };
        match run().and(self.let_go(used)) {
            Err(error) if error.kind == Kind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Clears up after commands that were killed, and deletes what has been in the trash for its week.
    pub(super) fn tidy_berths(&self, progress: &dyn Progress) -> Result<()> {
        for berth in Berth::all(&self.store)? {
            let is_overdue = berth.trash.iter().any(|item| Timestamp::now().duration_since(item.removed) > KEPT_FOR);
            let is_abandoned =
                |name: &String| self.desk.read(name).is_ok_and(|vm| vm.is_none_or(|vm| expiry::is_abandoned(&vm)));
            if (!berth.is_settled || is_overdue || (berth.names.iter().any(is_abandoned) && !berth.is_damaged()))
                && let Err(error) = self.visit(&berth.id, &Garbage::Overdue, progress)
            {
                cancel::check()?;
                progress.warn(&format!("cannot tidy the pod of {}: {error}", berth.title()));
            }
        }
        Ok(())
    }

    /// After a first pod that has never answered, so that the next attempt does not get its claim.
    pub fn withdraw(&self) -> Result<()> {
        if Berth::read(&self.store, DEPOT)?.is_new { self.scrap(DEPOT) } else { Ok(()) }
    }

    pub fn vms_with_a_pod(&self) -> Result<Vec<String>> {
        let running = self.cluster.running()?;
        Ok(Berth::all(&self.store)?.into_iter().filter(|it| running.contains(&it.id)).flat_map(|it| it.names).collect())
    }

    /// Their guests are shut down.
    pub fn free_all(&self) -> Result<()> {
        let ids = Berth::all(&self.store)?.into_iter().map(|berth| berth.id).chain([DEPOT.to_owned()]);
        ids.into_iter().try_for_each(|id| self.free(&id))
    }
}
