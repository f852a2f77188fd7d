//! Copying a file or folder between the host and guests, as a tar stream. It appears only once all of it has arrived.

mod unpack;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use minijinja::context;

use self::unpack::Stage;
use super::user::User;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::process::{Finished, run};
use crate::host::{cancel, joined};
use crate::progress::Progress;
use crate::store;

const COPY_LIMIT: Duration = Duration::from_secs(24 * 3600);
const BUFFER_BYTES: usize = 256 << 10;

pub enum Location<'a> {
    Host(PathBuf),
    /// A relative path starts in the project's folder.
    Guest(&'a User, &'a str),
}

/// As `cp -r` does: into `to` if that is a folder, else as `to`. Returns the bytes that travelled.
pub fn copy(from: &Location, to: &Location, progress: &dyn Progress) -> Result<u64> {
    let source = from.absolute()?;
    let name = source.file_name().and_then(|name| name.to_str());
    let name =
        name.ok_or_else(|| Error::usage(format!("cannot copy {}: it has no name in UTF-8", source.display())))?;
    let mut meter = Meter { done: 0, progress };
    match (from, to) {
        (Location::Host(_), Location::Host(_)) => {
            return Err(Error::usage("neither side is in a VM").hint("write NAME:PATH, or :PATH for the checkout's VM"));
        }
        (Location::Host(_), Location::Guest(user, path)) => {
            receive(user, path, name, |guest| pack(&source, name, Metered(guest, &mut meter)))?;
        }
        (Location::Guest(from, _), Location::Guest(user, path)) => receive(user, path, name, |guest| {
            // `drain` wants a closure that can change threads, which the other guest's stream cannot.
            let (mut reader, mut writer) = io::pipe()?;
            std::thread::scope(|scope| {
                let source = &source;
                let sending = scope.spawn(move || send(from, source, |archive| Ok(io::copy(archive, &mut writer)?)));
                let passed = io::copy(&mut reader, &mut Metered(guest, &mut meter));
                drop(reader);
                let sent = joined(sending);
                passed.map_err(Error::from).and(sent).map(drop)
            })
        })?,
        (Location::Guest(from, _), Location::Host(path)) => {
            let stage = Stage::beside(path, name)?;
            send(from, &source, |archive| {
                stage.unpack(io::BufReader::with_capacity(BUFFER_BYTES, Metered(archive, &mut meter)))
            })?;
            cancel::check()?;
            stage.publish()?;
        }
    }
    Ok(meter.done)
}

impl Location<'_> {
    fn absolute(&self) -> Result<PathBuf> {
        match self {
            Self::Host(path) if path.symlink_metadata().is_err() => {
                Err(Error::not_found(format!("there is no {}", path.display())))
            }
            // `.` and `..` have no name of their own.
            Self::Host(path) if path.file_name().is_none() || path.ends_with(".") => Ok(fs_err::canonicalize(path)?),
            Self::Host(path) => Ok(std::path::absolute(path)?.components().collect()),
            Self::Guest(user, path) => {
                let answer = finish(run(&mut script(user, "name", path, "", "")?).capture()?, path)?;
                let found = PathBuf::from(String::from_utf8_lossy(&answer).trim_end_matches('\0'));
                // The name decides what is written on the other side, so the guest has no say in one that was typed.
                match Path::new(path).file_name().filter(|name| *name != "~") {
                    Some(name) => Ok(found.with_file_name(name)),
                    None => Ok(found.with_file_name(unnamed(user, path)?)),
                }
            }
        }
    }
}

/// The name of a guest's folder that was given as `.` or `~`.
fn unnamed<'a>(user: &'a User, path: &str) -> Result<&'a str> {
    match path.trim_end_matches('/') {
        "" | "." if !path.starts_with('/') => Ok(user.project_dir.rsplit('/').next().unwrap_or_default()),
        "~" => Ok(super::USER),
        _ => Err(Error::usage(format!("{path} has no name to be copied under")).hint("spell the folder's name out")),
    }
}

fn script(user: &User, action: &str, path: &str, name: &str, mark: &str) -> Result<Command> {
    let values = context! { dir => &user.project_dir, action, path, name, mark };
    Ok(user.connection.command(&render("guest/copy", values)?))
}

fn finish<T>(finished: Finished<T>, path: &str) -> Result<T> {
    match finished.status.code() {
        Some(4) => Err(Error::not_found(format!("the VM has no {path}"))),
        _ => finished.success(),
    }
}

fn send<T: Send>(user: &User, path: &Path, drain: impl FnOnce(&mut dyn Read) -> Result<T> + Send) -> Result<T> {
    run(&mut script(user, "send", &path.to_string_lossy(), "", "")?).limit(COPY_LIMIT).drain(drain)?.success()
}

fn receive(user: &User, path: &str, name: &str, feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send) -> Result<()> {
    let mark = format!("whole-{}", store::new_id());
    let feed = |guest: &mut dyn Write| {
        feed(guest)?;
        let (mut archive, mut header) = (tar::Builder::new(guest), tar::Header::new_gnu());
        header.set_size(0);
        archive.append_data(&mut header, &mark, io::empty())?;
        Ok(archive.finish()?)
    };
    finish(run(&mut script(user, "receive", path, name, &mark)?).limit(COPY_LIMIT).feed(feed).capture()?, path)
        .map(drop)
}

fn pack(source: &Path, name: &str, guest: impl Write) -> Result<()> {
    let mut archive = tar::Builder::new(io::BufWriter::with_capacity(BUFFER_BYTES, guest));
    archive.follow_symlinks(false);
    for entry in walkdir::WalkDir::new(source).follow_root_links(false) {
        let entry = entry.map_err(io::Error::from)?;
        let kind = entry.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            let inside: PathBuf =
                Path::new(name).iter().chain(entry.path().iter().skip(source.iter().count())).collect();
            archive.append_path_with_name(entry.path(), inside)?;
        }
    }
    Ok(archive.into_inner()?.flush()?)
}

struct Meter<'a> {
    done: u64,
    progress: &'a dyn Progress,
}

struct Metered<'a, 'b, T>(T, &'a mut Meter<'b>);

impl Meter<'_> {
    fn count(&mut self, moved: io::Result<usize>) -> io::Result<usize> {
        self.done += *moved.as_ref().unwrap_or(&0) as u64;
        self.progress.bytes(self.done, None);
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
