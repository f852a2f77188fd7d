//! Taking a step in the right berth, which gets the room and the image that it needs first.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::berth::{Berth, claim_for};
use super::fleet::{Fleet, Mooring, Need, Use};
use crate::engine::calls::types::*;
use crate::engine::{self, Engine, Lifecycle, mirror};
use crate::error::{Error, Result};
use crate::host::{cancel, locked};
use crate::progress::Progress;
use crate::remote::engine::Far;

impl Fleet {
    pub(super) fn take_in_berth(
        &self,
        token: &Token,
        step: &Step,
        supplies: &Supplies,
        progress: &dyn Progress,
    ) -> Result<Taken> {
        let id = match step {
            Step::Fork { live: true, .. } => {
                return Err(Error::usage("a fork gets a pod of its own, to which running programs cannot go"));
            }
            Step::SetLinks(links) if !links.is_empty() => {
                return Err(Error::usage("VMs on a cluster cannot be linked, since each is alone in its pod"));
            }
            Step::Create(size) => self.bind_new(token, *size, supplies, progress)?,
            Step::RestoreVm { item, .. } | Step::ForkItem { item, .. } => {
                let used = self.use_berth(&self.berth_with_item(item)?, progress)?;
                self.bind_name(token, used)?
            }
            _ => self.bound(token, progress)?,
        };
        let own_size = || {
            let name = locked(&self.held).get(token).and_then(|held| held.claim.name().map(str::to_owned));
            let record = mirror::read(&self.store, &name?).ok().flatten();
            supplies.like.as_ref().map(|like| like.size).or(record.map(|record| record.size))
        };
        let need = match step {
            Step::Create(size) | Step::Rebuild(size) => Some(Need::Run(*size)),
            Step::Start | Step::StartToLook | Step::Arrive | Step::Fork { .. } | Step::ForkItem { .. } => {
                own_size().map(Need::Run)
            }
            Step::RestoreVm { .. } => None,
            _ => own_size().map(Need::Perhaps),
        };
        if let Step::Rebuild(size) | Step::Resize(size) = step {
            self.grow_claim(&id, *size, progress)?;
        }
        let mooring = self.moor(&id, need.unwrap_or(Need::Look), Some(progress))?;
        let (theirs, engine) = (self.token_in(&mooring, token, progress)?, &mooring.engine);
        let mut supplies = supplies.clone();
        let reserved = std::mem::take(&mut supplies.names);
        if matches!(step, Step::Rename { .. } | Step::Fork { .. }) {
            for name in &reserved {
                self.bind_name(name, self.use_berth(&id, progress)?)?;
                supplies.names.push(self.token_in(&mooring, name, progress)?);
            }
        }
        match step {
            Step::Create(_) | Step::Rebuild(_) => self.stock(&mooring, &mut supplies, progress)?,
            Step::Conclude { image, .. } => self.tell_of(&mooring, image, progress)?,
            _ => supplies.source = None,
        }
        let is_its_owner = |claim: &Claim| matches!(claim, Claim::Owner(name) if *name == token.name);
        let owner =
            locked(&self.held).iter().find(|(_, held)| is_its_owner(&held.claim)).map(|(owner, _)| owner.clone());
        owner
            .filter(|_| matches!(step, Step::Create(_)))
            .map(|it| self.token_in(&mooring, &it, progress))
            .transpose()?;

        let mut taken = engine.take(&theirs, step, &supplies, progress)?;
        match step {
            Step::Create(_) => self.end_pool_in(&mooring, progress)?,
            Step::Rebuild(_) => {
                let unused = engine.images(&None)?.into_iter().filter(|image| image.used_by.is_empty());
                engine.delete(&Garbage::Images(unused.map(|image| image.key).collect()), progress)?;
            }
            Step::Rename { name, .. } if taken.vm.as_ref().is_some_and(|(now, _)| now == name) => {
                // The token follows the VM, also into another pod.
                locked(&self.held).get_mut(token).into_iter().for_each(|held| held.claim = Claim::Name(name.clone()));
                Berth::change(&self.store, &id, |berth| berth.names.retain(|own| *own != token.name || own == name))?;
            }
            Step::Fork { .. } => {
                for fork in &reserved {
                    if let Err(error) = self.move_out(&mooring, fork, progress) {
                        let theirs = self.token_in(&mooring, fork, progress)?;
                        let _ =
                            cancel::shielded(|| engine.take(&theirs, &Step::Destroy, &Supplies::default(), progress));
                        taken.failure.get_or_insert(error);
                    }
                }
            }
            Step::ForkItem { .. } if Berth::read(&self.store, &id)?.is_shared() => {
                // The item is gone, so it stays here if it cannot move.
                match self.move_out(&mooring, token, progress) {
                    Ok(moved) => taken.vm = moved.vm,
                    Err(error) => taken.effects.warnings.push(format!("{} shares a pod: {error}", token.name)),
                }
            }
            _ => {}
        }
        Ok(taken)
    }

