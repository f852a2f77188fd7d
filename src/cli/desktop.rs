use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use super::{Context, VmName, open};
use crate::client;
use crate::desktop::{Pages, Viewer};
use crate::error::{Context as _, Error, Result};
use crate::host::{process, wait};
use crate::progress::Progress;
use crate::store;

/// Show a VM's desktop in your browser, until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Only print the address, which holds the password
    #[arg(long)]
    no_open: bool,
}

/// Save a picture of a VM's desktop, or of a page in its browser
#[derive(clap::Args)]
pub struct ScreenshotArgs {
    /// The PNG file to write, or `-` for stdout
    file: PathBuf,
    /// The page to open first, as the VM sees it, such as localhost:3000
    #[arg(long)]
    url: Option<String>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?.connected(context.ui)?);
    let (store, desktop) = (&vm.machines.store, client::desktop(&vm, ui)?);
    let url = Viewer::serve(desktop, Pages::find(store, vm.machines.settings.novnc.as_deref(), ui)?)?;
    ui.finish();
    // Every user of this machine can see a program's arguments, so the browser gets a private file that leads on.
    store::create_private_dir(&store.state_dir)?;
    let mut signpost = tempfile::Builder::new().prefix("desktop").suffix(".html").tempfile_in(&store.state_dir)?;
    if args.no_open {
        ui.print(&url);
    } else {
        write!(signpost, "<meta http-equiv=refresh content='0;url={}'>", url.replace('&', "&amp;"))?;
        let (mut browser, hint) = (open::browser(), "--no-open prints the address");
        let opened = process::spawn(browser.arg(signpost.path()).stdin(Stdio::null()).stdout(Stdio::null()));
        opened.map_err(|error| error.hint(hint))?;
        ui.note("if your browser shows nothing, --no-open prints the address");
    }
    ui.say(&format!("Showing the desktop of {}. Right-click it for a menu; Ctrl-C ends the view.", vm.name));
    let link = vm.user()?.connection;
    while wait::pause(Duration::from_secs(1)).is_ok() {
        if !link.is_open() {
            return Err(Error::failed(format!("the connection to {} has ended", vm.name)));
        }
    }
    Ok(())
}

pub fn screenshot(ScreenshotArgs { file, url, vm }: ScreenshotArgs, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(vm.as_deref())?.connected(context.ui)?);
    let picture = match url {
        Some(url) => {
            client::browser(&vm, ui).and_then(|browser| browser.open(&url).and_then(|()| browser.screenshot()))?
        }
        None => client::desktop(&vm, ui)?.screenshot()?,
    };
    ui.finish();
    if file == *"-" {
        ui.raw(&picture);
        return Ok(());
    }
    std::fs::write(context.dir.join(&file), picture).context(format_args!("cannot write {}", file.display()))
}
