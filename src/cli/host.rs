use std::time::Duration;

use serde_json::json;

use super::{Context, doctor, duration};
use crate::client::Finding;
use crate::engine::mirror;
use crate::error::{Error, Result};
use crate::host::{Arch, cancel};
use crate::progress::Progress;
use crate::remote::cluster::{self, Cluster};
use crate::remote::hosts::{self, Host, LOCAL};
use crate::remote::{self, install};
use crate::settings::BackendKind;
use crate::store::Store;

/// Name other machines and clusters that run your VMs
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check a machine that ssh reaches, or a namespace of a cluster, and give it a name
    Add {
        /// What `--on` calls it
        name: String,
        /// As for ssh, such as me@big.example, or k8s://CONTEXT/NAMESPACE
        destination: String,
        /// Install this bothy there without a question
        #[arg(short, long)]
        yes: bool,
        /// Install the programs that it lacks with its package manager, without a question
        #[arg(long)]
        install_deps: bool,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
    /// List the hosts, without connecting to any
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make new VMs on this host from now on
    Use {
        /// A host, or `local`
        name: String,
    },
    /// Give a host the bothy that this machine has
    Upgrade {
        /// The host
        name: String,
        /// For a cluster, the engine's container image of this version
        #[arg(long, value_name = "REF")]
        image: Option<String>,
        /// Shut down the VMs that run on a cluster without a question
        #[arg(short, long)]
        yes: bool,
    },
    /// Forget a host; its VMs run on
    Rm {
        /// The host
        name: String,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a cluster")]
struct ClusterFlags {
    /// The engine's container image
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// That of the claims [default: the cluster's]
    #[arg(long, value_name = "NAME", requires = "image")]
    storage_class: Option<String>,
    /// The resource by which a pod gets /dev/kvm
    #[arg(long, value_name = "RESOURCE", default_value = "devices.kubevirt.io/kvm", requires = "image")]
    kvm: String,
    /// Emulate the guests, which is many times slower
    #[arg(long, conflicts_with = "kvm", requires = "image")]
    no_kvm: bool,
    /// The longest that a throwaway's pod may run
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration::parse_with_unit, requires = "image")]
    deadline: Duration,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, store) = (context.ui, &context.machines.store);
    let far = |name: &str| hosts::named(store, name).and_then(|store| Ok((hosts::read(&store)?, store)));
    match args.command {
        Command::Add { name, destination, yes, install_deps, cluster } => {
            hosts::check_new(store, &name, &destination)?;
            if let Some((former, vms)) = hosts::left_elsewhere(&store.on(Some(&name)), &destination)? {
                ui.list(&format!("{name} was {former}, and has these VMs there:"), &vms);
                ui.warn(
                    "unless this is the same machine, they lose their checkouts and secrets; another name spares them",
                );
                context.approve(yes, "Go ahead?")?;
            }
            let findings = match destination.starts_with(cluster::SCHEME) {
                true => add_cluster(&store.on(Some(&name)), destination, cluster, context)?,
                false => {
                    refuse_image(cluster.image).and_then(|()| add(&name, destination, (yes, install_deps), context))?
                }
            };
            ui.say(&format!("{name} is added. To use it: bothy --on {name} up"));
            doctor::show(&findings, false, ui)?;
        }
        Command::Ls { json } => list(json, context)?,
        Command::Use { name } => {
            hosts::set_usual(store, hosts::named(store, &name)?.host.as_deref())?;
            ui.say(&format!("New VMs are made on {name}. A checkout that has one keeps it where it is."));
        }
        Command::Upgrade { name, image, yes } if let (host @ Host { cluster: Some(_), .. }, store) = far(&name)? => {
            upgrade_cluster(&store, host, needed(image)?, yes, context)?;
            ui.say(&format!("{name} has this bothy."));
        }
        Command::Upgrade { name, image, .. } => {
            let (Host { destination, .. }, store) = refuse_image(image).and_then(|()| far(&name))?;
            ui.step(&format!("Installing bothy on {name}"));
            let survey = install::survey(&destination)?;
            let arch = survey.arch();
            let program = match (survey.check_takes_this_bothy(), survey.program) {
                (Err(_), Some(installed_by_hand)) => installed_by_hand,
                (fits, _) => fits.and_then(|()| install::upload(&destination))?,
            };
            hosts::write(&store, &Host { destination, program, arch, cluster: None })?;
            ui.finish();
            ui.say(&format!("{name} has this bothy."));
        }
        Command::Rm { name } => {
            let (Host { destination, cluster, .. }, store) = far(&name)?;
            let flags = cluster.map(|cluster| flags_of(&cluster.options)).unwrap_or_default();
            hosts::forget(&store)?;
            ui.say(&format!(
                "{name} is forgotten, and its VMs run on. To undo it: bothy host add {name} {destination}{flags}"
            ));
        }
    }
    Ok(())
}

fn flags_of(cluster::Options { image, storage_class, kvm, deadline }: &cluster::Options) -> String {
    let class = storage_class.as_ref().map(|class| format!(" --storage-class {class}")).unwrap_or_default();
    let kvm = kvm.as_ref().map_or("--no-kvm".to_owned(), |device| format!("--kvm {device}"));
    format!(" --image {image}{class} {kvm} --deadline {}s", deadline.as_secs())
}

