//! A pack: one layer's worth of software, as data and shell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::{Catalog, PACKS, read_embedded, read_own};
use crate::error::{Error, Result, unknown_name};
use crate::yaml;

/// The pack that every image has.
const CORE_PACK: &str = "core";
pub(super) const MANIFEST: &str = "pack.yaml";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackManifest {
    /// Left out of what is hashed, so that rewording it rebuilds nothing.
    #[serde(skip_serializing)]
    pub description: String,
    /// Packs that are built before this one.
    pub needs: Vec<String>,
    /// System accounts with their ids, fixed so that `state` stays readable after a rebuild.
    pub accounts: BTreeMap<String, u32>,
    pub apt: Vec<String>,
    /// Names and versions for mise.
    pub tools: BTreeMap<String, String>,
    /// Folders that live on the data disk.
    pub state: Vec<String>,
    /// systemd units that start once the data disk is mounted.
    pub services: Vec<String>,
    /// Its services are a way to root, so a locked VM does not start them.
    pub gives_root: bool,
    /// Units that only a locked VM starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locked_services: Vec<String>,
    /// It can use a translator for amd64 programs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_amd64: bool,
    /// The name under which the hosts that `probe.sh` reaches are recorded.
    pub preset: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Pack {
    pub name: String,
    pub manifest: PackManifest,
    /// Runs as root, after `apt`.
    pub install: Option<String>,
    /// Runs as the user; the build fails if it does.
    pub check: Option<String>,
    /// Runs as the user: a tiny real fetch by the pack's package manager.
    pub probe: Option<String>,
    /// Whether it comes from the user's config folder.
    #[serde(skip)]
    pub own: bool,
}

impl PackManifest {
    pub fn check(&self, origin: &Path) -> Result<()> {
        if let Some(folder) = self.state.iter().find(|folder| !is_state_folder(Path::new(folder))) {
            let rule = "must be an absolute path, two or more folders deep and outside /home";
            return Err(Error::usage(format!("{}: the state folder `{folder}` {rule}", origin.display())));
        }
        if let Some((account, _)) = self.accounts.iter().find(|(_, id)| !(100..1000).contains(*id)) {
            return Err(Error::usage(format!("{}: the id of `{account}` must be from 100 to 999", origin.display())));
        }
        if let Some(package) = self.apt.iter().find(|name| name.contains(char::is_whitespace)) {
            return Err(Error::usage(format!("{}: `{package}` is not one package's name", origin.display())));
        }
        Ok(())
    }
}

impl Catalog {
    pub fn pack(&self, name: &str) -> Result<Pack> {
        if !self.pack_names().contains(name) {
            return Err(Error::usage(format!("there is no pack named `{name}`")));
        }
        let own_dir = self.own_pack_dir(name);
        self.refuse_misnamed(&format!("packs/{name}/pack.yml"))?;
        let read = |file: &str| match &own_dir {
            Some(dir) => read_own(&dir.join(file)),
            None => Ok(read_embedded(&PACKS, &format!("{name}/{file}")).map(str::to_owned)),
        };
        let origin = own_dir.as_deref().unwrap_or(Path::new(name)).join(MANIFEST);
        let manifest: PackManifest = yaml::parse(&read(MANIFEST)?.unwrap_or_default(), &origin)?;
        manifest.check(&origin)?;
        let names = self.pack_names();
        if let Some(need) = manifest.needs.iter().find(|need| !names.contains(*need)) {
            return Err(unknown_name("pack", need, names.iter().map(String::as_str)).context(origin.display()));
        }
        Ok(Pack {
            name: name.to_owned(),
            manifest,
            install: read("install.sh")?,
            check: read("check.sh")?,
            probe: read("probe.sh")?,
            own: own_dir.is_some(),
        })
    }

    /// `core`, then these packs and all that they need, in an order that does not depend on how they were listed.
    pub fn packs_in_build_order(&self, names: &[String]) -> Result<Vec<Pack>> {
        let mut ordered = Vec::new();
        let sorted: BTreeSet<&str> = names.iter().map(String::as_str).collect();
        for name in std::iter::once(CORE_PACK).chain(sorted) {
            self.push_with_needs(name, &mut Vec::new(), &mut ordered)?;
        }
        Ok(ordered)
    }

    fn push_with_needs(&self, name: &str, needed_by: &mut Vec<String>, ordered: &mut Vec<Pack>) -> Result<()> {
        if ordered.iter().any(|pack| pack.name == name) {
            return Ok(());
        }
        if needed_by.iter().any(|other| other == name) {
            return Err(Error::usage(format!("packs need each other in a cycle: {}, {name}", needed_by.join(", "))));
        }
        let pack = self.pack(name)?;
        needed_by.push(name.to_owned());
        for need in &pack.manifest.needs {
            self.push_with_needs(need, needed_by, ordered)?;
        }
        needed_by.pop();
        ordered.push(pack);
        Ok(())
    }
}

fn is_state_folder(path: &Path) -> bool {
    let plain = path.components().skip(1).all(|part| matches!(part, Component::Normal(_)));
    path.is_absolute() && plain && path.components().count() > 2 && !path.starts_with("/home")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog_with(packs: &[(&str, &str)]) -> (tempfile::TempDir, Catalog) {
        let dir = tempfile::tempdir().unwrap();
        for (file, text) in packs {
            let path = dir.path().join("packs").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let catalog = Catalog::with_overrides(dir.path());
        (dir, catalog)
    }

    fn order(catalog: &Catalog, names: &[&str]) -> Result<Vec<String>> {
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        Ok(catalog.packs_in_build_order(&names)?.into_iter().map(|pack| pack.name).collect())
    }

    #[test]
    fn every_embedded_pack_and_base_loads_and_each_pack_has_a_check() {
        let catalog = Catalog::builtin();
        for name in catalog.pack_names() {
            let pack = catalog.pack(&name).unwrap();
            assert!(pack.check.is_some(), "{name} has no check");
            assert_eq!(pack.probe.is_some(), pack.manifest.preset.is_some(), "{name}");
        }
        for name in catalog.base_names() {
            assert!(!catalog.base(&name).unwrap().cloud_image.is_empty());
        }
    }

    #[test]
    fn needs_come_first_and_listing_order_is_ignored() {
        let (_dir, catalog) = catalog_with(&[("app/pack.yaml", "needs: [python]")]);
        assert_eq!(order(&catalog, &["node", "app"]).unwrap(), ["core", "python", "app", "node"]);
        assert_eq!(order(&catalog, &["app", "core", "node"]).unwrap(), ["core", "python", "app", "node"]);
    }

    #[test]
    fn a_cycle_is_named() {
        let (_dir, catalog) = catalog_with(&[("a/pack.yaml", "needs: [b]"), ("b/pack.yaml", "needs: [a]")]);
        assert!(order(&catalog, &["a"]).unwrap_err().message.ends_with("a, b, a"));
    }

    #[test]
    fn an_own_pack_replaces_the_embedded_one_whole_however_it_was_saved() {
        let files = [("node/pack.yaml", "\u{feff}apt: [sl]\r\n"), ("node/install.sh", "\u{feff}true\r\n")];
        let (_dir, catalog) = catalog_with(&files);
        let pack = catalog.pack("node").unwrap();
        assert_eq!((pack.install.as_deref(), pack.check), (Some("true\n"), None));
        assert_eq!(pack.manifest.apt, ["sl"]);
    }

    #[test]
    fn state_cannot_cover_the_home_or_the_system() {
        for folder in ["/", "/var", "/home/dev", "var/lib/x", "/var/../etc"] {
            let (_dir, catalog) = catalog_with(&[("db/pack.yaml", &format!("state: ['{folder}']"))]);
            assert!(catalog.pack("db").unwrap_err().message.contains("state folder"), "{folder}");
        }
    }
}
