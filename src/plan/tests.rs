//! The planner against a model of `apply`, on seeded random projects and VMs.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::network::allowlist::Allowlist;
use crate::network::allowlist::Hosts;
use crate::project::Defaults;
use crate::project::Network;
use crate::project::Service;
use crate::protocol::service::State as ServiceState;
use crate::size::Bytes;

fn words(all: &[&str]) -> impl Strategy<Value = Vec<String>> + use<> {
    subsequence(all.iter().map(|&word| word.to_owned()).collect::<Vec<_>>(), 0..=all.len())
}

fn maybe(all: &[&str]) -> impl Strategy<Value = Option<String>> + use<> {
    select(all.iter().map(|&word| Some(word.to_owned())).chain([None]).collect::<Vec<_>>())
}

prop_compose! {
    fn service()(run in "[xy]", vars in proptest::collection::btree_map("A", "z", 0..2)) -> Service {
        Service { run, vars, ..Service::default() }
    }
}

prop_compose! {
    fn desired()(
        (name, base, repo) in (select(&["shop", "store"][..]), select(&["a", "b"][..]), maybe(&["acme/shop"])),
        (packs, apt, own, release) in (words(&["node", "python"]), words(&["sl"]), 0..2, 0..2),
        (cpus, memory, disk) in (1..3_u32, 1..3_u64, 8..10_u64),
        vars in proptest::collection::btree_map("[AB]", "[xy]", 0..3),
        ports in subsequence(vec![Port { host: 80, guest: 80 }, Port { host: 81, guest: 80 }], 0..=2).prop_shuffle(),
        (setup, start) in (maybe(&["make", "npm ci"]), maybe(&["serve", "watch"])),
        (force_setup, force_rebuild) in (prop::bool::weighted(0.1), prop::bool::weighted(0.1)),
        (allow, locked) in (prop::option::of(words(&["npm", "a.example", "x.a.example", "host:22"])), prop::bool::weighted(0.2)),
        (path, services) in (words(&["bin", "tools"]).prop_shuffle(), prop::collection::btree_map("web|worker", service(), 0..3)),
        mounts in prop::bool::weighted(0.2),
        (secrets, may_grant, mirror) in (words(&["SET", "UNSET"]), any::<bool>(), select(&["a.test:80", "b.test:80"][..])),
    ) -> Desired {
        let image = ImageIdentity { key: format!("{base} {packs:?} {apt:?} {own} {release}"), own_digest: format!("{own}") };
        let (base, memory, disk) = (base.to_owned(), Bytes::gib(memory), Bytes::gib(disk));
        let defaults = Project::with_defaults(name, &Defaults::default());
        let project = Project { base, repo, packs, apt, cpus, memory, disk, vars, ports, setup, start, ..defaults };
        let project = Project { network: Some(Network { allow, locked }), secrets, path, services, ..project };
        let consent = Consent {
            presets: [("npm".to_owned(), Hosts { vouched: [mirror.parse().unwrap()].into(), ..Hosts::default() })].into(),
            secrets: [("SET".to_owned(), Offer { granted: false, is_file: true, is_bound: false, id: String::new(), description: String::new() })].into(),
            may_grant,
            ..Consent::default()
        };
        let mount = mounts.then(|| Mount { path: "/shop".to_owned(), guards_git: true });
        let (vm_name, folder) = (format!("{name}-2"), Some("/shop".to_owned()));
        Desired { project, vm_name, folder, image, layers_to_build: Vec::new(), setup: SetupChoice::forced_if(force_setup), tools_to_lock: BTreeSet::new(), force_rebuild, consent, mount, mounted_in: Vec::new(), ttl: None, for_one_command: false, for_a_lease: false, admission: None }
    }
}

