//! Secrets as the host knows them: where each value comes from, and where it may go.

mod keychain;
mod reference;
mod vault;

use std::collections::BTreeSet;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

pub use self::reference::{MAX_VALUE_BYTES, Reference};
pub use self::vault::Vault;
use crate::error::{Error, Result};
use crate::network::destination::Destination;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Secret {
    /// What grants refer to, so that a secret which is removed and set again, or set more widely, starts with none.
    pub id: String,
    pub reference: Reference,
    pub route: Route,
}

/// How a guest gets the use of a secret.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Variable,
    /// A file at this path in the project's folder.
    File(String),
    /// The guest gets a placeholder, which the proxy swaps toward these hosts.
    Bound {
        hosts: BTreeSet<Destination>,
        read_only: bool,
    },
}

impl Route {
    pub fn file(path: &str) -> Result<Self> {
        let parts: Vec<Component> = Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
        let is_plain = |part: &Component| matches!(part, Component::Normal(name) if *name != ".git");
        if parts.is_empty() || !parts.iter().all(is_plain) || path.contains(char::is_control) {
            return Err(Error::usage(format!("`{path}` is not a file in the project"))
                .hint("give a path from the project's top folder, such as .env or config/key.pem"));
        }
        Ok(Self::File(parts.iter().collect::<std::path::PathBuf>().display().to_string()))
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Destination> {
        (if let Self::Bound { hosts, .. } = self { Some(hosts) } else { None }).into_iter().flatten()
    }

    pub fn enters_guest(&self) -> bool {
        !matches!(self, Self::Bound { .. })
    }

    /// Whether it lets a guest do nothing that `earlier` did not.
    pub fn is_within(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Bound { hosts, read_only }, Self::Bound { hosts: wider, read_only: was_read_only }) => {
                hosts.is_subset(wider) && (*read_only || !was_read_only)
            }
            _ => earlier.enters_guest(),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Variable => "as a variable in the VM".to_owned(),
            Self::File(path) => format!("as the file {path} in the VM"),
            Self::Bound { read_only, .. } => {
                let hosts = self.hosts().map(Destination::rule).collect::<Vec<_>>().join(", ");
                format!("kept on the host, for {}{hosts}", if *read_only { "reading from " } else { "" })
            }
        }
    }
}

impl Secret {
    pub fn describe(&self) -> String {
        format!("from {}, {}", self.reference, self.route.describe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_stays_inside_the_project() {
        assert_eq!(Route::file("./config//key.pem").unwrap(), Route::File("config/key.pem".into()));
        for path in ["", ".", "/etc/passwd", "../key", "a/../../key", ".git/config", "a\nb"] {
            assert!(Route::file(path).is_err(), "{path}");
        }
    }
}
