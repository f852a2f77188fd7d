//! The few requests to the kernel that have no safe wrapper.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{NoArg, Opcode, ioctl, opcode};
use rustix::{process, thread};
use tokio::io::ReadBuf;
use tokio::io::unix::AsyncFd;

use super::account::Account;

const FREEZE: Opcode = opcode::read_write::<i32>(b'X', 119);
const THAW: Opcode = opcode::read_write::<i32>(b'X', 120);
const RESEED: Opcode = opcode::none(b'R', 7);

pub fn freeze(mount_point: &str) -> io::Result<()> {
    ask::<FREEZE>(mount_point)
}

/// One that is not frozen stays as it is.
pub fn thaw(mount_point: &str) {
    let _ = ask::<THAW>(mount_point);
}

/// Bytes that were written to `/dev/urandom` count only from the next reseed.
pub fn reseed() -> io::Result<()> {
    ask::<RESEED>("/dev/urandom")
}

fn ask<const REQUEST: Opcode>(path: &str) -> io::Result<()> {
    // SAFETY: none of the requests above touches its argument.
    Ok(unsafe { ioctl(File::open(path)?, NoArg::<REQUEST>::new()) }?)
}

/// Has the command begin a session as this account, with its stdin as the terminal if it is one.
pub fn begin_session(command: &mut Command, account: &Account, has_terminal: bool) -> io::Result<()> {
    let (uid, gid, groups) = (account.uid, account.gid, account.groups.clone());
    let folder = CString::new(command.get_current_dir().unwrap_or(&account.home).as_os_str().as_bytes())?;
    let is_root = process::geteuid().is_root();
    let begin = move || {
        process::setsid()?;
        if has_terminal {
            process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if is_root {
            // Only the guest program is spared when memory runs out.
            rustix::io::write(rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())?, b"0")?;
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
        }
        // Only now, so that no link of the user's leads into a folder that is closed to them.
        Ok(process::chdir(&*folder)?)
    };
    // SAFETY: between fork and exec it makes system calls only, with no allocation and no lock.
    unsafe { command.pre_exec(begin) };
    Ok(())
}

/// Reads without first zeroing the buffer, which under emulation costs as much as the read.
pub fn read(file: impl AsFd, buffer: &mut ReadBuf) -> rustix::io::Result<()> {
    // SAFETY: the kernel only writes there, and has written `count` bytes.
    let count = unsafe {
        let count = rustix::io::read(file, buffer.unfilled_mut())?.0.len();
        buffer.assume_init(count);
        count
    };
    buffer.advance(count);
    Ok(())
}

pub fn watch(file: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open for as long as it lives, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register(file) }?)
}
