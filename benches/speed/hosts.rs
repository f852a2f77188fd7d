//! What the way to a named host costs, and a move from there.

use std::time::Duration;

use crate::parts::{QUICK_RUNS, VM};
use crate::samples::{Goal, Samples, judge};
use crate::support::far_host::FarHost;
use crate::support::{Project, Scenario};

const ROUND_TRIP: Duration = Duration::from_millis(50);

pub fn round_trips(scenario: Scenario) {
    let (scenario, far) = FarHost::add(scenario, &[""]);
    let [here, there] = [VM, "t-far"].map(|name| scenario.checkout(name, "ports: [22]"));
    for project in [&here, &there] {
        project.bothy("--on big up --yes").ok();
    }
    let mut moving = Samples::default();
    moving.time(|| here.bothy("move --to local --yes").ok());
    moving.report("a move, with its image and a boot");

    *far.round_trip.lock().unwrap() = ROUND_TRIP;
    for (line, goal) in [("exec -- true", 3.0), ("up", 6.0)] {
        let mut samples = <[Samples; 2]>::default();
        for _ in 0..QUICK_RUNS {
            let time = |(project, samples): (&Project, &mut Samples)| drop(samples.time(|| project.bothy(line).ok()));
            [&here, &there].into_iter().zip(&mut samples).for_each(time);
        }
        let [near, afar] = samples;
        let added = afar.report(&format!("bothy {line}, 50 ms away")) - near.report(&format!("bothy {line}, here"));
        judge("what that adds", added / ROUND_TRIP.as_secs_f64(), " trips", Goal::AtMost(goal));
    }
}
