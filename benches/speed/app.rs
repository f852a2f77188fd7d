//! Real apps. `BOTHY_TEST_APP` is a repository whose project file has `setup` and one of `ports`, and
//! `BOTHY_TEST_NPM_APP` one with the pack `node` and a `package-lock.json`.

use std::time::Duration;

use crate::memory::proportional_size;
use crate::parts::{SLOW_RUNS, VM, remove, up_and_exec};
use crate::samples::{Goal, Samples, judge, note};
use crate::support::{Project, Scenario, eventually, get, items, on_lima};

const IDLE_VMS: usize = 10;
/// For a guest to give back the memory that it has freed.
const SETTLING: Duration = Duration::from_secs(40);

fn app<'a>(scenario: &'a Scenario, variable: &str) -> Option<Project<'a>> {
    let Some(source) = std::env::var_os(variable) else {
        println!("  set {variable} to the app's repository");
        return None;
    };
    scenario.command("cp").arg("-r").arg(source).arg(VM).ok();
    let project = scenario.project_at(VM);
    project.host("sed -i /^name:/d .project.yaml");
    project.bothy("images build").ok();
    Some(project)
}

fn up(project: &Project) -> serde_json::Value {
    project.bothy("up --yes --json").env("BOTHY_SETUP_CACHE", "20GiB").ok().json()
}

fn up_and_browse(project: &Project) {
    let port = items(&up(project)["ports"])[0]["host"].as_u64().unwrap().try_into().unwrap();
    eventually("the app's page", || get(port, "").is_some());
}

pub fn ready_to_work(scenario: &Scenario) {
    let Some(first) = app(scenario, "BOTHY_TEST_APP") else { return };
    let [mut cold, mut cached] = <[Samples; 2]>::default();
    cold.time(|| up_and_browse(&first));
    scenario.await_setups(1);
    let second = first.worktree(&format!("{VM}-second"));
    second.host("git switch -qc second");
    for _ in 0..SLOW_RUNS {
        cached.time(|| up_and_browse(&second));
        remove(&second);
    }
    let ratio = cold.report("the first worktree, from up to its page") / cached.report("a second worktree");
    judge("first / second", ratio, "×", Goal::AtLeast(if on_lima() { 3.0 } else { 10.0 }));
    if !on_lima() {
        without_a_boot(&first);
        idle(&first);
    }
}

/// The bare VM has the app's size and files, and no key but those.
fn without_a_boot(first: &Project) {
    let [bare, quiet] = ["bare", "quiet"].map(|name| first.worktree(&format!("{VM}-{name}")));
    bare.host("sed -i -nE '/^(cpus|memory|disk):/p' .project.yaml");
    bare.bothy("images build").env("BOTHY_SETUP_CACHE", "20GiB").ok();
    quiet.host("sed -i -E '/^(services|start|ports):/,/^[a-z]/{/^(services|start|ports):|^[ -]/d}' .project.yaml");
    let with_cache = |project: &Project, line: &str| project.bothy(line).env("BOTHY_SETUP_CACHE", "20GiB").ok();
    let first_command = |project: &Project| drop((up(project), project.bothy("exec -- true").ok()));
    let [mut new, mut run, mut own, mut again, mut bare_again, mut fork, mut eight] = <[Samples; 7]>::default();
    let forks = |source: &str, count: usize, samples: &mut Samples| {
        let names = Vec::from_iter((0..count).map(|number| format!("{VM}-fork-{number}")));
        samples.time(|| with_cache(first, &format!("fork {source} {}", names.join(" "))));
        names.iter().for_each(|name| drop(with_cache(first, &format!("rm {name} --yes --force --purge"))));
    };
    for _ in 0..SLOW_RUNS {
        new.time(|| first_command(&bare));
        run.time(|| with_cache(first, "run -- true"));
        own.time(|| first_command(&quiet));
        forks(&format!("{VM}-quiet"), 1, &mut fork);
        forks(&format!("{VM}-quiet"), 8, &mut eight);
        for (project, samples) in [(&quiet, &mut again), (&bare, &mut bare_again)] {
            project.bothy("down").ok();
            samples.time(|| first_command(project));
            remove(project);
        }
    }
    let (new, own) =
        (new.report("a bare new VM, to its first command"), own.report("one of the app, without services"));
    judge("run / bare", run.report("bothy run -- true, with setup") / new, "×", Goal::AtMost(3.0));
    judge("up after down / new", bare_again.report("up after down, bare") / new, "×", Goal::AtMost(1.5));
    for (what, samples, goal) in [("up after down", again, 1.5), ("fork", fork, 2.0), ("8 forks", eight, 6.0)] {
        let seconds = samples.report(&format!("{what}, of the app without services"));
        judge(&format!("{what} / new"), seconds / own, "×", Goal::AtMost(goal));
        note("the same / bare", seconds / new, "×");
    }
}

fn idle(first: &Project) {
    remove(first);
    let vms = Vec::from_iter((0..IDLE_VMS).map(|number| first.worktree(&format!("{VM}-idle-{number}"))));
    let total = |count: usize| {
        vms[..count].iter().for_each(|vm| drop(up(vm)));
        std::thread::sleep(SETTLING);
        vms[..count].iter().map(proportional_size).sum::<f64>()
    };
    let (one, all) = (total(1), total(IDLE_VMS));
    note("one idle VM with its services, PSS", one, " MB");
    judge("ten / one", all / one, "×", Goal::AtMost(4.0));
}

/// Its `npm ci` in a default VM and in an open one. Both have booted.
pub fn network(scenario: &Scenario) {
    let Some(carried) = app(scenario, "BOTHY_TEST_NPM_APP") else { return };
    carried.host("sed -i -nE '/^(cpus|memory|disk):|^packs:/p' .project.yaml");
    let open = carried.worktree(&format!("{VM}-open"));
    [&carried, &open].into_iter().for_each(up_and_exec);
    open.bothy("network open --yes").ok();
    carried.bothy("restart").ok();
    let install = "npm ci --no-audit --no-fund --ignore-scripts --cache \"$(mktemp -d)\"";
    let [mut by_default, mut direct] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        by_default.time(|| carried.guest(install));
        direct.time(|| open.guest(&format!("unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY; {install}")));
    }
    let ratio = by_default.report("npm ci, public") / direct.report("npm ci, open and with no proxy");
    judge("public / open", ratio, "×", Goal::AtMost(1.2));
}
