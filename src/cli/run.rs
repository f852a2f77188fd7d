use std::path::{Component, Path, PathBuf};

use super::sync::SyncFlag;
use super::{Context, exec, fork};
use crate::client::{self, Access, Flags, Proposal, Request, Target};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::copy::{Location, copy};
use crate::host::{cancel, programs};
use crate::plan::SetupChoice;
use crate::progress::Progress;

/// Run one command in a fresh VM, and remove the VM
#[derive(clap::Args)]
pub struct Args {
    /// Has no effect: the VM is always removed
    #[arg(long)]
    rm: bool,
    /// Give it the secrets and ssh agent of the checkout's own VM
    #[arg(long)]
    grants: bool,
    /// Run `setup`, even if it is cached
    #[arg(long)]
    setup: bool,
    /// A file or folder to bring home, also after a failure; repeat it for more
    #[arg(long, value_name = "PATH")]
    out: Vec<String>,
    /// Ask no question about --grants
    #[arg(short, long)]
    yes: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines, checkout) = (context.ui, &context.machines, context.checkout()?);
    let outputs = args.out.iter().map(|path| Output::new(path, &context.dir)).collect::<Result<Vec<_>>>()?;
    if args.grants {
        fork::approve_grants(&client::of_checkout(machines, &checkout)?, args.yes, context)?;
    }
    let flags = Flags { setup: SetupChoice::forced_if(args.setup), ..Flags::default() };
    let request = Request { target: Target::Throwaway { checkout, grants: args.grants }, flags };
    let mut proposal = client::propose(machines, request, Access::Change, ui)?;
    programs::require(&proposal.programs())?;
    for change in &proposal.plan.withheld {
        ui.warn(&format!("withheld: {} {}", change.key, change.summary));
    }
    let (owner, name) = (proposal.owner.take(), proposal.plan.vm.clone());
    let mut outcome = enter(proposal, &args.argv, context);
    if let Some(vm) = machines.named(&name).ok().filter(|vm| vm.is_connected() && !cancel::requested()) {
        for failure in outputs.iter().filter_map(|output| output.bring_home(&vm, context).err()) {
            // The command's own exit code says more.
            if outcome.is_ok() { outcome = Err(failure) } else { ui.warn(&failure.message) }
        }
    }
    drop(owner);
    cancel::shielded(|| client::expire_overdue(machines, &machines.notices()));
    outcome
}

fn enter(proposal: Proposal, argv: &[String], context: &Context) -> Result<()> {
    let name = proposal.plan.vm.clone();
    let applied = proposal.apply(context.ui).map_err(|error| {
        // They speak of a VM that is about to go.
        let hints = error.hints.iter().filter(|hint| !hint.contains("bothy ssh") && !hint.contains(&name));
        Error { hints: hints.cloned().collect(), ..error }
    })?;
    applied.warnings.iter().for_each(|warning| context.ui.warn(warning));
    exec::enter(&context.machines.named(&name)?.connected(context.ui)?, argv, SyncFlag::default(), context)
}

/// A relative path has the same place on the host. Any other arrives in the current folder.
struct Output<'a> {
    path: &'a str,
    is_relative: bool,
    folder: PathBuf,
}

impl<'a> Output<'a> {
    fn new(path: &'a str, here: &Path) -> Result<Self> {
        let parts = Vec::from_iter(Path::new(path).components().filter(|part| *part != Component::CurDir));
        let is_refused =
            |part: &Component| *part == Component::ParentDir || part.as_os_str().eq_ignore_ascii_case(".git");
        let (Some((Component::Normal(_), above)), false) =
            (parts.split_last(), path == "~" || parts.iter().any(is_refused))
        else {
            let error = Error::usage(format!("--out cannot bring `{path}` home"));
            return Err(error.hint("name a file or folder of its own, without `..` or `.git`"));
        };
        let (is_relative, mut folder) = (!path.starts_with('/') && !path.starts_with("~/"), here.to_owned());
        for part in above.iter().filter(|_| is_relative) {
            folder.push(part);
            // A stranger's checkout can have one to anywhere.
            if folder.is_symlink() {
                return Err(Error::usage(format!("--out does not write through the link {}", folder.display())));
            }
        }
        Ok(Self { path, is_relative, folder })
    }

    fn bring_home(&self, vm: &Vm, context: &Context) -> Result<()> {
        let below = exec::subfolder(vm, context).filter(|_| self.is_relative);
        let path = below.map_or_else(|| self.path.to_owned(), |below| format!("./{below}/{}", self.path));
        fs_err::create_dir_all(&self.folder)?;
        copy(&Location::Guest(&vm.user()?, &path), &Location::Host(self.folder.clone()), context.ui).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_lands_below_the_current_folder_or_is_refused() {
        let here = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/", here.path().join("link")).unwrap();
        let folder = |path| Output::new(path, here.path()).map(|output| output.folder).ok();
        for (path, below) in [("report.xml", ""), ("./test/shots/", "test"), ("/tmp/a/b", ""), ("~/a/b", "")] {
            assert_eq!(folder(path), Some(here.path().join(below)), "{path}");
        }
        for path in ["", ".", "/", "~", "..", "../a", "a/../b", ".git", "a/.GIT/hooks", "link/a"] {
            assert_eq!(folder(path), None, "{path}");
        }
    }
}
