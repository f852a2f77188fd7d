use super::Context;
use crate::client;
use crate::error::{Error, Result};
use crate::progress::Progress;

/// Let one VM reach a port of another
#[derive(clap::Args)]
pub struct Args {
    /// The VM that connects
    from: String,
    /// The other VM and its port, such as api:8080
    #[arg(value_name = "TO:PORT", value_parser = vm_and_port)]
    to: (String, u16),
    /// End the link, and close its connections
    #[arg(long)]
    rm: bool,
}

fn vm_and_port(text: &str) -> Result<(String, u16)> {
    let parts = text.split_once(':').and_then(|(vm, port)| Some((vm.to_owned(), port.parse().ok()?)));
    parts
        .filter(|(_, port)| *port != 0)
        .ok_or_else(|| Error::usage("it is not VM:PORT; write a VM and its port, such as api:8080"))
}

pub fn run(Args { from, to: (other, port), rm }: Args, context: &Context) -> Result<()> {
    let (ui, mut vm) = (context.ui, context.vm(Some(&from))?.locked(context.ui)?);
    let outcome = match rm {
        true => client::unlink(&mut vm, &other, port, ui).map(|()| format!("no longer reaches {other}:{port}"))?,
        false => {
            // Both have to be on one host.
            let other = vm.machines.named(&other)?;
            client::link(&mut vm, &other, port, ui).map(|to| format!("reaches it as {to}"))?
        }
    };
    ui.finish();
    ui.say(&format!("{} {outcome}.", vm.name));
    Ok(())
}
