//! `run --count`.

use crate::support::{SHORT_DEADLINE, Scenario, Signal, eventually_within, on_lima};

#[test]
#[ignore = "needs VM tools"]
fn each_shard_has_a_vm_and_one_failure_fails_the_run() {
    let (scenario, count) = (Scenario::begin(), if on_lima() { 2 } else { 8 });
    let project = scenario.checkout("t-shard", "");
    let script = "[ ! -e mine ] && echo $BOTHY_INDEX >mine; echo $BOTHY_INDEX of $BOTHY_COUNT; printf oh >&2; \
                  [ $BOTHY_INDEX != 1 ] || exit 7";
    let run = project.bothy(&format!("run --count {count} --at-once 2 --out mine -- sh -c")).arg(script).exits(7);
    let mut lines = Vec::from_iter(run.text().lines().map(str::to_owned));
    lines.sort();
    assert_eq!(lines, Vec::from_iter((0..count).map(|index| format!("[{index}] {index} of {count}"))));
    run.says("[0] oh\n").says(&format!("1 of {count} failed:\n  [1] with exit code 7"));
    (0..count).for_each(|index| assert_eq!(project.read(&format!("shard-{index}/mine")), format!("{index}\n")));
    assert!(scenario.vms().is_empty());

    // Its two processors are all that some hosts have.
    let fitting = std::thread::available_parallelism().unwrap().get().div_ceil(2);
    let mut running = project.bothy("run --count 1000 -- sh -c").arg("echo begun; sleep 600").start();
    eventually_within(SHORT_DEADLINE, "a shard to begin", || running.stdout().contains("begun"));
    assert!(scenario.vms().len() <= fitting);
    running.signal(Signal::TERM);
    running.wait().exited(130).says("of the 1000 VMs run at once");
    assert!(scenario.vms().is_empty());
}
