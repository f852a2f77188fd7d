//! A conversation with one script in the guest, so that many steps cost one connection.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::process::Command;
use std::thread;

use crate::error::{Error, Result};
use crate::guest::Shell;
use crate::host::git::BULK_LIMIT;
use crate::host::process::run;
use crate::host::{cancel, joined};

/// Room for a million paths. A guest must not be able to fill the host's memory.
const MAX_ANSWER_BYTES: u64 = 128 << 20;
const MAX_ANSWER_FIELDS: usize = 2 << 20;

pub struct Session {
    to_guest: PipeWriter,
    pub from_guest: BufReader<PipeReader>,
}

/// Runs `script` while `talk` speaks with it. Its input ends when `talk` does, and it has to succeed.
pub fn converse<T>(shell: &dyn Shell, script: &str, talk: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    converse_with(shell.command(script), talk)
}

pub fn converse_with<T>(mut command: Command, talk: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    let (mut requests, to_guest) = io::pipe()?;
    let (from_guest, mut answers) = io::pipe()?;
    thread::scope(|scope| {
        let running = scope.spawn(cancel::inherited(move || {
            let feed = move |stdin: &mut dyn Write| Ok(io::copy(&mut requests, stdin).map(drop)?);
            run(&mut command).limit(BULK_LIMIT).feed(feed).drain(move |stdout| {
                // This fails only when `talk` has stopped listening, and then `talk` has the reason.
                let _ = io::copy(stdout, &mut answers);
                Ok(())
            })
        }));
        let talked = talk(&mut Session { to_guest, from_guest: BufReader::new(from_guest) });
        let finished = joined(running)?;
        match talked {
            Ok(value) => finished.success().map(|()| value),
            Err(error) => Err(error.detail(finished.complaint)),
        }
    })
}

impl Session {
    /// Reads fields that each end in a zero byte, up to an empty one.
    pub fn answer(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut source = self.from_guest.by_ref().take(MAX_ANSWER_BYTES);
        let mut fields = Vec::new();
        loop {
            let mut field = Vec::new();
            source.read_until(0, &mut field)?;
            if source.limit() == 0 || fields.len() > MAX_ANSWER_FIELDS {
                return Err(Error::failed("the VM's answer is too long"));
            }
            match field.pop() {
                Some(0) if field.is_empty() => return Ok(fields),
                Some(0) => fields.push(field),
                _ => return Err(Error::failed("a step failed in the VM")),
            }
        }
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to_guest.write(bytes).map_err(|error| io::Error::new(error.kind(), "a step failed in the VM"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
