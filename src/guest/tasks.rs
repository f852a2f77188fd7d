//! The project's `setup` and `start`.

use std::process::Command;
use std::time::Duration;

use super::Shell;
use super::user::User;
use crate::error::Result;
use crate::host::process::{Finished, run};
use crate::protocol::task::{Extent, Request, Task, Work};
use crate::protocol::{Tool, message};

const SETUP_LIMIT: Duration = Duration::from_secs(12 * 3600);

impl User {
    /// Runs `setup` to its end, after ending one that an interrupted `up` left running.
    pub fn run_setup(&self, script: &str, on_line: &(dyn Fn(&str) + Sync)) -> Result<Finished<()>> {
        let mut command = self.task_tool(Request::Launch(Task::Setup));
        run(&mut command).input(self.script_work(script)?).limit(SETUP_LIMIT).lines(on_line)
    }

    pub fn end_setup(&self) -> Result<()> {
        run(&mut self.task_tool(Request::End(Task::Setup))).text().map(drop)
    }

    /// Starts `start` unless it is running.
    pub fn launch_start(&self, script: &str) -> Result<()> {
        run(&mut self.task_tool(Request::Launch(Task::Start))).input(self.script_work(script)?).text().map(drop)
    }

    pub fn end_start(&self) -> Result<()> {
        run(&mut self.task_tool(Request::End(Task::Start))).text().map(drop)
    }

    pub fn start_log(&self, follow: bool) -> Result<Command> {
        Ok(self.task_tool(Request::Log(Task::Start, if follow { Extent::UntilItEnds } else { Extent::Whole })))
    }

    pub(super) fn task_tool(&self, request: Request) -> Command {
        self.connection.tool(&Tool::Task(request))
    }

    fn script_work(&self, script: &str) -> Result<Vec<u8>> {
        Ok(message::encode(&Work::Script { project: self.project_dir.clone(), text: script.into() })?)
    }
}
