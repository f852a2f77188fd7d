//! All that the engine uses beside its own files, so that tests can stand in for it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use jiff::Timestamp;

use super::guest::{Guest, Site};
use super::link::Link;
use crate::backend::{Backend, Backends};
use crate::error::Result;
use crate::host::process;
use crate::image::{Build, Builder, ImageMemory, Recipe};
use crate::settings::BackendKind;
use crate::size::Size;
use crate::store::Store;

pub trait Host: Send + Sync {
    fn backend(&self, kind: BackendKind) -> &dyn Backend;
    fn backends(&self) -> Vec<&dyn Backend>;
    fn guest<'a>(&'a self, site: Site<'a>) -> Result<Box<dyn Guest + 'a>>;
    /// Builds what is missing or stale. Returns the top layer, and the names of those that had to be built.
    fn image(
        &self,
        builder: &Builder,
        recipe: &Recipe,
        stale_before: Option<Timestamp>,
    ) -> Result<(Build, Vec<String>)>;
    fn saved_memory(&self, builder: &Builder, build: &Build, size: Size) -> Result<Option<ImageMemory>>;
    /// Starts one of bothy's hidden commands.
    fn start_in_background(&self, store: &Store, arguments: &[&str]) -> Result<()>;
}

impl Host for Backends {
    fn backend(&self, kind: BackendKind) -> &dyn Backend {
        self.get(kind)
    }

    fn backends(&self) -> Vec<&dyn Backend> {
        self.all().into()
    }

    fn guest<'a>(&'a self, site: Site<'a>) -> Result<Box<dyn Guest + 'a>> {
        Ok(Box::new(Link::to(site)?))
    }

    fn image(
        &self,
        builder: &Builder,
        recipe: &Recipe,
        stale_before: Option<Timestamp>,
    ) -> Result<(Build, Vec<String>)> {
        builder.ensure(recipe, stale_before).map(|built| (built.top, built.names))
    }

    fn saved_memory(&self, builder: &Builder, build: &Build, size: Size) -> Result<Option<ImageMemory>> {
        builder.ensure_memory(build, size)
    }

    fn start_in_background(&self, store: &Store, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new("env");
        command.args(store.own_command()?).args(arguments).current_dir("/");
        let mut child =
            process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0))?;
        std::thread::spawn(move || child.wait());
        Ok(())
    }
}