prop_compose! {
    /// A VM that was made for some other project file, and has lived since.
    fn observed()(
        earlier in desired(),
        state in select(&[State::Running, State::Stopped, State::Suspended, State::Missing][..]),
        outcome in select(&[Outcome::Done, Outcome::Failed, Outcome::Unfinished][..]),
        code in select(vec![Code::Undelivered, Code::Same, Code::Differs, behind(false), behind(true)]),
        (moved_from, start_exited, image_was_refreshed) in (maybe(&["/old"]), any::<bool>(), any::<bool>()),
        is_open in prop::bool::weighted(0.2),
        (setup_changes, memory_misfit) in (words(&["package.json"]), maybe(&["another processor"])),
    ) -> Observed {
        let mut vm = apply(&plan(&earlier, None), &earlier, None);
        vm.start_is_running &= !start_exited && matches!(state, State::Running | State::Suspended);
        vm.service_statuses.retain(|_, _| matches!(state, State::Running | State::Suspended));
        vm.service_statuses.values_mut().filter(|_| start_exited).take(1).for_each(|it| it.state = ServiceState::Failed);
        vm.limits.allow.take_if(|_| is_open);
        vm.enforcement = if moved_from.is_some() { Enforcement::Guest } else { Enforcement::Host };
        let setup = vm.setup.take().map(|setup| Setup { outcome, ..setup });
        if let Some(allow) = vm.limits.allow.as_mut().filter(|_| start_exited) {
            allow.by_user.insert("host:5432".parse().unwrap());
            allow.rules.extend(allow.by_user.clone());
            vm.unconfined = state == State::Running && image_was_refreshed;
        }
        Observed { state, code, moved_from, image_was_refreshed, setup, setup_changes, memory_misfit, ..vm }
    }
}

fn behind(blocked: bool) -> Code {
    Code::Behind { commits: 2, from: "a".into(), to: "b".into(), blocked }
}

fn fresh(desired: &Desired, size: Size, limits: Limits) -> Observed {
    let project = desired.project.clone();
    Observed {
        follows: false,
        name: desired.vm_name.clone(),
        wanted_name: project.name,
        moved_from: None,
        state: State::Running,
        base: project.base,
        container: project.container,
        packs: project.packs,
        brought_packs: project.brought_packs,
        apt: project.apt,
        tools: project.tools,
        pins: project.pins,
        memory_misfit: None,
        has_cached_setup: false,
        setup_changes: Vec::new(),
        image: desired.image.clone(),
        image_was_refreshed: false,
        size,
        vars: BTreeMap::new(),
        ports: Vec::new(),
        start: None,
        start_is_running: false,
        path: Vec::new(),
        services: Services::new(),
        service_statuses: BTreeMap::new(),
        setup: None,
        setup_is_running: false,
        repo: None,
        code: Code::Undelivered,
        mount: desired.mount.clone().map(|mount| mount.path),
        marketplaces: Vec::new(),
        is_throwaway: false,
        has_ttl: false,
        limits,
        enforcement: desired.consent.enforcement,
        untrusted: desired.consent.untrusted,
        unconfined: false,
        secrets: BTreeSet::new(),
        secrets_are_due: false,
        ssh_agent: false,
    }
}

