//! The results of `setup` that are kept for other VMs of the same repository.
//!
//! Each is a build whose key is its id, its lineage and the rest of what it depends on. Its inputs lie beside it.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::trash::shortfall;
use super::{Machines, Vm, setup};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::image::{Build, Builder, CACHES_FILE, KeptSetup};
use crate::progress::Progress;
use crate::protocol::setup::Remains;
use crate::size::Bytes;
use crate::store::{self, lock};
use crate::workspace::{self, INPUTS_FILE};

/// The hidden command that runs [`Machines::finish_setup`].
pub const FINISH_COMMAND: &str = "_finish-setup";
/// Until it is finished, it holds the first VM's files.
const UNFINISHED_LIMIT: SignedDuration = SignedDuration::from_hours(1);
const USED_FILE: &str = "used";

/// What a new VM's `setup` depends on, beside its image.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SetupWish {
    /// A digest of who may have what it fetches: the repository, the grants and the network policy.
    pub lineage: String,
    /// A digest of all else but the checkout.
    pub rest: String,
    pub checkout: PathBuf,
    /// The ignored files that go along.
    pub admitted: Vec<String>,
    /// Of the checkout's repository, from before it is copied.
    pub git_mark: String,
    /// It takes nothing from the cache, and replaces what is there.
    pub is_forced: bool,
    /// It takes one that is still being finished, however quick `setup` is.
    pub is_patient: bool,
}

impl SetupWish {
    fn key_for(&self, id: &str) -> String {
        format!("{id}{}{}", self.lineage, self.rest)
    }
}

/// An entry that fits a wish, if its inputs do.
#[derive(Deserialize, Serialize)]
pub struct Candidate {
    id: String,
    /// The build that it rests on.
    parent: String,
    inputs: String,
    /// It is finished, or soon enough.
    is_worth_taking: bool,
}

/// A `setup` that has just run, with all that its checkout has to say of it.
#[derive(Deserialize, Serialize)]
pub struct Keeping {
    wish: SetupWish,
    remains: Remains,
    took: Duration,
    /// The entry that has the same inputs.
    twin: Option<String>,
    shares_caches: bool,
    inputs: String,
    log: String,
}

impl Keeping {
    pub(super) fn of(vm: &Vm, wish: &SetupWish, remains: Remains, took: Duration) -> Result<Self> {
        let (notes, record) = (vm.workspace_notes(), &vm.record);
        let is_as_sent = workspace::changed_inputs((&notes, &record.code.dir), Some(&wish.checkout), true)?.is_empty();
        let inputs = notes.join(INPUTS_FILE);
        Ok(Self {
            twin: vm
                .machines
                .matching(&record.system.image.key, wish)?
                .filter(|it| it.parent == record.system.build)
                .map(|twin| twin.id),
            shares_caches: is_as_sent && !workspace::may_have_packed_own_work(&inputs, &wish.checkout)?,
            inputs: fs_err::read_to_string(inputs)?,
            log: String::from_utf8_lossy(&fs_err::read(vm.setup_log())?).into_owned(),
            wish: wish.clone(),
            remains,
            took,
        })
    }
}

impl Machines {
    /// The id of one that a new VM from the image with this key can start from.
    pub fn cached_setup(&self, image: &str, wish: &SetupWish) -> Result<Option<String>> {
        let found = if wish.is_forced { None } else { self.matching(image, wish)? };
        Ok(found.filter(|entry| wish.is_patient || entry.is_worth_taking).map(|entry| entry.id))
    }

    fn matching(&self, image: &str, wish: &SetupWish) -> Result<Option<Candidate>> {
        let mut entries = self.engine().kept_setups(image, wish)?;
        let inputs = Vec::from_iter(entries.iter().map(|entry| &*entry.inputs));
        Ok(workspace::first_with_same_inputs(&inputs, &wish.checkout, &wish.admitted)?.map(|at| entries.remove(at)))
    }

