//! The engine of this machine.

use super::images::{self, Built, Image, Outlook};
use super::interface::{Claim, Dock, Dropped, Engine, Garbage, Key, Pulse, Records, Seen, Taken, Token, Trash, Wish};
use super::snapshot::SnapshotRow;
use super::stock::{self, Goods, Offer};
use super::system::{self, Order, Source};
use super::trash::{Fate, Item, restore};
use super::{
    Candidate, Chore, Effects, LeaseRow, Leftover, Locked, Machines, Manifest, Paper, Pool, PoolRow, Record, Reserved,
    Row, SetupWish, Space, Supplies, arrival, cargo, expiry, listing, memory, observe, remove, step,
};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::host::mirrors::Mirrors;
use crate::image::Contents;
use crate::network::destination::Destination;
use crate::plan::{Standing, State, Step};
use crate::progress::Progress;
use crate::project::Pins;
use crate::settings::{BackendKind, Enforcement};
use crate::size::{Bytes, Size};
use crate::store;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(super) fn redeem(machines: &Machines, token: &Token) -> Result<Reserved> {
    locked(&machines.locks).get(token).cloned().ok_or_else(|| Error::failed("that lock is not held"))
}

impl Engine for Machines {
    fn list(&self) -> Result<Vec<Row>> {
        listing::list(self)
    }

    fn find(&self, key: &Key) -> Result<Option<(String, Record)>> {
        let vm = match key {
            Key::Id(id) => Ok(self.readable_vms()?.into_iter().find(|vm| vm.record.id == *id)),
            Key::Name(name) => self.load(name),
            Key::Folder(folder) => self.of_folder(folder),
        };
        Ok(vm?.map(|vm| (vm.name, vm.record)))
    }

    fn records(&self) -> Result<Records> {
        Machines::records(self)
    }

    fn observe(&self, vm: &str, patience: &Duration) -> Result<Seen> {
        observe::observe(&self.named(vm)?, *patience)
    }

    fn pulse(&self, vm: &str, is_used: &bool) -> Result<Pulse> {
        let vm = self.named(vm)?;
        if *is_used {
            expiry::note_use(&vm);
        }
        let (is_due, idle) = (expiry::is_due(&vm), expiry::idle_time(&vm));
        Ok(Pulse { is_running: vm.is_running(), is_connected: vm.is_connected(), is_due, idle })
    }

    fn state(&self, vm: &str) -> Result<State> {
        let vm = self.named(vm)?;
        Ok(Row::state(&vm.record, vm.backend().status(&[vm.instance()])?[0].power))
    }

    fn size_of(&self, vm: &str) -> Result<Bytes> {
        self.named(vm)?.size_on_disk()
    }

    fn snapshots(&self, vm: &str) -> Result<Vec<SnapshotRow>> {
        Ok(self.named(vm)?.snapshot_rows())
    }

    fn paper(&self, vm: &str, paper: &Paper) -> Result<Option<String>> {
        self.named(vm)?.read_paper(*paper)
    }

    fn standing(&self, vm: &str) -> Result<Standing> {
        let vm = self.named(vm)?;
        let (limits, work) = (vm.record.limits(), vm.record.work());
        let (is_running, stops_for_copies) = (vm.is_running(), vm.backend().layers().is_none());
        Ok(Standing { is_running, stops_for_copies, memory_refusal: memory::saver(&vm).err(), limits, work })
    }

    fn run_dir(&self, vm: &str) -> Result<Option<PathBuf>> {
        let vm = self.named(vm)?;
        Ok(vm.guest()?.run_dir().filter(|_| vm.is_connected()))
    }

