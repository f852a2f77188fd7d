//! The follower: how soon an edit is in the guest, what the wait adds to a command, and its cost when idle.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::memory::megabytes;
use crate::parts::{QUICK_RUNS, VM, remove};
use crate::samples::{Goal, Samples, judge, note};
use crate::scale::add_small_files;
use crate::support::{Machinery, Scenario, read};

/// Prints a line for each file that is moved into the folder, as a dev server would hear of it.
const WATCHER: &str = r#"alarm 300; $| = 1; my $folder = "src/7";
    my ($init, $add) = `uname -m` =~ /x86/ ? (294, 254) : (26, 27);
    open my $events, "<&=", syscall($init, 0); syscall($add, fileno $events, $folder, 0x80);
    do { print "\n" } while sysread $events, my $event, 4096;"#;

pub fn usual(scenario: &Scenario) {
    measure(scenario, 20_000);
}

pub fn tenfold(scenario: &Scenario) {
    measure(scenario, 200_000);
}

fn measure(scenario: &Scenario, count: usize) {
    let project = scenario.checkout(VM, "");
    add_small_files(&project, count);
    project.up();
    // The guest writes its new files out.
    project.guest("sync; sleep 10");
    let [mut bare, mut waiting, mut edit] = <[Samples; 3]>::default();
    for _ in 0..3 * QUICK_RUNS {
        bare.time(|| project.bothy("exec --no-sync -- true").ok());
        waiting.time(|| project.bothy("exec -- true").ok());
    }
    let (bare, waiting) =
        (bare.report("exec --no-sync -- true"), waiting.report(&format!("exec -- true, {count} files")));
    judge("exec / exec --no-sync", waiting / bare, "×", Goal::AtMost(1.3));

    let mut watcher =
        project.bothy("exec -- perl -e").arg(WATCHER).into_command().stdout(Stdio::piped()).spawn().unwrap();
    let mut arrivals = BufReader::new(watcher.stdout.take().unwrap()).lines();
    arrivals.next().unwrap().unwrap();
    for run in 0..QUICK_RUNS {
        std::thread::sleep(Duration::from_millis(300));
        edit.time(|| (project.write("src/7/700.txt", &format!("edit {run}")), arrivals.next().unwrap().unwrap()));
    }
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
    judge(
        "edit / exec",
        edit.report("from a save until a watcher in the guest has said so") / waiting,
        "×",
        Goal::AtMost(2.0),
    );
    idle(scenario);
    remove(&project);
}

fn idle(scenario: &Scenario) {
    // Not by way of `ps`, which sets the follower to work.
    let follower: u32 = read(Machinery::of(scenario, VM).run_dir.join("follower.pid")).trim().parse().unwrap();
    let nanoseconds = || read(format!("/proc/{follower}/schedstat")).split(' ').next().unwrap().parse::<f64>().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let before = nanoseconds();
    std::thread::sleep(Duration::from_secs(10));
    judge("the follower's processor time in 10 idle seconds", (nanoseconds() - before) / 1e6, " ms", Goal::AtMost(0.0));
    note("its peak", megabytes(follower, "status", "VmHWM").unwrap(), " MB");
}
