//! The limits that were approved for a VM, as its record keeps them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::policy::Policy;
use super::rule::Rule;
use super::scope::Scope;
use crate::catalog::Catalog;
use crate::error::{Context, Error, Result};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// `None` is an open network.
    pub allow: Option<Allowlist>,
    pub locked: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Allowlist {
    /// Every public address is allowed beside the rules.
    #[serde(default)]
    pub public: bool,
    pub rules: BTreeSet<Rule>,
    /// Those of the rules that the user allowed by a command.
    pub by_user: BTreeSet<Rule>,
    /// What each preset among the rules stood for when it was approved.
    pub presets: Presets,
}

pub type Presets = BTreeMap<String, Hosts>;

/// What a preset stands for. The fields are those of a [`Policy`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Hosts {
    pub public: BTreeSet<Rule>,
    pub vouched: BTreeSet<Rule>,
}

impl Hosts {
    /// bothy's data for the preset, the user's additions to it, and these package mirrors.
    pub fn of_preset(name: &str, catalog: &Catalog, mirrors: impl IntoIterator<Item = Destination>) -> Result<Self> {
        let preset = catalog.preset(name)?;
        let parse = |hosts: &[String]| -> Result<BTreeSet<Rule>> {
            hosts.iter().map(|host| parse_host(host)).collect::<Result<_>>().context(format_args!("the preset {name}"))
        };
        let mut vouched = parse(&preset.own)?;
        vouched.extend(mirrors.into_iter().map(Rule::Service));
        Ok(Self { public: parse(&preset.built_in)?, vouched })
    }

    pub fn all(&self) -> Vec<&Rule> {
        self.public.union(&self.vouched).collect()
    }
}

fn parse_host(text: &str) -> Result<Rule> {
    match text.parse()? {
        Rule::Preset(word) => Err(Error::usage(format!("`{word}` is not a domain"))
            .hint(format!("for a host of that name, write {word}:443"))),
        rule => Ok(rule),
    }
}

impl Allowlist {
    /// What a VM has by default.
    pub fn public() -> Self {
        Self { public: true, ..Self::default() }
    }

    pub fn includes(&self, rule: &Rule) -> bool {
        (self.public && !rule.needs_consent()) || self.rules.iter().any(|own| own.includes(rule))
    }

    pub fn preset_names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(Rule::preset)
    }

    /// Takes the hosts of its presets from `known`.
    pub fn expand(&mut self, known: &Presets) {
        let hosts = |name: &str| (name.to_owned(), known.get(name).cloned().unwrap_or_default());
        self.presets = self.preset_names().map(hosts).collect();
    }

    /// What both allow.
    pub fn common_with(&self, other: &Self) -> BTreeSet<Rule> {
        let own = self.rules.iter().filter(|rule| other.includes(rule));
        let own: BTreeSet<Rule> = own.cloned().collect();
        let is_new = |rule: &&Rule| self.includes(rule) && !own.iter().any(|kept| kept.includes(rule));
        other.rules.iter().filter(is_new).chain(&own).cloned().collect()
    }

    pub fn policy(&self) -> Policy {
        let (public, vouched, others) =
            (self.rules.clone(), self.by_user.clone(), self.public.then_some(Scope::Public));
        let mut policy = Policy { public, vouched, others, ..Policy::default() };
        for hosts in self.presets.values() {
            policy.public.extend(hosts.public.iter().cloned());
            policy.vouched.extend(hosts.vouched.iter().cloned());
        }
        policy
    }
}

impl FromIterator<Rule> for Allowlist {
    fn from_iter<T: IntoIterator<Item = Rule>>(rules: T) -> Self {
        Self { rules: rules.into_iter().collect(), ..Self::default() }
    }
}

impl Limits {
    /// Never widens them, and keeps the bare rules.
    pub fn narrow_to(&mut self, approved: &Self) {
        self.locked |= approved.locked;
        let Some(approved) = approved.allow.as_ref().filter(|allow| !allow.public) else { return };
        let rules = self.allow.as_ref().map_or_else(|| approved.rules.clone(), |own| approved.common_with(own));
        self.allow = Some(Allowlist::from_iter(rules));
    }

    /// `open`, `public`, `offline` or `allowlist`.
    pub fn mode(&self) -> &'static str {
        match &self.allow {
            None => "open",
            Some(allow) if allow.public => "public",
            Some(allow) if allow.rules.is_empty() => "offline",
            Some(_) => "allowlist",
        }
    }

    /// The rules of an allowlist, or else the mode.
    pub fn describe_network(&self) -> String {
        match &self.allow {
            Some(allow) if self.mode() == "allowlist" => super::rule::joined(&allow.rules, ", "),
            _ => self.mode().to_owned(),
        }
    }
}
