//! bothy is killed or interrupted at each step of each operation, and the next command has to cope.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::support::{
    Cmd, Machinery, SHORT_DEADLINE, Scenario, Signal, eventually, eventually_within, on_lima, string,
};

/// Lands at different depths of a step from one step to the next, and the same in every run.
const DELAYS_MS: [u64; 5] = [150, 900, 40, 400, 2000];

#[derive(Debug)]
struct Blow {
    step: usize,
    delay: Duration,
    signal: Signal,
}

/// Runs one round undisturbed to count its steps, then one per blow. A round passes its command to the function that
/// it is given, and then checks the recovery.
fn at_every_step(mut round: impl FnMut(&mut dyn FnMut(Cmd))) {
    let mut steps = 0;
    round(&mut |command| steps = command.ok().steps().len());
    let mut landed = 0;
    for blow in blows(steps) {
        round(&mut |command| landed += usize::from(strike(command, &blow)));
    }
    assert!(landed > 0, "no signal arrived during the {steps} steps");
}

fn blows(steps: usize) -> Vec<Blow> {
    if on_lima() {
        return vec![Blow { step: steps.div_ceil(2), delay: Duration::from_millis(40), signal: Signal::KILL }];
    }
    let mut delays = DELAYS_MS.into_iter().map(Duration::from_millis).cycle();
    let mut blow = |step, signal| Blow { step, delay: delays.next().unwrap(), signal };
    // Every step is killed. Ctrl-C goes through the same cleaning up as a failure does, so every other step will do.
    let kills = Vec::from_iter((1..=steps).map(|step| blow(step, Signal::KILL)));
    kills.into_iter().chain((1..=steps).step_by(2).map(|step| blow(step, Signal::INT))).collect()
}

/// Whether the signal came before the command was done.
#[expect(clippy::print_stderr, reason = "tells which round failed")]
fn strike(command: Cmd, blow: &Blow) -> bool {
    eprintln!("--- {blow:?}");
    let mut running = command.start();
    running.await_step(blow.step);
    std::thread::sleep(blow.delay);
    running.signal(blow.signal);
    let status = running.wait().status;
    let expected = if blow.signal == Signal::INT { Some(130) } else { None };
    assert!(status.success() || status.code() == expected, "{status} after {blow:?}");
    !status.success()
}

/// Removes the VM, and demands that nothing outlives it which `gc` cannot find.
fn assert_all_can_be_cleared(scenario: &Scenario, vm: &str, files: &BTreeSet<PathBuf>) {
    let machinery = Machinery::of(scenario, vm);
    scenario.bothy("rm --yes --force").arg(vm).ok();
    scenario.bothy("trash empty").ok();
    scenario.bothy("gc --yes").ok();
    machinery.assert_gone();
    scenario.assert_no_process_uses_the_home();
    scenario.assert_state_files(files);
}

fn tidy_scenario(images: &[&str]) -> Scenario {
    let scenario = Scenario::begin().on_a_copy_of_the_cache(images);
    scenario.bothy("gc --yes").ok();
    scenario
}

#[test]
#[ignore = "needs VM tools"]
fn during_create() {
    let scenario = tidy_scenario(&[""]);
    let files = scenario.state_files();
    let project = scenario.checkout("t-create", "setup: touch ~/set-up\nstart: exec sleep 7005");
    at_every_step(|disturb| {
        disturb(project.bothy("up --yes"));
        // A `setup` that has failed is reported rather than repeated.
        if project.up().stderr.contains("--setup") {
            project.bothy("up --yes --setup").ok();
        }
        assert_eq!(project.guest("test -e ~/set-up; git fsck; git status --porcelain; cat README"), "first");
        project.await_guest("pgrep -cfx 'sleep 7005'", "1");
        assert_eq!(scenario.vms().len(), 1);
        assert_all_can_be_cleared(&scenario, "t-create", &files);
    });
}

