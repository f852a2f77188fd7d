//! Handing secrets to a guest: over stdin, into a folder that is only ever in its memory.

use std::collections::BTreeMap;

use minijinja::context;
use minijinja::value::Serde;

use super::user::User;
use crate::catalog::script::render;
use crate::error::Result;
use crate::host::process::run;

pub const AGENT_SOCKET: &str = "/run/bothy/user/agent.sock";
const FOLDER: &str = "/run/bothy/user/secrets";

/// All that a guest is to hold. A value of `None` leaves it the one that it has.
#[derive(Default)]
pub struct Parcel {
    entries: BTreeMap<String, Option<Vec<u8>>>,
    /// Names of files, each with its path in the project.
    links: Vec<(String, String)>,
    git_config: String,
    /// Lines of a `known_hosts` file.
    pub known_hosts: String,
}

impl Parcel {
    pub fn add_variable(&mut self, name: &str, value: Option<Vec<u8>>) {
        self.entries.insert(format!("vars/{name}"), value);
    }

    /// Without a `path`, nothing in the project leads to it yet.
    pub fn add_file(&mut self, name: &str, path: Option<&str>, value: Option<Vec<u8>>) {
        self.entries.insert(format!("files/{name}"), value);
        self.links.extend(path.map(|path| (name.to_owned(), path.to_owned())));
    }

    /// Has git log in to `site`, a host with or without a port, with this token, and use https in place of ssh.
    pub fn add_forge(&mut self, site: &str, token: Option<&[u8]>) {
        let host = site.rsplit_once(':').map_or(site, |(host, _)| host);
        let entry = format!("git/{site}");
        if self.entries.contains_key(&entry) {
            return;
        }
        // Forges that go by the token alone take any name; GitHub's apps need this one.
        let login = token.map(|token| [b"username=x-access-token\npassword=", token, b"\n"].concat());
        self.git_config += &format!("[credential \"https://{site}\"]\n\thelper = \"!cat {FOLDER}/{entry}; :\"\n");
        self.git_config +=
            &format!("[url \"https://{site}/\"]\n\tinsteadOf = git@{host}:\n\tinsteadOf = ssh://git@{host}/\n");
        self.entries.insert(entry, login);
    }

    pub(super) fn script(&self, dir: &str) -> Result<String> {
        let entries: Vec<&String> = self.entries.keys().collect();
        render("guest/secrets", context! { entries => Serde(&entries), links => Serde(&self.links), dir })
    }

    pub(super) fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        let given = self.entries.iter().filter_map(|(path, value)| Some((path.as_str(), value.as_deref()?)));
        let settings = [("gitconfig", self.git_config.as_bytes()), ("known_hosts", self.known_hosts.as_bytes())];
        for (path, value) in given.chain(settings) {
            let mut header = tar::Header::new_gnu();
            header.set_size(value.len() as u64);
            header.set_mode(0o600);
            archive.append_data(&mut header, path, value)?;
        }
        Ok(archive.into_inner()?)
    }
}

impl User {
    /// Returns the paths in the project that are taken by other files.
    pub fn hand_over(&self, parcel: &Parcel) -> Result<Vec<String>> {
        let mut command = self.connection.command(&parcel.script(&self.project_dir)?);
        let taken = run(&mut command).input(parcel.archive()?).text()?;
        let paths = parcel.links.iter().map(|(_, path)| path.clone());
        Ok(paths.filter(|path| taken.lines().any(|line| line == path)).collect())
    }
}
