//! Standing in for a program in the guest: this process's streams, signals and terminal become the program's.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGWINCH};

use super::connection::Connection;
use crate::error::{Error, Result};
use crate::host::locked;
use crate::protocol::request::Request;
use crate::protocol::run::{Control, Event, Exit, INPUT_WINDOW, Program, Run, Signal, Size, Terminal};
use crate::protocol::{Entry, message};

/// The first argument of a process that only stands in.
pub(super) const COMMAND: &str = "_run";
/// As ssh has it.
const LOST: u8 = 255;
const BUFFER_BYTES: usize = 256 << 10;
/// An honest guest sends about four for each window of input.
const MAX_UNREAD_RECEIPTS: usize = 16;
/// How long output may stay blocked after a signal.
const BLOCKED_LIMIT: Duration = Duration::from_secs(2);

type Guest = Arc<Mutex<UnixStream>>;

/// `None` unless this process was started as a stand-in. It comes before the grammar, which takes long to build.
pub fn stand_in() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == COMMAND)?;
    let (socket, program) = (arguments.next()?, serde_json::from_str(arguments.next()?.to_str()?).ok()?);
    let ended = begin(socket.as_ref(), Run { program, terminal: None }).and_then(relay);
    Some(ended.unwrap_or_else(|_| report_loss()).code.into())
}

fn report_loss() -> Exit {
    let _ = write_to(stderr(), b"bothy: the connection to the VM was lost\n");
    Exit::with(LOST)
}

impl Connection {
    /// Runs a command of the user's to its end. One that has died of this process's Ctrl-C counts as cancelled.
    pub fn attend(&self, entry: Entry, has_terminal: bool) -> Result<Exit> {
        let terminal = has_terminal.then(|| Terminal {
            name: std::env::var("TERM").unwrap_or_default(),
            colors: std::env::var("COLORTERM").ok(),
            size: size(),
        });
        let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH].into_iter().filter(|&signal| !is_ignored(signal));
        let signals = signal_hook::iterator::Signals::new(wanted)?;
        let (guest, received) =
            (begin(&self.socket, Run { program: Program::Entry(entry), terminal })?, Arc::default());
        let (signalled, noted) = (guest.clone(), Arc::clone(&received));
        std::thread::spawn(move || pass_signals(signals, &signalled, has_terminal, &noted));

        let raw = has_terminal.then(RawTerminal::begin).transpose()?;
        let ended = relay(guest);
        drop(raw);
        let killed = |signal: i32| Exit::with(128 + signal as u8);
        match (ended, received.load(Ordering::Relaxed)) {
            (Ok(exit), SIGINT) if exit == killed(SIGINT) => Err(Error::cancelled()),
            (Ok(exit), _) => Ok(exit),
            (Err(_), 0) => Ok(report_loss()),
            (Err(_), signal) => Ok(killed(signal)),
        }
    }
}

fn begin(socket: &Path, run: Run) -> io::Result<Guest> {
    let mut guest = UnixStream::connect(socket)?;
    message::write(&mut guest, &Request::Run(run)).map(|()| Arc::new(Mutex::new(guest)))
}

fn relay(guest: Guest) -> io::Result<Exit> {
    let (mut events, (took, taken)) =
        (BufReader::new(locked(&guest).try_clone()?), mpsc::sync_channel(MAX_UNREAD_RECEIPTS));
    std::thread::spawn(move || pass_input(&guest, &taken));
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let (sink, length) = match message::read(&mut events)? {
            Event::Stdout(length) => (stdout(), length),
            Event::Stderr(length) => (stderr(), length),
            Event::Took(count) => {
                let _ = took.try_send(count);
                continue;
            }
            Event::Exit(exit) => return Ok(exit),
        };
        let bytes = buffer.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
        events.read_exact(bytes)?;
        if write_to(sink, bytes).is_err() {
            return Ok(Exit::with(128 + SIGPIPE as u8));
        }
    }
}

fn pass_input(guest: &Guest, taken: &mpsc::Receiver<usize>) -> io::Result<()> {
    let (mut buffer, mut under_way) = (vec![0; BUFFER_BYTES], 0_usize);
    while let Ok(count @ 1..) = blocking(stdin(), PollFlags::IN, |file| rustix::io::read(file, &mut buffer)) {
        let mut guest = locked(guest);
        message::write(&mut *guest, &Control::Input(count))?;
        guest.write_all(&buffer[..count])?;
        drop(guest);
        under_way += count;
        while under_way >= INPUT_WINDOW {
            under_way = under_way.saturating_sub(taken.recv().map_err(io::Error::other)?);
        }
    }
    message::write(&mut *locked(guest), &Control::EndInput)
}

/// On a terminal, keys make the guest's signals, so one that comes here is meant for the whole session.
fn pass_signals(mut signals: signal_hook::iterator::Signals, guest: &Guest, has_terminal: bool, noted: &AtomicI32) {
    const PASSED: [Signal; 4] = [Signal::HangUp, Signal::Interrupt, Signal::Quit, Signal::Terminate];

    let Ok(socket) = locked(guest).try_clone() else { return };
    for number in signals.forever() {
        let control = PASSED.into_iter().find(|signal| *signal as i32 == number).map(Control::Signal);
        if control.is_some() && (noted.swap(number, Ordering::Relaxed) != 0 || has_terminal) {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
        if control.is_some() && !has_terminal {
            std::thread::spawn(move || exit_once_blocked(number));
        }
        // If this fails, so does the reading of the output.
        let _ = message::write(&mut *locked(guest), &control.unwrap_or_else(|| Control::Resize(size())));
    }
}

/// A local command that waits for its reader would die of the signal too.
fn exit_once_blocked(signal: i32) {
    let limit = BLOCKED_LIMIT.try_into().ok();
    while [stdout(), stderr()]
        .iter()
        .all(|file| poll(&mut [PollFd::new(file, PollFlags::OUT)], limit.as_ref()) != Ok(0))
    {
        std::thread::sleep(BLOCKED_LIMIT / 10);
    }
    std::process::exit(128 + signal);
}

/// As under `nohup`.
#[expect(unsafe_code, reason = "no crate at hand asks this without also setting a handler")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn write_to(file: BorrowedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(file, PollFlags::OUT, |file| rustix::io::write(file, bytes))?..];
    }
    Ok(())
}

/// Whoever shares one of the standard streams may have made it non-blocking.
fn blocking(
    file: BorrowedFd,
    ready: PollFlags,
    mut attempt: impl FnMut(BorrowedFd) -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match attempt(file) {
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&file, ready)], None);
            }
            outcome => return outcome,
        }
    }
}

fn size() -> Size {
    tcgetwinsize(stdout())
        .map_or(Size { rows: 24, columns: 80 }, |size| Size { rows: size.ws_row, columns: size.ws_col })
}

/// Holds the modes to go back to.
struct RawTerminal(Termios);

impl RawTerminal {
    fn begin() -> io::Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
