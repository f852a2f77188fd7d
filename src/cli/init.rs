use super::ui::home_as_tilde;
use super::{Context, new_file};
use crate::error::Result;
use crate::{client, draft};

/// Set up `ssh NAME.bothy`; with --project, draft a project file
#[derive(clap::Args)]
#[command(mut_group("new_file", |flags| flags.requires("project")))]
pub struct Args {
    /// Draft .project.yaml from what the repository holds
    #[arg(long)]
    project: bool,
    /// Add the line to ~/.ssh/config without a question
    #[arg(short, long, conflicts_with = "project")]
    yes: bool,
    #[command(flatten)]
    file: new_file::Flags,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    if args.project {
        return draft_project(&args.file, context);
    }
    include_ssh_settings(args.yes, context)?;
    context
        .ui
        .say("`ssh NAME.bothy`, scp, rsync and editors reach your VMs.\nNext, in a checkout: bothy init --project");
    Ok(())
}

pub fn include_ssh_settings(yes: bool, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    if client::has_ssh_include(machines)? {
        return Ok(());
    }
    let title = format!("This line goes at the top of {}:", home_as_tilde(&client::users_ssh_config()?));
    ui.list(&title, &[client::ssh_include_line(machines)]);
    context.approve(yes, "Add it?")?;
    client::add_ssh_include(machines)
}

fn draft_project(flags: &new_file::Flags, context: &Context) -> Result<()> {
    let checkout = new_file::destination(context)?;
    let draft = draft::draft(&checkout.root, &context.machines.catalog)?;
    if flags.print {
        flags.print(&draft.text, context);
    } else {
        flags.write(&draft.text, &checkout, context)?;
    }
    if !draft.notes.is_empty() {
        context.ui.list("Notes:", &draft.notes);
    }
    Ok(())
}
