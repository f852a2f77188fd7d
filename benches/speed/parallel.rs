//! Snapshots, forks, throwaways and copies.

use crate::bare_lima::BareLima;
use crate::parts::{SLOW_RUNS, VM, remove, running, up_and_exec};
use crate::samples::{Goal, Samples, judge, note};
use crate::shared_ssh::{OPTIONS, SharedSsh};
use crate::support::{Project, Scenario, on_lima, read_json};

const SAVES: usize = 100;
const READS: usize = 15;

/// Quick to write under emulation, and not zeros, which take no space. It stays out of the guest's memory.
fn fill(project: &Project, path: &str, megabytes: u32) {
    let blocks = format!("bs=1M count={megabytes} iflag=fullblock oflag=direct status=none");
    project.guest(&format!("yes 0123456789abcdef | dd of={path} {blocks}; sync"));
}

pub fn snapshot(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: Lima stops the VM and copies its disks");
    }
    let project = running(scenario);
    let control = scenario.checkout(&format!("{VM}-control"), "");
    control.up();
    [&project, &control].into_iter().for_each(|project| fill(project, "$HOME/old", 300));

    let config = scenario.record(VM).with_file_name("ssh_config");
    let [mut ssh, mut save] = <[Samples; 2]>::default();
    for run in 0..SAVES {
        project.guest(&format!("echo {run} >~/new-{run}; sync"));
        save.time(|| project.bothy("snapshot save").ok());
        if run % 10 == 0 {
            ssh.time(|| scenario.command("ssh").arg("-F").arg(&config).words(&format!("{VM}.bothy true")).ok());
        }
    }
    assert_eq!(read_json(scenario.record(VM))["snapshots"].as_array().unwrap().len(), SAVES);
    let ssh = ssh.report("true, over a new ssh connection");
    judge("snapshot / ssh", save.report("bothy snapshot save, with 300 MB of files") / ssh, "×", Goal::AtMost(3.0));

    let [mut without, mut with] = <[Samples; 2]>::default();
    for _ in 0..READS {
        let read = "dd if=$HOME/old of=/dev/null bs=64k iflag=direct";
        without.time(|| control.guest(read));
        with.time(|| project.guest(read));
    }
    let without = without.report("reading 300 MB, in a VM with no snapshots");
    judge("with / without", with.report("the same, under 100 snapshots") / without, "×", Goal::AtMost(1.2));
}

pub fn run(scenario: &Scenario) {
    scenario.build_image("");
    let project = scenario.checkout(VM, "");
    let [mut new, mut run] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        new.time(|| up_and_exec(&project));
        remove(&project);
        run.time(|| project.bothy("run --rm -- true").ok());
    }
    let new = new.report("a new VM, to its first exec");
    judge("run / new VM", run.report("bothy run --rm -- true") / new, "×", Goal::AtMost(1.3));
}

pub fn fork(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: Lima stops the VM and copies its disks");
    }
    let project = running(scenario);
    let time_forks = || {
        let mut samples = Samples::default();
        for _ in 0..SLOW_RUNS {
            samples.time(|| project.bothy(&format!("fork {VM} {VM}-fork")).ok());
            project.bothy(&format!("rm {VM}-fork --yes --force --purge")).ok();
        }
        samples
    };
    let empty = time_forks().report("bothy fork, with no files");
    fill(&project, "$HOME/large", 2000);
    let full = time_forks().report("bothy fork, with 2 GB of files");
    judge("2 GB / none", full / empty, "×", Goal::AtMost(1.5));
    project.guest("cat ~/large >/dev/null");
    note("full memory / none", time_forks().report("the same, once they fill its memory") / empty, "×");
    remove(&project);
    if BareLima::is_installed() {
        let mut bare = Samples::default();
        BareLima::provision(scenario).time_a_fork(&mut bare);
        judge(
            "limactl / bothy",
            bare.report("limactl stop, clone and start, with no files") / full,
            "×",
            Goal::AtLeast(2.0),
        );
    }
}

pub fn cp(scenario: &Scenario) {
    let project = running(scenario);
    project.host("mkdir -p ../tree ../back; cd ../tree; head -c 100MB /dev/urandom >large; seq 2000 | split -l 1 -a 3");
    let shared = SharedSsh::to(&project);
    let with_tar = |pipeline: &str| {
        scenario.command("sh").arg("-ec").arg(pipeline.replace("SSH", &format!("ssh {OPTIONS} vm"))).ok()
    };
    let [mut tar_in, mut cp_in, mut tar_out, mut cp_out] = <[Samples; 4]>::default();
    for _ in 0..SLOW_RUNS {
        shared.command("vm rm -rf tree").ok();
        tar_in.time(|| with_tar("tar -c tree | SSH tar -x"));
        shared.command("vm rm -rf tree").ok();
        cp_in.time(|| project.bothy("cp ../tree :~").ok());
        tar_out.time(|| with_tar("SSH tar -c tree | tar -xC back"));
        project.host("rm -r ../back/tree");
        cp_out.time(|| project.bothy("cp :~/tree ../back").ok());
        project.host("rm -r ../back/tree");
    }
    for (way, tar, cp) in [("in", tar_in, cp_in), ("out", tar_out, cp_out)] {
        let tar = tar.report(&format!("tar over ssh, 100 MB and 2,000 files, {way}"));
        judge(
            "tar / cp",
            tar / cp.report(&format!("bothy cp, {way}")),
            "×",
            Goal::AtLeast(if on_lima() { 0.8 } else { 3.0 }),
        );
    }
}
