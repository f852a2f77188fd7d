//! The real way to a guest: its keys, its program and its helper.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::guest::{Guest, MakeOrders, Orders, Site, Waking};
use crate::backend::{self, Alive, Endpoint, Launch, MANAGER};
use crate::error::{Error, Result};
use crate::guest::Shell;
use crate::guest::agents::settings::Merged;
use crate::guest::agents::{AGENTS, Briefing};
use crate::guest::home::Report;
use crate::guest::keys::{KeyPair, MANAGER_KEY};
use crate::guest::link::Route;
use crate::guest::secrets::Parcel;
use crate::guest::ssh::{HOST_NAME, Login};
use crate::guest::user::User;
use crate::guest::wake::{HostSettings, PackState, Wake};
use crate::helper::{self, Forward, Helper};
use crate::host::process::run;
use crate::host::{cancel, region};
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::project::{Admission, Marketplace};
use crate::protocol::request::{Freeze, Request};
use crate::protocol::service::{Spec, Started, Status};
use crate::protocol::task::{Extent, Last, Task, length_of_last_lines};
use crate::safe;
use crate::store::{self, record};
use crate::workspace::{FastForward, Head, Unsaved, Watch, Workspace};

const HOST_KEY: &str = "host_key";
/// That of a VM whose authority is with its client.
pub(super) const CERTIFICATE: &str = "authority.crt";
pub(super) const USER_KEY: &str = "user_key";
pub(super) const KNOWN_HOSTS: &str = "known_hosts";
/// The manager's key of the VM that a fork was made from.
const SOURCE_KEY: &str = "source_key";
/// Those of them that are private keys have a `.pub` beside them.
pub(super) const KEY_FILES: [&str; 5] = [HOST_KEY, USER_KEY, MANAGER_KEY, SOURCE_KEY, KNOWN_HOSTS];
/// A guest that takes longer to stop its programs is shut down instead.
const PARK_LIMIT: Duration = Duration::from_secs(60);
const FREEZE_LIMIT: Duration = Duration::from_secs(60);
/// How much of a log an error shows.
const QUOTED_LINES: usize = 20;
const QUOTED_BYTES: u64 = 8 << 10;

pub struct Link<'a> {
    site: Site<'a>,
    helper: Helper,
}

impl<'a> Link<'a> {
    pub fn to(site: Site<'a>) -> Result<Self> {
        Ok(Self { helper: Helper::of(site.store, &site.instance.id)?, site })
    }

    fn endpoint(&self) -> Result<Endpoint> {
        match &self.site.store.host {
            Some(host) => Err(Error::failed(format!("the connection to {host} was lost"))),
            None => self.site.backend.endpoint(&self.site.instance),
        }
    }

    /// Waits until the guest answers its helper.
    fn connect(&self, orders: MakeOrders, endpoint: &Endpoint, alive: Alive) -> Result<Orders> {
        let Site { backend, dir, instance, .. } = &self.site;
        self.helper.keep_environment()?;
        let host_key = KeyPair::at(&dir.join(HOST_KEY))?;
        if !dir.join(KNOWN_HOSTS).exists() {
            record::replace(&dir.join(KNOWN_HOSTS), format!("{HOST_NAME} {}\n", host_key.public).as_bytes())?;
        }
        let orders = orders()?;
        let config = helper::Config {
            route: self.route(endpoint, matches!(orders.waking, Waking::Again | Waking::Reconnected))?,
            policy: orders.policy.clone(),
            bindings: orders.bindings.clone(),
            console: Some(backend.logs(instance).console),
        };
        // One that still answers keeps the user's sessions.
        if orders.waking != Waking::Reconnected || self.helper.set_policy(config.policy.clone()).is_err() {
            self.helper.start(&config, alive)?;
        }
        Ok(orders)
    }

