use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::ui::Ui;
use super::{Context, VmName};
use crate::client::{Log, LogSource};
use crate::error::Result;
use crate::guest::jobs::{Extent, Last};
use crate::host::log::Reader;
use crate::host::{cancel, process};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Print the output of services, `start`, `setup`, the boot or a job
///
/// Without a flag: the first that the project has of `start`, services and `setup`, else the boot.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// The output of one service
    #[arg(long, group = "log", value_name = "NAME")]
    service: Option<String>,
    /// The output of all services, each line behind its name
    #[arg(long, group = "log")]
    services: bool,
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
    /// Begin with the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?);
    let flags =
        [(args.services, Log::Services), (args.setup, Log::Setup), (args.start, Log::Start), (args.boot, Log::Boot)];
    let flagged = flags.into_iter().find_map(|(is_given, log)| is_given.then_some(log));
    let log = flagged.or(args.job.map(Log::Job)).or(args.service.map(Log::Service)).unwrap_or_else(|| Log::usual(&vm));
    let extent = Extent { last: args.tail.map(Last::Lines), follows: args.follow };
    match log.source(&vm, extent, ui)? {
        LogSource::Guest(command) => print_output(command, ui),
        LogSource::Host(file) => print_file(&file, extent, ui),
    }
}

fn print_output(mut command: Command, ui: &Ui) -> Result<()> {
    let finished = process::run(&mut command).limit(Duration::MAX).drain(|log| copy(log, ui))?;
    if ui.stdout_closed() { Ok(()) } else { finished.success() }
}

fn print_file(path: &Path, extent: Extent, ui: &Ui) -> Result<()> {
    let Some(mut log) = Reader::open(path)? else {
        ui.say("There is no such log yet.");
        return Ok(());
    };
    extent.last.map(|last| log.keep_to(last)).transpose()?;
    loop {
        copy(&mut log, ui)?;
        if !extent.follows || ui.stdout_closed() {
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
