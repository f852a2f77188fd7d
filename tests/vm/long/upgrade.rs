//! What the last release has made, which `BOTHY_TEST_EARLIER` names, under this one.

use crate::network::confinement::Listeners;
use crate::support::{Scenario, on_lima};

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
