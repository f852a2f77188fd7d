//! The rules: which difference takes which action, and in what order.

use std::time::Duration;

use super::{
    Action, Change, Code, Desired, Mount, Observed, Outcome, Plan, Setup, SetupChoice, State, Step, Ttl, image,
    network, secrets, services,
};
use crate::project::{Admission, Project, any_is_silent};
use crate::size::Size;

pub fn plan(desired: &Desired, observed: Option<&Observed>) -> Plan {
    let mut plan = Plan { vm: desired.vm_name.clone(), ..Plan::default() };
    match observed {
        None => create(&mut plan, desired),
        Some(observed) => Planner { plan: &mut plan, desired, project: &desired.project, observed }.reconcile(),
    }
    for vm in &desired.mounted_in {
        plan.warnings.push(format!("this project lies in a folder that the VM {vm} can write to"));
    }
    if let Some(container) = desired.project.container.as_ref().filter(|_| plan.limits.locked && plan.makes_a_system())
    {
        plan.warnings.push(format!("the lock holds only if {} has left no way to root", container.origin.title()));
    }
    if desired.mount.is_some() && desired.project.repo.is_some() {
        plan.warnings.push("a mount is the checkout itself, so `repo` is not cloned".to_owned());
    }
    plan.changes.extend(image::lock(desired, if observed.is_some() { Action::Live } else { Action::Create }));
    if (plan.makes_a_system() || desired.has_to_pin()) && !desired.layers_to_build.is_empty() {
        let layers = desired.layers_to_build.join(", ");
        plan.costs.insert(0, format!("The image is built first, in minutes: {layers}."));
    }
    plan
}

fn create(plan: &mut Plan, desired: &Desired) {
    let (project, action) = (&desired.project, Action::Create);
    let code = match (&project.repo, &desired.folder) {
        _ if desired.mount.is_some() => Some(mount_change(plan, action, None, desired)),
        (Some(repo), _) => Change::of_value("repo", action, None, Some(repo)),
        (None, Some(folder)) => Some(Change::new("code", action, (), folder, format!("a copy of {folder}"))),
        (None, None) => None,
    };
    let fixed = [
        Change::of_value("vm", action, None, Some(&desired.vm_name)),
        image::container(action, None, project).or_else(|| Change::of_value("base", action, None, Some(&project.base))),
        Change::of_list("packs", action, &[], &project.packs),
        Change::of_list("apt", action, &[], &project.apt),
        Change::of_value("cpus", action, None, Some(project.cpus)),
        Change::of_value("memory", action, None, Some(project.memory)),
        Change::of_value("disk", action, None, Some(project.disk)),
        code,
        Change::of_list("ports", action, &[], &project.ports),
        Change::of_list("claude.marketplaces", action, &[], project.marketplaces()),
        desired.ttl.and_then(Ttl::length).map(|ttl| ttl_change(action, ttl, true)),
    ];
    plan.changes.extend(fixed.into_iter().flatten());
    plan.changes.extend(image::tools(action, &Default::default(), project));
    plan.changes.extend(image::brought_packs(action, &[], &project.brought_packs));
    plan.changes.extend(Change::of_map("vars", action, &Default::default(), &project.vars));
    plan.changes.extend(path_change(action, &[], &project.path));
    plan.changes.extend(desired.admission.iter().flat_map(|admission| admission_changes(action, admission)));
    let distrust = desired.consent.untrusted.then(|| trust_change(action, true));
    plan.changes.extend(distrust);
    network::decide(plan, desired, None);
    let approve_secrets = secrets::decide(plan, desired, None);
    let deliver_secrets = approve_secrets.is_some().then_some(Step::DeliverSecrets);
    let [setup, start] = [("setup", &project.setup), ("start", &project.start)]
        .map(|(key, script)| script.as_deref().map(|script| Change::of_script(key, action, None, Some(script))));
    let cached = desired.setup == SetupChoice::Cached;
    let setup = setup.map(|setup| if cached { Change { cached, ..setup.headed("from the cache") } } else { setup });
    plan.changes.extend(setup.into_iter().chain(start));
    plan.changes.extend(services::changes(action, &Default::default(), &project.services));

    let steps = [
        Some(Step::Create(project.size())),
        (desired.consent.has_own_files && !desired.consent.untrusted).then_some(Step::AddOwnFiles),
        desired.consent.grants_from.clone().map(Step::TakeGrants),
        approve_secrets,
        deliver_secrets,
        (!project.vars.is_empty()).then(|| Step::SetVars(project.vars.clone())),
        (!project.path.is_empty()).then(|| Step::SetPath(project.path.clone())),
        (!project.ports.is_empty()).then(|| Step::SetPorts(project.ports.clone())),
        (!project.marketplaces().is_empty()).then(|| Step::SetMarketplaces(project.marketplaces().to_vec())),
        project.start.is_some().then(|| Step::ApproveStart(project.start.clone())),
        (!project.services.is_empty()).then(|| Step::ApproveServices(project.services.clone())),
        desired.admission.clone().map(Step::Admit),
        desired.mount.is_none().then(|| Step::DeliverCode(project.repo.clone())),
        secrets::after_code(desired).filter(|_| desired.mount.is_none()),
        project.setup.clone().map(if cached { Step::ReuseSetup } else { Step::RunSetup }),
        project.start.clone().map(Step::LaunchStart),
    ];
    plan.steps.extend(steps.into_iter().flatten());
    services::launch(plan, project, None);
    await_ports(plan, project);
}

