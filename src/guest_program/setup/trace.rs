//! Hearing from the kernel what any process asks of the data disk.
//!
//! fanotify does not tell of a look for a name. Probes in ext4 do, once for each name that the kernel has not cached.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::guest_program::kernel;

const TRACING: &str = "/run/bothy/tracing";
const PROBES: [&str; 3] = [
    "look ext4_lookup disk=dir->i_sb->s_dev:u32 inode=dir->i_ino:u64 name=dentry->d_name.name:string",
    "open ext4_file_open disk=inode->i_sb->s_dev:u32 inode=inode->i_ino:u64 by=$comm",
    "list ext4_readdir disk=file->f_inode->i_sb->s_dev:u32 inode=file->f_inode->i_ino:u64",
];
/// A line begins with the process's name, in this many bytes and a dash.
const NAME_COLUMN: usize = 17;

#[derive(Debug, PartialEq)]
pub struct Event<'a> {
    pub pid: u32,
    pub inode: u64,
    pub kind: Kind<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Kind<'a> {
    /// For this name, in that folder.
    Look(&'a [u8]),
    Open,
    OpenByGit,
    List,
}

/// Dropping it takes the probes out.
pub struct Trace {
    pipe: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Trace {
    pub fn begin() -> io::Result<Self> {
        // What a killed one has left.
        end();
        let mut trace = Self { pipe: None, line: Vec::new() };
        fs_err::create_dir_all(TRACING)?;
        mount("tracefs", TRACING, "tracefs", MountFlags::empty(), None)?;
        PROBES.iter().try_for_each(|probe| define(&format!("p:bothy/{probe}")))?;
        fs_err::create_dir(instance())?;
        let disk = fs_err::metadata("/home")?.dev();
        let filter = format!("disk == {}", major(disk) << 20 | minor(disk));
        for (file, text) in [("buffer_size_kb", "4096"), ("events/bothy/filter", &filter), ("events/bothy/enable", "1")]
        {
            fs_err::write(instance().join(file), text)?;
        }
        let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(instance().join("trace_pipe"))?;
        trace.pipe = Some(BufReader::new(pipe));
        kernel::reconfigure("/home", None).map(|()| trace)
    }

    /// All that has happened so far. Fails if the kernel had to drop any.
    pub fn drain(&mut self, mut on_event: impl FnMut(Event)) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else { return Ok(()) };
        loop {
            match pipe.read_until(b'\n', &mut self.line) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ if !self.line.ends_with(b"\n") => return Ok(()),
                _ if self.line.starts_with(b"CPU:") => return Err(io::Error::other("it came too fast to follow")),
                _ => parse(&self.line).into_iter().for_each(&mut on_event),
            }
            self.line.clear();
        }
    }

    pub fn pause(&self) -> io::Result<()> {
        fs_err::write(instance().join("events/bothy/enable"), "0")
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.pipe = None;
        end();
    }
}

fn instance() -> PathBuf {
    Path::new(TRACING).join("instances/bothy")
}

/// Truncating the file would take the user's own probes out.
fn define(line: &str) -> io::Result<()> {
    fs_err::OpenOptions::new().append(true).open(Path::new(TRACING).join("kprobe_events"))?.write_all(line.as_bytes())
}

/// Any part may be absent.
fn end() {
    let _ = std::fs::remove_dir(instance());
    let _ = define("-:bothy/");
    let _ = unmount(TRACING, UnmountFlags::DETACH);
}

fn parse(line: &[u8]) -> Option<Event<'_>> {
    let split = |text, at: &str| memchr::memmem::find(text, at.as_bytes()).map(|place| (place, place + at.len()));
    let number = |text: &[u8]| {
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        str::from_utf8(&text[..digits]).ok()?.parse::<u64>().ok()
    };
    let rest = line.get(NAME_COLUMN..)?;
    let (before, inode) = split(rest, " inode=")?;
    let has = |word: &str| split(&rest[..before], word).is_some();
    let name = split(rest, " name=\"").and_then(|(_, name)| rest[name..].strip_suffix(b"\"\n"));
    // A name that is broken over lines could be any.
    let kind = match has(": open: ") {
        true if rest.ends_with(b" by=\"git\"\n") => Kind::OpenByGit,
        true => Kind::Open,
        false => name.map_or(Kind::List, Kind::Look),
    };
    Some(Event { pid: number(rest)?.try_into().ok()?, inode: number(&rest[inode..])?, kind })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_a_name_whatever_it_holds() {
        let kind = |event: &str| {
            let line = format!("  x: open: inode-523     [000] .....    36.459072: {event}\n");
            parse(line.as_bytes()).map(|event| format!("{} {} {:?}", event.pid, event.inode, event.kind))
        };
        let look = "look: (ext4_lookup+0x4/0x260) disk=1 inode=7 name=";
        assert_eq!(kind(&format!("{look}\"a\"")).unwrap(), "523 7 Look([97])");
        assert!(kind(&format!("{look}\": open: inode=9\"")).unwrap().starts_with("523 7 Look([58, 32"));
        assert_eq!(kind(&format!("{look}\"cut")).unwrap(), "523 7 List");
        let open = "open: (ext4_file_open+0x4/0x370) disk=1 inode=8 by=";
        assert_eq!(kind(&format!("{open}\"sh\"")).unwrap(), "523 8 Open");
        assert_eq!(kind(&format!("{open}\"git\"")).unwrap(), "523 8 OpenByGit");
        assert_eq!(parse(b"short\"\n"), None);
    }
}
