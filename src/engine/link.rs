//! The real way to a guest: its keys, root's scripts and its helper.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::guest::{Guest, MakeOrders, Orders, Site, Waking};
use crate::backend::{self, Alive, Endpoint, Launch, MANAGER};
use crate::error::Result;
use crate::guest::agents::Briefing;
use crate::guest::agents::settings::Merged;
use crate::guest::keys::KeyPair;
use crate::guest::root::Root;
use crate::guest::secrets::Parcel;
pub use crate::guest::ssh::HOST_NAME;
use crate::guest::ssh::Login;
use crate::guest::user::{Report, User};
use crate::guest::wake::{self, HostSettings, PackState, Wake};
use crate::guest::{Shell, USER};
use crate::helper::{self, Forward, Helper};
use crate::host::cancel;
use crate::host::process::run;
use crate::network::gateway::Gateway;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::project::Marketplace;
use crate::store::record;
use crate::workspace::{self, FastForward, Head, Unsaved, Workspace};

const CONNECT_TRIES: u32 = 3;
/// A guest that takes longer to stop its programs is shut down instead.
const PARK_LIMIT: Duration = Duration::from_secs(60);

pub struct Link<'a> {
    site: Site<'a>,
    helper: Helper,
}

impl<'a> Link<'a> {
    pub fn to(site: Site<'a>) -> Result<Self> {
        Ok(Self { helper: Helper::of(site.store, &site.instance.id)?, site })
    }

    fn endpoint(&self) -> Result<Endpoint> {
        self.site.backend.endpoint(&self.site.instance)
    }

    fn await_boot(&self, endpoint: &Endpoint, alive: Alive) -> Result<()> {
        self.root_at(endpoint, false)?.await_boot(alive)
    }

    /// Gives a guest that answers its identity and its data disk, and connects the helper.
    fn wake(&self, orders: MakeOrders, endpoint: Endpoint, alive: Alive) -> Result<Orders> {
        let Site { store, backend, name, dir, instance, .. } = &self.site;
        self.helper.keep_environment()?;
        let (host_key, user_key) = (KeyPair::at(&dir.join("host_key"))?, KeyPair::at(&dir.join("user_key"))?);
        if !dir.join("known_hosts").exists() {
            record::replace(&dir.join("known_hosts"), format!("{HOST_NAME} {}\n", host_key.public).as_bytes())?;
        }
        let orders = orders()?;
        let root = self.root_at(&endpoint, matches!(orders.waking, Waking::Again | Waking::Reconnected))?;
        Wake {
            hostname: name,
            machine_id: &orders.machine_id,
            host_key: &host_key,
            user_key: &user_key,
            manager_key: &KeyPair::of_manager(store)?,
            nameserver: endpoint.nameserver,
            gateway: orders.gateway.as_ref(),
            locked: orders.locked,
            mount: orders.mount.as_deref(),
            blank_data_disk: orders.waking == Waking::Blank,
            packs: &orders.packs,
            host_settings: orders.host_settings.as_ref(),
        }
        .run(&root)?;

        let config = helper::Config {
            login: self.login(USER, &user_key, &endpoint, true)?,
            policy: orders.policy.clone(),
            gateway: orders.gateway.clone(),
            root: Some(self.root_at(&endpoint, true)?),
        };
        let duties =
            helper::Duties { bindings: orders.bindings.clone(), console: Some(backend.logs(instance).console) };
        // The guest may hold the proxy's port a moment longer for a connection that has just died.
        for _ in 1..CONNECT_TRIES {
            if self.helper.start_with(&config, &duties).is_ok() {
                return Ok(orders);
            }
            cancel::check().and_then(|()| alive())?;
            std::thread::sleep(Duration::from_secs(1));
        }
        self.helper.start_with(&config, &duties).map(|()| orders)
    }

    fn root(&self) -> Result<Root> {
        self.root_at(&self.endpoint()?, true)
    }

    fn root_at(&self, endpoint: &Endpoint, pinned: bool) -> Result<Root> {
        match &endpoint.agent_socket {
            Some(socket) => Ok(Root::Agent(socket.clone())),
            None => self.login(MANAGER, &KeyPair::of_manager(self.site.store)?, endpoint, pinned).map(Root::Ssh),
        }
    }

    fn login(&self, account: &str, key: &KeyPair, endpoint: &Endpoint, pinned: bool) -> Result<Login> {
        let Site { store, dir, .. } = &self.site;
        let known_hosts = pinned.then(|| store.short_path(&dir.join("known_hosts"))).transpose()?;
        Ok(Login {
            account: account.to_owned(),
            port: endpoint.ssh_port,
            key: store.short_path(&key.path)?,
            known_hosts,
        })
    }

    fn in_workspace<T>(&self, work: impl FnOnce(&Workspace) -> Result<T>) -> Result<T> {
        work(&Workspace { shell: &*self.shell()?, dir: &self.site.code_dir, state_dir: &self.site.notes })
    }
}

