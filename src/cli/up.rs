use serde_json::json;

use super::sync::SyncFlag;
use super::ui::Tone;
use super::{Context, duration, fork, plan_view};
use crate::client::{self, Access, Caller, Flags, Locking, Overrides, Request, Target};
use crate::error::{Error, Kind, Result};
use crate::host::programs;
use crate::network::rule::Rule;
use crate::plan::{Plan, SetupChoice, Step, Ttl};
use crate::progress::Progress;
use crate::project::{self, Port};
use crate::size::Bytes;

/// Make the project's VM match its .project.yaml, and start it
#[derive(clap::Args)]
pub struct Args {
    /// An existing VM, or the name for a new one without a project
    name: Option<String>,
    #[command(flatten)]
    options: Options,
    /// Run `setup`, even if it has run or is cached
    #[arg(long)]
    setup: bool,
    /// Do not run `setup` again for inputs that have changed
    #[arg(long, conflicts_with = "setup")]
    no_setup: bool,
    /// Fail if .project.lock is missing or stale
    #[arg(long)]
    frozen: bool,
    /// Replace the system disk, even if nothing has changed
    #[arg(long)]
    rebuild: bool,
    /// For a stranger's code: a copy, locked, package presets only, no secrets; remembered for the folder
    #[arg(long)]
    untrusted: bool,
    /// Lift --untrusted
    #[arg(long, conflicts_with = "untrusted")]
    trusted: bool,
    /// Let the VM use your ssh agent from now on
    #[arg(long, conflicts_with = "untrusted")]
    ssh_agent: bool,
    /// A new VM is removed after this long, such as 2h; an existing one is stopped; `off` cancels
    #[arg(long, value_name = "TIME", value_parser = parse_ttl)]
    ttl: Option<Ttl>,
    /// Make NAME as a fork of another VM, or of its snapshot
    #[arg(long, value_name = "SRC[@TAG]", requires = "name", conflicts_with_all = ["Description", "preview", "setup", "no_setup", "frozen", "rebuild", "untrusted", "trusted", "ssh_agent", "ttl"])]
    from: Option<String>,
    #[command(flatten)]
    description: Description,
}

#[derive(clap::Args, Default)]
pub struct Options {
    /// Show the plan and change nothing
    #[arg(long, conflicts_with_all = ["yes", "install_deps"])]
    preview: bool,
    /// Approve the plan without a question
    #[arg(short, long)]
    yes: bool,
    /// Print the plan and the result as JSON
    #[arg(long)]
    json: bool,
    /// Install missing host programs with the package manager
    #[arg(long)]
    install_deps: bool,
    #[command(flatten)]
    sync: SyncFlag,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a VM without a project")]
struct Description {
    /// A pack to install; repeat it for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pack: Vec<String>,
    /// A Debian package to install; repeat it for more
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',')]
    apt: Vec<String>,
    /// A size by its name; `bothy shapes` lists them
    #[arg(long, value_name = "NAME")]
    shape: Option<String>,
    /// The number of virtual CPUs
    #[arg(long, value_name = "COUNT", value_parser = project::parse_cpus)]
    cpus: Option<u32>,
    /// Its memory, like 4GiB
    #[arg(long, value_name = "SIZE", value_parser = project::parse_memory)]
    memory: Option<Bytes>,
    /// The most that each of its disks may hold
    #[arg(long, value_name = "SIZE", value_parser = project::parse_disk)]
    disk: Option<Bytes>,
    /// A port to forward; repeat it for more
    #[arg(long, value_name = "[HOST:]GUEST", value_delimiter = ',')]
    port: Vec<Port>,
    /// An environment variable; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_var)]
    var: Vec<(String, String)>,
    /// A preset, domain or host:port that it may reach; repeat it for more
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<Rule>,
    /// Allow nothing
    #[arg(long, conflicts_with = "allow")]
    offline: bool,
    /// Leave its user no way to root
    #[arg(long)]
    locked: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    if let (Some(from), Some(name)) = (&args.from, &args.name) {
        let (source, tag) =
            from.split_once('@').map_or((&**from, None), |(source, tag)| (source, Some(tag.to_owned())));
        let (names, Options { yes, json, .. }) = (vec![name.clone()], args.options);
        return fork::run(
            fork::Args { source: source.to_owned(), names, from: tag, grants: false, live: false, yes, json },
            context,
        );
    }
    let machines = args.name.as_ref().map_or(Ok(&context.machines), |name| context.host_of(name))?;
    let expire_overdue = |is_its_turn: bool| {
        if is_its_turn && !args.options.preview {
            client::expire_overdue(machines, context.ui);
        }
    };
    // A new time, or none, also holds for a VM whose old time ran out while the host was off.
    expire_overdue(args.ttl.is_none());
    let overrides = args.description.checked(context)?;
    let target = match args.name {
        None if overrides != Overrides::default() => {
            let error = Error::usage("these flags describe a VM without a project, which needs a NAME");
            return Err(error.hint("for the project's VM, put that in .project.yaml and run `bothy up`"));
        }
        None => Target::Checkout(context.checkout()?),
        Some(name) => match checkout_that_wants(&name, context)? {
            Some(checkout) if overrides == Overrides::default() => Target::Checkout(checkout),
            _ => {
                note_unused_project(&name, context);
                Target::Named(name, overrides)
            }
        },
    };
    let flags = Flags {
        setup: if args.no_setup { SetupChoice::FirstOnly } else { SetupChoice::forced_if(args.setup) },
        locking: if args.frozen { Locking::Frozen } else { Locking::Write },
        force_rebuild: args.rebuild,
        untrusted: (args.untrusted || args.trusted).then_some(args.untrusted),
        ssh_agent: args.ssh_agent,
        ttl: args.ttl,
        ..Flags::default()
    };
    reconcile(Request { target, flags }, &args.options, context).inspect(|()| expire_overdue(args.ttl.is_some()))
}

