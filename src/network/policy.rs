//! What the proxy enforces: rules with every preset expanded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::rule::Rule;
use super::scope::Scope;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Policy {
    /// Rules that may lead to public addresses only: whatever a project file asks for.
    pub public: BTreeSet<Rule>,
    /// Rules that the user vouches for, by a command or by the host's own mirror settings.
    pub vouched: BTreeSet<Rule>,
    /// How far a destination that no rule covers may lead. `None` refuses it.
    pub others: Option<Scope>,
    /// The command that a refused rule is appended to, for the message.
    pub remedy: Option<String>,
    /// Ports of other VMs, each with the socket of that guest.
    pub links: BTreeMap<Destination, PathBuf>,
    /// Where the user's machine is another, the socket that leads to its loopback, with the ports to ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<(PathBuf, BTreeSet<u16>)>,
    /// The command that a refused link is appended to.
    pub link_remedy: Option<String>,
    /// Every name gets a made-up address, so that the log tells apart those that share a real one.
    pub learns: bool,
}

/// The terms on which a connection is let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    /// The closest that its address may be.
    pub reach: Scope,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    /// HTTP or TLS, for the destination's own name: other sites may share its address.
    Web,
    /// Any protocol, though TLS must be for the destination's own name.
    Named,
    Any,
}

impl Policy {
    pub fn open() -> Self {
        Self { others: Some(Scope::Local), ..Self::default() }
    }

    /// `None` when it is refused.
    pub fn terms(&self, destination: &Destination) -> Option<Terms> {
        if destination.vm().is_some() {
            return self.links.get(destination).map(|_| Terms { reach: Scope::Public, traffic: Traffic::Any });
        }
        // A name's owner can point it anywhere, so only what is spelled out reaches the host itself.
        let spelled_out = destination.is_on_host() || destination.address().is_some();
        let vouched_reach = if spelled_out { Scope::Local } else { Scope::Private };
        let public = self.public.iter().map(|rule| (rule, Scope::Public));
        let rules = public.chain(self.vouched.iter().map(|rule| (rule, vouched_reach)));
        let by_rule = rules.filter(|(rule, _)| rule.covers(destination)).map(|(rule, reach)| match rule {
            Rule::Service(_) if spelled_out => Terms { reach, traffic: Traffic::Any },
            Rule::Service(_) => Terms { reach, traffic: Traffic::Named },
            _ => Terms { reach, traffic: Traffic::Web },
        });
        by_rule.chain(self.others.map(|reach| Terms { reach, traffic: Traffic::Any })).max()
    }

    /// The command that would let this through.
    pub fn remedy_for(&self, destination: &Destination) -> Option<String> {
        match destination.vm() {
            Some(vm) => Some(format!("{} {vm}:{}", self.link_remedy.as_ref()?, destination.port)),
            None => Some(format!("{} {}", self.remedy.as_ref()?, destination.rule())),
        }
    }

    /// The destinations of its `host:port` rules.
    pub fn services(&self) -> impl Iterator<Item = &Destination> {
        self.public.iter().chain(&self.vouched).filter_map(|rule| match rule {
            Rule::Service(destination) => Some(destination),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(public: &[&str], vouched: &[&str], destination: &str) -> Option<Scope> {
        let rules = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let policy = Policy { public: rules(public), vouched: rules(vouched), ..Policy::default() };
        policy.terms(&Destination::parse(destination, 443).unwrap()).map(|terms| terms.reach)
    }

    #[test]
    fn what_a_file_asks_for_reaches_public_addresses_only() {
        for rule in ["wiki.corp.example", "10.0.0.5:443", "169.254.169.254:80", "host:5432", "localhost:22"] {
            assert_eq!(reach(&[rule], &[], rule), Some(Scope::Public), "{rule}");
        }
    }

    #[test]
    fn the_user_can_allow_a_private_name_but_the_host_only_when_spelled_out() {
        assert_eq!(reach(&["corp.example"], &["wiki.corp.example"], "wiki.corp.example"), Some(Scope::Private));
        assert_eq!(reach(&["corp.example"], &["wiki.corp.example"], "mail.corp.example"), Some(Scope::Public));
        assert_eq!(reach(&[], &["host:5432"], "host:5432"), Some(Scope::Local));
        assert_eq!(reach(&[], &["host:5432"], "host:5433"), None);
    }

    #[test]
    fn another_vm_takes_a_link_whatever_else_is_allowed() {
        let to = |port| Destination::of_vm("api", port).unwrap();
        let vouched = ["api.bothy.internal:81".parse().unwrap()].into();
        let policy = Policy { links: [(to(80), PathBuf::new())].into(), vouched, ..Policy::open() };
        assert_eq!([80, 81, 82].map(|port| policy.terms(&to(port)).is_some()), [true, false, false]);
        assert_eq!(Destination::of_vm("host", 80), None);
    }

    #[test]
    fn an_empty_policy_refuses_everything() {
        assert_eq!(reach(&[], &[], "shop.example"), None);
    }
}
