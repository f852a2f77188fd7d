//! A build's output: kept in a file, with its newest line on show.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::host::locked;
use crate::host::process::{Run, log_tail};
use crate::progress::Progress;

const STEP_LIMIT: Duration = Duration::from_secs(3 * 3600);

pub struct Log<'a> {
    file: Mutex<fs_err::File>,
    progress: &'a dyn Progress,
}

impl<'a> Log<'a> {
    pub fn create(path: &Path, progress: &'a dyn Progress) -> Result<Self> {
        Ok(Self { file: Mutex::new(fs_err::File::create(path)?), progress })
    }

    /// Runs a program; if it fails, the error has the end of the log.
    pub fn record(&self, program: Run) -> Result<()> {
        let file = || locked(&self.file);
        let finished = program.limit(STEP_LIMIT).lines(&|line| {
            self.progress.activity(line);
            // A full disk will fail the build itself.
            let _ = writeln!(file(), "{line}");
        })?;
        match finished.status.code() {
            Some(0) => Ok(()),
            Some(code) => {
                Err(Error::failed(format!("it failed with exit code {code}")).detail(log_tail(file().path())))
            }
            None => Err(Error::failed("it was killed").detail(log_tail(file().path()))),
        }
    }
}
