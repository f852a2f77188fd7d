//! The second half of `up`: takes the plan's steps in order, and records each, so that none is lost to an interruption.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Proposal, Refresh, Vm};
use crate::error::{Error, Result};
use crate::helper::Forward;
use crate::host::cancel;
use crate::image;
use crate::plan::{Plan, Step};
use crate::progress::Progress;
use crate::secrets::Route;
use crate::store::lock::Lock;

#[derive(Default)]
pub struct Applied {
    /// The layers that were built.
    pub built: Vec<String>,
    pub ports: Vec<Forward>,
    /// Those that arose on the way.
    pub warnings: Vec<String>,
}

/// A guest decides how many hosts it is refused.
const MAX_BLOCKED_SHOWN: usize = 20;

impl Applied {
    /// The plan with what came of it, as scripts and agents read them.
    pub fn report(&self, plan: &Plan) -> Value {
        let mut report = json!(plan);
        report["warnings"] = json!([&plan.warnings[..], &self.warnings].concat());
        report["built"] = json!(self.built);
        report["ports"] = Forward::listing(&self.ports);
        report
    }

    fn note(&mut self, problems: Vec<Error>) {
        self.warnings.extend(problems.into_iter().map(|problem| problem.message));
    }
}

impl Proposal<'_> {
    pub fn apply(mut self, progress: &dyn Progress) -> Result<Applied> {
        let machines = self.machines;
        let new_size = self.plan.steps.iter().find_map(|step| match step {
            Step::Create(size) | Step::Rebuild(size) => Some(*size),
            _ => None,
        });
        // First, so that a build which fails has changed nothing.
        let source = new_size
            .map(|size| machines.prepare(&self.recipe, size, (None, self.desired.mount.is_none()), progress))
            .transpose()?;
        let mut applied =
            Applied { built: source.iter().flat_map(|it| it.built.clone()).collect(), ..Applied::default() };
        let mut limits = self.plan.limits.clone();
        if let (Some(source), Some(allow)) = (&source, &mut limits.allow) {
            // Only a built image knows its package mirrors.
            allow.expand(&machines.presets([&*allow], Some(&source.build.id))?);
        }
        let (mut vm, steps) = match (self.vm, &self.plan.steps[..], &source) {
            (Some(vm), steps, _) if vm.lock.is_some() => (vm, steps),
            (None, [Step::Create(_), steps @ ..], Some(source)) if let Some(lock) = self.name_lock.take() => {
                let name = (self.plan.vm.clone(), lock);
                (machines.create(name, &self.desired, &limits, self.folder.clone(), source, progress)?, steps)
            }
            _ => return Err(Error::failed("this plan was made only to be looked at")),
        };

        if self.observed.is_none() {
            vm.add_own_agent_files(progress)?;
        }
        if let Some(source) = self.grants_from.as_deref() {
            vm.take_grants_of(&machines.named(source)?)?;
        }
        if vm.record.expiry.is_some() {
            machines.watch_expiry(&vm.name)?;
        }

        let checkout = self.folder.as_ref().map(|folder| &*folder.path);
        for step in steps {
            cancel::check()?;
            match step {
                Step::Create(_) => return Err(Error::failed(format!("{} exists already", vm.name))),
                Step::Adopt => {
                    vm.update(|record| record.folder.clone_from(&self.folder))?;
                    vm.remember(&limits)?;
                }
                Step::SetUntrusted(untrusted) => {
                    vm.update(|record| record.untrusted = *untrusted)?;
                    if *untrusted { vm.remember(&limits) } else { vm.remember_trust() }?;
                }
                Step::SetAllowlist => {
                    vm.remember(&limits)?;
                    vm.set_allowlist(limits.allow.clone())?;
                }
                Step::ApproveSecrets { named, grant, ssh_agent } => vm.approve_secrets(named, grant, *ssh_agent)?,
                Step::DeliverSecrets => applied.note(vm.deliver_secrets(Refresh::All)?),
                Step::Rename { name, wanted_name } => vm.rename(name, self.name_lock.take(), wanted_name, progress)?,
                Step::Rebuild(_) => {
                    if limits.locked && !vm.record.system.locked {
                        vm.remember(&limits)?;
                    }
                    vm.rebuild(source.as_ref().ok_or_else(|| Error::failed("no image"))?, limits.locked, progress)?;
                    vm.set_allowlist(limits.allow.clone())?;
                }
                Step::SetTtl(ttl) => vm.set_ttl(*ttl).and_then(|()| machines.watch_expiry(&vm.name))?,
                Step::SetMount(mount) => vm.set_mount(mount.clone())?,
                Step::SetMarketplaces(marketplaces) => {
                    applied.note(Vec::from_iter(vm.set_marketplaces(marketplaces).err()))
                }
                Step::Stop => vm.stop(progress)?,
                Step::Resize(size) => vm.resize(*size)?,
                Step::Start => vm.start(progress)?,
                Step::SetVars(vars) => {
                    vm.guest()?.set_vars(vars)?;
                    vm.update(|record| record.vars.clone_from(vars))?;
                }
                Step::SetPorts(ports) => vm.set_ports(ports)?,
                Step::EndStart => vm.guest()?.end_start()?,
                Step::ApproveStart(start) => vm.update(|record| record.start.clone_from(start))?,
                Step::DeliverCode(repo) => {
                    let began = Timestamp::now();
                    vm.deliver(repo.as_deref(), checkout, progress).map_err(|error| vm.blame_blocked(error, began))?;
                    // A secret that is a file has had no folder to lie in until now.
                    if vm.given_secrets()?.iter().any(|held| matches!(held.secret.route, Route::File(_))) {
                        let was_due = vm.record.secrets.due;
                        applied.note(vm.deliver_secrets(Refresh::None)?);
                        vm.update(|record| record.secrets.due |= was_due)?;
                    }
                }
                Step::FastForward => {
                    if let (Some(checkout), Some(head)) = (checkout, &self.head) {
                        applied.warnings.extend(vm.fast_forward(checkout, head, progress)?);
                    }
                }
                Step::RunSetup(script) => vm.run_setup(script, progress)?,
                Step::LaunchStart(script) => vm.guest()?.launch_start(script)?,
            }
        }
        applied.note(Vec::from_iter(vm.note_repository().err()));
        vm.brief();
        progress.finish();

        if self.plan.powers_on() {
            applied.warnings.extend(vm.backend().accelerator().fallback_notice());
        }
        match image::refresh_in_background(
            machines.cache(),
            &self.recipe,
            vm.record.size,
            machines.settings.refresh_days,
        ) {
            Ok(true) => progress.note("the image is getting old, so a new one is being built in the background"),
            Ok(false) => {}
            Err(error) => applied.warnings.push(format!("cannot refresh the image: {error}")),
        }
        Ok(Applied { ports: vm.record.ports, ..applied })
    }
}

