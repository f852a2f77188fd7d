//! Pools: VMs that are started ahead of need, and the seats that their leases take.
//!
//! A spare has no checkout in it, and no command but these can name it. It becomes an ordinary VM when it is taken.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::Spare;
use super::{
    Engine, Lifecycle, Locked, Machines, Record, Reserved, Supplies, Vm, connect, expiry, remove, secrets, system,
};
use crate::error::{Error, Result};
use crate::guest::program;
use crate::guest::wake::HostSettings;
use crate::helper::Environment;
use crate::host::{cancel, region};
use crate::plan::{Lease, Ttl};
use crate::progress::{Progress, Silent};
use crate::settings::BackendKind;
use crate::store::lock::{self, Lock};
use crate::store::{self, record};

/// The hidden command that brings a pool back to its size.
pub const REFILL_COMMAND: &str = "_refill";
/// How many new spares may be gone again before filling a pool is given up.
const MAX_LOSSES: usize = 2;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pool {
    /// Stands for the project, in any worktree of its repository.
    pub id: String,
    /// Its spares are made for this one.
    pub checkout: PathBuf,
    pub backend: BackendKind,
    /// Counts those that are leased too.
    pub size: u32,
    /// It has no spares until its project next gets a VM.
    pub paused: bool,
    /// Those of the command that set it.
    #[serde(default)]
    pub surroundings: String,
}

impl Pool {
    /// A digest of the upstream proxy, the locale and the time zone, in which one shell may differ from the next.
    pub fn present_surroundings() -> String {
        let network = Environment::of_this_process().for_the_network();
        store::digest(&[json!([network, region::locale(), region::time_zone()]).to_string().as_bytes()])
    }
}

