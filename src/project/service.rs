//! The `services` of a project file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::file::ServiceKeys;
use super::port::port_number;
use super::rules;
use crate::error::{Error, Result, unknown_name};
use crate::host::loopback::is_loopback;
use crate::protocol::service::{Ready, Restart};
use crate::yaml::Document;

const MAX_SERVICES: usize = 64;

pub type Services = BTreeMap<String, Service>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub run: String,
    pub cwd: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub needs: Vec<String>,
    /// As written; see [`Service::readiness`].
    pub ready: Option<String>,
    pub restart: Restart,
}

impl Service {
    pub fn readiness(&self) -> Option<Ready> {
        // Loading has checked it.
        parse_ready(self.ready.as_deref()?).ok()
    }
}

/// All that a plan asks the user to approve, a line for each key.
impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![self.run.trim_end().to_owned()];
        lines.extend(self.cwd.iter().map(|cwd| format!("  cwd: {cwd}")));
        lines.extend(self.vars.iter().map(|(name, value)| format!("  vars: {name}={value}")));
        lines.extend((!self.needs.is_empty()).then(|| format!("  needs: {}", self.needs.join(", "))));
        lines.extend(self.ready.iter().map(|ready| format!("  ready: {}", ready.trim_end())));
        lines.extend(match self.restart {
            Restart::OnFailure => None,
            Restart::Always => Some("  restart: always".to_owned()),
            Restart::Never => Some("  restart: never".to_owned()),
        });
        formatter.write_str(&lines.join("\n"))
    }
}

/// Whether one does not say when it is ready.
pub fn any_is_silent(services: &Services) -> bool {
    services.values().any(|service| service.ready.is_none())
}

/// This one, and all that it waits for.
pub fn with_needs(services: &Services, name: &str) -> BTreeSet<String> {
    let (mut found, mut next) = (BTreeSet::new(), vec![name]);
    while let Some(name) = next.pop() {
        if found.insert(name.to_owned()) {
            next.extend(services.get(name).iter().flat_map(|service| &service.needs).map(String::as_str));
        }
    }
    found
}

/// `services` with this document's keys laid over them.
pub(super) fn overlay(
    mut services: Services,
    written: BTreeMap<String, ServiceKeys>,
    secrets: &[String],
    document: &Document,
) -> Result<Services> {
    let names = Vec::from_iter(written.keys().cloned());
    for (name, keys) in written {
        let at_name = |error| document.at_key(&["services", &name], error);
        rules::SERVICE_NAME.check(&name).map_err(at_name)?;
        if !services.contains_key(&name) && services.len() == MAX_SERVICES {
            return Err(at_name(Error::usage(format!("a project has at most {MAX_SERVICES} services"))));
        }
        let service = overlay_one(services.remove(&name).unwrap_or_default(), keys, &name, secrets, document)?;
        services.insert(name, service);
    }
    for name in &names {
        document.each(&["services", name, "needs"], &services[name].needs, |need| check_need(&services, name, need))?;
    }
    Ok(services)
}

fn overlay_one(
    mut service: Service,
    keys: ServiceKeys,
    name: &str,
    secrets: &[String],
    document: &Document,
) -> Result<Service> {
    let checked = |key: &str, text: Option<String>, check: fn(&str) -> Result<()>| {
        let text = text.filter(|text| !text.trim().is_empty());
        let outcome = text.iter().try_for_each(|text| rules::check_argument(text).and_then(|()| check(text)));
        outcome.map(|()| text).map_err(|error| document.at(&["services", name, key], error))
    };
    service.run = checked("run", keys.run.map(|script| script.0), |_| Ok(()))?.unwrap_or(service.run);
    service.cwd = checked("cwd", keys.cwd, |_| Ok(()))?.or(service.cwd);
    service.ready = checked("ready", keys.ready, |text| parse_ready(text).map(drop))?.or(service.ready);
    service.needs = keys.needs.unwrap_or(service.needs);
    service.restart = keys.restart.unwrap_or(service.restart);
    for (variable, value) in keys.vars {
        let checked = rules::check_var(&variable, &value).and_then(|()| rules::check_no_secret(&variable, secrets));
        checked.map_err(|error| document.at_key(&["services", name, "vars", &variable], error))?;
        service.vars.insert(variable, value);
    }
    if service.run.is_empty() {
        let error = Error::usage(format!("the service `{name}` has no command")).hint("give it one as `run`");
        return Err(document.at_key(&["services", name], error));
    }
    Ok(service)
}

