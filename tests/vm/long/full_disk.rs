//! The host's disk fills up under a running guest. The disk is a tmpfs, in namespaces of the test's own.

use std::path::Path;

use crate::support::{Cmd, Running, Scenario, eventually, on_lima};

/// Holds the namespaces open.
fn mount_small_disk(folder: &Path) -> Running {
    let script = r#"mkdir "$1"; mount -t tmpfs -o size=90% small "$1"; echo mounted; exec sleep 3600"#;
    let holder = Cmd::new("unshare").words("--map-root-user --mount sh -ec").arg(script).arg("sh").arg(folder).start();
    eventually("the small disk", || holder.stdout().contains("mounted"));
    holder
}

#[test]
#[ignore = "needs VM tools"]
#[expect(clippy::print_stderr, reason = "says that it was skipped")]
fn a_guest_waits_for_room_and_loses_nothing() {
    if on_lima() {
        eprintln!("skipped: Lima refuses root, which the user is in these namespaces");
        return;
    }
    let scenario = Scenario::begin();
    scenario.build_image("");
    let (project, disk) = (scenario.checkout("t-full", ""), scenario.dir.join("d"));
    let holder = mount_small_disk(&disk);
    let inside = |script: &str| {
        let enter = scenario.command("nsenter").words(&format!("--preserve-credentials -U -m -t {}", holder.id()));
        let shell = enter.words("sh -ec").arg(format!("cd \"$PROJECT\"; bothy() {{ \"$BOTHY\" \"$@\"; }}; {script}"));
        shell.env("PROJECT", &project.dir).env("BOTHY", Scenario::binary()).env("BOTHY_HOME", disk.join("h"))
    };
    // `mount` would repeat the disk's owner, whose id means nothing in the namespace.
    let resize = |size: &str| {
        inside(&format!("mount --options-mode ignore --options-source disable -o remount,size={size} ../d")).ok()
    };
    // Saved memory stays on a real disk: a tmpfs needs room even to read a hole in a mapped file.
    let copy = r#"cp -a "$CACHE" "$BOTHY_HOME"; mount --bind "$CACHE/state/builds" "$BOTHY_HOME/state/builds""#;
    inside(copy).env("CACHE", &scenario.home).ok();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        inside("bothy up --yes; bothy snapshot save before").ok();
        inside("bothy up t-spare --memory 1GiB --disk 8GiB --yes; bothy rm t-spare --yes").ok().says("trash restore");
        resize("$(($(df --output=used -k ../d | tail -n 1) * 21 / 20))k");
        eventually("the trash to give way unasked", || inside("ls \"$BOTHY_HOME/state/trash\"").ok().text().is_empty());
        eventually("that to be told", || inside("bothy ls").ok().stderr.contains("deleted t-spare"));
        inside("bothy rm t-full --force").exits(3).says("cannot be kept").says("nearly full");

        let writer =
            inside("bothy exec -- sh -ec 'echo waiting; sleep 8; yes work | head -c 50M >~/work; sync'").start();
        eventually("the writer", || writer.stdout().contains("waiting"));
        resize("$(df --output=used -k ../d | tail -n 1 | tr -d ' ')k");

        eventually("the guest to pause", || inside("bothy up").run().stderr.contains("no space left"));
        inside("bothy snapshot save").fails();
        inside("bothy fork t-full t-fork --from before").fails();
        resize("90%");
        inside("bothy up").ok();
        writer.wait().exited(0);
        let check = "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; yes work | head -c 50M | cmp - ~/work";
        inside(&format!("bothy exec -- sh -ec '{check}'")).ok();
        assert_eq!(inside("bothy snapshot ls | wc -l; bothy ls | wc -l").ok().text(), "2\n2");
    }));
    resize("90%");
    inside("for vm in t-fork t-full; do bothy rm $vm --yes --force --purge || true; done").ok();
    outcome.unwrap();
}
