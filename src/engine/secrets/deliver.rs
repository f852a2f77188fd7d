//! Resolving a VM's secrets, and bringing each to the guest or to its proxy.

mod given;

use std::collections::BTreeSet;
use std::process::Command;

use self::given::{Agent, Given, Need};
use super::Held;
use crate::engine::{Chore, Locked, Vm, agents, connect, network};
use crate::error::{Error, Result};
use crate::guest::secrets::{AGENT_SOCKET, Parcel};
use crate::guest::wake::HostSettings;
use crate::host::process::run;
use crate::network::destination::Destination;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::secrets::Route;
use crate::store::{self, record};
use crate::{project, workspace};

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

/// Delivers them if it runs, with new values for `refresh`, and fails if a value cannot be had.
pub fn secrets_changed(vm: &mut Locked, refresh: Refresh, progress: &dyn Progress) -> Result<()> {
    let fetched = if vm.record.secrets.due && refresh == Refresh::None { Refresh::All } else { refresh };
    vm.update(|record| record.secrets.due = true)?;
    if vm.token.is_some() && !vm.record.secrets.ssh_agent {
        // Its helper here lets go first, whatever the host then says.
        let _ = vm.guest()?.set_agent(None);
    }
    if !vm.is_running() {
        return Ok(());
    }
    progress.step(&format!("Updating the secrets of {}", vm.name));
    renew(vm, refresh)?;
    let problems = if vm.is_connected() {
        deliver_secrets(vm, fetched)?
    } else {
        connect::reconnect_fetching(vm, fetched, progress)?
    };
    agents::brief(vm);
    problems.into_iter().next().map_or(Ok(()), Err)
}

/// Lets this command's environment take the place of the one that the VM was started in.
fn renew(vm: &Vm, refresh: Refresh) -> Result<()> {
    let mut given = given(vm)?;
    given.values.iter_mut().for_each(|(name, value)| value.is_outdated |= refresh.covers(name));
    if !matches!(refresh, Refresh::Only(_)) {
        given.agent = Agent::of_this_process().or(given.agent);
    }
    if refresh == Refresh::All {
        given.forget_host_settings();
    }
    note_given(vm, &given)
}

/// Returns what could not be delivered, which the next `up` tries again.
pub fn deliver_secrets(vm: &mut Locked, refresh: Refresh) -> Result<Vec<Error>> {
    deliver_with(vm, refresh, Need::None)
}

pub fn deliver_files(vm: &mut Locked) -> Result<Vec<Error>> {
    let (was_due, problems) = (vm.record.secrets.due, deliver_secrets(vm, Refresh::None)?);
    vm.update(|record| record.secrets.due |= was_due).map(|()| problems)
}

/// As `deliver_secrets`, for a new helper, which also needs back what the last one had.
pub fn restore_secrets(vm: &mut Locked, refresh: Refresh) -> Result<Vec<Error>> {
    deliver_with(vm, refresh, Need::Restore)
}

