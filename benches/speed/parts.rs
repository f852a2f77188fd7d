//! The measurements. Things that are compared take turns, so that a change in the host's load hits both.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::bare_lima::BareLima;
use crate::bare_qemu::BareQemu;
use crate::samples::{Goal, Samples, judge, note};
use crate::scale::add_small_files;
use crate::shared_ssh::SharedSsh;
use crate::support::{Project, SHORT_DEADLINE, Scenario, items, on_lima, read, read_json, string, write};

pub const QUICK_RUNS: usize = 31;
pub const SLOW_RUNS: usize = 3;
const NEW_VM_RUNS: usize = 7;
/// A guest that has booted answers before its boot has ended.
const POOL_WAIT: Duration = Duration::from_secs(10);
pub const VM: &str = "t-bench";

pub fn check(scenario: &Scenario) {
    let project = scenario.checkout(VM, "packs: [python, node]\nvars: {A: b}\nports: [3000]\nsetup: npm ci");
    let mut check = Samples::default();
    for _ in 0..QUICK_RUNS {
        check.time(|| project.bothy("check").ok());
    }
    judge("check", check.report("bothy check") * 1000.0, " ms", Goal::AtMost(20.0));
}

/// A pnpm workspace of 50,000 files, 40,000 of them in `node_modules`.
pub fn draft(scenario: &Scenario) {
    for members in [20, 300] {
        let project = scenario.plain_folder(&format!("{members}/{VM}"), "");
        project.write("package.json", r#"{"scripts": {"dev": "turbo dev"}}"#);
        project.write("pnpm-workspace.yaml", "packages: [packages/*]");
        let manifest = r#"{"engines": {"node": ">=18"}, "scripts": {"dev": "vite"}}"#;
        (0..members).for_each(|member| project.write(&format!("packages/{member}/package.json"), manifest));
        (0..10_000).for_each(|file| project.write(&format!("packages/{}/src/{file}.js", file % members), ""));
        (0..40_000).for_each(|file| project.write(&format!("node_modules/{}/{file}.js", file / 20), ""));
        let mut draft = Samples::default();
        for _ in 0..QUICK_RUNS {
            draft.time(|| project.bothy("init --project --print").ok());
        }
        let seconds = draft.report(&format!("bothy init --project, {members} members"));
        judge("draft", seconds * 1000.0, " ms", Goal::AtMost(200.0));
    }
}

pub fn exec(scenario: &Scenario) {
    let project = running(scenario);
    let shared = SharedSsh::to(&project);
    let [mut builtin, mut ssh, mut profile, mut host, mut exec, mut up] = <[Samples; 6]>::default();
    for _ in 0..QUICK_RUNS {
        builtin.time(|| shared.command("vm true").ok());
        // `exec` runs the program, where a shell would take its own builtin.
        ssh.time(|| shared.command("vm /usr/bin/true").ok());
        profile.time(|| shared.command("vm '. /etc/profile; . ~/.profile; exec true'").ok());
        host.time(|| project.bothy("version").ok());
        exec.time(|| project.bothy("exec -- true").ok());
        up.time(|| project.bothy("up").ok());
    }
    builtin.report("the shell's own true, over a shared ssh connection");
    let ssh = ssh.report("the program true, likewise");
    profile.report("the program true after a login's profile, likewise");
    host.report("bothy version, which only starts");
    judge("exec / ssh", exec.report("bothy exec -- true") / ssh, "×", Goal::AtMost(if on_lima() { 1.0 } else { 0.5 }));
    judge("up / ssh", up.report("bothy up, with nothing to do") / ssh, "×", Goal::AtMost(2.0));
}

pub fn disk(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: Lima copies a whole disk");
    }
    scenario.build_image("");
    let allocated = || -> u64 {
        let files = scenario.state_files().into_iter();
        files.flat_map(|file| scenario.state().join(file).symlink_metadata()).map(|file| file.blocks() * 512).sum()
    };
    let before = allocated();
    running(scenario).guest("sync");
    judge("disk space of a new VM", (allocated() - before) as f64 / 1e6, " MB", Goal::AtMost(50.0));
}