/// Panics at a step that the real VM could not take.
fn apply(plan: &Plan, desired: &Desired, observed: Option<&Observed>) -> Observed {
    let (mut vm, steps) = match (observed, &plan.steps[..]) {
        (None, [Step::Create(size), rest @ ..]) => (fresh(desired, *size, plan.limits.clone()), rest),
        (observed, steps) => (observed.expect("a first step that creates").clone(), steps),
    };
    for step in steps.iter().cloned() {
        let needs_guest = !matches!(step, Step::Adopt | Step::Rename { .. } | Step::Rebuild(_) | Step::Resize(_))
            && !matches!(
                step,
                Step::RememberLimits
                    | Step::RememberTrust
                    | Step::SetUntrusted(_)
                    | Step::SetMount(_)
                    | Step::SetAllowlist
                    | Step::DropMemory
                    | Step::SetEnforcement(_)
                    | Step::ApproveSecrets { .. }
            );
        assert!(vm.state == State::Running || !needs_guest || step == Step::Start, "{step:?} on {:?}", vm.state);
        match step {
            Step::Create(_) => panic!("the VM exists"),
            Step::Adopt => vm.moved_from = None,
            Step::Rename { name, wanted_name } => (vm.name, vm.wanted_name) = (name, wanted_name),
            Step::Rebuild(size) => {
                let fresh = fresh(desired, size, Limits { locked: plan.limits.locked, ..vm.limits });
                let Observed {
                    name, wanted_name, moved_from, ports, start, repo, code, secrets, path, services, ..
                } = vm;
                vm = Observed {
                    name,
                    wanted_name,
                    moved_from,
                    ports,
                    start,
                    repo,
                    code,
                    secrets,
                    path,
                    services,
                    ..fresh
                };
            }
            Step::SetMarketplaces(marketplaces) => vm.marketplaces = marketplaces,
            Step::SetTtl(_) | Step::RememberLimits | Step::RememberTrust => {}
            Step::SetMount(mount) => (vm.mount, vm.state, vm.start_is_running) = (mount, State::Stopped, false),
            Step::SetEnforcement(by) => vm.enforcement = by,
            Step::SetUntrusted(untrusted) => vm.untrusted = untrusted,
            Step::SetAllowlist => {
                vm.unconfined |= vm.state == State::Running && vm.limits.allow.is_none() && plan.limits.allow.is_some();
                vm.limits.allow.clone_from(&plan.limits.allow);
            }
            Step::ApproveSecrets { named, grant, .. } => {
                assert!(grant.is_empty() || desired.consent.may_grant);
                (vm.secrets, vm.secrets_are_due) = (named, true);
            }
            Step::DeliverSecrets => vm.secrets_are_due = false,
            Step::Stop => (vm.state, vm.start_is_running, vm.unconfined) = (State::Stopped, false, false),
            Step::DropMemory => {
                assert!(plan.needs_approval(), "suspended programs end unasked");
                (vm.state, vm.start_is_running) = (State::Stopped, false);
            }
            Step::Resize(size) => {
                assert_ne!(vm.state, State::Running);
                (vm.size, vm.state, vm.start_is_running) = (size, State::Stopped, false);
            }
            Step::Start => {
                assert!(vm.state == State::Stopped || (vm.state == State::Suspended && vm.memory_misfit.is_none()));
                vm.state = State::Running;
            }
            Step::SetVars(vars) => {
                for name in vm.service_statuses.keys() {
                    let given = |vars: &BTreeMap<_, _>| {
                        BTreeMap::from_iter(vars.clone().into_iter().chain(vm.services[name].vars.clone()))
                    };
                    assert_eq!(given(&vars), given(&vm.vars), "{name} runs on with its old variables");
                }
                vm.vars = vars;
            }
            Step::SetPath(path) => {
                assert!(vm.service_statuses.is_empty(), "a service runs on with the old PATH");
                vm.path = path;
            }
            Step::EndServices(names) => vm.service_statuses.retain(|name, _| !names.contains(name)),
            Step::ApproveServices(services) => {
                assert!(vm.service_statuses.keys().all(|name| services.get(name) == vm.services.get(name)));
                vm.services = services;
            }
            Step::LaunchServices(names) => {
                assert!(vm.services == desired.project.services && vm.vars == desired.project.vars);
                vm.service_statuses.extend(names.into_iter().map(|name| (name, Status::default())));
            }
            Step::AwaitServices(names) => {
                names.iter().for_each(|name| vm.service_statuses.get_mut(name).unwrap().state = ServiceState::Ready);
            }
            Step::AwaitPorts { of_start } => assert!(vm.start_is_running || !of_start),
            Step::SetPorts(ports) => vm.ports = ports,
            Step::EndStart => vm.start_is_running = false,
            Step::ApproveStart(start) => {
                assert!(!vm.start_is_running, "the old start runs on");
                vm.start = start;
            }
            Step::DeliverCode(repo) => (vm.repo, vm.code) = (repo, Code::Same),
            Step::DeliverFiles => assert!(vm.code == Code::Same && vm.secrets.contains("SET")),
            Step::FastForward => vm.code = Code::Same,
            Step::RunSetup(script) | Step::RenewSetup(script) => {
                assert!(
                    (vm.mount.is_some() || (vm.code != Code::Undelivered && vm.code != behind(false)))
                        && vm.vars == desired.project.vars
                );
                assert!(vm.limits == plan.limits && !vm.unconfined && !vm.secrets_are_due, "the policy comes first");
                (vm.setup, vm.setup_changes) = (Some(Setup { script, outcome: Outcome::Done }), Vec::new());
            }
            Step::LaunchStart(script) => {
                assert_eq!(vm.start, Some(script), "it was not approved");
                vm.start_is_running = true;
            }
            other => panic!("{other:?} is no step of these plans"),
        }
        if vm.state == State::Stopped {
            vm.service_statuses.clear();
        }
    }
    vm
}

