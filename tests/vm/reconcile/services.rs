//! Whole apps: services, their ports, and what a project brings for them.

use std::net::{Ipv6Addr, TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::{Project, Scenario, Signal, check_all, eventually, free_port, items, string};

/// Answers each line with its `$WORD`, on `::1` alone. Perl starts several times sooner than Python.
const SERVER: &str = r#"#!/usr/bin/perl
use IO::Socket::IP;
$| = 1;
my $server = IO::Socket::IP->new(LocalHost => '::1', LocalPort => 8000, Listen => 9, ReuseAddr => 1, GetAddrInfoFlags => 0) or die;
print "serving $ENV{WORD}\n";
while (my $client = $server->accept) {
    1 while <$client> =~ /\S/;
    print $client "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n$ENV{WORD}";
}
"#;
const APP: &str = r#"path: [tools]
services:
  seed: {run: echo seeded >>~/order, ready: exit}
  queue: {run: 'sleep 1; echo queue >>~/order; touch /tmp/queue; echo "it''s $OWN"; exec sleep 7010', vars: {OWN: '%i $HOME', WORD: own}, ready: test -e /tmp/queue}
  web: {run: 'echo web >>~/order; exec serve', cwd: src, needs: [seed, queue], ready: 'http://localhost:8000/'}"#;

struct App<'a> {
    project: Project<'a>,
    port: u16,
}

impl App<'_> {
    fn file(&self, word: &str, more: &str) -> String {
        format!("ports: ['{}:8000', 5432]\nvars: {{WORD: {word}}}\n{APP}\n{more}", self.port)
    }

    fn service(&self, name: &str) -> Value {
        items(&self.project.ps()["services"]).iter().find(|service| service["name"] == name).unwrap().clone()
    }

    fn page(&self, address: &str) -> String {
        self.project.host(&format!("curl -s --noproxy '*' http://{address}:{}", self.port))
    }
}

#[test]
#[ignore = "needs VM tools"]
fn services_run_a_whole_app() {
    let scenario = Scenario::begin();
    let app = App { project: scenario.checkout("t-app", ""), port: free_port() };
    app.project.write("tools/serve", SERVER);
    app.project.host("chmod +x tools/serve; git add -A; git commit -qm server");
    app.project.describe(&app.file("first", ""));
    app.project.up().says("postgresql://localhost:");
    check_all!(
        &app,
        [
            they_start_in_order_and_are_ready_when_up_returns,
            logs_are_read_alone_together_and_from_their_end,
            only_what_differs_restarts,
            a_crash_is_mended_and_a_loop_fails,
            a_start_that_dies_fails_up,
            a_running_setup_shows,
            a_worktree_leaves_the_port_alone_and_a_boot_brings_all_back,
        ]
    );
}

