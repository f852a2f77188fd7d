//! A conversation with one tool in the guest, so that many steps cost one start.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};

use super::connection::{Connection, Patient, lost};
use crate::error::{Error, Result};
use crate::host::git::BULK_LIMIT;
use crate::protocol::request::Request;
use crate::protocol::run::{Control, Event, INPUT_WINDOW, Program, Run};
use crate::protocol::{Tool, message};

/// Of output that nobody has asked for yet.
const MAX_UNREAD_BYTES: usize = 1 << 20;
const MAX_COMPLAINT_BYTES: usize = 16 << 10;
const MAX_INPUT_BYTES: usize = 256 << 10;

/// Writes go to the tool's input, and reads come from its output. Dropping it ends the tool.
pub trait Conversation: Read + Write {
    /// Ends its input. The error of a tool that has failed has its complaint as the detail.
    fn finish(&mut self) -> Result<()>;
}

pub(super) struct OverLink {
    guest: BufReader<Patient>,
    output: VecDeque<u8>,
    complaint: Vec<u8>,
    under_way: usize,
    code: Option<u8>,
}

impl OverLink {
    pub fn begin(connection: &Connection, tool: &Tool) -> Result<Self> {
        let request = Request::Run(Run { program: Program::Tool(tool.clone()), terminal: None });
        let guest = BufReader::new(connection.send(&request)?);
        Ok(Self { guest, output: VecDeque::new(), complaint: Vec::new(), under_way: 0, code: None })
    }

    fn listen(&mut self) -> io::Result<()> {
        let event = message::read(&mut self.guest)?;
        let mut pass = |length: usize, sink: &mut dyn Write| {
            io::copy(&mut self.guest.by_ref().take(length as u64), sink).map(drop)
        };
        match event {
            Event::Stdout(length) if length <= MAX_UNREAD_BYTES - self.output.len() => pass(length, &mut self.output)?,
            Event::Stderr(length) if length <= MAX_UNREAD_BYTES => pass(length, &mut self.complaint)?,
            Event::Stdout(_) | Event::Stderr(_) => return Err(io::ErrorKind::QuotaExceeded.into()),
            Event::Took(count) => self.under_way = self.under_way.saturating_sub(count),
            Event::Exit(exit) => self.code = Some(exit.code),
        }
        self.complaint.drain(..self.complaint.len().saturating_sub(MAX_COMPLAINT_BYTES));
        Ok(())
    }
}

impl Read for OverLink {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.guest.get_mut().allow(BULK_LIMIT);
        while self.output.is_empty() && self.code.is_none() {
            self.listen()?;
        }
        self.output.read(buffer)
    }
}

impl Write for OverLink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.guest.get_mut().allow(BULK_LIMIT);
        while self.under_way >= INPUT_WINDOW && self.code.is_none() {
            self.listen()?;
        }
        if self.code.is_some() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (bytes, guest) = (&bytes[..bytes.len().min(MAX_INPUT_BYTES)], self.guest.get_mut());
        guest.write_all(&[&message::encode(&Control::Input(bytes.len()))?, bytes].concat())?;
        self.under_way += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Conversation for OverLink {
    fn finish(&mut self) -> Result<()> {
        self.guest.get_mut().allow(BULK_LIMIT);
        // It may have ended already.
        let _ = message::write(self.guest.get_mut(), &Control::EndInput);
        while self.code.is_none() {
            self.listen().map_err(lost)?;
        }
        if self.code == Some(0) { Ok(()) } else { Err(failure(&self.complaint)) }
    }
}

fn failure(complaint: &[u8]) -> Error {
    Error::failed("a step failed in the VM").detail(String::from_utf8_lossy(complaint))
}

/// With a tool that runs on the host.
#[cfg(test)]
pub struct OverPipes(Option<std::process::Child>);

#[cfg(test)]
mod over_pipes {
    use std::process::{Child, Command, Stdio};

    use super::*;

    impl OverPipes {
        pub fn begin(mut tool: Command) -> Result<Self> {
            Ok(Self(Some(tool.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)))
        }

        fn child(&mut self) -> &mut Child {
            self.0.as_mut().unwrap()
        }
    }

    impl Read for OverPipes {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.child().stdout.as_mut().unwrap().read(buffer)
        }
    }

    impl Write for OverPipes {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.child().stdin.as_mut().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl Conversation for OverPipes {
        fn finish(&mut self) -> Result<()> {
            let ended = self.0.take().unwrap().wait_with_output()?;
            if ended.status.success() { Ok(()) } else { Err(failure(&ended.stderr)) }
        }
    }

    impl Drop for OverPipes {
        fn drop(&mut self) {
            self.0.take().map(Child::wait_with_output);
        }
    }
}
