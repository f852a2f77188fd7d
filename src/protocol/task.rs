//! Jobs, services, `setup` and `start`, and their logs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Entry;

/// A log is a row of pieces of this size, of which the last two are kept.
pub const PIECE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Reads a `Work`. `setup` ends an earlier run, prints its log and exits with its code. The others return once they
    /// have begun, and a `start` that is running is left alone.
    Launch(Task),
    /// Ends all that it started, and answers as `Await` does.
    End(Task),
    /// Answers with an `Option<State>`, which is `None` if there is no such task.
    Await(Task, Duration),
    /// Answers with a `Listed` for each job. With `prune`, those that have ended are then forgotten.
    List { prune: bool },
    /// Prints the log, which is empty until the task has run.
    Log(Task, Extent),
    /// Prints the logs of these services, each line behind its service's name.
    Logs(Vec<String>, Extent),
    /// What `Launch` starts: the process that keeps the task's lock and log.
    Supervise(Task),
    /// What `Supervise` starts: it opens a session, and becomes the task's program.
    Become(Task),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Task {
    Setup,
    Start,
    Job(String),
    Service(String),
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Work {
    /// For `setup` and `start`. The project's folder is relative to the home folder.
    Script { project: String, text: String },
    /// For a job or a service. A job's note is kept for listings.
    Command { entry: Entry, note: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum State {
    Running,
    Exited(u8),
    /// It has left no exit code.
    Lost,
}

#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Listed {
    pub id: String,
    pub state: State,
    pub note: String,
}

/// How much of a log.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Extent {
    /// Of what is there already. `None` is all of it.
    pub last: Option<Last>,
    /// Goes on until a job ends, or else into each further run.
    pub follows: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Last {
    Bytes(u64),
    Lines(usize),
}

impl Extent {
    pub fn last(last: Last) -> Self {
        Self { last: Some(last), follows: false }
    }
}

/// How many bytes they take. The last may lack its line feed.
pub fn length_of_last_lines(text: &[u8], count: usize) -> u64 {
    text.split_inclusive(|&byte| byte == b'\n').rev().take(count).map(|line| line.len() as u64).sum()
}
