//! A guest and its helper, as a few facts about the fake backend's machines and disks.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::world::{Disk, Fake, Machine, World, disks_of};
use crate::backend::Launch;
use crate::engine::guest::{Guest, MakeOrders, Orders, Site, Waking};
use crate::error::{Error, Result};
use crate::guest::Shell;
use crate::guest::agents::Briefing;
use crate::guest::agents::settings::Merged;
use crate::guest::home::Report;
use crate::guest::secrets::Parcel;
use crate::guest::user::User;
use crate::guest::wake::{HostSettings, PackState};
use crate::helper::Forward;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::project::Marketplace;
use crate::protocol::service::{Spec, Started, State, Status};
use crate::protocol::task::Task;
use crate::workspace::{FastForward, Head, Unsaved, Watch};

const READY: Status = Status { state: State::Ready, restarts: 0, exit_code: None };

pub struct FakeGuest<'a> {
    pub fake: &'a Fake,
    pub site: Site<'a>,
}

/// What a call into a guest can change.
struct Inside<'a> {
    machine: &'a mut Machine,
    system: &'a mut Disk,
    data: &'a mut Disk,
}

impl FakeGuest<'_> {
    fn inside<'w>(&self, world: &'w mut World) -> Result<Inside<'w>> {
        let machine = world.machines.get_mut(&self.fake.key(&self.site.instance)).filter(|it| !it.is_paused);
        let machine = machine.ok_or_else(|| Error::failed("the guest does not run"))?;
        let mut disks = BTreeMap::from_iter(world.disks.iter_mut().map(|(id, disk)| (id.as_str(), disk)));
        let [system, data] = disks_of(&machine.instance).map(|id| disks.remove(id));
        let (system, data) = system.zip(data).ok_or_else(|| Error::failed("the guest has lost a disk"))?;
        Ok(Inside { machine, system, data })
    }

    fn as_root<T>(&self, name: &'static str, work: impl FnOnce(Inside) -> T) -> Result<T> {
        self.fake.call(name, |world| self.inside(world).map(work))
    }

    fn through_helper<T>(&self, name: &'static str, work: impl FnOnce(Inside) -> T) -> Result<T> {
        self.fake.call(name, |world| self.policy(world).map(drop).and_then(|()| self.inside(world)).map(work))
    }

    fn policy<'w>(&self, world: &'w mut World) -> Result<&'w mut Policy> {
        world.helpers.get_mut(&self.site.instance.id).ok_or_else(|| Error::failed("the helper is not running"))
    }

    fn add_code(&self) -> Result<()> {
        self.through_helper("add_code", |inside| _ = inside.data.code_dirs.insert(self.site.code_dir.clone()))
    }

    fn run_dir(&self) -> PathBuf {
        self.site.store.runs_dir().join(&self.site.instance.id)
    }
}

