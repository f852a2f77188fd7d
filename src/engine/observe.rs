//! A VM as it really is: from its backend, from the guest, and only then from its record.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Locked, PATIENCE, Row, Vm, code, find, memory, network, setup};
use crate::backend::Power;
use crate::error::{Error, Result};
use crate::guest::home::Report;
use crate::host::{cancel, joined};
use crate::plan::{Code, Observed, Standing, State};
use crate::project::Folder;
use crate::workspace::{self, Head};

#[derive(Deserialize, Serialize)]
pub struct Seen {
    /// With nothing yet of how it stands to its checkout.
    pub observed: Observed,
    /// `None` if the guest was not asked, or has not answered.
    pub head_line: Option<String>,
    /// Why it has not.
    pub silence: Option<Error>,
}

impl Vm<'_> {
    /// `head` is the commit of the checkout in `folder`. If a running guest does not answer within `patience`, the
    /// record speaks for it, and the error comes along.
    pub fn observe(
        &self,
        (folder, head): (Option<&Folder>, Option<&Head>),
        patience: Duration,
    ) -> Result<(Observed, Option<Error>)> {
        let Seen { observed, head_line, silence } = self.machines.engine().observe(&self.name, &patience)?;
        let (record, checkout) = (&self.record, folder.map(|folder| &*folder.path));
        let guest_head = head_line.as_deref().map_or(record.code.head.clone(), workspace::parse_head);
        let code = compare_code(self, checkout, guest_head.as_ref(), head)?;
        let follows = record.can_follow() && !record.following.paused;
        // What it will have been sent by the time that `setup` runs.
        let was_asked = head_line.is_some() || silence.is_some();
        let catches_up = if follows { !was_asked } else { matches!(code, Code::Behind { blocked: false, .. }) };
        let copy = (&*self.workspace_notes(), &*record.code.dir);
        let setup_changes = workspace::changed_inputs(copy, checkout.filter(|_| catches_up), !record.untrusted)?;
        let observed = Observed {
            name: self.name.clone(),
            moved_from: folder.and_then(|folder| find::moved_from(self, folder)).map(|it| it.display().to_string()),
            code: match record.mount.is_some() && record.code.delivered {
                true => Code::Unrelated,
                false => code::recheck_code(self, code, head_line.as_deref()),
            },
            follows,
            has_cached_setup: setup::cached_inputs(self).exists(),
            setup_changes: if record.mount.is_some() { Vec::new() } else { setup_changes },
            // A named host has no say in these.
            ports: record.wanted_ports(),
            mount: record.mount.clone(),
            limits: record.limits(),
            untrusted: record.untrusted,
            secrets: record.secrets.named.clone(),
            ssh_agent: record.secrets.ssh_agent,
            ..observed
        };
        Ok((observed, silence))
    }

    pub fn standing(&self) -> Result<Standing> {
        let (limits, work) = (self.record.limits(), self.record.work());
        Ok(Standing { limits, work, ..self.machines.engine().standing(&self.name)? })
    }
}