    /// Gives a guest that answers its identity and its data disk.
    fn wake(&self, orders: Orders, endpoint: &Endpoint) -> Result<Orders> {
        let Site { store, name, dir, .. } = &self.site;
        let clients = std::fs::read_to_string(dir.join(CERTIFICATE)).ok();
        Wake {
            hostname: name,
            machine_id: &orders.machine_id,
            host_key: &KeyPair::at(&dir.join(HOST_KEY))?,
            user_key: &KeyPair::at(&dir.join(USER_KEY))?,
            manager_key: &KeyPair::at(&dir.join(MANAGER_KEY))?,
            shared_key: &KeyPair::of_images(store)?,
            depends_on_ssh: endpoint.port_socket.is_none(),
            is_start: orders.waking != Waking::Reconnected,
            authority: orders.bindings.as_ref().map(|(authority, _)| &*authority.certificate).or(clients.as_deref()),
            nameserver: endpoint.nameserver,
            gateway: orders.gateway,
            locked: orders.locked,
            mount: orders.mount.as_deref(),
            blank_data_disk: orders.waking == Waking::Blank,
            packs: &orders.packs,
            host_settings: orders.host_settings.as_ref(),
            ends_programs: orders.ends_programs,
        }
        .run(&self.helper.connection()?)?;
        if orders.waking == Waking::Again {
            // By now its own key is on its disk for good.
            store::remove(&dir.join(SOURCE_KEY))?;
        }
        self.helper.open().map(|()| orders)
    }

    /// A system disk lets in the manager of the last VM that it was woken as, or else that of images.
    fn route(&self, endpoint: &Endpoint, has_host_key: bool) -> Result<Route> {
        let Site { store, dir, .. } = &self.site;
        let keys = [dir.join(MANAGER_KEY), dir.join(SOURCE_KEY), KeyPair::of_images(store)?.path];
        let keys = keys.iter().filter(|key| key.exists()).map(|key| store.short_path(key)).collect::<Result<_>>()?;
        // Beside a port, ssh carries only the guest program, to an sshd that may not have read its key yet.
        let is_pinned = has_host_key && endpoint.port_socket.is_none();
        let known_hosts = is_pinned.then(|| store.short_path(&dir.join(KNOWN_HOSTS))).transpose()?;
        let console = endpoint.telling_console.clone();
        let manager = Login { account: MANAGER.to_owned(), port: endpoint.ssh_port, keys, known_hosts, console };
        Ok(Route { manager, port: endpoint.port_socket.clone() })
    }

    fn ask(&self, request: &Request) -> Result<()> {
        self.helper.ask_guest(|| self.route(&self.endpoint()?, true), request)
    }

    fn in_workspace<T>(&self, work: impl FnOnce(&Workspace) -> Result<T>) -> Result<T> {
        let Site { code_dir, notes, is_trusted, .. } = &self.site;
        work(&Workspace { shell: &*self.shell()?, dir: code_dir, state_dir: notes, is_trusted: *is_trusted })
    }
}

