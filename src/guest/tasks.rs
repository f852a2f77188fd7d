//! The project's `setup`, `start` and services.

use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Shell;
use super::user::User;
use crate::error::Result;
use crate::host::process::{Finished, run};
use crate::protocol::service::{self, READY_LIMIT, Started, Status};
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

    pub fn await_ports(&self, ports: &[u16], of_start: bool) -> Result<Started> {
        self.await_answer(service::Request::AwaitPorts { ports: ports.into(), of_start }, READY_LIMIT)
    }

    /// Returns the first that has failed.
    pub fn await_services(&self, names: &[String]) -> Result<Option<(String, Status)>> {
        // Each may wait for the one before it.
        self.await_answer(service::Request::Await(names.into()), READY_LIMIT * (names.len() as u32 + 1))
    }

    fn await_answer<T: DeserializeOwned>(&self, request: service::Request, limit: Duration) -> Result<T> {
        let answer = run(&mut self.connection.tool(&Tool::Service(request))).limit(limit).capture()?.success()?;
        Ok(message::read(&mut &answer[..])?)
    }

    pub fn log(&self, task: Task, extent: Extent) -> Command {
        self.task_tool(Request::Log(task, extent))
    }

    /// Each line stands behind the name of its service.
    pub fn service_logs(&self, names: Vec<String>, extent: Extent) -> Command {
        self.task_tool(Request::Logs(names, extent))
    }

    pub(super) fn task_tool(&self, request: Request) -> Command {
        self.connection.tool(&Tool::Task(request))
    }

    fn script_work(&self, script: &str) -> Result<Vec<u8>> {
        Ok(message::encode(&Work::Script { project: self.project_dir.clone(), text: script.into() })?)
    }
}
