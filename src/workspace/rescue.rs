//! Saves a guest's work into the checkout's repository before the VM goes.

use std::path::Path;

use super::Workspace;
use super::guest_copy::GuestCopy;
use super::layout::{STAND_IN, shown};
use super::remote::no_repository;
use super::saved::{keep, with_id};
use super::unsaved::{Holding, short_name};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::progress::Progress;

impl Workspace<'_> {
    /// Fetches all that [`Self::unsaved`] finds. Returns where it is, such as `bothy/shop.saved/main`.
    pub fn rescue(&self, checkout: &Path, vm: &str, progress: &dyn Progress) -> Result<Vec<String>> {
        let rescued = self.visit(Path::new(""), |guest| {
            let mut refs = Vec::new();
            for holding in self.holdings(guest, Some(checkout))? {
                let home = holding.home.as_ref().ok_or_else(|| no_repository(checkout))?;
                let made = self.rescue_holding(&mut guest.within(&holding.folder), &holding, home, vm, progress);
                refs.extend(made.context(format!("~/{}", shown("", &holding.folder)))?);
            }
            Ok(refs)
        });
        rescued.context("cannot fetch the VM's work")
    }

    fn rescue_holding(
        &self,
        guest: &mut GuestCopy,
        holding: &Holding,
        home: &Repository,
        vm: &str,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        let mut commits: Vec<_> =
            holding.tips.iter().map(|tip| (short_name(&tip.name).to_owned(), tip.commit.clone())).collect();
        commits.extend(holding.stashes.iter().map(|tip| (with_id("stash", &tip.commit), tip.commit.clone())));
        if !holding.uncommitted.is_empty() {
            let commit = guest.snapshot(&holding.dirty)?;
            commits.push((with_id("uncommitted", &commit), commit));
        }
        let source = if holding.is_repository { holding.folder.to_string_lossy() } else { STAND_IN.into() };
        if !commits.is_empty() {
            self.fetch_into(home, &source, commits.iter().map(|(_, commit)| commit.as_str()), progress)?;
        }
        guest.fetch_lfs_objects(home)?;

        let group = if holding.counterpart.is_some() { String::new() } else { self.ref_group(&holding.folder) };
        let made = commits.iter().map(|(name, commit)| keep(home, vm, &format!("{group}{name}"), commit));
        let store = (!holding.lfs_objects.is_empty()).then(|| Ok("the git-lfs store".to_owned()));
        let places = made.chain(store).map(|name| match holding.counterpart.as_deref() {
            None | Some("") => name,
            Some(place) => Ok(format!("{} (in {place})", name?)),
        });
        places.collect()
    }

    /// Sets the refs of another folder apart from the project's.
    fn ref_group(&self, folder: &Path) -> String {
        let name = folder.strip_prefix(self.beside("")).unwrap_or(folder).to_string_lossy();
        format!("folders/{}/", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-"))
    }
}