    /// The id of the berth of the token's VM.
    pub(super) fn bound(&self, token: &Token, progress: &dyn Progress) -> Result<String> {
        if let Some(used) = locked(&self.held).get(token).and_then(|held| held.berth.as_ref()) {
            return Ok(used.id.clone());
        }
        let id = self.berth_of(&token.name)?;
        self.bind(token, self.use_berth(&id, progress)?).map(|()| id)
    }

    pub(super) fn bind_name(&self, token: &Token, used: Arc<Use>) -> Result<String> {
        let id = used.id.clone();
        self.bind(token, used).and_then(|()| Berth::assign(&self.store, &id, &token.name)).map(|()| id)
    }

    fn bind_new(&self, token: &Token, size: Size, supplies: &Supplies, progress: &dyn Progress) -> Result<String> {
        let is_kept = supplies.outset.as_ref().is_none_or(|outset| !outset.for_one_command || outset.for_a_lease);
        if supplies.outset.as_ref().is_some_and(|outset| outset.pool.is_some()) {
            // A spare has a claim, which a `run` that was killed has left behind.
            self.tidy_berths(progress)?;
        }
        let Some(spare) = self.take_spare(supplies)? else {
            return self.bind_name(token, self.add_berth(Berth::new(is_kept.then(|| claim_for(size))))?);
        };
        let id = self.bind_name(token, spare)?;
        if is_kept { Ok(id) } else { self.cluster.set_deadline(&id).map(|()| id) }
    }

    /// Of the item with this id, or else of the newest of the VM with this name.
    pub(super) fn berth_with_item(&self, wanted: &str) -> Result<String> {
        let berths = Berth::all(&self.store)?;
        let items = berths.iter().flat_map(|berth| berth.trash.iter().map(move |item| (item, berth)));
        let found = items.filter(|(item, _)| [&item.id, &item.name].contains(&&wanted.to_owned()));
        let found = found.max_by_key(|(item, _)| (item.id == wanted, item.removed));
        found.map(|(_, berth)| berth.id.clone()).ok_or_else(|| Error::not_found(format!("the trash holds no {wanted}")))
    }

    fn grow_claim(&self, id: &str, size: Size, progress: &dyn Progress) -> Result<()> {
        let wanted = claim_for(size);
        let Some(present) = Berth::read(&self.store, id)?.claim.filter(|present| *present < wanted) else {
            return Ok(());
        };
        if let Err(error) = self.cluster.grow_claim(id, wanted) {
            let why = error.detail.unwrap_or(error.message);
            progress.warn(&format!("its claim stays at {present}, and the VM pauses if that is full: {why}"));
            return cancel::check();
        }
        Berth::change(&self.store, id, |berth| berth.claim = Some(wanted))
    }

    /// An engine builds and concludes only with an image that its session has planned with.
    pub(super) fn tell_of(&self, mooring: &Mooring, image: &str, progress: &dyn Progress) -> Result<()> {
        if !locked(&mooring.knows).contains(image) {
            let wish = locked(&self.wishes).get(image).cloned();
            let wish = wish.ok_or_else(|| Error::failed(format!("no plan has the image {image}")))?;
            self.outlook_in(mooring, &Wish { vm: None, ..wish }, progress)?;
        }
        Ok(())
    }

