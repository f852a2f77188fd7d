//! One project and a state folder on the fakes: the commands that a user can type, and what must hold after them.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::backend::FakeBackend;
use super::wire::{NoHost, Wire};
use super::world::{Crash, Fake, Fault, World, disks_of};
use crate::client::{self, Access, Caller, Flags, Overrides, Proposal, Removal, Request, Target};
use crate::engine::host::Host;
use crate::engine::{Fate, Machines, Vm};
use crate::error::{Error, Result};
use crate::host::cancel::Token;
use crate::progress::Silent;
use crate::project::Checkout;
use crate::settings::Settings;
use crate::store::Store;

const FORK: &str = "twin";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Up,
    Rebuild,
    Down,
    Suspend,
    Restart,
    Save,
    SaveLive,
    Restore,
    RemoveSnapshot,
    Fork,
    Open,
    Unlock,
    Remove,
    RemoveUnseen,
    /// Gives it no time at all, and ends those that are due.
    Expire,
    /// Of the newest item in the trash.
    Undo,
    /// Makes a fork of that item.
    UndoBeside,
    SetPool(u32),
    /// Does what bothy would do in the background.
    Refill,
}

/// The user's work, by who holds it: a VM, a snapshot or an item in the trash.
pub type Holders = BTreeMap<String, Vec<u32>>;

pub struct Bench {
    home: tempfile::TempDir,
    pub fake: Fake,
    pub machines: Machines,
    /// For all commands but those that look into a guest for unsaved work.
    hostless: Machines,
    project: Value,
    pieces_of_work: u32,
}

/// All that a command can change.
pub struct Moment(World, Vec<(PathBuf, Option<Vec<u8>>)>);

struct Agrees;

impl Removal for Agrees {
    type Halt = Error;

    fn ask(&self, _: &Vm, _: &Fate) -> Result<bool> {
        Ok(false)
    }
}

impl Bench {
    pub fn new(has_layers: bool) -> Self {
        // Records are synced, which takes no time in memory.
        let home = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let store = Store::under(&home.path().join("bothy"));
        fs_err::create_dir_all(&store.state_dir).unwrap();
        fs_err::create_dir(home.path().join("shop")).unwrap();
        let fake = Fake { store: store.clone(), has_layers, world: Default::default() };
        let on = |host: Box<dyn Host>| {
            let mut machines = Machines::new(store.clone(), Settings::load(&store.config_dir).unwrap());
            (machines.host, machines.settings.refresh_days, machines.settings.copy_agent_files) = (host, 0, false);
            machines
        };
        let [machines, hostless] = [on(Box::new(FakeBackend::new(&fake))), on(Box::new(NoHost))].map(|mut client| {
            client.stand_in = Some(Box::new(Wire(on(Box::new(FakeBackend::new(&fake))))));
            client
        });
        let mut bench = Self { home, fake, machines, hostless, project: json!({}), pieces_of_work: 0 };
        bench.edit(&json!({"name": "shop", "start": "serve", "ports": [8080], "vars": {"A": "1"}}));
        bench
    }

    /// A `null` takes its key out.
    pub fn edit(&mut self, keys: &Value) {
        let project = self.project.as_object_mut().unwrap();
        project.extend(keys.as_object().unwrap().clone());
        project.retain(|_, value| !value.is_null());
        fs_err::write(self.checkout().file.unwrap(), serde_yaml::to_string(&self.project).unwrap()).unwrap();
    }

    pub fn checkout(&self) -> Checkout {
        let root = self.home.path().canonicalize().unwrap().join("shop");
        Checkout { file: Some(root.join(".project.yaml")), root }
    }

