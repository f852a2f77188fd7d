//! Typed secrets, with a real GNOME Keyring on a bus of its own.
//!
//! The ignored tests need `dbus-daemon`, `dbus-send`, `gnome-keyring-daemon` and `secret-tool`.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bothy::host::wait;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Outcome, World};

const DEADLINE: Duration = Duration::from_secs(60);
const NO_KEYCHAIN: &str = "there is no keychain, so TOKEN is kept unencrypted in a file";
/// It names no folder of services, so nothing is started on demand, and nothing can show a dialog.
const BUS_CONFIG: &str = r#"<busconfig>
  <type>session</type>
  <listen>unix:tmpdir=/tmp</listen>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"#;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A world in which bothy looks for a keychain, on a bus that is there only once it is started.
struct Desktop {
    keyring: Option<Running>,
    bus: Option<Running>,
    world: World,
}

impl Desktop {
    fn without_bus() -> Self {
        Self { keyring: None, bus: None, world: World::with_file("") }
    }

    fn with_keyring() -> Self {
        let mut desktop = Self::without_bus();
        desktop.start_bus();
        desktop.start_keyring(Some("password"));
        desktop
    }

    fn address(&self) -> String {
        format!("unix:path={}", self.world.path("bus").display())
    }

    fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.world.path(""));
        command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, self.world.path(""))));
        command.envs(["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"].map(|name| (name, self.address())));
        command
    }

    fn start_bus(&mut self) {
        self.world.write("bus.conf", BUS_CONFIG);
        let mut daemon = self.tool("dbus-daemon");
        daemon.args(["--nofork", "--config-file=bus.conf", "--address", &self.address()]);
        self.bus = Some(Running(daemon.stderr(Stdio::null()).spawn().unwrap()));
        self.await_service(false);
    }

    /// The password makes or unlocks the keyring.
    fn start_keyring(&mut self, password: Option<&str>) {
        self.stop_keyring();
        self.world.write("password", password.unwrap_or_default());
        let mut daemon = self.tool("gnome-keyring-daemon");
        daemon.args(["--foreground", "--components=secrets"]).args(password.map(|_| "--unlock"));
        daemon.stdin(File::open(self.world.path("password")).unwrap()).stdout(Stdio::null()).stderr(Stdio::null());
        self.keyring = Some(Running(daemon.spawn().unwrap()));
        self.await_service(true);
    }

    fn stop_keyring(&mut self) {
        self.keyring = None;
        self.await_service(false);
    }

    fn await_service(&self, is_there: bool) {
        let mut ask = self.tool("dbus-send");
        ask.args(["--session", "--print-reply", "--dest=org.freedesktop.DBus", "/"]);
        ask.args(["org.freedesktop.DBus.NameHasOwner", "string:org.freedesktop.secrets"]);
        let answer = format!("boolean {is_there}");
        wait::until_true("the bus", DEADLINE, || Ok(Outcome::from(ask.output()?).stdout.contains(&answer))).unwrap();
    }

    fn command(&self, arguments: &str, input: &[u8]) -> Command {
        self.world.write("input", input);
        let mut command = self.world.command(arguments);
        command.env_remove("BOTHY_KEYCHAIN").env("DBUS_SESSION_BUS_ADDRESS", self.address());
        command.stdin(File::open(self.world.path("input")).unwrap());
        command
    }

    fn bothy(&self, arguments: &str) -> Outcome {
        self.command(arguments, b"").output().unwrap().into()
    }

    fn type_in(&self, arguments: &str, value: impl AsRef<[u8]>) -> Outcome {
        self.command(&format!("secrets set {arguments}"), value.as_ref()).output().unwrap().into()
    }

    /// What `doctor` says after fetching the only secret.
    fn fetched(&self) -> String {
        let report = self.bothy("doctor --json").json();
        report["checks"].as_array().unwrap().iter().find(|finding| finding["check"] == "secret").unwrap().to_string()
    }

    /// The values in the keychain, as another program finds them.
    fn items(&self) -> Vec<Vec<u8>> {
        let search = self.tool("secret-tool").args(["search", "--all", "application", "bothy"]).output().unwrap();
        let listing = Outcome::from(search).exits(0).stdout;
        let texts = listing.lines().filter_map(|line| line.strip_prefix("secret = "));
        let mut values: Vec<_> = texts.map(|text| BASE64_STANDARD.decode(text).unwrap()).collect();
        values.sort();
        values
    }

    fn vault_files(&self) -> Vec<Vec<u8>> {
        let entries = walkdir::WalkDir::new(self.world.path("bothy/state/secrets")).into_iter().flatten();
        entries.filter_map(|entry| std::fs::read(entry.path()).ok()).collect()
    }

    fn has_in_a_file(&self, value: &str) -> bool {
        self.vault_files().iter().any(|file| String::from_utf8_lossy(file).contains(value))
    }

    /// A stopped VM with no disks.
    fn add_vm(&self) {
        self.world.write("bothy/state/vms/shop/vm.json", include_str!("../fixtures/state-1/vms/shop/vm.json"));
    }
}

