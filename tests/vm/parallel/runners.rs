//! `runners`, against a stand-in for GitHub and for its runner.

use crate::support::github::{GitHub, REPOSITORY, State, USERS_TOKEN, refusal};
use crate::support::{
    Cmd, FileServer, Project, SHORT_DEADLINE, Scenario, Signal, eventually_within, on_lima, read_json, string, write,
};

/// Its patterns do not match themselves. The fourth registration's job never ends.
const RUNNER: &str = r#"#!/bin/bash
holders() { sudo grep -rlsa "$1" /proc/[0-9]*/{environ,cmdline} /home /etc/bothy /etc/environment /var/lib/bothy /run/bothy /tmp | wc -l; }
config=$ACTIONS_RUNNER_INPUT_JITCONFIG
[ "$(holders 'one-jo[b]')" -gt 0 ] && [ -e /usr/lib/*/libicuuc.so ] && [ ! -e ~/earlier ] && touch ~/earlier || exit 9
echo "$config: $(holders 'token-of-the-use[r]') $(holders 'Test Perso[n]') $(find ~/code -type f | wc -l) ${T_TOKEN-none} ${A-none}"
[ "$config" != one-job-4 ] || sleep 600
"#;

#[test]
#[ignore = "needs VM tools"]
fn each_job_gets_a_fresh_vm_with_nothing_of_the_users() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-jobs", "setup: exit 1\nvars: {A: b}\nsecrets: [T_TOKEN]\nnetwork: {allow: []}");
    project.bothy("secrets set T_TOKEN --vm t-jobs").input("granted").ok();
    write(scenario.dir.join("served/bin/Runner.Listener"), RUNNER);
    let checksum = project.host("cd ../served; chmod +x bin/*; tar -czf runner.tgz bin; sha256sum runner.tgz");
    let files = FileServer::start(&scenario.dir.join("served"));
    let download_url = format!("http://127.0.0.1:{}/runner.tgz", files.port);
    let github = GitHub::start(State { download_url, checksum: "0".repeat(64), ..State::default() });
    let runners = |flags: &str| command(&project, &github, &format!("--repo {REPOSITORY} {flags}"));

    runners("").without_env("GH_ENTERPRISE_TOKEN").env("GH_TOKEN", USERS_TOKEN).exits(2).says("GH_ENTERPRISE_TOKEN");
    runners("").env("GH_ENTERPRISE_TOKEN", "stale").exits(2).says("Bad credentials");
    command(&project, &github, "--repo acme/other").exits(4).says("administer acme/other");
    runners("--once").exits(1).says("does not match its checksum");

    let limited = refusal(403, "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1\r\n", "API rate limit exceeded");
    github.state().checksum = checksum[..64].to_owned();
    github.state().mishaps =
        [limited, refusal(429, "retry-after: 1\r\n", "Slow down"), refusal(502, "", "Server Error")].into();
    let served = runners("--count 2 --once").ok().says("rate limit exceeded; trying again").says("502");
    let mut lines = Vec::from_iter(served.text().lines().map(|line| line[4..].to_owned()));
    lines.sort();
    assert_eq!(lines, ["one-job-1: 0 0 0 none none", "one-job-2: 0 0 0 none none"]);
    assert!(github.state().runners.is_empty() && scenario.vms().is_empty());

    // It has the archive by now.
    drop(files);
    let mut serving = runners("--label big").start();
    eventually_within(SHORT_DEADLINE, "a second job", || serving.stdout().contains("one-job-4"));
    let labels = github.state().runners[&4]["labels"].to_string();
    assert!(["self-hosted", "linux", "big"].iter().all(|label| labels.contains(label)) && scenario.vms().len() == 1);
    let runner = string(&scenario.vms()[0]["name"]);
    assert_eq!(read_json(scenario.record(&runner))["allow"]["rules"], serde_json::json!(["github"]));
    serving.signal(Signal::INT);
    serving.wait().exited(130);
    assert!(github.state().runners.is_empty() && scenario.vms().is_empty());

    // One boot fewer, where a boot is slow.
    if !on_lima() {
        github.state().mishaps.push_back(refusal(403, "x-ratelimit-remaining: 9\r\n", "Resource not accessible"));
        runners("").exits(4).says("Resource not accessible");
        assert!(scenario.vms().is_empty());
    }
}

fn command(project: &Project, github: &GitHub, flags: &str) -> Cmd {
    let command = project.bothy(&format!("runners {flags}")).env("GITHUB_API_URL", &github.url);
    command.env("GH_ENTERPRISE_TOKEN", USERS_TOKEN).without_env("GITHUB_ENTERPRISE_TOKEN")
}