    pub(super) fn candidates(&self, image: &str, wish: &SetupWish) -> Result<Vec<Candidate>> {
        let Some(image) = self.cache().current(image)? else { return Ok(Vec::new()) };
        let candidate = |entry: Build| {
            let two_boots = 2 * self.host.backend(entry.backend).accelerator().usual_boot();
            let is_worth_the_wait = entry.setup.as_ref().is_some_and(|kept| kept.took > two_boots);
            let inputs = std::fs::read_to_string(self.cache().build_dir(&entry.id).join(INPUTS_FILE)).ok()?;
            Some(Candidate {
                is_worth_taking: self.is_finished(&entry) || is_worth_the_wait,
                id: entry.id,
                parent: image.id.clone(),
                inputs,
            })
        };
        let fits = |entry: &Build| entry.key == wish.key_for(&entry.id) && entry.parent.as_ref() == Some(&image.id);
        Ok(self.setups()?.into_iter().filter(fits).filter_map(candidate).collect())
    }

    /// The one that was last used comes first.
    pub(super) fn setups(&self) -> Result<Vec<Build>> {
        let cache = self.cache();
        let current = cache.keys()?.into_iter().filter_map(|key| cache.current(&key).ok().flatten());
        let mut entries = Vec::from_iter(current.filter(|build| build.setup.is_some()));
        let last_use = |entry: &Build| cache.build_dir(&entry.id).join(USED_FILE).metadata()?.modified();
        entries.sort_by_cached_key(|entry| Reverse(last_use(entry).ok()));
        Ok(entries)
    }

    pub(super) fn is_finished(&self, build: &Build) -> bool {
        build.complete && !lock::is_held(&self.store.locks_dir().join(finisher_lock(&build.id)))
    }

    /// Takes the first VM out of it, and saves its memory.
    pub fn finish_setup(&self, id: &str, progress: &dyn Progress) -> Result<()> {
        let (Some(finisher), Some(entry)) = (self.store.try_lock(&finisher_lock(id))?, self.cache().build(id)?) else {
            return Ok(());
        };
        let builder = self.builder(entry.backend, progress)?;
        let finished = builder.complete_setup(id).and_then(|entry| {
            entry.setup.iter().try_for_each(|kept| builder.ensure_memory(&entry, kept.size).map(drop))
        });
        if let Err(error) = finished {
            progress.warn(&format!("cannot cache the {}: {error}", entry.name));
            self.cache().forget(&entry.key)?;
        }
        drop(finisher);
        self.release(progress);
        self.trim_setups(progress)
    }

    /// Drops those whose image was replaced, and the least used beyond the cap.
    pub(super) fn trim_setups(&self, progress: &dyn Progress) -> Result<()> {
        let (cache, mut room, mut has_dropped) = (self.cache(), self.settings.setup_cache.0, false);
        for entry in self.setups()? {
            let image = entry.parent.as_ref().map(|id| cache.build(id)).transpose()?.flatten();
            let current = image.map(|image| cache.current(&image.key)).transpose()?.flatten();
            let is_abandoned = !entry.complete && Timestamp::now().duration_since(entry.created) > UNFINISHED_LIMIT;
            match room.checked_sub(self.size_of_build(&entry)?.0) {
                Some(left) if current.map(|image| image.id) == entry.parent && !is_abandoned => room = left,
                _ => has_dropped = cache.forget(&entry.key).map(|()| true)?,
            }
        }
        if has_dropped {
            self.release(progress);
        }
        Ok(())
    }
}

fn note_use(folder: &Path) -> Result<()> {
    Ok(fs_err::File::create(folder.join(USED_FILE))?.set_modified(SystemTime::now())?)
}

fn finisher_lock(id: &str) -> String {
    format!("finisher-{id}")
}

