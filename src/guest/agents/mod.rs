//! Coding agents in a guest: what they are told, how they are started, and what they leave behind.

pub mod own_files;
pub mod settings;

use jiff::Timestamp;
use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use super::user::User;
use crate::catalog::script::{self, render};
use crate::error::Result;
use crate::host::process::run;

pub struct Agent {
    /// Of its pack and its program.
    pub name: &'static str,
    /// What comes before the text of a task that nobody watches. The VM is what limits it, so it asks nothing.
    headless: &'static [&'static str],
    /// In the home folder.
    pub history: &'static str,
}

pub const AGENTS: [Agent; 2] = [
    Agent { name: "claude", headless: &["--print", "--dangerously-skip-permissions"], history: ".claude/projects" },
    Agent {
        name: "codex",
        headless: &["exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"],
        history: ".codex/sessions",
    },
];

impl Agent {
    pub fn task(&self, text: &str) -> Vec<String> {
        [&[self.name], self.headless, &["--", text]].concat().into_iter().map(str::to_owned).collect()
    }

    /// Whether a job with this command is one of its tasks.
    pub fn ran(&self, command: &str) -> bool {
        command.starts_with(&[&[self.name], self.headless].concat().join(" "))
    }
}

/// What a guest says of itself, as `bothy-info` and the status line print it.
#[derive(Serialize)]
pub struct Briefing {
    pub text: String,
    pub json: String,
    pub status: String,
}

impl Briefing {
    pub fn script(&self) -> Result<String> {
        let (briefing, settings) = (script::text("guest/briefing.md")?, settings::defaults().to_string());
        render(
            "guest/brief",
            context! { text => &self.text, json => &self.json, status => &self.status, briefing, settings },
        )
    }
}

#[derive(Serialize)]
pub struct TerminalSession {
    pub name: String,
    pub attached: bool,
    pub started: Timestamp,
}

impl User {
    pub fn terminal_sessions(&self) -> Result<Vec<TerminalSession>> {
        let parse = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            let (attached, started) =
                (fields.next()? != "0", Timestamp::from_second(fields.next()?.parse().ok()?).ok()?);
            Some(TerminalSession { name: fields.next()?.to_owned(), attached, started })
        };
        Ok(self.on_agent_files("sessions", &[])?.lines().filter_map(parse).collect())
    }

    /// Those that have left a history.
    pub fn agents_with_history(&self) -> Result<Vec<&'static Agent>> {
        let found = self.on_agent_files("history", &[])?;
        Ok(AGENTS.iter().filter(|agent| found.lines().any(|folder| folder == agent.history)).collect())
    }

    fn on_agent_files(&self, action: &str, input: &[u8]) -> Result<String> {
        let folders = AGENTS.map(|agent| agent.history);
        let script = render("guest/agents", context! { action, folders => Serde(&folders) })?;
        run(&mut self.connection.command(&script)).input(input).text()
    }
}
