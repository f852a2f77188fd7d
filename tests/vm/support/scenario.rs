//! One scenario's world: the shared home, a folder of its own, and the removal of its VMs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::{Cmd, LEDGER, Project, SHORT_DEADLINE, files_under, items, processes, report, string, write};

/// Only VMs whose names begin like this are ever removed.
const VM_PREFIX: &str = "t-";

const GIT_CONFIG: &str = r#"
[user]
    name = Test Person
    email = test@example.com
[init]
    defaultBranch = main
[alias]
    last = log -1 --format=%s
[credential]
    helper = host-only-helper
[filter "lfs"]
    clean = git-lfs clean -- %f
    smudge = git-lfs smudge -- %f
    process = git-lfs filter-process
    required = true
"#;

/// Scenarios compare listings of the home, so one runs at a time, in this process and among processes.
static TURN: LazyLock<Mutex<std::fs::File>> = LazyLock::new(|| {
    report::show_commands_on_panic();
    fs_err::create_dir_all(shared_home()).unwrap();
    let lock = std::fs::File::create(beside_home(".lock")).unwrap();
    // The process that started this one holds it.
    if !super::closed_network::is_inside() {
        lock.try_lock().expect("another run is using BOTHY_TEST_HOME");
    }
    Mutex::new(lock)
});

pub fn backend() -> String {
    std::env::var("BOTHY_BACKEND").unwrap_or_else(|_| "qemu".to_owned())
}

pub fn on_lima() -> bool {
    backend() == "lima"
}

pub(super) fn shared_home() -> PathBuf {
    let home = std::env::var_os("BOTHY_TEST_HOME").expect("use tests/run, or set BOTHY_TEST_HOME to a spare folder");
    std::path::absolute(home).unwrap().components().collect()
}

fn beside_home(suffix: &str) -> PathBuf {
    let mut path = shared_home().into_os_string();
    path.push(suffix);
    path.into()
}

fn copied_home() -> PathBuf {
    beside_home(".copy")
}

pub struct Scenario {
    pub home: PathBuf,
    /// For checkouts and other files, outside any repository.
    pub dir: PathBuf,
    /// For every command, on top of the usual.
    pub variables: Vec<(&'static str, OsString)>,
    _temporary: tempfile::TempDir,
    _turn: MutexGuard<'static, std::fs::File>,
}

impl Scenario {
    pub fn begin() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let temporary = tempfile::tempdir().unwrap();
        let dir = temporary.path().canonicalize().unwrap();
        let ignores = dir.join("gitignore");
        write(&ignores, "*.swp\n");
        write(dir.join("gitconfig"), format!("{GIT_CONFIG}[core]\n    excludesFile = {}\n", ignores.display()));
        let scenario = Self { home: shared_home(), dir, variables: Vec::new(), _temporary: temporary, _turn: turn };
        // What an interrupted run left.
        scenario.clean_up();
        scenario.own_pack("ledger", &LEDGER);
        scenario
    }

    /// Moves to a copy of the home, for scenarios that remove, refresh or add images.
    pub fn on_a_copy_of_the_cache(mut self, images: &[&str]) -> Self {
        images.iter().for_each(|file| self.build_image(file));
        Cmd::new("cp").arg("-a").arg(&self.home).arg(copied_home()).ok();
        self.home = copied_home();
        self
    }

    /// Moves to a home that has nothing yet, as on a first run.
    pub fn on_an_empty_home(mut self) -> Self {
        self.home = copied_home();
        self
    }

    /// Moves to a home that is kept between runs, for a base that takes long to make. All layers on it are removed.
    pub fn on_a_home_with_only_its_base(mut self, name: &str) -> Self {
        self.home = shared_home().with_file_name(format!("{name}-{}", backend()));
        self.clean_up();
        self.images("core").iter().for_each(|core| drop(self.bothy("images rm").arg(string(&core["key"])).ok()));
        self
    }

    /// It begins empty, and is emptied again afterwards.
    pub fn with_the_setup_cache(mut self) -> Self {
        self.bothy("gc --json").ok();
        self.variables.push(("BOTHY_SETUP_CACHE", "20GiB".into()));
        self
    }