#[test]
fn without_a_bus_the_value_goes_to_a_file_and_set_says_so() {
    let desktop = Desktop::without_bus();
    desktop.type_in("TOKEN", "hunter2").exits(0).says(NO_KEYCHAIN);
    assert!(desktop.has_in_a_file("hunter2") && desktop.fetched().contains("comes from a stored value"));

    // The socket of a bus that has ended.
    drop(UnixListener::bind(desktop.world.path("bus")).unwrap());
    desktop.type_in("TOKEN --vm shop", "hunter3").exits(0).says(NO_KEYCHAIN);
    assert!(!desktop.bothy("secrets set TOKEN env:HOME").exits(0).stderr.contains("keychain"));
    assert!(!desktop.has_in_a_file("hunter2"));
}

#[test]
fn ctrl_c_ends_the_wait_for_a_keychain_and_the_switch_avoids_it() {
    let desktop = Desktop::without_bus();
    let silent_bus = UnixListener::bind(desktop.world.path("bus")).unwrap();
    silent_bus.set_nonblocking(true).unwrap();
    let mut set = Running(desktop.command("secrets set TOKEN", b"hunter2").stderr(Stdio::null()).spawn().unwrap());
    let (mut call, _) = wait::until("a call", DEADLINE, || Ok(silent_bus.accept().ok())).unwrap();
    call.set_read_timeout(Some(DEADLINE)).unwrap();
    call.read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&set.0), Signal::INT).unwrap();
    assert_eq!(wait::until("its end", DEADLINE, || Ok(set.0.try_wait()?)).unwrap().code(), Some(130));
    assert!(desktop.vault_files().is_empty());

    let switched = |value| desktop.command("secrets set TOKEN", b"hunter2").env("BOTHY_KEYCHAIN", value).output();
    Outcome::from(switched("of").unwrap()).exits(2).says("`auto` or `off`");
    Outcome::from(switched("off").unwrap()).exits(0).says(NO_KEYCHAIN);
    assert!(silent_bus.accept().is_err());
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn any_bytes_are_kept_in_the_keychain_until_they_are_replaced_or_removed() {
    let mut desktop = Desktop::with_keyring();
    let longest: Vec<u8> = (0..=255).cycle().take(64 << 10).collect();
    desktop.type_in("TOKEN --path key", &longest).exits(0).says("kept in the keychain");
    desktop.start_keyring(Some("password"));
    assert!(desktop.items() == [longest] && desktop.fetched().contains("TOKEN comes from the keychain"));

    desktop.type_in("TOKEN", "hunter2").exits(0);
    assert_eq!(desktop.items(), [b"hunter2"]);
    assert!(!desktop.has_in_a_file("hunter2") && !desktop.has_in_a_file(&BASE64_STANDARD.encode("hunter2")));
    assert_eq!(desktop.bothy("secrets ls --json").json()["secrets"][0]["reference"], "the keychain");
    desktop.bothy("secrets set TOKEN env:HOME").exits(0);
    assert!(desktop.items().is_empty());

    desktop.type_in("TOKEN", "for any").exits(0);
    desktop.type_in("TOKEN --vm shop", "to come").exits(0);
    desktop.bothy("secrets rm TOKEN").exits(0);
    assert_eq!(desktop.items(), [b"to come"]);
    desktop.bothy("secrets rm TOKEN --vm shop").exits(0);
    assert!(desktop.items().is_empty() && desktop.vault_files().is_empty());
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn a_value_in_a_file_works_on_and_moves_when_it_is_set_again() {
    let mut desktop = Desktop::without_bus();
    desktop.start_bus();
    desktop.type_in("TOKEN", "no service").exits(0).says(NO_KEYCHAIN);
    desktop.start_keyring(None);
    desktop.type_in("TOKEN", "no keyring").exits(0).says(NO_KEYCHAIN);

    desktop.start_keyring(Some("password"));
    assert!(desktop.fetched().contains("TOKEN comes from a stored value"));
    desktop.type_in("TOKEN", "hunter2").exits(0);
    assert!(desktop.items() == [b"hunter2"] && !desktop.has_in_a_file("no keyring"));
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn a_locked_keychain_is_an_error_and_changes_nothing() {
    let mut desktop = Desktop::with_keyring();
    desktop.type_in("TOKEN", "hunter2").exits(0);
    let before = desktop.vault_files();
    desktop.start_keyring(None);
    for arguments in ["TOKEN", "OTHER", "TOKEN env:HOME"] {
        desktop.type_in(arguments, "hunter3").exits(1).says("the keychain is locked");
    }
    desktop.bothy("secrets rm TOKEN").exits(1).says("the keychain is locked");
    assert!(desktop.fetched().contains("the keychain is locked"));
    assert_eq!(desktop.vault_files(), before);
    desktop.bothy("secrets set OTHER env:HOME").exits(0);

    desktop.start_keyring(Some("password"));
    assert_eq!(desktop.items(), [b"hunter2"]);
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn an_item_that_is_out_of_reach_goes_later_and_one_that_is_gone_is_named() {
    let mut desktop = Desktop::with_keyring();
    desktop.type_in("TOKEN", "hunter2").exits(0);
    desktop.stop_keyring();
    assert!(desktop.fetched().contains("no keychain can be reached"));
    desktop.bothy("secrets rm TOKEN").exits(0).says("still in the keychain");
    desktop.start_keyring(Some("password"));
    desktop.bothy("secrets rm TOKEN").exits(4);
    assert!(desktop.items().is_empty() && desktop.vault_files().is_empty());

    desktop.type_in("TOKEN", "hunter2").exits(0);
    assert!(desktop.tool("secret-tool").args(["clear", "application", "bothy"]).status().unwrap().success());
    assert!(desktop.fetched().contains("no longer there"));
    desktop.bothy("secrets rm TOKEN").exits(0);
    assert!(desktop.vault_files().is_empty());
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn each_state_folder_has_its_own_items() {
    let desktop = Desktop::with_keyring();
    let elsewhere = |home, arguments| {
        let mut command = desktop.command(arguments, b"theirs");
        Outcome::from(command.env("BOTHY_HOME", desktop.world.path(home)).output().unwrap()).exits(0)
    };
    desktop.type_in("TOKEN", "ours").exits(0);
    elsewhere("other", "secrets set TOKEN");
    assert_eq!(desktop.items(), [&b"ours"[..], b"theirs"]);
    elsewhere("other", "secrets rm TOKEN");
    assert!(desktop.tool("cp").args(["-a", "bothy", "copy"]).status().unwrap().success());
    elsewhere("copy", "secrets rm TOKEN");
    assert_eq!(desktop.items(), [b"ours"]);

    std::fs::rename(desktop.world.path("bothy"), desktop.world.path("moved")).unwrap();
    elsewhere("moved", "secrets rm TOKEN");
    assert!(desktop.items().is_empty());
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn a_vm_takes_its_items_along() {
    let desktop = Desktop::with_keyring();
    desktop.add_vm();
    desktop.type_in("TOKEN --vm shop", "hunter2").exits(0).says("kept in the keychain");
    desktop.bothy("rm shop --yes --force").exits(0);
    assert!(desktop.items().is_empty() && desktop.vault_files().is_empty());
}

#[test]
#[ignore = "needs GNOME Keyring"]
fn a_vm_is_removed_without_the_keychain_and_gc_finishes() {
    let troubles: [fn(&mut Desktop); 3] = [
        Desktop::stop_keyring,
        |desktop| desktop.start_keyring(None),
        |desktop| kill_process(Pid::from_child(&desktop.keyring.as_ref().unwrap().0), Signal::STOP).unwrap(),
    ];
    for trouble in troubles {
        let mut desktop = Desktop::with_keyring();
        desktop.add_vm();
        desktop.type_in("TOKEN --vm shop", "hunter2").exits(0);
        trouble(&mut desktop);
        desktop.bothy("rm shop --yes --force").exits(0);
        assert!(!desktop.world.path("bothy/state/vms/shop").exists());

        desktop.start_keyring(Some("password"));
        assert_eq!(desktop.items(), [b"hunter2"]);
        desktop.bothy("gc --yes").exits(0);
        assert!(desktop.items().is_empty() && desktop.vault_files().is_empty());
    }
}