/// `None` if it turns out to be of no use on this image.
pub(super) fn take_up(builder: &Builder, id: &str, image: &Build) -> Result<Option<Build>> {
    let entry = builder.complete_setup(id).and_then(|entry| note_use(&builder.cache.build_dir(id)).map(|()| entry));
    entry.map(|entry| Some(entry).filter(|entry| entry.parent.as_ref() == Some(&image.id))).or_else(|error| {
        cancel::check()?;
        builder.progress.warn(&format!("setup has to run, as the cached one is of no use: {error}"));
        Ok(None)
    })
}

/// Gives a new VM what the package managers have downloaded for the last of its lineage.
pub(super) fn warm(vm: &Vm, wish: &SetupWish, progress: &dyn Progress) -> Result<()> {
    let has_caches = |entry: &Build| entry.complete && entry.setup.as_ref().is_some_and(|kept| kept.shares_caches);
    let is_kin = |entry: &Build| has_caches(entry) && entry.key.starts_with(&format!("{}{}", entry.id, wish.lineage));
    let Some(entry) = vm.machines.setups()?.into_iter().find(is_kin).filter(|_| !wish.is_forced) else { return Ok(()) };
    progress.step("Bringing in the package caches");
    let loaded = vm.user()?.connection.load_package_caches(&vm.machines.cache().build_dir(&entry.id).join(CACHES_FILE));
    loaded.or_else(|error| {
        cancel::check().map(|()| progress.warn(&format!("cannot bring in all package caches: {error}")))
    })
}

/// Fails with the reason why it cannot be kept.
pub(super) fn keep(vm: &Vm, keeping: &Keeping, progress: &dyn Progress) -> Result<()> {
    let (machines, Keeping { wish, twin, .. }) = (vm.machines, keeping);
    check_is_clean(vm, &keeping.remains)?;
    let id = match twin {
        Some(twin) if !wish.is_forced => twin.clone(),
        twin => {
            twin.iter().try_for_each(|twin| machines.cache().forget(&wish.key_for(twin)))?;
            progress.step("Keeping setup for the next VM");
            let copied = copy(vm, keeping);
            cancel::shielded(|| machines.release(progress));
            copied?
        }
    };
    // A pod has room for one VM. Its client hands this on.
    let finish = || machines.host.start_in_background(&machines.store, &[FINISH_COMMAND, &id]);
    if super::stock::own_address().is_some() { Ok(()) } else { finish() }
}

fn check_is_clean(vm: &Vm, remains: &Remains) -> Result<()> {
    let (record, size) = (&vm.record, vm.size_of(vm.record.as_snapshot().disks()));
    let (cap, pool) = (vm.machines.settings.setup_cache, vm.backend().disk_path(&record.data_disk));
    let obstacles = [
        (record.secrets.in_memory.is_some() || record.secrets.ssh_agent, "it could use a secret".to_owned()),
        (!remains.programs.is_empty(), format!("it has left {} running", workspace::some_of(&remains.programs))),
        (remains.has_changed_personal_files, "it has changed the settings of a coding agent".to_owned()),
        (remains.has_read_the_briefing, "it has run bothy-info, which tells of this VM alone".to_owned()),
        (size > cap, format!("it takes more than `setup_cache`, which is {cap}")),
        (shortfall(&pool, Bytes(2 * size.0)) > 0, "the host's disk is nearly full".to_owned()),
    ];
    obstacles
        .into_iter()
        .find(|(holds, _)| *holds)
        .map_or_else(|| check_is_unentered(vm), |it| Err(Error::failed(it.1)))
}

fn check_is_unentered(vm: &Vm) -> Result<()> {
    if vm.guest()?.report()?.was_entered { Err(Error::failed("the VM was used meanwhile")) } else { Ok(()) }
}

