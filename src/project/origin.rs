//! `from`: a container image or a Dockerfile in the place of a base.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::file::FromKeys;
use super::rules;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::yaml::Document;

/// As the project file has it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Origin {
    Image(String),
    /// The paths are from the project's folder.
    Build {
        dockerfile: String,
        context: String,
        target: Option<String>,
        args: BTreeMap<String, String>,
    },
}

/// What that stands for now.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Container {
    pub origin: Origin,
    /// The text of the project's Dockerfile.
    pub dockerfile: Option<String>,
    /// The digest of each image that it uses.
    pub images: BTreeMap<String, String>,
    /// Of all that it is made from.
    pub digest: String,
    /// The packs that are built on bothy's own base first. No preset may learn its hosts from a stranger's system.
    pub teachers: Vec<String>,
}

impl Origin {
    pub fn title(&self) -> &str {
        let (Self::Image(title) | Self::Build { dockerfile: title, .. }) = self;
        title
    }

    pub(super) fn checked(keys: FromKeys, document: &Document) -> Result<Self> {
        let keys = match keys {
            FromKeys::Image(name) => {
                return check_image(&name).map(|()| Self::Image(name)).map_err(|it| document.at(&["from"], it));
            }
            FromKeys::Build(keys) => keys,
        };
        let at = |key: &'static str| move |error| document.at(&["from", key], error);
        check_path(&keys.dockerfile).map_err(at("dockerfile"))?;
        keys.context.iter().try_for_each(|folder| check_path(folder)).map_err(at("context"))?;
        keys.target.iter().try_for_each(|stage| check_stage(stage)).map_err(at("target"))?;
        for (name, value) in &keys.args {
            let checked = rules::VAR_NAME.check(name).and_then(|()| rules::check_argument(value));
            checked.map_err(|error| document.at_key(&["from", "args", name], error))?;
        }
        let context = keys.context.unwrap_or_else(|| ".".to_owned());
        Ok(Self::Build { dockerfile: keys.dockerfile, context, target: keys.target, args: keys.args })
    }
}

pub fn check_image(name: &str) -> Result<()> {
    let error = match rules::IMAGE.check(name) {
        Ok(()) if !name.to_ascii_lowercase().ends_with("/dockerfile") => return Ok(()),
        Ok(()) => Error::usage(format!("`{name}` is not an image's name")),
        Err(error) => error,
    };
    let is_a_file = name.to_ascii_lowercase().contains("dockerfile");
    Err(if is_a_file { Error { hints: vec![format!("write `from: {{dockerfile: {name}}}`")], ..error } } else { error })
}

pub fn check_stage(name: &str) -> Result<()> {
    rules::STAGE.check(name)
}

fn check_path(path: &str) -> Result<()> {
    let is_below = Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    match is_below && !path.is_empty() && !path.contains(['\\', '\0']) {
        true => Ok(()),
        false => Err(Error::usage(format!("`{path}` is not a path inside the project"))
            .hint("write it from the project's folder, with `/` and without `..`")),
    }
}

/// The packs whose presets these rules name.
pub fn teachers_of(rules: &[String], catalog: &Catalog) -> Vec<String> {
    let mut wanted = BTreeSet::from_iter(rules.iter().cloned());
    let packs = catalog.pack_names().into_iter().filter_map(|name| catalog.pack(&name).ok());
    // Every image has `core` below it.
    let packs = packs.filter(|pack| pack.manifest.preset.as_ref().is_some_and(|preset| wanted.remove(preset)));
    packs.map(|pack| pack.name).filter(|name| name != "core").collect()
}
