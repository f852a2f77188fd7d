//! A pool on a cluster. Each spare has a berth, in which it is a pool of one.

use std::sync::Arc;

use super::berth::{Berth, Spare, claim_for};
use super::fleet::{Fleet, Mooring, Need, Use};
use crate::engine::{Engine, Pool, PoolRow, Supplies};
use crate::error::Result;
use crate::host::cancel;
use crate::progress::Progress;

impl Fleet {
    fn spares(&self, pool: Option<&str>) -> Result<Vec<Berth>> {
        let mut berths = Berth::all(&self.store)?;
        berths.retain(|berth| berth.spare.as_ref().is_some_and(|spare| pool.is_none_or(|pool| spare.pool == pool)));
        Ok(berths)
    }

    fn waiting(&self, pool: &str) -> Result<Vec<Berth>> {
        let mut spares = self.spares(Some(pool))?;
        let running = (!spares.is_empty()).then(|| self.cluster.running()).transpose()?.unwrap_or_default();
        spares.retain(|spare| running.contains(&spare.id));
        Ok(spares)
    }

    pub(super) fn pool_rows(&self) -> Result<Vec<PoolRow>> {
        self.desk
            .pools()?
            .into_iter()
            .map(|row| Ok(PoolRow { waiting: self.waiting(&row.pool.id)?.len(), ..row }))
            .collect()
    }

    /// Its berth is then the caller's.
    fn claim_spare(&self, id: &str) -> Result<Option<Arc<Use>>> {
        let Some(used) = self.use_unless_busy(id)? else { return Ok(None) };
        let take = |berth: &mut Berth| {
            berth.is_settled &= berth.spare.is_none();
            berth.spare.take().is_some()
        };
        Ok(Berth::change(&self.store, id, take).is_ok_and(|was_one| was_one).then_some(used))
    }

    pub(super) fn take_spare(&self, supplies: &Supplies) -> Result<Option<Arc<Use>>> {
        let Some(pool) = supplies.outset.as_ref().and_then(|outset| outset.pool.clone()) else { return Ok(None) };
        let (waiting, wanted) = (self.waiting(&pool)?, Some(Spare { pool, mould: supplies.mould()? }));
        waiting.iter().filter(|it| it.spare == wanted).find_map(|it| self.claim_spare(&it.id).transpose()).transpose()
    }

    /// For a berth that has got its VM.
    pub(super) fn end_pool_in(&self, mooring: &Mooring, progress: &dyn Progress) -> Result<()> {
        let mut pools = mooring.engine.pools()?.into_iter();
        pools.try_for_each(|row| mooring.engine.set_pool(&Pool { size: 0, ..row.pool }, progress))
    }

    /// All but those to `keep`.
    fn drop_spares(&self, pool: Option<&str>, keep: &[Berth]) -> Result<()> {
        for spare in self.spares(pool)?.iter().filter(|spare| keep.iter().all(|kept| kept.id != spare.id)) {
            self.claim_spare(&spare.id)?.iter().try_for_each(|used| self.scrap(&used.id))?;
        }
        Ok(())
    }

    /// Of the pool with this id, or of all. It waits for no filling, since that may queue for the room which the user is
    /// about to free. One that loses its pod clears up by itself.
    pub(super) fn empty_pools(&self, pool: Option<&str>) -> Result<()> {
        let is_on_its_way = |it: &Berth| it.is_meant_for.as_deref().is_some_and(|own| pool.is_none_or(|it| it == own));
        let mut unfinished = Berth::all(&self.store)?.into_iter().filter(is_on_its_way);
        unfinished.try_for_each(|berth| self.cluster.delete(&berth.id, "pod", false))?;
        self.drop_spares(pool, &[])
    }

    pub(super) fn fill(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        let _only_keeper = self.store.lock(&format!("spares-{id}"), "the pool to be filled", progress)?;
        let filled = self.add_spares(id, supplies, progress);
        if self.desk.free_seats(id)?.is_some() { filled } else { self.drop_spares(Some(id), &[]) }
    }

    fn add_spares(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        let spare = Spare { pool: id.to_owned(), mould: supplies.mould()? };
        let size = supplies.source()?.order().size;
        while let Some(seats) = self.desk.free_seats(id)? {
            let mut kept = self.waiting(id)?;
            kept.retain(|berth| berth.spare.as_ref() == Some(&spare));
            kept.truncate(seats.unleased);
            self.drop_spares(Some(id), &kept)?;
            if kept.len() + seats.claimed >= seats.unleased {
                break;
            }
            let used =
                self.add_berth(Berth { is_meant_for: Some(id.to_owned()), ..Berth::new(Some(claim_for(size))) })?;
            let make = || {
                let (mooring, mut supplies) = (self.moor(&used.id, Need::Run(size), Some(progress))?, supplies.clone());
                self.stock(&mooring, &mut supplies, progress)?;
                mooring.engine.set_pool(&Pool { size: 1, ..seats.pool }, progress)?;
                mooring.engine.fill_pool(id, &supplies, progress)?;
                Berth::change(&self.store, &used.id, |it| (it.spare, it.is_meant_for) = (Some(spare.clone()), None))
            };
            make().inspect_err(|_| drop(cancel::shielded(|| self.scrap(&used.id))))?;
            self.let_go(used)?;
        }
        Ok(())
    }
}
