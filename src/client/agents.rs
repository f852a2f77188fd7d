//! The user's own files and coding agents' history, on their way between the user's folders and a VM.

use std::path::{Path, PathBuf};

use crate::engine::Vm;
use crate::error::Result;
use crate::guest::copy::{Location, copy};
use crate::guest::dotfiles::Dotfiles;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::store;

/// Those that the settings name.
pub(super) fn dotfiles(settings: &Settings) -> Result<Dotfiles> {
    Dotfiles::read(&std::env::home_dir().unwrap_or_default(), &settings.dotfiles)
}

/// A VM that lacks them is still of use.
pub fn add_own_files(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    let (user, settings) = (vm.user()?, &vm.machines.settings);
    let add_dotfiles = |files: Dotfiles| {
        files.left_out.iter().for_each(|why| progress.warn(&format!("a dotfile stays behind: {why}")));
        user.add_dotfiles(&files)
    };
    if let Some(Err(error)) = (!settings.dotfiles.is_empty()).then(|| dotfiles(settings).and_then(add_dotfiles)) {
        progress.warn(&format!("cannot copy your dotfiles: {error}"));
    }
    if let Some(home) = std::env::home_dir().filter(|_| settings.copy_agent_files)
        && let Err(error) = user.add_own_agent_files(&home)
    {
        progress.warn(&format!("cannot copy your agent settings and skills: {error}"));
    }
    Ok(())
}

/// Copies it into a new folder, below `parent` or else in the state folder. `None` if there is no history.
pub fn export_history(vm: &Vm, parent: Option<&Path>, progress: &dyn Progress) -> Result<Option<PathBuf>> {
    let (user, now) = (vm.user()?, jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let parent = parent.map_or_else(|| vm.machines.store.state_dir.join("history"), Path::to_owned);
    let (folder, agents) = (parent.join(format!("{}-{now}", vm.name)), user.agents_with_history()?);
    for agent in &agents {
        progress.step(&format!("Exporting the history of {}", agent.name));
        store::create_private_dir(&folder)?;
        copy(
            &Location::Guest(&user, &format!("~/{}", agent.history)),
            &Location::Host(folder.join(agent.name)),
            progress,
        )?;
    }
    progress.finish();
    Ok((!agents.is_empty()).then_some(folder))
}
