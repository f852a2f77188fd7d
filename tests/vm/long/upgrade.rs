//! What the last release has made, which `BOTHY_TEST_EARLIER` names, under this one.

use crate::network::confinement::Listeners;
use crate::support::{Project, Scenario, items, on_lima, string};

#[test]
#[ignore = "needs VM tools"]
fn a_vm_of_the_last_release_goes_on_with_its_programs_snapshots_and_network() {
    let (scenario, listeners) = (Scenario::begin().on_a_copy_of_the_cache(&[""]), Listeners::new());
    let program = std::env::var_os("BOTHY_TEST_EARLIER").expect("use tests/run, or set BOTHY_TEST_EARLIER");
    let project = scenario.checkout("t-elder", "");
    let earlier = |arguments: &str| scenario.command(&program).words(arguments).dir(&project.dir).ok();
    earlier("up --yes");
    earlier("exec -- sh -c 'echo saved >~/work; echo saved | sudo tee /etc/work'");
    earlier("snapshot save elder --yes");
    earlier("exec -- sh -c 'echo later >~/work; setsid sleep 7005 >/dev/null 2>&1 </dev/null &'");
    if !on_lima() {
        earlier("down --suspend");
    }
    project.bothy("up").exits(3).says("open → public");
    project.bothy("network open --yes").ok();
    project.bothy("up").ok();
    let state = "cat ~/work /etc/work; pgrep -cfx 'sleep 7005' || true";
    assert_eq!(project.guest(state), "later\nsaved\n1");
    assert!(listeners.reached_by(&project, false).contains("tcp"));
    project.bothy("snapshot restore elder --vm t-elder --yes").ok();
    assert_eq!(project.guest(state), "saved\nsaved\n0");
    project.bothy("network public --yes").ok();
    assert_eq!(listeners.reached_by(&project, true), [].into());
    assert_eq!(project.guest("cat ~/work"), "saved");
}

/// The commands of that release's manual.
const SCRIPT: &str = r#"
bothy check --json | jq -e '.project.cpus == 2'
bothy up --yes --json | jq -e '.vm == "t-script"'
bothy ps --json | jq -e '.state == "running" and .pending == []'
echo edited >README; bothy sync; [ "$(bothy exec -- cat README)" = edited ]
bothy exec -- sh -c 'echo back >README'; bothy sync --back --yes; [ "$(cat README)" = back ]
job=$(bothy exec --bg -- sh -c 'echo said; exit 7'); bothy wait "$job" || [ $? = 7 ]; [ "$(bothy logs --job "$job")" = said ]
bothy cp :README copy; cmp README copy; rm copy
bothy snapshot save one --yes; bothy snapshot ls --json | jq -e '.snapshots[0].tag == "one"'
git fetch "$(bothy remote)"; git rev-parse bothy/t-script/main
[ "$(bothy run -- cat README)" = back ]
bothy down; bothy exec -- true || [ $? = 5 ]
bothy rm t-script --yes --force; bothy ps || [ $? = 4 ]
git checkout README
"#;

#[test]
#[ignore = "needs VM tools"]
fn all_that_the_last_release_has_stored_opens_and_its_scripts_work() {
    let scenario = Scenario::begin().on_a_copy_of_the_cache(&[""]);
    let program = std::env::var_os("BOTHY_TEST_EARLIER").expect("use tests/run, or set BOTHY_TEST_EARLIER");
    let earlier = |project: &Project, arguments: &str| scenario.command(&program).words(arguments).dir(&project.dir);
    let running = scenario.checkout("t-running", "secrets: [TOKEN]\nnetwork: {allow: [a.test]}");
    earlier(&running, "secrets set TOKEN --vm t-running").input("a-value").ok();
    let [stopped, suspended] = ["t-stopped", "t-suspended"].map(|name| scenario.checkout(name, "network: {allow: []}"));
    let plant =
        "exec -- sh -c 'hostname | tee ~/work | sudo tee /etc/work; setsid sleep 7005 >/dev/null 2>&1 </dev/null &'";
    for project in [&stopped, &suspended, &running] {
        earlier(project, "up --yes").ok();
        earlier(project, plant).ok();
    }
    earlier(&running, "network allow b.test").ok();
    earlier(&stopped, "down").ok();
    earlier(&stopped, "snapshot save elder --yes").ok();
    earlier(&stopped, "fork t-stopped t-fork --yes").ok();
    earlier(&suspended, if on_lima() { "down" } else { "down --suspend" }).ok();

    let state = "exec --vm VM -- sh -c 'cat ~/work /etc/work README | xargs; pgrep -cfx \"sleep 7005\" || true'";
    let assert_has = |vm: &str, source: &str, programs: bool| {
        let found = scenario.bothy(&state.replace("VM", vm)).ok().text();
        assert_eq!(found, format!("{source} {source} first\n{}", u8::from(programs)), "in {vm}");
    };
    assert_has("t-fork", "t-stopped", false);
    for (project, programs) in [(&running, true), (&stopped, false), (&suspended, !on_lima())] {
        project.bothy("up").ok();
        assert_has(&project.vm_name(), &project.vm_name(), programs);
    }
    let rules = running.bothy("network ls --json").ok().json();
    assert_eq!(Vec::from_iter(items(&rules["rules"]).iter().map(|it| string(&it["rule"]))), ["a.test", "b.test"]);
    running.exec("curl -fsS --max-time 60 http://c.test").fails_in_guest().says("403");
    running.bothy("restart").ok();
    assert_eq!(running.guest("printenv TOKEN"), "a-value");
    stopped.guest("rm ~/work");
    stopped.bothy("snapshot restore elder --vm t-stopped --yes").ok();
    assert_has("t-stopped", "t-stopped", false);

    for program in [program.clone(), Scenario::binary()] {
        let project = scenario.checkout("t-script", "");
        let script = format!("bothy() {{ \"$0\" \"$@\"; }}{SCRIPT}");
        scenario.command("bash").arg("-exc").arg(script).arg(program).dir(&project.dir).ok();
        std::fs::remove_dir_all(&project.dir).unwrap();
        scenario.bothy("gc --yes").ok();
    }
}
