//! Putting the secrets in memory, with links to them in the project.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{read_if_present, replace};
use crate::guest_program::system_path;
use crate::protocol::home::{KINDS, Parcel, SECRETS};

/// The paths of the links that were made, each with a zero byte.
const LINKS: &str = "/var/lib/bothy/user/secret-links";

/// Returns the paths in the project that are taken by other files.
pub fn deliver<'a>(parcel: &'a Parcel, project: &Path) -> io::Result<Vec<&'a str>> {
    let secrets = system_path(SECRETS);
    for kind in KINDS {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(secrets.join(kind))?;
        for entry in fs_err::read_dir(secrets.join(kind))?.flatten() {
            if !parcel.entries.contains_key(&format!("{kind}/{}", entry.file_name().display())) {
                fs_err::remove_file(entry.path())?;
            }
        }
    }
    let given = parcel.entries.iter().filter_map(|(path, value)| Some((path.as_str(), value.as_deref()?)));
    let settings = [("gitconfig", parcel.git_config.as_bytes()), ("known_hosts", parcel.known_hosts.as_bytes())];
    given.chain(settings).try_for_each(|(path, value)| replace(&secrets.join(path), value, 0o600))?;
    // Has the logs' writers learn the new values now.
    let bell = secrets.with_extension("bell");
    if bell.metadata().is_ok_and(|found| found.file_type().is_fifo()) {
        fs_err::OpenOptions::new().read(true).write(true).open(bell)?;
    }
    relink(&parcel.links, &std::path::absolute(project)?, &secrets)
}

fn relink<'a>(links: &'a [(String, String)], project: &Path, secrets: &Path) -> io::Result<Vec<&'a str>> {
    let is_ours = |link: &Path| link.read_link().is_ok_and(|target| target.starts_with(secrets));
    let (list, links) = (system_path(LINKS), if project.is_dir() { links } else { &[] });
    let earlier = read_if_present(&list)?;
    let earlier_links = earlier.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
    earlier_links.filter(|link| is_ours(link)).try_for_each(fs_err::remove_file)?;
    let listed =
        Vec::from_iter(links.iter().flat_map(|(_, path)| [project.join(path).as_os_str().as_bytes(), b"\0"].concat()));
    if listed != earlier {
        replace(&list, &listed, 0o600)?;
    }

    let (mut taken, mut made) = (Vec::new(), Vec::new());
    for (name, path) in links {
        let link = project.join(path);
        if link.exists() || (link.is_symlink() && !is_ours(&link)) {
            taken.push(path.as_str());
            continue;
        }
        fs_err::create_dir_all(link.parent().unwrap_or(project))?;
        let _ = std::fs::remove_file(&link);
        fs_err::os::unix::fs::symlink(secrets.join("files").join(name), link)?;
        made.push(path.as_str());
    }
    if !made.is_empty() {
        hide_from_git(project, &made)?;
    }
    Ok(taken)
}

fn hide_from_git(project: &Path, paths: &[&str]) -> io::Result<()> {
    let Some((exclude, prefix)) = exclude_file(project) else { return Ok(()) };
    let known = read_if_present(&exclude)?;
    for path in paths {
        let escape = |text: String, special: char| text.replace(special, &format!("\\{special}"));
        let pattern = r"\*?[ ".chars().fold(format!("/{prefix}{path}"), escape);
        if !known.split(|&byte| byte == b'\n').any(|line| line == pattern.as_bytes()) {
            fs_err::create_dir_all(exclude.parent().unwrap_or(project))?;
            let mut file = fs_err::OpenOptions::new().append(true).create(true).open(&exclude)?;
            file.write_all(format!("\n{pattern}\n").as_bytes())?;
        }
    }
    Ok(())
}

/// With the project's path in its repository, if it has one.
fn exclude_file(project: &Path) -> Option<(PathBuf, String)> {
    if project.join(".git/HEAD").is_file() {
        return Some((project.join(".git/info/exclude"), String::new()));
    }
    let mut git = Command::new("git");
    let answer =
        git.args(["rev-parse", "--git-path", "info/exclude", "--show-prefix"]).current_dir(project).output().ok()?;
    let text = String::from_utf8(answer.stdout).ok().filter(|_| answer.status.success())?;
    let (exclude, prefix) = text.strip_suffix('\n')?.split_once('\n')?;
    Some((project.join(exclude), prefix.into()))
}