fn check_need(services: &Services, name: &str, need: &str) -> Result<()> {
    if !services.contains_key(need) {
        let error = unknown_name("service", need, services.keys());
        return Err(error.hint("a pack's database need not be named: it answers before any service starts"));
    }
    let mut circle = vec![name];
    if !leads_to(services, need, &mut circle, &mut BTreeSet::new()) {
        return Ok(());
    }
    Err(Error::usage(format!("services need each other in a cycle: {}", circle.join(" → "))))
}

/// Whether `from` needs the first of `trail`. If so, the way is added to `trail`.
fn leads_to<'a>(services: &'a Services, from: &'a str, trail: &mut Vec<&'a str>, seen: &mut BTreeSet<&'a str>) -> bool {
    trail.push(from);
    let mut needs = services.get(from).into_iter().flat_map(|service| &service.needs);
    let leads = from == trail[0] || (seen.insert(from) && needs.any(|need| leads_to(services, need, trail, seen)));
    if !leads {
        trail.pop();
    }
    leads
}

fn parse_ready(text: &str) -> Result<Ready> {
    let refusal = |why: &str| {
        Error::usage(format!("`{text}` {why}"))
            .hint("write a port, an address like http://localhost:3000/health, a command, or `exit`")
    };
    let text = text.trim();
    if text == "exit" {
        return Ok(Ready::Exit);
    }
    let bare = ["localhost:", "127.0.0.1:", "0.0.0.0:", "[::1]:", ":"]
        .iter()
        .find_map(|host| text.strip_prefix(host))
        .unwrap_or(text);
    if !bare.is_empty() && bare.bytes().all(|byte| byte.is_ascii_digit()) {
        return port_number(bare).map(Ready::Port).ok_or_else(|| refusal("is not a port"));
    }
    let first_word = text.split_whitespace().next().unwrap_or_default();
    if !first_word.contains("://") || first_word.contains('=') && !first_word.starts_with("http") {
        // No program lies in the root folder.
        let is_page = first_word.strip_prefix('/').is_some_and(|name| !name.contains('/'));
        let lacks_scheme = is_page || (bare != text && bare.starts_with(|first: char| first.is_ascii_digit()));
        return if lacks_scheme { Err(refusal("lacks its http://")) } else { Ok(Ready::Command(text.to_owned())) };
    }
    let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "http");
    let url = url.ok_or_else(|| refusal("is no http:// address"))?;
    match url.host().filter(|host| is_loopback(host) || host.to_string() == "0.0.0.0") {
        Some(host) => Ok(Ready::Page {
            host: host.to_string(),
            port: url.port_or_known_default().unwrap_or_default(),
            target: url[url::Position::BeforePath..url::Position::AfterQuery].to_owned(),
        }),
        None => Err(refusal("is not in the VM")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readiness_is_a_port_a_page_in_the_vm_or_a_command() {
        let page = |host: &str, port, target: &str| Ready::Page { host: host.into(), port, target: target.into() };
        for (text, expected) in [
            ("exit", Ready::Exit),
            ("0.0.0.0:3000", Ready::Port(3000)),
            ("3000", Ready::Port(3000)),
            ("localhost:3000", Ready::Port(3000)),
            ("http://localhost", page("localhost", 80, "/")),
            ("http://[::1]:81/a b?c=1#d", page("[::1]", 81, "/a%20b?c=1")),
            ("curl -f http://localhost", Ready::Command("curl -f http://localhost".into())),
            ("URL=redis://localhost ./check", Ready::Command("URL=redis://localhost ./check".into())),
        ] {
            assert_eq!(parse_ready(text).unwrap(), expected);
        }
        for text in ["0", "65536", "localhost:3000/up", "/up", "https://localhost", "http://example.com", "http://"] {
            assert!(parse_ready(text).is_err(), "{text}");
        }
    }
}
