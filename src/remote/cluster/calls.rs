//! Who answers each of the engine's calls on a cluster: a VM's berth, the depot, or this machine's notes.

use std::io::{Read, Write};
use std::sync::Arc;

use super::berth::{Berth, DEPOT, claim_for, folder_of, id_for};
use super::fleet::{Fleet, Held, Mooring, Need};
use crate::client::Finding;
use crate::engine::calls::types::*;
use crate::engine::{Dock, Engine};
use crate::error::{Error, Result};
use crate::host::{cancel, joined, locked};
use crate::progress::{Progress, Silent};
use crate::remote::engine::{Caller, Far};

/// The scheduler queues those that do not fit. Each costs this machine a kubectl and a few processes.
const MOST_AT_ONCE: usize = 32;

impl Fleet {
    /// `None` for a VM that has no pod, or no berth.
    fn if_awake(&self, vm: &str) -> Result<Option<Arc<Mooring>>> {
        let Some(id) = id_for(&self.store, vm)? else { return Ok(None) };
        let (berth, moor) = (Berth::read(&self.store, &id)?, || self.moor(&id, Need::Look, None));
        match (self.is_awake(&berth)?, berth.claim) {
            (true, _) => moor().map(Some),
            (false, None) => self.visit(&id, &Garbage::Overdue, &Silent).map(|()| None),
            (false, Some(_)) => Ok(None),
        }
    }

    fn of_token(&self, token: &Token, progress: &dyn Progress) -> Result<(Arc<Mooring>, Token)> {
        let mooring = self.moor(&self.bound(token, progress)?, Need::Look, Some(progress))?;
        self.token_in(&mooring, token, progress).map(|theirs| (mooring, theirs))
    }

    fn depot_with(&self, image: &str, progress: Option<&dyn Progress>) -> Result<Arc<Mooring>> {
        let depot = self.depot(progress)?;
        self.tell_of(&depot, image, progress.unwrap_or(&Silent)).map(|()| depot)
    }

    /// Each berth with its answer, if it can be asked at once.
    fn ask_tethered<T: Send>(&self, ask: impl Fn(&dyn Engine) -> Result<T> + Sync) -> Result<Vec<(Berth, Option<T>)>> {
        let answer = |id: &str| self.moor(id, Need::Look, None).and_then(|mooring| ask(&mooring.engine)).ok();
        let berths = Berth::all(&self.store)?;
        let answers = std::thread::scope(|scope| {
            let begin = |berth: &'_ Berth| {
                let (id, answer) = (berth.id.clone(), &answer);
                self.is_tethered(&id).then(|| scope.spawn(cancel::inherited(move || answer(&id))))
            };
            let asked = Vec::from_iter(berths.iter().map(begin));
            Vec::from_iter(asked.into_iter().map(|asked| asked.and_then(joined)))
        });
        Ok(berths.into_iter().zip(answers).collect())
    }

    fn recall(&self, name: &str) -> Result<Option<(String, Record)>> {
        let is_there = id_for(&self.store, name)?.is_some();
        Ok(self.desk.find(&Key::Name(name.to_owned()))?.filter(|(_, record)| is_there && !record.id.is_nil()))
    }
}

impl Engine for Fleet {
    fn list(&self) -> Result<Vec<Row>> {
        let berths = self.ask_tethered(|engine| engine.list())?;
        let is_in_doubt = berths.iter().any(|(berth, rows)| rows.is_none() && !berth.is_freed);
        let running = is_in_doubt.then(|| self.cluster.running()).transpose()?.unwrap_or_default();
        let mut rows = Vec::new();
        for (berth, told) in berths {
            let has_a_pod = running.contains(&berth.id);
            let as_noted = |name: &String| {
                let noted = berth.rows.iter().find(|row| row.name == *name).cloned();
                let row = noted.unwrap_or_else(|| Row { name: name.clone(), ..Row::default() });
                let has_stopped = row.state == Some(State::Running) && !has_a_pod;
                Row { state: if has_stopped { Some(State::Stopped) } else { row.state }, ..row }
            };
            let names = berth.names.iter().filter(|_| has_a_pod || berth.claim.is_some());
            rows.extend(told.unwrap_or_else(|| names.map(as_noted).collect()));
        }
        rows.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(rows)
    }

