//! Coding agents in a guest: what they are told, how they are started, and what they leave behind.

pub mod own_files;
pub mod settings;

use jiff::Timestamp;
use serde::Serialize;

use super::Shell;
use super::home::ask;
use super::user::User;
use crate::catalog::script;
use crate::error::Result;
use crate::host::process::run;
use crate::protocol::home::{Brief, Request};
use crate::protocol::message;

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
#[derive(Clone)]
pub struct Briefing {
    pub text: String,
    pub json: String,
    pub status: String,
    /// What comes before the usual `PATH`.
    pub path: String,
    pub link: Option<(String, String)>,
}

impl Briefing {
    /// All that [`User::brief`] sends.
    pub fn message(&self) -> Result<Vec<u8>> {
        let Self { text, json, status, path, link } = self.clone();
        let (block, settings) = (script::text("guest/briefing.md")?.into(), format!("{}\n", settings::defaults()));
        Ok(message::encode(&Brief { text, json, status, path, link, block, settings })?)
    }
}

#[derive(Serialize)]
pub struct TerminalSession {
    pub name: String,
    pub attached: bool,
    pub started: Timestamp,
}

impl User {
    pub fn brief(&self, message: &[u8]) -> Result<()> {
        ask(&self.connection, Request::Brief, message).map(drop)
    }

    pub fn terminal_sessions(&self) -> Result<Vec<TerminalSession>> {
        let parse = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            let (attached, started) =
                (fields.next()? != "0", Timestamp::from_second(fields.next()?.parse().ok()?).ok()?);
            Some(TerminalSession { name: fields.next()?.to_owned(), attached, started })
        };
        let script =
            "tmux list-sessions -F '#{session_attached} #{session_created} #{session_name}' 2>/dev/null || true";
        Ok(run(&mut self.connection.command(script)).text()?.lines().filter_map(parse).collect())
    }

    /// Those that have left a history.
    pub fn agents_with_history(&self) -> Result<Vec<&'static Agent>> {
        let answer = ask(&self.connection, Request::Filled(AGENTS.map(|agent| agent.history.into()).into()), &[])?;
        let found: Vec<String> = message::read(&mut &answer[..])?;
        Ok(AGENTS.iter().filter(|agent| found.iter().any(|folder| folder == agent.history)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::home::LocalHome;

    #[test]
    fn the_block_is_rewritten_amid_the_users_text_and_through_their_link() {
        let (home, begin) = (LocalHome::new(), "<!-- bothy: begin; it rewrites this block -->");
        let own = format!("{begin}\nmine\n{begin}\nold\n<!-- bothy: end -->\nafter");
        home.sh(&format!("mkdir .claude; echo '{own}' >notes; ln -s ../notes .claude/CLAUDE.md"));
        let message = Briefing { text: "a".into(), json: "b".into(), status: "c".into(), path: "d".into(), link: None }
            .message()
            .unwrap();
        for _ in 0..2 {
            ask(&home, Request::Brief, &message).unwrap();
        }
        let block = format!("{begin}\n{}<!-- bothy: end -->", script::text("guest/briefing.md").unwrap());
        assert_eq!(home.sh("cat notes .codex/AGENTS.md"), format!("{begin}\nmine\n{block}\nafter\n{block}"));
        assert_eq!(
            home.sh("cat root/var/lib/bothy/user/* .claude/settings.json"),
            format!("badc{}", settings::defaults())
        );
    }
}
