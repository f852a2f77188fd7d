//! The user's own dotfiles, as a new VM gets them: without what looks like a credential.

use std::path::Path;

use walkdir::WalkDir;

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
            let entries = WalkDir::new(home.join(place)).follow_links(true).sort_by_file_name().into_iter();
            for entry in
                entries.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "node_modules")
            {
                let Ok(entry) = entry.inspect_err(|error| left_out.push(error.to_string())) else { continue };
                let (path, found) =
                    (entry.path().strip_prefix(home).unwrap_or(entry.path()), fs_err::metadata(entry.path())?);
                total += found.len();
                if total > MAX_BYTES {
                    return Err(Error::failed(format!("they take more than {} MiB", MAX_BYTES >> 20)));
                } else if !found.is_file() {
                    continue;
                }
                let bytes = fs_err::read(entry.path())?;
                let has_a_key = memchr::memmem::find(&bytes, b"PRIVATE KEY-----").is_some();
                if has_a_key || looks_secret(entry.path()) || looks_secret(&fs_err::canonicalize(entry.path())?) {
                    left_out.push(format!("{} may hold a credential, which is for `bothy secrets`", path.display()));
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
        host.sh("mkdir -p kept .config/nvim/.git; echo mine | tee kept/{bashrc,init.lua} .profile .netrc .config/nvim/.git/config
            ln -s kept/bashrc .bashrc; ln -s ../../kept/init.lua ../../.netrc .config/nvim; ln -s ../../.netrc .config/nvim/plain
            echo '-----BEGIN OPENSSH PRIVATE KEY-----' >.config/nvim/work");
        guest.sh(
            "mkdir -p root/etc/skel; echo stock | tee .bashrc root/etc/skel/.{bashrc,profile}; echo changed >.profile",
        );
        let dotfiles =
            Dotfiles::read(host.path(), &[".bashrc", ".profile", ".config/nvim", ".gone"].map(String::from)).unwrap();
        ask(&guest, Request::AddFiles, &dotfiles.archive).unwrap();
        assert_eq!(guest.sh("cat .bashrc .profile; find .config -type f"), "mine\nchanged\n.config/nvim/init.lua");
        assert_eq!(dotfiles.left_out.len(), 4, "{:?}", dotfiles.left_out);
    }
}