/// With no flags, and with the grants that a plan has made.
fn afterwards(mut desired: Desired) -> Desired {
    desired.consent.secrets.values_mut().for_each(|offer| offer.granted = desired.consent.may_grant);
    Desired { setup: SetupChoice::WhenDue, force_rebuild: false, ..desired }
}

fn is_within(limits: &Limits, wider: &Limits) -> bool {
    let network = match (&limits.allow, &wider.allow) {
        (_, None) => true,
        (None, Some(_)) => false,
        (Some(own), Some(wider)) => (wider.public || !own.public) && own.rules.iter().all(|rule| wider.includes(rule)),
    };
    network && (limits.locked || !wider.locked)
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn after_an_apply_the_plan_is_empty(desired in desired(), observed in prop::option::weighted(0.9, observed())) {
        let after = apply(&plan(&desired, observed.as_ref()), &desired, observed.as_ref());
        prop_assert_eq!(after.start_is_running, desired.project.start.is_some());
        prop_assert!(observed.is_none_or(|before| after.size.disk >= before.size.disk));
        let again = plan(&afterwards(desired), Some(&after));
        prop_assert!(again.changes.is_empty() && again.steps.is_empty(), "{again:#?}");
    }

    #[test]
    fn without_a_question_a_vm_is_only_started_as_it_was(made_for in desired(), other in desired(), key in 0..10, running: bool) {
        let made_for = afterwards(made_for);
        let mut before = apply(&plan(&made_for, None), &made_for, None);
        (before.state, before.start_is_running) = (if running { State::Running } else { State::Stopped }, false);
        let mut desired = made_for.clone();
        let (ours, theirs) = (&mut desired.project, other.project);
        match key {
            0 => ours.cpus = theirs.cpus,
            1 => ours.disk = theirs.disk,
            2 => ours.vars = theirs.vars,
            3 => ours.ports = theirs.ports,
            4 => ours.start = theirs.start,
            5 => ours.setup = theirs.setup,
            6 => ours.repo = theirs.repo,
            8 => ours.services = theirs.services,
            9 => ours.path = theirs.path,
            _ => desired.image.key += " after an upgrade",
        }
        let plan = plan(&desired, Some(&before));
        let as_it_was = |step: &Step| match step {
            Step::SetVars(vars) => *vars == before.vars,
            Step::LaunchStart(script) => before.start.as_ref() == Some(script),
            other => matches!(other, Step::Start | Step::DeliverSecrets | Step::AwaitPorts { .. } | Step::LaunchServices(_) | Step::AwaitServices(_)),
        };
        prop_assert_eq!(plan.needs_approval(), !plan.steps.iter().all(as_it_was), "{:#?}", plan);
        if key == 7 {
            prop_assert!(!plan.needs_approval() && plan.warnings[0].contains("bothy rebuild"));
        }
    }

    #[test]
    fn up_never_widens_or_unlocks_and_lists_what_it_withholds(desired in desired(), before in observed(), exists: bool) {
        let desired = Desired { consent: Consent { remembered: before.limits.clone(), ..desired.consent }, ..desired };
        let observed = exists.then_some(&before);
        let plan = plan(&desired, observed);
        let (after, asked) = (apply(&plan, &desired, observed).limits, desired.project.limits());
        let asked = Limits { allow: asked.allow.or(Some(Allowlist::public())), ..asked };
        prop_assert!(after.allow.is_some() && is_within(&after, &before.limits), "{after:?}");
        let withholds = plan.withheld.iter().any(|change| change.key.starts_with("network") && change.command.is_some());
        prop_assert_eq!(withholds, !is_within(&asked, &after));

        let by_user = before.limits.allow.iter().flat_map(|allow| allow.by_user.clone()).filter(|_| exists);
        let mut at_most = asked;
        for rule in by_user {
            prop_assert!(after.allow.as_ref().unwrap().rules.contains(&rule));
            at_most.allow.iter_mut().for_each(|allow| allow.rules.extend([rule.clone()]));
        }
        prop_assert!(is_within(&after, &at_most), "{after:?}");
        prop_assert!(after.allow.is_none_or(|allow| allow.rules.iter().all(|rule| rule.to_string() != "host:22")));
    }

    #[test]
    fn a_preset_with_the_users_own_hosts_is_no_tightening_of_a_public_network(mut desired in desired()) {
        desired.project.network = None;
        let before = apply(&plan(&desired, None), &desired, None);
        desired.project.network = Some(Network { allow: Some(vec!["npm".into()]), locked: false });
        prop_assert_eq!(plan(&desired, Some(&before)).limits.mode(), "allowlist");
        desired.consent.own_presets.insert("npm".into());
        prop_assert_eq!(plan(&desired, Some(&before)).limits.mode(), "offline");
    }

    #[test]
    fn only_a_service_that_differs_or_has_other_variables_is_ended(made_for in desired(), other in desired()) {
        let made_for = afterwards(made_for);
        let before = apply(&plan(&made_for, None), &made_for, None);
        let Project { services, vars, .. } = other.project;
        let desired = Desired { project: Project { services, vars, ..made_for.project.clone() }, ..made_for.clone() };
        let ended = plan(&desired, Some(&before)).steps.into_iter().filter_map(|step| match step {
            Step::EndServices(names) => Some(names),
            _ => None,
        });
        let as_run = |project: &Project, name| {
            let service = project.services.get(name)?.clone();
            Some((BTreeMap::from_iter(project.vars.clone().into_iter().chain(service.vars.clone())), service))
        };
        let differing = before.services.keys().filter(|name| as_run(&made_for.project, *name) != as_run(&desired.project, *name));
        prop_assert_eq!(Vec::from_iter(ended.flatten()), Vec::from_iter(differing.cloned()));
    }

    #[test]
    fn a_granted_file_follows_the_code(desired in desired(), before in observed(), exists: bool) {
        let steps = plan(&desired, exists.then_some(&before)).steps;
        let has_a_file = desired.consent.may_grant && desired.project.secrets.iter().any(|name| name == "SET");
        let code = steps.iter().position(|step| matches!(step, Step::DeliverCode(_)));
        let files = steps.iter().position(|step| *step == Step::DeliverFiles);
        prop_assert_eq!(files, code.filter(|_| has_a_file).map(|position| position + 1));
    }

    #[test]
    fn a_rebuild_says_what_is_lost_and_runs_setup_again(desired in desired(), observed in observed()) {
        let plan = plan(&desired, Some(&observed));
        let rebuilds = plan.makes_a_system();
        prop_assert_eq!(rebuilds, plan.changes.iter().any(|change| change.action == Action::Rebuild));
        prop_assert_eq!(rebuilds, plan.costs.iter().any(|cost| cost.contains("lost")));
        if let Some(script) = desired.project.setup.filter(|_| rebuilds) {
            prop_assert!(plan.steps.contains(&Step::RunSetup(script)));
        }
    }
}