impl Vm<'_> {
    /// `lock` reserves the new name, if it differs.
    fn rename(&mut self, name: &str, lock: Option<Lock>, wanted_name: &str, progress: &dyn Progress) -> Result<()> {
        if name != self.name {
            progress.step(&format!("Renaming {} to {name}", self.name));
            // It knows the keys by their old paths. Whatever reconnects it also sets the hostname.
            self.guest()?.end_helper()?;
            let folder = self.machines.vm_dir(name);
            crate::store::remove(&folder)?;
            // A sweep that listed the old name and read the new would take its disks for nobody's.
            let no_sweep = self.machines.store.lock_references()?;
            fs_err::rename(self.dir(), folder)?;
            drop(no_sweep);
            self.drop_remote(progress);
            (self.name, self.lock) = (name.to_owned(), lock);
            self.write_ssh_config()?;
            if self.record.expiry.is_some() {
                self.machines.watch_expiry(name)?;
            }
            if self.is_running() && !self.is_unconfined() {
                self.reconnect(progress)?;
            }
        }
        self.update(|record| record.wanted_name = wanted_name.to_owned())
    }

    /// Ends an error with the hosts that were refused since `began`.
    pub(super) fn blame_blocked(&self, error: Error, began: Timestamp) -> Error {
        let blocked: Vec<String> = self.blocked_since(began).into_iter().flatten().take(MAX_BLOCKED_SHOWN).collect();
        if blocked.is_empty() {
            return error;
        }
        error.hint(format!("the network policy blocked {}", blocked.join(", "))).hint(format!(
            "to allow that: bothy network allow --vm {} {}",
            self.name,
            blocked.join(" ")
        ))
    }
}