/// Their order counts.
fn path_change(action: Action, from: &[String], to: &[String]) -> Option<Change> {
    let summary = if to.is_empty() { "the usual PATH alone".to_owned() } else { to.join(", ") };
    (from != to).then(|| Change::new("path", action, (action != Action::Create).then_some(from), to, summary))
}

/// For what has been launched and does not say when it is ready.
fn await_ports(plan: &mut Plan, project: &Project) {
    let of_start = plan.steps.iter().any(|step| matches!(step, Step::LaunchStart(_)));
    let of_services = plan.steps.iter().any(|step| matches!(step, Step::LaunchServices(_)))
        && any_is_silent(&project.services)
        && !project.ports.is_empty();
    plan.steps.extend((of_start || of_services).then_some(Step::AwaitPorts { of_start }));
}

fn admission_changes(action: Action, admission: &Admission) -> impl Iterator<Item = Change> {
    const MOST_SHOWN: usize = 50;
    let kinds = [
        ("files.included", "ignored, and named in .worktreeinclude", &admission.newly_named),
        ("files.unignored", "ignored until now", &admission.unignored),
    ];
    kinds.into_iter().filter(|(.., files)| !files.is_empty()).map(move |(key, why, files)| {
        let shown = Vec::from_iter(files.iter().take(MOST_SHOWN).map(|file| file.replace('\n', "\\n"))).join(", ");
        let more = files.len().checked_sub(MOST_SHOWN + 1).map(|count| format!(" and {} more", count + 1));
        Change::new(key, action, (), files, format!("{why}: {shown}{}", more.unwrap_or_default()))
    })
}

fn mount_change(plan: &mut Plan, action: Action, from: Option<&str>, desired: &Desired) -> Change {
    let Some(Mount { path, guards_git }) = &desired.mount else {
        return Change::new("workspace", action, "mount", "copy", "work in a copy, and share no folder".to_owned());
    };
    plan.costs.push(match guards_git {
        true => {
            "Its .git is read-only there. Any other file that you run on the host may have been changed.".to_owned()
        }
        false => {
            "Nothing keeps the VM from writing git hooks or settings there, which git on the host would run.".to_owned()
        }
    });
    let from = (action != Action::Create).then_some(if from.is_some() { "mount" } else { "copy" });
    Change::new("workspace", action, from, "mount", format!("the VM can write to {path}"))
}

fn ttl_change(action: Action, ttl: Duration, removes: bool) -> Change {
    let span = jiff::SignedDuration::try_from(ttl).unwrap_or_default();
    let summary = match removes {
        true => format!("it is removed in {span:#}, or stopped if it holds unsaved work"),
        false => format!("it is stopped in {span:#}"),
    };
    Change::new("ttl", action, (), ttl.as_secs(), summary)
}

fn trust_change(action: Action, untrusted: bool) -> Change {
    let summary = match untrusted {
        true => "a copy, locked, package presets only and no secrets, whatever the file asks for",
        false => "the file counts again; the VM's network and lock stay as they are",
    };
    Change::new("untrusted", action, !untrusted, untrusted, summary.to_owned())
}

struct Planner<'a> {
    plan: &'a mut Plan,
    desired: &'a Desired,
    project: &'a Project,
    observed: &'a Observed,
}

