//! Things that happen behind bothy's back. `long::kills` interrupts bothy itself.

use serde_json::json;

use crate::support::{
    Cmd, Project, Replaced, Running, Scenario, Signal, check_all, eventually, is_alive, items, on_lima, read,
    read_json, send, write,
};

#[test]
#[ignore = "needs VM tools"]
fn up_converges_after_a_fault() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-faulty", "");
    project.up();
    let work = project.plant_work();
    check_all!(
        &project,
        [
            a_killed_qemu_is_noticed,
            stale_pid_files_get_no_one_signalled,
            a_full_disk_is_named,
            a_full_data_disk_locks_no_one_out,
        ]
    );
    if Scenario::accelerator() == "tcg" {
        check_all!(&project, [an_emulator_that_dies_in_a_boot_gets_one_more_try]);
    }
    if on_lima() {
        an_instance_deleted_with_limactl_is_made_again(&project);
    }
    project.assert_whole(&work);
}

fn a_killed_qemu_is_noticed(project: &Project) {
    send(project.machinery().qemu(), Signal::KILL);
    eventually("`ls` to notice", || project.scenario.vm("t-faulty")["state"] == "stopped");
    project.bothy("exec -- true").exits(5);
    project.bothy("up").ok();
    project.assert_settled();
}

fn an_emulator_that_dies_in_a_boot_gets_one_more_try(project: &Project) {
    let machinery = project.machinery();
    // Or its memory would spare it the boot.
    project.guest("sudo touch /run/reboot-required");
    project.bothy("down").ok();
    let mut killed = None;
    let mut up_with_deaths = |count: usize| {
        let up = project.bothy("up").start();
        for _ in 0..count {
            let booting = machinery.await_boot_after(killed);
            send(booting, Signal::KILL);
            killed = Some(booting);
        }
        up.wait().says("has exited").says("booting it again")
    };
    up_with_deaths(2).exited(1).says("cannot start t-faulty");
    up_with_deaths(1).exited(0);
    assert_eq!(project.guest("nproc"), "2");
    project.assert_settled();
}

fn stale_pid_files_get_no_one_signalled(project: &Project) {
    let machinery = project.machinery();
    machinery.cut_power();
    // After a reboot, the ids in those files belong to other programs.
    let bystander = Cmd::new("sleep").arg("3600").start();
    for file in machinery.pid_files() {
        write(file, format!("{}\n", bystander.id()));
    }
    assert_eq!(project.scenario.vm("t-faulty")["state"], "stopped");
    project.bothy("down").ok();
    project.bothy("up").ok();
    project.assert_settled();
    assert!(is_alive(bystander.id()));
}

/// Filling a real file system takes root. A limit on file size makes the same writes fail.
fn a_full_disk_is_named(project: &Project) {
    let scenario = project.scenario;
    let with_no_room = |folder: &Project, arguments| {
        let shell = scenario.command("sh").arg("-c").arg(r#"trap '' XFSZ; ulimit -f 0; exec "$0" "$@""#);
        shell.arg(Scenario::binary()).words(arguments).dir(&folder.dir).exits(1).says("too large");
    };
    let record = read(scenario.record("t-faulty"));
    project.describe("vars: {ROOM: none}");
    with_no_room(project, "up --yes");
    with_no_room(project, "rebuild t-faulty --yes");
    assert_eq!(read(scenario.record("t-faulty")), record);
    project.up();
    assert_eq!(project.guest("printenv ROOM"), "none");

    let newcomer = scenario.checkout("t-no-room", "");
    with_no_room(&newcomer, "up --yes");
    assert!(newcomer.plan().contains(&"vm:create".to_owned()));
}

fn a_full_data_disk_locks_no_one_out(project: &Project) {
    project.guest(
        "fallocate -l $(($(df --output=avail -B1 ~ | tail -n 1) - 4000000)) ~/filler
        ! cat /dev/zero >>~/filler",
    );
    project.describe("vars: {ROOM: still-none}");
    let outcome = project.bothy("up --yes").run();
    if !outcome.status.success() {
        outcome.exited(1).says("no space");
    }
    project.guest("rm ~/filler");
    project.up();
    assert_eq!(project.guest("printenv ROOM"), "still-none");
}

fn an_instance_deleted_with_limactl_is_made_again(project: &Project) {
    let instance = project.machinery().lima_instance.unwrap();
    let limactl = Cmd::new("limactl").env("LIMA_HOME", project.scenario.state().join("lima"));
    limactl.words("--tty=false delete --force").arg(instance).ok();
    assert_eq!(project.scenario.vm("t-faulty")["state"], "missing");
    project.up();
}

#[test]
#[ignore = "needs VM tools"]
fn an_unreadable_record_is_reported_kept_and_breaks_no_other_vm() {
    let scenario = Scenario::begin();
    let [victim, neighbour] = ["t-victim", "t-neighbour"].map(|name| scenario.checkout(name, ""));
    victim.up();
    neighbour.up();
    let work = victim.plant_work();
    let path = scenario.record("t-victim");
    let mut newer = read_json(&path);
    newer["format"] = json!(999);

    for (text, complaint) in [(newer.to_string(), "newer"), (read(&path)[..40].to_owned(), "vm.json")] {
        let files = scenario.state_files();
        let _unreadable = Replaced::new(path.clone(), &text);
        assert_eq!(scenario.vm("t-victim")["state"], "damaged");
        victim.bothy("up --yes").fails().says(complaint);
        scenario.bothy("gc --yes").run();
        neighbour.up();
        assert_eq!(neighbour.guest("cat README"), "first");
        assert_eq!(read(&path), text);
        assert!(files.is_subset(&scenario.state_files()), "files were deleted while a record was unreadable");
    }
    victim.assert_settled();
    victim.assert_whole(&work);
}

#[test]
#[ignore = "needs VM tools"]
fn eight_ups_in_one_checkout_make_one_vm() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-crowded", "setup: echo ran >>~/setups\nstart: exec sleep 7004");
    let ups: Vec<Running> = (0..8).map(|_| project.bothy("up --yes --json").start()).collect();
    let reports: Vec<_> = ups.into_iter().map(|up| up.wait().exited(0).json()).collect();
    assert_eq!(reports.iter().filter(|report| !items(&report["changes"]).is_empty()).count(), 1);
    assert_eq!(scenario.vms().len(), 1);
    project.await_guest("cat ~/setups; pgrep -cfx 'sleep 7004'", "ran\n1");
    project.assert_settled();
}
