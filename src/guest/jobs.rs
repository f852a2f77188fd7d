//! Commands that run in the background, and outlive the connection that began them.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::user::{Place, User};
use crate::error::{Error, Result};
use crate::host::process::run;
pub use crate::protocol::task::{Extent, Last};
use crate::protocol::task::{Listed, Request, State, Task, Work};
use crate::protocol::{Entry, message};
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

impl JobState {
    pub const RUNNING: Self = Self { state: "running", exit_code: None };
    pub const LOST: Self = Self { state: "lost", exit_code: None };
}

impl From<State> for JobState {
    fn from(state: State) -> Self {
        match state {
            State::Running => Self::RUNNING,
            State::Exited(code) => Self { state: "exited", exit_code: Some(code) },
            State::Lost => Self::LOST,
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
        self.start_entry(&self.entry(place, argv))
    }

    /// Returns its id.
    pub fn start_entry(&self, entry: &Entry) -> Result<String> {
        let id = store::new_id()[..ID_LENGTH].to_owned();
        let command = shlex::try_join(entry.argv.iter().map(String::as_str)).unwrap_or_default();
        let note = Note { started: Timestamp::now(), command: command.chars().take(NOTED_CHARACTERS).collect() };
        let work = Work::Command { entry: entry.clone(), note: serde_json::to_string(&note)? };
        run(&mut self.task_tool(Request::Launch(Task::Job(id.clone())))).input(message::encode(&work)?).text()?;
        Ok(id)
    }

    /// Oldest first. With `prune`, those that have ended are listed for the last time.
    pub fn jobs(&self, prune: bool) -> Result<Vec<Job>> {
        let answer = run(&mut self.task_tool(Request::List { prune })).capture()?.success()?;
        let (mut rest, mut jobs) = (&answer[..], Vec::new());
        while !rest.is_empty() {
            let Listed { id, state, note } = message::read(&mut rest)?;
            if let (true, Ok(Note { started, command })) = (is_id(&id), serde_json::from_str(&note)) {
                jobs.push(Job { id, state: state.into(), started, command });
            }
        }
        jobs.sort_by_key(|job| job.started);
        Ok(jobs)
    }

    pub fn await_job(&self, id: &str, limit: Option<Duration>) -> Result<JobState> {
        let limit = limit.unwrap_or(FOR_EVER).min(FOR_EVER);
        self.ask_job(id, |job| Request::Await(job, limit), limit)
    }

    /// Ends all that it started.
    pub fn kill_job(&self, id: &str) -> Result<JobState> {
        self.ask_job(id, Request::End, Duration::ZERO)
    }

    pub fn job_log(&self, id: &str, extent: Extent) -> Result<Command> {
        self.await_job(id, Some(Duration::ZERO))?;
        Ok(self.task_tool(Request::Log(Task::Job(id.into()), extent)))
    }

    fn ask_job(&self, id: &str, request: impl FnOnce(Task) -> Request, wait: Duration) -> Result<JobState> {
        let unknown = || Error::not_found(format!("there is no job {id}")).hint("`bothy jobs` lists them");
        if !is_id(id) {
            return Err(unknown());
        }
        let mut command = self.task_tool(request(Task::Job(id.into())));
        let answer = run(&mut command).limit(wait + Duration::from_secs(300)).capture()?.success()?;
        message::read::<Option<State>>(&mut &answer[..])?.map(JobState::from).ok_or_else(unknown)
    }
}

fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
