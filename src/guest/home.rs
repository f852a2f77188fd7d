//! bothy's own files in the user's account, and what the guest reports of them.

use std::collections::BTreeMap;

use super::Shell;
use super::user::User;
use crate::error::Result;
use crate::host::process::run;
use crate::protocol::home::{Request, Status};
use crate::protocol::{Tool, message, service};

/// What a guest says of itself.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub start_is_running: bool,
    pub setup_is_running: bool,
    /// Those that have been launched.
    pub services: BTreeMap<String, service::Status>,
    pub head_line: String,
    pub vars: BTreeMap<String, String>,
    pub new_kernel: Option<String>,
    pub needs_boot: bool,
    pub was_entered: bool,
}

impl Report {
    /// Its vars for a plan, in which a value that is the guest's own must not pass for further lines.
    pub fn shown_vars(mut self, approved: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        for (name, value) in &mut self.vars {
            if approved.get(name) != Some(value) && value.contains(char::is_control) {
                *value = value.escape_debug().to_string();
            }
        }
        self.vars
    }
}

impl User {
    /// `code_dir` is the project's folder, relative to the home folder.
    pub fn report(&self, code_dir: &str) -> Result<Report> {
        report(&self.connection, code_dir)
    }

    pub fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        let entries: String = vars.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
        ask(&self.connection, Request::SetVars, &message::encode(&entries)?).map(drop)
    }
}

pub fn report(shell: &dyn Shell, code_dir: &str) -> Result<Report> {
    let answer = ask(shell, Request::Report { project: code_dir.into() }, &[])?;
    let Status { start_is_running, setup_is_running, services, head_line, vars, new_kernel, needs_boot, was_entered } =
        message::read(&mut &answer[..])?;
    let vars = parse_vars(&vars);
    Ok(Report { start_is_running, setup_is_running, services, head_line, vars, new_kernel, needs_boot, was_entered })
}

pub(super) fn ask(shell: &dyn Shell, request: Request, input: &[u8]) -> Result<Vec<u8>> {
    run(&mut shell.tool(&Tool::Home(request))).input(input).capture()?.success()
}

fn parse_vars(text: &str) -> BTreeMap<String, String> {
    let entries = text.split('\0').filter_map(|entry| entry.split_once('='));
    entries.filter(|(name, _)| is_var_name(name)).map(|(name, value)| (name.into(), value.into())).collect()
}

/// The names are shown in the plan that the user approves.
fn is_var_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A folder of the host's that stands for a guest's home.
#[cfg(test)]
pub struct LocalHome(tempfile::TempDir);

#[cfg(test)]
impl LocalHome {
    pub(super) fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.sh("mkdir -p root/{run,var/lib}/bothy/user");
        home
    }

    pub(super) fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    #[track_caller]
    pub(super) fn sh(&self, script: &str) -> String {
        run(&mut self.command(script)).text().unwrap().trim_end().to_owned()
    }
}

#[cfg(test)]
impl Shell for LocalHome {
    fn command(&self, script: &str) -> std::process::Command {
        let mut bash = std::process::Command::new("bash");
        bash.args(["--norc", "-ec", script]).current_dir(self.path()).env("HOME", self.path()).env("LC_ALL", "C");
        bash
    }

    fn tool(&self, tool: &Tool) -> std::process::Command {
        super::program::local_tool(tool, self.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_approved_value_keeps_its_lines() {
        let approved = [("A".into(), "1\n2".into())].into();
        let vars = Report { vars: parse_vars("A=1\n2\0B=1\n2\0"), ..Report::default() }.shown_vars(&approved);
        assert_eq!(vars.into_values().collect::<Vec<_>>(), ["1\n2", r"1\n2"]);
    }

    #[test]
    fn what_is_no_name_is_no_var() {
        let vars = parse_vars("X\nNothing else changes.\n=1\0\x1b[2J=1\0=1\0A_1=1\0");
        assert_eq!(vars.into_keys().collect::<Vec<_>>(), ["A_1"]);
    }

    #[test]
    fn vars_keep_their_newlines_and_equals_signs() {
        let home = LocalHome::new();
        assert_eq!(report(&home, "code/a").unwrap(), Report { head_line: "missing".into(), ..Report::default() });
        ask(&home, Request::SetVars, &message::encode(&"A=1\n2=3\0B=\0").unwrap()).unwrap();
        let lock = std::fs::File::create(home.path().join("root/run/bothy/user/start.lock")).unwrap();
        lock.lock().unwrap();
        let vars = [("A".into(), "1\n2=3".into()), ("B".into(), String::new())].into();
        assert_eq!(
            report(&home, ".").unwrap(),
            Report { start_is_running: true, head_line: "none".into(), vars, ..Report::default() }
        );
    }
}
