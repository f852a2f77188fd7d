//! Which VMs come from a pool, and who gets its leases.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::bench::Bench;
use super::bench::Command::*;
use super::world::{Blow, Fault};
use crate::client;
use crate::engine::{Garbage, LeaseRow};
use crate::error::{Kind, Result};
use crate::plan::{Step, Ttl};
use crate::progress::Silent;

const HOUR: Duration = Duration::from_hours(1);

fn with_a_pool(size: u32) -> Bench {
    let bench = Bench::new(true);
    bench.run(SetPool(size), None).0.unwrap();
    bench
}

fn spares(bench: &Bench) -> BTreeSet<uuid::Uuid> {
    bench.fake.records().iter().filter(|record| record.spare.is_some()).map(|record| record.id).collect()
}

fn acquire(bench: &Bench, ttl: Duration) -> Result<LeaseRow> {
    client::acquire(&bench.machines, &|| Ok(bench.checkout()), (ttl, Duration::ZERO), &Silent)
}

#[test]
fn only_a_vm_that_would_start_alike_takes_a_spare() {
    for (edit, takes) in [
        (json!({"vars": {"A": "2"}, "name": "store"}), true),
        (json!({"cpus": 1}), false),
        (json!({"apt": ["sl"]}), false),
        (json!({"workspace": "mount"}), false),
        (json!({"network": {"allow": []}}), false),
        (json!({"network": {"locked": true}}), false),
    ] {
        let mut bench = with_a_pool(1);
        let before = spares(&bench);
        assert!(before.len() == 1 && bench.machines.engine().list().unwrap().is_empty());
        bench.edit(&edit);
        bench.run(Up, None).0.unwrap();
        assert_eq!(before.contains(&bench.machines.readable_vms().unwrap()[0].record.id), takes, "{edit}");
        bench.assert_converges();
        bench.assert_sweep_is_exact();
    }
}

#[test]
fn a_fault_while_a_spare_is_taken_leaves_one_vm_and_a_full_pool() {
    let bench = with_a_pool(1);
    let moment = bench.moment();
    let points = bench.run(Up, None).1;
    assert!(!points.contains(&"start"), "{points:?}");
    for (point, blow) in (0..points.len()).flat_map(|point| [(point, Blow::Failure), (point, Blow::Crash)]) {
        bench.go_back_to(&moment);
        drop(bench.run(Up, Some(Fault { point, blow })));
        bench.assert_converges();
        bench.assert_sweep_is_exact();
        assert_eq!(Vec::from_iter(bench.machines.readable_vms().unwrap().iter().map(|vm| &*vm.name)), ["shop"]);
    }
}

#[test]
fn twenty_callers_get_three_vms_and_none_is_handed_on() {
    let bench = with_a_pool(3);
    let (waiting, vm_of) = (spares(&bench), |row: &LeaseRow| client::leased(&bench.machines, &row.lease));
    let outcomes = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..20).map(|_| scope.spawn(|| acquire(&bench, HOUR))));
        Vec::from_iter(callers.into_iter().map(crate::host::joined))
    });
    let leases = Vec::from_iter(outcomes.iter().flatten());
    assert_eq!(outcomes.iter().filter(|it| it.as_ref().is_err_and(|it| it.kind == Kind::InTheWay)).count(), 17);
    assert_eq!(BTreeSet::from_iter(leases.iter().map(|row| vm_of(row).unwrap().record.id)), waiting);
    bench.run(Refill, None).0.unwrap();
    assert_eq!(spares(&bench).len(), 0);

    assert!(client::release(vm_of(leases[0]).unwrap(), false, &Silent).unwrap().is_some());
    assert!(vm_of(leases[0]).is_err());
    assert!(!waiting.contains(&vm_of(&acquire(&bench, HOUR).unwrap()).unwrap().record.id));
    client::renew(vm_of(leases[1]).unwrap(), Duration::ZERO, &Silent).unwrap();
    assert!(acquire(&bench, HOUR).is_ok() && vm_of(leases[1]).is_err() && acquire(&bench, HOUR).is_err());
}

#[test]
fn a_pool_that_has_shrunk_counts_the_leases_of_its_lost_seats() {
    let bench = with_a_pool(3);
    let leases = Vec::from_iter((0..3).map(|_| acquire(&bench, HOUR).unwrap()));
    let vm_of = |row: &LeaseRow| client::leased(&bench.machines, &row.lease).unwrap();
    let released = vm_of(&leases[0]);
    client::release(released, true, &Silent).unwrap();
    bench.run(SetPool(2), None).0.unwrap();
    assert_eq!(acquire(&bench, HOUR).unwrap_err().kind, Kind::InTheWay);
    client::release(vm_of(&leases[2]), true, &Silent).unwrap();
    acquire(&bench, HOUR).unwrap();
}

#[test]
fn a_release_spares_a_vm_whose_lease_has_ended_meanwhile() {
    let bench = with_a_pool(1);
    let vm = client::leased(&bench.machines, &acquire(&bench, HOUR).unwrap().lease).unwrap();
    vm.clone().locked(&Silent).unwrap().only(Step::SetTtl(Ttl::Off), &Silent).unwrap();
    assert_eq!(client::release(vm.clone(), true, &Silent).unwrap_err().kind, Kind::NotFound);
    bench.machines.named(&vm.name).unwrap();
}

#[test]
fn an_emptied_pool_stays_so_until_its_project_gets_a_vm() {
    let bench = with_a_pool(2);
    assert!(bench.machines.engine().images(&None).unwrap().iter().all(|image| !image.used_by.is_empty()));
    bench.machines.engine().delete(&Garbage::Spares(None), &Silent).unwrap();
    bench.run(Refill, None).0.unwrap();
    assert_eq!(spares(&bench).len(), 0);
    bench.assert_converges();
    assert_eq!(spares(&bench).len(), 2);
}

#[test]
fn a_new_checkout_at_the_same_path_replaces_the_pool() {
    let mut bench = with_a_pool(1);
    let (before, root) = (spares(&bench), bench.checkout().root);
    fs_err::rename(&root, root.with_file_name("old")).unwrap();
    fs_err::create_dir(&root).unwrap();
    bench.edit(&json!({}));
    bench.run(SetPool(1), None).0.unwrap();
    assert!(spares(&bench).len() == 1 && spares(&bench) != before);

    fs_err::remove_dir_all(&root).unwrap();
    crate::client::empty_orphaned_pools(&bench.machines, &Silent).unwrap();
    assert_eq!(spares(&bench).len(), 0);
}