    fn records(&self) -> Result<Records> {
        let mut records = Vec::new();
        for (berth, told) in self.ask_tethered(|engine| engine.records())? {
            let noted = berth.names.iter().filter_map(|name| self.recall(name).transpose());
            records.extend(
                told.map_or_else(|| noted.map(|it| it.map(|(name, record)| (name, Ok(record)))).collect(), Ok)?,
            );
        }
        Ok(records)
    }

    fn find(&self, key: &Key) -> Result<Option<(String, Record)>> {
        let name = match key {
            Key::Name(name) => Some(name.clone()),
            _ => self.desk.find(key)?.map(|(name, _)| name),
        };
        let Some(name) = name else { return Ok(None) };
        let Some(mooring) = self.if_awake(&name)? else {
            // A command that was killed has left the notes in doubt.
            let in_doubt = Berth::all(&self.store)?.into_iter().find(|it| it.names.contains(&name) && !it.is_settled);
            in_doubt.iter().try_for_each(|berth| self.visit(&berth.id, &Garbage::Overdue, &Silent))?;
            return self.desk.find(key)?.map_or(Ok(None), |(name, _)| self.recall(&name));
        };
        let found = mooring.engine.find(key)?;
        if found.is_none() {
            // It has ended by itself, and its pod is of no more use.
            id_for(&self.store, &name)?.iter().try_for_each(|id| self.visit(id, &Garbage::Overdue, &Silent))?;
        }
        Ok(found)
    }

    fn observe(&self, vm: &str, patience: &Duration) -> Result<Seen> {
        self.look_at(vm)?.engine.observe(vm, patience)
    }

    fn pulse(&self, vm: &str, is_used: &bool) -> Result<Pulse> {
        match self.if_awake(vm)? {
            Some(mooring) => mooring.engine.pulse(vm, is_used),
            None => Ok(Pulse {
                is_running: false,
                is_connected: false,
                ..self.berth_of(vm).and_then(|_| self.desk.pulse(vm, &false))?
            }),
        }
    }

    fn state(&self, vm: &str) -> Result<State> {
        self.look_at(vm)?.engine.state(vm)
    }

    fn size_of(&self, vm: &str) -> Result<Bytes> {
        self.look_at(vm)?.engine.size_of(vm)
    }

    fn snapshots(&self, vm: &str) -> Result<Vec<SnapshotRow>> {
        self.look_at(vm)?.engine.snapshots(vm)
    }

    fn paper(&self, vm: &str, paper: &Paper) -> Result<Option<String>> {
        self.look_at(vm)?.engine.paper(vm, paper)
    }

    fn standing(&self, vm: &str) -> Result<Standing> {
        self.look_at(vm)?.engine.standing(vm)
    }

    fn run_dir(&self, vm: &str) -> Result<Option<PathBuf>> {
        self.look_at(vm)?.engine.run_dir(vm)
    }

    fn lock(&self, claim: &Claim, progress: &dyn Progress) -> Result<Option<Token>> {
        let held = match claim {
            Claim::Name(name) | Claim::NameUnlessBusy(name) => {
                let (file, holder) = (format!("name-{name}"), format!("another bothy to finish with {name}"));
                let lock = match claim {
                    Claim::Name(_) => Some(self.store.lock(&file, &holder, progress)?),
                    _ => self.store.try_lock(&file)?,
                };
                lock.map(|lock| (Token::new(name), Claim::Name(name.clone()), Some(lock)))
            }
            _ => self.desk.lock(claim, progress)?.map(|token| (token, claim.clone(), None)),
        };
        let Some((token, claim, _name)) = held else { return Ok(None) };
        locked(&self.held).insert(token.clone(), Held { claim, berth: None, _name });
        Ok(Some(token))
    }

    fn unlock(&self, token: &Token) -> Result<()> {
        self.release_token(token)
    }

