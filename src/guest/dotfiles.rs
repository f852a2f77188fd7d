//! The user's own dotfiles, as a new VM gets them: without what looks like a credential.

use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::agents::own_files::{MAX_BYTES, looks_secret};
use super::home::ask;
use super::user::User;
use crate::error::{Error, Result};
use crate::protocol::home::Request;
use crate::protocol::tree::{FileHeader, Writer};

pub struct Dotfiles {
    /// The same files always give the same bytes.
    pub archive: Vec<u8>,
    /// Each a line for the user.
    pub left_out: Vec<String>,
}

impl Dotfiles {
    /// `places` are files and folders below `home`. Links are followed, since people link them in.
    pub fn read(home: &Path, places: &[String]) -> Result<Self> {
        let (mut archive, mut left_out, mut total) = (Writer::new(Vec::new()), Vec::new(), 0);
        for place in places {
            let mut entries = WalkDir::new(home.join(place)).follow_links(true).sort_by_file_name().into_iter();
            while let Some(entry) = entries.next() {
                let Ok(entry) = entry.inspect_err(|error| left_out.push(error.to_string())) else { continue };
                let (path, found) =
                    (entry.path().strip_prefix(home).unwrap_or(entry.path()), fs_err::metadata(entry.path())?);
                let (real, is_bulk) = (
                    fs_err::canonicalize(entry.path())?,
                    entry.file_name() == ".git" || entry.file_name() == "node_modules",
                );
                let is_risky = looks_secret(path) || looks_secret(&real) || leaves_its_repository(&entry, &real, home);
                let mut leave_out =
                    || left_out.push(format!("{} may hold a credential, which is for `bothy secrets`", path.display()));
                if is_bulk || is_risky {
                    found.is_dir().then(|| entries.skip_current_dir());
                    is_risky.then(leave_out);
                    continue;
                }
                total += found.len();
                if total > MAX_BYTES {
                    return Err(Error::failed(format!("they take more than {} MiB", MAX_BYTES >> 20)));
                } else if !found.is_file() {
                    continue;
                }
                let bytes = fs_err::read(entry.path())?;
                if memchr::memmem::find(&bytes, b"PRIVATE KEY-----").is_some() {
                    leave_out();
                } else {
                    let header =
                        FileHeader { modified: None, size: bytes.len() as u64, ..FileHeader::of(path, &found) };
                    archive.add_file(header, &bytes[..])?;
                }
            }
        }
        Ok(Self { archive: archive.finish()?, left_out })
    }
}

/// A plugin is a stranger's clone, which may have a link to the user's logins.
fn leaves_its_repository(entry: &DirEntry, target: &Path, home: &Path) -> bool {
    let folder = entry.path().parent().filter(|_| entry.path_is_symlink()).and_then(|it| it.canonicalize().ok());
    let mut above = folder.iter().flat_map(|folder| folder.ancestors()).take_while(|it| !home.starts_with(it));
    above.find(|it| it.join(".git").exists()).is_some_and(|top| !target.starts_with(top))
}

impl User {
    /// Of the files that the guest has already, only those of /etc/skel give way.
    pub fn add_dotfiles(&self, dotfiles: &Dotfiles) -> Result<()> {
        ask(&self.connection, Request::AddFiles, &dotfiles.archive).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::home::LocalHome;

    #[test]
    fn they_replace_only_stock_files_and_bring_no_credential() {
        let (host, guest) = (LocalHome::new(), LocalHome::new());
        host.sh("mkdir -p kept .kube .config/nvim/{secrets,plugin/.git}; cd .config/nvim
            echo mine | tee ../../{kept/{bashrc,init.lua},.profile,.netrc,.kube/config} plugin/.git/config secrets/github
            ln -s kept/bashrc ../../.bashrc; ln -s ../../kept/init.lua ../../.netrc .; ln -s ../../.netrc plain
            ln -s ../../../.kube plugin/themes; echo '-----BEGIN OPENSSH PRIVATE KEY-----' >work");
        guest.sh(
            "mkdir -p root/etc/skel; echo stock | tee .bashrc root/etc/skel/.{bashrc,profile}; echo changed >.profile",
        );
        let dotfiles =
            Dotfiles::read(host.path(), &[".bashrc", ".profile", ".config/nvim", ".gone"].map(String::from)).unwrap();
        ask(&guest, Request::AddFiles, &dotfiles.archive).unwrap();
        assert_eq!(guest.sh("cat .bashrc .profile; find .config -type f"), "mine\nchanged\n.config/nvim/init.lua");
        assert_eq!(dotfiles.left_out.len(), 6, "{:?}", dotfiles.left_out);
    }
}
