//! What a VM has been given since its start. It holds until the user renews it, whichever command delivers next.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::guest::wake::HostSettings;
use crate::network::destination::Destination;
use crate::secrets::{Reference, Secret};
use crate::store;

#[derive(Default, Deserialize, Serialize)]
pub struct Given {
    pub values: BTreeMap<String, Value>,
    pub agent: Option<Agent>,
    settings_script: Option<String>,
    /// Those of the settings that it got last.
    #[serde(default)]
    pub mirrors: BTreeSet<Destination>,
}

/// Enough to know a secret's value again, and not the value.
#[derive(Deserialize, Serialize)]
pub struct Value {
    /// The digest of its reference and route.
    source: String,
    salt: String,
    digest: String,
    /// The user has asked for a new one.
    pub is_outdated: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Agent {
    pub socket: PathBuf,
    /// Where the known hosts that go with it are.
    pub home: Option<PathBuf>,
}

/// Why a delivery looks at a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    None,
    /// The helper was replaced, by a command that may have any environment.
    Restore,
    Asked,
}

impl Given {
    /// The host's mirrors and authorities as they were when first asked for.
    pub fn host_settings(&mut self) -> Result<HostSettings> {
        let kept = self.settings_script.clone().map(|script| Ok(HostSettings::of(script, self.mirrors.clone())));
        let settings = kept.unwrap_or_else(HostSettings::read)?;
        (self.settings_script, self.mirrors) = (Some(settings.script.clone()), settings.mirrors.clone());
        Ok(settings)
    }

    pub fn forget_host_settings(&mut self) {
        self.settings_script = None;
    }

    /// Forgets the values of all but these secrets as they are now set. Says whether there were any.
    pub fn retain<'a>(&mut self, secrets: impl IntoIterator<Item = (&'a str, &'a Secret)>) -> Result<bool> {
        let mut before = std::mem::take(&mut self.values);
        for (name, secret) in secrets {
            let source = source(secret)?;
            self.values.extend(before.extract_if(.., |known, value| known == name && value.source == source));
        }
        Ok(!before.is_empty())
    }

    /// The value to deliver, if one is needed. `is_held` says whether the place that it was delivered to still has it.
    pub fn fetch(
        &mut self,
        (name, secret): (&str, &Secret),
        need: Need,
        is_held: bool,
        resolve: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let refuse = |why: &str| Err(Error::failed(format!("the secret {name} from {} {why}", secret.reference)));
        match self.values.get(name).filter(|known| !(known.is_outdated && need == Need::Asked)) {
            _ if need == Need::None => Ok(None),
            Some(_) if is_held => Ok(None),
            Some(known) => match resolve()? {
                value if store::digest(&[known.salt.as_bytes(), &value]) == known.digest => Ok(Some(value)),
                _ => refuse("now has another value than the VM was given, so it is not used"),
            },
            None if need == Need::Restore && matches!(secret.reference, Reference::Env(_)) => {
                refuse("is not taken from a command that only reconnects")
            }
            None => {
                let (value, salt) = (resolve()?, store::new_id());
                let digest = store::digest(&[salt.as_bytes(), &value]);
                let known = Value { source: source(secret)?, salt, digest, is_outdated: false };
                self.values.insert(name.to_owned(), known);
                Ok(Some(value))
            }
        }
    }
}

impl Agent {
    pub fn of_this_process() -> Option<Self> {
        let socket = std::env::var_os("SSH_AUTH_SOCK").filter(|socket| !socket.is_empty())?;
        Some(Self { socket: socket.into(), home: std::env::home_dir() })
    }
}

fn source(secret: &Secret) -> Result<String> {
    Ok(store::digest(&[&serde_json::to_vec(secret)?]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::Route;

    fn secret(reference: Reference) -> Secret {
        Secret { id: "id".into(), reference, route: Route::Variable }
    }

    fn from_variable() -> Secret {
        secret(Reference::Env("VARIABLE".into()))
    }

    /// What is delivered while the reference yields `now`.
    fn fetch(given: &mut Given, need: Need, is_held: bool, now: &str) -> Result<Option<String>> {
        let value = given.fetch(("TOKEN", &from_variable()), need, is_held, || Ok(now.into()))?;
        Ok(value.map(|value| String::from_utf8(value).unwrap()))
    }

    /// As a later command reads it.
    fn started_with(value: &str) -> Given {
        let mut given = Given::default();
        assert_eq!(fetch(&mut given, Need::Asked, false, value).unwrap().unwrap(), value);
        let stored = serde_json::to_string(&given).unwrap();
        assert!(!stored.contains(value), "{stored}");
        serde_json::from_str(&stored).unwrap()
    }

    #[test]
    fn a_lost_value_is_replaced_by_the_same_only_until_the_user_renews_it() {
        let mut given = started_with("first");
        for need in [Need::Restore, Need::Asked] {
            let message = fetch(&mut given, need, false, "second").unwrap_err().message;
            assert!(message.contains("TOKEN from env:VARIABLE now has another value"), "{message}");
            assert_eq!(fetch(&mut given, need, false, "first").unwrap().unwrap(), "first");
        }
        given.values.get_mut("TOKEN").unwrap().is_outdated = true;
        assert!(fetch(&mut given, Need::Restore, false, "second").is_err());
        assert_eq!(fetch(&mut given, Need::Asked, true, "second").unwrap().unwrap(), "second");
        assert!(fetch(&mut given, Need::Restore, false, "first").is_err());
    }

    #[test]
    fn a_value_that_is_still_held_is_not_fetched() {
        for need in [Need::None, Need::Restore, Need::Asked] {
            let fetched = started_with("first").fetch(("TOKEN", &from_variable()), need, true, || panic!("fetched"));
            assert_eq!(fetched.unwrap(), None);
        }
    }

    #[test]
    fn a_first_value_comes_from_a_reconnect_only_if_it_is_no_variable() {
        let mut given = Given::default();
        assert!(fetch(&mut given, Need::Restore, false, "stray").is_err());
        let stored = given.fetch(("TYPED", &secret(Reference::Stored)), Need::Restore, false, || Ok("typed".into()));
        assert_eq!(stored.unwrap().unwrap(), b"typed");
    }

    #[test]
    fn a_secret_that_is_set_otherwise_is_a_new_one() {
        let mut given = started_with("first");
        assert!(!given.retain([("TOKEN", &from_variable())]).unwrap() && given.values.len() == 1);
        assert!(given.retain([("TOKEN", &secret(Reference::Stored))]).unwrap() && given.values.is_empty());
    }

    #[test]
    fn the_hosts_settings_are_read_once() {
        let mut given = Given::default();
        assert_eq!(given.host_settings().unwrap().digest, HostSettings::read().unwrap().digest);
        given.settings_script = Some("at the start".into());
        assert_eq!(given.host_settings().unwrap().script, "at the start");
    }
}
