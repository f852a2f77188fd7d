//! The processes behind a VM, found through bothy's own state, for scenarios that disturb them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::{Cmd, SHORT_DEADLINE, Scenario, eventually, on_lima, read, read_json, string};

pub fn send(id: u32, signal: Signal) {
    // It may have ended by itself a moment ago.
    let _ = kill_process(Pid::from_raw(id.try_into().unwrap()).unwrap(), signal);
}

/// A zombie is not alive: in a container, nothing may ever reap it.
pub fn is_alive(id: u32) -> bool {
    let state = Cmd::new("ps").words(&format!("-o stat= -p {id}")).run().text();
    !state.is_empty() && !state.trim().starts_with('Z')
}

/// The ids and command lines of the processes that mention `text`.
pub(super) fn mentioning(text: &str) -> Vec<String> {
    let all = Cmd::new("ps").words("-A -ww -o pid= -o args=").ok().text();
    all.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
}

pub struct Machinery {
    /// What its processes have on their command lines.
    marks: Vec<String>,
    pub run_dir: PathBuf,
    /// Where QEMU's pid file and monitor are.
    qemu_dir: PathBuf,
    pub lima_instance: Option<String>,
}

impl Machinery {
    pub fn of(scenario: &Scenario, vm: &str) -> Self {
        let record = read_json(scenario.record(vm));
        let id = string(&record["id"]).replace('-', "")[..12].to_owned();
        let run_dir = scenario.state().join("run").join(&id);
        let lima_instance = on_lima().then(|| string(&record["system"]["disk"]));
        let qemu_dir = lima_instance.as_ref().map_or(run_dir.clone(), |name| scenario.state().join("lima").join(name));
        Self { marks: [id].into_iter().chain(lima_instance.clone()).collect(), run_dir, qemu_dir, lima_instance }
    }

    pub fn pid_files(&self) -> Vec<PathBuf> {
        let host_agent = on_lima().then(|| self.qemu_dir.join("ha.pid"));
        [self.run_dir.join("helper.pid"), self.qemu_dir.join("qemu.pid")].into_iter().chain(host_agent).collect()
    }

    #[track_caller]
    pub fn helper(&self) -> u32 {
        read(self.run_dir.join("helper.pid")).trim().parse().unwrap()
    }

    #[track_caller]
    pub fn qemu(&self) -> u32 {
        read(self.qemu_dir.join("qemu.pid")).trim().parse().unwrap()
    }

    /// Waits for a QEMU other than `earlier` whose guest has written to its console, with `limactl start` gone.
    #[track_caller]
    pub fn await_boot_after(&self, earlier: Option<u32>) -> u32 {
        let text = |name: &str| std::fs::read(self.qemu_dir.join(name)).unwrap_or_default();
        let console = if on_lima() { "serial.log" } else { "console.log" };
        let mut id = None;
        eventually("a guest to begin its boot", || {
            id = String::from_utf8_lossy(&text("qemu.pid")).trim().parse().ok();
            let is_starting = |name: &String| !mentioning(&format!(" start {name}")).is_empty();
            id != earlier
                && id.is_some_and(is_alive)
                && !text(console).is_empty()
                && !self.lima_instance.as_ref().is_some_and(is_starting)
        });
        id.unwrap()
    }

    /// Ends every process at once, with no chance to tidy up.
    pub fn cut_power(&self) {
        let ids: Vec<u32> = self.pid_files().iter().map(|file| read(file).trim().parse().unwrap()).collect();
        for signal in [Signal::STOP, Signal::KILL] {
            ids.iter().for_each(|&id| send(id, signal));
        }
        eventually("the VM's processes to die", || !ids.iter().any(|&id| is_alive(id)));
    }

    /// Runs `meanwhile` while neither the guest's processors nor the helper run, as in the host's sleep.
    pub fn asleep<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let helper = self.helper();
        self.tell_qemu("stop");
        send(helper, Signal::STOP);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        send(helper, Signal::CONT);
        self.tell_qemu("cont");
        result.unwrap_or_else(|failure| std::panic::resume_unwind(failure))
    }

    #[track_caller]
    pub fn assert_gone(&self) {
        let left: Vec<String> = self.marks.iter().flat_map(|mark| mentioning(mark)).collect();
        assert!(left.is_empty(), "processes were left: {left:#?}");
    }

    fn tell_qemu(&self, command: &str) {
        // The real path may be too long for a socket.
        let shortcut = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(&self.qemu_dir, shortcut.path().join("vm")).unwrap();
        let mut monitor = UnixStream::connect(shortcut.path().join("vm/qmp.sock")).unwrap();
        monitor.set_read_timeout(Some(SHORT_DEADLINE)).unwrap();
        let mut replies = BufReader::new(monitor.try_clone().unwrap()).lines().map(Result::unwrap);
        for command in ["qmp_capabilities", command] {
            writeln!(monitor, "{}", serde_json::json!({"execute": command})).unwrap();
            let reply = replies.find(|line| line.contains("\"return\"") || line.contains("\"error\"")).unwrap();
            assert!(reply.contains("\"return\""), "{command}: {reply}");
        }
    }
}
