//! Running a project's `setup`, and keeping its output.

use std::path::PathBuf;
use std::sync::Mutex;

use jiff::Timestamp;

use super::{Locked, Vm, agents, network};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::host::log::Writer;
use crate::plan::{Outcome, Setup};
use crate::progress::Progress;

impl Vm<'_> {
    pub fn setup_log(&self) -> PathBuf {
        self.dir().join("setup.log")
    }
}

pub fn run_setup(vm: &mut Locked, script: &str, progress: &dyn Progress) -> Result<()> {
    progress.step("Running setup");
    agents::brief(vm);
    let began = Timestamp::now();
    let setup = |outcome| Some(Setup { script: script.to_owned(), outcome });
    vm.update(|record| record.setup = setup(Outcome::Unfinished))?;
    let (guest, log) = (vm.guest()?, Mutex::new(Writer::create(&vm.setup_log())?));
    let code = guest.run_setup(script, &|line| {
        progress.output(line);
        // The user has seen the line, so a full disk is no reason to stop.
        let _ = locked(&log).append(line);
    });
    match code? {
        Some(0) => vm.update(|record| record.setup = setup(Outcome::Done)),
        Some(code) => {
            vm.update(|record| record.setup = setup(Outcome::Failed))?;
            let error = Error::failed(format!("setup failed with exit code {code}"))
                .hint("the VM is up: `bothy ssh` to look around, `bothy up --setup` to try again");
            Err(network::blame_blocked(vm, error, began))
        }
        None => Err(Error::failed("the VM was lost during setup").hint("`bothy up` starts it and runs setup again")),
    }
}
