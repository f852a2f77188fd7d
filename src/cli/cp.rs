use std::path::PathBuf;

use super::Context;
use crate::engine::Machines;
use crate::error::{Error, Result};
use crate::guest::copy::{Location, copy};
use crate::guest::user::User;
use crate::progress::Progress;
use crate::project;
use crate::remote::hosts::LOCAL;

/// Copy files and folders between the host and VMs
///
/// NAME:PATH or HOST/NAME:PATH is in that VM, and :PATH in the checkout's. A relative path there starts in the project's folder. Write a
/// host file whose name has a colon as ./a:b.
#[derive(clap::Args)]
pub struct Args {
    /// What to copy, and last where to
    #[arg(required = true, num_args = 2.., value_name = "PATH")]
    paths: Vec<String>,
    /// Has no effect: folders are always copied whole
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

pub fn run(mut args: Args, context: &Context) -> Result<()> {
    let mut destination = args.paths.pop().ok_or_else(|| Error::usage("name a destination"))?;
    if args.paths.len() > 1 && !destination.ends_with(['/', ':']) {
        destination.push('/');
    }
    let to = Side::parse(&destination, context)?;
    for source in &args.paths {
        let from = Side::parse(source, context)?;
        context.ui.step(&format!("Copying {source}"));
        copy(&from.location(), &to.location(), context.ui)?;
    }
    context.ui.finish();
    Ok(())
}

/// The VM and the path of `HOST/NAME:PATH`, for that host.
fn on_host<'a>(text: &'a str, machines: &Machines) -> Option<(&'a str, &'a str)> {
    let rest = text.strip_prefix(machines.store.host.as_deref().unwrap_or(LOCAL))?.strip_prefix('/')?;
    rest.split_once(':').filter(|(name, _)| project::check_name(name).is_ok())
}

enum Side<'a> {
    Host(PathBuf),
    Guest(User, &'a str),
}

impl<'a> Side<'a> {
    fn parse(text: &'a str, context: &Context) -> Result<Self> {
        if let Some((machines, (name, path))) = context.every_host().find_map(|it| Some((it, on_host(text, it)?))) {
            return Ok(Self::Guest(machines.named(name)?.connected(context.ui)?.user()?, path));
        }
        let Some((name, path)) =
            text.split_once(':').filter(|(name, _)| name.is_empty() || project::check_name(name).is_ok())
        else {
            return Ok(Self::Host(context.dir.join(text)));
        };
        let vm = context.vm(Some(name).filter(|name| !name.is_empty()))?;
        Ok(Self::Guest(vm.connected(context.ui)?.user()?, path))
    }

    fn location(&self) -> Location<'_> {
        match self {
            Self::Host(path) => Location::Host(path.clone()),
            Self::Guest(user, path) => Location::Guest(user, path),
        }
    }
}