    /// The rows of `images ls` for the cached setups, once there are this many.
    #[track_caller]
    pub fn await_setups(&self, count: usize) -> Vec<Value> {
        let setups = || {
            let listing = self.bothy("images ls --json").ok().json();
            Vec::from_iter(items(&listing["images"]).iter().filter(|image| image["is_setup"] == true).cloned())
        };
        super::eventually_within(SHORT_DEADLINE, "setup to be cached", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            setups().len() == count
        });
        setups()
    }

    /// Caches the image of a project file, and its saved memory.
    pub fn build_image(&self, file: &str) {
        self.plain_folder("t-image", file).bothy("images build").ok();
    }

    /// Any program, in the environment that bothy gets: git and ssh may call bothy in turn.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        let command = Cmd::new(program)
            .dir(&self.dir)
            .env("BOTHY_HOME", &self.home)
            .env("BOTHY_BACKEND", backend())
            .env("BOTHY_ACCEL", Self::accelerator())
            .env("BOTHY_REFRESH_DAYS", "0")
            .env("BOTHY_KEYCHAIN", "off")
            // Each entry takes two boots in the background.
            .env("BOTHY_SETUP_CACHE", "0")
            .env("GIT_CONFIG_GLOBAL", self.dir.join("gitconfig"))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        self.variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    pub fn accelerator() -> String {
        std::env::var("BOTHY_ACCEL").unwrap_or_else(|_| "tcg".to_owned())
    }

    pub fn binary() -> OsString {
        std::env::var_os("BOTHY_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_bothy").into())
    }

    pub fn bothy(&self, arguments: &str) -> Cmd {
        self.command(Self::binary()).words(arguments)
    }

    /// A project that is no git repository. `file` is its project file, less the size.
    pub fn plain_folder(&self, path: &str, file: &str) -> Project<'_> {
        let project = self.project_at(path);
        project.describe(file);
        project
    }

    /// A repository with one commit. Git ignores the project file, so that editing it is no work to lose.
    pub fn checkout(&self, path: &str, file: &str) -> Project<'_> {
        let project = self.plain_folder(path, file);
        project.write("README", "first\n");
        project.write("src/lib.txt", "library\n");
        project.write(".gitignore", "/.project.yaml\n.env\n");
        project.host("git init -q && git add -A && git commit -qm first");
        project
    }

    pub fn project_at(&self, path: &str) -> Project<'_> {
        Project { scenario: self, dir: self.dir.join(path) }
    }

    pub fn own_pack(&self, name: &str, files: &[(&str, &str)]) {
        for (file, text) in files {
            write(self.home.join("packs").join(name).join(file), text);
        }
    }

    /// A folder of small shell scripts that take the place of host programs.
    pub fn stand_ins(&self, scripts: &[(&str, &str)]) -> PathBuf {
        let folder = self.dir.join("stand-ins");
        for (program, script) in scripts {
            write(folder.join(program), format!("#!/bin/sh\n{script}\n"));
            fs_err::set_permissions(folder.join(program), PermissionsExt::from_mode(0o755)).unwrap();
        }
        folder
    }

    pub fn state(&self) -> PathBuf {
        self.home.join("state")
    }

    pub fn record(&self, vm: &str) -> PathBuf {
        self.state().join("vms").join(vm).join("vm.json")
    }

    pub fn state_files(&self) -> BTreeSet<PathBuf> {
        // The process that watches the trash ends a moment after the command that emptied it.
        &files_under(&self.state()) - &BTreeSet::from(["locks/tidy".into()])
    }

    #[track_caller]
    pub fn assert_state_files(&self, expected: &BTreeSet<PathBuf>) {
        let now = self.state_files();
        let (added, lost) = (&now - expected, expected - &now);
        assert!(added.is_empty() && lost.is_empty(), "files added: {added:#?}, lost: {lost:#?}");
    }

    #[track_caller]
    pub fn assert_no_process_uses_the_home(&self) {
        assert_eq!(processes::mentioning(self.state().to_str().unwrap()), [""; 0]);
    }

    /// The rows of `ls` for the VMs of scenarios.
    #[track_caller]
    pub fn vms(&self) -> Vec<Value> {
        let listing = self.bothy("ls --json").ok().json();
        items(&listing["vms"]).iter().filter(|vm| string(&vm["name"]).starts_with(VM_PREFIX)).cloned().collect()
    }

    #[track_caller]
    pub fn vm(&self, name: &str) -> Value {
        self.vms().into_iter().find(|vm| vm["name"] == name).unwrap_or_else(|| panic!("`ls` lacks {name}"))
    }

    /// The rows of `images ls` for this backend with this name.
    #[track_caller]
    pub fn images(&self, name: &str) -> Vec<Value> {
        let listing = self.bothy("images ls --json").ok().json();
        let wanted = |image: &&Value| image["name"] == name && image["backend"] == backend();
        items(&listing["images"]).iter().filter(wanted).cloned().collect()
    }

    /// See [`Project::layer`].
    #[track_caller]
    pub fn layer(&self, file: &str, name: &str) -> Value {
        self.plain_folder("t-image", file).layer(name)
    }

    /// Reads names from the folder and ignores failures, since it has to work when bothy is broken.
    fn clean_up(&self) {
        for home in BTreeSet::from([shared_home(), copied_home(), self.home.clone()]) {
            for pool in std::fs::read_dir(home.join("state/pools")).into_iter().flatten().flatten() {
                let checkout = string(&super::read_json(pool.path())["checkout"]);
                self.bothy("pool rm").arg(checkout).env("BOTHY_HOME", &home).limit(SHORT_DEADLINE).run();
            }
            let vms = std::fs::read_dir(home.join("state/vms")).into_iter().flatten().flatten();
            for name in vms.map(|vm| vm.file_name()).filter(|name| name.to_string_lossy().starts_with(VM_PREFIX)) {
                self.bothy("rm --yes --force --purge").arg(name).env("BOTHY_HOME", &home).limit(SHORT_DEADLINE).run();
            }
            if self.variables.iter().any(|(name, _)| *name == "BOTHY_SETUP_CACHE") {
                self.bothy("gc --json").env("BOTHY_HOME", &home).env("BOTHY_SETUP_CACHE", "0").run();
            }
            if home.join("state/trash").exists() {
                self.bothy("trash empty").env("BOTHY_HOME", &home).limit(SHORT_DEADLINE).run();
            }
        }
        if Path::exists(&copied_home()) {
            Cmd::new("rm").arg("-rf").arg(copied_home()).run();
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        // A second panic would abort the whole run.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.clean_up()));
    }
}
