//! bothy's speed, as ratios to baselines that are measured in the same run. `tests/run --bench [NAME…]` runs it.
#![expect(clippy::print_stdout, reason = "the figures are its output")]

mod app;
mod bare_lima;
mod bare_qemu;
mod follow;
mod hosts;
mod memory;
mod network;
mod parallel;
mod parts;
mod samples;
mod sandbox;
mod scale;
mod shared_ssh;
#[path = "../../tests/vm/support/mod.rs"]
#[expect(dead_code, unused_imports, unused_macros, reason = "the scenarios use the rest")]
mod support;

use std::process::ExitCode;

use self::support::{Scenario, backend};

type Part = (&'static str, fn(Scenario));

const PARTS: &[Part] = &[
    ("check", |it| parts::check(&it)),
    ("draft", |it| parts::draft(&it)),
    ("sandbox", |it| sandbox::start_up(&it)),
    ("exec", |it| parts::exec(&it)),
    ("disk", |it| parts::disk(&it)),
    ("sync", |it| parts::sync(&it)),
    ("follow", |it| follow::usual(&it)),
    ("ls", |it| parts::ls(&it)),
    ("rebuild", |it| parts::rebuild(&it)),
    ("suspend", |it| parts::suspend(&it)),
    ("boot", |it| parts::boot(&it)),
    ("new-vm", |it| parts::new_vm(&it)),
    ("secret", |it| parts::secret(&it)),
    ("proxy", |it| network::proxy(&it)),
    ("public", |it| network::public(&it)),
    ("snapshot", |it| parallel::snapshot(&it)),
    ("run", |it| parallel::run(&it)),
    ("fork", |it| parallel::fork(&it)),
    ("app", |it| app::ready_to_work(&it)),
    ("app-network", |it| app::network(&it)),
    ("hosts", hosts::round_trips),
    ("cp", |it| parallel::cp(&it)),
    ("memory", |it| memory::memory(&it)),
    ("earlier", |it| scale::against_an_earlier_release(&it)),
    ("many-files", |it| scale::files(&it)),
    ("follow-many", |it| follow::tenfold(&it)),
    ("many-bytes", |it| scale::bytes(&it)),
];

fn main() -> ExitCode {
    let (flags, names): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this program too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let known = Vec::from_iter(PARTS.iter().map(|(name, _)| *name));
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        println!("there is no part named `{unknown}`; there are: {}", known.join(", "));
        return ExitCode::from(2);
    }

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("backend {}, accelerator {}, {cores} host cores", backend(), Scenario::accelerator());
    let mut outcome = ExitCode::SUCCESS;
    for &(name, measure) in PARTS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            println!("\n{name}");
            if std::panic::catch_unwind(|| measure(Scenario::begin())).is_err() {
                outcome = ExitCode::FAILURE;
            }
        }
    }
    outcome
}
