//! Presets: names that stand for hosts in an allowlist.
//!
//! A service's hosts are data. Those of a package manager are learned while its pack is built.

use std::collections::BTreeSet;
use std::path::Path;

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::{Catalog, read_embedded, read_own};
use crate::error::{Error, Result, unknown_name};
use crate::yaml;

static PRESETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/presets");
const FOLDER: &str = "presets";

pub struct Preset {
    pub built_in: Vec<String>,
    /// From the user's config folder.
    pub own: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PresetFile {
    #[serde(default)]
    hosts: Vec<String>,
}

impl Catalog {
    /// Every preset that has a file.
    pub fn service_presets(&self) -> BTreeSet<String> {
        self.entries(FOLDER, &PRESETS).filter_map(|file| file.strip_suffix(".yaml").map(str::to_owned)).collect()
    }

    /// The presets of `core`, of these packs and of all that they need.
    pub fn package_presets(&self, packs: &[String]) -> Result<BTreeSet<String>> {
        Ok(self.packs_in_build_order(packs)?.into_iter().filter_map(|pack| pack.manifest.preset).collect())
    }

    pub fn preset(&self, name: &str) -> Result<Preset> {
        self.refuse_misnamed(&format!("{FOLDER}/{name}.yml"))?;
        let file = format!("{name}.yaml");
        let hosts = |text: &str, origin: &Path| yaml::parse::<PresetFile>(text, origin).map(|file| file.hosts);
        let own = match self.config_dir.as_ref().map(|dir| dir.join(FOLDER).join(&file)) {
            Some(path) => hosts(&read_own(&path)?.unwrap_or_default(), &path)?,
            None => Vec::new(),
        };
        Ok(Preset { built_in: hosts(read_embedded(&PRESETS, &file).unwrap_or_default(), Path::new(&file))?, own })
    }

    /// Fails unless a VM with these packs has a preset of this name.
    pub fn check_preset(&self, name: &str, packs: &[String]) -> Result<()> {
        let mut known = self.service_presets();
        if known.contains(name) || self.package_presets(packs)?.contains(name) {
            return Ok(());
        }
        for pack in self.pack_names().iter().filter_map(|pack| self.pack(pack).ok()) {
            if pack.manifest.preset.as_deref() == Some(name) {
                let error = Error::usage(format!("the preset `{name}` comes with the pack `{}`", pack.name));
                return Err(error.hint(format!("add `{}` to `packs`", pack.name)));
            }
            known.extend(pack.manifest.preset);
        }
        Err(unknown_name("preset", name, known.iter().map(String::as_str)))
    }
}
