//! Copying files and folders.

mod create;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::protocol::Tool;
use crate::protocol::copy::{NOT_FOUND, Request, STAGE_PREFIX};
use crate::protocol::tree::stage::{self, Stage, TOP};
use crate::protocol::tree::{Reader, Writer};

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {
        Request::Send { project, path } => {
            let source = PathBuf::from_iter(resolve(&project, &path)?.components());
            if source.symlink_metadata().is_err() {
                return Ok(NOT_FOUND);
            }
            let mut writer = Writer::to_stdout()?;
            writer.add_tree(TOP.as_ref(), &source)?;
            writer.finish()?;
        }
        Request::Receive { project, path, name } => {
            let Ok(target) = stage::target(&resolve(&project, &path)?, &name) else { return Ok(NOT_FOUND) };
            let mut reader = Reader::from_stdin()?;
            let stage = watched_stage(target.parent().unwrap_or(&target), STAGE_PREFIX)?;
            reader.unpack(&stage.folder)?;
            // The project's own folder may be a link.
            stage::merge(&stage.top()?, &target, false)?;
        }
        Request::Create(layout) => create::run(&layout)?,
        Request::Watch(folder) => watch(folder.as_ref())?,
    }
    Ok(0)
}

/// Also changes to the project's folder, if there is one.
fn resolve(project: &str, path: &str) -> io::Result<PathBuf> {
    let mut home = std::env::current_dir()?.into_os_string();
    let _ = std::env::set_current_dir(project);
    Ok(match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => {
            home.push(rest);
            home.into()
        }
        None if path.is_empty() => ".".into(),
        None => path.into(),
    })
}

fn watched_stage(parent: &Path, prefix: &str) -> io::Result<Stage> {
    Stage::new(parent, prefix, |folder| {
        let mut watcher = Command::new("/proc/self/exe");
        watcher.args(["tool", &Tool::Copy(Request::Watch(folder.into())).argument()]);
        watcher
    })
}

fn watch(folder: &Path) -> io::Result<()> {
    // Every process of the tool's session is ended when the host goes away.
    rustix::process::setsid()?;
    writeln!(io::stdout())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // A `git clone` may write there until it is killed too.
    for _ in 0..30 {
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
    Ok(())
}