pub fn observe(vm: &Vm, patience: Duration) -> Result<Seen> {
    let (record, instance) = (&vm.record, vm.instance());
    let asks_guest = vm.is_connected() && vm.is_running() && vm.backend().trouble(&instance).is_none();
    // Side by side, as either may take a tenth of a second.
    let (statuses, report) = std::thread::scope(|scope| {
        let statuses = scope.spawn(|| vm.backend().status(std::slice::from_ref(&instance)));
        let report = asks_guest.then(|| report(vm, patience)).transpose();
        (joined(statuses), report)
    });
    cancel::check()?;
    let (status, silence, report) = (statuses?[0], report.as_ref().err().cloned(), report.unwrap_or_default());
    if status.power == Power::DataDiskGone {
        let disk = vm.backend().disk_path(&record.data_disk);
        return Err(Error::failed(format!("the data disk of {} is gone: {}", vm.name, disk.display()))
            .hint(format!("put it back, or start afresh with `bothy rm {} --force`", vm.name)));
    }

    let current = vm.machines.cache().current(&record.system.image.key)?;
    let head_line = report.as_ref().map(|report| report.head_line.clone());
    let pins = vm.machines.cache().ancestry(&record.system.build)?.into_iter().flat_map(|build| build.pins);
    let contents = record.system.contents.clone();
    let observed = Observed {
        name: vm.name.clone(),
        wanted_name: record.wanted_name.clone(),
        moved_from: None,
        // Whatever is under way ends with it stopped.
        state: if !record.lifecycle.is_settled() { State::Stopped } else { Row::state(record, status.power) },
        base: contents.base,
        container: contents.container,
        packs: contents.packs,
        brought_packs: contents.brought_packs,
        apt: contents.apt,
        tools: contents.tools,
        pins: pins.collect(),
        memory_misfit: record.lifecycle.has_memory().then(|| memory::misfit(vm, &memory::file_of(vm), true)).flatten(),
        image: record.system.image.clone(),
        image_was_refreshed: current.is_some_and(|build| build.id != record.system.build),
        size: status.size,
        ports: record.wanted_ports(),
        start: record.start.clone(),
        code: Code::Unrelated,
        follows: false,
        mount: record.mount.clone(),
        marketplaces: record.claude.marketplaces.clone(),
        is_throwaway: record.expiry.is_some_and(|expiry| expiry.removes),
        has_ttl: record.expiry.is_some(),
        start_is_running: report.as_ref().is_some_and(|report| report.start_is_running),
        setup_is_running: report.as_ref().is_some_and(|report| report.setup_is_running),
        services: record.services.clone(),
        service_statuses: report.as_ref().map(|report| report.services.clone()).unwrap_or_default(),
        path: record.path.clone(),
        vars: report.map_or_else(|| record.vars.clone(), |report| report.shown_vars(&record.vars)),
        setup: record.setup.clone(),
        has_cached_setup: false,
        setup_changes: Vec::new(),
        repo: record.code.repo.clone(),
        limits: record.limits(),
        enforcement: record.enforcement,
        untrusted: record.untrusted,
        unconfined: !asks_guest && record.lifecycle.is_settled() && network::is_unconfined(vm),
        secrets: record.secrets.named.clone(),
        secrets_are_due: record.secrets.due,
        ssh_agent: record.secrets.ssh_agent,
    };
    Ok(Seen { observed, head_line, silence })
}

fn compare_code(vm: &Vm, checkout: Option<&Path>, guest: Option<&Head>, host: Option<&Head>) -> Result<Code> {
    let code = &vm.record.code;
    if !code.delivered {
        return Ok(Code::Undelivered);
    }
    let (Some(checkout), Some(host), None) = (checkout, host, &code.repo) else { return Ok(Code::Unrelated) };
    let Some(guest) = guest else { return Ok(Code::Differs) };
    if guest.commit == host.commit {
        return Ok(Code::Same);
    }
    let commit = |head: &Head| head.commit.clone().unwrap_or_default();
    Ok(workspace::commits_ahead(checkout, guest, host)?.map_or(Code::Differs, |commits| Code::Behind {
        commits,
        from: commit(guest),
        to: commit(host),
        blocked: code.blocked_commit == host.commit,
    }))
}

fn report(vm: &Vm, patience: Duration) -> Result<Report> {
    cancel::within("an answer", patience, || vm.guest()?.report())
}

/// Before it goes down, if it answers.
pub fn last_report(vm: &Vm) -> Option<Report> {
    let can_answer =
        vm.guest().is_ok_and(|guest| guest.is_connected()) && vm.backend().trouble(&vm.instance()).is_none();
    can_answer.then(|| report(vm, PATIENCE).ok()).flatten()
}

/// The next plan is made while it cannot be asked.
pub fn note_head_and(vm: &mut Locked, report: Option<&Report>, change: impl FnOnce(&mut Record)) -> Result<()> {
    let code = report.map(|report| code::code_as_reported(vm, report));
    vm.update(|record| {
        if let Some(code) = code {
            record.code = code;
        }
        change(record);
    })
}
