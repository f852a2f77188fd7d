//! Starting the program of a run, in a session of its own, on pipes or a terminal.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::guest_program::account::Account;
use crate::guest_program::cgroup::{self, Group};
use crate::guest_program::{enter, profile, spawn, visit};
use crate::protocol::run::{Program, Run, Size};
use crate::protocol::task::{self, Task};
use crate::protocol::{Tool, copy};

const BULK_PIPE_BYTES: usize = 1 << 20;

pub struct Started {
    pub child: Pid,
    pub input: OwnedFd,
    /// stdout and stderr, or the terminal.
    pub outputs: Vec<OwnedFd>,
    pub has_terminal: bool,
    /// For the user.
    pub notice: String,
}

pub fn start(Run { program, terminal }: Run) -> io::Result<Started> {
    let is_roots = matches!(program, Program::RootScript(_) | Program::Tool(Tool::Setup(_)));
    let account = if is_roots { Account::named("root") } else { Account::user() }?;
    if is_a_visit(&program) {
        visit::note();
    }
    let (input, outputs, theirs) = match &terminal {
        Some(terminal) => open_terminal(terminal.size, &account)?,
        None => open_pipes(&account, matches!(program, Program::Tool(_)))?,
    };
    let spawn = |mut command: Command| {
        let of_terminal = terminal.iter().flat_map(|terminal| {
            [("TERM", Some(enter::known_terminal(&terminal.name))), ("COLORTERM", terminal.colors.as_deref())]
        });
        for (name, value) in of_terminal {
            // The profile's own value wins.
            if command.get_envs().all(|(set, _)| set != name) {
                command.envs(value.map(|value| (name, value)));
            }
        }
        spawn::spawn(&command, theirs.each_ref().map(AsFd::as_fd), &account, terminal.is_some())
    };
    let plain = |program: &str| {
        let mut command = Command::new(program);
        command.envs(account.variables());
        command
    };
    let (mut command, mut notice) = (plain("/bin/bash"), String::new());
    match &program {
        Program::Tool(tool) => {
            command = plain(spawn::OWN_PROGRAM);
            command.args(["tool", &tool.argument()]);
        }
        Program::Script(text) | Program::RootScript(text) => {
            command.args(["--norc", "-c", text]);
        }
        Program::Entry(entry) if entry.argv.is_empty() => {
            command = plain(&account.shell);
            notice = enter::become_login(&mut command, &entry.place, &account.home)?;
        }
        Program::Entry(entry) => {
            // If the program does not start at once, bash knows what to make of it.
            if let Some(Ok(child)) = profile::without_shell(entry, &account)?.map(&spawn) {
                return Ok(Started { child, input, outputs, has_terminal: terminal.is_some(), notice });
            }
            enter::become_entry(&mut command, entry, &account.home)?;
        }
    }
    let name = command.get_program().display().to_string();
    let child =
        spawn(command).map_err(|error| io::Error::other(format!("bothy: cannot run {name} in the VM: {error}")))?;
    if matches!(program, Program::Tool(Tool::Task(task::Request::Launch(Task::Setup)))) {
        // It waits for its input, so it has started nothing yet.
        Group(Group::own()?.0.join(cgroup::OF_SETUP)).take_in(child.as_raw_nonzero())?;
    }
    Ok(Started { child, input, outputs, has_terminal: terminal.is_some(), notice })
}

fn is_a_visit(program: &Program) -> bool {
    matches!(
        program,
        Program::Entry(_)
            | Program::Script(_)
            | Program::Tool(
                Tool::Copy(copy::Request::Receive { .. }) | Tool::Task(task::Request::Launch(Task::Job(_)))
            )
    )
}

/// The input and the outputs on this side, and the program's three.
type Streams = (OwnedFd, Vec<OwnedFd>, [OwnedFd; 3]);

fn open_pipes(account: &Account, are_for_bulk: bool) -> io::Result<Streams> {
    let pipe = |is_for_bulk: bool| {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        // Or the program could not open `/dev/stdout`.
        rustix::fs::fchown(&reader, Some(account.uid), Some(account.gid))?;
        if is_for_bulk {
            // It only gets slower without.
            let _ = fcntl_setpipe_size(&reader, BULK_PIPE_BYTES);
        }
        io::Result::Ok((reader, writer))
    };
    let (stdin, stdout, stderr) = (pipe(are_for_bulk)?, pipe(are_for_bulk)?, pipe(false)?);
    Ok((stdin.1, vec![stdout.0, stderr.0], [stdin.0, stdout.1, stderr.1]))
}

fn open_terminal(size: Size, account: &Account) -> io::Result<Streams> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    rustix::fs::fchown(&theirs, Some(account.uid), None)?;
    let mut modes = tcgetattr(&theirs)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    resize(&ours, size)?;
    Ok((ours.try_clone()?, vec![ours], [theirs.try_clone()?, theirs.try_clone()?, theirs]))
}

pub fn resize(terminal: impl AsFd, size: Size) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}
