//! From a guest that has power to one that the user can work in.

use std::time::Duration;

use super::record::System;
use super::{Refresh, Vm};
use crate::backend::{self, Alive, Endpoint, MANAGER};
use crate::error::{Context, Error, Result};
use crate::guest::USER;
use crate::guest::keys::KeyPair;
use crate::guest::root::Root;
use crate::guest::ssh::{HOST_NAME, Login};
use crate::guest::user::User;
use crate::guest::wake::Wake;
use crate::helper;
use crate::progress::Progress;
use crate::store::record;

const CONNECT_TRIES: u32 = 3;

/// How far a guest has come before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waking {
    /// A new system beside a data disk that has never been used.
    Blank,
    /// A new system, which has yet to get its host key.
    New,
    Again,
    /// It has been running all along.
    Reconnected,
}

impl Vm<'_> {
    pub(super) fn await_guest(&self, endpoint: &Endpoint, alive: Alive) -> Result<()> {
        self.root(endpoint, false)?.await_boot(alive)
    }

    /// For a guest that has power already, and keeps it if this fails.
    pub(super) fn reach_running(&mut self, waking: Waking) -> Result<()> {
        let (backend, instance) = (self.backend(), self.instance());
        let reach = |alive: Alive| {
            let endpoint = backend.endpoint(&instance)?;
            self.await_guest(&endpoint, alive).and_then(|()| self.reach(&self.record.system, waking, endpoint, alive))
        };
        let settings = backend::watch(backend, &instance, reach).context(format_args!("cannot reach {}", self.name))?;
        self.update(|record| record.system.host_settings = settings)
    }

    /// Gives a guest that answers its identity and its data disk, and connects the helper.
    /// Returns the digest of the host's settings, which it now has.
    pub(super) fn reach(
        &self,
        system: &System,
        waking: Waking,
        endpoint: Endpoint,
        alive: Alive,
    ) -> Result<Option<String>> {
        let (store, helper) = (&self.machines.store, self.helper()?);
        helper.keep_environment()?;
        let (host_key, user_key) =
            (KeyPair::at(&self.dir().join("host_key"))?, KeyPair::at(&self.dir().join("user_key"))?);
        if !self.dir().join("known_hosts").exists() {
            record::replace(&self.dir().join("known_hosts"), format!("{HOST_NAME} {}\n", host_key.public).as_bytes())?;
        }
        self.write_ssh_config()?;
        self.note_use();
        let bindings = self.empty_bindings()?;
        let mut settings = Some(self.host_settings(bindings.as_ref().map_or("", |(own, _)| &own.certificate))?);
        // Any command may reconnect, in any environment; only a start brings the host's settings anew.
        let known = system.host_settings.as_ref();
        settings
            .take_if(|settings| known.is_some_and(|known| *known == settings.digest || waking == Waking::Reconnected));
        let root = self.root(&endpoint, matches!(waking, Waking::Again | Waking::Reconnected))?;
        let gateway = self.gateway()?;
        Wake {
            hostname: &self.name,
            machine_id: &self.record.id.simple().to_string(),
            host_key: &host_key,
            user_key: &user_key,
            manager_key: &KeyPair::of_manager(store)?,
            nameserver: endpoint.nameserver,
            gateway: gateway.as_ref(),
            locked: system.locked,
            mount: self.record.mount.as_deref().filter(|_| self.instance().extras.share.is_some()),
            blank_data_disk: waking == Waking::Blank,
            packs: &system.pack_state,
            host_settings: settings.as_ref(),
        }
        .run(&root)?;

        let digest = settings.map(|settings| settings.digest).or(known.cloned());
        let login = self.login(USER, &user_key, &endpoint, true)?;
        let config = helper::Config { login, policy: self.policy(), gateway, root: Some(self.root(&endpoint, true)?) };
        let console = self.backend().logs(&self.record.instance(self.machines.cache(), system)).console;
        let duties = helper::Duties { bindings, console: Some(console) };
        // The guest may hold the proxy's port a moment longer for a connection that has just died.
        for _ in 1..CONNECT_TRIES {
            if helper.start_with(&config, &duties).is_ok() {
                return Ok(digest);
            }
            crate::host::cancel::check().and_then(|()| alive())?;
            std::thread::sleep(Duration::from_secs(1));
        }
        helper.start_with(&config, &duties).map(|()| digest)
    }

    pub(super) fn root(&self, endpoint: &Endpoint, pinned: bool) -> Result<Root> {
        match &endpoint.agent_socket {
            Some(socket) => Ok(Root::Agent(socket.clone())),
            None => self.login(MANAGER, &KeyPair::of_manager(&self.machines.store)?, endpoint, pinned).map(Root::Ssh),
        }
    }

    fn login(&self, account: &str, key: &KeyPair, endpoint: &Endpoint, pinned: bool) -> Result<Login> {
        let store = &self.machines.store;
        let known_hosts = pinned.then(|| store.short_path(&self.dir().join("known_hosts"))).transpose()?;
        Ok(Login {
            account: account.to_owned(),
            port: endpoint.ssh_port,
            key: store.short_path(&key.path)?,
            known_hosts,
        })
    }

    /// For a running VM whose helper is gone, or which an interrupted command left halfway up.
    /// Warns of what the new helper has to do without.
    pub(super) fn reconnect(&mut self, progress: &dyn Progress) -> Result<()> {
        let problems = self.reconnect_fetching(Refresh::None, progress)?;
        problems.iter().for_each(|problem| progress.warn(&problem.message));
        Ok(())
    }

    /// Returns what kept a secret from being delivered.
    pub(super) fn reconnect_fetching(&mut self, refresh: Refresh, progress: &dyn Progress) -> Result<Vec<Error>> {
        if self.is_unconfined() {
            return Err(Error::in_the_way(format!(
                "{} runs with an open network, which its policy forbids",
                self.name
            ))
            .hint("it was started outside bothy, or an `up` was interrupted")
            .hint(format!("`bothy restart {}` starts it confined", self.name)));
        }
        let wants_secrets = self.record.secrets.are_in_play() && self.record.intent.is_none();
        // First, as this may be cut short with a helper that answers and has no values.
        self.update(|record| record.secrets.due |= wants_secrets)?;
        self.reach_running(Waking::Reconnected)?;
        self.reopen_ports()?;
        if !self.helper()?.keep_environment()? {
            progress.warn(&format!(
                "the proxy settings that {0} was started with are not known, so its proxy lets nothing out; \
                 `bothy restart {0}` gives it this shell's",
                self.name
            ));
        }
        if wants_secrets { self.restore_secrets(refresh) } else { Ok(Vec::new()) }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.record.intent.is_none() && self.helper().is_ok_and(|helper| helper.is_ready())
    }

    /// Ready for the user's commands. Takes a lock only if the helper has to be replaced.
    pub fn connected(self, progress: &dyn Progress) -> Result<Self> {
        self.note_use();
        if self.is_connected() && self.is_running() {
            return Ok(self);
        }
        let mut vm = self.locked(progress)?;
        if !vm.is_running() {
            let message = format!("{} is {}", vm.name, if vm.record.suspended { "suspended" } else { "stopped" });
            return Err(Error::in_the_way(message).hint(format!("`bothy up {}` starts it", vm.name)));
        }
        if !vm.is_connected() {
            vm.reconnect(progress)?;
        }
        progress.finish();
        Ok(Self { lock: None, ..vm })
    }

    pub fn user(&self) -> Result<User> {
        let from_home = |mount: &String| format!("../..{mount}");
        let project_dir = self.record.mount.as_ref().map_or_else(|| self.record.code.dir.clone(), from_home);
        Ok(User { connection: self.helper()?.connection()?, project_dir })
    }
}
