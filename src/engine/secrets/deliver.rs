//! Resolving a VM's secrets, and bringing each to the guest or to its proxy.

mod given;

use std::process::Command;

use self::given::{Agent, Given, Need};
use super::Held;
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::secrets::{AGENT_SOCKET, Parcel};
use crate::guest::wake::HostSettings;
use crate::host::process::run;
use crate::network::destination::Destination;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::secrets::Route;
use crate::store::record;
use crate::{project, store, workspace};

/// The tokens that git can log in with, each with its site for when no `--host` names one.
const FORGE_TOKENS: [(&str, &str); 3] =
    [("GH_TOKEN", "github.com"), ("GITHUB_TOKEN", "github.com"), ("GITLAB_TOKEN", "gitlab.com")];

/// Which values are fetched, if the VM lacks them or the user has asked for new ones. The others stay as they are,
/// since a fetch may ask for a fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refresh<'a> {
    All,
    Only(&'a str),
    None,
}

impl Refresh<'_> {
    fn covers(self, name: &str) -> bool {
        self == Refresh::All || self == Refresh::Only(name)
    }
}

impl Vm<'_> {
    /// Delivers them if it runs, with new values for `refresh`, and fails if a value cannot be had.
    pub fn secrets_changed(&mut self, refresh: Refresh, progress: &dyn Progress) -> Result<()> {
        let fetched = if self.record.secrets.due && refresh == Refresh::None { Refresh::All } else { refresh };
        self.update(|record| record.secrets.due = true)?;
        if !self.is_running() {
            return Ok(());
        }
        progress.step(&format!("Updating the secrets of {}", self.name));
        self.renew(refresh)?;
        let problems = if self.is_connected() {
            self.deliver_secrets(fetched)?
        } else {
            self.reconnect_fetching(fetched, progress)?
        };
        self.brief();
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    /// Lets this command's environment take the place of the one that the VM was started in.
    fn renew(&self, refresh: Refresh) -> Result<()> {
        let mut given = self.given()?;
        given.values.iter_mut().for_each(|(name, value)| value.is_outdated |= refresh.covers(name));
        if !matches!(refresh, Refresh::Only(_)) {
            given.agent = Agent::of_this_process().or(given.agent);
        }
        if refresh == Refresh::All {
            given.forget_host_settings();
        }
        self.note_given(&given)
    }

    /// Returns what could not be delivered, which the next `up` tries again.
    pub(in crate::engine) fn deliver_secrets(&mut self, refresh: Refresh) -> Result<Vec<Error>> {
        self.deliver_with(refresh, Need::None)
    }

    /// The same for a new helper, which also needs back what the last one had.
    pub(in crate::engine) fn restore_secrets(&mut self, refresh: Refresh) -> Result<Vec<Error>> {
        self.deliver_with(refresh, Need::Restore)
    }

    /// `others` is the need of the secrets that `refresh` leaves out.
    fn deliver_with(&mut self, refresh: Refresh, others: Need) -> Result<Vec<Error>> {
        let (guest, forge, secrets) = (self.guest()?, self.forge(), self.given_secrets()?);
        let mut given = self.given_of(&secrets)?;
        // One that does not say counts as holding none.
        let in_helper = guest.held_secrets().unwrap_or_default();
        let (mut parcel, mut bindings, mut problems) = (Parcel::default(), Vec::new(), Vec::new());
        let mut is_complete = true;
        for held in &secrets {
            let Held { name, secret, vault, .. } = held;
            if secret.route.enters_guest() && self.record.secrets.in_memory.is_none() {
                self.update(|record| record.secrets.in_memory = Some(name.clone()))?;
            }
            if matches!(secret.route, Route::File(_)) && self.record.mount.is_some() {
                problems.push(Error::usage(format!("{name} is set with --path, and a mount has no copy to put it in")));
                continue;
            }
            let need = if refresh.covers(name) { Need::Asked } else { others };
            let is_held = secret.route.enters_guest() || in_helper.contains(name);
            let value = given.fetch((name, secret), need, is_held, || vault.resolve(name, secret));
            let value = value.map_err(|error| problems.push(self.with_remedy(error))).ok().flatten();
            is_complete &= (is_held || value.is_some()) && given.values.get(name).is_some_and(|it| !it.is_outdated);

            let forge_token = FORGE_TOKENS.iter().find(|(token, _)| token == name);
            if let Some(binding) = self.empty_binding(held) {
                let is_forge = |host: &&Destination| forge_token.is_some() || forge == Some(host.bare_host());
                for host in binding.hosts.iter().filter(is_forge) {
                    parcel.add_forge(host.to_string().trim_end_matches(":443"), Some(binding.placeholder.as_bytes()));
                }
                parcel.add_variable(name, Some(binding.placeholder.clone().into()));
                let value = String::from_utf8_lossy(&value.unwrap_or_default()).into_owned();
                bindings.push(Binding { value, ..binding });
            } else if let Route::File(path) = &secret.route {
                parcel.add_file(name, self.record.code.delivered.then_some(path), value);
            } else {
                forge_token.into_iter().for_each(|(_, site)| parcel.add_forge(site, value.as_deref()));
                parcel.add_variable(name, value);
            }
        }

        // The host's side comes first: a guest cannot hold up a revocation there.
        let authority = self.authority_for(&bindings)?;
        authority.clone().map(|authority| guest.set_bindings(authority, bindings)).transpose()?;
        problems.extend(self.share_agent(&mut given, others)?);
        if self.record.secrets.ssh_agent {
            parcel.add_variable("SSH_AUTH_SOCK", Some(AGENT_SOCKET.into()));
            parcel.known_hosts = forge.and_then(|forge| known_keys(given.agent.as_ref()?, &forge)).unwrap_or_default();
        }

        for path in guest.hand_over(&parcel)? {
            let error = Error::in_the_way(format!("{path} exists in the VM, so the secret was not put there"));
            problems.push(error.hint("remove it there, then run `bothy secrets sync`"));
        }
        self.note_given(&given)?;
        authority.map(|authority| self.trust_own_authority(&authority.certificate)).transpose()?;
        let due = !(is_complete && problems.is_empty());
        self.update(|record| record.secrets.due = due).map(|()| problems)
    }

    /// Returns the problem, if the guest is to have an agent and gets none that works.
    fn share_agent(&self, given: &mut Given, need: Need) -> Result<Option<Error>> {
        let is_wanted = self.record.secrets.ssh_agent;
        let first = || Agent::of_this_process().filter(|_| need != Need::Restore);
        given.agent = given.agent.take().or_else(first).filter(|_| is_wanted);
        self.guest()?.set_agent(given.agent.as_ref().map(|agent| agent.socket.clone()))?;
        let problem = match &given.agent {
            Some(Agent { socket, .. }) if !socket.exists() => format!("the ssh agent at {} is gone", socket.display()),
            None if is_wanted && need == Need::Restore => "the ssh agent that it had is not known".to_owned(),
            None if is_wanted => "there is no ssh agent to share: SSH_AUTH_SOCK is not set".to_owned(),
            _ => return Ok(None),
        };
        Ok(Some(self.with_remedy(Error::failed(problem))))
    }

    /// What its proxy must refuse until the values come. `None` for a VM that has never had a bound secret.
    pub(in crate::engine) fn empty_bindings(&self) -> Result<Option<(Authority, Vec<Binding>)>> {
        let bindings = Vec::from_iter(self.given_secrets()?.iter().filter_map(|held| self.empty_binding(held)));
        Ok(self.authority_for(&bindings)?.map(|authority| (authority, bindings)))
    }

    fn empty_binding(&self, Held { name, secret, .. }: &Held) -> Option<Binding> {
        let Route::Bound { hosts, read_only } = secret.route.clone() else { return None };
        let digest = store::digest(&[self.record.id.as_bytes(), name.as_bytes()]);
        let placeholder = format!("bothy_placeholder_{}", &digest[..32]);
        Some(Binding { name: name.clone(), placeholder, value: String::new(), hosts, read_only, remedy: self.remedy() })
    }

    fn authority_for(&self, bindings: &[Binding]) -> Result<Option<Authority>> {
        match self.vault().authority()? {
            None if !bindings.is_empty() => self.vault().make_authority(&self.record.short_id()).map(Some),
            authority => Ok(authority),
        }
    }

    fn remedy(&self) -> String {
        format!("bothy secrets sync {}", self.name)
    }

    /// In the message, since a warning shows no hints.
    fn with_remedy(&self, error: Error) -> Error {
        Error { message: format!("{}; `{}` fetches it anew", error.message, self.remedy()), ..error }
    }

    /// The host's mirrors and authorities that hold for this run.
    pub(in crate::engine) fn host_settings(&self, own_authority: &str) -> Result<HostSettings> {
        let mut given = self.given()?;
        let settings = given.host_settings(own_authority)?;
        self.note_given(&given).map(|()| settings)
    }

    /// Also leads the bound hosts to the proxy.
    fn trust_own_authority(&mut self, certificate: &str) -> Result<()> {
        self.refresh_gateway()?;
        let settings = self.host_settings(certificate)?;
        if self.record.system.host_settings.as_ref() != Some(&settings.digest) {
            self.guest()?.set_host_settings(&settings)?;
        }
        self.update(|record| record.system.host_settings = Some(settings.digest))
    }

    fn given(&self) -> Result<Given> {
        Ok(record::read(&self.guest()?.note_file())?.unwrap_or_default())
    }

    /// What it has been given of these. The rest is forgotten before it is taken away.
    fn given_of(&self, secrets: &[Held]) -> Result<Given> {
        let mut given = self.given()?;
        if given.retain(secrets.iter().map(|held| (held.name.as_str(), &held.secret)))? {
            // git's login to a forge may have come from the one that is gone, and has to be written again.
            for held in secrets.iter().filter(|held| held.secret.route == Route::Variable) {
                let is_token = FORGE_TOKENS.iter().any(|(token, _)| *token == held.name);
                given.values.entry(held.name.clone()).and_modify(|value| value.is_outdated |= is_token);
            }
            self.note_given(&given)?;
        }
        Ok(given)
    }

    fn note_given(&self, given: &Given) -> Result<()> {
        record::write(&self.guest()?.note_file(), given)
    }

    /// The host of `repo`, or of the checkout's `origin`.
    fn forge(&self) -> Option<String> {
        let url = match &self.record.code.repo {
            Some(repo) => project::repo_url(repo),
            None => workspace::Config::read(self.checkout_root()?).ok()?.get("remote.origin.url")?.to_owned(),
        };
        // `git@host:path` has no scheme.
        let authority = url.split_once("://").map_or(url.split(':').next()?, |(_, rest)| rest).split('/').next()?;
        Destination::parse(authority, 22).map(|forge| forge.bare_host())
    }
}

/// The lines of the user's `known_hosts` for this host, if there are any.
fn known_keys(agent: &Agent, host: &str) -> Option<String> {
    let file = agent.home.as_ref()?.join(".ssh/known_hosts");
    run(Command::new("ssh-keygen").args(["-F", host, "-f"]).arg(file)).text().ok()
}
