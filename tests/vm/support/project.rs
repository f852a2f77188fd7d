//! A project's folder on the host, and its VM.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::{Cmd, Machinery, Outcome, SHORT_DEADLINE, Scenario, changes, eventually, get, items, read, string, write};

/// One size nearly everywhere, since each needs its own saved memory.
const SIZE: [&str; 3] = ["cpus: 2", "memory: 1GiB", "disk: 8GiB"];

pub struct Project<'a> {
    pub scenario: &'a Scenario,
    pub dir: PathBuf,
}

impl Project<'_> {
    /// Writes the project file, with the usual size wherever `file` gives none.
    pub fn describe(&self, file: &str) {
        let is_given = |setting: &str| file.lines().any(|line| line.split(':').next() == setting.split(':').next());
        let size: Vec<&str> = SIZE.into_iter().filter(|setting| !is_given(setting)).collect();
        self.write(".project.yaml", &format!("{file}\n{}\n", size.join("\n")));
    }

    /// A linked worktree beside it, at the same commit, with the same project file.
    pub fn worktree(&self, name: &str) -> Self {
        self.host(&format!("git worktree add -qd ../{name} && cp .project.yaml ../{name}"));
        Self { scenario: self.scenario, dir: self.dir.with_file_name(name) }
    }

    pub fn write(&self, path: &str, text: &str) {
        write(self.dir.join(path), text);
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        read(self.dir.join(path))
    }

    pub fn bothy(&self, arguments: &str) -> Cmd {
        self.scenario.bothy(arguments).dir(&self.dir)
    }

    /// The output of a shell script that runs in the checkout.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.scenario.command("sh").arg("-ec").arg(script).dir(&self.dir).limit(SHORT_DEADLINE).ok().text()
    }

    /// The output of a shell script that runs in the guest's copy.
    #[track_caller]
    pub fn guest(&self, script: &str) -> String {
        self.exec(script).ok().text()
    }

    pub fn exec(&self, script: &str) -> Cmd {
        self.bothy("exec -- sh -ec").arg(script).limit(SHORT_DEADLINE)
    }

    pub fn bash(&self, script: &str) -> Cmd {
        self.bothy("exec -- bash -ec").arg(script).limit(SHORT_DEADLINE)
    }

    #[track_caller]
    pub fn await_guest(&self, script: &str, expected: &str) {
        eventually(&format!("`{script}` to print {expected:?}"), || self.exec(script).run().text() == expected);
    }

    /// Applies the file, and demands that a second plan is empty.
    #[track_caller]
    pub fn up(&self) -> Outcome {
        let outcome = self.bothy("up --yes --json").ok();
        self.assert_settled();
        outcome
    }

    /// Changes the file, demands exactly this plan, and applies it.
    #[track_caller]
    pub fn change(&self, file: &str, expected: &[&str]) -> Outcome {
        self.describe(file);
        assert_eq!(self.plan(), expected);
        let outcome = self.up();
        assert_eq!(changes(&outcome.json()["changes"]), expected, "what was applied is not what was previewed");
        outcome
    }

    #[track_caller]
    pub fn plan(&self) -> Vec<String> {
        changes(&self.bothy("up --preview --json").ok().json()["changes"])
    }

    /// The commands that the plan prints for what it withholds.
    #[track_caller]
    pub fn withheld(&self) -> Vec<String> {
        let plan = self.bothy("up --preview --json").ok().json();
        items(&plan["withheld"]).iter().map(|change| string(&change["command"])).collect()
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        assert_eq!(self.plan(), [""; 0], "the plan is not empty");
    }

    #[track_caller]
    pub fn ps(&self) -> Value {
        self.bothy("ps --json").ok().json()
    }

    /// The row of `images ls` for that layer of its file's image. A name alone may also be another commit's layer.
    #[track_caller]
    pub fn layer(&self, name: &str) -> Value {
        let key = self.bothy("images build --json").ok().json()["key"].take();
        let listing = self.bothy("images ls --json").ok().json();
        let rows = || items(&listing["images"]).iter();
        let below = |row: &&Value| {
            let parent = super::read_json(format!("{}/build.json", string(&row["path"])))["parent"].take();
            rows().find(|row| row["build"] == parent)
        };
        let mut layers = std::iter::successors(rows().find(|row| row["key"] == key && row["current"] == true), below);
        layers.find(|row| row["name"] == name).unwrap_or_else(|| panic!("its image has no layer {name}")).clone()
    }

    #[track_caller]
    pub fn vm_name(&self) -> String {
        string(&self.ps()["vm"])
    }

    #[track_caller]
    pub fn machinery(&self) -> Machinery {
        Machinery::of(self.scenario, &self.vm_name())
    }

    /// Changes with every boot of the guest, and with nothing else.
    #[track_caller]
    pub fn boot_id(&self) -> String {
        self.guest("cat /proc/sys/kernel/random/boot_id")
    }

    #[track_caller]
    pub fn host_port(&self, guest_port: u16) -> u16 {
        let status = self.ps();
        let forward = items(&status["ports"]).iter().find(|port| port["guest"] == guest_port).expect("it is forwarded");
        let port = forward["host"].as_u64().unwrap().try_into().unwrap();
        assert!(string(&forward["url"]).contains(&format!(":{port}")), "{forward}");
        port
    }

    /// Waits until a server in the guest delivers this file of the checkout.
    #[track_caller]
    pub fn await_page(&self, guest_port: u16, path: &str) {
        let (port, expected) = (self.host_port(guest_port), self.read(path));
        eventually(&format!("{path} on port {port}"), || get(port, path).as_ref() == Some(&expected));
    }

    /// Whether the guest's clock was read between two readings of the host's, give or take its precision.
    pub fn clock_is_right(&self) -> bool {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let before = now();
        let guest = self.exec("date +%s").run().text().parse::<u64>();
        guest.is_ok_and(|guest| (before - 3..=now() + 3).contains(&guest))
    }

    /// Puts a file that exists nowhere else on the data disk, and flushes it.
    #[track_caller]
    pub fn plant_work(&self) -> Work {
        Work(self.guest("head -c 2M /dev/urandom >~/work.bin; sync; sha256sum <~/work.bin"))
    }

    #[track_caller]
    pub fn assert_whole(&self, work: &Work) {
        assert_eq!(self.guest("touch ~/writable; sha256sum <~/work.bin"), work.0, "work was damaged");
    }
}

/// The checksum of planted work.
pub struct Work(String);
