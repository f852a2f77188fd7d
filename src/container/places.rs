//! Where an image is sought, and as whom: the user's mirrors and logins, from Docker's and Podman's own files.

use std::path::PathBuf;

use docker_credential::{DockerCredential, get_credential, get_podman_credential};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::network::destination::Destination;
use crate::network::policy::Policy;
use crate::network::rule::Rule;
use crate::network::scope::Scope;

/// What the user has allowed one repository's project for one image. Its registry may then be a private address.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Grant {
    pub login: bool,
}

pub struct Place {
    pub image: Reference,
    /// It has no TLS.
    pub is_plain: bool,
    /// The user has named it.
    is_vouched: bool,
}

pub fn parse(name: &str) -> Result<Reference> {
    name.parse().map_err(|error| Error::usage(format!("`{name}` is not an image's name: {error}")))
}

/// Its one spelling, without a tag.
pub fn repository_of(name: &str) -> Result<String> {
    parse(name).map(|image| format!("{}/{}", image.registry(), image.repository()))
}

/// Of a name that has no registry.
fn is_on_the_usual(image: &Reference) -> bool {
    parse("any").is_ok_and(|usual| usual.registry() == image.registry())
}

/// The mirrors first.
pub fn places(image: &Reference, grant: Option<Grant>) -> Vec<Place> {
    let in_home = |path: &str| std::env::home_dir().map(|home| home.join(path));
    let first = |own: Vec<Option<PathBuf>>, system: &str| {
        own.into_iter()
            .flatten()
            .chain([system.into()])
            .find_map(|file| std::fs::read_to_string(file).ok())
            .unwrap_or_default()
    };
    let of_docker = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or(in_home(".docker"));
    let docker = first(
        vec![of_docker.map(|it| it.join("daemon.json")), in_home(".config/docker/daemon.json")],
        "/etc/docker/daemon.json",
    );
    let own = vec![
        std::env::var_os("CONTAINERS_REGISTRIES_CONF").map(PathBuf::from),
        in_home(".config/containers/registries.conf"),
    ];
    let (mirrors, is_moved) = mirrors(image, &docker, &first(own, "/etc/containers/registries.conf"));
    let mirrors = mirrors.into_iter().map(|(image, is_plain)| Place::new(image, is_plain, true));
    mirrors.chain((!is_moved).then(|| Place::new(image.clone(), false, grant.is_some()))).collect()
}

/// Each with whether it is said to have no TLS. Also says whether one of them takes the registry's place.
fn mirrors(image: &Reference, docker: &str, podman: &str) -> (Vec<(Reference, bool)>, bool) {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (name, mut found) = (format!("{}/{}", image.registry(), image.repository()), Vec::new());
    let podman: Value = toml::from_str(podman.trim_start_matches('\u{feff}')).unwrap_or_default();
    let rest_after = |entry: &Value| {
        let rest = name.strip_prefix(entry["prefix"].as_str().or(entry["location"].as_str())?)?;
        Some(rest.to_owned()).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let entries = list(&podman["registry"]).into_iter().filter_map(|entry| Some((rest_after(&entry)?, entry)));
    let mut is_moved = false;
    if let Some((rest, entry)) = entries.min_by_key(|(rest, _)| rest.len()) {
        is_moved = entry["prefix"].is_string() && entry["location"].is_string() && entry["prefix"] != entry["location"];
        for mirror in list(&entry["mirror"]).iter().chain(is_moved.then_some(&entry)) {
            found.extend(
                mirror["location"].as_str().map(|place| (format!("{place}{rest}"), mirror["insecure"] == true)),
            );
        }
    }
    let docker: Value = serde_json::from_str(docker.trim_start_matches('\u{feff}')).unwrap_or_default();
    for mirror in list(&docker["registry-mirrors"]).iter().filter(|_| is_on_the_usual(image)) {
        let place = mirror.as_str().and_then(|url| url.trim_end_matches('/').split_once("://"));
        found.extend(place.map(|(scheme, place)| (format!("{place}/{}", image.repository()), scheme == "http")));
    }
    let moved = |(name, is_plain): (String, bool)| {
        let (registry, repository) = name.split_once('/')?;
        let there = Reference::with_tag(registry.into(), repository.into(), image.tag().unwrap_or_default().into());
        Some((image.digest().map_or_else(|| there.clone(), |digest| there.clone_with_digest(digest.into())), is_plain))
    };
    (found.into_iter().filter_map(moved).collect(), is_moved)
}

impl Place {
    fn new(image: Reference, is_plain: bool, is_vouched: bool) -> Self {
        let is_here = Destination::parse(image.resolve_registry(), 80).is_some_and(|it| it.is_on_host());
        Self { image, is_plain: is_plain || is_here, is_vouched }
    }

    /// It also holds for where the registry sends its client on to.
    pub fn policy(&self) -> Policy {
        let own = Destination::parse(self.image.resolve_registry(), if self.is_plain { 80 } else { 443 });
        let vouched = own.filter(|_| self.is_vouched).map(Rule::Service).into_iter().collect();
        Policy {
            vouched,
            others: Some(if self.is_vouched { Scope::Private } else { Scope::Public }),
            ..Policy::default()
        }
    }

    pub fn login(&self) -> RegistryAuth {
        let docker_key = is_on_the_usual(&self.image).then(|| format!("https://{}/v1/", self.image.resolve_registry()));
        let found = get_credential(docker_key.as_deref().unwrap_or(self.image.registry()));
        match found.or_else(|_| get_podman_credential(self.image.registry())) {
            Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
            // The name under which Azure's registries take one as a password.
            Ok(DockerCredential::IdentityToken(token)) => RegistryAuth::Basic(uuid::Uuid::nil().to_string(), token),
            Err(_) => RegistryAuth::Anonymous,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_serves_only_the_names_that_it_is_set_for() {
        let docker = "\u{feff}{\"registry-mirrors\": [\"http://near.test:5000/\"]}";
        let podman = "[[registry]]\nlocation = 'a.test'\nmirror = [{location = 'all.test'}]\n\
            [[registry]]\nprefix = 'a.test/team'\nlocation = 'moved.test/x'\nmirror = [{location = 'm.test/y', insecure = true}]";
        let found = |name: &str| {
            Vec::from_iter(
                mirrors(&parse(name).unwrap(), docker, podman).0.iter().map(|(it, plain)| format!("{it} {plain}")),
            )
        };
        assert_eq!(found("node:24"), ["near.test:5000/library/node:24 true"]);
        assert_eq!(found("a.test/team/app"), ["m.test/y/app:latest true", "moved.test/x/app:latest false"]);
        assert_eq!(found("a.test/teamster:1"), ["all.test/teamster:1 false"]);
        assert_eq!(found("a.test.evil.test/app"), [""; 0]);
    }
}
