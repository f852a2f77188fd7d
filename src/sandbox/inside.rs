//! A sandbox's first process: it takes the terminal, opens the bridges, and runs the command. All ends with it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::SIGCHLD;

use super::SHARED_DIR;
use super::bridge::{self, Bridge};
use super::events::{self, Signals};
use crate::error::{Context, Result};
use crate::progress::Progress;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "__sandbox";
pub(super) const PROGRAM: &str = "/run/bothy-sandbox";
/// Carries one byte for each signal that bothy gets on the host.
pub(super) const SIGNALS_SOCKET: &str = "signals";

const OWN_LOOPBACK: &str = "localhost,127.0.0.1,::1";
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Orders {
    #[arg(long)]
    terminal: bool,
    #[arg(long)]
    proxy: bool,
    #[arg(long)]
    door: Vec<u16>,
    #[arg(last = true, required = true)]
    argv: Vec<OsString>,
}

/// Gives the command's exit code.
pub fn serve(orders: &Orders, progress: &dyn Progress) -> Result<u8> {
    let host = UnixStream::connect(Path::new(SHARED_DIR).join(SIGNALS_SOCKET)).context("this is no sandbox")?;
    if orders.terminal {
        process::ioctl_tiocsctty(io::stdin()).map_err(io::Error::from).context("cannot take the terminal")?;
    }
    let mut bridges = Vec::new();
    for &port in &orders.door {
        match Bridge::open(port, &bridge::door_socket(port)) {
            Ok(bridge) => bridges.push(bridge),
            Err(error) => progress.warn(&format!("the host's port {port} is open through the proxy only: {error}")),
        }
    }
    let mut command = Command::new(&orders.argv[0]);
    command.args(&orders.argv[1..]);
    if orders.proxy {
        let bridge = Bridge::open(0, bridge::PROXY_SOCKET)?;
        let proxy = bridge.url()?;
        bridges.push(bridge);
        for (name, value) in [("http_proxy", &*proxy), ("https_proxy", &proxy), ("no_proxy", OWN_LOOPBACK)] {
            command.env(name, value).env(name.to_uppercase(), value);
        }
    }
    let exits = events::catch(&[SIGCHLD])?;
    let child = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            progress.warn(&format!("cannot run {}: {error}", orders.argv[0].display()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN });
        }
    };
    Ok(attend(child, exits, &host, &bridges)?)
}

fn attend(child: Pid, mut exits: Signals, mut host: &UnixStream, bridges: &[Bridge]) -> io::Result<u8> {
    loop {
        let always = [exits.get_read().as_fd(), host.as_fd()];
        let ready = events::await_readable(always.into_iter().chain(bridges.iter().map(AsFd::as_fd)))?;
        if exits.pending().count() > 0
            && let Some(code) = reap(child)?
        {
            return Ok(code);
        }
        if ready[1] {
            let mut number = [0];
            host.read_exact(&mut number).map_err(|_| io::Error::other("bothy has ended on the host"))?;
            Signal::from_named_raw(number[0].into()).into_iter().for_each(|signal| deliver(signal, child));
        }
        bridges.iter().zip(&ready[2..]).filter(|(_, is_ready)| **is_ready).for_each(|(bridge, _)| bridge.accept());
    }
}

/// To the whole job, as a terminal would. The kernel spares the first process.
fn deliver(signal: Signal, child: Pid) {
    let _ = match process::getpgid(Some(child)) {
        Ok(group) if group != process::getpgrp() => process::kill_process_group(group, signal),
        _ => process::kill_current_process_group(signal),
    };
}

/// Every orphan in the sandbox becomes this process's child. Gives the exit code of `child`, if that has ended.
fn reap(child: Pid) -> io::Result<Option<u8>> {
    while let Some((ended, status)) = process::wait(WaitOptions::NOHANG)? {
        if ended == child {
            return Ok(Some(exit_code(ExitStatus::from_raw(status.as_raw()))));
        }
    }
    Ok(None)
}

/// As a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
