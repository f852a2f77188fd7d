use std::os::unix::process::CommandExt;
use std::process::Command;

use super::Context;
use crate::client;
use crate::engine::Vm;
use crate::error::{Context as _, Error, Result};
use crate::helper::Forward;
use crate::project::Port;

/// Open one of a VM's ports in the browser
///
/// The browser is the program in BROWSER, else the system's.
#[derive(clap::Args)]
pub struct Args {
    /// The port in the VM [default: the project's first web port]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.vm.as_deref())?.connected(context.ui)?);
    let forward = match args.port {
        None => first_web_port(&vm)?,
        Some(port) => {
            let closed = Forward { guest: port, wanted: port, host: port };
            let by_guest = vm.all_forwards().find(|open| open.guest == port);
            match by_guest.or_else(|| vm.all_forwards().find(|open| open.host == port)) {
                Some(open) => open,
                None if !closed.is_for_browsers() => closed,
                None => client::forward(&mut vm.locked(ui)?, Port { host: port, guest: port }, ui)?,
            }
        }
    };
    let url = forward.url();
    if !forward.is_for_browsers() {
        return Err(Error::usage(format!("port {} is not one for a browser", forward.guest)));
    }
    ui.print(&url);
    let mut browser = browser();
    Err(browser.arg(url).exec())
        .context(format_args!("cannot run {}", browser.get_program().display()))
        .map_err(|error| error.hint("open the address by hand, or name a browser in BROWSER"))
}

pub fn browser() -> Command {
    let systems = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    Command::new(std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or_else(|| systems.into()))
}

fn first_web_port(vm: &Vm) -> Result<Forward> {
    let project = client::checkout_of(vm)?.and_then(|checkout| client::project_of(vm.machines, &checkout).ok());
    let in_file = project.map(|project| project.ports).unwrap_or_default();
    let place = |open: &Forward| in_file.iter().position(|port| *port == open.port()).unwrap_or(usize::MAX);
    vm.all_forwards().filter(Forward::is_for_browsers).min_by_key(place).ok_or_else(|| {
        Error::not_found(format!("{} has no web port", vm.name)).hint("name one; `bothy ports` lists what is listening")
    })
}
