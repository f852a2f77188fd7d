//! Logs hold no secret, and do not grow without bound.

use crate::support::{Cmd, Project, Scenario, Signal, check_all, eventually, write};

/// The part of every value that is searched for.
const MARKER: &str = "marker-9b3e71c4d0";

const FILE: &str = r#"secrets: [T_LOGGED, T_DOTENV]
setup: |
  tail -f /dev/null &
  . ./.env
  set -x
  echo $T_LOGGED "$PASSWORD"
start: echo "serving with $T_LOGGED"; exec sleep 7006"#;

#[test]
#[ignore = "needs VM tools"]
fn logs_are_masked_and_capped() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-logs", FILE);
    write(scenario.dir.join("value"), format!("it's {MARKER}-1\nand\t{MARKER}-2"));
    write(scenario.dir.join("dotenv"), format!("DEBUG=true\nPASSWORD='{MARKER}-3'\n"));
    project.bothy("secrets set T_LOGGED file:../value --vm t-logs").ok();
    project.bothy("secrets set T_DOTENV file:../dotenv --path .env --vm t-logs").ok();
    check_all!(
        &project,
        [
            setup_and_start_are_masked_and_exec_is_not,
            a_job_masks_what_was_granted_and_revoked_while_it_ran,
            a_flood_keeps_its_end_and_its_exit_code,
            no_log_holds_a_value_and_none_keeps_a_session_open
        ]
    );
}

fn setup_and_start_are_masked_and_exec_is_not(project: &Project) {
    let shown = project.bothy("up --yes").ok().says("+ echo '*** ***");
    assert!(!(shown.text() + &shown.stderr).contains(MARKER));
    assert_eq!(project.bothy("logs --setup").ok().text(), "+ echo '*** ***\n*** ***");
    let mut follower = project.bothy("logs --start -f").start();
    eventually("the log of start", || follower.stdout() == "serving with ***\n");
    follower.signal(Signal::INT);
    follower.wait();
    assert_eq!(project.ps()["start"], "running");
    assert!(project.guest("printenv T_LOGGED").contains(MARKER));
}

fn a_job_masks_what_was_granted_and_revoked_while_it_ran(project: &Project) {
    let script = r#"await() { until [ -e "/dev/shm/$1" ]; do sleep 0.2; done; }
        printf 'waiting: '; await renewed; new=$(</run/bothy/user/secrets/vars/T_LOGGED); : >/dev/shm/read
        await revoked; printf %s "$T_LOGGED ${new:0:9}"; sleep 1; echo "${new:9}""#;
    let job = project.bothy("exec --bg -- bash -c").arg(script).ok().text();
    let follower = project.bothy("logs -f --job").arg(&job).start();
    eventually("a partial line", || follower.stdout() == "waiting: ");
    write(project.scenario.dir.join("value"), format!("{MARKER}-4"));
    project.bothy("secrets sync").ok();
    project.await_guest(": >/dev/shm/renewed; ls /dev/shm/read", "/dev/shm/read");
    project.bothy("secrets rm T_LOGGED --vm t-logs").ok();
    project.guest(": >/dev/shm/revoked");
    assert_eq!(follower.wait().exited(0).text(), "waiting: *** ***");
}

fn a_flood_keeps_its_end_and_its_exit_code(project: &Project) {
    let job = project.bothy("exec --bg -- sh -c").arg("yes 1234567 | head -c 25M; cat .env; exit 7").ok().text();
    project.bothy("wait").arg(&job).exits(7);
    // Through `sed`, so that a failure's report stays short.
    let ends = project.scenario.command("sh").arg("-c").arg(r#""$0" logs t-logs --job "$1" | sed -n '1p;$p'"#);
    let ends = ends.arg(Scenario::binary()).arg(&job).ok().text();
    assert_eq!(ends, "[bothy: 16777216 bytes of output were dropped here]\n***");
    let mib = project.guest(&format!("du -sm ~/.local/state/bothy/jobs/{job} | cut -f1"));
    assert!(mib.parse::<u32>().unwrap() <= 16, "{mib}");
}

fn no_log_holds_a_value_and_none_keeps_a_session_open(project: &Project) {
    project.exec(&format!("grep -rl {MARKER} /var/lib/bothy/user ~/.local/state/bothy")).exits(1);
    Cmd::new("grep").arg("-rl").arg(MARKER).arg(project.scenario.state().join("vms/t-logs")).exits(1);
    // The writers of `start` and of setup's daemon are still there.
    let verdict = project.bothy("down --idle 1s").ok();
    let verdict = verdict.text() + &verdict.stderr;
    assert!(!verdict.contains("a session is open") && !verdict.contains("a job is running"), "{verdict}");
}
