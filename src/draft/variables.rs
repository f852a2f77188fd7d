//! Sorts the variables that were found into `vars`, `secrets`, and those that are left out.

use std::collections::BTreeSet;

use super::guesses::{Guesses, MAX_VALUE_LENGTH};
use super::interpolation::UNSET;
use super::secret;
use crate::project;

const PLACEHOLDERS: [&str; 10] = ["<", "[", "{", "xxx", "your", "changeme", "change-me", "change_me", "replace", "..."];
/// Some frameworks refuse a short key.
const SIGNING_KEY: &str = "insecure-key-that-is-only-meant-for-development-in-a-local-machine";
/// With `production`, these make an install leave out what the development server needs.
const MODES: [&str; 3] = ["NODE_ENV", "RAILS_ENV", "RACK_ENV"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Container,
    Example,
    /// An example whose values the application should get from its copy, not from the environment.
    File,
    /// Made up or made local, and so no secret.
    Draft,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub value: String,
    pub source: String,
    pub origin: Origin,
}

impl Variable {
    pub fn new(name: &str, value: &str, source: &str, origin: Origin) -> Self {
        Self { name: name.to_owned(), value: value.to_owned(), source: source.to_owned(), origin }
    }

    fn is_bound_to_its_container(&self) -> bool {
        let names_a_place =
            ["PATH", "DIR", "HOME", "ROOT", "FILE", "FILENAME"].iter().any(|end| self.name.ends_with(end));
        let value = &self.value;
        value.contains("${") || value.starts_with("/workspace") || (names_a_place && value.starts_with('/'))
    }
}

/// Neither blank nor a placeholder. A variable in the VM wins over the project's own `.env`, so those would do harm.
pub fn is_usable(value: &str) -> bool {
    let value = value.to_ascii_lowercase().replace("[::1]", "");
    let needs_expanding = value.contains(['$', '\\', '\n', UNSET]);
    let is_placeholder = value.ends_with("-id") || PLACEHOLDERS.iter().any(|mark| value.contains(mark));
    !(value.is_empty() || value == "null" || needs_expanding || is_placeholder)
}

/// Gives a value to those of these names that only sign what the application itself hands out.
pub fn add_signing_keys(names: &[&str], source: &str, guesses: &mut Guesses) {
    for name in names.iter().filter(|name| secret::is_signing_key(name)) {
        guesses.variable(Variable::new(name, SIGNING_KEY, source, Origin::Draft));
    }
}

pub fn settle(guesses: &mut Guesses) {
    let (mut vars, mut services) = (std::mem::take(&mut guesses.vars), std::mem::take(&mut guesses.services));
    let mut lists = Vec::from_iter([&mut vars].into_iter().chain(services.iter_mut().map(|service| &mut service.vars)));
    for list in &mut lists {
        list.retain_mut(|variable| is_taken(variable, guesses));
    }
    for list in lists {
        let mut seen = BTreeSet::new();
        list.retain(|variable| !guesses.secrets.has(&variable.name) && seen.insert(variable.name.clone()));
        // What does not fit is still in the example's copy, but what the draft changed is not.
        if list.len() > Guesses::MAX_ITEMS {
            list.sort_by_key(|variable| variable.origin != Origin::Draft);
        }
    }
    (guesses.vars, guesses.services) = (vars, services);
}

fn is_taken(variable: &mut Variable, guesses: &mut Guesses) -> bool {
    if secret::is_signing_key(&variable.name) && variable.origin != Origin::File {
        (variable.value, variable.origin) = (SIGNING_KEY.to_owned(), Origin::Draft);
    }
    let Variable { name, value, source, origin } = &*variable;
    let objection = match origin {
        Origin::Container | Origin::Example | Origin::File if secret::is_secret(name, value) => {
            guesses.secret(name, source);
            return false;
        }
        Origin::File => return false,
        Origin::Example if !is_usable(value) => return false,
        Origin::Container if value.contains(UNSET) => "is left out, because the repository gives it no value",
        Origin::Container if variable.is_bound_to_its_container() => "is left out, because it only fits its container",
        _ if MODES.contains(&name.as_str()) && value == "production" => "is left out, because it says `production`",
        _ if name.len().max(value.len()) > MAX_VALUE_LENGTH || project::check_var(name, value).is_err() => {
            "cannot be set"
        }
        _ => return true,
    };
    guesses.note(source, &format!("{name} {objection}"));
    false
}
