use super::Context;
use crate::client;
use crate::error::Result;
use crate::progress::Progress;

/// Let a VM sign with the keys in your ssh agent, or stop that
#[derive(clap::Args)]
pub struct Args {
    switch: Switch,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, on) = (context.ui, args.switch == Switch::On);
    let mut vm = context.vm(args.vm.as_deref())?.locked(ui)?;
    client::set_ssh_agent(&mut vm, on, ui)?;
    ui.finish();
    ui.say(&format!("{} {} use your ssh agent.", vm.name, if on { "can" } else { "cannot" }));
    Ok(())
}