    fn take(&self, token: &Token, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Taken> {
        self.take_in_berth(token, step, supplies, progress)
    }

    fn assist(&self, token: &Token, chore: &Chore, progress: &dyn Progress) -> Result<()> {
        let (mooring, theirs) = self.of_token(token, progress)?;
        mooring.engine.assist(&theirs, chore, progress)?;
        if matches!(chore, Chore::KeepSetup(_)) { self.hand_in_setup(&mooring, progress) } else { Ok(()) }
    }

    fn enforcement(&self, vm: &Option<String>, may_prove: &bool, progress: &dyn Progress) -> Result<Enforcement> {
        let id = vm.as_ref().map_or(Ok(DEPOT.to_owned()), |vm| self.berth_of(vm))?;
        self.moor(&id, Need::Look, Some(progress))?.engine.enforcement(vm, may_prove, progress)
    }

    fn outlook(&self, wish: &Wish, progress: &dyn Progress) -> Result<Outlook> {
        if let Some(vm) = &wish.vm {
            let outlook = self.outlook_in(&*self.look_at(vm)?, wish, progress)?;
            if self.desk.recall(vm)?.record.system.image.key == outlook.image.key {
                return Ok(Outlook { layers_to_build: Vec::new(), ..outlook });
            }
        }
        self.outlook_in(&*self.depot(Some(progress))?, &Wish { vm: None, ..wish.clone() }, progress)
    }

    fn prepare(&self, image: &str, order: &Order, progress: &dyn Progress) -> Result<Source> {
        self.depot_with(image, Some(progress))?.engine.prepare(image, order, progress)
    }

    fn pin_tools(&self, image: &str, names: &BTreeSet<String>, afresh: &bool, progress: &dyn Progress) -> Result<Pins> {
        self.depot_with(image, Some(progress))?.engine.pin_tools(image, names, afresh, progress)
    }

    fn kept_setups(&self, image: &str, wish: &SetupWish) -> Result<Vec<Candidate>> {
        self.depot(None)?.engine.kept_setups(image, wish)
    }

    fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Built> {
        let depot = self.depot(Some(progress))?;
        depot.engine.furnish().and_then(|()| depot.engine.build_image(contents, size, stale_before, progress))
    }

    fn mirrors(&self, build: &Option<String>) -> Result<BTreeMap<String, BTreeSet<Destination>>> {
        let vms = self.desk.recall_all()?;
        let of_the_build = vms.iter().filter(|vm| Some(&vm.record.system.build) == build.as_ref());
        let own = of_the_build.filter_map(|vm| self.berth_of(&vm.name).ok()).find_map(|id| self.mooring(&id));
        let at_hand = own.or_else(|| self.mooring(DEPOT)).or_else(|| self.any_mooring().filter(|_| build.is_none()));
        at_hand.map_or_else(|| self.depot(None), Ok)?.engine.mirrors(build)
    }

    fn images(&self, to_remove: &Option<String>) -> Result<Vec<Image>> {
        self.depot(None)?.engine.images(to_remove)
    }

    fn has_bundle(&self, digest: &str, progress: &dyn Progress) -> Result<bool> {
        self.depot(Some(progress))?.engine.has_bundle(digest, progress)
    }

    fn offer(&self, goods: &Goods) -> Result<Offer> {
        self.depot(None)?.engine.offer(goods)
    }

    fn fetch(&self, offer: &Offer, to_run: &Option<Size>, progress: &dyn Progress) -> Result<()> {
        self.depot(Some(progress))?.engine.fetch(offer, to_run, progress)
    }

    fn room_for(&self, _: &Size) -> Result<usize> {
        Ok(MOST_AT_ONCE)
    }

    fn pools(&self) -> Result<Vec<PoolRow>> {
        self.pool_rows()
    }

    fn leases(&self) -> Result<Vec<LeaseRow>> {
        let mut leases = self.desk.leases()?;
        leases.retain(|lease| self.berth_of(&lease.vm).is_ok());
        Ok(leases)
    }

    fn set_pool(&self, pool: &Pool, progress: &dyn Progress) -> Result<()> {
        Engine::set_pool(&self.desk, pool, progress)?;
        if pool.size == 0 { self.empty_pools(Some(&pool.id)) } else { Ok(()) }
    }

    fn fill_pool(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        self.fill(id, supplies, progress)
    }

    fn refill_pool(&self, id: &str) -> Result<()> {
        Engine::refill_pool(&self.desk, id)
    }

    fn architecture(&self, backend: &BackendKind) -> Result<String> {
        self.any_mooring().map_or_else(|| self.depot(None), Ok)?.engine.architecture(backend)
    }

    fn manifest(&self, token: &Token, progress: &dyn Progress) -> Result<Manifest> {
        self.of_token(token, progress).and_then(|(mooring, theirs)| mooring.engine.manifest(&theirs, progress))
    }

    /// Its berth will be a new one.
    fn lacking(&self, manifest: &Manifest, _: &dyn Progress) -> Result<BTreeSet<String>> {
        *locked(&self.arriving) = Some(manifest.size);
        Ok(manifest.piece_names())
    }

    fn space(&self) -> Result<Space> {
        Engine::space(&self.depot(None)?.engine)
    }

    fn leftovers(&self) -> Result<Vec<Leftover>> {
        let lost = Berth::all(&self.store)?.into_iter().filter(|berth| berth.is_lost);
        let lost = lost
            .map(|it| Leftover::new(&format!("{}, whose claim is gone", it.title()), folder_of(&self.store, &it.id)));
        Ok(lost.chain(self.depot(None)?.engine.leftovers()?).collect())
    }

    fn fate(&self, vm: &str, dropped: &Dropped) -> Result<Fate> {
        self.look_at(vm)?.engine.fate(vm, dropped)
    }

    fn trash(&self, _: &dyn Progress) -> Result<Trash> {
        let mut rows = Vec::from_iter(Berth::all(&self.store)?.into_iter().flat_map(|berth| berth.trash));
        rows.sort_by_key(|row| row.removed);
        Ok((rows.iter().map(|row| row.id.clone()).collect(), Ok(rows)))
    }

    fn item(&self, wanted: &str) -> Result<Item> {
        self.moor(&self.berth_with_item(wanted)?, Need::Look, None)?.engine.item(wanted)
    }

    fn delete(&self, garbage: &Garbage, progress: &dyn Progress) -> Result<()> {
        match garbage {
            Garbage::Overdue => self.tidy_berths(progress),
            Garbage::Items(ids) => self.delete_items(ids, progress),
            Garbage::Spares(pool) => {
                self.desk.delete(garbage, progress).and_then(|()| self.empty_pools(pool.as_deref()))
            }
            Garbage::Leftovers(paths) => {
                let is_lost = |it: &&Berth| it.is_lost && paths.contains(&folder_of(&self.store, &it.id));
                Berth::all(&self.store)?
                    .iter()
                    .filter(is_lost)
                    .try_for_each(|it| Berth::forget(&self.store, &it.id))?;
                self.depot(Some(progress))?.engine.delete(garbage, progress)
            }
            Garbage::Images(_) => self.depot(Some(progress))?.engine.delete(garbage, progress),
        }
    }
}

impl Dock for Fleet {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        self.of_token(token, &Silent).and_then(|(mooring, theirs)| mooring.engine.send(&theirs, pieces, sink))
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        let size = locked(&self.arriving).take().ok_or_else(|| Error::failed("no VM is expected"))?;
        let id = self.bind_name(token, self.add_berth(Berth::new(Some(claim_for(size))))?)?;
        let mooring = self.moor(&id, Need::Perhaps(size), None)?;
        mooring.engine.receive(&self.token_in(&mooring, token, &Silent)?, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        self.depot(None)?.engine.receive_bundle(digest, source)
    }
}

impl Far for Fleet {
    fn release(&self, token: &Token) -> Result<()> {
        self.unlock(token)
    }

    fn note_use(&self, vm: &str) -> Result<()> {
        let id = self.berth_of(vm)?;
        match self.is_tethered(&id) {
            true => Caller::new(self.line(&id), None).note_use(vm),
            false => Ok(()),
        }
    }

    fn tidy(&self, progress: &dyn Progress) -> Result<()> {
        self.tidy_berths(progress)
    }

    /// Each berth is, when it hears of an image.
    fn furnish(&self) -> Result<()> {
        Ok(())
    }

    fn examine(&self, progress: &dyn Progress) -> Result<Vec<Finding>> {
        self.depot(Some(progress))?.engine.examine(progress)
    }
}