impl Guest for Link<'_> {
    fn inherit_access(&self, _source_dir: &Path) -> Result<()> {
        // Every VM lets the same manager in.
        Ok(())
    }

    fn leave_access(&self, _item_dir: &Path) -> Result<()> {
        Ok(())
    }

    fn start(&self, launch: Launch, orders: MakeOrders, progress: &dyn Progress) -> Result<Orders> {
        let await_boot = |endpoint: &Endpoint, alive: Alive| self.await_boot(endpoint, alive);
        let wake = |endpoint, alive: Alive| self.wake(orders, endpoint, alive);
        backend::start_and_reach(self.site.backend, &self.site.instance, launch, progress, await_boot, wake)
    }

    fn reach(&self, orders: MakeOrders) -> Result<Orders> {
        backend::watch(self.site.backend, &self.site.instance, |alive| {
            let endpoint = self.endpoint()?;
            self.await_boot(&endpoint, alive).and_then(|()| self.wake(orders, endpoint, alive))
        })
    }

    fn is_connected(&self) -> bool {
        self.helper.is_ready()
    }

    fn end_helper(&self) -> Result<()> {
        self.helper.end_process()
    }

    fn disconnect(&self) -> Result<()> {
        self.helper.disconnect()
    }

    fn end_run(&self) -> Result<()> {
        self.helper.stop()
    }

    fn keep_environment(&self) -> Result<bool> {
        self.helper.keep_environment()
    }

    fn note_file(&self) -> PathBuf {
        self.helper.note_file()
    }

    fn set_policy(&self, policy: Policy) -> Result<()> {
        self.helper.set_policy(policy)
    }

    fn set_gateway(&self, gateway: Option<Gateway>) -> Result<()> {
        let endpoint = self.endpoint()?;
        self.root_at(&endpoint, true)?.run(&wake::gateway_script(gateway.as_ref(), endpoint.nameserver)?)?;
        self.helper.set_gateway(gateway)
    }

    fn set_forwards(&self, forwards: Vec<Forward>) -> Result<Vec<Forward>> {
        self.helper.set_forwards(forwards)
    }

    fn set_bindings(&self, authority: Authority, bindings: Vec<Binding>) -> Result<()> {
        self.helper.set_bindings(authority, bindings)
    }

    fn held_secrets(&self) -> Result<BTreeSet<String>> {
        self.helper.held_secrets()
    }

    fn set_agent(&self, socket: Option<PathBuf>) -> Result<()> {
        self.helper.set_agent(socket)
    }

    fn learn(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(self.helper.learn()?))
    }

    fn network_log(&self) -> Log {
        self.helper.network_log()
    }

    fn set_host_settings(&self, settings: &HostSettings) -> Result<()> {
        self.root()?.run(&settings.script)
    }

    fn while_frozen(&self, work: &dyn Fn() -> Result<()>) -> Result<()> {
        wake::while_frozen(&self.root()?, work)
    }

    fn thaw(&self) -> Result<()> {
        self.root().map(|root| wake::thaw(&root))
    }

    fn flush(&self) -> Result<()> {
        wake::flush(&self.root()?)
    }

    fn park(&self, packs: &PackState) -> Result<()> {
        backend::watch(self.site.backend, &self.site.instance, |_| {
            let root = self.root()?;
            cancel::within("the guest", PARK_LIMIT, || wake::park(&root, packs))
        })
    }

    fn shut_down(&self) -> Result<()> {
        let root = self.root()?;
        // The button is pressed as well, so this need not be waited for, nor work.
        std::thread::spawn(move || wake::ask_to_power_off(&root));
        self.site.backend.shut_down(&self.site.instance)
    }

    fn report(&self) -> Result<Report> {
        self.user()?.report(&workspace::head_script(&self.site.code_dir)?)
    }

    fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        self.user()?.set_vars(vars)
    }

    fn brief(&self, briefing: &Briefing) -> Result<()> {
        run(&mut self.user()?.connection.session(&briefing.script()?, false)).text().map(drop)
    }

    fn hand_over(&self, parcel: &Parcel) -> Result<Vec<String>> {
        self.user()?.hand_over(parcel)
    }

    fn merge_marketplaces(&self, earlier: &Merged, wanted: &[Marketplace]) -> Result<Merged> {
        self.user()?.merge_marketplaces(earlier, wanted)
    }

    fn run_setup(&self, script: &str, on_line: &(dyn Fn(&str) + Sync)) -> Result<Option<i32>> {
        let user = self.user()?;
        let finished = user.run_setup(script, on_line).inspect_err(|_| drop(cancel::shielded(|| user.end_setup())))?;
        Ok(finished.status.code().filter(|code| *code == 0 || user.connection.is_open()))
    }

    fn launch_start(&self, script: &str) -> Result<()> {
        self.user()?.launch_start(script)
    }

    fn end_start(&self) -> Result<()> {
        self.user()?.end_start()
    }

    fn clone_repo(&self, url: &str, progress: &dyn Progress) -> Result<()> {
        self.in_workspace(|workspace| workspace.clone_repo(url, progress))
    }

    fn copy_in(&self, checkout: &Path, progress: &dyn Progress) -> Result<(Option<Head>, Vec<String>)> {
        self.in_workspace(|workspace| workspace.copy_in(checkout, progress)).map(|it| (it.head, it.left_behind))
    }

    fn create_empty(&self) -> Result<()> {
        self.in_workspace(|workspace| workspace.create_empty())
    }

    fn can_fast_forward(&self, checkout: &Path, to: &Head) -> Result<bool> {
        self.in_workspace(|workspace| workspace.can_fast_forward(checkout, to))
    }

    fn fast_forward(&self, checkout: &Path, to: &Head) -> Result<FastForward> {
        self.in_workspace(|workspace| workspace.fast_forward(checkout, to))
    }

    fn unsaved(&self, checkout: Option<&Path>) -> Result<Option<Unsaved>> {
        self.in_workspace(|workspace| workspace.unsaved(checkout)).map(|found| Some(found).filter(|it| !it.is_empty()))
    }

    fn user(&self) -> Result<User> {
        Ok(User { connection: self.helper.connection()?, project_dir: self.site.project_dir.clone() })
    }

    fn shell(&self) -> Result<Box<dyn Shell>> {
        Ok(Box::new(self.helper.connection()?))
    }

    fn ssh_port(&self) -> Result<u16> {
        Ok(self.endpoint()?.ssh_port)
    }
}