/// `others` is the need of the secrets that `refresh` leaves out.
fn deliver_with(vm: &mut Locked, refresh: Refresh, others: Need) -> Result<Vec<Error>> {
    let (guest, forge, secrets) = (vm.guest()?, forge(vm), vm.given_secrets()?);
    let mut given = given_of(vm, &secrets)?;
    // One that does not say counts as holding none.
    let in_helper = guest.held_secrets().unwrap_or_default();
    let (mut parcel, mut bindings, mut problems) = (Parcel::default(), Vec::new(), Vec::new());
    let mut is_complete = true;
    for held in &secrets {
        let Held { name, secret, vault, .. } = held;
        if secret.route.enters_guest() && vm.record.secrets.in_memory.is_none() {
            vm.update(|record| record.secrets.in_memory = Some(name.clone()))?;
        }
        if matches!(secret.route, Route::File(_)) && vm.record.mount.is_some() {
            problems.push(Error::usage(format!("{name} is set with --path, and a mount has no copy to put it in")));
            continue;
        }
        let need = if refresh.covers(name) { Need::Asked } else { others };
        let is_held = secret.route.enters_guest() || in_helper.contains(name);
        let value = given.fetch((name, secret), need, is_held, || vault.resolve(name, secret));
        let value = value.map_err(|error| problems.push(with_remedy(vm, error))).ok().flatten();
        is_complete &= (is_held || value.is_some()) && given.values.get(name).is_some_and(|it| !it.is_outdated);

        let forge_token = FORGE_TOKENS.iter().find(|(token, _)| token == name);
        if let Some(binding) = empty_binding(vm, held) {
            let is_forge = |host: &&Destination| forge_token.is_some() || forge == Some(host.bare_host());
            for host in binding.hosts.iter().filter(is_forge) {
                parcel.add_forge(host.to_string().trim_end_matches(":443"), Some(binding.placeholder.as_bytes()));
            }
            parcel.add_variable(name, Some(binding.placeholder.clone().into()));
            let value = String::from_utf8_lossy(&value.unwrap_or_default()).into_owned();
            bindings.push(Binding { value, ..binding });
        } else if let Route::File(path) = &secret.route {
            parcel.add_file(name, vm.record.code.delivered.then_some(path), value);
        } else {
            forge_token.into_iter().for_each(|(_, site)| parcel.add_forge(site, value.as_deref()));
            parcel.add_variable(name, value);
        }
    }

    // The host's side comes first: a guest cannot hold up a revocation there.
    let authority = authority_for(vm, &bindings)?;
    authority.clone().map(|authority| guest.set_bindings(authority, bindings)).transpose()?;
    problems.extend(share_agent(vm, &mut given, others)?);
    if vm.record.secrets.ssh_agent {
        parcel.add_variable("SSH_AUTH_SOCK", Some(AGENT_SOCKET.into()));
        parcel.known_hosts = forge.and_then(|forge| known_keys(given.agent.as_ref()?, &forge)).unwrap_or_default();
    }

    for path in guest.hand_over(&parcel)? {
        let error = Error::in_the_way(format!("{path} exists in the VM, so the secret was not put there"));
        problems.push(error.hint("remove it there, then run `bothy secrets sync`"));
    }
    note_given(vm, &given)?;
    authority.map(|authority| trust_own_authority(vm, &authority.certificate)).transpose()?;
    let due = !(is_complete && problems.is_empty());
    vm.update(|record| record.secrets.due = due).map(|()| problems)
}

/// Returns the problem, if the guest is to have an agent and gets none that works.
fn share_agent(vm: &Vm, given: &mut Given, need: Need) -> Result<Option<Error>> {
    let is_wanted = vm.record.secrets.ssh_agent;
    let first = || Agent::of_this_process().filter(|_| need != Need::Restore);
    given.agent = given.agent.take().or_else(first).filter(|_| is_wanted);
    vm.guest()?.set_agent(given.agent.as_ref().map(|agent| agent.socket.clone()))?;
    let problem = match &given.agent {
        Some(Agent { socket, .. }) if !socket.exists() => format!("the ssh agent at {} is gone", socket.display()),
        None if is_wanted && need == Need::Restore => "the ssh agent that it had is not known".to_owned(),
        None if is_wanted => "there is no ssh agent to share: SSH_AUTH_SOCK is not set".to_owned(),
        _ => return Ok(None),
    };
    Ok(Some(with_remedy(vm, Error::failed(problem))))
}

/// What its proxy must refuse until the values come. `None` for a VM that has never had a bound secret.
pub fn empty_bindings(vm: &Vm) -> Result<Option<(Authority, Vec<Binding>)>> {
    let bindings = Vec::from_iter(vm.given_secrets()?.iter().filter_map(|held| empty_binding(vm, held)));
    Ok(authority_for(vm, &bindings)?.map(|authority| (authority, bindings)))
}

fn empty_binding(vm: &Vm, Held { name, secret, .. }: &Held) -> Option<Binding> {
    let Route::Bound { hosts, read_only } = secret.route.clone() else { return None };
    let digest = store::digest(&[vm.record.placeholders_of().as_bytes(), name.as_bytes()]);
    let placeholder = format!("bothy_placeholder_{}", &digest[..32]);
    Some(Binding { name: name.clone(), placeholder, value: String::new(), hosts, read_only, remedy: remedy(vm) })
}