/// Whole files, and no layers under the VM's own: those would keep its checkout after it has gone. Returns the id.
fn copy(vm: &Vm, keeping: &Keeping) -> Result<String> {
    let &Keeping { ref wish, ref remains, took, shares_caches, .. } = keeping;
    let (cache, backend, record, id) = (vm.machines.cache(), vm.backend(), &vm.record, store::new_id());
    let image = cache.build(&record.system.build)?.ok_or_else(|| Error::failed("its image is gone"))?;
    let (_claim, folder, system) = (cache.claim(&id)?, cache.build_dir(&id), record.system.clone());
    let units = [remains.units.clone(), system.pack_state.services_for(system.locked)].concat();
    let (data_disk, placeholders_of, pack_state) = (store::new_id(), record.placeholders_of(), system.pack_state);
    let (size, locked) = (record.size, system.locked);
    let kept = KeptSetup { data_disk, size, locked, pack_state, placeholders_of, shares_caches, took };
    let entry = Build {
        key: wish.key_for(&id),
        name: format!("setup of {}", record.code.dir.trim_start_matches("code/")),
        backend: record.backend,
        parent: Some(image.id),
        disk: store::new_id(),
        kernel_build: system.kernel_build,
        created: Timestamp::now(),
        hosts: Default::default(),
        host_settings: system.host_settings,
        complete: false,
        pins: Default::default(),
        setup: Some(kept.clone()),
        bundle: None,
        id,
    };
    cache.refer_to(entry.parent.as_deref(), || cache.write(&entry))?;
    backend.clone_system(&cache.instance(&entry), &image.disk)?;
    backend.create_data(&kept.data_disk, None, record.size.disk)?;
    let pairs = [(&system.disk, &entry.disk), (&record.data_disk, &kept.data_disk)];
    let pairs = pairs.map(|(from, to)| (backend.disk_path(from), backend.disk_path(to)));
    // APFS shares blocks only with a file that is new.
    let copy = |(from, to): &(PathBuf, PathBuf)| store::remove(to).and_then(|()| Ok(fs_err::copy(from, to).map(drop)?));
    if !vm.user()?.connection.at_rest(&units, || pairs.iter().try_for_each(copy))? {
        return Err(Error::failed("its disks took too long to copy, or a database did not start again"));
    }
    check_is_unentered(vm)?;
    pairs.iter().try_for_each(|(_, to)| fs_err::File::open(to)?.sync_all())?;
    store::record::replace(&folder.join(INPUTS_FILE), keeping.inputs.as_bytes())?;
    fs_err::write(folder.join(setup::LOG), &keeping.log)?;
    vm.guest()?.leave_access(&folder)?;
    note_use(&folder)?;
    cache.publish(&entry).map(|()| entry.id)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::progress::Silent;
    use crate::settings::Settings;
    use crate::store::Store;

    #[test]
    fn an_entry_goes_when_its_image_is_refreshed() {
        let home = tempfile::tempdir().unwrap();
        let machines = Machines::new(Store::under(home.path()), Settings::load(home.path()).unwrap());
        let publish = |id: &str, key: &str, parent: Option<&str>| {
            let setup = parent.map(|_| {
                json!({
                    "data_disk": "data", "size": {"cpus": 1, "memory": 1 << 30, "disk": 1 << 30}, "locked": false,
                    "pack_state": crate::guest::wake::PackState::default(), "placeholders_of": uuid::Uuid::nil(),
                    "shares_caches": true, "took": Duration::ZERO,
                })
            });
            let build = json!({
                "id": id, "key": key, "name": id, "backend": "qemu", "parent": parent, "disk": id,
                "created": Timestamp::now(), "hosts": {}, "complete": true, "setup": setup,
            });
            machines.cache().publish(&serde_json::from_value(build).unwrap()).unwrap();
            machines.trim_setups(&Silent).unwrap();
            machines.cache().build_ids().unwrap()
        };
        publish("old", "image", None);
        assert_eq!(publish("entry", "inputs", Some("old")), ["entry", "old"]);
        assert_eq!(publish("new", "image", None), ["new"]);
    }
}
