//! `run --count`: one command in many VMs.

use std::sync::Mutex;

use super::{Args, Output, with_outputs};
use crate::cli::labelled::Labelled;
use crate::cli::{Context, exec};
use crate::client::{Flags, Throwaway};
use crate::error::{Error, Kind, Result, exit_with};
use crate::host::{cancel, joined, locked};
use crate::progress::Progress;
use crate::protocol::Entry;

/// The first VM is made alone, so that the image is built and `setup` runs once, and a bad project fails once.
pub fn run(args: &Args, count: usize, context: &Context) -> Result<()> {
    let (ui, engine) = (context.ui, context.machines.engine());
    let outputs = (0..count).map(|index| args.outputs(Some(&format!("shard-{index}")), context));
    let shards = Shards { args, outputs: outputs.collect::<Result<_>>()?, context };
    let proposal = args.propose(args.flags(), context, ui)?;
    let at_once = args.at_once.map_or_else(|| engine.room_for(&proposal.desired.project.size()), |it| Ok(it.into()))?;
    let first = Throwaway::make(proposal, ui)?;
    ui.finish();
    if at_once < count {
        ui.note(&format!("{at_once} of the {count} VMs run at once; --at-once changes that"));
    }

    let waiting = Mutex::new((0..count).zip(std::iter::once(Some(first)).chain(std::iter::repeat_with(|| None))));
    let work = || {
        let next = || locked(&waiting).next().filter(|_| !cancel::requested());
        Vec::from_iter(std::iter::from_fn(next).map(|(index, made)| (index, shards.run(index, made))))
    };
    let mut codes = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..at_once.min(count)).map(|_| scope.spawn(cancel::inherited(work))));
        Vec::from_iter(workers.into_iter().flat_map(joined))
    });
    cancel::check()?;
    codes.retain(|(_, code)| *code != 0);
    codes.sort();
    let Some(&(_, code)) = codes.first() else { return Ok(()) };
    let failures = Vec::from_iter(codes.iter().map(|(index, code)| format!("[{index}] with exit code {code}")));
    ui.list(&format!("{} of {count} failed:", codes.len()), &failures);
    exit_with(code)
}

struct Shards<'a> {
    args: &'a Args,
    /// By index.
    outputs: Vec<Vec<Output<'a>>>,
    context: &'a Context<'a>,
}

impl Shards<'_> {
    /// Returns its exit code.
    fn run(&self, index: usize, made: Option<Throwaway>) -> u8 {
        let labelled = Labelled::new(self.context.ui, index);
        let make = || {
            let flags = Flags { awaits_cache: true, ..Flags::default() };
            Throwaway::make(self.args.propose(flags, self.context, &labelled)?, &labelled)
        };
        let outcome = made.map_or_else(make, Ok).and_then(|throwaway| {
            let outcome = self.enter(index, &throwaway, &labelled);
            with_outputs(outcome, &throwaway, &self.outputs[index], self.context, &labelled)
        });
        let is_news = |error: &&Error| !matches!(error.kind, Kind::Status(_) | Kind::Cancelled);
        outcome.as_ref().err().filter(is_news).inspect(|error| labelled.tell(error));
        outcome.map_or_else(|error| error.kind.exit_code(), |()| 0)
    }

    fn enter(&self, index: usize, throwaway: &Throwaway, labelled: &Labelled) -> Result<()> {
        let vm = throwaway.vm()?.connected(labelled)?;
        let variables = [("BOTHY_INDEX", index), ("BOTHY_COUNT", self.outputs.len())];
        let variables = variables.map(|(name, number)| (name.to_owned(), number.to_string().into())).into();
        let (_, entry) = exec::entry(&vm, None, &self.args.argv, self.context)?;
        exit_with(labelled.run(&vm, Entry { variables, ..entry })?)
    }
}
