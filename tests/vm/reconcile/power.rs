//! Restarts, suspension and the host's sleep.

use std::thread::sleep;
use std::time::Duration;

use crate::support::{Project, SHORT_DEADLINE, Scenario, Signal, check_all, eventually, on_lima};

/// Long enough for a clock that stood still to be plainly wrong.
const NAP: Duration = Duration::from_secs(12);

#[test]
#[ignore = "needs VM tools"]
fn a_new_size_takes_a_restart() {
    let scenario = Scenario::begin();
    let start = "start: echo old >>~/runs";
    let project = scenario.checkout("t-resize", start);
    project.up();
    project.await_guest("cat ~/runs", "old");
    let work = project.plant_work();
    project.guest("sudo touch /etc/installed-by-hand");
    let before = capacities(&project);

    let larger = "cpus: 1\nmemory: 1280MiB\ndisk: 10GiB";
    project.change(&format!("{start}\n{larger}"), &["cpus:restart", "disk:restart", "memory:restart"]);
    assert_eq!(project.guest("nproc"), "1");
    let after = capacities(&project);
    assert!(after.iter().zip(&before).all(|(after, before)| after > before), "{before:?} became {after:?}");
    project.await_guest("cat ~/runs", "old\nold");

    let boot = project.boot_id();
    project.describe(&format!("start: echo new >>~/runs\n{larger}"));
    project.bothy("restart").ok();
    assert_ne!(project.boot_id(), boot);
    assert_eq!(project.plan(), ["start:live"]);
    project.guest("test -e /etc/installed-by-hand");
    project.assert_whole(&work);
    assert_eq!(project.guest("cat ~/runs"), "old\nold", "a version of start ran while the change was pending");
}

/// Of the memory and both disks.
fn capacities(project: &Project) -> Vec<u64> {
    let sizes = project.guest("awk '/MemTotal/ {print $2}' /proc/meminfo; df --output=size / ~ | tail -n 2");
    sizes.lines().map(|size| size.trim().parse().unwrap()).collect()
}

#[test]
#[ignore = "needs VM tools"]
fn a_vm_sleeps_and_wakes() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-sleepy", "start: exec sleep 7003");
    project.up();
    if on_lima() {
        check_all!(&project, [the_clock_comes_right_after_the_hosts_sleep, suspending_is_refused]);
    } else {
        check_all!(
            &project,
            [
                the_clock_comes_right_after_the_hosts_sleep,
                a_clone_gives_freed_memory_back_and_cannot_harm_what_it_shares,
                processes_continue_after_a_suspension,
                an_interrupted_or_failed_resume_loses_no_memory,
                saved_memory_is_used_once,
                saved_memory_is_dropped_when_a_disk_changes,
            ]
        );
    }
}

fn the_clock_comes_right_after_the_hosts_sleep(project: &Project) {
    project.machinery().asleep(|| {
        // Neither the guest nor the helper can answer, so this also shows that `ls` asks neither.
        project.bothy("ls").limit(SHORT_DEADLINE).ok().says("t-sleepy");
        sleep(NAP);
    });
    eventually("the guest's clock to be right", || project.clock_is_right());
}

fn suspending_is_refused(project: &Project) {
    project.bothy("down --suspend").fails().says("lima");
    assert_eq!(project.ps()["state"], "running");
}

fn a_clone_gives_freed_memory_back_and_cannot_harm_what_it_shares(project: &Project) {
    let checksums = || project.host(&format!("cksum '{}'/builds/*/memory/*/ram", project.scenario.state().display()));
    let (before, qemu) = (checksums(), project.machinery().qemu());
    let resident_mib = || project.host(&format!("ps -o rss= -p {qemu}")).trim().parse::<u64>().unwrap() >> 10;
    project.guest("yes | head -c 400M >/dev/shm/filling");
    let filled = resident_mib();
    project.guest("rm /dev/shm/filling");
    eventually("the host to regain memory", || resident_mib() < filled - 150);
    assert_eq!(checksums(), before);
}

fn processes_continue_after_a_suspension(project: &Project) {
    let in_memory = "cat /dev/shm/note; pgrep -fx 'sleep 7003'";
    let before = project.guest(&format!("echo remembered >/dev/shm/note; {in_memory}"));
    let machinery = project.machinery();
    project.bothy("down --suspend").ok();
    machinery.assert_gone();
    assert_eq!(project.scenario.vm("t-sleepy")["state"], "suspended");
    sleep(NAP);
    project.bothy("up").ok();
    assert!(project.clock_is_right());
    assert_eq!(project.guest(in_memory), before);
}

fn an_interrupted_or_failed_resume_loses_no_memory(project: &Project) {
    let in_memory = "cat /dev/shm/note; pgrep -fx 'sleep 7003'";
    let before = project.guest(in_memory);
    // While memory loads, and while the guest is being connected.
    for (signal, delay) in [(Signal::INT, 100), (Signal::INT, 500), (Signal::KILL, 200), (Signal::INT, 1500)] {
        project.bothy("down --suspend").ok();
        let mut up = project.bothy("up").start();
        up.await_step(1);
        sleep(Duration::from_millis(delay));
        up.signal(signal);
        up.wait();
        project.bothy("up").ok();
        assert_eq!(project.guest(in_memory), before, "after {signal:?} at {delay} ms");
    }
    project.bothy("down --suspend").ok();
    let qemu = format!("qemu-system-{}", std::env::consts::ARCH);
    let broken = project.scenario.stand_ins(&[(&qemu, "echo out of order >&2; exit 1")]);
    let path = format!("{}:{}", broken.display(), std::env::var("PATH").unwrap());
    project.bothy("up").env("PATH", path).exits(1).says("stays suspended");
    // The memory runs on under the accelerator that it was saved from, so this opens no device.
    let other = if Scenario::accelerator() == "tcg" { "hvf" } else { "tcg" };
    project.bothy("up").env("BOTHY_ACCEL", other).ok();
    assert_eq!(project.guest(in_memory), before);
}

fn saved_memory_is_used_once(project: &Project) {
    let work = project.plant_work();
    project.machinery().cut_power();
    project.up();
    project.exec("test -e /dev/shm/note").exits(1);
    project.assert_whole(&work);
}

fn saved_memory_is_dropped_when_a_disk_changes(project: &Project) {
    let work = project.plant_work();
    project.guest("touch /dev/shm/note; echo unflushed >~/late");
    project.bothy("down --suspend").ok();
    project.bothy("rebuild t-sleepy --yes").ok();
    project.up();
    project.exec("test -e /dev/shm/note").exits(1);
    project.assert_whole(&work);
    assert_eq!(project.guest("cat ~/late"), "unflushed");
}
