//! Drafts a project file from what a repository holds. It only reads, and trusts nothing that it reads.

mod addresses;
mod command;
mod compose;
mod databases;
mod devcontainer;
mod dockerfile;
mod document;
mod dotenv;
mod dotnet;
mod elixir;
mod go;
mod guesses;
mod infrastructure;
mod interpolation;
mod java;
mod native;
mod node;
mod php;
mod pins;
mod procfile;
mod python;
mod render;
mod repository;
mod ruby;
mod rust;
mod secret;
mod services;
mod start;
#[cfg(test)]
mod tests;
mod toolchains;
mod variables;
mod versions;

use std::path::Path;

use self::compose::Compose;
use self::guesses::Guesses;
use self::repository::{Folder, Repository};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::project;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    /// A project file that passes `check`.
    pub text: String,
    /// What could not be read or carried over, a line each. The text ends with the same lines as comments.
    pub notes: Vec<String>,
}

const ECOSYSTEMS: [fn(&Folder, &mut Guesses); 11] = [
    python::detect,
    ruby::detect,
    php::detect,
    elixir::detect,
    java::detect,
    dotnet::detect,
    go::detect,
    rust::detect,
    node::detect,
    native::detect,
    infrastructure::detect,
];

/// Beside a project in the root these only accompany it. Without one, they may be the project.
const ACCESSORIES: [&str; 4] = ["site", "support", "website", "www"];
const FEW_ITEMS: usize = 5;

pub fn draft(root: &Path, catalog: &Catalog) -> Result<Draft> {
    let repository = Repository::open(root)?;
    let folders = repository.folders()?;
    let (top, below) = folders.split_first().expect("the root comes first");
    let mut guesses = Guesses::default();

    // The first guess at a version or a variable stands, so the most explicit sources come first.
    pins::detect(top, &mut guesses);
    let container = devcontainer::find(top);
    if let Some(container) = &container {
        container.convert_environment(&mut guesses);
    }
    dotenv::detect(top, &mut guesses);
    ECOSYSTEMS.iter().for_each(|detect| detect(top, &mut guesses));
    below.iter().for_each(|folder| detect_below_root(folder, &mut guesses));

    // So does the first that says what runs.
    if let Some(container) = &container {
        container.convert_start(&mut guesses);
    }
    procfile::detect_for_development(top, &mut guesses);
    if let Some((compose, own_service)) = container.as_ref().and_then(|container| container.compose.as_ref()) {
        compose::convert(top, compose, Some(own_service), &mut guesses);
    } else if let Some(compose) = Compose::find(top) {
        compose::convert(top, &compose, None, &mut guesses);
    }
    procfile::detect_for_deployment(top, &mut guesses);
    folders.iter().for_each(|folder| dockerfile::detect(folder, &mut guesses));
    if let Some(container) = &container {
        container.convert_setup(&mut guesses);
    }
    settle(&mut guesses);

    let checked = |max_items| -> Result<Draft> {
        let draft = render::render(&guesses, repository.problems(), max_items);
        project::check_text(&draft.text, Path::new("the draft"), catalog)?;
        Ok(draft)
    };
    // Text that is all escapes or brackets can outgrow what the reader of project files takes.
    checked(Guesses::MAX_ITEMS).or_else(|_| checked(FEW_ITEMS))
}

fn settle(guesses: &mut Guesses) {
    toolchains::settle(guesses);
    start::settle(guesses);
    if !guesses.runs_in_docker {
        databases::add_packs_for_drivers(guesses);
        addresses::settle(guesses);
        databases::settle(guesses);
    }
    variables::settle(guesses);
    services::settle(guesses);
    guesses.packs.0.retain(|pack| !guesses.in_the_image.contains(&pack.value));
    guesses.tools.retain(|tool, _| !guesses.in_the_image.contains(tool));
    guesses.setup.0.splice(..0, std::mem::take(&mut guesses.before_installs.0));
}

fn detect_below_root(folder: &Folder, guesses: &mut Guesses) {
    if !guesses.root_languages.is_empty() && ACCESSORIES.contains(&folder.path.as_str()) {
        return;
    }
    pins::detect(folder, guesses);
    ECOSYSTEMS.iter().for_each(|detect| detect(folder, guesses));
    // In a folder with no manifest, such as `docker`, the example is for a deployment.
    if guesses.folders_with_manifest.contains(&folder.path) {
        dotenv::detect(folder, guesses);
    }
}
