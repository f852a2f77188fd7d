//! The variables that a VM was started with. Each helper of that run gets these and no others, whoever starts it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::host::certificates::BUNDLE_VARIABLES;

const PROXY_VARIABLES: [&str; 8] =
    ["ALL_PROXY", "all_proxy", "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];
/// What the TLS library and the resolver read.
const LIBRARY_VARIABLES: [&str; 4] = ["SSL_CERT_DIR", "HOSTALIASES", "LOCALDOMAIN", "RES_OPTIONS"];
/// What it takes to find and run ssh.
const PROGRAM_VARIABLES: [&str; 3] = ["PATH", "HOME", "LD_LIBRARY_PATH"];

/// It has no `Debug`, as a proxy's address may hold a password.
#[derive(Deserialize, Serialize)]
pub struct Environment {
    variables: BTreeMap<String, OsString>,
}

impl Environment {
    pub fn of_this_process() -> Self {
        Self::of(|name| std::env::var_os(name))
    }

    /// From `NAME=value`, each ended by a zero byte.
    pub fn parse(listing: &[u8]) -> Self {
        let entries = || listing.split(|&byte| byte == 0);
        Self::of(|name| {
            let value = entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
            Some(OsStr::from_bytes(value).to_owned())
        })
    }

    fn of(value: impl Fn(&str) -> Option<OsString>) -> Self {
        let kept = [&PROXY_VARIABLES[..], &BUNDLE_VARIABLES, &LIBRARY_VARIABLES, &PROGRAM_VARIABLES].concat();
        Self { variables: kept.iter().filter_map(|&name| Some((name.to_owned(), value(name)?))).collect() }
    }

    /// Those that decide where a guest's connections go.
    pub fn for_the_network(mut self) -> Self {
        self.variables.retain(|name, _| !PROGRAM_VARIABLES.contains(&name.as_str()));
        self
    }

    pub fn impose_on(&self, command: &mut Command) {
        command.env_clear().envs(&self.variables);
    }
}
