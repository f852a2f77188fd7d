//! Where a connection wants to go, in one spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::host::loopback::{HOST_ALIAS, is_loopback};

pub const WEB_PORTS: [u16; 2] = [80, 443];
/// What the hypervisors call the host's loopback.
pub const HYPERVISORS_ALIAS: Ipv4Addr = Ipv4Addr::new(192, 168, 5, 2);
/// The longest name that DNS can hold.
const MAX_NAME_BYTES: usize = 253;
/// What users call the host's loopback, as in `host:5432`.
const HOST_WORD: &str = "host";
/// Names under it are never looked up.
const OWN_DOMAIN: &str = ".bothy.internal";

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Destination {
    /// A name is in lower case, with no final dot.
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// `authority` is a host, with or without a port.
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        // A scheme with no default port of its own, which `port` would hide.
        let url = Url::parse(&format!("tcp://{authority}")).ok().filter(|url| url.path().is_empty())?;
        let name = url.host_str()?.trim_end_matches('.');
        let host = match Host::parse(name).ok().filter(|_| name.len() <= MAX_NAME_BYTES)? {
            Host::Domain(name) if name == HOST_WORD => Host::Domain(HOST_ALIAS.to_owned()),
            // These names reach terminals, logs and the guest's hosts file.
            Host::Domain(name) if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) => return None,
            Host::Domain(name) if name.starts_with(['-', '.']) => return None,
            host => host,
        };
        Some(Self { host, port: url.port().unwrap_or(default_port) }).filter(|destination| destination.port != 0)
    }

    pub fn of_url(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        Self::parse(url.host_str()?, url.port_or_known_default()?)
    }

    /// `None` for a name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        }
    }

    pub fn is_host_alias(&self) -> bool {
        self.host == Host::Domain(HOST_ALIAS)
    }

    pub fn host_port(port: u16) -> Self {
        Self { host: Host::Domain(HOST_ALIAS.to_owned()), port }
    }

    /// What a VM that is linked to this port calls it. `None` for a name that stands for something else.
    pub fn of_vm(name: &str, port: u16) -> Option<Self> {
        Self::parse(&format!("{name}{OWN_DOMAIN}"), port).filter(|it| it.vm().is_some())
    }

    /// The other VM that it names.
    pub fn vm(&self) -> Option<&str> {
        let Host::Domain(name) = &self.host else { return None };
        name.strip_suffix(OWN_DOMAIN).filter(|_| !self.is_host_alias())
    }

    pub fn is_on_host(&self) -> bool {
        self.is_host_alias() || is_loopback(&self.host)
    }

    pub fn is_web(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    /// The host as resolvers want it: an IPv6 address has no brackets.
    pub fn bare_host(&self) -> String {
        self.host.to_string().replace(['[', ']'], "")
    }

    /// The rule that allows it.
    pub fn rule(&self) -> String {
        match &self.host {
            _ if self.is_host_alias() => format!("{HOST_WORD}:{}", self.port),
            // A lone word would be read as a preset.
            Host::Domain(name) if self.is_web() && name.contains('.') => name.clone(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text, 443).ok_or_else(|| format!("`{text}` is not a host and port"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(authority: &str) -> Option<String> {
        Destination::parse(authority, 80).map(|destination| destination.rule())
    }

    #[test]
    fn a_destination_has_one_spelling() {
        assert_eq!(rule("API.Example.:443").unwrap(), "api.example");
        assert_eq!(rule("[2001:DB8:0::1]:22").unwrap(), "[2001:db8::1]:22");
        assert_eq!(rule("me:pw@Files.test").unwrap(), "files.test");
        assert_eq!(rule("0x7f.1:8080").unwrap(), "127.0.0.1:8080");
        assert_eq!(rule("mirror").unwrap(), "mirror:80");
        assert_eq!(Destination::parse("host:5432", 80), Destination::parse("host.bothy.internal:5432", 80));
    }

    #[test]
    fn what_is_no_host_is_refused() {
        let too_long = format!("{}.test", "a".repeat(300));
        for authority in
            ["", ".", "a.test:99999", "a.test:0", "a.test/x", "a;b.test", "$(x).test", "-x.test", &too_long]
        {
            assert_eq!(rule(authority), None, "{authority}");
        }
    }
}