impl PoolRow {
    /// Its spares serve other surroundings than this command's, which must not take them away from those.
    pub fn is_full_for_others(&self) -> bool {
        self.waiting + self.leased >= self.pool.size as usize && self.pool.surroundings != Pool::present_surroundings()
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct PoolRow {
    #[serde(flatten)]
    pub pool: Pool,
    pub waiting: usize,
    pub leased: usize,
}

pub struct Seats {
    pub pool: Pool,
    pub unleased: usize,
    /// By callers who are about to lease, and may have taken a spare already.
    pub claimed: usize,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct LeaseRow {
    pub lease: String,
    pub vm: String,
    pub expires: Timestamp,
}

impl Record {
    pub fn lease_row(&self, vm: &str) -> Option<LeaseRow> {
        Some(LeaseRow { lease: self.lease.as_ref()?.id.clone(), vm: vm.to_owned(), expires: self.expiry?.at? })
    }
}

impl Machines {
    fn pools_dir(&self) -> PathBuf {
        self.store.host_dir().join("pools")
    }

    pub(super) fn pool(&self, id: &str) -> Result<Option<Pool>> {
        record::read(&self.pools_dir().join(id))
    }

    pub(super) fn pool_rows(&self) -> Result<Vec<PoolRow>> {
        let row = |pool: Pool| {
            let waiting = self.spares_of(&pool.id)?.iter().filter(|spare| is_ready(spare)).count();
            Ok(PoolRow { waiting, leased: self.leased_from(&pool.id)?.len(), pool })
        };
        let ids = store::names_in(&self.pools_dir())?;
        ids.iter().filter_map(|id| self.pool(id).transpose()).map(|pool| row(pool?)).collect()
    }

    /// Needs no wait for a filling, which sees the change before its next spare.
    fn change_pool(&self, id: &str, change: impl FnOnce(Option<Pool>) -> Option<Pool>) -> Result<Option<Pool>> {
        let _only_writer = self.store.lock(&format!("pool-file-{id}"), "a change of the pool", &Silent)?;
        let (file, before) = (self.pools_dir().join(id), self.pool(id)?);
        let pool = change(before.clone());
        if pool != before {
            pool.as_ref().map_or_else(|| store::remove(&file), |pool| record::write(&file, pool))?;
        }
        Ok(pool)
    }

    /// One of no size is removed, with its spares. Its leases run on.
    pub(super) fn set_pool(&self, pool: &Pool, progress: &dyn Progress) -> Result<()> {
        self.change_pool(&pool.id, |_| Some(pool.clone()))?;
        if pool.size > 0 {
            return Ok(());
        }
        self.empty_pool(&pool.id, progress)?;
        self.change_pool(&pool.id, |now| now.filter(|now| now.size > 0)).map(drop)
    }

    /// One that fails keeps no other running.
    pub(super) fn pause_pools(&self, only: Option<&str>, progress: &dyn Progress) -> Result<()> {
        let pause = |id: &str| {
            self.change_pool(id, |pool| pool.map(|pool| Pool { paused: true, ..pool }))?;
            self.empty_pool(id, progress)
        };
        let ids = self.pool_rows()?.into_iter().map(|row| row.pool.id).filter(|id| only.is_none_or(|only| only == id));
        Vec::from_iter(ids.map(|id| pause(&id))).into_iter().collect()
    }

    fn empty_pool(&self, id: &str, progress: &dyn Progress) -> Result<()> {
        let _only_keeper = self.lock_pool(id, progress)?;
        drop_spares(self.spares_of(id)?, progress)
    }

    /// Leaves it with as many spares as it has free seats, each fit for a VM with these supplies.
    pub(super) fn fill_pool(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        let (_only_keeper, mould) = (self.lock_pool(id, progress)?, mould_of(supplies)?);
        let (mut made, mut losses) = (BTreeSet::new(), 0);
        while let Some(Seats { pool, unleased, claimed }) = self.free_seats(id)? {
            let fits = |spare: &Vm| is_ready(spare) && spare.record.spare.as_ref().is_some_and(|it| it.mould == mould);
            let (mut kept, stale): (Vec<_>, Vec<_>) = self.spares_of(id)?.into_iter().partition(fits);
            losses += stale.iter().filter(|spare| made.remove(&spare.name)).count();
            drop_spares(stale.into_iter().chain(kept.drain(unleased.min(kept.len())..)), progress)?;
            if kept.len() + claimed >= unleased {
                break;
            }
            if losses > MAX_LOSSES {
                return Err(Error::failed("its waiting VMs keep ending").hint("the host may lack memory for so many"));
            }
            cancel::check()?;
            let (name, spare) = (format!("spare-{}", store::new_id()), Spare { pool: pool.id, mould: mould.clone() });
            let lock = self.lock_name(&name, progress)?.into();
            let record = system::new_record(supplies)?;
            let record = Record { spare: Some(spare), folder: None, origin: None, expiry: None, ..record };
            made.insert(name.clone());
            system::make(self, (name, lock), record, supplies, progress)?;
        }
        Ok(())
    }

    /// `None` for a pool that is to have no spares.
    pub fn free_seats(&self, id: &str) -> Result<Option<Seats>> {
        let Some(pool) = self.pool(id)?.filter(|pool| !pool.paused) else { return Ok(None) };
        let is_claimed = |seat: &u32| lock::is_held(&self.store.locks_dir().join(seat_lock(id, *seat)));
        // In this order, since a seat is let go only once its lease is in a record.
        let claimed = (0..pool.size).filter(is_claimed).count();
        Ok(Some(Seats { unleased: (pool.size as usize).saturating_sub(self.leased_from(id)?.len()), claimed, pool }))
    }

    /// In the background. One that is paused stays so, unless it has just been `used`.
    pub(super) fn refill_pool(&self, id: &str, used: bool) -> Result<()> {
        let pool = self.change_pool(id, |pool| pool.map(|pool| Pool { paused: pool.paused && !used, ..pool }))?;
        // Its project is with the client.
        pool.filter(|_| !self.serves_a_client).map_or(Ok(()), |pool| self.start_refill(pool))
    }

    /// Has that done in the background, here, for a pool that has just been used.
    pub fn refill(&self, id: &str) -> Result<()> {
        self.engine().refill_pool(id)?;
        let rows = self.far().map(Engine::pools).transpose()?.unwrap_or_default();
        rows.into_iter().filter(|row| row.pool.id == id).try_for_each(|row| self.start_refill(row.pool))
    }

    fn start_refill(&self, pool: Pool) -> Result<()> {
        self.host.start_in_background(&self.store, &[REFILL_COMMAND, &pool.id, &pool.backend.to_string()])
    }

    /// `None` if it is leased, or about to be.
    pub(super) fn try_lock_seat(&self, pool: &str, seat: u32) -> Result<Option<Lock>> {
        // The lock first: its holder lets go only once the lease is in a record.
        let (lock, leased) = (self.store.try_lock(&seat_lock(pool, seat))?, self.leased_from(pool)?);
        let taken = BTreeSet::from_iter(leased.iter().flat_map(|vm| &vm.record.lease).map(|lease| lease.seat));
        // The leases of seats that the pool has lost take up as many of the free ones.
        let size = self.pool(pool)?.map_or(0, |pool| pool.size);
        let mut on_offer = (0..size).filter(|seat| !taken.contains(seat)).skip(taken.range(size..).count());
        Ok(lock.filter(|_| on_offer.any(|free| free == seat)))
    }

    pub(super) fn spares(&self) -> Result<Vec<Vm<'_>>> {
        let vms = self.all_records()?.into_iter().flat_map(|(name, record)| record.map(|record| (name, record)));
        Ok(vms
            .filter(|(_, record)| record.spare.is_some())
            .map(|(name, record)| Vm { machines: self, name, record })
            .collect())
    }

    pub(super) fn spares_of(&self, pool: &str) -> Result<Vec<Vm<'_>>> {
        let mut spares = self.spares()?;
        spares.retain(|vm| vm.record.spare.as_ref().is_some_and(|spare| spare.pool == pool));
        Ok(spares)
    }

    fn leased_from(&self, pool: &str) -> Result<Vec<Vm<'_>>> {
        let mut vms = self.readable_vms()?;
        vms.retain(|vm| vm.record.lease.as_ref().is_some_and(|lease| lease.pool == pool));
        Ok(vms)
    }

