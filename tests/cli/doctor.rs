//! `doctor`, `secrets` and `autostop`, as far as they go without a VM.

use std::process::Command;

use serde_json::Value;

use super::World;

/// As `status: message`.
fn findings(report: &Value, check: &str) -> Vec<String> {
    let of_check = report["checks"].as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    let line = |finding: &Value| {
        assert_eq!(finding["status"] == "ok", finding["fix"].as_array().unwrap().is_empty(), "{finding}");
        format!("{}: {}", finding["status"].as_str().unwrap(), finding["message"].as_str().unwrap())
    };
    of_check.map(line).collect()
}

#[test]
fn doctor_names_each_trouble_with_its_fix() {
    let world = World::with_file("secrets: [TOKEN, OTHER]\nnetwork: {allow: [apt]}");
    world.write("shop/.project.schema.json", "{}");
    world.bothy("secrets set TOKEN file:gone --host api.example").exits(0);
    let report = world.bothy("doctor --json").exits(1).json();
    // This world has no PATH.
    assert!(findings(&report, "backend")[0].starts_with("failed"));
    assert!(findings(&report, "ssh config")[0].starts_with("warning"));
    assert!(findings(&report, "disk space")[0].contains(" free for "));
    assert!(findings(&report, "schema")[0].starts_with("warning"));
    assert_eq!(findings(&report, "changes"), ["warning: the project has no VM yet"]);
    assert_eq!(findings(&report, "withheld").len(), 2);
    let secrets = findings(&report, "secret");
    assert!(secrets[0].starts_with("failed: cannot get the secret TOKEN") && secrets[1].contains("policy refuses"));

    world.write("shop/gone", "back");
    world.bothy("init --yes").exits(0);
    let report = world.bothy("doctor --json").json();
    assert!(findings(&report, "secret")[0].starts_with("ok") && findings(&report, "ssh config")[0].starts_with("ok"));
}

