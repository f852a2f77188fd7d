//! Ten times the usual checkout: how the time of `up` and `sync` grows, and bothy's own memory.

use std::time::Duration;

use crate::memory::megabytes;
use crate::parts::{SLOW_RUNS, VM, remove};
use crate::samples::{Goal, Samples, judge};
use crate::support::{Cmd, DEADLINE, Project, Scenario, eventually_within};

const COMMIT: &str = "git add -A && git -c gc.auto=0 -c core.compression=0 commit -qm more";

pub fn add_small_files(project: &Project, count: usize) {
    for number in 0..count {
        project.write(&format!("src/{}/{number}.txt", number / 100), &format!("file {number}\n"));
    }
    project.host(&format!("{COMMIT} && git gc -q"));
}

pub fn against_an_earlier_release(scenario: &Scenario) {
    let Some(earlier) = std::env::var_os("BOTHY_TEST_EARLIER") else {
        return println!("  no baseline: BOTHY_TEST_EARLIER names no other bothy");
    };
    let project = scenario.checkout(VM, "");
    add_small_files(&project, 20_000);
    let earlier = |arguments: &str| scenario.command(&earlier).words(arguments).dir(&project.dir).ok();
    earlier("images build");
    scenario.build_image("");
    let [mut theirs, mut ours] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        theirs.time(|| earlier("up --yes"));
        earlier(&format!("rm {VM} --yes --force"));
        ours.time(|| project.bothy("up --yes").ok());
        remove(&project);
    }
    let theirs = theirs.report("the earlier bothy's up, 20,000 files");
    judge("earlier / this", theirs / ours.report("this one's"), "×", Goal::AtLeast(3.0));
}

pub fn files(scenario: &Scenario) {
    compare(scenario, [("20,000 files", 20_000), ("200,000 files", 200_000)], add_small_files);
}

pub fn bytes(scenario: &Scenario) {
    // Half of a checkout is its history.
    compare(scenario, [("200 MB", 10), ("2 GB", 100)], |project, count| {
        project.host(&format!("for n in $(seq {count}); do head -c 10MB /dev/urandom >$n.bin; done; {COMMIT}"));
    });
}

/// Each `up` runs once, as it takes minutes under emulation.
fn compare(scenario: &Scenario, sizes: [(&str, usize); 2], fill: fn(&Project, usize)) {
    scenario.build_image("");
    let mut peak = 0.0;
    let [usual, tenfold] = sizes.map(|(label, count)| {
        let project = scenario.checkout(&format!("{count}/{VM}"), "");
        fill(&project, count);
        let [mut up, mut sync] = <[Samples; 2]>::default();
        up.time(|| watch_memory(project.bothy("up --yes"), &mut peak));
        project.bothy("sync --pause").ok();
        // The first `sync` reads again the files that were too new to go by their times.
        std::thread::sleep(Duration::from_secs(3));
        watch_memory(project.bothy("sync"), &mut peak);
        for run in 0..5 {
            project.write("README", &format!("edit {run}"));
            // A paused follower still looks at the edit, and holds the workspace meanwhile.
            project.bothy("exec -- true").ok();
            sync.time(|| watch_memory(project.bothy("sync"), &mut peak));
        }
        remove(&project);
        [up.report(&format!("bothy up, {label}")), sync.report("bothy sync, one edited file")]
    });
    judge("up, tenfold / usual", tenfold[0] / usual[0], "×", Goal::AtMost(12.0));
    judge("sync, tenfold / usual", tenfold[1] / usual[1], "×", Goal::AtMost(12.0));
    judge("the command's peak", peak, " MB", Goal::AtMost(100.0));
}

fn watch_memory(command: Cmd, peak: &mut f64) {
    let mut running = command.start();
    eventually_within(DEADLINE, "bothy to end", || {
        *peak = peak.max(megabytes(running.id(), "status", "VmHWM").unwrap_or_default());
        running.has_ended()
    });
    running.wait().exited(0);
}
