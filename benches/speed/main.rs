//! bothy's speed, as ratios to baselines that are measured in the same run. `tests/run --bench [NAME…]` runs it.
#![expect(clippy::print_stdout, reason = "the figures are its output")]

mod app;
mod bare_lima;
mod bare_qemu;
mod follow;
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

type Part = (&'static str, fn(&Scenario));

const PARTS: &[Part] = &[
    ("check", parts::check),
    ("draft", parts::draft),
    ("sandbox", sandbox::start_up),
    ("exec", parts::exec),
    ("disk", parts::disk),
    ("sync", parts::sync),
    ("follow", follow::usual),
    ("ls", parts::ls),
    ("rebuild", parts::rebuild),
    ("suspend", parts::suspend),
    ("boot", parts::boot),
    ("new-vm", parts::new_vm),
    ("secret", parts::secret),
    ("proxy", network::proxy),
    ("public", network::public),
    ("snapshot", parallel::snapshot),
    ("run", parallel::run),
    ("fork", parallel::fork),
    ("app", app::ready_to_work),
    ("app-network", app::network),
    ("cp", parallel::cp),
    ("memory", memory::memory),
    ("earlier", scale::against_an_earlier_release),
    ("many-files", scale::files),
    ("follow-many", follow::tenfold),
    ("many-bytes", scale::bytes),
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
    for &(name, measure) in PARTS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            println!("\n{name}");
            measure(&Scenario::begin());
        }
    }
    ExitCode::SUCCESS
}
