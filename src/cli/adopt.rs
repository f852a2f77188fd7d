use super::Context;
use crate::client;
use crate::error::Result;

/// Make an existing VM this checkout's
#[derive(clap::Args)]
pub struct Args {
    /// The VM
    name: String,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, root) = (context.ui, context.checkout()?.root);
    client::adopt(context.named(&args.name)?, &root, ui, |vm| {
        if let Some(folder) = &vm.record.folder {
            ui.say(&format!("{} was made for the folder that was at {}.", vm.name, folder.path.display()));
        }
        context.approve(args.yes, &format!("Let this folder's project file govern {}, with all its work?", vm.name))
    })?;
    ui.say(&format!("{} now belongs to {}.", args.name, root.display()));
    Ok(())
}
