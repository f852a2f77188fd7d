//! How one launch of a service has fared, over all its runs.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::guest_program::task;
use crate::protocol::service::{Restart, Spec, State, Status};
use crate::protocol::task::Task;

/// A run that was ready for this long has gone well.
pub const STEADY: Duration = Duration::from_secs(10);
/// This many in a row that have not are a loop.
const LOOP: u32 = 3;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize, Serialize)]
pub struct Notes {
    launch: String,
    pub status: Status,
    /// At a unit's start, it tells of a run whose supervisor was killed.
    pub is_running: bool,
    bad_runs: u32,
}

impl Notes {
    pub fn of(spec: &Spec) -> Self {
        let text = std::fs::read(task::file(&Task::Service(spec.name.clone()), "notes")).unwrap_or_default();
        let notes = serde_json::from_slice(&text).ok().filter(|notes: &Self| notes.launch == spec.launch);
        notes.unwrap_or_else(|| Self { launch: spec.launch.clone(), ..Self::default() })
    }

    pub fn save(&self, task: &Task) -> io::Result<()> {
        fs_err::write(task::file(task, "notes.new"), serde_json::to_vec(self)?)?;
        fs_err::rename(task::file(task, "notes.new"), task::file(task, "notes"))
    }

    pub fn has_run(&self) -> bool {
        self.status.exit_code.is_some()
    }

    pub fn is_in_a_loop(&self) -> bool {
        self.bad_runs >= LOOP
    }

    pub fn backoff(&self) -> Duration {
        (Duration::from_millis(500) * ((1 << self.bad_runs.min(8)) - 1)).min(LONGEST_BACKOFF)
    }

    pub fn begin_run(&mut self) {
        self.status.restarts += u32::from(self.has_run());
        self.is_running = true;
    }

    /// `ready_for` is `None` for a run that never got ready. Returns whether there is to be another.
    pub fn end_run(&mut self, code: u8, ready_for: Option<Duration>, policy: Restart) -> bool {
        let runs_again = policy == Restart::Always || (policy == Restart::OnFailure && code != 0);
        self.bad_runs = if ready_for.is_some_and(|time| time >= STEADY) { 0 } else { self.bad_runs + 1 };
        self.status.state = match (ready_for, runs_again) {
            (Some(_), false) if code == 0 => State::Exited,
            (Some(_), true) if !self.is_in_a_loop() && self.status.state != State::Failed => State::Starting,
            _ => State::Failed,
        };
        (self.status.exit_code, self.is_running) = (Some(code), false);
        runs_again
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_judged_by_its_code_its_readiness_and_the_policy() {
        for (code, ready_for, policy, expected) in [
            (0, Some(STEADY), Restart::OnFailure, (State::Exited, false)),
            (0, None, Restart::OnFailure, (State::Failed, false)),
            (0, Some(STEADY), Restart::Always, (State::Starting, true)),
            (1, Some(STEADY), Restart::OnFailure, (State::Starting, true)),
            (1, None, Restart::OnFailure, (State::Failed, true)),
            (1, Some(STEADY), Restart::Never, (State::Failed, false)),
        ] {
            let mut notes = Notes::default();
            let runs_again = notes.end_run(code, ready_for, policy);
            assert_eq!((notes.status.state, runs_again), expected, "{code} {ready_for:?} {policy:?}");
        }
    }

    #[test]
    fn short_runs_become_a_loop_that_backs_off_until_one_goes_well() {
        let mut notes = Notes::default();
        let mut crash_after = |time| {
            notes.begin_run();
            notes.status.state = State::Ready;
            notes.end_run(1, Some(time), Restart::OnFailure);
            (notes.status.state, notes.backoff().as_millis(), notes.status.restarts)
        };
        let ends = Vec::from_iter((0..40).map(|_| crash_after(STEADY / 2)));
        assert_eq!(ends[..3], [(State::Starting, 500, 0), (State::Starting, 1500, 1), (State::Failed, 3500, 2)]);
        assert_eq!((ends[39], crash_after(STEADY)), ((State::Failed, 30_000, 39), (State::Starting, 0, 40)));
    }
}