#[test]
#[ignore = "needs VM tools"]
fn during_a_build() {
    let scenario = tidy_scenario(&[""]);
    let install = "#!/bin/bash\necho once >>/etc/brief\n";
    scenario.own_pack("brief", &[("pack.yaml", "description: quick to build"), ("install.sh", install)]);
    let project = scenario.checkout("t-build", "packs: [brief]");
    let pool =
        || scenario.state_files().into_iter().filter(|file| file.starts_with("pool") || file.starts_with("lima"));
    let disks: Vec<_> = pool().collect();
    at_every_step(|disturb| {
        disturb(project.bothy("images build"));
        project.up();
        assert_eq!(project.guest("cat /etc/brief"), "once");
        let [brief] = &scenario.images("brief")[..] else { panic!("it is not there exactly once") };

        scenario.bothy("rm t-build --yes --force --purge").ok();
        scenario.bothy("images rm").arg(string(&brief["key"])).ok();
        scenario.bothy("gc --yes").ok();
        scenario.assert_no_process_uses_the_home();
        assert_eq!(pool().collect::<Vec<_>>(), disks);
    });
}

#[test]
#[ignore = "needs VM tools"]
fn during_a_rebuild() {
    let has_ledger = "test -e /etc/ledger-edition && echo yes || echo no";
    while_switching(&["", "packs: [ledger]"], has_ledger, [("packs: [ledger]", "yes"), ("", "no")]);
}

#[test]
#[ignore = "needs VM tools"]
fn during_a_resize() {
    while_switching(&[""], "nproc", [("cpus: 1", "1"), ("cpus: 2", "2")]);
}

/// Goes back and forth between two project files, which the guest tells apart by its answer to `question`.
fn while_switching(images: &[&str], question: &str, files_and_answers: [(&str, &str); 2]) {
    let scenario = tidy_scenario(images);
    let files = scenario.state_files();
    let project = scenario.checkout("t-switch", "");
    project.up();
    let work = project.plant_work();
    let mut turns = files_and_answers.into_iter().cycle();
    at_every_step(|disturb| {
        let (file, answer) = turns.next().unwrap();
        project.describe(file);
        disturb(project.bothy("up --yes"));
        project.up();
        assert_eq!(project.guest(question), answer);
        project.assert_whole(&work);
    });
    assert_all_can_be_cleared(&scenario, "t-switch", &files);
}

#[test]
#[ignore = "needs VM tools"]
fn during_a_snapshot() {
    let scenario = tidy_scenario(&[""]);
    let files = scenario.state_files();
    let project = scenario.checkout("t-saved", "");
    project.up();
    let work = project.plant_work();
    project.guest("echo saved >~/note; echo saved | sudo tee /etc/note; sync");
    // On qemu a snapshot is one short step, so the signals are spread over its length.
    for delay in if on_lima() { vec![12_000] } else { Vec::from_iter((0..600).step_by(40)) } {
        let blow = Blow { step: 1, delay: Duration::from_millis(delay), signal: Signal::KILL };
        strike(project.bothy("snapshot save --yes"), &blow);
        if !on_lima() {
            // `exec` repairs nothing, so a guest that was left frozen has to thaw by itself.
            project.guest("touch ~/thawed");
        }
        project.up();
        project.assert_whole(&work);
        assert_eq!(project.guest("cat ~/note /etc/note"), "saved\nsaved");
    }
    assert_all_can_be_cleared(&scenario, "t-saved", &files);
}

#[test]
#[ignore = "needs VM tools"]
fn during_a_restore_and_a_fork() {
    let scenario = tidy_scenario(&[""]);
    let files = scenario.state_files();
    let project = scenario.checkout("t-saved", "");
    project.up();
    let work = project.plant_work();
    let note = |text: &str| project.guest(&format!("echo {text} >~/note; echo {text} | sudo tee /etc/note; sync"));
    let notes_after_up = || {
        project.up();
        project.assert_whole(&work);
        project.guest("cat ~/note /etc/note")
    };
    note("saved");
    let tag = project.bothy("snapshot save --yes").ok().text();
    at_every_step(|disturb| {
        note("later");
        disturb(project.bothy(&format!("snapshot restore {tag} --vm t-saved --yes")));
        if notes_after_up() != "later\nlater" {
            assert_eq!(notes_after_up(), "saved\nsaved");
            project.bothy("trash restore t-saved").ok();
            assert_eq!(notes_after_up(), "later\nlater", "the restore cannot be undone");
        }
    });
    at_every_step(|disturb| {
        disturb(project.bothy("fork t-saved t-fork --yes"));
        notes_after_up();
        scenario.bothy("rm t-fork --yes --force").run();
    });
    assert_all_can_be_cleared(&scenario, "t-saved", &files);
}

