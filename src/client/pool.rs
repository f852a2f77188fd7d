//! Keeping a project's pool filled, and leasing its VMs.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::claim::{Grip, named};
use super::expiry::expire_if_due;
use super::operations::{Caller, Removal, remove};
use super::propose::{Access, Flags, Proposal, Request, Target, propose};
use super::throwaway::{Purpose, Throwaway};
use super::{remove_unseen, setup_cache};
use crate::engine::expiry::is_due;
use crate::engine::{Claim, Fate, Garbage, LeaseRow, Machines, Pool, PoolRow, Vm};
use crate::error::{Error, Result};
use crate::host::{programs, wait};
use crate::plan::{Lease, SetupChoice, Step, Ttl};
use crate::progress::Progress;
use crate::project::{self, Checkout};
use crate::store;

/// Each waiting VM holds memory, so more is surely a slip.
pub const MAX_POOL_SIZE: u32 = 64;
const SEAT_POLL: Duration = Duration::from_millis(200);

fn id_of(checkout: &Path) -> Result<String> {
    Ok(store::digest(&[json!(setup_cache::home_of(checkout)?).to_string().as_bytes()])[..16].to_owned())
}

pub fn pool_of(machines: &Machines, checkout: &Path) -> Result<Option<PoolRow>> {
    let rows = machines.engine().pools()?;
    // Finding the repository takes time, which most users need not spend.
    if rows.is_empty() { Ok(None) } else { id_of(checkout).map(|id| rows.into_iter().find(|row| row.pool.id == id)) }
}

/// Returns once it is full. Says whether its VMs have `setup` behind them.
pub fn set_pool(machines: &Machines, checkout: &Checkout, size: u32, progress: &dyn Progress) -> Result<bool> {
    let (id, backend) = (id_of(&checkout.root)?, machines.settings.backend);
    let surroundings = Pool::present_surroundings();
    let pool = Pool { id, checkout: checkout.root.clone(), backend, size, paused: false, surroundings };
    // That of a repository which was here before.
    for PoolRow { pool: old, .. } in machines.engine().pools()? {
        if old.checkout == pool.checkout && old.id != pool.id {
            machines.engine().set_pool(&Pool { size: 0, ..old }, progress)?;
        }
    }
    if size == 0 {
        return machines.engine().set_pool(&pool, progress).map(|()| true);
    }
    let proposal = propose_spare(machines, checkout, progress)?;
    if proposal.sharing.as_ref().is_some_and(|sharing| sharing.cached.is_none()) {
        // It leaves `setup` in the cache.
        drop(Throwaway::make(proposal, progress)?);
    }
    let proposal = propose_spare(machines, checkout, progress)?;
    let is_set_up = proposal.desired.project.setup.is_none() || proposal.desired.setup == SetupChoice::Cached;
    let supplies = proposal.supplies_for_spares(progress)?;
    machines.engine().set_pool(&pool, progress)?;
    machines.engine().fill_pool(&pool.id, &supplies, progress).map(|()| is_set_up)
}

/// Nobody watches this, so it builds no image and runs no `setup`.
pub fn refill(machines: &Machines, id: &str, progress: &dyn Progress) -> Result<()> {
    // One refill at work and one behind it see every change.
    let Some(next) = machines.store.try_lock(&format!("next-refill-{id}"))? else { return Ok(()) };
    let _turn = machines.store.lock(&format!("refill-{id}"), "another refill", &crate::progress::Silent)?;
    drop(next);
    let row = machines.engine().pools()?.into_iter().find(|row| row.pool.id == id && !row.is_full_for_others());
    let Some(PoolRow { pool, .. }) = row else { return Ok(()) };
    let fill = || {
        let checkout = project::find(&pool.checkout, false)?.filter(|found| found.root == pool.checkout);
        // A named host could name any folder, but not with its id.
        let checkout = checkout.filter(|found| id_of(&found.root).is_ok_and(|own| own == id));
        let checkout = checkout.ok_or_else(|| Error::not_found("the project is gone"))?;
        let proposal = propose_spare(machines, &checkout, progress)?;
        if !proposal.desired.layers_to_build.is_empty() {
            return Ok(());
        }
        machines.engine().fill_pool(id, &proposal.supplies_for_spares(progress)?, progress)
    };
    fill().or_else(|error: Error| {
        progress.warn(&format!("cannot fill the pool of {}: {error}", pool.checkout.display()));
        Ok(())
    })
}

/// Those whose checkout is gone. They stay set, since it may be on a drive that comes back.
pub fn empty_orphaned_pools(machines: &Machines, progress: &dyn Progress) -> Result<()> {
    let mut orphans = machines.engine().pools()?.into_iter().filter(|row| !row.pool.checkout.exists());
    orphans.try_for_each(|row| machines.engine().delete(&Garbage::Spares(Some(row.pool.id)), progress))
}

/// For a pool whose checkout may be gone.
pub fn remove_pool(machines: &Machines, checkout: &Path, progress: &dyn Progress) -> Result<()> {
    let path = std::path::absolute(checkout)?;
    let known = machines.engine().pools()?.into_iter().find(|row| row.pool.checkout == path);
    let row = known.map_or_else(|| pool_of(machines, &fs_err::canonicalize(checkout)?), |row| Ok(Some(row)))?;
    let row = row.ok_or_else(|| {
        Error::not_found(format!("{} has no pool", path.display())).hint("`bothy pool ls` lists them")
    })?;
    machines.engine().set_pool(&Pool { size: 0, ..row.pool }, progress)
}

