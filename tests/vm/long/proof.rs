//! The test that a Mac's confinement has to pass, on a QEMU whose own works, is left off, or keeps it from starting.

use serde_json::json;

use crate::network::confinement::Listeners;
use crate::support::{Scenario, read_json};

const LEFT_OFF: &str =
    r#"for word; do shift; set -- "$@" "$(printf '%s\n' "$word" | sed s/restrict=on/restrict=off/)"; done"#;
const HANGS: &str = r#"case "$*" in *restrict=on*) set -- "$@" -S ;; esac"#;
const FAILS_WITH_A_SHARE: &str = r#"case "$*" in *vhost-user-fs*) case "$*" in *restrict=on*) exit 1 ;; esac ;; esac"#;
const ALWAYS_ON: &str =
    r#"for word; do shift; set -- "$@" "$(printf '%s\n' "$word" | sed s/restrict=off/restrict=on/)"; done"#;

#[test]
#[ignore = "needs VM tools"]
fn only_a_failed_attempt_to_get_out_makes_it_the_hosts_enforcement() {
    let (mut scenario, listeners) = (Scenario::begin().on_a_copy_of_the_cache(&[""]), Listeners::new());
    let name = format!("qemu-system-{}", std::env::consts::ARCH);
    let (qemu, folder) = (which::which(&name).unwrap(), scenario.stand_ins(&[]));
    scenario.variables.push(("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()).into()));
    scenario.variables.push(("BOTHY_PROVE_CONFINEMENT", "true".into()));
    let (project, proofs) = (scenario.checkout("t-proved", ""), scenario.state().join("confinement.json"));

    for (meddling, verdict, by) in [
        ("", "holds", "host"),
        (LEFT_OFF, "leaks", "guest"),
        (HANGS, "does_not_start", "guest"),
        (FAILS_WITH_A_SHARE, "does_not_start", "guest"),
        (ALWAYS_ON, "shows_nothing", "guest"),
    ] {
        scenario.stand_ins(&[(&name, &format!("{meddling}\nexec {} \"$@\"", qemu.display()))]);
        let _ = std::fs::remove_file(&proofs);
        // The second round finds the VM of the first, as after an upgrade of macOS.
        project.up().says("Testing, once");
        assert_eq!(Vec::from_iter(read_json(&proofs)["verdicts"].as_object().unwrap().values()), [verdict]);
        let network = &project.ps()["network"];
        assert_eq!((&network["enforcement"], &network["locked"]), (&json!(by), &json!(by == "guest")));
        assert_eq!(listeners.reached_by(&project, by == "host"), [].into());
        assert!(!project.up().stderr.contains("Testing"));
        if by == "guest" {
            if meddling == LEFT_OFF {
                project.bothy("network unlock --yes").ok();
                assert!(listeners.reached_by(&project, true).contains("tcp"));
            }
            project.bothy("rm t-proved --yes --force --purge").ok();
        }
    }
}
