//! A recipe: a whole project file to start from.

use std::collections::BTreeSet;

use include_dir::{Dir, include_dir};

use super::{Catalog, read_embedded, read_own};
use crate::error::{Error, Kind, Result, unknown_name};

static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/recipes");

#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: String,
    /// The comment on its first line.
    pub description: String,
    pub text: String,
    /// Whether it comes from the user's config folder.
    pub own: bool,
}

impl Catalog {
    pub fn recipe_names(&self) -> BTreeSet<String> {
        self.entries("recipes", &RECIPES).filter_map(|file| file.strip_suffix(".yaml").map(str::to_owned)).collect()
    }

    pub fn recipe(&self, name: &str) -> Result<Recipe> {
        let unknown = || Error { kind: Kind::NotFound, ..unknown_name("recipe", name, self.recipe_names()) };
        let file = format!("{}.yaml", self.recipe_names().take(name).ok_or_else(unknown)?);
        let own_text =
            self.config_dir.as_ref().map(|dir| read_own(&dir.join("recipes").join(&file))).transpose()?.flatten();
        let own = own_text.is_some();
        let text = own_text.or_else(|| read_embedded(&RECIPES, &file).map(str::to_owned)).ok_or_else(unknown)?;
        let description = text.lines().next().and_then(|line| line.strip_prefix('#')).unwrap_or_default().trim();
        Ok(Recipe { name: name.to_owned(), description: description.to_owned(), text, own })
    }
}