fn propose_spare<'a>(machines: &'a Machines, checkout: &Checkout, progress: &dyn Progress) -> Result<Proposal<'a>> {
    let target = Target::Throwaway(checkout.clone(), Purpose::Command { grants: false });
    let request = Request { target, flags: Flags { awaits_cache: true, ..Flags::default() } };
    let proposal = propose(machines, request, Access::Change, progress)?;
    programs::require(&proposal.programs()).map(|()| proposal)
}

/// A VM with the checkout as it is now, which no other caller gets. It waits up to `patience` for a free seat, and
/// then has the checkout found again.
pub fn acquire(
    machines: &Machines,
    find_checkout: &dyn Fn() -> Result<Checkout>,
    (ttl, patience): (Duration, Duration),
    progress: &dyn Progress,
) -> Result<LeaseRow> {
    let (lease, seat) = await_seat(machines, &find_checkout()?.root, patience, progress)?;
    let lend = || {
        let flags = Flags { awaits_cache: true, ..Flags::default() };
        let request = Request { target: Target::Throwaway(find_checkout()?, Purpose::Lease), flags };
        let proposal = propose(machines, request, Access::Change, progress)?;
        programs::require(&proposal.programs())?;
        let throwaway = Throwaway::make(proposal, progress)?;
        let mut vm = throwaway.vm()?.locked(progress)?;
        vm.only(Step::Lend(lease.clone(), ttl), progress)?;
        vm.record.lease_row(&vm.name).ok_or_else(|| Error::failed("the lease was not noted"))
    };
    let lent = lend();
    // A refill makes no spare for a seat that is held.
    drop(seat);
    lent.inspect_err(|_| drop(machines.refill(&lease.pool)))
}

fn await_seat<'a>(
    machines: &'a Machines,
    checkout: &Path,
    patience: Duration,
    progress: &dyn Progress,
) -> Result<(Lease, Grip<'a>)> {
    let (began, mut has_told, mut expired) = (std::time::Instant::now(), false, BTreeSet::new());
    wait::until("a free VM", Duration::MAX, || {
        let PoolRow { pool, .. } = pool_of(machines, checkout)?.ok_or_else(|| {
            Error::not_found("this project has no pool").hint("`bothy pool set 3` keeps three VMs for it")
        })?;
        // A restart of the host has ended their watchers.
        for vm in machines.readable_vms()?.iter().filter(|vm| is_due(vm)) {
            let is_its_own = vm.record.lease.as_ref().is_some_and(|lease| lease.pool == pool.id);
            let is_idle = is_its_own && Grip::unless_busy(machines, &vm.name)?.is_some();
            if is_idle && expired.insert(vm.record.id) {
                expire_if_due(vm, &machines.notices());
            }
        }
        for seat in 0..pool.size {
            if let Some(grip) = Grip::if_free(machines, Claim::Seat(pool.id.clone(), seat))? {
                return Ok(Some((Lease { id: store::new_id(), pool: pool.id, seat }, grip)));
            }
        }
        if began.elapsed() >= patience {
            return Err(Error::in_the_way(format!("every VM of the pool is leased; it has {}", pool.size))
                .hint("`bothy leases` lists them, and `bothy acquire --wait` waits for one"));
        }
        if !std::mem::replace(&mut has_told, true) {
            progress.step("Waiting for a lease to end");
        }
        wait::pause(SEAT_POLL).map(|()| None)
    })
}

pub fn leased<'a>(machines: &'a Machines, lease: &str) -> Result<Vm<'a>> {
    let row = machines.engine().leases()?.into_iter().find(|row| row.lease == lease);
    row.map(|row| named(machines, &row.vm)).transpose()?.flatten().ok_or_else(|| has_ended(lease))
}

fn has_ended(lease: &str) -> Error {
    Error::not_found(format!("there is no lease {lease}; it may have ended")).hint("`bothy leases` lists them")
}

/// It then ends `ttl` from now.
pub fn renew(vm: Vm, ttl: Duration, progress: &dyn Progress) -> Result<LeaseRow> {
    let lease = vm.record.lease.as_ref().map(|lease| lease.id.clone()).unwrap_or_default();
    let mut vm = vm.locked(progress)?;
    vm.record.lease.as_ref().ok_or_else(|| has_ended(&lease))?;
    vm.only(Step::SetTtl(Ttl::After(ttl)), progress)?;
    vm.record.lease_row(&vm.name).ok_or_else(|| has_ended(&lease))
}

/// Returns the VM's id in the trash. Where it cannot be kept there, it goes only if its work is saved.
pub fn release(vm: Vm, purge: bool, progress: &dyn Progress) -> Result<Option<String>> {
    /// It may have ended during the wait for the VM's lock.
    struct WhileLeased<'a>(&'a Machines, String);

    impl Removal for WhileLeased<'_> {
        type Halt = Error;

        fn ask(&self, _: &Vm, _: &Fate) -> Result<bool> {
            leased(self.0, &self.1).map(|_| false)
        }
    }

    let removal = WhileLeased(vm.machines, vm.record.lease.as_ref().map(|it| it.id.clone()).unwrap_or_default());
    if purge || vm.fate(crate::engine::Dropped::Vm)? == Fate::Trash {
        return remove_unseen(vm.machines, &vm.name, purge, progress, |fate| removal.ask(&vm, fate).map(drop));
    }
    remove(vm, false, Caller::User, progress, &removal).map_err(|error| Error {
        hints: vec!["the trash has no room for it; `bothy release --purge` deletes it with that work".to_owned()],
        ..error
    })
}
