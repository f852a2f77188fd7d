//! Where a secret's value comes from.

use std::fmt;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::keychain::Keychain;
use crate::error::{Error, Result};
use crate::host::process::run;
use crate::host::{home, programs};

/// Half of what Linux lets one variable hold.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
/// Long enough for a fingerprint or a passphrase.
const COMMAND_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    Env(String),
    Cmd(String),
    File(PathBuf),
    OnePassword(String),
    Keychain(String),
    /// The user typed it, and the vault keeps it in a file.
    Stored,
    /// The user typed it, and the vault keeps it as this item of the system's keychain.
    Item(String),
}

impl Reference {
    /// A relative path is taken from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        Ok(match text.split_once(':').filter(|(_, rest)| !rest.trim().is_empty()) {
            Some(("env", name)) => Self::Env(name.to_owned()),
            Some(("cmd", command)) => Self::Cmd(command.to_owned()),
            Some(("file", path)) => Self::File(match path.strip_prefix("~/") {
                Some(path) => home::folder()?.join(path),
                None => std::path::absolute(folder.join(path))?,
            }),
            Some(("op", path)) if path.starts_with("//") => Self::OnePassword(text.to_owned()),
            Some(("keychain", service)) if !service.starts_with('-') => Self::Keychain(service.to_owned()),
            // It is not repeated, as it may well be the value itself.
            _ => {
                return Err(Error::usage("that is not a reference to a secret")
                    .hint("write env:NAME, file:PATH, cmd:COMMAND, op://VAULT/ITEM/FIELD or keychain:SERVICE")
                    .hint("or leave it out, to type the value unseen"));
            }
        })
    }

    /// `stored` is where the vault would keep it.
    pub(super) fn resolve(&self, stored: &Path, keychain: &dyn Keychain) -> Result<Vec<u8>> {
        let value = match self {
            Self::Env(name) => std::env::var_os(name)
                .map(OsStringExt::into_vec)
                .ok_or_else(|| Error::failed(format!("the variable {name} is not set")))?,
            Self::File(path) => limited(fs_err::File::open(path)?)?,
            Self::Stored => limited(fs_err::File::open(stored)?)?,
            Self::Item(item) => keychain.read(item)?,
            Self::Cmd(command) => output_of("sh", &["-c", command])?,
            Self::OnePassword(address) => output_of("op", &["read", "--no-newline", address])?,
            Self::Keychain(service) if cfg!(target_os = "macos") => {
                output_of("security", &["find-generic-password", "-w", "-s", service])?
            }
            Self::Keychain(service) => output_of("secret-tool", &["lookup", "service", service])?,
        };
        match value.len() {
            0 => Err(Error::failed("it is empty")),
            length if length > MAX_VALUE_BYTES => Err(too_long()),
            _ => Ok(value),
        }
    }
}

/// A command's arguments are left out, since people put tokens there.
impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(formatter, "env:{name}"),
            Self::Cmd(command) => {
                write!(formatter, "cmd:{}…", command.trim().split([' ', '\t', '\n', '=']).next().unwrap_or_default())
            }
            Self::File(path) => write!(formatter, "file:{}", path.display()),
            Self::OnePassword(address) => formatter.write_str(address),
            Self::Keychain(service) => write!(formatter, "keychain:{service}"),
            Self::Stored => formatter.write_str("a stored value"),
            Self::Item(_) => formatter.write_str("the keychain"),
        }
    }
}

/// Runs in the home folder: in a checkout, a program could pick up a stranger's settings.
fn output_of(program: &str, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = programs::command(program);
    run(command.args(arguments).current_dir(home::folder()?))
        .limit(COMMAND_LIMIT)
        .drain(|output| limited(output))?
        .success()
}

fn limited(source: impl Read) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    source.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
    if value.len() > MAX_VALUE_BYTES { Err(too_long()) } else { Ok(value) }
}

fn too_long() -> Error {
    Error::failed(format!("it is longer than {} KiB", MAX_VALUE_BYTES >> 10))
}