fn refuse_image(image: Option<String>) -> Result<()> {
    image.map_or(Ok(()), |_| Err(Error::usage(format!("--image is for a host at {}", cluster::SCHEME))))
}

fn needed(image: Option<String>) -> Result<String> {
    image.ok_or_else(|| {
        Error::usage("a cluster needs --image, the engine's container image")
            .hint("build it from kubernetes/Containerfile in bothy's repository, and push it to your registry")
    })
}

/// One whose first pod does not run is forgotten, so that other flags can be tried.
fn add_cluster(store: &Store, destination: String, flags: ClusterFlags, context: &Context) -> Result<Vec<Finding>> {
    let ClusterFlags { image, storage_class, kvm, no_kvm, deadline } = flags;
    let options = cluster::Options { image: needed(image)?, storage_class, kvm: (!no_kvm).then_some(kvm), deadline };
    let cluster = Some(Cluster::new(store, &destination, options)?);
    let host = Host { destination, program: "bothy".to_owned(), arch: Arch::of_guests(), cluster };
    hosts::write(store, &host)?;
    let settings = &context.machines.settings;
    let withdraw = || (remote::fleet(store, settings).map(|fleet| fleet.withdraw()), hosts::withdraw(store));
    let findings = remote::examine(store, settings, context.ui).inspect_err(|_| drop(cancel::shielded(withdraw)))?;
    let told = remote::machines(store.clone(), settings.clone()).engine().architecture(&BackendKind::Qemu)?;
    hosts::write(store, &Host { arch: Arch::named(&told), ..host }).map(|()| findings)
}

fn upgrade_cluster(store: &Store, mut host: Host, image: String, yes: bool, context: &Context) -> Result<()> {
    let Some(fleet) = remote::fleet(store, &context.machines.settings) else { return Ok(()) };
    let running = fleet.vms_with_a_pod()?;
    if !running.is_empty() {
        context.ui.list("A pod keeps its engine, so these are shut down:", &running);
        context.approve(yes, "Go ahead?")?;
    }
    host.cluster.iter_mut().for_each(|cluster| cluster.options.image.clone_from(&image));
    hosts::write(store, &host).and_then(|()| fleet.free_all())?;
    remote::examine(store, &context.machines.settings, context.ui).map(drop)
}

fn add(name: &str, destination: String, (yes, install_deps): (bool, bool), context: &Context) -> Result<Vec<Finding>> {
    let (ui, store) = (context.ui, context.machines.store.on(Some(name)));
    ui.step(&format!("Looking at {destination}"));
    let survey = install::survey(&destination)?;
    ui.finish();
    let program = survey.program.clone().map_or_else(
        || {
            survey.check_takes_this_bothy()?;
            ui.say(&format!("{destination} has no bothy that fits this one."));
            context.approve(yes, "Copy this one to ~/.local/lib/bothy there?")?;
            ui.step("Installing bothy");
            install::upload(&destination)
        },
        Ok,
    )?;
    let host = Host { destination, program, arch: survey.arch(), cluster: None };
    hosts::write(&store, &host)?;
    let mut findings = remote::examine(&store, &context.machines.settings, ui)?;
    ui.finish();
    if let Some(lack) = findings.iter().find(|finding| finding.may_lack_programs()) {
        let asks = ui.can_ask() && !yes && !install_deps;
        if asks {
            ui.list(&format!("On {name}, {}", lack.message), &lack.fix);
        }
        if install_deps || (asks && ui.confirm("Install what is missing there?")?) {
            install::install_programs(&host, ui.can_ask())?;
            findings = remote::examine(&store, &context.machines.settings, ui)?;
        }
    }
    Ok(findings)
}

fn list(json: bool, Context { ui, machines, .. }: &Context) -> Result<()> {
    let usual = hosts::usual(&machines.store)?;
    let row = |name: Option<String>| {
        let store = machines.store.on(name.as_deref());
        let destination = name.as_ref().map(|_| hosts::read(&store)).transpose()?.map(|host| host.destination);
        let vms = mirror::all(&store)?.iter().filter(|(_, record)| record.spare.is_none()).count();
        Ok((name == usual, name.unwrap_or(LOCAL.to_owned()), destination, vms))
    };
    let names = std::iter::once(None).chain(machines.store.host_names()?.into_iter().map(Some));
    let rows = names.map(row).collect::<Result<Vec<_>>>()?.into_iter();
    if json {
        let rows = rows.map(|(used, name, to, vms)| json!({"name": name, "destination": to, "vms": vms, "used": used}));
        ui.json(json!({"hosts": Vec::from_iter(rows)}));
    } else {
        let cells = rows.map(|(is_usual, name, destination, vms)| {
            vec![name, destination.unwrap_or("-".into()), vms.to_string(), if is_usual { "yes" } else { "" }.into()]
        });
        ui.table(&["NAME", "DESTINATION", "VMS", "GETS NEW VMS"], cells.collect());
    }
    Ok(())
}
