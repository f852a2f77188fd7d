//! The program in the VM. It is built alone, as a static binary, and may use only `protocol`.

mod account;
mod cgroup;
mod copy;
mod daemon;
mod descriptor;
pub mod enter;
mod home;
mod kernel;
mod profile;
mod region;
mod service;
mod setup;
mod spawn;
pub mod task;
mod visit;
mod workspace;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::protocol::{TEST_ROOT_VARIABLE, Tool};

pub fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let outcome = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["tool", tool] => serde_json::from_str(tool).map_err(io::Error::other).and_then(run_tool),
        ["port"] => daemon::serve_port().map(|()| 0),
        ["stdio"] => daemon::serve_stdio().map(|()| 0),
        ["service", name] => service::unit::run(name),
        ["login"] => enter::over_ssh(),
        [profile::COMMAND] => profile::print(),
        _ => Err(io::Error::other("only bothy runs this program")),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        // Nobody may be left to read it.
        let _ = writeln!(io::stderr(), "{error}");
        1
    }))
}

fn run_tool(tool: Tool) -> io::Result<u8> {
    match tool {
        Tool::Task(request) => task::run(request),
        Tool::Service(request) => service::run(request),
        Tool::Copy(request) => copy::run(request),
        Tool::Home(request) => home::run(request),
        Tool::Workspace(request) => workspace::run(request),
        Tool::Setup(request) => setup::run(request),
    }
}

/// One of the guest's absolute paths, such as `/run/bothy/user`.
pub fn system_path(path: &str) -> PathBuf {
    let mut root = std::env::var_os(TEST_ROOT_VARIABLE).unwrap_or_default();
    root.push(path);
    root.into()
}

/// For itself and all that it starts. Far more would slow the programs that close every possible file.
fn allow_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    const WANTED: u64 = 1 << 17;
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.map(|most| most.min(WANTED)), ..limit });
}