    fn vm(&self) -> Result<Vm<'_>> {
        client::of_checkout(&self.hostless, &self.checkout())
    }

    /// The user saves something new in each VM that can be entered.
    pub fn work(&mut self) {
        let world = &mut *self.fake.world();
        for machine in world.machines.values().filter(|it| !it.is_paused && !it.is_frozen) {
            let is_theirs = |record: &crate::engine::Record| {
                record.id.simple().to_string().starts_with(&machine.instance.id)
                    && record.lifecycle.is_settled()
                    && record.spare.is_none()
            };
            if world.helpers.contains_key(&machine.instance.id) && self.fake.records().iter().any(is_theirs) {
                self.pieces_of_work += 1;
                world.disks.get_mut(disks_of(&machine.instance)[1]).unwrap().work.push(self.pieces_of_work);
            }
        }
    }

    fn propose(&self, target: Target, flags: Flags, access: Access) -> Result<Proposal<'_>> {
        client::propose(&self.hostless, Request { target, flags }, access, &Silent)
    }

    fn type_in(&self, command: Command) -> Result<()> {
        let up = |flags| self.propose(Target::Checkout(self.checkout()), flags, Access::Change)?.apply(&Silent);
        let newest = |vm: &Vm| vm.record.snapshots.iter().rev().find_map(|it| it.tag.clone()).unwrap_or_default();
        match command {
            Command::Up => up(Flags::default()).map(drop),
            Command::Rebuild => up(Flags { force_rebuild: true, ..Flags::default() }).map(drop),
            Command::Down | Command::Suspend => {
                client::down(self.vm()?, command == Command::Suspend, &Silent).map(drop)
            }
            Command::Restart => client::restart(self.vm()?, &Silent),
            Command::Save => client::save_snapshot(self.vm()?, (None, false), &Silent, |_, _| Ok(())).map(drop),
            Command::Restore => {
                client::restore(self.vm()?, &newest(&self.vm()?), Caller::User, &Silent, |_, _| Ok(())).map(drop)
            }
            Command::RemoveSnapshot => {
                client::remove_snapshot(self.vm()?, &newest(&self.vm()?), &Silent, |_| Ok(())).map(drop)
            }
            Command::SaveLive => client::save_snapshot(self.vm()?, (None, true), &Silent, |_, _| Ok(())).map(drop),
            Command::Fork => {
                client::fork(self.vm()?, &[FORK.to_owned()], Default::default(), &Silent, |_, _| Ok(())).map(drop)
            }
            Command::Open => client::open_network(&mut self.vm()?.locked(&Silent)?, &Silent),
            Command::Unlock => client::unlock(&mut self.vm()?.locked(&Silent)?, &Silent),
            Command::Remove => {
                client::remove(self.machines.named(&self.vm()?.name)?, false, Caller::User, &Silent, &Agrees).map(drop)
            }
            Command::RemoveUnseen => {
                client::remove_unseen(&self.hostless, &self.vm()?.name, false, &Silent, |_| Ok(())).map(drop)
            }
            Command::Expire => {
                up(Flags { ttl: Some(crate::plan::Ttl::After(Default::default())), ..Flags::default() })?;
                client::expire_overdue(&self.hostless, &Silent);
                Ok(())
            }
            Command::SetPool(size) => client::set_pool(&self.hostless, &self.checkout(), size, &Silent).map(drop),
            Command::Refill => {
                let pools = self.hostless.engine().pools()?;
                pools.iter().try_for_each(|row| client::refill(&self.hostless, &row.pool.id, &Silent))
            }
            Command::Undo | Command::UndoBeside => {
                let row = self.hostless.engine().trash(&Silent)?.1?.pop();
                let item = self.hostless.engine().item(&row.map(|row| row.id).unwrap_or_default())?;
                client::restore_item(
                    &self.hostless,
                    &item,
                    (command == Command::UndoBeside).then_some(FORK),
                    &Silent,
                    |_, _| Ok(()),
                )
                .map(drop)
            }
        }
    }

    /// Returns how it ended, and the points that it passed.
    pub fn run(&self, command: Command, fault: Option<Fault>) -> (Result<()>, Vec<&'static str>) {
        let mut world = self.fake.world();
        let ctrl_c = Token::default();
        (world.fault, world.points, world.ctrl_c) = (fault, Vec::new(), ctrl_c.clone());
        drop(world);
        // A crash leaves its thread as shielded from Ctrl-C as it was then.
        let outcome = std::thread::scope(|scope| scope.spawn(|| ctrl_c.govern(|| self.type_in(command))).join())
            .unwrap_or_else(
                |panic| {
                    if panic.is::<Crash>() { Err(Error::failed("crashed")) } else { resume_unwind(panic) }
                },
            );
        self.fake.check_confinement();
        let mut world = self.fake.world();
        world.fault = None;
        assert_eq!(world.violations, [""; 0]);
        (outcome, world.points.clone())
    }

    /// `up` brings each VM to what its project says, and leaves nothing for another.
    pub fn assert_converges(&self) {
        self.run(Command::Up, None).0.unwrap();
        self.run(Command::Refill, None).0.unwrap();
        for row in self.hostless.engine().pools().unwrap() {
            assert_eq!(row.waiting + row.leased, row.pool.size as usize);
        }
        let mut targets = vec![Target::Checkout(self.checkout())];
        for other in self.machines.readable_vms().unwrap().iter().filter(|vm| vm.record.folder.is_none()) {
            let target = Target::Named(other.name.clone(), Overrides::default());
            self.propose(target.clone(), Flags::default(), Access::Change).unwrap().apply(&Silent).unwrap();
            targets.push(target);
        }
        for target in targets {
            let Proposal { plan, desired, .. } = self.propose(target, Flags::default(), Access::Look).unwrap();
            assert!(plan.steps.is_empty() && plan.changes.is_empty(), "{plan:#?}");
            let vm = self.machines.named(&plan.vm).unwrap();
            let row = self.hostless.engine().list().unwrap().into_iter().find(|row| row.name == vm.name);
            assert_eq!(row.unwrap().state, Some(crate::plan::State::Running));
            let machine = self.fake.world().machines[&self.fake.key(&vm.instance())].clone();
            assert_eq!(disks_of(&machine.instance), disks_of(&vm.instance()));
            assert_eq!((machine.start, machine.instance.size), (desired.project.start.clone(), desired.project.size()));
            let services = desired.project.services.into_iter().map(|(name, service)| (name, service.run));
            assert_eq!(machine.services, services.collect());
            assert_eq!(machine.is_confined, vm.record.allow.is_some());
            assert!(!machine.is_frozen && !machine.is_paused);
        }
        assert_eq!(self.fake.world().violations, [""; 0]);
    }

    /// Panics if a disk that holds any is gone.
    pub fn holders(&self) -> Holders {
        let mut disks = Vec::new();
        for vm in self.machines.readable_vms().unwrap().into_iter().filter(|vm| vm.record.lifecycle.is_settled()) {
            let own = if vm.name == FORK {
                FORK
            } else if vm.record.folder.is_some() {
                "project"
            } else {
                &vm.name
            };
            disks.push((own.to_owned(), vm.record.data_disk.clone()));
            disks.extend(
                vm.record
                    .snapshots
                    .iter()
                    .map(|it| (format!("{own}@{}", it.tag.clone().unwrap_or_default()), it.data_disk.clone())),
            );
        }
        for id in crate::store::names_in(&self.machines.store.trash_dir()).unwrap() {
            let Ok(item) = self.hostless.engine().item(&id) else { continue };
            let parts = item.record.snapshots.iter().chain(item.snapshot()).map(|it| it.data_disk.clone());
            let whole = item.snapshot().is_none().then(|| item.record.data_disk.clone());
            disks.extend(parts.chain(whole).map(|disk| (format!("trash {disk}"), disk)));
        }
        let world = self.fake.world();
        let holders = disks.into_iter().map(|(holder, disk)| (holder, world.disks[&disk].work.clone()));
        holders.filter(|(_, work)| !work.is_empty()).collect()
    }

    /// The sweep that ends any removal needs no help from `gc`.
    pub fn assert_any_removal_clears_up(&self) {
        self.machines.engine().delete(&crate::engine::Garbage::Items(Vec::new()), &Silent).unwrap();
        let leftovers = self.machines.engine().leftovers().unwrap();
        assert!(leftovers.is_empty(), "{leftovers:?}");
    }

    /// After `gc` there are exactly the disks that the files name, with those below them, and no stray machine.
    pub fn assert_sweep_is_exact(&self) {
        let leftovers = self.machines.engine().leftovers().unwrap().into_iter().map(|it| it.path).collect();
        self.machines.engine().delete(&crate::engine::Garbage::Leftovers(leftovers), &Silent).unwrap();
        let mut named = BTreeSet::new();
        for (path, bytes) in files_in(&self.machines.store.state_dir) {
            // A trashed snapshot has its VM's record beside it, but holds only its own disks.
            let is_beside_a_part = path.ends_with("vm.json")
                && fs_err::read(path.with_file_name("item.json"))
                    .is_ok_and(|label| !serde_json::from_slice::<Value>(&label).unwrap()["snapshot"].is_null());
            let json = bytes.filter(|_| !is_beside_a_part).and_then(|bytes| serde_json::from_slice(&bytes).ok());
            json.iter().for_each(|json| add_disks(json, &mut named));
        }
        let world = self.fake.world();
        let chain = |top: String| std::iter::successors(Some(top), |disk| world.disks.get(disk)?.backing.clone());
        assert_eq!(BTreeSet::from_iter(named.into_iter().flat_map(chain)), world.disks.keys().cloned().collect());
        assert_eq!((world.machines.len(), &world.violations), (self.fake.records().len(), &Vec::new()));
    }

    pub fn moment(&self) -> Moment {
        Moment(self.fake.world().clone(), files_in(&self.machines.store.state_dir))
    }

    pub fn go_back_to(&self, Moment(world, files): &Moment) {
        *self.fake.world() = world.clone();
        fs_err::remove_dir_all(&self.machines.store.state_dir).unwrap();
        for (path, bytes) in files {
            bytes.as_ref().map_or_else(|| fs_err::create_dir(path), |bytes| fs_err::write(path, bytes)).unwrap();
        }
    }
}

/// A folder has no bytes.
fn files_in(folder: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.clone(), std::fs::read(path).ok())).collect()
}

fn add_disks(json: &Value, disks: &mut BTreeSet<String>) {
    json.as_array().into_iter().flatten().for_each(|item| add_disks(item, disks));
    for (key, value) in json.as_object().into_iter().flatten() {
        disks.extend(value.as_str().filter(|_| key.ends_with("disk")).map(str::to_owned));
        add_disks(value, disks);
    }
}
