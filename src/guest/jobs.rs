//! Commands that run in the background, and outlive the connection that began them.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use minijinja::context;
use serde::{Deserialize, Serialize};

use super::log;
use super::user::{Place, User, enter_script};
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::process::run;
use crate::store;

const ID_LENGTH: usize = 8;
/// How much of a command is kept for listings.
const NOTED_CHARACTERS: usize = 500;
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, Serialize)]
pub struct Job {
    pub id: String,
    #[serde(flatten)]
    pub state: JobState,
    pub started: Timestamp,
    pub command: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct JobState {
    /// `running`, `exited`, or `lost` for one that ended with its VM.
    pub state: &'static str,
    pub exit_code: Option<u8>,
}

#[derive(Deserialize, Serialize)]
struct Note {
    started: Timestamp,
    command: String,
}

/// How much of a job's output.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    UntilItEnds,
    LastBytes(usize),
}

impl JobState {
    pub const RUNNING: Self = Self { state: "running", exit_code: None };
    pub const LOST: Self = Self { state: "lost", exit_code: None };

    fn parse(word: &str) -> Self {
        match word.parse() {
            Ok(code) => Self { state: "exited", exit_code: Some(code) },
            Err(_) if word == "running" => Self::RUNNING,
            Err(_) => Self::LOST,
        }
    }
}

impl std::fmt::Display for JobState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{}", self.state, self.exit_code.map(|code| format!(" {code}")).unwrap_or_default())
    }
}

impl User {
    /// Returns its id.
    pub fn start_job(&self, place: Place, argv: &[String]) -> Result<String> {
        let id = store::new_id()[..ID_LENGTH].to_owned();
        let command = shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_default();
        let note = Note { started: Timestamp::now(), command: command.chars().take(NOTED_CHARACTERS).collect() };
        let script = start_script(&id, &serde_json::to_string(&note)?)?;
        run(&mut self.connection.session(&script, false))
            .input(enter_script(&self.project_dir, place, argv)?)
            .text()?;
        Ok(id)
    }

    /// Oldest first. With `prune`, those that have ended are listed for the last time.
    pub fn jobs(&self, prune: bool) -> Result<Vec<Job>> {
        let script = render("guest/job", context! { action => if prune { "prune" } else { "list" }, id => "" })?;
        let parse = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            let (id, state) = (fields.next().filter(|id| is_id(id))?, JobState::parse(fields.next()?));
            let Note { started, command } = serde_json::from_str(fields.next()?).ok()?;
            Some(Job { id: id.to_owned(), state, started, command })
        };
        let mut jobs =
            Vec::from_iter(run(&mut self.connection.session(&script, false)).text()?.lines().filter_map(parse));
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    pub fn await_job(&self, id: &str, limit: Option<Duration>) -> Result<JobState> {
        self.ask_job(id, "wait", limit.unwrap_or(FOR_EVER).min(FOR_EVER))
    }

    /// Ends all that it started.
    pub fn kill_job(&self, id: &str) -> Result<JobState> {
        self.ask_job(id, "kill", Duration::ZERO)
    }

    pub fn job_log(&self, id: &str, extent: Extent) -> Result<Command> {
        self.await_job(id, Some(Duration::ZERO))?;
        Ok(self.connection.session(&log_script(id, extent)?, false))
    }

    fn ask_job(&self, id: &str, action: &str, wait: Duration) -> Result<JobState> {
        let unknown = || Error::not_found(format!("there is no job {id}")).hint("`bothy jobs` lists them");
        if !is_id(id) {
            return Err(unknown());
        }
        let script = render("guest/job", context! { action, id, amount => format!("{:.3}", wait.as_secs_f64()) })?;
        let finished =
            run(&mut self.connection.session(&script, false)).limit(wait + Duration::from_secs(300)).capture()?;
        if finished.status.code() == Some(4) {
            return Err(unknown());
        }
        Ok(JobState::parse(String::from_utf8_lossy(&finished.success()?).trim()))
    }
}

pub(super) fn start_script(id: &str, note: &str) -> Result<String> {
    let writer = log::writer()?;
    render("guest/job", context! { action => "start", id, note, writer, piece_bytes => log::PIECE_BYTES })
}

pub(super) fn log_script(id: &str, extent: Extent) -> Result<String> {
    let (action, amount) = match extent {
        Extent::Whole => ("all", 0),
        Extent::UntilItEnds => ("follow", 0),
        Extent::LastBytes(count) => ("last", count),
    };
    render("guest/job", context! { action, id, amount, reader => log::reader()? })
}

fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
