//! Running a command beside others: it has no input, and its output comes in whole lines.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use super::connection::{Connection, lost};
use crate::error::Result;
use crate::protocol::request::Request;
use crate::protocol::run::{Control, Event, Exit, Program, Run};
use crate::protocol::{Entry, message};

/// A runner may wait this long for a job.
const SILENCE_LIMIT: Duration = Duration::from_hours(24 * 365);
/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Connection {
    /// A line comes without its end. Ctrl-C ends the command.
    pub fn run_in_lines(&self, entry: Entry, on_line: &dyn Fn(Stream, &[u8])) -> Result<Exit> {
        let mut guest = self.send(&Request::Run(Run { program: Program::Entry(entry), terminal: None }))?;
        guest.allow(SILENCE_LIMIT);
        // It may have ended already.
        let _ = message::write(&mut guest, &Control::EndInput);
        split(&mut BufReader::new(guest), on_line).map_err(lost)
    }
}

fn split(events: &mut impl io::BufRead, on_line: &dyn Fn(Stream, &[u8])) -> io::Result<Exit> {
    let mut begun = [(Stream::Stdout, Vec::new()), (Stream::Stderr, Vec::new())];
    loop {
        let ((stream, line), length) = match message::read(events)? {
            Event::Stdout(length) => (&mut begun[0], length),
            Event::Stderr(length) => (&mut begun[1], length),
            Event::Took(_) => continue,
            Event::Exit(exit) => {
                begun.iter().filter(|(_, line)| !line.is_empty()).for_each(|(stream, line)| on_line(*stream, line));
                return Ok(exit);
            }
        };
        let mut bytes = events.by_ref().take(length as u64);
        while bytes.limit() > 0 {
            let room = (MAX_LINE_BYTES - line.len()) as u64;
            if io::BufRead::read_until(&mut bytes.by_ref().take(room), b'\n', line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if line.pop_if(|last| *last == b'\n').is_some() || line.len() == MAX_LINE_BYTES {
                on_line(*stream, line);
                line.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn each_stream_keeps_its_own_lines_and_a_long_one_is_bounded() {
        let (long, mut sent) = ("x".repeat(MAX_LINE_BYTES + 1), Vec::new());
        for (is_error, text) in [(false, "a\n\nb"), (true, "oh"), (false, "c\n"), (false, &long)] {
            let event = if is_error { Event::Stderr(text.len()) } else { Event::Stdout(text.len()) };
            message::write(&mut sent, &event).unwrap();
            sent.extend(text.bytes());
        }
        assert!(split(&mut &sent[..sent.len() - 1], &|_, _| {}).is_err());
        message::write(&mut sent, &Event::Exit(Exit::with(3))).unwrap();
        let lines = RefCell::new(Vec::new());
        let exit = split(&mut &sent[..], &|stream, line| lines.borrow_mut().push((stream, line.to_vec())));
        let output = ["a", "", "bc", &long[1..], "x"].map(|line| (Stream::Stdout, line.as_bytes().to_vec()));
        assert_eq!(lines.into_inner(), [&output[..], &[(Stream::Stderr, b"oh".to_vec())]].concat());
        assert_eq!(exit.unwrap().code, 3);
    }
}