/// `up shop` in shop's checkout must not make a second VM that takes the project's name.
fn checkout_that_wants(name: &str, context: &Context) -> Result<Option<project::Checkout>> {
    if context.named(name).is_ok() {
        return Ok(None);
    }
    let wants_it =
        |checkout: &_| client::project_of(&context.machines, checkout).is_ok_and(|project| project.name == name);
    Ok(context.find_checkout()?.filter(wants_it))
}

/// The file beside the user may restrict the network, which a new VM of another name would not.
fn note_unused_project(name: &str, context: &Context) {
    let is_new = context.named(name).is_err_and(|error| error.kind == Kind::NotFound);
    if is_new && context.find_checkout().is_ok_and(|found| found.is_some_and(|checkout| checkout.file.is_some())) {
        context.ui.note(&format!("{name} gets none of this project's code or file; `bothy up` makes the project's VM"));
    }
}

impl Options {
    pub fn answered(yes: bool) -> Self {
        Self { yes, ..Self::default() }
    }
}

pub fn reconcile(mut request: Request, options: &Options, context: &Context) -> Result<()> {
    let ui = context.ui;
    request.flags.may_grant = ui.can_ask() && !options.yes;
    request.flags.skips_sync = options.sync.no_sync;
    let machines = match &request.target {
        Target::Named(name, _) | Target::AsItIs(name) => context.host_of(name)?,
        _ => &context.machines,
    };
    let is_named = !matches!(request.target, Target::Checkout(_));
    let has_no_file = matches!(request.target, Target::Checkout(project::Checkout { file: None, .. }));
    let warn = |plan: &Plan| {
        plan.warnings.iter().for_each(|warning| ui.warn(warning));
        if has_no_file && plan.steps.iter().any(|step| matches!(step, Step::Create(_))) {
            ui.note("there is no .project.yaml, so the VM gets the defaults; `bothy init --project` drafts one");
        }
    };
    if options.preview {
        let proposal = client::propose(machines, request, Access::Look, ui)?;
        let plan = &proposal.plan;
        warn(plan);
        if let Err(missing) = programs::require(&proposal.programs()) {
            ui.warn(&missing.message);
        }
        match options.json {
            true => ui.json(json!(plan)),
            false if plan.changes.is_empty() && plan.withheld.is_empty() => {
                ui.say(&format!("{} is up to date.", plan.vm))
            }
            false => plan_view::print(plan, ui),
        }
        return Ok(());
    }

    if options.install_deps {
        // Making the plan may take them already, to test the host's confinement.
        programs::install(&client::propose(machines, request.clone(), Access::Look, ui)?.programs())?;
    }
    let applied = client::reconcile(machines, request, Caller::User, ui, |proposal, needs_a_yes| {
        let plan = &proposal.plan;
        warn(plan);
        ui.report_with_failure(json!(plan));
        programs::require(&proposal.programs())?;
        if needs_a_yes || !plan.withheld.is_empty() {
            plan_view::show(plan, ui);
        }
        context.approve(options.yes || !needs_a_yes, "Go ahead?")
    })?;
    applied.warnings.iter().for_each(|warning| ui.warn(warning));
    for port in &applied.ports {
        ui.say(&format!("  {}", plan_view::describe_port(port)));
    }
    let name = &applied.plan.vm;
    let enter = if is_named { format!("bothy ssh {name}") } else { "bothy ssh".to_owned() };
    ui.styled_line(&[(Tone::Bold, name), (Tone::Plain, " is up. To get in: "), (Tone::Command, &enter)]);
    if options.json {
        ui.json(applied.report());
    }
    Ok(())
}

impl Description {
    fn checked(self, context: &Context) -> Result<Overrides> {
        self.pack.iter().try_for_each(|pack| project::check_pack(pack, &context.machines.catalog))?;
        self.apt.iter().try_for_each(|package| project::check_apt_name(package))?;
        let Self { pack, apt, shape, cpus, memory, disk, port, var, allow, offline, locked } = self;
        let size = shape.map(|name| project::shape(&context.machines.settings.defaults.shapes, &name)).transpose()?;
        let (cpus, memory) = (cpus.or(size.map(|size| size.cpus)), memory.or(size.map(|size| size.memory)));
        let disk = disk.or(size.map(|size| size.disk));
        let allow = (offline || !allow.is_empty()).then(|| allow.iter().map(Rule::to_string).collect());
        Ok(Overrides { packs: pack, apt, cpus, memory, disk, ports: port, vars: var, allow, locked })
    }
}

fn parse_ttl(text: &str) -> Result<Ttl> {
    if text.eq_ignore_ascii_case("off") { Ok(Ttl::Off) } else { duration::parse_with_unit(text).map(Ttl::After) }
}

fn parse_var(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| Error::usage("it has no `=`; write it as NAME=VALUE"))?;
    project::check_var(name, value).map(|()| (name.to_owned(), value.to_owned()))
}