#[test]
#[ignore = "needs VM tools"]
fn ctrl_c_early_in_a_fork_leaves_no_program_held() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-held", "");
    project.up();
    for delay in (0..200).step_by(if on_lima() { 200 } else { 5 }).map(Duration::from_millis) {
        strike(project.bothy("fork t-held t-fork --yes"), &Blow { step: 1, delay, signal: Signal::INT });
        if on_lima() {
            project.up();
        }
        assert_eq!(project.guest("sleep 0.3; cat /sys/fs/cgroup/*/cgroup.freeze | sort -u"), "0");
        scenario.bothy("rm t-fork --yes --force --purge").run();
    }
}

#[test]
#[ignore = "needs VM tools"]
fn ctrl_c_while_programs_end_leaves_the_next_command_alone() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-spared", "");
    project.up();
    project.bothy("exec --bg -- sh -c").arg("trap '' TERM; sleep 999").ok();
    let blow = Blow { step: 1, delay: Duration::from_secs(3), signal: Signal::INT };
    assert!(strike(project.bothy("rm t-spared --yes --force"), &blow));
    assert_eq!(project.guest("sleep 25; echo written >~/later; cat ~/later"), "written");
    assert!(project.clock_is_right());
}

#[test]
#[ignore = "needs VM tools"]
fn while_setup_is_kept_and_during_a_live_fork() {
    let scenario = tidy_scenario(&[""]).with_the_setup_cache();
    let files = scenario.state_files();
    let project = scenario.checkout("t-kept", "setup: cat README >~/installed\nstart: exec sleep 7005");
    for delay in [0, 300, 1500].map(Duration::from_millis) {
        let mut up = project.bothy("up --yes --setup").start();
        eventually("setup to be kept", || up.stderr().contains("Keeping setup"));
        std::thread::sleep(delay);
        up.signal(Signal::KILL);
        up.wait();
        project.up();
        assert_eq!(project.bothy("run -- cat /home/dev/installed").ok().text(), "first");
        scenario.bothy("rm t-kept --yes --force --purge").ok();
    }
    project.up();
    let process = || project.guest("pgrep -fx 'sleep 7005'");
    let before = process();
    for (step, delay) in if on_lima() { vec![] } else { vec![(1, 40), (1, 300), (1, 700), (2, 40), (2, 900)] } {
        let blow = Blow { step, delay: Duration::from_millis(delay), signal: Signal::KILL };
        strike(project.bothy("fork t-kept t-fork --live --yes"), &blow);
        assert_eq!(process(), before);
        scenario.bothy("rm t-fork --yes --force --purge").run();
    }
    scenario.bothy("rm t-kept --yes --force --purge").ok();
    let has_an_entry = |file: &PathBuf| file.starts_with("builds") && !files.contains(file);
    // Each is first finished, in two boots.
    eventually_within(SHORT_DEADLINE, "the entries to go", || {
        std::thread::sleep(Duration::from_secs(2));
        scenario.bothy("gc --yes").env("BOTHY_SETUP_CACHE", "1MiB").ok();
        !scenario.state_files().iter().any(|file| has_an_entry(file) && file.ends_with("build.json"))
    });
    scenario.assert_state_files(&files);
    scenario.assert_no_process_uses_the_home();
}

#[test]
#[ignore = "needs VM tools"]
fn during_rm() {
    let scenario = tidy_scenario(&[""]);
    let files = scenario.state_files();
    let project = scenario.checkout("t-remove", "");
    project.up();
    let work = project.plant_work();
    at_every_step(|disturb| {
        disturb(project.bothy("rm t-remove --yes"));
        if scenario.vms().is_empty() {
            scenario.bothy("trash restore t-remove").ok();
        }
        project.up();
        project.assert_whole(&work);
        assert_eq!(project.guest("cat README"), "first");
        assert_eq!(scenario.vms().len(), 1);
    });
    // A stopped VM is started to be looked into, with no network.
    project.guest("echo unsaved >work; sync");
    project.bothy("down").ok();
    let (step, delay) = if on_lima() { (1, Duration::from_secs(5)) } else { (2, Duration::ZERO) };
    strike(project.bothy("rm t-remove --yes"), &Blow { step, delay, signal: Signal::KILL });
    project.up();
    assert_eq!(project.guest("cat work; cd /tmp; apt-get download -qq hostname"), "unsaved");
    assert_all_can_be_cleared(&scenario, "t-remove", &files);
}
