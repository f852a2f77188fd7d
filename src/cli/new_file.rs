//! What `init --project` and `recipes` share: where a new project file goes, and whether it is written or printed.

use std::path::PathBuf;

use super::Context;
use super::ui::home_as_tilde;
use crate::error::{Error, Result};
use crate::host::home;
use crate::project::{self, Checkout, SCHEMA_FILE, SaveOptions};

#[derive(clap::Args)]
#[group(id = "new_file")]
pub struct Flags {
    /// Print the file, and write nothing
    #[arg(long, conflicts_with = "overwrite")]
    pub print: bool,
    /// Replace an existing project file
    #[arg(long)]
    overwrite: bool,
    /// Leave out .project.schema.json, and the line that points editors at it
    #[arg(long)]
    no_schema: bool,
}

/// The checkout, or else the current folder, which the file is about to make one.
pub fn destination(context: &Context) -> Result<Checkout> {
    if let Some(checkout) = context.find_checkout()? {
        return Ok(checkout);
    }
    let root = fs_err::canonicalize(&context.dir)?;
    if root.parent().is_none() || home::canonical().as_ref() == Some(&root) {
        return Err(Error::usage(format!("{} cannot be a project", root.display())).hint("go to the project's folder"));
    }
    Ok(Checkout { root, file: None })
}

impl Flags {
    pub fn whole_text(&self, text: &str) -> String {
        if self.no_schema { text.to_owned() } else { project::with_schema_line(text) }
    }

    pub fn print(&self, text: &str, context: &Context) {
        self.whole_text(text).lines().for_each(|line| context.ui.print(line));
    }

    pub fn write(&self, text: &str, checkout: &Checkout, context: &Context) -> Result<PathBuf> {
        let file = project::save(checkout, text, SaveOptions { overwrite: self.overwrite, schema: !self.no_schema })?;
        let schema = if self.no_schema { String::new() } else { format!(" and {SCHEMA_FILE}") };
        context.ui.say(&format!("Wrote {}{schema}.\nLook it over, then run `bothy up`.", home_as_tilde(&file)));
        Ok(file)
    }
}