    pub(super) fn outlook_in(&self, mooring: &Mooring, wish: &Wish, progress: &dyn Progress) -> Result<Outlook> {
        let outlook = mooring.engine.furnish().and_then(|()| mooring.engine.outlook(wish, progress))?;
        locked(&mooring.knows).insert(outlook.image.key.clone());
        locked(&self.wishes).insert(outlook.image.key.clone(), wish.clone());
        Ok(outlook)
    }

    /// Copies the depot's image of these supplies into the berth, and puts the copy in its place.
    pub(super) fn stock(&self, mooring: &Mooring, supplies: &mut Supplies, progress: &dyn Progress) -> Result<()> {
        let source = supplies.source()?;
        let (depot, image, order) = (self.depot(Some(progress))?, &source.system.image.key, source.order());
        [mooring, &depot].into_iter().try_for_each(|mooring| self.tell_of(mooring, image, progress))?;
        mooring.engine.fetch(&depot.engine.offer(&source.goods())?, &Some(order.size), progress)?;
        let own = mooring.engine.prepare(image, &order, progress)?;
        if !own.has_the_memory_of(source) {
            // Its node has another processor. The next VM on such a node resumes.
            depot.engine.fetch(&mooring.engine.offer(&own.goods())?, &None, progress)?;
        }
        supplies.source = Some(own);
        Ok(())
    }

    /// Only the depot has the room to finish it, and other VMs look there.
    pub(super) fn hand_in_setup(&self, mooring: &Mooring, progress: &dyn Progress) -> Result<()> {
        let offer = mooring.engine.offer(&Goods::NewSetups)?;
        let fetched = self.depot(Some(progress)).and_then(|depot| depot.engine.fetch(&offer, &None, progress));
        fetched.and(mooring.engine.delete(&Garbage::Images(offer.image_keys()), progress))
    }

    /// Gives a VM that was made beside another a berth of its own, and leaves it running there.
    fn move_out(&self, from: &Mooring, token: &Token, progress: &dyn Progress) -> Result<Taken> {
        let take = |mooring: &Mooring, step: Step, supplies: &Supplies| {
            let mut taken =
                mooring.engine.take(&self.token_in(mooring, token, progress)?, &step, supplies, progress)?;
            taken.failure.take().map_or(Ok(taken), Err)
        };
        let (_, record) = take(from, Step::Rest, &Supplies::default())?
            .vm
            .ok_or_else(|| Error::failed("the pod has answered with no VM"))?;
        let used = self.add_berth(Berth::new(Some(claim_for(record.size))))?;
        let arrive = || {
            let to = self.moor(&used.id, Need::Run(record.size), Some(progress))?;
            // The layers of its image need not pass through this machine.
            let goods = Goods::Build { id: record.system.build.clone(), size: record.size };
            to.engine.fetch(&from.engine.offer(&goods)?, &Some(record.size), progress)?;
            let (old, new) = (self.token_in(from, token, progress)?, self.token_in(&to, token, progress)?);
            let manifest = from.engine.manifest(&old, progress)?;
            engine::carry((&from.engine, &old), (&to.engine, &new), &manifest, progress)?;
            let like = Some(Record { lifecycle: Lifecycle::Creating, rests: false, ..record });
            take(&to, Step::Arrive, &Supplies { like, manifest: Some(manifest), ..Supplies::default() })?;
            take(&to, Step::TakeOver, &Supplies::default())
        };
        let taken = arrive().inspect_err(|_| drop(cancel::shielded(|| self.scrap(&used.id))))?;
        cancel::shielded(|| {
            take(from, Step::Destroy, &Supplies::default())?;
            self.bind_name(token, used).map(|_| taken)
        })
    }

    pub(super) fn delete_items(&self, ids: &[String], progress: &dyn Progress) -> Result<()> {
        for berth in Berth::all(&self.store)? {
            let own =
                &BTreeSet::from_iter(berth.trash.iter().map(|item| item.id.clone())) & &ids.iter().cloned().collect();
            if !own.is_empty() {
                let used = self.use_berth(&berth.id, progress)?;
                let mooring = self.moor(&berth.id, Need::Look, Some(progress))?;
                mooring.engine.delete(&Garbage::Items(own.into_iter().collect()), progress).and(self.let_go(used))?;
            }
        }
        Ok(())
    }
}
