//! A service's unit, with the test in the place of systemd. The stand-in guest has no `/proc/stat`, and so is idle.

use std::net::TcpListener;
use std::process::Child;

use super::*;
use crate::protocol::service::{self, Ready, Restart, Spec, Started, State, Status};

fn spec(name: &str, script: &str) -> Spec {
    Spec {
        name: name.into(),
        launch: "first".into(),
        place: Place { project: ".".into(), ..Place::default() },
        run: format!("{AWAIT}\n{script}"),
        vars: Vec::new(),
        needs: Vec::new(),
        is_needed: false,
        ready: None,
        restart: Restart::OnFailure,
    }
}

impl Guest {
    fn unit(&self, spec: &Spec) -> Child {
        self.text("mkdir -p root/run/bothy/services");
        self.write(&format!("root/run/bothy/services/{}", spec.name), serde_json::to_vec(spec).unwrap());
        let tool = self.tool(Request::List { prune: false });
        let mut unit = Command::new(tool.get_program());
        unit.envs(tool.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(self.0.path());
        unit.args(["service", &spec.name]).stdout(Stdio::null()).spawn().unwrap()
    }

    /// Whether it asks for another.
    fn one_run(&self, spec: &Spec) -> bool {
        asks_for_another(self.unit(spec))
    }

    fn about_services<T: serde::de::DeserializeOwned>(&self, request: service::Request) -> T {
        let mut tool = local_tool(&Tool::Service(request), self.0.path());
        message::read(&mut &run(&mut tool).limit(LIMIT).capture().unwrap().success().unwrap()[..]).unwrap()
    }

    fn failure(&self, names: &[&str]) -> Option<(String, Status)> {
        self.about_services(service::Request::Await(names.iter().map(|&name| name.into()).collect()))
    }

    fn printed(&self, request: Request) -> String {
        String::from_utf8(self.output(request)).unwrap()
    }
}

fn asks_for_another(mut unit: Child) -> bool {
    wait::until("the unit to end", LIMIT, || Ok(unit.try_wait()?)).unwrap().code() == Some(1)
}

#[test]
fn the_runs_of_one_launch_share_a_masked_log_and_a_count() {
    let guest = Guest::with(&[("TOKEN", TOKEN)]);
    let web = Spec { vars: vec![("OWN".into(), "it's $HOME".into())], ..spec("web", "echo $TOKEN \"$OWN\"; exit 3") };
    assert!(guest.one_run(&web) && guest.one_run(&web));
    let failed = |restarts| Some(("web".into(), Status { state: State::Failed, restarts, exit_code: Some(3) }));
    let log = |extent| guest.printed(Request::Log(Task::Service("web".into()), extent));
    let one_run = "*** it's $HOME\n[web exited with code 3]\n";
    assert_eq!((guest.failure(&["web"]), log(Extent::default())), (failed(1), one_run.repeat(2)));
    assert_eq!(log(Extent::last(Last::Lines(2))), one_run);

    assert!(!guest.one_run(&Spec { launch: "second".into(), restart: Restart::Never, ..web }));
    assert_eq!((guest.failure(&["web"]), log(Extent::default())), (failed(0), one_run.into()));
}

#[test]
fn a_service_begins_once_its_needs_are_ready_or_done() {
    let guest = Guest::with(&[]);
    let ready = Some(Ready::Command("test -e $MARK".into()));
    let queue = spec("queue", "echo up; touch begun; await go; touch ready; await end");
    let queue = guest.unit(&Spec { ready, vars: vec![("MARK".into(), "ready".into())], ..queue });
    let needs = vec!["queue".into(), "seed".into()];
    let web = guest.unit(&Spec { needs, ..spec("web", "ls ready seeded; await end") });
    assert!(!guest.one_run(&spec("seed", "touch seeded; printf open")));
    guest.text(&format!("{AWAIT}; await begun; touch go"));
    assert_eq!(guest.failure(&["queue", "seed", "web"]), None);
    let logs = guest.printed(Request::Logs(vec!["queue".into(), "web".into()], Extent::default()));
    assert_eq!(logs, "queue | up\nweb   | ready\nweb   | seeded\n");
    guest.write("end", "");
    assert!(!asks_for_another(queue) && !asks_for_another(web));
}

#[test]
fn neither_a_clean_exit_nor_another_programs_port_is_readiness() {
    let (guest, other) = (Guest::with(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = Ready::Port(other.local_addr().unwrap().port());
    for (name, script, ready, code) in [
        ("early", "true", Ready::Command("false".into()), 0),
        ("late", "exit 98", port.clone(), 98),
        ("daemon", "true", port, 0),
    ] {
        let unit = guest.unit(&Spec { ready: Some(ready), ..spec(name, script) });
        assert_eq!(guest.failure(&[name]).unwrap().1.exit_code, Some(code));
        assert_eq!(asks_for_another(unit), code != 0);
    }
}

#[test]
fn start_is_watched_until_its_ports_listen_or_it_fails() {
    let (guest, server) = (Guest::with(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let started = |ports: &[u16]| {
        guest.about_services::<Started>(service::Request::AwaitPorts { ports: ports.into(), of_start: true })
    };
    guest.write(".bash_logout", "false");
    guest.start("sleep 4; exit 7");
    assert_eq!(started(&[1]), Started::Failed(7));
    guest.start("await end");
    assert_eq!(started(&[server.local_addr().unwrap().port(), 1]), Started::Without(vec![1]));
    guest.write("end", "");
}

#[test]
fn a_service_without_readiness_is_watched_until_the_ports_listen() {
    let guest = Guest::with(&[]);
    let unit = guest.unit(&spec("web", "await end; exit 1"));
    assert_eq!(guest.failure(&["web"]), None);
    guest.write("end", "");
    let started = guest.about_services(service::Request::AwaitPorts { ports: vec![1], of_start: false });
    assert!(matches!(started, Started::Crashed(name, Status { exit_code: Some(1), .. }) if name == "web"));
    assert!(asks_for_another(unit));
}

#[test]
fn one_that_is_ready_at_its_exit_is_waited_for_however_idle() {
    let guest = Guest::with(&[]);
    let unit = guest.unit(&Spec { ready: Some(Ready::Exit), ..spec("migrate", "sleep 3; touch done") });
    assert!(guest.failure(&["migrate"]).is_none() && guest.path("done").exists() && !asks_for_another(unit));
}
