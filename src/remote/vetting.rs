//! The answers of a named host that could steer this machine, and what is believed of each. Some calls need none.

use super::cluster;
use super::engine::{Far, Remote};
use crate::engine::calls::types::*;
use crate::engine::mirror;
use crate::error::Result;
use crate::helper::Helper;
use crate::progress::Progress;
use crate::project::check_name;

/// Any other call is the caller's, whose answer is only shown, or sent back.
pub struct Vetted<'a>(pub &'a Remote);

impl std::ops::Deref for Vetted<'_> {
    type Target = dyn Far;

    fn deref(&self) -> &Self::Target {
        &*self.0.far
    }
}

impl Vetted<'_> {
    fn admit(&self, (name, record): (String, Record)) -> Result<(String, Record)> {
        mirror::admit(&self.0.store, &name, record).map(|record| (name, record))
    }

    pub fn list(&self) -> Result<Vec<Row>> {
        let with_its_folder = |row: Row| {
            let folder = mirror::read(&self.0.store, &row.name).ok().flatten().and_then(|record| record.folder);
            Row { folder_state: folder.as_ref().map(|it| it.presence()), folder: folder.map(|it| it.path), ..row }
        };
        Ok(self.0.far.list()?.into_iter().map(with_its_folder).collect())
    }

    pub fn records(&self) -> Result<Records> {
        // From before the question, so that none which is being made counts as gone.
        let (known, mut records) = (mirror::all(&self.0.store)?, self.0.far.records()?);
        for (name, record) in &mut records {
            check_name(name)?;
            *record = record.clone().and_then(|told| mirror::admit(&self.0.store, name, told));
        }
        for (name, gone) in known.iter().filter(|(name, _)| !records.iter().any(|(there, _)| there == name)) {
            // A pod may queue for hours.
            let is_recent = Timestamp::now().duration_since(gone.created).as_mins() < 10;
            let may_yet_come = gone.id.is_nil() && (is_recent || cluster::id_for(&self.0.store, name)?.is_some());
            (!may_yet_come).then(|| mirror::retire(&self.0.store, gone.id, name)).transpose()?;
        }
        Ok(records)
    }

    pub fn find(&self, key: &Key) -> Result<Option<(String, Record)>> {
        let is_it = |(name, record): &(String, Record)| match key {
            Key::Id(id) => record.id == *id,
            Key::Name(wanted) => name == wanted,
            Key::Folder(folder) => record.folder.as_ref().is_some_and(|known| known.same_identity(folder)),
        };
        Ok(self.0.far.find(key)?.map(|found| self.admit(found)).transpose()?.filter(is_it))
    }

    pub fn run_dir(&self, vm: &str) -> Result<Option<PathBuf>> {
        let helper = mirror::read(&self.0.store, vm)?.map(|record| Helper::of(&self.0.store, &record.short_id()));
        Ok(helper.transpose()?.filter(Helper::is_ready).map(|helper| helper.run_dir))
    }

    pub fn lock(&self, claim: &Claim, progress: &dyn Progress) -> Result<Option<Token>> {
        let mut token = self.0.far.lock(claim, progress)?;
        if let (Some(token), Some(name)) = (&mut token, claim.name()) {
            name.clone_into(&mut token.name);
        }
        Ok(token)
    }

    pub fn unlock(&self, token: &Token) -> Result<()> {
        self.release(token)
    }

    /// A command need not wait to hear of a VM whose link is open.
    pub fn pulse(&self, vm: &str, is_used: &bool) -> Result<Pulse> {
        if !is_used || self.run_dir(vm)?.is_none() {
            return self.0.far.pulse(vm, is_used);
        }
        self.note_use(vm)?;
        Ok(Pulse { is_running: true, is_connected: true, is_due: false, idle: Some(Duration::ZERO) })
    }

    pub fn delete(&self, garbage: &Garbage, progress: &dyn Progress) -> Result<()> {
        match garbage {
            Garbage::Overdue => self.tidy(progress),
            _ => self.0.far.delete(garbage, progress),
        }
    }

    pub fn take(&self, token: &Token, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Taken> {
        let taken = self.0.far.take(token, step, supplies, progress)?;
        Ok(Taken { vm: taken.vm.map(|vm| self.admit(vm)).transpose()?, ..taken })
    }

    /// The host looks for its own programs, and none is installed here at its word.
    pub fn outlook(&self, wish: &Wish, progress: &dyn Progress) -> Result<Outlook> {
        let Outlook { image, layers_to_build, .. } =
            self.furnish().and_then(|()| self.0.far.outlook(wish, progress))?;
        let (programs_to_run, programs_to_build, mount, mounted_in) = Default::default();
        Ok(Outlook { image, layers_to_build, programs_to_run, programs_to_build, mount, mounted_in })
    }

    pub fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Built> {
        self.furnish().and_then(|()| self.0.far.build_image(contents, size, stale_before, progress))
    }

    /// They go into the checkout's lockfile.
    pub fn pin_tools(
        &self,
        image: &str,
        names: &BTreeSet<String>,
        afresh: &bool,
        progress: &dyn Progress,
    ) -> Result<Pins> {
        let mut pins = self.0.far.pin_tools(image, names, afresh, progress)?;
        pins.retain(|name, _| names.contains(name));
        pins.iter().try_for_each(|(name, pin)| pin.check(name)).map(|()| pins)
    }

    pub fn item(&self, wanted: &str) -> Result<Item> {
        let mut item = self.0.far.item(wanted)?;
        item.record = mirror::admit_removed(&self.0.store, item.record)?;
        Ok(item)
    }

    /// An id names a lock here.
    pub fn pools(&self) -> Result<Vec<PoolRow>> {
        Ok(self.0.far.pools()?.into_iter().filter(|row| hex::decode(&row.pool.id).is_ok()).collect())
    }
}
