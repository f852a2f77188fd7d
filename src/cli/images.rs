use serde_json::json;

use super::Context;
use super::ui::counted;
use crate::approvals::Approvals;
use crate::client;
use crate::container::{self, Grant, Grants};
use crate::engine::{Garbage, Image};
use crate::error::Result;
use crate::progress::Progress;
use crate::size::Bytes;

/// List, build and remove cached images
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the cached layers (the default)
    Ls,
    /// Build the checkout's image ahead of `up`
    Build {
        /// Build every layer again, with the newest packages
        #[arg(long)]
        refresh: bool,
    },
    /// Remove a layer and those built on it, unless a VM uses them
    Rm {
        /// The layer's key, or its beginning
        key: String,
    },
    /// Remove every layer that no VM uses
    Prune {
        /// Ask no question
        #[arg(short, long)]
        yes: bool,
    },
    /// Let this repository's `from` pull an image from a private address; without one, list what it may
    Allow {
        /// Its name, without a tag
        image: Option<String>,
        /// Also use your `docker login` or `podman login` for it
        #[arg(long, requires = "image")]
        login: bool,
    },
    /// Take that back
    Deny {
        /// Its name, without a tag
        image: String,
    },
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    match args.command.unwrap_or(Command::Ls) {
        Command::Ls => match machines.engine().images(&None)? {
            images if args.json => ui.json(json!({"images": images})),
            images if images.is_empty() => ui.say("There are no images yet."),
            images => {
                let headers = ["KEY", "LAYERS", "BACKEND", "SIZE", "BUILT", "USED BY"];
                ui.shrinking_table(&headers, images.iter().map(cells).collect(), &["BUILT", "BACKEND"])
            }
        },
        Command::Build { refresh } => {
            let image = client::build_image(machines, &context.checkout()?, refresh, ui)?;
            ui.finish();
            match image.built.join(", ") {
                _ if args.json => ui.json(json!(image)),
                names if names.is_empty() => ui.say("The image is cached."),
                names => ui.say(&format!("Built {names}.")),
            }
        }
        Command::Rm { key } => remove(&machines.engine().images(&Some(key))?, args.json, context)?,
        Command::Prune { yes } => {
            let mut unused = machines.engine().images(&None)?;
            unused.retain(|image| image.used_by.is_empty());
            if !unused.is_empty() {
                let lines: Vec<String> =
                    unused.iter().map(|image| format!("{} ({})", image.layers(), image.size)).collect();
                ui.list("No VM uses:", &lines);
                context.approve(yes, "Remove these?")?;
            }
            container::forget_pulled(&machines.store).and_then(|()| remove(&unused, args.json, context))?;
        }
        Command::Allow { image, login } => {
            grant(image.map(|image| (image, Some(Grant { login }))), args.json, context)?
        }
        Command::Deny { image } => grant(Some((image, None)), args.json, context)?,
    }
    Ok(())
}

fn grant(change: Option<(String, Option<Grant>)>, json: bool, context: &Context) -> Result<()> {
    let (ui, machines, root) = (context.ui, &context.machines, context.checkout()?.root);
    change.into_iter().try_for_each(|(image, grant)| client::set_image_grant(machines, &root, &image, grant))?;
    let grants: Grants = Approvals::of(&machines.store, &root).images()?;
    if json {
        let rows = grants.iter().map(|(image, grant)| json!({"image": image, "login": grant.login}));
        ui.json(json!({"allowed": Vec::from_iter(rows)}));
    } else if grants.is_empty() {
        ui.say("This repository gets public images only.");
    } else {
        let rows = grants.into_iter().map(|(image, grant)| vec![image, if grant.login { "yes" } else { "no" }.into()]);
        ui.table(&["ALLOWED IMAGE", "WITH YOUR LOGIN"], rows.collect());
    }
    Ok(())
}

fn remove(images: &[Image], json: bool, context: &Context) -> Result<()> {
    let keys = images.iter().filter(|image| image.current).map(|image| image.key.clone());
    context.machines.engine().delete(&Garbage::Images(keys.collect()), context.ui)?;
    let freed = Bytes(images.iter().map(|image| image.size.0).sum());
    match json {
        true => context.ui.json(json!({"removed": images})),
        false => context.ui.say(&format!("Removed {}, freeing {freed}.", counted(images.len(), "layer"))),
    }
    Ok(())
}

fn cells(image: &Image) -> Vec<String> {
    vec![
        image.short_key(),
        image.layers(),
        image.backend.to_string(),
        image.size.to_string(),
        image.created.strftime("%Y-%m-%d").to_string(),
        Vec::from_iter(image.used_by.iter().map(String::as_str)).join(", "),
    ]
}
