//! Starting a program in a session of its own, as an account.
//!
//! The standard library would have to fork for that, and under emulation a fork costs as much as running `true`.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use rustix::{stdio, thread};

use super::account::Account;

/// This very program, even once its file has been replaced.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// All that the child needs, made beforehand: it shares this process's memory, and must not allocate.
struct Launch<'a> {
    candidates: Vec<CString>,
    argv: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    folder: CString,
    streams: [BorrowedFd<'a>; 3],
    account: &'a Account,
    has_terminal: bool,
    failure: Option<Errno>,
}

/// Takes the command's program, arguments and folder, and only the variables that were set on it.
pub fn spawn(command: &Command, streams: [BorrowedFd; 3], account: &Account, has_terminal: bool) -> io::Result<Pid> {
    let text = |text: &OsStr| CString::new(text.as_bytes()).map_err(io::Error::from);
    let (program, variables) =
        (command.get_program(), || command.get_envs().filter_map(|(name, it)| Some((name, it?))));
    let path = variables().find(|(name, _)| *name == "PATH").filter(|_| !program.as_bytes().contains(&b'/'));
    let candidates = std::env::split_paths(path.map_or(OsStr::new(""), |(_, path)| path));
    let name = if program == OWN_PROGRAM { crate::protocol::PROGRAM.as_ref() } else { program };
    let argv = std::iter::once(name).chain(command.get_args()).map(text).collect::<io::Result<Vec<_>>>()?;
    let variables = variables().map(|(name, value)| text(&[name, value].join("=".as_ref() as &OsStr)));
    let variables = variables.collect::<io::Result<Vec<_>>>()?;
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
    let mut launch = Launch {
        candidates: candidates.map(|folder| text(folder.join(program).as_ref())).collect::<io::Result<_>>()?,
        argv: pointers(&argv),
        variables: pointers(&variables),
        folder: text(command.get_current_dir().unwrap_or(Path::new(&account.home)).as_ref())?,
        streams,
        account,
        has_terminal,
        failure: None,
    };

    let mut stack = std::mem::MaybeUninit::<[u128; 4096]>::uninit();
    // SAFETY: the child has a stack of its own, and this thread stands still until it has replaced itself or exited.
    // It makes system calls only, and this process has no signal handler that could run in it.
    let pid = unsafe {
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        libc::clone(child, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut launch).cast())
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    launch.failure.map_or(Ok(pid), |failure| reap(pid).and(Err(failure.into())))
}

/// Waits for its end. A signal gives 128 and its number.
pub fn reap(pid: Pid) -> io::Result<u8> {
    let (_, status) = process::waitpid(Some(pid), WaitOptions::empty())?.ok_or(Errno::CHILD)?;
    Ok(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

extern "C" fn child(launch: *mut c_void) -> c_int {
    // SAFETY: it is the one that `spawn` passed, which nobody else touches meanwhile.
    let launch = unsafe { &mut *launch.cast::<Launch>() };
    launch.failure = launch.become_program().err();
    127
}

impl Launch<'_> {
    fn become_program(&self) -> Result<std::convert::Infallible, Errno> {
        let Account { uid, gid, groups, .. } = self.account;
        stdio::dup2_stdin(self.streams[0])?;
        stdio::dup2_stdout(self.streams[1])?;
        stdio::dup2_stderr(self.streams[2])?;
        process::setsid()?;
        if self.has_terminal {
            process::ioctl_tiocsctty(stdio::stdin())?;
        }
        // Only the guest program is spared when memory runs out.
        rustix::io::write(rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())?, b"0")?;
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(*gid, *gid, *gid)?;
        thread::set_thread_res_uid(*uid, *uid, *uid)?;
        // Only now, so that no link of the user's leads into a folder that is closed to them.
        process::chdir(&*self.folder)?;
        // SAFETY: Rust's runtime ignores this signal, which the program would inherit.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        for candidate in &self.candidates {
            // SAFETY: both lists end in a null pointer, and their texts live until `spawn` returns.
            unsafe { libc::execve(candidate.as_ptr(), self.argv.as_ptr(), self.variables.as_ptr()) };
            match Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::NOENT) {
                Errno::NOENT | Errno::NOTDIR => {}
                failure => return Err(failure),
            }
        }
        Err(Errno::NOENT)
    }
}

/// Runs it to its end. Its output goes to a file in memory, since a daemon that it starts would hold a pipe open.
pub fn finish(command: &Command, input: &str, account: &Account) -> io::Result<(u8, std::fs::File)> {
    use std::io::{Seek, Write};
    use std::os::fd::AsFd;

    let file = || rustix::fs::memfd_create("bothy", rustix::fs::MemfdFlags::CLOEXEC).map(std::fs::File::from);
    let (mut stdin, mut output) = (file()?, file()?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    let code = reap(spawn(command, [stdin.as_fd(), output.as_fd(), output.as_fd()], account, false)?)?;
    output.rewind().map(|()| (code, output))
}