impl Guest for FakeGuest<'_> {
    fn inherit_access(&self, source_dir: &Path) -> Result<()> {
        self.fake.world().demand(source_dir.is_dir(), "a fork inherits from a folder that is gone");
        Ok(())
    }

    fn leave_access(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn start(&self, launch: Launch, orders: MakeOrders, _: &dyn Progress) -> Result<Orders> {
        let Site { backend, instance, .. } = &self.site;
        let unpause = || if launch.origin.boots() { Ok(()) } else { backend.unpause(instance) };
        let reached = backend.start(instance, launch).and_then(|()| unpause()).and_then(|()| self.reach(orders));
        reached.or_else(|error| backend.power_off(instance).and(Err(error)))
    }

    fn reach(&self, orders: MakeOrders) -> Result<Orders> {
        let orders = orders()?;
        let is_blank = orders.waking == Waking::Blank;
        let (loses_work, is_formatted) = self.as_root("wake", |Inside { machine, data, .. }| {
            if orders.ends_programs {
                (machine.start, machine.services) = Default::default();
            }
            data.is_formatted |= is_blank;
            (is_blank && !std::mem::take(&mut data.work).is_empty(), data.is_formatted)
        })?;
        self.fake.world().demand(!loses_work && is_formatted, "a data disk is formatted with work on it, or never");
        self.fake
            .call("connect", |world| Ok(world.helpers.insert(self.site.instance.id.clone(), orders.policy.clone())))?;
        Ok(orders)
    }

    fn is_connected(&self) -> bool {
        self.policy(&mut self.fake.world()).is_ok()
    }

    fn end_helper(&self) -> Result<()> {
        self.disconnect()
    }

    fn disconnect(&self) -> Result<()> {
        if !self.is_connected() {
            return Ok(());
        }
        self.fake.call("disconnect", |world| Ok(world.helpers.remove(&self.site.instance.id))).map(drop)
    }

    fn end_run(&self) -> Result<()> {
        self.disconnect().and_then(|()| crate::store::remove(&self.note_file()))
    }

    fn keep_environment(&self) -> Result<bool> {
        Ok(true)
    }

    fn note_file(&self) -> PathBuf {
        self.run_dir().join("given.json")
    }

    fn set_policy(&self, policy: Policy) -> Result<()> {
        self.fake.call("set_policy", |world| self.policy(world).map(|own| *own = policy))
    }

    fn set_forwards(&self, forwards: Vec<Forward>, _: BTreeSet<u16>) -> Result<Vec<Forward>> {
        self.through_helper("set_forwards", |_| forwards)
    }

    fn set_bindings(&self, _: Authority, _: Vec<Binding>) -> Result<()> {
        self.through_helper("set_bindings", |_| ())
    }

    fn held_secrets(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    fn set_agent(&self, _: Option<PathBuf>) -> Result<()> {
        self.through_helper("set_agent", |_| ())
    }

    fn network_log(&self) -> Log {
        Log::at(self.run_dir().join("network.log"))
    }

    fn set_host_settings(&self, _: &HostSettings) -> Result<()> {
        self.as_root("set_host_settings", |_| ())
    }

    fn while_frozen(&self, work: &dyn Fn() -> Result<()>) -> Result<()> {
        let frozen = || self.as_root("freeze", |inside| inside.machine.is_frozen = true).and_then(|()| work());
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(frozen));
        // It thaws by itself when the asker's stream ends, even by a crash.
        self.fake.world().machines.values_mut().for_each(|machine| machine.is_frozen = false);
        outcome.unwrap_or_else(|crash| std::panic::resume_unwind(crash))
    }

    fn trust(&self, _: &str) -> Result<()> {
        self.as_root("trust", |_| ())
    }

    fn hold(&self) -> Result<()> {
        self.as_root("hold", |_| ())
    }

    fn release(&self) -> Result<()> {
        self.as_root("release", |_| ())
    }

    fn flush(&self) -> Result<()> {
        self.as_root("flush", |_| ())
    }

    fn park(&self, _: &PackState, _: Vec<String>) -> Result<()> {
        self.as_root("park", |inside| (inside.machine.start, inside.machine.services) = Default::default())
    }

    fn shut_down(&self) -> Result<()> {
        self.site.backend.shut_down(&self.site.instance)
    }

    fn report(&self) -> Result<Report> {
        self.through_helper("report", |Inside { machine, system, data }| Report {
            start_is_running: machine.start.is_some(),
            services: machine.services.keys().map(|name| (name.clone(), READY)).collect(),
            head_line: if data.code_dirs.contains(&self.site.code_dir) { "none" } else { "missing" }.to_owned(),
            vars: system.vars.clone(),
            ..Report::default()
        })
    }

    fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        self.through_helper("set_vars", |inside| inside.system.vars.clone_from(vars))
    }

    fn brief(&self, _: &Briefing) -> Result<()> {
        self.through_helper("brief", |_| ())
    }

    fn hand_over(&self, _: &Parcel) -> Result<Vec<String>> {
        self.through_helper("hand_over", |_| Vec::new())
    }

    fn watch_setup(&self) -> Result<Option<Watch>> {
        self.through_helper("watch_setup", |_| None)
    }

    fn run_setup(&self, _: &str, _: &(dyn Fn(&str) + Sync)) -> Result<Option<i32>> {
        self.through_helper("run_setup", |_| Some(0))
    }

    fn launch_start(&self, script: &str) -> Result<()> {
        self.through_helper("launch_start", |inside| _ = inside.machine.start.get_or_insert(script.to_owned()))
    }

    fn end_start(&self) -> Result<()> {
        self.through_helper("end_start", |inside| inside.machine.start = None)
    }

    fn await_ports(&self, _: &[u16], _: bool) -> Result<Started> {
        self.through_helper("await_ports", |_| Started::Without(Vec::new()))
    }

    fn launch_services(&self, specs: Vec<Spec>) -> Result<()> {
        let launched = specs.into_iter().map(|spec| (spec.name, spec.run));
        self.through_helper("launch_services", |inside| inside.machine.services.extend(launched))
    }

    fn end_services(&self, names: Vec<String>) -> Result<()> {
        self.through_helper("end_services", |inside| inside.machine.services.retain(|name, _| !names.contains(name)))
    }

    fn await_services(&self, names: &[String]) -> Result<Option<(String, Status)>> {
        self.through_helper("await_services", |inside| {
            let absent = names.iter().find(|name| !inside.machine.services.contains_key(*name));
            absent.map(|name| (name.clone(), Status { state: State::Failed, ..READY }))
        })
    }

    fn end_of_log(&self, _: Task) -> Result<String> {
        self.through_helper("end_of_log", |_| String::new())
    }

    fn clone_repo(&self, _: &str, _: &dyn Progress) -> Result<()> {
        self.add_code()
    }

    fn copy_in(&self, _: &Path, _: &dyn Progress) -> Result<(Option<Head>, Vec<String>)> {
        self.add_code().map(|()| (None, Vec::new()))
    }

    fn admit(&self, _: &Path, _: &crate::project::Admission) -> Result<()> {
        unreachable!("no checkout here names an ignored file")
    }

    fn run_dir(&self) -> Option<PathBuf> {
        None
    }

    fn create_empty(&self, _: bool) -> Result<()> {
        self.add_code()
    }

    fn unsaved(&self, _: Option<&Path>) -> Result<Option<Unsaved>> {
        self.through_helper("unsaved", |_| None)
    }

    fn merge_marketplaces(&self, _: &Merged, _: &[Marketplace]) -> Result<Merged> {
        unreachable!("no project here has marketplaces")
    }

    fn can_fast_forward(&self, _: &Path, _: &Head) -> Result<bool> {
        unreachable!("no project here has commits")
    }

    fn fast_forward(&self, _: &Path, _: &Head) -> Result<FastForward> {
        unreachable!("no project here has commits")
    }

    fn learn(&self) -> Result<Box<dyn Any>> {
        unreachable!("no step needs it")
    }

    fn user(&self) -> Result<User> {
        unreachable!("no step needs it")
    }

    fn shell(&self) -> Result<Box<dyn Shell>> {
        unreachable!("no step needs it")
    }

    fn ssh_port(&self) -> Result<u16> {
        unreachable!("no step needs it")
    }
}
