//! The guides, followed in a terminal as they are written.

use regex_lite::Regex;

use crate::support::{Scenario, far_host::FarHost, free_port, write};

const FIRST: &str = include_str!("../../../docs/guides/first-project.md");
const HOSTS: &str = include_str!("../../../docs/guides/hosts-and-clusters.md");
/// Each with words that its examples have to print.
const LATER: [(&str, &[&str]); 5] = [
    (include_str!("../../../docs/guides/daily-loop.md"), &["<p>Open today", "built-with.txt", "\nEUR"]),
    (include_str!("../../../docs/guides/parallel-work.md"), &["t-shop-sale is up", "shard 1 of 2"]),
    (include_str!("../../../docs/guides/agents.md"), &["Python 3", "no way to root"]),
    (include_str!("../../../docs/guides/network-and-secrets.md"), &["refused  api.example.com", "bothy_placeholder"]),
    (include_str!("../../../docs/guides/when-something-fails.md"), &["t-shop is back"]),
];

/// Only the names that scenarios need differ: the VM's, the port and the host's address. Returns what was shown.
fn follow(scenario: &Scenario, guide: &str, port: u16) -> String {
    let block = Regex::new(r"(?s)\n```(?:sh\n|yaml\n# (\.project\.yaml)\n)(.*?\n)```").unwrap();
    let commands = block.captures_iter(guide).map(|found| match found.get(1) {
        Some(file) => format!("cat >{} <<'END'\n{}END\n", file.as_str(), &found[2]),
        None => found[2].to_owned(),
    });
    let script = String::from_iter(commands).replace("shop", "t-shop").replace("8000", &port.to_string());
    write(scenario.dir.join("guide.sh"), script.replace("me@big.example", "far"));
    let run = r#"program=$1; bothy() { "$program" "$@"; }; cd t-shop 2>/dev/null || true; . "$0""#;
    let bash = scenario.command("bash").arg("-ec").arg(run).arg(scenario.dir.join("guide.sh")).arg(Scenario::binary());
    let bash = bash.env("BOTHY_MEMORY", "1GiB").env("BOTHY_DISK", "8GiB").env("no_proxy", "localhost");
    let bash = bash.env("NO_COLOR", "1");
    bash.on_terminal().agree_to_everything().exits(0)
}

#[test]
#[ignore = "needs VM tools"]
fn each_works_after_the_one_before() {
    let (scenario, port) = (Scenario::begin(), free_port());
    scenario.build_image("packs: [python]");
    for (guide, expected) in [(FIRST, &["<h1>Shop</h1>", "Python 3"][..])].into_iter().chain(LATER) {
        let shown = follow(&scenario, guide, port);
        assert!(expected.iter().all(|words| shown.contains(words)) && !shown.contains("correct-horse"), "{shown}");
    }
}

#[test]
#[ignore = "needs VM tools"]
fn that_of_hosts_works() {
    let ((scenario, _far), port) = (FarHost::add(Scenario::begin(), &["packs: [python]"]), free_port());
    scenario.bothy("host rm big").ok();
    scenario.command("cp").arg("-a").arg(scenario.home.join("cache/.")).arg(scenario.state()).ok();
    follow(&scenario, FIRST, port);
    let shown = follow(&scenario, HOSTS, port);
    assert!(shown.contains("<h1>Shop</h1>") && shown.contains("Python 3"), "{shown}");
    assert_eq!(scenario.vm("t-shop")["state"], "running");
}
