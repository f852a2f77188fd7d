//! Four recipes, brought up on small projects of their kind.

use crate::support::{Project, Scenario, eventually, get};

/// At the usual size, which has saved memory.
fn from_recipe<'a>(scenario: &'a Scenario, recipe: &str, files: &[(&str, &str)]) -> Project<'a> {
    let text = scenario.bothy(&format!("recipes {recipe} --print")).ok().text();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with("cpus:") && !line.starts_with("memory:")));
    let project = scenario.checkout(&format!("t-{recipe}"), &lines.join("\n"));
    files.iter().for_each(|(path, text)| project.write(path, text));
    project.up();
    project
}

#[track_caller]
fn await_answer(project: &Project, guest_port: u16, expected: &str) {
    let port = project.host_port(guest_port);
    eventually("the server to answer", || get(port, "").as_deref() == Some(expected));
}

#[test]
#[ignore = "needs VM tools"]
fn minimal() {
    let scenario = Scenario::begin();
    assert_eq!(from_recipe(&scenario, "minimal", &[]).guest("git log --format=%s"), "first");
}

#[test]
#[ignore = "needs VM tools"]
fn node_web() {
    let scenario = Scenario::begin();
    let manifest = r#"{"scripts": {"dev": "node server.js"}, "dependencies": {"ms": "2"}}"#;
    let server =
        "require('http').createServer((_, out) => out.end(process.env.NODE_ENV + require('ms')(2000))).listen(3000)";
    let project = from_recipe(&scenario, "node-web", &[("package.json", manifest), ("server.js", server)]);
    await_answer(&project, 3000, "development2s");
}

#[test]
#[ignore = "needs VM tools"]
fn python_api() {
    let scenario = Scenario::begin();
    let application = r#"
import os
import subprocess
from typing import Any


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    answer = subprocess.check_output(["psql", os.environ["DATABASE_URL"], "-Atc", "select 6 * 7"])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer})
"#;
    await_answer(&from_recipe(&scenario, "python-api", &[("main.py", application)]), 8000, "42\n");
}

#[test]
#[ignore = "needs VM tools"]
fn review() {
    let scenario = Scenario::begin();
    let project = from_recipe(&scenario, "review", &[]);
    assert_eq!(project.guest("gitleaks detect --no-banner >&2; rg -l library src"), "src/lib.txt");
    project.exec("sudo -n true || curl -fsS http://a.test").fails_in_guest();
}
