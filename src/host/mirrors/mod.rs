//! The package mirrors that the host uses, so that guests can use them too.
//!
//! This runs at every start of a VM, so it reads the package managers' files instead of asking them.

mod apt;
mod npm;
mod pip;
mod settings;

use serde::Serialize;
use url::Url;

use self::settings::Settings;
use super::loopback::{HOST_ALIAS, is_loopback};

/// http(s) addresses, without credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Mirrors {
    /// Debian's archive as the host's apt knows it, with no final slash.
    pub debian: Option<String>,
    pub debian_security: Option<String>,
    /// None unless the host sets one.
    pub pip_index: Option<String>,
    /// None unless the host sets one.
    pub npm_registry: Option<String>,
}

impl Mirrors {
    pub fn of_host() -> Self {
        let settings = Settings::of_host();
        let (debian, debian_security) = apt::archives(&settings);
        Self { debian, debian_security, pip_index: pip::index(&settings), npm_registry: npm::registry(&settings) }
    }

    /// The same mirrors as a guest must name them, since its loopback is not the host's.
    pub fn for_guest(&self) -> Self {
        let rewrite = |mirror: &Option<String>| mirror.as_ref().map(|url| aliased(url).unwrap_or_else(|| url.clone()));
        Self {
            debian: rewrite(&self.debian),
            debian_security: rewrite(&self.debian_security),
            pip_index: rewrite(&self.pip_index),
            npm_registry: rewrite(&self.npm_registry),
        }
    }

    pub fn by_preset(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { debian, debian_security, pip_index, npm_registry } = self;
        let all = [("apt", debian), ("apt", debian_security), ("pypi", pip_index), ("npm", npm_registry)];
        all.into_iter().filter_map(|(preset, url)| Some((preset, url.as_deref()?)))
    }
}

/// Debian itself, not a derivative, whose archive would be another.
pub fn host_is_debian() -> bool {
    is_debian(&Settings::of_host())
}

fn is_debian(settings: &Settings) -> bool {
    let release = settings.read("/etc/os-release");
    release.lines().filter_map(|line| line.strip_prefix("ID=")).any(|id| settings::unquoted(id) == "debian")
}

/// A setting as a bare http(s) address. The query goes too, since tokens travel there.
fn address(setting: &str) -> Option<String> {
    let mut url = Url::parse(setting).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    Some(url.into())
}

fn aliased(mirror: &str) -> Option<String> {
    let mut url = Url::parse(mirror).ok().filter(|url| url.host().is_some_and(|host| is_loopback(&host)))?;
    url.set_host(Some(HOST_ALIAS)).ok()?;
    let added_slash = if mirror.ends_with('/') { "" } else { "/" };
    Some(url.as_str().strip_suffix(added_slash).unwrap_or(url.as_str()).to_owned())
}

#[cfg(test)]
mod tests {
    use super::settings::fixture;
    use super::*;

    #[test]
    fn an_address_keeps_no_credentials() {
        let bare = address("https://me:p%40ss@mirror.test:8443/simple/?token=secret#part");
        assert_eq!(bare.as_deref(), Some("https://mirror.test:8443/simple/"));
    }

    #[test]
    fn only_http_and_https_are_addresses() {
        for setting in ["file:///srv/wheels", "/srv/wheels", "ftp://mirror.test/", "mirror.test", ""] {
            assert_eq!(address(setting), None, "{setting}");
        }
    }

    #[test]
    fn guests_reach_loopback_mirrors_by_the_alias() {
        let host = Mirrors {
            debian: Some("http://127.0.0.1:3142".into()),
            debian_security: Some("http://mirror.test/security".into()),
            pip_index: Some("http://localhost:3141/simple/".into()),
            npm_registry: Some("http://[::1]:4873/npm".into()),
        };
        let guest = Mirrors {
            debian: Some("http://host.bothy.internal:3142".into()),
            debian_security: Some("http://mirror.test/security".into()),
            pip_index: Some("http://host.bothy.internal:3141/simple/".into()),
            npm_registry: Some("http://host.bothy.internal:4873/npm".into()),
        };
        assert_eq!(host.for_guest(), guest);
    }

    #[test]
    fn a_derivative_is_not_debian() {
        assert!(is_debian(&fixture(&[("/etc/os-release", "VERSION_ID=\"13\"\nID=\"debian\"\n")], &[])));
        assert!(!is_debian(&fixture(&[("/etc/os-release", "ID=ubuntu\nID_LIKE=debian\n")], &[])));
        assert!(!is_debian(&fixture(&[], &[])));
    }
}
