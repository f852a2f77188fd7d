//! Holding a VM to its limits, and the changes to them that only the user makes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Vm;
use super::record::Intent;
use crate::approvals::Approvals;
use crate::backend::Hypervisor;
use crate::error::{Error, Result};
use crate::network::allowlist::{Allowlist, Limits};
use crate::network::gateway::Gateway;
use crate::network::policy::Policy;
use crate::network::rule::{Rule, joined};
use crate::progress::Progress;
use crate::project;
use crate::settings::Enforcement;

impl Vm<'_> {
    pub fn policy(&self) -> Policy {
        self.policy_with(self.record.allow.as_ref())
    }

    fn policy_with(&self, allow: Option<&Allowlist>) -> Policy {
        let remedy = Some(format!("bothy network allow --vm {}", self.name));
        match allow {
            // It runs only to be looked into.
            _ if self.record.intent == Some(Intent::Stop) => Policy::default(),
            Some(allow) => Policy { remedy, ..allow.policy() },
            None => Policy::open(),
        }
    }

    pub(super) fn gateway(&self) -> Result<Option<Gateway>> {
        Ok(Gateway::new(&self.policy(), &self.bound_hosts()?))
    }

    pub(super) fn must_be_confined(&self) -> bool {
        self.record.allow.is_some() && self.record.enforcement == Enforcement::Host
    }

    /// A VM that was promised the host's confinement never runs without it.
    pub(super) fn check_can_be_confined(&self, hypervisor: Hypervisor) -> Result<()> {
        if !self.must_be_confined() || hypervisor.can_confine() || self.record.intent == Some(Intent::Stop) {
            return Ok(());
        }
        let message =
            format!("the host enforces the allowlist of {}, which {} cannot do", self.name, hypervisor.name());
        Err(Error::in_the_way(message).hint(format!("to put it on QEMU: BOTHY_ACCEL=tcg bothy rebuild {}", self.name)))
    }

    /// Whether someone else started it, with a route out. A hypervisor that does not answer proves nothing.
    pub(super) fn is_unconfined(&self) -> bool {
        self.must_be_confined() && self.is_running() && !self.backend().is_confined(&self.instance()).unwrap_or(false)
    }

    /// Between open and restricted, it holds from the next start; until then the VM cannot be used.
    pub(super) fn set_allowlist(&mut self, allow: Option<Allowlist>) -> Result<()> {
        if allow.is_some() != self.record.allow.is_some() {
            self.guest()?.disconnect()?;
            // Saved memory holds open connections.
            self.resize(self.record.size)?;
        }
        let gateway_before = self.gateway()?;
        // Before the record, which must never say less than the helper allows. Without its helper, the guest has no
        // network until the next command starts one.
        let (guest, policy) = (self.guest()?, self.policy_with(allow.as_ref()));
        let is_told = guest.set_policy(policy).map(|()| true).or_else(|_| guest.end_helper().map(|()| false))?;
        self.update(|record| record.allow = allow)?;
        if !is_told || self.gateway()? == gateway_before { Ok(()) } else { self.refresh_gateway() }
    }

    pub(super) fn refresh_gateway(&self) -> Result<()> {
        self.guest()?.set_gateway(self.gateway()?)
    }

    /// Notes for its folder and its repository what has just been approved for it.
    pub(super) fn remember(&self, limits: &Limits) -> Result<()> {
        if self.record.untrusted {
            self.remember_trust()?;
        }
        self.change_remembered(|remembered| remembered.narrow_to(limits))
    }

    /// Only where a plan has decided it: this can also lift a folder's mark.
    pub(super) fn remember_trust(&self) -> Result<()> {
        self.approvals().map_or(Ok(()), |approvals| approvals.set_untrusted(self.record.untrusted))
    }

    /// The rules that would have let through what was refused since `start`.
    pub fn blocked_since(&self, start: Timestamp) -> Result<BTreeSet<String>> {
        let events = self.network_log()?.since(start)?;
        Ok(events.iter().filter(|event| event.unlisted).map(|event| event.destination.rule()).collect())
    }

    /// A preset may be that of a pack which only the project file has so far.
    pub fn parse_rules(&self, texts: &[String]) -> Result<Vec<Rule>> {
        let mut packs = self.record.system.contents.packs.clone();
        let in_file = self.checkout()?.and_then(|checkout| self.machines.project_of(&checkout).ok());
        packs.extend(in_file.into_iter().flat_map(|project| project.packs));
        texts.iter().map(|text| project::allow_rule(text, &packs, &self.machines.catalog)).collect()
    }

    pub fn allow(&mut self, rules: &[Rule]) -> Result<()> {
        let mut allow = self.allowlist()?;
        let added = Allowlist::from_iter(rules.iter().cloned());
        allow.presets.extend(self.machines.presets([&added], Some(&self.record.system.build))?);
        allow.rules.extend(added.rules.clone());
        allow.by_user.extend(added.rules.clone());
        self.change_remembered(|limits| limits.allow.iter_mut().for_each(|own| own.rules.extend(added.rules.clone())))?;
        self.set_allowlist(Some(allow)).map(|()| self.brief())
    }

    pub fn deny(&mut self, rules: &[Rule]) -> Result<()> {
        let mut allow = self.allowlist()?;
        if let Some(unknown) = rules.iter().find(|rule| !allow.rules.contains(rule)) {
            let error = Error::not_found(format!("{} has no rule {unknown}", self.name));
            return Err(error.hint(format!("its rules are: {}", joined(&allow.rules, ", "))));
        }
        allow.rules.retain(|rule| !rules.contains(rule));
        allow.by_user.retain(|rule| !rules.contains(rule));
        allow.expand(&allow.presets.clone());
        self.change_remembered(|limits| {
            limits.allow.iter_mut().for_each(|own| own.rules.retain(|rule| !rules.contains(rule)));
        })?;
        self.set_allowlist(Some(allow)).map(|()| self.brief())
    }

    /// Restarts it if it runs.
    pub fn open_network(&mut self, progress: &dyn Progress) -> Result<()> {
        self.change_remembered(|limits| limits.allow = None)?;
        if self.record.allow.is_none() { Ok(()) } else { self.while_stopped(progress, |vm| vm.set_allowlist(None)) }
    }

    /// Restarts it if it runs.
    pub fn unlock(&mut self, progress: &dyn Progress) -> Result<()> {
        self.change_remembered(|limits| limits.locked = false)?;
        if !self.record.system.locked {
            return Ok(());
        }
        self.while_stopped(progress, |vm| {
            vm.resize(vm.record.size)?;
            vm.update(|record| record.system.locked = false)
        })
    }

    /// Lets it reach any public address until the result is dropped.
    pub fn learn(&self) -> Result<impl Sized + use<>> {
        self.guest()?.learn()
    }

    /// The rules that cover what it has reached since `start`, as presets where there are any.
    pub fn needed_since(&self, start: Timestamp) -> Result<BTreeSet<Rule>> {
        let catalog = &self.machines.catalog;
        let names =
            catalog.package_presets(&self.record.system.contents.packs)?.into_iter().chain(catalog.service_presets());
        let every = Allowlist::from_iter(names.map(Rule::Preset));
        let presets = self.machines.presets([&every], Some(&self.record.system.build))?;
        let events = self.network_log()?.since(start)?;
        let needed = events.iter().filter(|event| event.allowed && event.reason.is_none()).map(|event| {
            let preset =
                presets.iter().find(|(_, hosts)| hosts.all().iter().any(|rule| rule.covers(&event.destination)));
            preset.map_or_else(|| event.destination.rule(), |(name, _)| name.clone()).parse()
        });
        needed.collect()
    }

    fn allowlist(&self) -> Result<Allowlist> {
        self.record.allow.clone().ok_or_else(|| {
            Error::in_the_way(format!("the network of {} is open, so it has no allowlist", self.name))
                .hint("give it one under `network: allow:` in .project.yaml, or with `bothy up NAME --allow RULE`")
        })
    }

    fn approvals(&self) -> Option<Approvals<'_>> {
        self.record.folder.as_ref().map(|folder| Approvals::of(&self.machines.store, &folder.path))
    }

    fn change_remembered(&self, change: impl FnOnce(&mut Limits)) -> Result<()> {
        // A look at a stranger's branch says nothing about the user's own repository.
        let approvals = self.approvals().filter(|approvals| !(self.record.untrusted && approvals.is_linked_worktree()));
        approvals.map_or(Ok(()), |approvals| approvals.change_limits(change))
    }
}
