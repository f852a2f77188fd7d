//! Starts, forks and snapshots that need no boot.

use crate::support::{Project, Scenario, check_all, eventually, items, on_lima, write};

/// Each line that it is sent adds one to a number that is only in its memory.
const FILE: &str = r#"secrets: [T_TOKEN]
start: |
  trap 'echo cleanly >>~/ends; exit' TERM
  rm -f ~/in ~/out; mkfifo ~/in ~/out; exec 3<>~/in 4<>~/out
  while read -r <&3; do echo $((count += 1)) >&4; done"#;
const COUNT: &str =
    "until [ -p ~/out ] && pgrep -f 'mkfif[o]|/star[t]' >/dev/null; do sleep 0.1; done; echo >~/in; head -n 1 ~/out";

#[test]
#[ignore = "needs VM tools"]
fn memory_spares_a_boot_unless_it_may_hold_a_secret() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-kept", FILE);
    project.up();
    if on_lima() {
        project.bothy("fork t-kept t-live --live --yes").exits(2).says("lima");
        project.bothy("snapshot save --live --yes").exits(2).says("lima");
        return check_all!(&project, [freed_space_goes_back_to_the_host]);
    }
    check_all!(
        &project,
        [
            freed_space_goes_back_to_the_host,
            a_counter_goes_on_in_each_live_fork_and_in_no_other,
            a_live_snapshot_brings_programs_back,
            down_ends_programs_and_up_needs_no_boot,
            memory_that_does_not_fit_is_given_up_after_a_question,
            a_plain_secret_keeps_memory_off_the_disk,
        ]
    );
}

fn in_vm(project: &Project, vm: &str, script: &str) -> String {
    project.bothy(&format!("exec --vm {vm} -- timeout 100 sh -ec")).arg(script).ok().text()
}

fn frees(project: &Project, name: &str) -> u64 {
    let space = project.bothy("space --json").ok().json();
    items(&space["items"]).iter().find(|row| row["name"] == name).unwrap()["frees"].as_u64().unwrap() >> 20
}

fn freed_space_goes_back_to_the_host(project: &Project) {
    let before = frees(project, "t-kept");
    project.guest("yes | head -c 100M | tee ~/large >/var/tmp/large; sync");
    assert!(frees(project, "t-kept") >= before + 190);
    project.guest("rm ~/large /var/tmp/large; sync");
    eventually("the host to regain the space", || frees(project, "t-kept") < before + 50);
}

fn a_counter_goes_on_in_each_live_fork_and_in_no_other(project: &Project) {
    assert_eq!([project.guest(COUNT), project.guest(COUNT)], ["1", "2"]);
    project.bothy("fork t-kept t-one t-two --live").ok();
    project.bothy("fork t-kept t-plain").ok();
    let counts = ["t-one", "t-one", "t-two", "t-plain", "t-kept"].map(|vm| in_vm(project, vm, COUNT));
    assert_eq!(counts, ["3", "4", "3", "1", "3"]);
    let (vms, mut seen) = (["t-one", "t-two", "t-plain", "t-kept"], std::collections::BTreeSet::new());
    for vm in vms {
        assert_eq!(in_vm(project, vm, "cat /proc/sys/kernel/random/boot_id"), project.boot_id());
        let own = in_vm(project, vm, "hostname; cat /etc/machine-id /proc/sys/kernel/random/uuid");
        seen.extend(own.lines().map(str::to_owned));
    }
    assert_eq!(seen.len(), 12, "{seen:?}");
    vms[..3].iter().for_each(|vm| drop(project.bothy(&format!("rm {vm} --yes --force --purge")).ok()));
}

fn a_live_snapshot_brings_programs_back(project: &Project) {
    let count = project.guest(COUNT).parse::<u32>().unwrap();
    project.bothy("snapshot save here --live").ok();
    project.guest(&format!("{COUNT}; {COUNT}"));
    assert!(frees(project, "t-kept@here") > 50);
    project.bothy("snapshot restore here --vm t-kept --yes").ok();
    assert_eq!(project.guest(COUNT), (count + 1).to_string());
    assert!(project.clock_is_right());
}

fn down_ends_programs_and_up_needs_no_boot(project: &Project) {
    let boot = project.boot_id();
    project.guest("rm -f ~/ends; setsid sleep 7004 >/dev/null 2>&1 & sudo setsid sleep 7004 >/dev/null 2>&1 &");
    let machinery = project.machinery();
    project.bothy("down").ok().says("stopped");
    machinery.assert_gone();
    project.bothy("up").ok();
    assert_eq!(project.guest("cat ~/ends; pgrep -cfx 'sleep 7004' || true"), "cleanly\n0");
    assert_eq!((project.boot_id(), project.guest(COUNT)), (boot, "1".to_owned()));
    assert!(project.clock_is_right());
}

fn memory_that_does_not_fit_is_given_up_after_a_question(project: &Project) {
    let boot = project.boot_id();
    project.bothy("down --suspend").ok();
    let file = project.scenario.record("t-kept").with_file_name("memory");
    project.host(&format!(r#"sed -i '1s/"qemu":\[/&9/' '{}'"#, file.display()));
    project.bothy("up").exits(3).says("newer QEMU").says("Programs that run in the VM are ended");
    project.bothy("patch --yes").exits(5).says("newer QEMU");
    assert_eq!(project.scenario.vm("t-kept")["state"], "suspended");
    project.up();
    assert_ne!(project.boot_id(), boot);
}

fn a_plain_secret_keeps_memory_off_the_disk(project: &Project) {
    write(project.scenario.dir.join("token"), "plain");
    project.bothy("secrets set T_TOKEN file:../token --vm t-kept").ok();
    assert_eq!(project.guest("printenv T_TOKEN"), "plain");
    project.bothy("secrets rm T_TOKEN --vm t-kept").ok();
    for command in ["fork t-kept t-live --live", "snapshot save --live"] {
        project.bothy(command).exits(5).says("T_TOKEN");
    }
    project.bothy("down").ok();
    assert!(!project.scenario.record("t-kept").with_file_name("memory").exists());
}
