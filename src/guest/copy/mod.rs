//! Copying a file or folder between the host and guests. It appears only once all of it has arrived.

#[cfg(test)]
mod tests;

use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::Shell;
use super::user::User;
use crate::error::{Error, Result};
use crate::host::process::{Finished, run};
use crate::host::{cancel, joined};
use crate::progress::Progress;
use crate::protocol::Tool;
use crate::protocol::copy::{NOT_FOUND, Request, STAGE_PREFIX};
use crate::protocol::tree::stage::{self, Stage, TOP};
use crate::protocol::tree::{BUFFER_BYTES, Reader, Writer};

const COPY_LIMIT: Duration = Duration::from_secs(24 * 3600);

pub enum Location<'a> {
    Host(PathBuf),
    /// A relative path starts in the project's folder.
    Guest(&'a User, &'a str),
}

/// As `cp -r` does: into `to` if that is a folder, else as `to`. Returns the bytes that travelled.
pub fn copy(from: &Location, to: &Location, progress: &dyn Progress) -> Result<u64> {
    let mut meter = Meter::new(progress);
    match (from, to) {
        (Location::Host(_), Location::Host(_)) => {
            return Err(Error::usage("neither side is in a VM").hint("write NAME:PATH, or :PATH for the checkout's VM"));
        }
        (Location::Host(from), Location::Guest(user, to)) => upload(from, &GuestPath::of(user, to), &mut meter)?,
        (Location::Guest(user, from), Location::Host(to)) => {
            download(&GuestPath::of(user, from), to, |_| Ok(()), &mut meter)?
        }
        (Location::Guest(sender, from), Location::Guest(receiver, to)) => {
            relay(&GuestPath::of(sender, from), &GuestPath::of(receiver, to), &mut meter)?;
        }
    }
    Ok(meter.done)
}

/// A [`copy`] to the host. `sift` gets what has arrived before it takes its place.
pub fn fetch(
    (user, from): (&User, &str),
    to: &Path,
    sift: impl FnOnce(&Path) -> Result<()>,
    progress: &dyn Progress,
) -> Result<()> {
    download(&GuestPath::of(user, from), to, sift, &mut Meter::new(progress))
}

fn upload(from: &Path, to: &GuestPath, meter: &mut Meter) -> Result<()> {
    let source = match from.symlink_metadata() {
        Err(_) => return Err(Error::not_found(format!("there is no {}", from.display()))),
        // `.` and `..` have no name of their own.
        Ok(_) if from.file_name().is_none() || from.ends_with(".") => fs_err::canonicalize(from)?,
        Ok(_) => std::path::absolute(from)?.components().collect(),
    };
    let name = source.file_name().and_then(|name| name.to_str());
    let name =
        name.ok_or_else(|| Error::usage(format!("cannot copy {}: it has no name in UTF-8", source.display())))?;
    to.receive(name, |guest| {
        let mut writer = Writer::new(Metered(guest, meter));
        writer.add_tree(TOP.as_ref(), &source)?;
        Ok(writer.finish().map(drop)?)
    })
}

fn download(from: &GuestPath, to: &Path, sift: impl FnOnce(&Path) -> Result<()>, meter: &mut Meter) -> Result<()> {
    let name = from.name()?;
    let target = stage::target(to, name).map_err(|error| Error::not_found(error.to_string()))?;
    let stage = Stage::new(target.parent().unwrap_or(&target), STAGE_PREFIX, watcher)?;
    from.send(|guest| {
        Reader::new(BufReader::with_capacity(BUFFER_BYTES, Metered(guest, meter))).unpack(&stage.folder)
    })?;
    let top = stage.top()?;
    // The same command, run again, would write to wherever it leads.
    if top.is_symlink() {
        return Err(Error::usage(format!("{name} is a link in the VM")).hint("name what it leads to"));
    }
    sift(&top).and_then(|()| cancel::check())?;
    Ok(stage::merge(&top, &target, true)?)
}

fn relay(from: &GuestPath, to: &GuestPath, meter: &mut Meter) -> Result<()> {
    let name = from.name()?;
    let (reader, mut writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let sending = scope.spawn(cancel::inherited(move || from.send(|guest| pass(guest, &mut writer))));
        to.receive(name, |guest| {
            pass(reader, Metered(guest, meter))?;
            joined(sending)
        })
    })
}

fn pass(source: impl Read, mut sink: impl Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, source), &mut sink).map(drop)
}

fn watcher(stage: &Path) -> Command {
    let mut sh = Command::new("/bin/sh");
    sh.args(["-c", r#"trap '' HUP INT TERM; echo; read -r _; rm -rf -- "$0""#]).arg(stage).process_group(0);
    sh
}

struct GuestPath<'a> {
    shell: &'a dyn Shell,
    project: &'a str,
    path: &'a str,
}

impl<'a> GuestPath<'a> {
    fn of(user: &'a User, path: &'a str) -> Self {
        Self { shell: &user.connection, project: &user.project_dir, path }
    }

    /// It decides what is written on the other side, so the guest has no say in it.
    fn name(&self) -> Result<&'a str> {
        let path = self.path;
        match (Path::new(path).file_name().and_then(|name| name.to_str()), path.trim_end_matches('/')) {
            (Some(name), _) if name != "~" => Ok(name),
            (_, "" | ".") if !path.starts_with('/') => Ok(self.project.rsplit('/').next().unwrap_or_default()),
            (_, "~") => Ok(super::USER),
            _ => {
                Err(Error::usage(format!("{path} has no name to be copied under")).hint("spell the folder's name out"))
            }
        }
    }

    fn send(&self, drain: impl FnOnce(&mut dyn Read) -> io::Result<()> + Send) -> Result<()> {
        let request = Request::Send { project: self.project.into(), path: self.path.into() };
        let mut command = self.shell.tool(&Tool::Copy(request));
        let finished = run(&mut command).limit(COPY_LIMIT).drain(|guest| match drain(guest) {
            // The guest knows better why its stream has ended.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            drained => Ok(drained),
        });
        Ok(self.outcome(finished?)??)
    }

    fn receive(&self, name: &str, feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send) -> Result<()> {
        let request = Request::Receive { project: self.project.into(), path: self.path.into(), name: name.into() };
        let mut command = self.shell.tool(&Tool::Copy(request));
        self.outcome(run(&mut command).limit(COPY_LIMIT).feed(feed).capture()?).map(drop)
    }

    fn outcome<T>(&self, finished: Finished<T>) -> Result<T> {
        match finished.status.code() {
            Some(0) => Ok(finished.stdout),
            Some(code) if code == i32::from(NOT_FOUND) => Err(Error::not_found(format!("the VM has no {}", self.path))),
            _ => Err(Error::failed("the copy failed in the VM").detail(finished.complaint)),
        }
    }
}

/// Shows how many bytes have passed through a [`Metered`] stream.
pub struct Meter<'a> {
    done: u64,
    /// An estimate.
    pub total: Option<u64>,
    progress: &'a dyn Progress,
}

pub struct Metered<'a, 'b, T>(pub T, pub &'a mut Meter<'b>);

impl<'a> Meter<'a> {
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self { done: 0, total: None, progress }
    }

    fn count(&mut self, moved: io::Result<usize>) -> io::Result<usize> {
        self.done += *moved.as_ref().unwrap_or(&0) as u64;
        self.progress.bytes(self.done, self.total.filter(|&total| total >= self.done));
        moved
    }
}

impl<T: Read> Read for Metered<'_, '_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.count(self.0.read(buffer))
    }
}

impl<T: Write> Write for Metered<'_, '_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.count(self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