pub fn sync(scenario: &Scenario) {
    let project = scenario.checkout(VM, "");
    add_small_files(&project, 20_000);
    project.up();
    project.bothy("sync --pause").ok();
    let [mut status, mut exec, mut sync] = <[Samples; 3]>::default();
    for run in 0..QUICK_RUNS {
        project.write("src/7/700.txt", &format!("edit {run}"));
        status.time(|| scenario.command("git").words("status --porcelain").dir(&project.dir).ok());
        exec.time(|| project.bothy("exec -- true").ok());
        sync.time(|| project.bothy("sync").ok());
        assert_eq!(project.guest("cat src/7/700.txt"), format!("edit {run}"));
    }
    let (status, exec) = (status.report("git status, 20,000 files"), exec.report("bothy exec -- true"));
    let sync = sync.report("bothy sync, one edited file");
    judge("sync / (git status + exec)", sync / (status + exec), "×", Goal::AtMost(5.0));
    note("(sync - exec) / git status", (sync - exec) / status, "×");
}

/// One VM is real, and asleep so that entering it would hang. The other 99 are copies of its record.
pub fn ls(scenario: &Scenario) {
    let machinery = running(scenario).machinery();
    let (record, id) = (read(scenario.record(VM)), string(&read_json(scenario.record(VM))["id"]));
    let names: Vec<String> = (1..100).map(|number| format!("{VM}-{number}")).collect();
    let time_with = |names: &[String]| {
        for name in names {
            let mut copy = record.replace(&id, &uuid::Uuid::new_v4().to_string()).replace(VM, name);
            if let Some(instance) = &machinery.lima_instance {
                copy = copy.replace(instance, name);
            }
            write(scenario.record(name), copy);
        }
        let mut ls = Samples::default();
        for _ in 0..QUICK_RUNS {
            let listing = ls.time(|| scenario.bothy("ls --json").limit(SHORT_DEADLINE).ok()).json();
            assert!(items(&listing["vms"]).iter().filter(|vm| vm["state"] != "damaged").count() > names.len());
        }
        ls.report(&format!("bothy ls, {} VMs, of which one runs and cannot answer", names.len() + 1))
    };
    let [usual, tenfold] = machinery.asleep(|| [&names[..9], &names].map(time_with));
    for name in &names {
        fs_err::remove_dir_all(scenario.record(name).parent().unwrap()).unwrap();
    }
    judge("100 / 10", tenfold / usual, "×", Goal::AtMost(12.0));
}

pub fn rebuild(scenario: &Scenario) {
    scenario.build_image("");
    scenario.build_image("packs: [python]");
    let [mut new, mut rebuild] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        let project = scenario.plain_folder(VM, "");
        new.time(|| up_and_exec(&project));
        project.describe("packs: [python]");
        rebuild.time(|| up_and_exec(&project));
        project.guest("command -v pip");
        remove(&project);
    }
    let new = new.report("a new VM, to its first exec");
    judge("rebuild / new VM", rebuild.report("a rebuild onto a cached image, likewise") / new, "×", Goal::AtMost(2.0));
}

pub fn suspend(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: Lima cannot suspend");
    }
    let project = running(scenario);
    let [mut boot, mut resume] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        project.bothy("down").ok();
        boot.time(|| boot_and_exec(&project));
        project.bothy("down --suspend").ok();
        resume.time(|| up_and_exec(&project));
    }
    let boot = boot.report("a boot, to the first exec");
    judge("boot / resume", boot / resume.report("up after down --suspend, likewise"), "×", Goal::AtLeast(5.0));
}