    fn lock_pool(&self, id: &str, progress: &dyn Progress) -> Result<Lock> {
        self.store.lock(&format!("pool-{id}"), "the pool to be filled", progress)
    }
}

fn drop_spares<'a>(spares: impl IntoIterator<Item = Vm<'a>>, progress: &dyn Progress) -> Result<()> {
    for spare in spares {
        hold(spare)?.iter().try_for_each(|spare| remove::destroy(spare, progress))?;
    }
    Ok(())
}

fn seat_lock(pool: &str, seat: u32) -> String {
    format!("seat-{pool}-{seat}")
}

fn is_ready(spare: &Vm) -> bool {
    spare.is_connected() && spare.is_running()
}

impl Supplies {
    /// A digest of all that a VM has from its first start, and cannot be given later.
    pub fn mould(&self) -> Result<String> {
        let (source, outset) = self.for_creation()?;
        let start = json!([source.origin(), self.limits, self.enforcement, outset.untrusted, outset.mount]);
        Ok(store::digest(&[start.to_string().as_bytes()]))
    }
}

/// With what it has of this host.
fn mould_of(supplies: &Supplies) -> Result<String> {
    let host = json!([program::build()?, HostSettings::read()?.digest, Pool::present_surroundings()]);
    Ok(store::digest(&[supplies.mould()?.as_bytes(), host.to_string().as_bytes()]))
}

/// `None` if another command has it, or has had it meanwhile.
fn hold(seen: Vm) -> Result<Option<Locked>> {
    let Some(lock) = seen.machines.try_lock_name(&seen.name)? else { return Ok(None) };
    let record = record::read::<Record>(&seen.machines.record_file(&seen.name))?.filter(|now| now.spare.is_some());
    Ok(record.map(|record| Locked::new(Vm { record, ..seen }, lock.into())))
}

/// Makes the VM of this record out of a spare, if one fits.
pub(super) fn take_spare<'a>(
    machines: &'a Machines,
    name: &Reserved,
    record: &Record,
    supplies: &Supplies,
    progress: &dyn Progress,
) -> Result<Option<Locked<'a>>> {
    let Some(pool) = &supplies.for_creation()?.1.pool else { return Ok(None) };
    let wanted = Some(Spare { pool: pool.clone(), mould: mould_of(supplies)? });
    for spare in machines.spares()?.into_iter().filter(|spare| spare.record.spare == wanted) {
        let Some(mut vm) = hold(spare)?.filter(|spare| is_ready(spare)) else { continue };
        progress.step(&format!("Taking {} from the pool", name.0));
        let Err(error) = turn_into(&mut vm, name.clone(), record.clone(), progress) else { return Ok(Some(vm)) };
        cancel::shielded(|| remove::destroy(&vm, progress))?;
        cancel::check()?;
        progress.warn(&format!("a VM from the pool is of no use: {error}"));
    }
    Ok(None)
}

/// Until the end it is half made, so that the next command clears it away if this is cut short.
fn turn_into(vm: &mut Locked, (name, lock): Reserved, new: Record, progress: &dyn Progress) -> Result<()> {
    let Record { id, system, data_disk, .. } = vm.record.clone();
    vm.update(|record| *record = Record { id, system, data_disk, ..new })?;
    super::step::move_to(vm, (name, lock))?;
    connect::reconnect(vm, progress)?;
    vm.update(|record| record.lifecycle = Lifecycle::Ready)?;
    secrets::take_waiting_secrets(vm)
}

/// For a VM that has served only the command that made it.
pub(super) fn lend(vm: &mut Locked, lease: &Lease, ttl: std::time::Duration) -> Result<()> {
    if vm.record.expiry.is_none() {
        return Err(Error::failed(format!("{} is no throwaway", vm.name)));
    }
    vm.update(|record| record.lease = Some(lease.clone()))?;
    expiry::set_ttl(vm, Ttl::After(ttl))
}
