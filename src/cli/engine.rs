use crate::client;
use crate::engine::Machines;
use crate::error::Result;
use crate::host::programs;
use crate::remote::{self, install};
use crate::settings::Settings;
use crate::store::Store;

/// Serve a client that has named this machine as a host
#[derive(clap::Args)]
#[group(id = "mode", required = true, args = ["stdio", "protocol", "install_deps"])]
pub struct Args {
    /// Speak on stdin and stdout
    #[arg(long, requires = "client")]
    stdio: bool,
    /// Whose VMs it serves
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Print the version that a client has to have too
    #[arg(long)]
    protocol: bool,
    /// Install the programs that VMs need with the package manager
    #[arg(long)]
    install_deps: bool,
}

pub fn run(args: Args, ui: &super::Ui) -> Result<()> {
    match args.client.filter(|_| args.stdio) {
        Some(client) => remote::become_engine(&Store::locate()?, &client)?,
        None if args.install_deps => {
            let store = Store::locate()?;
            let machines = Machines::new(store.clone(), Settings::load(&store.config_dir)?);
            programs::install(&client::host_programs(&machines)?)?;
        }
        None => ui.print(&install::version()),
    }
    Ok(())
}
