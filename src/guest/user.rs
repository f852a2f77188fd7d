//! What is done as the guest's user: shells, commands, vars, `setup` and `start`.

use std::collections::BTreeMap;

use minijinja::context;

use super::connection::Connection;
use crate::catalog::script::render;
use crate::error::Result;
use crate::protocol::{self, Entry};
use crate::host::process::run;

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
    /// `argv` with a login's environment, or a login shell if it is empty.
    pub fn entry(&self, Place { subfolder, cwd }: Place, argv: &[String]) -> Entry {
        let (project, subfolder, cwd) = (self.project_dir.clone(), subfolder.map(Into::into), cwd.map(Into::into));
        Entry { place: protocol::Place { project, subfolder, cwd }, argv: argv.into(), variables: Vec::new() }
    }

    /// One session that starts no program. `head_script` prints one line.
    pub fn report(&self, head_script: &str) -> Result<Report> {
        let script = render("guest/status", context! { head => head_script })?;
        Ok(parse_report(&run(&mut self.connection.command(&script)).text()?))
    }

    pub fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        let entries: String = vars.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
        let mut command = self.connection.command(&render("guest/set-vars", context! {})?);
        run(&mut command).input(entries).text().map(drop)
    }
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
