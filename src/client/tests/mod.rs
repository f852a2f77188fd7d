//! The real client and engine on a fake backend and a fake guest, with a fault at every call in turn.
//!
//! The cases are seeded. `PROPTEST_CASES=500 cargo test --lib client::tests` searches further.

mod backend;
mod bench;
mod guest;
mod pool;
mod wire;
mod world;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use self::bench::Command::{self, *};
use self::bench::{Bench, Holders};
use self::world::{Blow, Fault};

const COMMANDS: [Command; 15] = [
    Up,
    Rebuild,
    Down,
    Suspend,
    Restart,
    Save,
    SaveLive,
    Restore,
    RemoveSnapshot,
    Fork,
    Open,
    Unlock,
    Remove,
    Undo,
    UndoBeside,
];

fn edits() -> Vec<Value> {
    let choices = [
        ("name", json!(["shop", "store"])),
        ("cpus", json!([1, 2])),
        ("apt", json!([["sl"], null])),
        ("vars", json!([{"A": "2"}, null])),
        ("ports", json!([[8081], null])),
        ("start", json!(["watch", null])),
        ("services", json!([{"web": "serve"}, {"web": "watch", "mail": "send"}, null])),
        ("path", json!([["bin"], null])),
        ("setup", json!(["make"])),
        ("repo", json!(["acme/shop", null])),
        ("secrets", json!([["NEVER_SET"], null])),
        ("workspace", json!(["mount", null])),
        ("network", json!([{"allow": ["a.example", "b.example"]}, {"allow": []}, {"locked": true}, null])),
    ];
    let each =
        |(key, values): (&str, Value)| Vec::from_iter(values.as_array().unwrap().iter().map(|it| json!({key: it})));
    choices.into_iter().flat_map(each).collect()
}

/// No command here deletes for good.
fn assert_nothing_is_lost(before: &Holders, now: &Holders) {
    for (holder, work) in before {
        assert!(now.values().any(|held| held == work), "the work of {holder} is lost: {before:?} became {now:?}");
    }
}

/// Runs the command undisturbed, and from the same moment with each fault that it can meet.
fn assert_survives_every_fault(bench: &Bench, command: Command) {
    let (moment, before) = (bench.moment(), bench.holders());
    let (outcome, points) = bench.run(command, None);
    outcome.unwrap();
    let after = bench.holders();
    let expected = match command {
        Restore => before.iter().rfind(|(holder, _)| holder.starts_with("project@")).map(|(_, work)| work),
        Remove | RemoveUnseen => None,
        Undo => after
            .get("project")
            .filter(|work| before.iter().any(|(holder, held)| held == *work && holder.starts_with("trash")))
            .or(before.get("project")),
        _ => before.get("project"),
    };
    assert_eq!(after.get("project"), expected);
    assert_eq!(after.get("twin"), before.get("project").filter(|_| command == Fork));
    for (point, blow) in (0..points.len()).flat_map(|point| [(point, Blow::Failure), (point, Blow::Crash)]) {
        let fault = Fault { point, blow };
        let _blame = Blame(format!("{command:?}, {fault:?} at {} of {points:?}", points[point]));
        bench.go_back_to(&moment);
        assert!(bench.run(command, Some(fault)).1.len() > point);
        bench.assert_converges();
        if matches!(blow, Blow::Crash) {
            bench.assert_any_removal_clears_up();
        }
        bench.assert_sweep_is_exact();
        let now = bench.holders();
        assert_nothing_is_lost(&before, &now);
        for vm in ["project", "twin"] {
            assert!([before.get(vm), after.get(vm)].contains(&now.get(vm)), "{vm}: {before:?} became {now:?}");
        }
    }
}

/// Names the case in which an assertion fails.
struct Blame(String);

impl Drop for Blame {
    #[expect(clippy::print_stderr, reason = "tells which fault it was")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in: {}", self.0);
        }
    }
}

/// After `history` and these edits. What makes disks is also tried on a backend that copies them.
fn at_every_call(history: &[Command], edits: Value, command: Command) {
    let makes_disks =
        history.is_empty() || edits["network"]["locked"] == true || matches!(command, Save | Restore | Fork);
    let makes_disks = makes_disks && !history.contains(&SaveLive);
    for has_layers in [true, false].into_iter().filter(|has_layers| *has_layers || makes_disks) {
        let mut bench = Bench::new(has_layers);
        if command != Up || edits["network"].is_null() {
            bench.edit(&json!({"network": {"allow": ["a.example"], "locked": command == Unlock}}));
        }
        for earlier in history {
            bench.run(*earlier, None).0.unwrap();
            bench.work();
        }
        bench.edit(&edits);
        assert_survives_every_fault(&bench, command);
    }
}

