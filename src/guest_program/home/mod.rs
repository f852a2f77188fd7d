//! bothy's own files in the user's account.

mod agents;
mod secrets;
mod status;

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::system_path;
use crate::protocol::home::Request;
use crate::protocol::message;

const VARS: &str = "/var/lib/bothy/user/vars";

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    let (mut stdin, mut stdout) = (io::stdin().lock(), io::stdout().lock());
    match request {
        Request::Report { .. } if !Path::new("/bin/bash").exists() => {
            return Err(io::Error::other("the VM has no bash"));
        }
        Request::Report { project } => message::write(&mut stdout, &status::of(project.as_ref()))?,
        Request::SetVars => replace(&system_path(VARS), &message::read::<String>(&mut stdin)?.into_bytes(), 0o644)?,
        Request::Brief => agents::brief(&message::read(&mut stdin)?)?,
        Request::Secrets { project } => {
            message::write(&mut stdout, &secrets::deliver(&message::read(&mut stdin)?, project.as_ref())?)?;
        }
        Request::ReadSettings => stdout.write_all(&agents::read_settings()?)?,
        Request::WriteSettings => agents::write_settings(&message::read::<String>(&mut stdin)?)?,
        Request::AddFiles => agents::add_files(stdin)?,
        Request::Filled(mut folders) => {
            folders.retain(|folder| std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()));
            message::write(&mut stdout, &folders)?;
        }
    }
    stdout.flush().map(|()| 0)
}

/// Nobody sees half of it.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_file_name(format!(".bothy-new.{}", std::process::id()));
    let written = std::fs::File::options().write(true).create(true).truncate(true).mode(mode).open(&draft);
    written.and_then(|mut file| file.write_all(bytes)).and_then(|()| std::fs::rename(&draft, path)).map_err(|error| {
        let _ = std::fs::remove_file(&draft);
        io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    })
}

/// For a file that the user may have linked in from their dotfiles.
pub fn write_through_link(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_symlink() || found.nlink() > 1 => fs_err::write(path, bytes),
        found => replace(path, bytes, found.map_or(0o644, |file| file.mode())),
    }
}

fn read_if_present(path: &Path) -> io::Result<Vec<u8>> {
    fs_err::read(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })
}
