//! A conversation with one tool in the guest, so that many steps cost one connection.

use std::io::{self, BufReader, PipeReader, PipeWriter, Write};
use std::process::Command;
use std::thread;

use crate::error::Result;
use crate::host::git::BULK_LIMIT;
use crate::host::process::run;
use crate::host::{cancel, joined};

pub struct Session {
    to_guest: PipeWriter,
    pub from_guest: BufReader<PipeReader>,
}

/// Runs `command` while `talk` speaks with it. Its input ends when `talk` does, and it has to succeed.
pub fn converse<T>(mut command: Command, talk: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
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

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to_guest.write(bytes).map_err(|error| io::Error::new(error.kind(), "a step failed in the VM"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
