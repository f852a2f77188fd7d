//! A VM's network, as listings and statuses show it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::network::destination::Destination;
use crate::network::rule::{Rule, joined};
use crate::settings::Enforcement;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NetworkStatus {
    /// `open`, `public`, `offline` or `allowlist`.
    pub mode: String,
    pub allow: Option<BTreeSet<Rule>>,
    /// What a public network reaches besides.
    pub also: BTreeSet<Rule>,
    pub links: Vec<Destination>,
    pub locked: bool,
    /// `None` for an open network.
    pub enforcement: Option<Enforcement>,
    pub untrusted: bool,
}

impl Record {
    pub fn network_status(&self) -> NetworkStatus {
        NetworkStatus {
            mode: self.limits().mode().to_owned(),
            allow: self.allow.iter().find(|allow| !allow.public).map(|allow| allow.rules.clone()),
            also: self.allow.iter().filter(|allow| allow.public).flat_map(|allow| allow.rules.clone()).collect(),
            links: self.links.iter().map(|link| link.to.clone()).collect(),
            locked: self.system.locked,
            enforcement: self.allow.as_ref().map(|_| self.enforcement),
            untrusted: self.untrusted,
        }
    }
}

impl NetworkStatus {
    /// A few words, without the rules.
    pub fn brief(&self) -> String {
        let enforcement = self.enforcement.map(|by| format!(" ({by})")).unwrap_or_default();
        let trust = if self.untrusted {
            ", untrusted"
        } else if self.locked {
            ", locked"
        } else {
            ""
        };
        format!("{}{enforcement}{trust}", self.mode)
    }

    pub fn describe(&self) -> String {
        let reach = match &self.allow {
            None if !self.also.is_empty() => format!("public: the internet and {}", joined(&self.also, ", ")),
            None if self.enforcement.is_some() => "public: the internet only".to_owned(),
            None => "open: the internet, the local network and the host's loopback".to_owned(),
            Some(rules) if rules.is_empty() => "offline".to_owned(),
            Some(rules) => joined(rules, ", "),
        };
        let reach = self.links.iter().fold(reach, |text, link| format!("{text}; linked to {link}"));
        let notes = [
            (self.enforcement == Some(Enforcement::Host), "enforced on the host"),
            (self.enforcement == Some(Enforcement::Guest), "enforced by a firewall in the guest"),
            (self.locked, "locked"),
            (self.untrusted, "untrusted"),
        ];
        notes.iter().filter(|(holds, _)| *holds).fold(reach, |text, (_, note)| format!("{text}; {note}"))
    }
}
