use std::path::PathBuf;

use serde_json::{Value, json};

use super::Context;
use crate::client;
use crate::error::{Error, Result};
use crate::project::{self, Project};

/// Validate the project file, and print it with its defaults
#[derive(clap::Args)]
pub struct Args {
    /// The file [default: the checkout's]
    file: Option<PathBuf>,
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    let project = match args.file.map(|file| context.dir.join(file).components().collect::<PathBuf>()) {
        Some(file) if file.symlink_metadata().is_err() => {
            return Err(Error::not_found(format!("there is no file {}", file.display())));
        }
        Some(file) if project::LOCAL_FILE_NAMES.iter().any(|name| file.ends_with(name)) => {
            let checkout = project::find(file.parent().unwrap_or(&file), false)?;
            let checkout = checkout.filter(|checkout| checkout.local_file().is_ok_and(|local| local.is_some()));
            let unread = || Error::usage(format!("{} is not in a project's top folder", file.display()));
            client::project_of(machines, &checkout.ok_or_else(unread)?)?
        }
        Some(file) => project::load(&file, &machines.catalog, &machines.settings.defaults)?,
        None => {
            let checkout = context.checkout()?;
            let project = client::project_of(machines, &checkout)?;
            project::LockFile::read(&checkout.root, &project).map(|_| project)?
        }
    };
    // It fails if the user's own template or packs would.
    machines.recipe((&project).into(), machines.settings.backend)?;
    let project = Project { packs: project.pack_names(), ..project };
    if args.json {
        ui.json(json!({"project": project}));
    } else {
        crate::yaml::to_text(&as_written(&project))?.lines().for_each(|line| ui.print(line));
    }
    Ok(())
}

/// The keys that say something, spelt as in a file.
fn as_written(project: &Project) -> Value {
    let mut keys = json!(project);
    keys["memory"] = json!(project.memory.to_string());
    keys["disk"] = json!(project.disk.to_string());
    keys["ports"] = project.ports.iter().map(ToString::to_string).collect();
    project.services.keys().for_each(|name| drop_empty(&mut keys["services"][name]));
    drop_empty(&mut keys);
    if let Some(network) = project.network.as_ref().filter(|network| network.allow.is_none()) {
        // In a file, an empty `allow` allows nothing.
        keys["network"] = json!({"locked": network.locked});
    }
    keys
}

fn drop_empty(keys: &mut Value) {
    if let Value::Object(keys) = keys {
        keys.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
}