impl Planner<'_> {
    fn reconcile(&mut self) {
        self.identity();
        network::decide(self.plan, self.desired, Some(self.observed));
        let approve_secrets = secrets::decide(self.plan, self.desired, Some(self.observed));
        let secrets_are_due = approve_secrets.is_some() || self.observed.secrets_are_due;
        self.plan.steps.extend(approve_secrets);
        self.power();
        if secrets_are_due || (self.plan.powers_on() && secrets::are_in_play(self.desired, Some(self.observed))) {
            self.plan.steps.push(Step::DeliverSecrets);
        }
        services::end_outdated(self.plan, self.desired, self.observed);
        self.vars();
        self.path();
        self.ports();
        self.marketplaces();
        // Approved before `setup`, so that a failed one does not bring the question back.
        self.approve_start();
        services::approve(self.plan, self.project, self.observed);
        self.code();
        if matches!(self.plan.steps.last(), Some(Step::DeliverCode(_))) {
            self.plan.steps.extend(secrets::after_code(self.desired));
        }
        if let Some(admission) = &self.desired.admission {
            self.plan.changes.extend(admission_changes(Action::Live, admission));
            self.plan.steps.push(Step::Admit(admission.clone()));
        }
        self.setup();
        self.launch_start();
        services::launch(self.plan, self.project, Some(self.observed));
        await_ports(self.plan, self.project);
    }

    fn identity(&mut self) {
        let (desired, observed) = (self.desired, self.observed);
        if let (Some(from), Some(to)) = (&observed.moved_from, &desired.folder) {
            let summary = format!("adopt this VM, whose folder has moved here from {from}");
            self.change(Change::new("folder", Action::Live, from, to, summary), Step::Adopt);
            self.plan.steps.push(Step::RememberLimits);
        }
        if observed.wanted_name != self.project.name {
            let (from, to) = (&observed.name, &desired.vm_name);
            let summary = format!("{from} → {to}; it is the same VM, with all its work");
            let step = Step::Rename { name: to.clone(), wanted_name: self.project.name.clone() };
            self.change(Change::new("name", Action::Live, from, to, summary), step);
        }
        let ttl = match desired.ttl {
            Some(Ttl::After(length)) => Some(ttl_change(Action::Live, length, observed.is_throwaway)),
            Some(Ttl::Off) if observed.has_ttl => {
                Some(Change::new("ttl", Action::Live, (), (), "it no longer ends by itself".to_owned()))
            }
            _ => None,
        };
        if let Some((change, ttl)) = ttl.zip(desired.ttl) {
            self.change(change, Step::SetTtl(ttl));
        }
        let untrusted = desired.consent.untrusted;
        if untrusted != observed.untrusted {
            self.change(trust_change(Action::Live, untrusted), Step::SetUntrusted(untrusted));
            self.plan.steps.push(if untrusted { Step::RememberLimits } else { Step::RememberTrust });
        }
    }

    fn power(&mut self) {
        let state = self.observed.state;
        let rebuilds = self.rebuild_reasons();
        let size = self.size();
        let resizes = size != self.observed.size;
        let (from, to) = (&self.observed.limits.allow, &self.plan.limits.allow);
        let set_allowlist = (from != to).then_some([Step::RememberLimits, Step::SetAllowlist]);
        let restarts = resizes || from.is_some() != to.is_some() || self.observed.unconfined;
        let set_enforcement =
            network::new_enforcement(self.plan, self.desired, self.observed).map(Step::SetEnforcement);
        let set_mount = self.mount();
        let misfit = self.observed.memory_misfit.as_ref().filter(|_| state == State::Suspended && !rebuilds);
        if let Some(why) = misfit {
            let summary = format!("give up its saved memory, which no longer fits: {why}");
            self.change(Change::new("memory.saved", Action::Restart, why, (), summary), Step::DropMemory);
        }
        let restarts = restarts || set_mount.is_some() || set_enforcement.is_some() || misfit.is_some();
        // A new system brings its own, so that the old one never runs with less than it had.
        let set_enforcement = set_enforcement.filter(|_| !rebuilds || self.observed.limits.allow.is_none());
        let settings = set_enforcement.into_iter().chain(set_allowlist.into_iter().flatten()).chain(set_mount);
        if rebuilds {
            self.plan.steps.extend(settings);
            let locks = self.plan.limits.locked && !self.observed.limits.locked;
            self.plan.steps.extend(locks.then_some(Step::RememberLimits));
            // The new image may have other package mirrors.
            self.plan.steps.extend([Step::Rebuild(size), Step::SetAllowlist]);
            self.cost("The system disk is replaced: what was installed or changed outside the home folder is lost.");
            self.cost("The home folder, with the code, and the packs' databases are kept.");
        } else {
            if state != State::Running {
                let summary = if state == State::Suspended && !restarts { "resume it" } else { "boot it" };
                self.plan.changes.push(Change::new("vm", Action::Start, state, State::Running, summary.to_owned()));
            }
            let stops = state == State::Running && restarts;
            self.plan.steps.extend(stops.then_some(Step::Stop));
            self.plan.steps.extend(settings);
            self.plan.steps.extend(resizes.then_some(Step::Resize(size)));
            self.plan.steps.extend((stops || state != State::Running).then_some(Step::Start));
        }
        if (rebuilds || restarts) && matches!(state, State::Running | State::Suspended) {
            self.cost("Programs that run in the VM are ended.");
        }
    }

    fn mount(&mut self) -> Option<Step> {
        let (from, to) = (self.observed.mount.as_deref(), self.desired.mount.as_ref().map(|mount| &*mount.path));
        let change = (from != to).then(|| mount_change(self.plan, Action::Restart, from, self.desired))?;
        self.plan.changes.push(change);
        Some(Step::SetMount(to.map(str::to_owned)))
    }

    /// Lists them, and says whether there are any.
    fn rebuild_reasons(&mut self) -> bool {
        let (desired, observed) = (self.desired, self.observed);
        let mut changes = image::changes(desired, observed);
        let locks = self.plan.limits.locked && !observed.limits.locked;
        if changes.is_empty() && !locks {
            if observed.state == State::Missing {
                changes.push(image::whole(desired, observed, "its system disk is gone"));
            } else if desired.force_rebuild {
                changes.push(image::whole(desired, observed, "a fresh system from the newest cached image"));
            } else if observed.is_outdated(desired) {
                let is_unknown = |name: &&String| !observed.pins.contains_key(*name);
                for name in self.project.pins.keys().filter(is_unknown) {
                    self.warn(format!("the VM is older than the lockfile, and may have another version of {name}"));
                }
                self.warn(format!("a newer image exists; `bothy rebuild {}` moves to it", desired.vm_name));
            }
        }
        let any = locks || !changes.is_empty();
        self.plan.changes.extend(changes);
        any
    }

    fn size(&mut self) -> Size {
        let (now, mut size) = (self.observed.size, self.project.size());
        if size.disk < now.disk {
            self.warn(format!("a disk cannot shrink: it stays at {}, not {}", now.disk, size.disk));
            size.disk = now.disk;
        }
        let changes = [
            Change::of_value("cpus", Action::Restart, Some(now.cpus), Some(size.cpus)),
            Change::of_value("memory", Action::Restart, Some(now.memory), Some(size.memory)),
            Change::of_value("disk", Action::Restart, Some(now.disk), Some(size.disk)),
        ];
        self.plan.changes.extend(changes.into_iter().flatten());
        size
    }

    fn vars(&mut self) {
        let vars = &self.project.vars;
        let changes = Change::of_map("vars", Action::Live, &self.observed.vars, vars);
        // A stopped guest could not say what it has, and a new system has none.
        let unknown = self.plan.powers_on() && !(self.plan.makes_a_system() && vars.is_empty());
        if unknown || !changes.is_empty() {
            self.plan.steps.push(Step::SetVars(vars.clone()));
        }
        self.plan.changes.extend(changes);
    }

    fn path(&mut self) {
        if let Some(change) = path_change(Action::Live, &self.observed.path, &self.project.path) {
            self.change(change, Step::SetPath(self.project.path.clone()));
        }
    }

    fn ports(&mut self) {
        if let Some(change) = Change::of_list("ports", Action::Live, &self.observed.ports, &self.project.ports) {
            self.change(change, Step::SetPorts(self.project.ports.clone()));
        }
    }

    fn marketplaces(&mut self) {
        let (from, to) = (&self.observed.marketplaces, self.project.marketplaces());
        if let Some(change) = Change::of_list("claude.marketplaces", Action::Live, from, to) {
            self.change(change, Step::SetMarketplaces(to.to_vec()));
        }
    }

    fn approve_start(&mut self) {
        let (from, to) = (&self.observed.start, &self.project.start);
        if from != to {
            // A resumed guest may be running the old one.
            self.plan.steps.extend(from.is_some().then_some(Step::EndStart));
            let change = Change::of_script("start", Action::Live, from.as_deref(), to.as_deref());
            self.change(change, Step::ApproveStart(to.clone()));
        }
    }

    fn code(&mut self) {
        if self.desired.mount.is_some() {
            return;
        }
        let (from, to) = (&self.observed.repo, &self.project.repo);
        let source = to.as_deref().unwrap_or("the checkout");
        if from != to {
            let summary = format!("work in {source}, in a folder of its own; the present folder stays beside it");
            self.plan.steps.extend(self.project.start.is_some().then_some(Step::EndStart));
            return self.change(Change::new("repo", Action::Live, from, to, summary), Step::DeliverCode(to.clone()));
        }
        match &self.observed.code {
            Code::Undelivered => {
                let change = Change::new("code", Action::Live, (), source, format!("bring in {source}"));
                self.change(change, Step::DeliverCode(to.clone()));
            }
            Code::Behind { .. } if self.observed.follows => {}
            Code::Behind { commits, from, to, blocked } => {
                let count = if *commits == 1 { "1 commit".to_owned() } else { format!("{commits} commits") };
                if *blocked {
                    self.warn(format!("work in the VM keeps out {count} of the checkout; `bothy sync` says which"));
                } else {
                    let summary = format!("fast-forward by {count}");
                    self.change(Change::new("code", Action::Live, from, to, summary), Step::FastForward);
                }
            }
            Code::Unrelated | Code::Same | Code::Differs => {}
        }
    }

    fn setup(&mut self) {
        let Some(script) = &self.project.setup else { return };
        let last = self.observed.setup.as_ref();
        let starts_afresh = self.plan.makes_a_system()
            || self.observed.mount.is_some() != self.desired.mount.is_some()
            || (self.desired.mount.is_none() && self.observed.repo != self.project.repo);
        let change = Change::of_script("setup", Action::Live, last.map(|last| &*last.script), Some(script));
        let (choice, inputs) = (self.desired.setup, &self.observed.setup_changes);
        match last.filter(|last| !starts_afresh && choice != SetupChoice::Always && last.outcome != Outcome::Unfinished)
        {
            None if self.observed.has_cached_setup && !starts_afresh && choice != SetupChoice::Always => {
                self.change(
                    Change { cached: true, ..change.headed("from the cache") },
                    Step::ReuseSetup(script.clone()),
                );
            }
            None => self.change(change, Step::RunSetup(script.clone())),
            Some(last) if &last.script != script => {
                self.warn("setup has changed since it ran; `bothy up --setup` runs the new one".to_owned());
            }
            Some(last) if last.outcome == Outcome::Failed => {
                self.warn(format!("setup failed: {}", Setup::AFTER_FAILURE));
            }
            Some(_) if inputs.is_empty() => {}
            Some(_) if choice == SetupChoice::FirstOnly => {
                self.warn(format!("setup is due: {}", Setup::why_due(inputs)))
            }
            Some(_) => {
                // They would go on with what it is about to replace.
                let services = std::collections::BTreeSet::from_iter(self.project.services.keys().cloned());
                if !self.observed.service_statuses.is_empty() || self.observed.start_is_running {
                    self.cost("The services and `start` restart after setup.");
                }
                self.plan.steps.extend((!services.is_empty()).then_some(Step::EndServices(services)));
                self.plan.steps.extend(self.project.start.is_some().then_some(Step::EndStart));
                let change = change.headed(&format!("again, as {}", Setup::why_due(inputs)));
                self.change(Change { inputs: inputs.clone(), ..change }, Step::RenewSetup(script.clone()));
                self.cost("`bothy up --no-setup` leaves setup for later.");
            }
        }
    }

    fn launch_start(&mut self) {
        let sets_a_variable = |change: &Change| {
            change.key == "path" || matches!(change.key.split_once('.'), Some(("vars" | "secrets", _)))
        };
        let is_replaced = self.observed.start != self.project.start || self.plan.steps.contains(&Step::EndStart);
        if !self.observed.start_is_running || is_replaced || self.plan.powers_on() {
            self.plan.steps.extend(self.project.start.clone().map(Step::LaunchStart));
        } else if self.plan.changes.iter().any(sets_a_variable) {
            self.cost("`start` keeps the variables that it began with, until `bothy restart`.");
        }
    }

    fn change(&mut self, change: Change, step: Step) {
        self.plan.changes.push(change);
        self.plan.steps.push(step);
    }

    fn warn(&mut self, warning: String) {
        self.plan.warnings.push(warning);
    }

    fn cost(&mut self, cost: &str) {
        self.plan.costs.push(cost.to_owned());
    }
}
