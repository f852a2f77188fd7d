use std::time::Duration;

use url::Url;

use super::Context;
use super::labelled::Labelled;
use crate::client::{MAX_POOL_SIZE, Runners};
use crate::error::{Error, Kind, Result};
use crate::host::github::{self, Repository};
use crate::host::{cancel, joined, wait};
use crate::progress::Progress;

/// In a row, before it gives up.
const MAX_FAILURES: u32 = 5;

/// Serve GitHub Actions jobs, each in a fresh VM
#[derive(clap::Args)]
pub struct Args {
    /// The repository whose jobs they take
    #[arg(long, value_name = "OWNER/NAME", value_parser = github::parse_repository)]
    repo: String,
    /// How many wait for a job at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_POOL_SIZE)))]
    count: u32,
    /// End when each has served one job
    #[arg(long)]
    once: bool,
    /// One more label for `runs-on`; repeat it for more
    #[arg(long, value_name = "LABEL")]
    label: Vec<String>,
    /// That of a GitHub Enterprise Server, such as https://git.example/api/v3
    #[arg(long, value_name = "URL", env = "GITHUB_API_URL", default_value = github::API_URL)]
    api_url: Url,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let repository = Repository::new(&args.api_url, args.repo, github::users_token(&args.api_url)?);
    let (checkout, rules) = (context.find_checkout()?, github::network_rules(&args.api_url));
    let runners = Runners { machines: &context.machines, repository, checkout, labels: args.label, rules };
    // One that gives up must not end the jobs of the others.
    let serve = |index| {
        let labelled = Labelled::new(context.ui, index);
        let outcome = serve(&runners, args.once, &labelled);
        outcome.inspect_err(|error| {
            if args.count > 1 && !error.is_cancelled() {
                labelled.warn(&format!("giving up: {error}"));
            }
        })
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..args.count).map(|index| scope.spawn(cancel::inherited(move || serve(index)))));
        Vec::from_iter(threads.into_iter().map(joined)).into_iter().collect()
    })
}

fn serve(runners: &Runners, once: bool, labelled: &Labelled) -> Result<()> {
    let mut failures = 0;
    loop {
        let served = runners.serve_one(labelled, |vm, entry| labelled.run(vm, entry)).and_then(|code| match code {
            0 => Ok(()),
            _ => Err(Error::failed(format!("the runner has ended with exit code {code}"))),
        });
        cancel::check()?;
        failures = if served.is_ok() { 0 } else { failures + 1 };
        match served {
            Ok(()) if !once => {}
            // A job may have broken its own VM.
            Err(error) if !once && error.kind == Kind::Failed && failures < MAX_FAILURES => {
                labelled.tell(&error);
                wait::pause(Duration::from_secs(1 << failures))?;
            }
            ended => return ended,
        }
    }
}
