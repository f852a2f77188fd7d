//! What is done as the guest's user: shells, commands, vars, `setup` and `start`.

use std::collections::BTreeMap;
use std::process::Command;

use minijinja::context;
use minijinja::value::Serde;

use super::ssh::Connection;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::process::run;

/// The script is one argument of ssh and of the guest's shell, and Linux allows an argument 128 KiB.
const MAX_SCRIPT_BYTES: usize = 120 << 10;

/// The user's account in a running guest.
pub struct User {
    pub connection: Connection,
    /// The guest's copy of the project, relative to the home folder.
    pub project_dir: String,
}

/// Where a shell or command begins.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// Below the project's folder. If the guest lacks it, a command fails and a shell starts further up.
    pub subfolder: Option<&'a str>,
    /// Must exist; a relative one is taken from there.
    pub cwd: Option<&'a str>,
}

/// What a guest says of itself.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub start_is_running: bool,
    pub head_line: String,
    pub vars: BTreeMap<String, String>,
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
    /// Runs `argv` with a login's environment, or a login shell if it is empty.
    pub fn enter(&self, place: Place, argv: &[String], tty: bool) -> Result<Command> {
        Ok(self.connection.session(&enter_script(&self.project_dir, place, argv)?, tty))
    }

    /// One session that starts no program. `head_script` prints one line.
    pub fn report(&self, head_script: &str) -> Result<Report> {
        let script = render("guest/status", context! { head => head_script })?;
        Ok(parse_report(&run(&mut self.connection.session(&script, false)).text()?))
    }

    pub fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        let entries: String = vars.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
        let mut command = self.connection.session(&render("guest/set-vars", context! {})?, false);
        run(&mut command).input(entries).text().map(drop)
    }
}

pub(super) fn enter_script(dir: &str, place: Place, argv: &[String]) -> Result<String> {
    let Place { subfolder, cwd } = place;
    let needs_folder = !argv.is_empty() && !cwd.is_some_and(|cwd| cwd.starts_with('/'));
    let values = context! { dir, subfolder => subfolder.unwrap_or_default(), cwd, needs_folder, argv => Serde(argv) };
    let script = render("guest/enter", values)?;
    if script.len() > MAX_SCRIPT_BYTES {
        let (size, limit) = (script.len().div_ceil(1 << 10), MAX_SCRIPT_BYTES >> 10);
        return Err(Error::usage(format!("the command takes {size} KiB, and the limit is {limit} KiB"))
            .hint("pass the arguments on stdin: bothy exec -- xargs PROGRAM"));
    }
    Ok(script)
}

/// The names are shown in the plan that the user approves.
fn is_var_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn parse_report(text: &str) -> Report {
    let mut parts = text.splitn(3, '\n');
    let start_is_running = parts.next() == Some("running");
    let head_line = parts.next().unwrap_or_default().to_owned();
    let entries = parts.next().unwrap_or_default().split('\0').filter_map(|entry| entry.split_once('='));
    let entries = entries.filter(|(name, _)| is_var_name(name));
    Report { start_is_running, head_line, vars: entries.map(|(name, value)| (name.into(), value.into())).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exit code and all output, in a home that has `code/it's/src` and an empty `code/empty`.
    fn enter(dir: &str, subfolder: Option<&str>, cwd: Option<&str>, argv: &[&str]) -> (i32, String) {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().canonicalize().unwrap();
        for folder in ["code/it's/src", "code/empty"] {
            fs_err::create_dir_all(path.join(folder)).unwrap();
        }
        let argv: Vec<_> = argv.iter().map(|word| word.to_string()).collect();
        let script = enter_script(dir, Place { subfolder, cwd }, &argv).unwrap();
        let mut bash = Command::new("bash");
        // `echo` stands in for the login shell.
        bash.args(["--norc", "-c", &format!("exec 2>&1\n{}", script.replace(". /etc/profile", ":"))]);
        let finished = run(bash.current_dir(&path).env("HOME", &path).env("SHELL", "echo")).capture().unwrap();
        let text = String::from_utf8_lossy(&finished.stdout).trim_end().replace(path.to_str().unwrap(), "~");
        (finished.status.code().unwrap(), text)
    }

    #[test]
    fn a_command_runs_in_its_folder_or_not_at_all() {
        assert_eq!(enter("code/it's", Some("src"), None, &["pwd"]), (0, "~/code/it's/src".into()));
        assert_eq!(enter("code/it's", None, Some("src"), &["pwd"]), (0, "~/code/it's/src".into()));
        assert_eq!(enter("code/empty", None, None, &["pwd"]), (0, "~/code/empty".into()));
        assert_eq!(enter("code/gone", Some("build"), Some("/"), &["pwd"]), (0, "/".into()));
        for (dir, subfolder, cwd) in
            [("code/gone", None, None), ("code/it's", Some("build"), None), ("code/it's", Some("build"), Some("src"))]
        {
            let (code, text) = enter(dir, subfolder, cwd, &["pwd"]);
            assert!(code == 1 && text.contains(&format!("has no folder ~/{dir}")), "{text}");
        }
    }

    #[test]
    fn a_shell_starts_further_up() {
        assert!(enter("code/it's", Some("build"), None, &[]).1.ends_with("starting in ~/code/it's\n-l"));
        assert!(enter("code/gone", Some("code"), None, &[]).1.ends_with("starting in ~\n-l"));
    }

    #[test]
    fn only_programs_run_and_their_arguments_stay_text() {
        let exec = |argv: &[&str]| enter("code/empty", None, None, argv);
        assert_eq!(exec(&["eval", "echo 1"]), (127, "bothy: the VM has no program named eval".into()));
        assert_eq!(exec(&["./gone"]).0, 127);
        assert_eq!(exec(&["printf", "[%s]", "", "it's\n$HOME", "*"]), (0, "[][it's\n$HOME][*]".into()));
    }

    #[test]
    fn thousands_of_arguments_fit_and_more_name_the_limit() {
        let argv = [&["sh", "-c", "echo $#", "sh"][..], &["src/components/file.ts"; 4000]].concat();
        assert_eq!(enter("code/empty", None, None, &argv), (0, "4000".into()));
        let error = enter_script("code/empty", Place::default(), &["a".repeat(MAX_SCRIPT_BYTES)]).unwrap_err();
        assert!(error.message.contains("the limit is 120 KiB"));
    }

    #[test]
    fn only_an_approved_value_keeps_its_lines() {
        let approved = [("A".into(), "1\n2".into())].into();
        let vars = parse_report("idle\nnone\nA=1\n2\0B=1\n2\0").shown_vars(&approved);
        assert_eq!(vars.into_values().collect::<Vec<_>>(), ["1\n2", r"1\n2"]);
    }

    #[test]
    fn what_is_no_name_is_no_var() {
        let report = parse_report("idle\nnone\nX\nNothing else changes.\n=1\0\x1b[2J=1\0=1\0A_1=1\0");
        assert_eq!(report.vars.into_keys().collect::<Vec<_>>(), ["A_1"]);
    }

    #[test]
    fn vars_keep_their_newlines_and_equals_signs() {
        let report = parse_report("running\nmain abc\nA=1\n2=3\0B=\0");
        assert!(report.start_is_running && report.head_line == "main abc");
        assert_eq!(report.vars, [("A".into(), "1\n2=3".into()), ("B".into(), String::new())].into());
        assert_eq!(parse_report(""), Report::default());
    }
}
