//! Saves a guest's work into the checkout's repository before the VM goes.

use std::path::Path;

use super::Workspace;
use super::guest_copy::GuestCopy;
use super::layout::{shown, some_of};
use super::saved::{keep, with_id};
use super::unsaved::{Holding, short_name};
use crate::error::{Context, Error, Result};
use crate::host::git::Repository;
use crate::progress::Progress;

impl Workspace<'_> {
    /// Fetches all that [`Self::unsaved`] finds. Returns where it is, such as `bothy/shop.saved/main`.
    pub fn rescue(&self, checkout: Option<&Path>, vm: &str, progress: &dyn Progress) -> Result<Vec<String>> {
        let rescued = self.visit(Path::new(""), |guest| {
            let holdings = self.holdings(guest, checkout)?;
            let too_large: Vec<_> = holdings.iter().flat_map(Holding::too_large).collect();
            if !too_large.is_empty() {
                return Err(Error::in_the_way(format!("too large to fetch: {}", some_of(&too_large))));
            }
            let mut refs = Vec::new();
            for holding in holdings {
                let home =
                    holding.home.as_ref().ok_or_else(|| Error::usage("there is no git repository to take it"))?;
                let made = self.rescue_holding(guest, &holding, home, vm, progress);
                refs.extend(made.context(format!("~/{}", shown("", &holding.folder)))?);
            }
            Ok(refs)
        });
        rescued.context("cannot fetch the VM's work")
    }

    /// `guest` is the home folder.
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
        if !commits.is_empty() {
            let ids = commits.iter().map(|(_, commit)| commit.as_str());
            self.fetch_into(home, &holding.folder.to_string_lossy(), ids, progress)?;
        }
        guest.within(&holding.folder).fetch_lfs_objects(home)?;
        if !holding.uncommitted.is_empty() {
            let (commit, store) = guest.within(&holding.folder).snapshot(&holding.dirty)?;
            self.fetch_into(home, &store.to_string_lossy(), [commit.as_str()], progress)?;
            guest.within(&store).fetch_lfs_objects(home)?;
            commits.push((with_id("uncommitted", &commit), commit));
        }

        let group = if holding.counterpart.is_some() { String::new() } else { self.ref_group(&holding.folder) };
        let made = commits.iter().map(|(name, commit)| keep(home, vm, &format!("{group}{name}"), commit));
        let store = (!holding.lfs_objects.is_empty()).then(|| Ok("the git-lfs store".to_owned()));
        let folder = home.top.parent().filter(|_| home.top.ends_with(".git")).unwrap_or(&home.top);
        let place = if home.has_checkout() { holding.counterpart.clone() } else { Some(shown("", folder)) };
        let places = made.chain(store).map(|name| match place.as_deref() {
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
