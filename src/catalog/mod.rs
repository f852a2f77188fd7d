//! The base templates, packs and guest scripts: embedded, and overridden from the user's config folder.

mod base;
mod pack;
mod preset;
mod recipe;
pub mod script;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

pub use self::base::{Base, CloudImage};
pub use self::pack::{Pack, PackManifest};
pub use self::recipe::Recipe;
use crate::error::{Error, Result};

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");
static PACKS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/packs");

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    config_dir: Option<PathBuf>,
}

impl Catalog {
    /// Only what is embedded.
    pub fn builtin() -> Self {
        Self::default()
    }

    /// With the user's `templates/` and `packs/` from this folder on top.
    pub fn with_overrides(config_dir: &Path) -> Self {
        Self { config_dir: Some(config_dir.to_owned()) }
    }

    pub fn base_names(&self) -> BTreeSet<String> {
        self.entries("templates", &TEMPLATES).filter_map(|file| file.strip_suffix(".yaml").map(str::to_owned)).collect()
    }

    pub fn pack_names(&self) -> BTreeSet<String> {
        let names = self.entries("packs", &PACKS);
        names.filter(|name| PACKS.contains(name) || self.own_pack_dir(name).is_some()).collect()
    }

    fn entries(&self, folder: &str, embedded: &'static Dir<'static>) -> impl Iterator<Item = String> {
        let own = self.config_dir.as_ref().and_then(|dir| std::fs::read_dir(dir.join(folder)).ok());
        let own = own.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let embedded = embedded.entries().iter().map(|entry| entry.path().to_string_lossy().into_owned());
        own.chain(embedded).filter(|name| !name.starts_with('.'))
    }

    /// Passing over it would look as if it had no effect.
    fn refuse_misnamed(&self, file: &str) -> Result<()> {
        match self.config_dir.as_ref().map(|dir| dir.join(file)).filter(|path| path.exists()) {
            Some(path) => Err(Error::usage(format!("{} is not read", path.display())).hint("end its name in .yaml")),
            None => Ok(()),
        }
    }

    fn own_pack_dir(&self, name: &str) -> Option<PathBuf> {
        Some(self.config_dir.as_ref()?.join("packs").join(name)).filter(|dir| dir.join(pack::MANIFEST).is_file())
    }
}

/// With the marks that editors on Windows leave taken off.
pub fn as_typed(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// A file that the user wrote.
fn read_own(path: &Path) -> Result<Option<String>> {
    match fs_err::read_to_string(path) {
        Ok(text) => Ok(Some(as_typed(&text))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::usage(error.to_string())),
    }
}

fn read_embedded(dir: &'static Dir<'static>, path: &str) -> Option<&'static str> {
    dir.get_file(path)?.contents_utf8()
}
