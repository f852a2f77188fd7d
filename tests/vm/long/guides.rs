//! The guides, followed in a terminal as they are written.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::support::{Project, Scenario, far_host::FarHost, free_port, write};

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

const LOOKING: &str = "up --preview, ps, ls, host ls, check, images ls, shapes, info, network ls, network log, snapshot ls, \
    jobs, sessions, ports, doctor, gc, space, trash ls, config, packs, recipes, help, version";

/// Only the names that scenarios need differ: the VM's, the port and the host's address. Returns what was shown.
fn follow(scenario: &Scenario, guide: &str, port: u16) -> String {
    let block = Regex::new(r"(?s)\n```(?:sh\n|yaml\n# (\.project\.yaml)\n)(.*?\n)```").unwrap();
    let commands = block.captures_iter(guide).map(|found| match found.get(1) {
        Some(file) => format!("cat >{} <<'END'\n{}END\n", file.as_str(), &found[2]),
        None => found[2].to_owned(),
    });
    let script = String::from_iter(commands).replace("shop", "t-shop").replace("8080", &port.to_string());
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
    assert_the_reference_has_every_json_field(&scenario.project_at("t-shop"));
}

/// Of each object, and of the rows in its lists.
fn assert_the_reference_has_every_json_field(project: &Project) {
    project.bothy("exec --bg -- true").ok();
    let (page, mut missing) = (include_str!("../../../docs/reference/scripting.md"), BTreeSet::new());
    let forms = &page[page.find("| Value | Form |").unwrap()..];
    for command in LOOKING.split(", ") {
        let row = page.lines().find(|row| row.starts_with(&format!("| `{command}`"))).expect(command);
        let words =
            BTreeSet::from_iter([row, forms].into_iter().flat_map(|text| text.split(['`', '{', '}', ',', ' '])));
        let answer = project.bothy(&format!("{command} --json")).run().json();
        let rows = answer.as_object().unwrap().values().filter_map(|list| list.as_array()).flatten();
        let fields = rows.chain([&answer]).filter_map(|it| it.as_object()).flat_map(|it| it.keys());
        missing.extend(
            fields.filter(|it| *it != "version" && !words.contains(it.as_str())).map(|it| (command, it.clone())),
        );
    }
    assert_eq!(missing, [].into());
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