fn authority_for(vm: &Vm, bindings: &[Binding]) -> Result<Option<Authority>> {
    match vm.vault().authority()? {
        None if !bindings.is_empty() => vm.vault().make_authority(&vm.record.short_id()).map(Some),
        authority => Ok(authority),
    }
}

fn remedy(vm: &Vm) -> String {
    format!("bothy secrets sync {}", vm.name)
}

/// In the message, since a warning shows no hints.
fn with_remedy(vm: &Vm, error: Error) -> Error {
    Error { message: format!("{}; `{}` fetches it anew", error.message, remedy(vm,)), ..error }
}

/// The host's mirrors and authorities that hold for this run.
pub fn host_settings(vm: &Vm) -> Result<HostSettings> {
    let mut given = given(vm)?;
    let settings = given.host_settings()?;
    note_given(vm, &given).map(|()| settings)
}

pub fn mirrors(vm: &Vm) -> Result<BTreeSet<Destination>> {
    given(vm).map(|given| given.mirrors)
}

fn trust_own_authority(vm: &mut Locked, certificate: &str) -> Result<()> {
    // A named host gives it its own settings.
    if vm.token.is_some() {
        vm.have_done(Chore::KeepCertificate(certificate.to_owned()), &crate::progress::Silent)?;
        return vm.guest()?.trust(certificate);
    }
    let settings = host_settings(vm)?;
    if vm.record.system.host_settings.as_ref() != Some(&settings.digest) {
        vm.guest()?.set_policy(network::policy(vm, &vm.record, &vm.record.system)?)?;
        vm.guest()?.set_host_settings(&settings)?;
    }
    vm.guest()?.trust(certificate)?;
    vm.update(|record| record.system.host_settings = Some(settings.digest))
}

fn given(vm: &Vm) -> Result<Given> {
    Ok(record::read(&vm.guest()?.note_file())?.unwrap_or_default())
}

/// What it has been given of these. The rest is forgotten before it is taken away.
fn given_of(vm: &Vm, secrets: &[Held]) -> Result<Given> {
    let mut given = given(vm)?;
    if given.retain(secrets.iter().map(|held| (held.name.as_str(), &held.secret)))? {
        // git's login to a forge may have come from the one that is gone, and has to be written again.
        for held in secrets.iter().filter(|held| held.secret.route == Route::Variable) {
            let is_token = FORGE_TOKENS.iter().any(|(token, _)| *token == held.name);
            given.values.entry(held.name.clone()).and_modify(|value| value.is_outdated |= is_token);
        }
        note_given(vm, &given)?;
    }
    Ok(given)
}

fn note_given(vm: &Vm, given: &Given) -> Result<()> {
    record::write(&vm.guest()?.note_file(), given)
}

/// The host of `repo`, or of the checkout's `origin`.
fn forge(vm: &Vm) -> Option<String> {
    // What a named host says could name any entry of the user's known hosts.
    let asked = vm.record.asked.as_ref().and_then(|asked| asked.repo.as_ref());
    let url = match if vm.machines.far().is_some() { asked } else { vm.record.code.repo.as_ref() } {
        Some(repo) => project::repo_url(repo),
        None => workspace::Config::read(vm.checkout_root()?).ok()?.get("remote.origin.url")?.to_owned(),
    };
    // `git@host:path` has no scheme.
    let authority = url.split_once("://").map_or(url.split(':').next()?, |(_, rest)| rest).split('/').next()?;
    Destination::parse(authority, 22).map(|forge| forge.bare_host())
}

/// The lines of the user's `known_hosts` for this host, if there are any.
fn known_keys(agent: &Agent, host: &str) -> Option<String> {
    let file = agent.home.as_ref()?.join(".ssh/known_hosts");
    run(Command::new("ssh-keygen").args(["-F", host, "-f"]).arg(file)).text().ok()
}
