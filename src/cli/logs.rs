use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::ui::Ui;
use super::{Context, VmName};
use crate::error::Result;
use crate::guest::jobs::Extent;
use crate::host::log::Reader;
use crate::host::{cancel, process};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Print the output of `start`, of `setup`, of the boot or of a job
///
/// Without a flag: that of `start` if the project has one, else of `setup`, else of the boot.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// The output of `setup`
    #[arg(long, group = "log")]
    setup: bool,
    /// The output of `start`
    #[arg(long, group = "log")]
    start: bool,
    /// The VM's console
    #[arg(long, group = "log")]
    boot: bool,
    /// The output of a job
    #[arg(long, group = "log", value_name = "ID")]
    job: Option<String>,
    /// Keep printing until Ctrl-C, or until the job ends
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?);
    let unnamed = !(args.setup || args.start || args.boot);
    if let Some(id) = &args.job {
        let extent = if args.follow { Extent::UntilItEnds } else { Extent::Whole };
        print_output(vm.connected(ui)?.user()?.job_log(id, extent)?, ui)
    } else if args.start || (unnamed && vm.record.start.is_some()) {
        print_output(vm.connected(ui)?.user()?.start_log(args.follow)?, ui)
    } else if args.setup || (unnamed && vm.record.setup.is_some()) {
        print_file(&vm.setup_log(), args.follow, ui)
    } else {
        print_file(&vm.console_log(), args.follow, ui)
    }
}

fn print_output(mut ssh: Command, ui: &Ui) -> Result<()> {
    let finished = process::run(&mut ssh).limit(Duration::MAX).drain(|log| copy(log, ui))?;
    if ui.stdout_closed() { Ok(()) } else { finished.success() }
}

fn print_file(path: &Path, follow: bool, ui: &Ui) -> Result<()> {
    let Some(mut log) = Reader::open(path)? else {
        ui.say("There is no such log yet.");
        return Ok(());
    };
    loop {
        copy(&mut log, ui)?;
        if !follow || ui.stdout_closed() {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
        cancel::check()?;
    }
}

fn copy(log: &mut dyn Read, ui: &Ui) -> Result<()> {
    let mut buffer = [0; 1 << 16];
    while !ui.stdout_closed() {
        match log.read(&mut buffer)? {
            0 => break,
            count => ui.raw(&buffer[..count]),
        }
    }
    Ok(())
}
