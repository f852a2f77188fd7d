//! The guest's accounts, read anew for each command, so that a new group counts at once.

use std::io;
use std::path::PathBuf;

use rustix::process::{Gid, Uid};

use super::{region, system_path};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Account {
    name: &'static str,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub home: PathBuf,
    pub shell: String,
}

impl Account {
    pub fn user() -> io::Result<Self> {
        Self::named(crate::protocol::USER)
    }

    pub fn named(name: &'static str) -> io::Result<Self> {
        let read = |path| fs_err::read(system_path(path)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (accounts, groups) = (read("/etc/passwd")?, read("/etc/group")?);
        let own = |line: &str| {
            let [_, uid, gid, _, home, shell] =
                Vec::from_iter(line.strip_prefix(name)?.strip_prefix(':')?.split(':'))[..]
            else {
                return None;
            };
            let (uid, gid) = (Uid::from_raw(uid.parse().ok()?), Gid::from_raw(gid.parse().ok()?));
            let joined = groups.lines().filter_map(|line| {
                let (rest, members) = line.rsplit_once(':')?;
                members.split(',').find(|member| *member == name)?;
                rest.rsplit(':').next()?.parse().ok().map(Gid::from_raw)
            });
            Some(Self { name, uid, gid, groups: joined.chain([gid]).collect(), home: home.into(), shell: shell.into() })
        };
        accounts.lines().find_map(own).ok_or_else(|| io::Error::other(format!("the VM has no account {name}")))
    }

    /// What a login has before it reads any profile.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let root = std::env::var(crate::protocol::TEST_ROOT_VARIABLE).ok();
        let mut variables = Vec::from_iter(root.map(|root| (crate::protocol::TEST_ROOT_VARIABLE, root)));
        variables.extend([
            ("HOME", self.home.display().to_string()),
            ("USER", self.name.to_owned()),
            ("LOGNAME", self.name.to_owned()),
            ("SHELL", self.shell.clone()),
            ("PATH", PATH.to_owned()),
            ("LANG", region::locale()),
        ]);
        variables
    }
}
