//! A VM's logs, and where each is read from.

use std::path::PathBuf;
use std::process::Command;

use crate::engine::Vm;
use crate::error::{Error, Kind, Result, unknown_name};
use crate::progress::Progress;
use crate::protocol::task::{Extent, Task};

pub enum Log {
    Start,
    Setup,
    Boot,
    Job(String),
    Service(String),
    Services,
}

pub enum LogSource {
    /// It prints the extent that was asked for.
    Guest(Command),
    Host(PathBuf),
}

impl Log {
    /// For a user who names none.
    pub fn usual(vm: &Vm) -> Self {
        match &vm.record {
            record if record.start.is_some() => Self::Start,
            record if !record.services.is_empty() => Self::Services,
            record if record.setup.is_some() => Self::Setup,
            _ => Self::Boot,
        }
    }

    pub fn source(&self, vm: &Vm, extent: Extent, progress: &dyn Progress) -> Result<LogSource> {
        let user = || vm.clone().connected(progress)?.user();
        Ok(LogSource::Guest(match self {
            Self::Setup => return Ok(LogSource::Host(vm.setup_log())),
            Self::Boot => return Ok(LogSource::Host(vm.console_log()?)),
            Self::Start => user()?.log(Task::Start, extent),
            Self::Job(id) => user()?.job_log(id, extent)?,
            Self::Service(name) => {
                check_service(vm, name).and_then(|()| user())?.log(Task::Service(name.clone()), extent)
            }
            Self::Services if vm.record.services.is_empty() => return Err(no_services(vm)),
            Self::Services => user()?.service_logs(vm.record.services.keys().cloned().collect(), extent),
        }))
    }
}

pub(super) fn check_service(vm: &Vm, name: &str) -> Result<()> {
    match &vm.record.services {
        services if services.contains_key(name) => Ok(()),
        services if services.is_empty() => Err(no_services(vm)),
        services => Err(Error { kind: Kind::NotFound, ..unknown_name("service", name, services.keys()) }),
    }
}

fn no_services(vm: &Vm) -> Error {
    Error::not_found(format!("{} has no services", vm.name)).hint("`bothy up` launches those of .project.yaml")
}
