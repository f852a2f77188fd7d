//! Making the project's folder, unless it exists. It appears whole or not at all.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use super::watched_stage;
use crate::guest_program::home::write_through_link;
use crate::guest_program::system_path;
use crate::protocol::copy::{ABSENT, Layout, Seed, Source};
use crate::protocol::message;
use crate::protocol::tree::Reader;
use crate::protocol::tree::stage::TOP;

pub fn run(layout: &Layout) -> io::Result<()> {
    let mut reader = Reader::from_stdin()?;
    let seed: Seed = message::read(&mut reader.source)?;
    fs_err::create_dir_all(".config/git")?;
    for (path, text) in [(".config/git/config", &seed.git_config), (".config/git/ignore", &seed.git_ignores)] {
        if std::fs::metadata(path).map_or(true, |file| file.len() == 0) {
            write_through_link(path.as_ref(), text.as_bytes())?;
        }
    }

    let parent = Path::new(".").join(&layout.parent);
    fs_err::create_dir_all(&parent)?;
    let (dir, top) = (parent.join(&layout.name), parent.join(&layout.top));
    // A link whose repository is gone.
    if dir.is_symlink() && !dir.exists() && !top.exists() {
        fs_err::remove_file(&dir)?;
    }
    if dir.symlink_metadata().is_ok() {
        return Ok(());
    }
    if !top.exists() {
        writeln!(io::stdout(), "{ABSENT}")?;
        // Stages that a loss of power has left.
        for entry in fs_err::read_dir(&parent)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&layout.stage_prefix) {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let staged = |fill: &mut dyn FnMut(&Path) -> io::Result<()>| {
            let stage = watched_stage(&parent, &layout.stage_prefix)?;
            fill(&stage.folder)?;
            fs_err::rename(stage.top()?, &top)
        };
        match &seed.source {
            Source::Empty => fs_err::create_dir(&top)?,
            Source::Clone { url } => staged(&mut |stage| clone(url, &stage.join(TOP)))?,
            Source::Tree => staged(&mut |stage| reader.unpack(stage))?,
        }
    }
    if dir != top {
        fs_err::os::unix::fs::symlink(Path::new(&layout.top).join(&layout.subfolder), &dir)?;
    }
    // The host is about to record the folder as delivered.
    Ok(rustix::fs::syncfs(fs_err::File::open(parent)?.file())?)
}

fn clone(url: &str, folder: &Path) -> io::Result<()> {
    let mut bash = Command::new("/bin/bash");
    bash.args(["--norc", "-c", include_str!("clone.sh"), "bothy"]).arg(system_path("/etc/bothy/network.sh"));
    match bash.arg(url).arg(folder).stdin(Stdio::null()).status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other("git clone failed")),
    }
}