fn they_start_in_order_and_are_ready_when_up_returns(app: &App) {
    assert_eq!(app.page("127.0.0.1"), "first");
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        assert_eq!(app.page("[::1]"), "first");
    }
    assert_eq!(app.project.guest("tail -n 1 ~/order; command -v serve"), "web\n/home/dev/code/t-app/tools/serve");
    let row = |name, state, code: Value| json!({"name": name, "state": state, "restarts": 0, "exit_code": code});
    let rows = [row("queue", "ready", Value::Null), row("seed", "exited", json!(0)), row("web", "ready", Value::Null)];
    assert_eq!(app.project.ps()["services"], json!(rows));
    assert_eq!(app.project.guest("systemctl is-active bothy-service@web"), "active");

    let browser = app.project.scenario.stand_ins(&[("browser", r#"echo "opened $1""#)]).join("browser");
    let opened = app.project.bothy("open").env("BROWSER", &browser).ok().text();
    assert!(opened.ends_with(&format!("opened http://localhost:{}", app.port)), "{opened}");
    app.project.bothy("open 5432").env("BROWSER", &browser).exits(2);
}

fn logs_are_read_alone_together_and_from_their_end(app: &App) {
    let logs = |flags: &str| app.project.bothy(&format!("logs {flags}")).ok().text();
    assert_eq!(logs("--service queue"), "it's %i $HOME");
    assert_eq!(logs("--services"), "queue | it's %i $HOME\nseed  | [seed exited with code 0]\nweb   | serving first");
    app.project.bothy("logs --service wbe").exits(4).says("web");

    let mut follower = app.project.bothy("logs --services --tail 1 -f").start();
    eventually("the logs", || follower.stdout().lines().count() == 3);
    let before = app.project.guest("pgrep -x serve");
    app.project.bothy("restart --service web").ok();
    assert_ne!(app.project.guest("pgrep -x serve"), before);
    eventually("the next run's log", || follower.stdout().matches("web   | serving first").count() == 2);
    follower.signal(Signal::INT);
    follower.wait();
}

fn only_what_differs_restarts(app: &App) {
    let queue = || app.project.guest("pgrep -fx 'sleep 7010'");
    let before = queue();
    app.project.change(&app.file("second", ""), &["vars.WORD:live"]).says("restart: seed, web");
    assert_eq!(app.page("localhost"), "second");

    app.project.write(".project.local.yaml", "services: {mine: exec sleep 7011, web: {vars: {WORD: local}}}");
    app.project.bothy("up").exits(3).says("sleep 7011");
    app.project.change(&app.file("second", ""), &["services.mine:live", "services.web:live"]);
    assert_eq!((app.page("localhost"), app.project.guest("pgrep -cfx 'sleep 7011'")), ("local".into(), "1".into()));
    app.project.host("rm .project.local.yaml");
    app.project.up();
    app.project.exec("pgrep -fx 'sleep 7011'").exits(1);
    assert_eq!(queue(), before);
}

fn a_crash_is_mended_and_a_loop_fails(app: &App) {
    app.project.guest("pkill -KILL -x serve");
    let mended = json!({"name": "web", "state": "ready", "restarts": 1, "exit_code": 137});
    eventually("web to run again", || app.service("web") == mended);

    app.project.describe(&app.file("second", "  broken: cat ~/mended; exec sleep 7012"));
    app.project.bothy("up --yes").exits(1).says("broken failed with exit code 1").says("No such file");
    eventually("further tries", || app.service("broken")["restarts"].as_u64() >= Some(2));
    assert_eq!(app.service("broken")["state"], "failed");
    app.project.guest("touch ~/mended");
    app.project.bothy("up").ok();
    assert_eq!(app.service("broken")["state"], "ready");
    app.project.describe(&app.file("second", "  quitter: exit 0"));
    app.project.bothy("up --yes").ok().says("quitter has exited");
    app.project.describe(&app.file("second", "  quitter: {run: exit 0, restart: always}"));
    app.project.bothy("up --yes").exits(1).says("quitter keeps exiting");
    app.project.describe(&app.file("second", "  quitter: {run: exit 5, restart: never}"));
    app.project.bothy("up --yes").exits(1).says("exit code 5");
    assert_eq!(app.service("quitter"), json!({"name": "quitter", "state": "failed", "restarts": 0, "exit_code": 5}));
}

fn a_start_that_dies_fails_up(app: &App) {
    app.project.describe(&app.file("second", "start: sleep 4; echo last words; exit 3"));
    let outcome = app.project.bothy("up --yes").exits(1).says("start failed with exit code 3").says("last words\n");
    assert!(!outcome.stderr.contains("://localhost"), "{}", outcome.stderr);
}

fn a_running_setup_shows(app: &App) {
    app.project.describe(&app.file("second", "setup: timeout 200 sh -c 'until [ -e ~/go ]; do sleep 0.2; done'"));
    let up = app.project.bothy("up --yes").start();
    eventually("setup to show", || app.project.ps()["setup"] == "running");
    app.project.guest("touch ~/go");
    up.wait().exited(0);
    assert_eq!(app.project.ps()["setup"], "done");
}

fn a_worktree_leaves_the_port_alone_and_a_boot_brings_all_back(app: &App) {
    app.project.bothy("down --all").ok().says("t-app is stopped");
    assert_eq!(app.project.ps()["ports"][0]["url"], Value::Null);
    app.project.host("git worktree add -q ../t-branch");
    let branch = app.project.scenario.project_at("t-branch");
    branch.describe(&format!("ports: ['{}:8000']", app.port));
    assert_ne!(branch.up().json()["ports"][0]["host"], app.port);
    assert!(TcpStream::connect(("localhost", app.port)).is_err());
    branch.bothy("rm --yes --force --purge").arg(branch.vm_name()).ok();

    app.project.bothy("restart").ok();
    assert_eq!(app.page("localhost"), "second");
}

#[test]
#[ignore = "needs VM tools"]
fn a_run_brings_its_reports_home_after_a_failure() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-reports", "services: {never: exit 1}");
    let run = project.bothy("run --out out/shots --out /tmp/log --out absent -- sh -c").dir(project.dir.join("src"));
    project.host("git init -q src/out/shots; git -C src/out/shots remote add mine /mine");
    let outcome =
        run.arg("git init -q out/shots; echo 1 >out/shots/a; echo 2 >/tmp/log; exit 6").exits(6).says("absent");
    assert_eq!(
        (project.read("src/out/shots/a"), project.read("src/log")),
        ("1\n".into(), "2\n".into()),
        "{}",
        outcome.stderr
    );
    assert_eq!(project.host("git -C src/out/shots remote"), "mine");
    assert_eq!(Vec::from_iter(scenario.vms().iter().map(|vm| string(&vm["name"]))), [""; 0]);
}
