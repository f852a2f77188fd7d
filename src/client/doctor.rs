//! Looking for what would otherwise fail later, or silently.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Access, Flags, Proposal, Request, Target, propose, ssh_include};
use crate::engine::Machines;
use crate::error::{Error, Kind, Result};
use crate::host::process::run;
use crate::host::programs::{self, Program};
use crate::host::user_namespaces;
use crate::image::Contents;
use crate::plan::{Outcome, Setup};
use crate::progress::Silent;
use crate::project::{self, Checkout, Folder};
use crate::secrets::Vault;
use crate::size::Bytes;

/// Room for a base, a few packs and one saved memory.
const COMFORTABLE_SPACE: Bytes = Bytes::gib(10);
const MINIMUM_SPACE: Bytes = Bytes::gib(2);
const BACKEND_CHECK: &str = "backend";

#[derive(Deserialize, Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Health,
    pub message: String,
    pub fix: Vec<String>,
}

impl Finding {
    pub fn may_lack_programs(&self) -> bool {
        self.check == BACKEND_CHECK && self.status == Health::Failed
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Failed,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// An error counts as `bad`, and its hints are the fix.
    fn add(&mut self, check: &str, bad: Health, outcome: Result<String>) {
        let check = check.to_owned();
        self.0.push(match outcome {
            Ok(message) => Finding { check, status: Health::Ok, message, fix: Vec::new() },
            Err(error) => Finding { check, status: bad, message: error.message, fix: error.hints },
        });
    }
}

fn problem<T>(message: impl Into<String>, fix: impl Into<String>) -> Result<T> {
    Err(Error::failed(message).hint(fix))
}

/// Changes nothing. It does fetch each secret, which may ask for a fingerprint.
pub fn examine(machines: &Machines, of_host: Result<Vec<Finding>>, checkout: Result<Option<Checkout>>) -> Vec<Finding> {
    let mut findings = Findings::default();
    match of_host {
        Ok(found) => findings.0 = found,
        Err(error) => findings.add("host", Health::Failed, Err(error)),
    }
    examine_own(machines, &mut findings);
    if let Err(error) = examine_secrets(machines, &mut findings) {
        findings.add("secrets", Health::Failed, Err(error));
    }
    let examined = checkout.and_then(|found| found.map(|it| examine_project(machines, it, &mut findings)).transpose());
    if let Err(error) = examined {
        let needs_hint = error.kind == Kind::Usage || error.hints.is_empty();
        let error = if needs_hint { error.hint("`bothy up --preview` shows the details") } else { error };
        findings.add("project", Health::Failed, Err(error));
    }
    findings.0
}

/// Those that it takes to make a first VM.
pub fn host_programs(machines: &Machines) -> Result<Vec<Program>> {
    let contents = Contents { base: machines.settings.defaults.base.clone(), ..Contents::default() };
    let recipe = machines.recipe(contents, machines.settings.backend)?;
    Ok(machines.programs_for(&recipe, machines.cache().cached_depth(&recipe)?))
}

/// The machine that this runs on, as one that runs VMs.
pub fn examine_host(machines: &Machines) -> Vec<Finding> {
    let mut findings = Findings::default();
    let backend = machines.host.backend(machines.settings.backend);
    let has_programs = || programs::require(&host_programs(machines)?);
    findings.add(BACKEND_CHECK, Health::Failed, has_programs().and_then(|()| backend.describe_version()));
    let accelerator = backend.accelerator();
    let fix = "make hardware virtualization available, or set `accel: tcg` to accept this";
    let acceleration = accelerator.fallback_notice().map_or(Ok(accelerator.describe()), |why| problem(why, fix));
    findings.add("acceleration", Health::Warning, acceleration);

    let folder = &machines.store.state_dir;
    let free = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let free = Bytes(free.map_or(0, |space| (space.f_bavail * space.f_frsize) >> 30 << 30));
    let message = format!("{free} free for {}", folder.display());
    let fix = "`bothy images prune` and `bothy gc` make room; BOTHY_HOME moves everything";
    let space = if free < COMFORTABLE_SPACE { problem(format!("only {message}"), fix) } else { Ok(message) };
    findings.add("disk space", if free < MINIMUM_SPACE { Health::Failed } else { Health::Warning }, space);

    findings.0
}

fn examine_own(machines: &Machines, findings: &mut Findings) {
    if cfg!(target_os = "linux") {
        findings.add("namespaces", Health::Warning, namespaces());
    }
    let include = ssh_include::has_ssh_include(machines).and_then(|has_it| match has_it {
        true => Ok("`ssh NAME.bothy` works".to_owned()),
        false => problem("ssh and editors do not know the VMs", "bothy init"),
    });
    findings.add("ssh config", Health::Warning, include);
    let sharing = machines.readable_vms().is_ok_and(|vms| vms.iter().any(|vm| vm.record.secrets.ssh_agent));
    findings.add("ssh agent", if sharing { Health::Failed } else { Health::Warning }, ssh_agent(sharing));

    for row in machines.engine().list().unwrap_or_default() {
        if let Some(trouble) = row.problem {
            findings.add(
                "vm",
                Health::Failed,
                problem(format!("{}: {trouble}", row.name), format!("bothy ps {}", row.name)),
            );
        }
    }
}

fn examine_secrets(machines: &Machines, findings: &mut Findings) -> Result<()> {
    let own = machines.readable_vms()?.into_iter().map(|vm| (vm.vault(), format!(" --vm {}", vm.name)));
    for (vault, scope) in std::iter::once((Vault::shared(&machines.store), String::new())).chain(own) {
        for (name, secret) in vault.secrets()? {
            let value = vault.resolve(&name, &secret).map(|_| format!("{name} comes from {}", secret.reference));
            let fix = format!("mend that, or set it anew: bothy secrets set {name} REF{scope}");
            findings.add("secret", Health::Failed, value.map_err(|error| error.hint(fix)));
        }
    }
    Ok(())
}

fn examine_project(machines: &Machines, checkout: Checkout, findings: &mut Findings) -> Result<()> {
    let root = checkout.root.clone();
    let request = Request { target: Target::Checkout(checkout), flags: Flags::default() };
    let proposal = propose::propose(machines, request, Access::Look, &Silent)?;
    let (plan, packs) = (&proposal.plan, machines.catalog.packs_in_build_order(&proposal.desired.project.packs)?);
    let names: Vec<&str> = packs.iter().map(|pack| pack.name.as_str()).collect();
    let network = plan.limits.describe_network();
    findings.add("project", Health::Ok, Ok(format!("valid; packs: {}; network: {network}", names.join(", "))));
    if project::schema_file_is_stale(&root) {
        let stale = problem("the schema beside the project file is another version's", schema_fix(&root));
        findings.add("schema", Health::Warning, stale);
    }
    examine_reach(machines, &root, &proposal, findings)?;
    for change in &plan.withheld {
        let withheld =
            problem(format!("{}: {}", change.key, change.summary), change.command.clone().unwrap_or_default());
        findings.add("withheld", Health::Warning, withheld);
    }
    let setup = proposal.observed.as_ref().and_then(|observed| observed.setup.as_ref());
    if proposal.desired.project.setup.is_some() && setup.is_some_and(|last| last.outcome == Outcome::Failed) {
        findings.add("setup", Health::Warning, problem("its last run failed", Setup::AFTER_FAILURE));
    }
    let keys: Vec<&str> = plan.changes.iter().map(|change| change.key.as_str()).collect();
    let pending = match proposal.observed {
        None => problem("the project has no VM yet", "bothy up"),
        Some(_) if plan.needs_approval() => problem(format!("not yet applied: {}", keys.join(", ")), "bothy up"),
        Some(_) => Ok(format!("none is pending for {}", plan.vm)),
    };
    findings.add("changes", Health::Warning, pending);
    Ok(())
}

/// Rules and secrets that lead nowhere.
fn examine_reach(machines: &Machines, root: &Path, proposal: &Proposal, findings: &mut Findings) -> Result<()> {
    let Some(allow) = &proposal.plan.limits.allow else { return Ok(()) };
    let is_built = !proposal.plan.makes_a_system();
    for (name, _) in allow.presets.iter().filter(|(_, hosts)| is_built && hosts.all().is_empty()) {
        let fix =
            format!("list its hosts in {}", machines.store.config_dir.join(format!("presets/{name}.yaml")).display());
        findings.add("preset", Health::Warning, problem(format!("{name} stands for no host"), fix));
    }
    let (policy, named) = (allow.policy(), &proposal.desired.project.secrets);
    for held in machines.offers(proposal.vm.as_deref(), Some(&Folder::at(root)?.path))? {
        let blocked =
            held.secret.route.hosts().filter(|host| named.contains(&held.name) && policy.terms(host).is_none());
        for host in blocked.map(|host| host.rule()) {
            let message = format!("{} is for {host}, which the network policy refuses", held.name);
            findings.add("secret", Health::Warning, problem(message, format!("bothy network allow {host}")));
        }
    }
    Ok(())
}

fn schema_fix(root: &Path) -> String {
    let file = root.join(project::SCHEMA_FILE);
    let path = file.to_string_lossy();
    let path = shlex::try_quote(&path).expect("a path has no NUL");
    // A link may have come with the repository, and the shell would write through it.
    if file.is_symlink() { format!("rm {path} && bothy schema > {path}") } else { format!("bothy schema > {path}") }
}

fn namespaces() -> Result<String> {
    user_namespaces::try_one().map(|()| "user namespaces are allowed".to_owned()).map_err(|error| {
        let cause = error.detail.as_deref().and_then(|detail| detail.lines().last()).unwrap_or(&error.message);
        let message = format!("the sandbox and `workspace: mount` need user namespaces: {cause}");
        Error { message, ..error }.hint("a VM with a copy of the checkout runs without them")
    })
}

fn ssh_agent(is_needed: bool) -> Result<String> {
    if std::env::var_os("SSH_AUTH_SOCK").is_none() && !is_needed {
        return Ok("there is none, and no VM asks for it".to_owned());
    }
    let listing = run(programs::command("ssh-add").arg("-l")).limit(Duration::from_secs(10)).capture();
    match listing.map_err(|error| error.hint("see that `ssh-add -l` answers; it comes with ssh"))?.status.code() {
        Some(0) => Ok("it holds keys".to_owned()),
        Some(1) => problem("the agent holds no key, so a VM that shares it can log in nowhere", "ssh-add"),
        _ => problem("no agent answers at SSH_AUTH_SOCK", "eval \"$(ssh-agent)\" && ssh-add"),
    }
}