impl Guest for Link<'_> {
    fn inherit_access(&self, source_dir: &Path) -> Result<()> {
        copy_key(&source_dir.join(MANAGER_KEY), &self.site.dir.join(SOURCE_KEY))
    }

    fn leave_access(&self, item_dir: &Path) -> Result<()> {
        copy_key(&self.site.dir.join(MANAGER_KEY), &item_dir.join(MANAGER_KEY))
    }

    fn start(&self, launch: Launch, orders: MakeOrders, progress: &dyn Progress) -> Result<Orders> {
        let connect = |endpoint: &Endpoint, alive: Alive| self.connect(orders, endpoint, alive);
        let wake = |endpoint: &Endpoint, orders| self.wake(orders, endpoint);
        backend::start_and_reach(self.site.backend, &self.site.instance, launch, progress, connect, wake)
    }

    fn reach(&self, orders: MakeOrders) -> Result<Orders> {
        backend::watch(self.site.backend, &self.site.instance, |alive| {
            let endpoint = self.endpoint()?;
            self.wake(self.connect(orders, &endpoint, alive)?, &endpoint)
        })
    }

    fn is_connected(&self) -> bool {
        self.helper.is_ready()
    }

    fn end_helper(&self) -> Result<()> {
        self.helper.close().or_else(|_| self.helper.disconnect())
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

    fn set_forwards(&self, forwards: Vec<Forward>, reserved: BTreeSet<u16>) -> Result<Vec<Forward>> {
        self.helper.set_forwards(forwards, reserved)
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
        self.ask(&Request::Script(settings.script.clone()))
    }

    fn while_frozen(&self, work: &dyn Fn() -> Result<()>) -> Result<()> {
        match self.helper.connection()?.while_frozen(Freeze { limit: FREEZE_LIMIT, quiet_units: None }, work)? {
            true => Ok(()),
            false => Err(Error::failed("the guest began to write again meanwhile")),
        }
    }

    fn hold(&self) -> Result<()> {
        self.ask(&Request::Hold)
    }

    fn release(&self) -> Result<()> {
        self.ask(&Request::Release(SystemTime::now()))
    }

    fn trust(&self, certificate: &str) -> Result<()> {
        self.ask(&Request::Trust(Some(certificate.to_owned())))
    }

    fn flush(&self) -> Result<()> {
        self.ask(&Request::Flush)
    }

    fn park(&self, packs: &PackState, ready: Vec<String>) -> Result<()> {
        backend::watch(self.site.backend, &self.site.instance, |_| {
            cancel::within("the guest", PARK_LIMIT, || {
                self.ask(&Request::Park { units: packs.services.clone(), ready })
            })
        })
    }

    fn shut_down(&self) -> Result<()> {
        let asking = cancel::Token::default();
        std::thread::scope(|scope| {
            // The button is pressed as well, so this need not work.
            scope.spawn(|| asking.clone().govern(|| drop(self.ask(&Request::PowerOff))));
            let stopped = self.site.backend.shut_down(&self.site.instance);
            asking.cancel();
            stopped
        })
    }

    fn report(&self) -> Result<Report> {
        self.user()?.report(&self.site.code_dir)
    }

    fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()> {
        let locales = vars.iter().filter(|(name, _)| *name == "LANG" || name.starts_with("LC_"));
        for locale in BTreeSet::from_iter(locales.filter_map(|(_, value)| region::locale_named(value))) {
            self.ask(&Request::AddLocale(locale))?;
        }
        self.user()?.set_vars(vars)
    }

    fn brief(&self, briefing: &Briefing) -> Result<()> {
        self.user()?.brief(&briefing.message()?)
    }

    fn hand_over(&self, parcel: &Parcel) -> Result<Vec<String>> {
        self.user()?.hand_over(parcel)
    }

    fn merge_marketplaces(&self, earlier: &Merged, wanted: &[Marketplace]) -> Result<Merged> {
        self.user()?.merge_marketplaces(earlier, wanted)
    }

    fn watch_setup(&self) -> Result<Option<Watch>> {
        let of_agents = AGENTS.iter().map(|agent| format!(".{}", agent.name)).collect();
        self.in_workspace(|workspace| workspace.watch_setup(of_agents))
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

    fn await_ports(&self, ports: &[u16], of_start: bool) -> Result<Started> {
        self.user()?.await_ports(ports, of_start)
    }

    fn launch_services(&self, specs: Vec<Spec>) -> Result<()> {
        self.ask(&Request::LaunchServices(specs))
    }

    fn end_services(&self, names: Vec<String>) -> Result<()> {
        self.ask(&Request::EndServices(names))
    }

    fn await_services(&self, names: &[String]) -> Result<Option<(String, Status)>> {
        self.user()?.await_services(names)
    }

    fn end_of_log(&self, task: Task) -> Result<String> {
        let text = run(&mut self.user()?.log(task, Extent::last(Last::Bytes(QUOTED_BYTES)))).capture()?.success()?;
        let end = &text[text.len() - length_of_last_lines(&text, QUOTED_LINES) as usize..];
        Ok(safe::log(&String::from_utf8_lossy(end), false))
    }

    fn clone_repo(&self, url: &str, progress: &dyn Progress) -> Result<()> {
        self.in_workspace(|workspace| workspace.clone_repo(url, progress))
    }

    fn copy_in(&self, checkout: &Path, progress: &dyn Progress) -> Result<(Option<Head>, Vec<String>)> {
        self.in_workspace(|workspace| workspace.copy_in(checkout, progress)).map(|it| (it.head, it.left_behind))
    }

    fn admit(&self, checkout: &Path, admission: &Admission) -> Result<()> {
        self.in_workspace(|workspace| workspace.admit(checkout, admission))
    }

    fn create_empty(&self, is_personal: bool) -> Result<()> {
        self.in_workspace(|workspace| workspace.create_empty(is_personal))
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

    fn run_dir(&self) -> Option<PathBuf> {
        Some(self.helper.run_dir.clone())
    }

    fn user(&self) -> Result<User> {
        Ok(User { connection: self.helper.connection()?, project_dir: self.site.project_dir.clone() })
    }

    fn shell(&self) -> Result<Box<dyn Shell>> {
        Ok(Box::new(self.helper.connection()?))
    }

    fn ssh_port(&self) -> Result<u16> {
        self.ask(&Request::AwaitSshd)?;
        Ok(self.endpoint()?.ssh_port)
    }
}

/// A VM of format 1 has none until it is next woken.
fn copy_key(from: &Path, to: &Path) -> Result<()> {
    if from.exists() { record::replace(to, &fs_err::read(from)?) } else { Ok(()) }
}
