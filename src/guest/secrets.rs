//! Handing secrets to a guest: over stdin, into a folder that is only ever in its memory.

use super::Shell;
use super::home::ask;
use super::user::User;
use crate::error::Result;
pub use crate::protocol::home::Parcel;
use crate::protocol::home::{Request, SECRETS};
use crate::protocol::message;

pub const AGENT_SOCKET: &str = "/run/bothy/user/agent.sock";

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
        self.git_config += &format!("[credential \"https://{site}\"]\n\thelper = \"!cat {SECRETS}/{entry}; :\"\n");
        self.git_config +=
            &format!("[url \"https://{site}/\"]\n\tinsteadOf = git@{host}:\n\tinsteadOf = ssh://git@{host}/\n");
        self.entries.insert(entry, login);
    }

    fn deliver(&self, shell: &dyn Shell, project: &str) -> Result<Vec<String>> {
        let answer = ask(shell, Request::Secrets { project: project.into() }, &message::encode(self)?)?;
        let taken: Vec<String> = message::read(&mut &answer[..])?;
        Ok(self.links.iter().map(|(_, path)| path.clone()).filter(|path| taken.contains(path)).collect())
    }
}

impl User {
    /// Returns the paths in the project that are taken by other files.
    pub fn hand_over(&self, parcel: &Parcel) -> Result<Vec<String>> {
        parcel.deliver(&self.connection, &self.project_dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::home::LocalHome;

    #[test]
    fn values_are_kept_replaced_and_withdrawn_with_their_links() {
        for project in ["shop", "shop/sub"] {
            let (home, mut first, mut second) = (LocalHome::new(), Parcel::default(), Parcel::default());
            home.sh(&format!("git init -q shop; mkdir -p {project}; echo mine >{project}/taken"));
            first.add_variable("KEPT", Some("1".into()));
            first.add_variable("GONE", Some("2".into()));
            first.add_file("KEY", Some("a b/[key]*"), Some("3".into()));
            first.add_file("OTHER", Some("taken"), Some("4".into()));
            for _ in 0..2 {
                assert_eq!(first.deliver(&home, project).unwrap(), ["taken"]);
            }
            let state = format!("cd {project}; cat a*/* taken; stat -Lc %a a*/*; git ls-files -o --exclude-standard");
            assert_eq!(home.sh(&state), "3mine\n600\ntaken");
            assert_eq!(home.sh("grep -c key shop/.git/info/exclude"), "1");

            second.add_variable("KEPT", None);
            second.deliver(&home, project).unwrap();
            assert_eq!(home.sh(&format!("find shop -type l; cd root{SECRETS}; grep -r .")), "vars/KEPT:1");
        }
    }
}
