//! The few requests to the kernel that have no safe wrapper.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{NoArg, Opcode, ioctl, opcode};
use tokio::io::ReadBuf;
use tokio::io::unix::AsyncFd;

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

/// Also has the kernel forget every name that it has looked up there.
pub fn reconfigure(mount_point: &str, flag: Option<&str>) -> io::Result<()> {
    use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};

    let system = fspick(rustix::fs::CWD, mount_point, FsPickFlags::FSPICK_CLOEXEC)?;
    flag.map(|flag| fsconfig_set_flag(&system, flag)).transpose()?;
    Ok(fsconfig_reconfigure(&system)?)
}

/// Bytes that were written to `/dev/urandom` count only from the next reseed.
pub fn reseed() -> io::Result<()> {
    ask::<RESEED>("/dev/urandom")
}

fn ask<const REQUEST: Opcode>(path: &str) -> io::Result<()> {
    // SAFETY: none of the requests above touches its argument.
    Ok(unsafe { ioctl(File::open(path)?, NoArg::<REQUEST>::new()) }?)
}

/// The kernel grants a lease for reading only on a file that nobody can write. An open that broke it would raise a
/// signal, so this is for files under a name that nobody else knows.
pub fn is_open_for_writing(path: &Path) -> bool {
    let Ok(file) = rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) else {
        return false;
    };
    // SAFETY: it takes no pointer, and the lease ends with the file.
    let is_refused = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } != 0;
    is_refused && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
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
