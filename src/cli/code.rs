use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{Context, VmName, init};
use crate::error::{Context as _, Result};

/// Open the VM's copy of the project in an editor, over ssh
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// VS Code or one of its kin, or Zed [default: the `editor` setting, else code]
    #[arg(long, value_name = "PROGRAM")]
    editor: Option<String>,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let vm = context.vm(args.name.get())?.connected(context.ui)?;
    if vm.record.untrusted {
        let question = "An editor trusts the machine that it connects to, and this VM is untrusted. Open it anyway?";
        context.approve(args.yes, question)?;
    }
    init::include_ssh_settings(args.yes, context)?;
    let editor = args.editor.as_ref().unwrap_or(&context.machines.settings.editor);
    let (host, folder) = (vm.ssh_host(), vm.project_path());
    let mut command = Command::new(editor);
    match Path::new(editor).file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"zed")) {
        true => command.arg(format!("ssh://{host}{folder}")),
        false => command.args(["--remote", &format!("ssh-remote+{host}"), &folder]),
    };
    Err(command.exec())
        .context(format_args!("cannot run {editor}"))
        .map_err(|error| error.hint(format!("name another with --editor, or connect one by hand to {host}")))
}