#[test]
fn an_empty_or_dead_ssh_agent_is_named() {
    let world = World::without_file();
    for (script, expected) in [
        (None, "warning: cannot run ssh-add"),
        (Some("exit 0"), "ok: it holds keys"),
        (Some("exit 1"), "warning: the agent holds no key"),
        (Some("exit 2"), "warning: no agent answers"),
    ] {
        script.inspect(|script| world.write_program("bin/ssh-add", script));
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_bothy"));
        doctor.args(["doctor", "--json"]).current_dir(world.path("shop")).env_clear().env("BOTHY_ACCEL", "tcg");
        let places = [("HOME", ""), ("BOTHY_HOME", "bothy"), ("PATH", "bin"), ("SSH_AUTH_SOCK", "agent")];
        doctor.envs(places.map(|(name, place)| (name, world.path(place))));
        let found = findings(&serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap(), "ssh agent");
        assert!(found[0].starts_with(expected), "{found:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_and_those_that_it_starts_are_found_with_a_desktops_short_path() {
    let world = World::with_file("").with_path("bin");
    world.write("bothy/config.yaml", "{base_source: cloud-image, accel: tcg}");
    for program in ["qemu-system-x86_64", "qemu-system-aarch64"] {
        world.write_program(&format!(".local/bin/{program}"), "its-helper");
    }
    for program in ["qemu-img", "ssh", "git"] {
        world.write_program(&format!(".local/bin/{program}"), "");
    }
    world.write(".local/share/qemu/edk2-aarch64-code.fd", "");
    world.write_program(".nix-profile/bin/its-helper", "echo QEMU emulator version 10.7.0");
    let found = findings(&world.bothy("doctor --json").json(), "backend").concat();
    assert!(found.starts_with("ok") && found.contains("10.7"), "{found}");
}

#[test]
#[cfg(target_os = "linux")]
fn user_namespaces_are_tried() {
    let world = World::with_file("").with_path("bin");
    world.write("bothy/config.yaml", "accel: tcg");
    for (script, expected) in [("exit 0", "ok"), ("echo no uid_map >&2; exit 1", "warning: the sandbox and")] {
        world.write_program("bin/unshare", script);
        let found = findings(&world.bothy("doctor --json").json(), "namespaces").concat();
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn an_include_that_has_slipped_below_a_host_is_named_and_added_again() {
    let world = World::with_file("");
    let status = || findings(&world.bothy("doctor --json").json(), "ssh config").concat();
    world.bothy("init").exits(3).says("Include");
    world.bothy("init --yes").exits(0);
    let slipped = format!("host=work\r\n  User me\r\n{}", world.read(".ssh/config"));
    world.write(".ssh/config", &slipped);
    assert!(status().starts_with("warning"));
    world.bothy("init --yes").exits(0);
    assert!(status().starts_with("ok") && world.read(".ssh/config").ends_with(&slipped));
}

#[test]
fn the_fix_for_a_stale_schema_works_from_any_folder_and_through_no_link() {
    let world = World::with_file("");
    world.write("precious", "mine");
    std::os::unix::fs::symlink("../precious", world.path("shop/.project.schema.json")).unwrap();
    let report = world.bothy("doctor --json").json();
    let stale = report["checks"].as_array().unwrap().iter().find(|finding| finding["check"] == "schema").unwrap();
    let script = format!("bothy() {{ echo \"$1\"; }}; {}", stale["fix"][0].as_str().unwrap());
    assert!(Command::new("sh").args(["-c", &script]).current_dir(world.path("")).status().unwrap().success());
    assert_eq!([world.read("precious"), world.read("shop/.project.schema.json")], ["mine", "schema\n"]);
}

#[test]
#[cfg(target_os = "linux")]
fn password_managers_are_asked_as_they_expect() {
    let world = World::with_file("").with_path("bin");
    for program in ["op", "secret-tool"] {
        world.write_program(&format!("bin/{program}"), "echo \"$@\" >>\"$HOME/calls\"; echo value");
    }
    world.bothy("secrets set A 'op://dev/my item/token'").exits(0);
    world.bothy("secrets set B keychain:shop").exits(0);
    assert!(findings(&world.bothy("doctor --json").json(), "secret").iter().all(|finding| finding.starts_with("ok")));
    assert_eq!(world.read("calls"), "read --no-newline op://dev/my item/token\nlookup service shop\n");
}

#[test]
fn a_mistake_in_an_own_preset_is_named() {
    let world = World::with_file("network: {allow: [corp]}");
    world.write("bothy/presets/corp.yaml", "hosts: [nexus]");
    world.bothy("check").exits(2).says("nexus:443");
    std::fs::rename(world.path("bothy/presets/corp.yaml"), world.path("bothy/presets/corp.yml")).unwrap();
    world.bothy("check").exits(2).says("corp.yml is not read");
}

#[test]
fn a_preset_without_its_pack_names_the_pack() {
    let world = World::with_file("network: {allow: [npm]}");
    world.bothy("check").exits(2).says("add `node` to `packs`");
    assert!(findings(&world.bothy("doctor --json").exits(1).json(), "project")[0].contains("pack `node`"));
    World::with_file("network: {allow: [githbu]}").bothy("check").exits(2).says("github");
}

#[test]
fn a_value_in_place_of_a_reference_is_not_repeated() {
    let world = World::with_file("");
    assert!(!world.bothy("secrets set TOKEN hunter2").exits(2).stderr.contains("hunter2"));
    world.bothy("secrets set PATH env:HOME").exits(2);
    world.bothy("secrets set TOKEN env:HOME --vm other").exits(4);
    world.bothy("secrets set TOKEN env:HOME --path ../outside").exits(2);
    assert_eq!(world.bothy("secrets ls --json").exits(0).json()["secrets"], serde_json::json!([]));
}

#[test]
#[cfg(target_os = "linux")]
fn autostop_installs_a_timer_that_runs_down_idle() {
    let world = World::with_file("");
    world.bothy("autostop on").exits(1);
    assert_eq!(world.bothy("autostop status --json").exits(0).json()["on"], false);

    world.write_program("bin/systemctl", "echo \"$@\" >>\"$HOME/calls\"");
    let world = world.with_path("bin");
    world.bothy("autostop on --idle 45m").exits(0);
    assert_eq!(world.bothy("autostop status --json").exits(0).json()["idle_seconds"], 2700);
    let units = || Vec::from_iter(std::fs::read_dir(world.path(".config/systemd/user")).unwrap().flatten());
    let texts = String::from_iter(units().iter().map(|unit| std::fs::read_to_string(unit.path()).unwrap()));
    assert!(texts.contains(r#""down" "--idle=2700s""#) && texts.contains("BOTHY_HOME="), "{texts}");

    world.bothy("autostop off").exits(0);
    assert!(units().is_empty() && world.read("calls").contains("--user disable --now bothy-autostop"));
}