    fn lock(&self, claim: &Claim, progress: &dyn Progress) -> Result<Option<Token>> {
        let lock = match claim {
            Claim::Name(name) => Some(self.lock_name(name, progress)?),
            Claim::NameUnlessBusy(name) => self.try_lock_name(name)?,
            Claim::Owner(name) => Some(store::lock::Lock::acquire(&self.owner_file(name), || {})?),
            Claim::Seat(pool, seat) => self.try_lock_seat(pool, *seat)?,
        };
        let name = claim.name().unwrap_or_default();
        let (Some(lock), token) = (lock, Token::new(name)) else { return Ok(None) };
        locked(&self.locks).insert(token.clone(), (name.to_owned(), Arc::new(lock)));
        Ok(Some(token))
    }

    fn unlock(&self, token: &Token) -> Result<()> {
        locked(&self.locks).remove(token);
        Ok(())
    }

    fn take(&self, token: &Token, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Taken> {
        let ((name, lock), mut effects) = (redeem(self, token)?, Effects::default());
        crate::project::check_name(&name)?;
        let is_free = !self.record_file(&name).exists();
        let made = |vm: Locked, effects| {
            let is_connected =
                (self.serves_a_client || *step == Step::Recover) && vm.guest().is_ok_and(|guest| guest.is_connected());
            Taken { vm: Some((vm.vm.name, vm.vm.record)), effects, failure: None, is_connected }
        };
        let vm = match step {
            Step::Forget => return remove::forget(self, &name, progress).map(|()| Taken::default()),
            Step::Create(_) if is_free => system::create(self, (name, lock), supplies, progress)?,
            Step::Arrive if is_free && let (Some(like), Some(manifest)) = (&supplies.like, &supplies.manifest) => {
                arrival::arrive(self, (name, lock), like, manifest, progress)?
            }
            Step::RestoreVm { item, place } if is_free => {
                restore::restore_vm(self, (name, lock), item, *place, progress)?
            }
            Step::ForkItem { item, then } if is_free && let Some(like) = &supplies.like => {
                restore::fork_item(self, (name, lock), item, (like, then), &mut effects, progress)?
            }
            _ => {
                let mut vm = Locked::new(self.named(&name)?, lock);
                let lease = vm.record.lease.clone();
                let failure = step::take(&mut vm, step, supplies, &mut effects, progress).err();
                let ended = lease.filter(|_| vm.record.lease.is_none() || !self.record_file(&vm.name).exists());
                if let Some(Err(error)) = ended.map(|lease| Machines::refill_pool(self, &lease.pool, false)) {
                    effects.warnings.push(format!("cannot fill the pool: {error}"));
                }
                // The token follows a VM that is renamed.
                locked(&self.locks).insert(token.clone(), (vm.name.clone(), vm.lock.clone()));
                return Ok(Taken { failure, ..made(vm, effects) });
            }
        };
        Ok(made(vm, effects))
    }

    fn assist(&self, token: &Token, chore: &Chore, progress: &dyn Progress) -> Result<()> {
        let (name, lock) = redeem(self, token)?;
        Locked::new(self.named(&name)?, lock).attend_to(chore, progress)
    }

    fn enforcement(&self, vm: &Option<String>, may_prove: &bool, progress: &dyn Progress) -> Result<Enforcement> {
        super::enforcement::decide(self, vm.as_deref(), *may_prove, progress)
    }

    fn outlook(&self, wish: &Wish, _: &dyn Progress) -> Result<Outlook> {
        images::outlook(self, wish)
    }

    fn prepare(&self, image: &str, order: &Order, progress: &dyn Progress) -> Result<Source> {
        system::prepare(self, &*images::planned(self, image)?, order, progress)
    }

    fn pin_tools(&self, image: &str, names: &BTreeSet<String>, afresh: &bool, progress: &dyn Progress) -> Result<Pins> {
        images::pin_tools(self, &*images::planned(self, image)?, (names, *afresh), progress)
    }

    fn kept_setups(&self, image: &str, wish: &SetupWish) -> Result<Vec<Candidate>> {
        self.candidates(image, wish)
    }

    fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Built> {
        self.refresh_image(contents.clone(), *size, *stale_before, progress)
    }

    fn leftovers(&self) -> Result<Vec<Leftover>> {
        self.all_leftovers()
    }

    fn mirrors(&self, build: &Option<String>) -> Result<BTreeMap<String, BTreeSet<Destination>>> {
        self.cache().mirrors(build.as_deref(), &Mirrors::of_host())
    }

    fn images(&self, to_remove: &Option<String>) -> Result<Vec<Image>> {
        to_remove.as_ref().map_or_else(|| self.all_images(), |prefix| self.images_to_remove(prefix))
    }

    fn has_bundle(&self, digest: &str, _: &dyn Progress) -> Result<bool> {
        Ok(self.cache().bundle_file(digest)?.exists())
    }

    fn offer(&self, goods: &Goods) -> Result<Offer> {
        stock::offer(self, goods)
    }

    fn fetch(&self, offer: &Offer, to_run: &Option<Size>, progress: &dyn Progress) -> Result<()> {
        stock::fetch(self, offer, *to_run, progress)
    }

    fn room_for(&self, size: &Size) -> Result<usize> {
        Ok(crate::host::room::for_vms(size.cpus, size.memory.0))
    }

    fn leases(&self) -> Result<Vec<LeaseRow>> {
        Ok(self.readable_vms()?.iter().filter_map(|vm| vm.record.lease_row(&vm.name)).collect())
    }

    fn pools(&self) -> Result<Vec<PoolRow>> {
        self.pool_rows()
    }

    fn set_pool(&self, pool: &Pool, progress: &dyn Progress) -> Result<()> {
        Machines::set_pool(self, pool, progress)
    }

    fn fill_pool(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        Machines::fill_pool(self, id, supplies, progress)
    }

    fn refill_pool(&self, id: &str) -> Result<()> {
        Machines::refill_pool(self, id, true)
    }

    fn architecture(&self, backend: &BackendKind) -> Result<String> {
        cargo::architecture(self.host.backend(*backend))
    }

    fn manifest(&self, token: &Token, progress: &dyn Progress) -> Result<Manifest> {
        Manifest::of(&self.named(&redeem(self, token)?.0)?, progress)
    }

    fn lacking(&self, manifest: &Manifest, progress: &dyn Progress) -> Result<BTreeSet<String>> {
        arrival::lacking(self, manifest, progress)
    }

    fn space(&self) -> Result<Space> {
        Machines::space(self)
    }

    fn fate(&self, vm: &str, dropped: &Dropped) -> Result<Fate> {
        self.named(vm)?.fate_of_dropping(dropped)
    }

    fn trash(&self, progress: &dyn Progress) -> Result<Trash> {
        Ok((self.trash_ids()?, self.trash_rows(progress)))
    }

    fn item(&self, wanted: &str) -> Result<Item> {
        self.find_item(wanted)
    }

    fn delete(&self, garbage: &Garbage, progress: &dyn Progress) -> Result<()> {
        match garbage {
            Garbage::Overdue => {
                self.tidy_trash(progress);
                if let Err(error) = self.trim_setups(progress) {
                    progress.warn(&format!("cannot tidy the cache of setup: {error}"));
                }
            }
            Garbage::Spares(id) => self.pause_pools(id.as_deref(), progress)?,
            Garbage::Leftovers(paths) => self.remove_leftovers(paths, progress)?,
            Garbage::Items(ids) => self.delete_items(ids, progress)?,
            Garbage::Images(keys) => {
                keys.iter().try_for_each(|key| self.cache().forget(key))?;
                self.release(progress);
            }
        }
        Ok(())
    }
}

impl Dock for Machines {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        cargo::send(&self.named(&redeem(self, token)?.0)?, pieces, sink)
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        arrival::receive(self, &redeem(self, token)?.0, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        self.cache().keep_bundle(digest, source)
    }
}
