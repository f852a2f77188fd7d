//! Starting a sandbox, and serving it from the host until it ends.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Child;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};

use super::events::{self, Signals};
use super::proxy::{ProxyOnDemand, doors};
use super::run_dir::RunDir;
use super::terminal::Terminal;
use super::{Sandbox, environment, inside, mounts, shell};
use crate::error::{Context, Error, Result};
use crate::host::process::spawn;
use crate::host::{user_namespaces, wait};
use crate::progress::Progress;

const SET_UP_LIMIT: Duration = Duration::from_secs(120);
const EXIT_CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

struct Started {
    bwrap: Child,
    terminal: Option<Terminal>,
    /// Takes signals, and closes when the sandbox ends.
    first_process: UnixStream,
}

/// Has no deadline: the command is the user's own, and may be a shell.
pub fn launch(sandbox: &Sandbox, progress: &dyn Progress) -> Result<u8> {
    // Those that come before the command runs wait for it.
    let mut signals = events::catch(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH])?;
    let run_dir = RunDir::create(sandbox.store)?;
    let mut proxy = ProxyOnDemand::listen(sandbox.network.policy(), &run_dir)?;
    progress.finish();
    let Started { mut bwrap, terminal, first_process } = start(sandbox, &run_dir)?;

    let status = thread::scope(|scope| {
        let relaying = terminal.as_ref().map(|terminal| scope.spawn(|| terminal.relay()));
        let served = serve(&first_process, &mut signals, terminal.as_ref(), &mut proxy);
        if served.is_err() {
            let _ = bwrap.kill();
        }
        let status = bwrap.wait()?;
        relaying.and_then(|relaying| relaying.join().ok()).transpose()?;
        served.map(|()| status)
    })?;
    drop(terminal);
    proxy.report_refusals(progress)?;
    Ok(inside::exit_code(status))
}

fn start(sandbox: &Sandbox, run_dir: &RunDir) -> Result<Started> {
    let listener = run_dir.listen(inside::SIGNALS_SOCKET)?;
    listener.set_nonblocking(true)?;
    let mut masked = sandbox.hidden_paths();
    loop {
        let (mut bwrap, terminal) = spawn_bwrap(sandbox, &masked, run_dir)?;
        if let Some(first_process) = await_first_process(&listener, &mut bwrap)? {
            return Ok(Started { bwrap, terminal, first_process });
        }
        // Sockets come and go, and Bubblewrap cannot cover one that has gone.
        if masked.extract_if(.., |path| !path.exists()).count() == 0 {
            terminal.map(|terminal| terminal.relay()).transpose()?;
            return Err(user_namespaces::explain(Error::failed("Bubblewrap could not set the sandbox up"))
                .hint("it needs unprivileged user namespaces, and a home folder that overlayfs can cover"));
        }
    }
}

fn spawn_bwrap(sandbox: &Sandbox, masked: &[&Path], run_dir: &RunDir) -> Result<(Child, Option<Terminal>)> {
    let mut bwrap = sandbox.bubblewrap.command(sandbox.network.is_open());
    environment::set(&mut bwrap, sandbox)?;
    mounts::of(sandbox, masked, run_dir)?.iter().for_each(|mount| mount.add_to(&mut bwrap));
    bwrap.arg("--chdir").arg(&sandbox.place.start).args(["--", inside::PROGRAM, inside::COMMAND]);
    if let Some(policy) = sandbox.network.policy() {
        bwrap.arg("--proxy").args(doors(&policy).keys().map(|port| format!("--door={port}")));
    }
    let argv = match sandbox.options.argv.as_slice() {
        [] => shell::prepare(&mut bwrap, &run_dir.shared())?,
        argv => argv.to_vec(),
    };
    let terminal = Terminal::attach(&mut bwrap).context("cannot make a terminal")?;
    bwrap.args(terminal.is_some().then_some("--terminal")).arg("--").args(argv);
    Ok((spawn(&mut bwrap)?, terminal))
}

/// `None` if Bubblewrap ended without it, in which case the command has not run.
fn await_first_process(listener: &UnixListener, bwrap: &mut Child) -> Result<Option<UnixStream>> {
    wait::until("Bubblewrap to set the sandbox up", SET_UP_LIMIT, || {
        let _ = poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&EXIT_CHECK_INTERVAL));
        let has_ended = bwrap.try_wait()?.is_some();
        match listener.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(has_ended.then_some(None)),
            accepted => Ok(Some(Some(accepted?.0))),
        }
    })
}

fn serve(
    mut first_process: &UnixStream,
    signals: &mut Signals,
    terminal: Option<&Terminal>,
    proxy: &mut ProxyOnDemand,
) -> Result<()> {
    loop {
        let always = [first_process.as_fd(), signals.get_read().as_fd()];
        match events::await_readable(always.into_iter().chain(proxy.unserved_socket().map(AsFd::as_fd)))?[..] {
            [true, ..] => return Ok(()),
            [_, _, true] => proxy.start()?,
            _ => {}
        }
        for signal in signals.pending() {
            // A failure means that the sandbox has just ended.
            let _ = match terminal {
                Some(terminal) if signal == SIGWINCH => terminal.copy_size(),
                _ => first_process.write_all(&[signal.try_into().map_err(io::Error::other)?]),
            };
        }
    }
}