macro_rules! survives_every_fault {
    ($($name:ident: $history:expr, $edits:tt, $command:expr;)*) => {
        $(#[test] fn $name() { at_every_call(&$history, json!($edits), $command) })*
    };
}

survives_every_fault! {
    a_creation: [], {"setup": "make"}, Up;
    a_restriction_with_a_rename_and_a_resize: [Up], {"network": {"allow": []}, "name": "store", "cpus": 1}, Up;
    new_services: [Up], {"services": {"web": "serve"}, "path": ["bin"]}, Up;
    a_lock: [Up], {"network": {"allow": [], "locked": true}}, Up;
    a_resumption: [Up, Suspend], {"start": "watch"}, Up;
    a_rebuild_of_a_suspended_vm: [Up, Suspend], {}, Rebuild;
    a_stop: [Up], {}, Down;
    a_start_from_rest: [Up, Down], {}, Up;
    a_suspension: [Up], {}, Suspend;
    a_restart: [Up], {}, Restart;
    a_snapshot: [Up], {}, Save;
    a_restore: [Up, Save], {}, Restore;
    a_live_snapshot: [Up], {}, SaveLive;
    a_restore_of_programs: [Up, SaveLive], {}, Restore;
    the_undoing_of_a_restore: [Up, Save, Restore], {}, Undo;
    a_fork: [Up], {}, Fork;
    a_fork_of_a_vm_at_rest: [Up, Down], {}, Fork;
    an_opening: [Up], {"network": null}, Open;
    an_unlocking: [Up], {"network": {"allow": ["a.example"]}}, Unlock;
    a_removal: [Up, Save, Down], {}, Remove;
    a_forced_removal: [Up], {}, RemoveUnseen;
    a_new_pool: [Up], {}, SetPool(2);
    a_smaller_pool: [Up, SetPool(2)], {}, SetPool(1);
    a_refill_after_a_change: [Up, SetPool(1)], {"cpus": 1}, Refill;
    an_expiry: [Up], {}, Expire;
}

fn starts_of(bench: &Bench) -> Vec<Option<String>> {
    bench.fake.world().machines.values().map(|machine| machine.start.clone()).collect()
}

#[test]
fn a_restart_launches_start_only_while_the_file_has_the_approved_text() {
    let mut bench = Bench::new(true);
    bench.run(Up, None).0.unwrap();
    for (keys, works, start) in [
        (json!({"cpus": 1}), true, Some("serve".to_owned())),
        (json!({"start": "watch"}), true, None),
        (json!({"start": "serve", "no_such_key": 1}), false, None),
    ] {
        bench.edit(&keys);
        assert_eq!((bench.run(Restart, None).0.is_ok(), starts_of(&bench)), (works, vec![start]), "{keys}");
    }
    bench.run(Down, None).0.unwrap();
}

#[test]
fn a_vm_that_was_stopped_for_a_copy_runs_again_if_that_fails() {
    let bench = Bench::new(false);
    bench.run(Up, None).0.unwrap();
    let point = bench.run(Save, None).1.iter().position(|call| *call == "create_data").unwrap();
    let error = bench.run(Save, Some(Fault { point, blow: Blow::Failure })).0.unwrap_err();
    assert_eq!(error.message, "cannot save the disks of shop: a fault in create_data");
    assert_eq!(starts_of(&bench), [Some("serve".to_owned())]);
}

#[test]
fn a_vm_whose_time_is_up_stops_and_one_from_the_trash_has_its_folder_again() {
    let mut bench = Bench::new(true);
    bench.run(Up, None).0.unwrap();
    bench.work();
    let before = bench.holders();
    bench.run(Expire, None).0.unwrap();
    assert_eq!((starts_of(&bench), bench.fake.records()[0].expiry), (Vec::new(), None));
    bench.run(RemoveUnseen, None).0.unwrap();
    assert_eq!(bench.fake.records(), []);
    bench.run(Undo, None).0.unwrap();
    assert_eq!(bench.holders(), before);
}

fn turn() -> impl Strategy<Value = (Vec<Value>, Command, Option<Fault>)> {
    let fault = (0..24_usize, select(&[Blow::Failure, Blow::Crash, Blow::Interrupt][..]))
        .prop_map(|(point, blow)| Fault { point, blow });
    let command = prop_oneof![1 => Just(Up), 3 => select(&COMMANDS[..])];
    (prop::collection::vec(select(edits()), 0..3), command, prop::option::of(fault))
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    /// Here a fault may also hit the recovery from an earlier one.
    #[test]
    fn any_history_ends_with_all_work_and_no_stray_disk(has_layers: bool, turns in prop::collection::vec(turn(), 1..12)) {
        let mut bench = Bench::new(has_layers);
        bench.run(Up, None).0.unwrap();
        let mut pieces = std::collections::BTreeSet::<u32>::new();
        for (edits, command, fault) in turns {
            bench.work();
            pieces.extend(bench.fake.world().disks.values().flat_map(|disk| &disk.work));
            edits.iter().for_each(|edit| bench.edit(edit));
            // It may be refused, as a restore without a snapshot is.
            let (outcome, _) = bench.run(command, fault);
            prop_assert!(outcome.is_ok() || fault.is_some() || !matches!(command, Up | Rebuild), "{outcome:?}");
        }
        bench.assert_converges();
        bench.assert_sweep_is_exact();
        prop_assert_eq!(bench.holders().into_values().flatten().collect::<std::collections::BTreeSet<_>>(), pieces);
    }
}
