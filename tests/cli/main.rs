//! The binary, on all that needs no VM tools.

mod check;
mod claude;
mod doctor;
mod editor;
mod examples;
mod imports;
mod init;
mod keychain;
mod links;
mod manual;
mod mcp;
mod mcp_client;
mod mcp_guards;
mod plans;
mod recipes;
mod records;
mod stored;
mod trash;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// An empty home with one project folder, `shop`.
struct World {
    dir: tempfile::TempDir,
    /// The one folder on PATH, if any.
    programs: Option<PathBuf>,
}

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl World {
    fn with_file(text: impl AsRef<[u8]>) -> Self {
        let world = Self { dir: tempfile::tempdir().unwrap(), programs: None };
        world.write("shop/.project.yaml", text);
        world
    }

    /// `shop` is a repository with no project file.
    fn without_file() -> Self {
        let world = Self { dir: tempfile::tempdir().unwrap(), programs: None };
        world.write("shop/.git/HEAD", "");
        world
    }

    fn write_program(&self, path: &str, script: &str) {
        self.write(path, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(self.path(path), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }

    #[cfg(target_os = "linux")]
    fn with_path(self, folder: &str) -> Self {
        Self { programs: Some(self.path(folder)), ..self }
    }

    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    fn path(&self, path: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join(path)
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), text).unwrap();
    }

    fn bothy(&self, arguments: &str) -> Outcome {
        self.bothy_in(&self.path("shop"), arguments)
    }

    fn bothy_in(&self, folder: &Path, arguments: &str) -> Outcome {
        self.command(arguments).current_dir(folder).output().unwrap().into()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bothy"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.path("shop"));
        command.env_clear().env("HOME", self.path("")).env("BOTHY_HOME", self.path("bothy"));
        command.envs(self.programs.iter().map(|folder| ("PATH", folder)));
        // The developer's own keychain is found without any variable.
        command.env("BOTHY_KEYCHAIN", "off").env("BOTHY_BACKEND", "qemu");
        // Left to choose, bothy would open /dev/kvm.
        command.env("BOTHY_ACCEL", "tcg");
        command
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        let object: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(object["version"], 1);
        object
    }
}
