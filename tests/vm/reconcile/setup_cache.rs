//! `setup` runs once for each state of its inputs.

use serde_json::{Value, json};

use crate::support::{Cmd, Project, Scenario, check_all, items, on_lima, read_json, string, write};

const FILE: &str = r#"packs: [ledger]
setup: |
  cat deps.lock >~/installed
  [ ! -e .npmrc ] || cat .npmrc >>~/installed
  cat migrations/* | sudo tee /etc/migrated
  mkdir -p build ~/.npm/_cacache
  cat src/*.txt >build/program
  git rev-parse HEAD >~/commit
  echo stamped >>VERSION
  echo "cat '$PWD/README'" >~/.local/bin/app
  mktemp ~/.npm/_cacache/XXXXXX | tee ~/run"#;
const PRIVATE: &str = "private-5c1e07b9d4";

#[test]
#[ignore = "needs VM tools"]
fn setup_runs_once_for_each_change_of_its_inputs() {
    let scenario = Scenario::begin().with_the_setup_cache();
    let first = scenario.checkout("t-first", FILE);
    for (path, text) in [("deps.lock", "a 1\n"), ("migrations/1", "table\n"), ("VERSION", "1\n")] {
        first.write(path, text);
    }
    first.host("echo /build >>.gitignore; git add -A; git commit -qm inputs; git switch -qd");
    first.write(".worktreeinclude", ".env\n");
    [".env", "draft", "README"].into_iter().for_each(|file| first.write(file, &PRIVATE.repeat(3)));
    first.up();
    scenario.await_setups(1);
    check_all!(
        &first,
        [
            the_entry_holds_nothing_of_the_first_checkout,
            any_change_of_an_input_is_a_miss,
            another_repository_or_policy_is_a_miss,
            another_worktree_starts_from_the_result,
            a_changed_input_makes_setup_due,
            a_miss_has_warm_caches_and_a_vm_that_was_entered_leaves_nothing,
        ]
    );
}

fn planned_setup(project: &Project, flags: &str) -> Value {
    let plan = project.bothy(&format!("up --preview --json {flags}")).ok().json();
    items(&plan["changes"]).iter().find(|change| change["key"] == "setup").cloned().unwrap_or_default()
}

fn is_a_hit(project: &Project, flags: &str) -> bool {
    planned_setup(project, flags)["cached"] == true
}

fn the_entry_holds_nothing_of_the_first_checkout(first: &Project) {
    let (scenario, own) = (first.scenario, read_json(first.scenario.record("t-first")));
    let folder = std::path::PathBuf::from(string(&scenario.await_setups(1)[0]["path"]));
    let entry = read_json(folder.join("build.json"));
    let files = |system: &Value, data: &Value| match on_lima() {
        true => [format!("lima/{}/disk", string(system)), format!("lima/_disks/{}/datadisk", string(data))],
        false => [system, data].map(|disk| format!("pool/{}.qcow2", string(disk))),
    };
    let host_key = crate::support::read(scenario.record("t-first").with_file_name("host_key"));
    let search = |text: &str, files: &[String; 2]| {
        let grep = Cmd::new("grep").dir(scenario.state()).words("-rlF --").arg(text).arg(&folder);
        files.iter().fold(grep, Cmd::arg).run().status.code()
    };
    for secret in [PRIVATE, host_key.lines().nth(3).unwrap()] {
        assert_eq!(search(secret, &files(&own["system"]["disk"], &own["data_disk"])), Some(0), "{secret}");
        assert_eq!(search(secret, &files(&entry["disk"], &entry["setup"]["data_disk"])), Some(1), "{secret}");
    }
}

fn any_change_of_an_input_is_a_miss(first: &Project) {
    let other = first.worktree("t-probe");
    for edit in [
        "echo a 2 >deps.lock",
        "echo column >migrations/2",
        "echo save-exact=true >.npmrc",
        "echo more >>src/lib.txt",
        "echo 2 >VERSION",
        "git commit -qm next --allow-empty",
        "git switch -qc named",
    ] {
        other
            .host("git reset -q --hard; git switch -qd main; git clean -fdq; echo unread >README; echo unread >src.md");
        assert!(is_a_hit(&other, ""), "before `{edit}`");
        other.host(edit);
        assert!(!is_a_hit(&other, ""), "after `{edit}`");
    }
    other.host("git switch -qd; git branch -qD named");
}

fn another_repository_or_policy_is_a_miss(first: &Project) {
    let other = first.worktree("t-policy");
    assert!(is_a_hit(&other, "") && !is_a_hit(&other, "--setup") && !is_a_hit(&other, "--untrusted"));
    assert!(!is_a_hit(&other, "--ssh-agent"));
    for key in ["vars: {A: b}", "network: {allow: [a.test]}", "apt: [sl]", "  true"] {
        other.describe(&format!("{FILE}\n{key}"));
        assert!(!is_a_hit(&other, ""), "{key}");
    }
    write(first.scenario.dir.join("token"), "value");
    other.describe(&format!("{FILE}\nsecrets: [T_TOKEN]"));
    for route in ["", "--host a.test"] {
        other.bothy(&format!("secrets set T_TOKEN file:../token --vm t-policy {route}")).ok();
        assert!(!is_a_hit(&other, ""), "{route}");
    }
    other.bothy("gc --yes").ok();
    first.host("mkdir ../elsewhere; git clone -q . ../elsewhere/t-first; cp .project.yaml ../elsewhere/t-first");
    assert!(!is_a_hit(&first.scenario.project_at("elsewhere/t-first"), ""));
}

fn another_worktree_starts_from_the_result(first: &Project) {
    let second = first.worktree("t-second");
    second.write("README", "second\n");
    second.bothy("up --preview").ok().says("from the cache");
    second.up();
    let made = "cat ~/run ~/installed ~/commit /etc/migrated build/program VERSION";
    assert_eq!(second.guest(made), first.guest(made));
    assert_eq!(second.guest("sh ~/.local/bin/app; cat ~/code/t-second/README"), "second\nsecond");
    assert_eq!(second.guest("git status --short; ls -A | grep -c 'draft\\|env' || true"), " M README\n M VERSION\n0");
    let identity = "hostname; cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub";
    assert!(second.guest(identity).lines().all(|line| !first.guest(identity).contains(line)));
    second.bothy("logs --setup").ok().says("_cacache");
    second.bothy("rm t-second --yes --force --purge").ok();
    if !on_lima() {
        assert_eq!(second.bothy("run -- sh -c 'cat ~/run'").ok().text(), first.guest("cat ~/run"));
    }
    let space = first.bothy("space --json").ok().json();
    assert!(items(&space["items"]).iter().any(|row| row["kind"] == "cache" && row["frees"].as_u64() > Some(1 << 20)));
}

fn a_changed_input_makes_setup_due(first: &Project) {
    first.write("README", "unread\n");
    assert!(!first.exec("true").ok().stderr.contains("setup"));
    first.write("deps.lock", "a 2\n");
    first.write("migrations/2", "column\n");
    first.exec("true").ok().says("setup is due, as deps.lock, migrations/2 changed");
    assert_eq!(first.ps()["setup"], "due");
    assert_eq!(planned_setup(first, "")["inputs"], json!(["deps.lock", "migrations/2"]));
    first.bothy("up").exits(3).says("deps.lock");
    first.bothy("up --no-setup").ok().says("setup is due");
    first.up();
    assert_eq!(first.exec("cat ~/installed /etc/migrated").ok().text(), "a 2\ntable\ncolumn");
    assert_eq!(first.ps()["setup"], "done");
}

fn a_miss_has_warm_caches_and_a_vm_that_was_entered_leaves_nothing(first: &Project) {
    let third = first.worktree("t-third");
    third.describe(&format!("{FILE}\n  until [ -e ~/go ]; do sleep 0.2; done"));
    let up = third.bothy("up --yes").start();
    crate::support::eventually("setup to wait", || up.stderr().contains("/home/dev/.npm/_cacache/"));
    assert_eq!(third.guest("ls ~/.npm/_cacache | wc -l; touch ~/go"), "2");
    up.wait().exited(0).says("not cached: the VM was used");
    assert_eq!(first.scenario.await_setups(1).len(), 1);
}