pub fn boot(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: `new-vm` has Lima's boot");
    }
    let project = running(scenario);
    let qemu = BareQemu::provision(scenario);
    let [mut bare, mut ours] = <[Samples; 2]>::default();
    for _ in 0..SLOW_RUNS {
        project.bothy("down").ok();
        qemu.time_a_boot(&mut bare);
        ours.time(|| boot_and_exec(&project));
    }
    let ours = ours.report("a boot, to the first exec");
    judge("QEMU / bothy", bare.report("bare QEMU, to the first ssh command") / ours, "×", Goal::AtLeast(1.5));
}

pub fn new_vm(scenario: &Scenario) {
    scenario.build_image("");
    let project = scenario.checkout(VM, "");
    let lima = BareLima::is_installed().then(|| BareLima::provision(scenario));
    let ([mut ours, mut again, mut pooled, mut bare], mut paged_in) = (<[Samples; 4]>::default(), [0.0; 2]);
    for _ in 0..SLOW_RUNS {
        // A host may page out all that bothy needs while the baseline runs.
        for (samples, read) in [&mut ours, &mut again].into_iter().zip(&mut paged_in) {
            let before = megabytes_paged_in();
            samples.time(|| up_and_exec(&project));
            *read += (megabytes_paged_in() - before) / SLOW_RUNS as f64;
            remove(&project);
        }
        project.bothy("pool set 1").ok();
        std::thread::sleep(POOL_WAIT);
        pooled.time(|| up_and_exec(&project));
        project.bothy("pool set 0").ok();
        remove(&project);
        if let Some(lima) = &lima {
            lima.time_a_new_vm(&mut bare);
        }
    }
    let (ours, again) = (ours.report("bothy up and exec"), again.report("the same, right after another"));
    let pooled = pooled.report("the same, from a pool");
    note("read from the host's disk", paged_in[0], " MB");
    note("the same, right after another", paged_in[1], " MB");
    if lima.is_none() {
        return println!("  no baseline: limactl is not on PATH");
    }
    let bare = bare.report("limactl clone, start and shell");
    judge("limactl / bothy", bare / ours, "×", Goal::AtLeast(if on_lima() { 4.0 } else { 50.0 }));
    note("the same, right after another", bare / again, "×");
    judge("the same, from a pool", bare / pooled, "×", Goal::AtLeast(15.0));
}

/// By the whole host, since its boot.
fn megabytes_paged_in() -> f64 {
    let counters = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters.lines().find_map(|line| line.strip_prefix("pgpgin ")?.parse::<f64>().ok()).unwrap_or(f64::NAN) / 1000.0
}

pub fn secret(scenario: &Scenario) {
    scenario.build_image("");
    let [mut without, mut with] = <[Samples; 2]>::default();
    for run in 0..NEW_VM_RUNS {
        let project = scenario.checkout(&format!("plain-{run}/{VM}"), "");
        without.time(|| up_and_exec(&project));
        remove(&project);
        let project = scenario.checkout(&format!("bound-{run}/{VM}"), "secrets: [TOKEN]");
        project.bothy(&format!("secrets set TOKEN --vm {VM} --host api.test")).input("value").ok();
        with.time(|| up_and_exec(&project));
        assert!(project.guest("echo $TOKEN").starts_with("bothy_placeholder_"));
        remove(&project);
    }
    let without = without.report("a new VM, to its first exec");
    judge("with / without", with.report("the same with a bound secret") / without, "×", Goal::AtMost(1.3));
}

pub fn running(scenario: &Scenario) -> Project<'_> {
    let project = scenario.checkout(VM, "");
    project.up();
    project
}

pub fn up_and_exec(project: &Project) {
    project.bothy("up --yes").ok();
    project.bothy("exec -- true").ok();
}

fn boot_and_exec(stopped: &Project) {
    stopped.bothy("restart").ok();
    stopped.bothy("exec -- true").ok();
}

pub fn remove(project: &Project) {
    project.bothy("rm --yes --force --purge").arg(project.dir.file_name().unwrap()).ok();
}
