//! A cached `setup` with real package managers and a real database.

use crate::support::Scenario;

const FILE: &str = "packs: [python, postgres]
setup: |
  python3 -m venv .venv
  .venv/bin/pip install --quiet --editable .
  git config core.hooksPath \"$(git rev-parse --show-cdup).hooks\"
  psql -qc \"create table made as select gen_random_uuid()\"";
const MANIFEST: &str = "[project]\nname = 'greeting'\nversion = '1'\n[tool.setuptools]\npackages = ['greeting']\n";

#[test]
#[ignore = "needs VM tools"]
fn an_editable_install_and_a_database_work_under_another_name() {
    let scenario = Scenario::begin().with_the_setup_cache();
    let first = scenario.checkout("t-first", FILE);
    first.write("pyproject.toml", MANIFEST);
    first.write("greeting/__init__.py", "");
    first.write("greeting/words.py", "print('first')\n");
    first.host("printf '.venv\\n*.egg-info\\n__pycache__\\n' >>.gitignore; git add -A; git commit -qm package");
    first.up();
    scenario.await_setups(1);

    let second = first.worktree("t-second");
    second
        .host("git switch -qc other; echo unread >notes.md; git add notes.md; git commit -qm notes; git rm -q notes.md; git commit -qm none");
    second.bothy("up --yes").ok().says("from the cache");
    second.write("greeting/words.py", "print('second')\n");
    assert_eq!(second.guest("cd /; ~/code/t-second/.venv/bin/python -m greeting.words"), "second");
    assert_eq!(second.guest("git config core.hooksPath; git branch --show-current"), ".hooks\nother");
    let made = "psql -Atc 'table made'";
    assert_eq!(second.guest(made), first.guest(made));
    assert_ne!(second.bothy("run --setup -- sh -c").arg(made).ok().text(), first.guest(made));
    scenario.await_setups(1);
}

#[test]
#[ignore = "needs VM tools"]
fn only_a_result_that_any_vm_may_have_is_kept_and_only_up_to_the_cap() {
    let mut scenario = Scenario::begin().with_the_setup_cache();
    let socket = scenario.dir.join("agent");
    let _agent = scenario.command("ssh-agent").arg("-Da").arg(&socket).start();
    scenario.variables.push(("SSH_AUTH_SOCK", socket.into()));
    let keeps = |name: &str, file: &str, flags: &str| {
        let project = scenario.checkout(name, file);
        project.bothy(&format!("secrets set T_TOKEN --vm {name}")).input("plain").ok();
        let up = project.bothy(&format!("up --yes {flags}")).ok().says("Running setup");
        project.bothy(&format!("rm {name} --yes --force --purge")).ok();
        up.stderr.contains("Keeping setup")
    };
    assert!(!keeps("t-stranger", "setup: date", "--untrusted"));
    assert!(!keeps("t-secret", "setup: date\nsecrets: [T_TOKEN]", ""));
    assert!(!keeps("t-agent", "setup: date", "--ssh-agent"));
    assert!(!keeps("t-informed", "setup: bothy-info --json >~/ports", ""));
    scenario.await_setups(0);
    assert!(keeps("t-plain", "setup: date", ""));
    scenario.await_setups(1);
    scenario.bothy("gc --json").env("BOTHY_SETUP_CACHE", "1MiB").ok();
    scenario.await_setups(0);
}

#[test]
#[ignore = "needs VM tools"]
fn the_branch_counts_only_if_setup_has_learned_it() {
    let scenario = Scenario::begin().with_the_setup_cache();
    let first = scenario.checkout("t-first", "");
    let second = first.worktree("t-second");
    second.host("git switch -qc other");
    for (entries, (setup, is_a_hit)) in [
        ("git config a.b c", true),
        ("git branch --show-current >~/branch", false),
        ("bash -c 'read -r head <.git/HEAD; exec git config a.b \"$head\"'", false),
    ]
    .into_iter()
    .enumerate()
    {
        [&first, &second].iter().for_each(|project| project.describe(&format!("setup: |\n  {setup}")));
        first.bothy("run -- true").ok();
        scenario.await_setups(entries + 1);
        first.bothy("up --preview").ok().says("from the cache");
        assert_eq!(second.bothy("up --preview").ok().text().contains("from the cache"), is_a_hit, "{setup}");
    }
}
