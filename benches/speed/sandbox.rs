//! The start-up of a sandbox, against Bubblewrap by itself.

use crate::samples::{Goal, Samples, judge};
use crate::support::{Scenario, write};

const RUNS: usize = 101;
const BARE: &str = "--unshare-all --share-net --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";

/// A package preset takes a search of the host's mirrors, which a service's does not.
const PROJECTS: [(&str, &str); 3] =
    [("open", ""), ("services", "network: {allow: [github]}"), ("packages", "network: {allow: [github, apt]}")];

pub fn start_up(scenario: &Scenario) {
    let home = scenario.dir.join("home");
    for file in [".ssh/id", ".aws/credentials", ".config/gh/hosts.yml"] {
        write(home.join(file), "");
    }
    let projects = PROJECTS.map(|(name, file)| {
        write(home.join(name).join(".project.yaml"), file);
        scenario.command("git").words("init --quiet").arg(home.join(name)).ok();
        home.join(name)
    });
    let (mut bare, mut sandboxes) = (Samples::default(), <[Samples; 3]>::default());
    for _ in 0..RUNS {
        let bwrap = scenario.command("bwrap").words(BARE).arg("true");
        bare.time(|| bwrap.ok());
        for (samples, project) in sandboxes.iter_mut().zip(&projects) {
            let sandbox = scenario.bothy("sandbox --no-git-save -- true").dir(project);
            let sandbox = sandbox.env("HOME", &home).env("BOTHY_HOME", home.join(".bothy"));
            samples.time(|| sandbox.ok());
        }
    }
    let bare = bare.report("true, in bare bwrap");
    for (samples, (name, _)) in sandboxes.into_iter().zip(PROJECTS) {
        let median = samples.report(&format!("bothy sandbox --no-git-save -- true, {name}"));
        judge(&format!("sandbox, {name} / bwrap"), median / bare, "×", Goal::AtMost(3.0));
    }
}
