//! `from`, against a real registry on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::json;

use crate::support::far_host::FarHost;
use crate::support::{Project, Registry, Scenario, check_all, files_under, read_json, string, write};

const OWN: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
const NODE: &str = "from: node:24\npacks: [postgres]\napt: [sl]\ntools: {'npm:semver': 7.5.4}\nsetup: node -p 'Math.random()' >~/installed";
const DOCKERFILE: &str = "ARG BASE\r\nFROM ${BASE}:1 AS dev\r\nCOPY --link tools /opt/tools\r
RUN groupadd --system tools && usermod -aG tools vscode && echo deb file:/absent stable main >/etc/apt/stale.list\r\nUSER vscode\r
RUN mkdir ~/.own && printf '#!/bin/sh\\necho own $MOTTO\\n' >~/.own/hello && chmod +x ~/.own/hello && \\\r
  sudo apt-get update && sudo apt-get install --yes --no-install-recommends sl && sudo mv /etc/apt/stale.list /etc/apt/sources.list.d\r
ENV PATH=/home/vscode/.own:$PATH MOTTO=built\r\nFROM absent.invalid/never\r\n";

#[test]
#[ignore = "needs VM tools"]
fn an_image_becomes_a_vm_with_packs_and_tools_on_top() {
    let mut scenario = Scenario::begin().with_the_setup_cache();
    let registry = Registry::start(&mut scenario);
    let [other, own] = ["alpine", "node"].map(|image| registry.push(&scenario, image, "library/node:part", "oci"));
    let digest = registry.list(&scenario, ("library/node", "24"), &[("s390x", &other), (OWN, &own)]);
    let project = scenario.checkout("t-node", NODE);
    project.bothy("up --frozen").exits(5).says(".project.lock");
    project.bothy("up").exits(3).says(&format!("node:24 at {}", &digest[..19]));
    project.up();
    assert!(project.read(".project.lock").contains(&digest));
    check_all!(&project, [it_has_the_images_files_variables_and_user, it_is_a_vm_like_any]);

    // The lockfile holds until `update`.
    let moved = registry.list(&scenario, ("library/node", "24"), &[(OWN, &own)]);
    project.assert_settled();
    assert_eq!(
        project.bothy("update node:24 --json").ok().json()["moved"],
        json!([{"tool": "node:24", "from": digest, "to": moved}])
    );
    assert_eq!(project.plan(), ["from:rebuild", "setup:live"]);
}

fn it_has_the_images_files_variables_and_user(project: &Project) {
    assert_eq!(
        project.guest(". /etc/os-release; echo $VERSION_ID $HOME $NODE_MOTTO; yarn"),
        "12 /home/dev it's $HOME\n1.22"
    );
    assert_eq!(
        project.guest("ls /opt/emptied; test ! -e /opt/deleted; id -u node; id -un; realpath /home/node"),
        "new\n1000\ndev\n/home/dev"
    );
    assert_eq!(
        project.guest("! command -v buildah; psql -Atc 'select 7'; ls /usr/games; semver 1.2.3"),
        "7\nsl\n1.2.3"
    );
    assert_eq!(project.bothy("info --json").ok().json()["base"], "node:24");
}

fn it_is_a_vm_like_any(project: &Project) {
    let (installed, work) = (project.guest("cat ~/installed"), project.plant_work());
    project.scenario.await_setups(1);
    let twin = project.worktree("t-node-twin");
    twin.write(".project.lock", &project.read(".project.lock"));
    assert!(crate::support::on_lima() || !twin.up().stderr.contains("Boot"));
    assert!(crate::support::on_lima() || twin.guest("cat ~/installed") == installed);
    project.bothy("restart").ok();
    project.assert_whole(&work);
    let config = project.scenario.state().join("vms/t-node/ssh_config");
    assert_eq!(project.scenario.command("ssh").arg("-F").arg(config).words("t-node.bothy yarn").ok().text(), "1.22");
    assert_eq!(project.guest("systemctl is-system-running --wait || systemctl --failed; sudo id -u"), "running\n0");
}

#[test]
#[ignore = "needs VM tools"]
fn a_dev_containers_dockerfile_is_built_with_a_granted_login() {
    let mut scenario = Scenario::begin();
    let registry = Registry::start(&mut scenario);
    registry.push(&scenario, "dev", "team/dev:1", "v2s2");
    let (project, base) = (scenario.checkout("t-built", ""), format!("{}/team/dev", registry.private));
    project.up();
    project.guest("echo mine >~/.bash_logout");
    project.write(".devcontainer/Dockerfile", DOCKERFILE);
    let build = json!({"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"BASE": base}});
    project.write(".devcontainer/devcontainer.json", &json!({"build": build}).to_string());
    project.write("tools/note", "copied");
    project.write("tools/.env", "ignored");
    let draft = project.bothy("init --project --print").ok().text();
    project.describe(&format!("{draft}\nnetwork: {{allow: [pypi]}}"));

    project.bothy("up --yes").exits(5).says(&format!("bothy images allow {base}"));
    project.bothy(&format!("images allow {base}")).ok();
    project.bothy("up --yes").exits(4).says("--login");
    project.bothy(&format!("images allow {base} --login")).ok();
    project.bothy("up").exits(3).says("USER vscode");
    project.up();
    assert_eq!(project.guest("cat ~/.bash_logout"), "mine", "the rebuild has replaced it");
    assert_eq!(
        project.guest("hello; ls -A /opt/tools /usr/games ~/.own | xargs"),
        "own built\n/home/dev/.own: hello /opt/tools: note /usr/games: sl"
    );
    assert_eq!(project.guest("id -Gn; chgrp nvm ~/.own; command -v systemctl"), "dev tools\n/usr/bin/systemctl");
    assert_eq!(project.guest("findmnt -no TARGET -T /tmp; cat /proc/sys/fs/inotify/max_user_watches"), "/\n1048576");
    // Its preset is from bothy's own image, whose layer it rests on.
    assert!(project.layer("from .devcontainer/Dockerfile")["hosts"] == json!({}));
    let index = string(&project.layer("python")["hosts"]["pypi"][0]);
    project.guest(&format!("curl -sS -o /dev/null --max-time 120 https://{index}/"));
    project.exec("curl -fsS --max-time 60 http://a.test").fails_in_guest();

    project.write("README", "no input of the image");
    project.assert_settled();
    project.write("tools/note", "changed");
    assert_eq!(project.plan(), ["from:rebuild"]);
    project.write("tools/note", "copied");

    // The cache is no way round the grant.
    let other = scenario.checkout("t-other", &project.read(".project.yaml"));
    project.host("cp -r .devcontainer tools .project.lock ../t-other");
    other.bothy("up --yes").exits(5).says("bothy images allow");
    let finds_the_login = scenario
        .command("grep")
        .words("-rlsF --devices=skip --exclude=*.qcow2 a-password")
        .arg(scenario.state().join("vms"));
    finds_the_login.arg(scenario.state().join("approvals")).exits(1);
}

#[test]
#[ignore = "needs VM tools"]
fn a_pull_that_must_fail_does_so_before_any_vm() {
    let mut scenario = Scenario::begin().on_an_empty_home();
    let registry = Registry::start(&mut scenario);
    let digest = registry.push(&scenario, "alpine", "library/alpine:3", "oci");
    let project = scenario.checkout("t-refused", "from: alpine:3");
    let build = |from: &str| {
        project.describe(&format!("from: {from}"));
        project.bothy("images build")
    };
    build("alpine:4").exits(4).says("no such image");
    registry.list(&scenario, ("library/alpine", "foreign"), &[("s390x", &digest)]);
    build("alpine:foreign").exits(2).says(&format!("not made for linux/{OWN}"));

    let layer = registry.blob(&string(&read_json(registry.blob(&digest))["layers"][0]["digest"]));
    let whole = std::fs::read(&layer).unwrap();
    write(&layer, vec![0; whole.len()]);
    build("alpine:3").exits(1).says("does not match its digest");
    write(&layer, whole);
    build("alpine:3").exits(2).says("it is Alpine Linux v3.22");

    let (address, visits) = flaky_door_to(&registry);
    let name = format!("{address}/library/alpine");
    build(&format!("{name}:3")).exits(5).says("bothy images allow");
    assert!(visits.try_recv().is_err());
    project.bothy(&format!("images allow {name}")).ok();
    build(&format!("{name}:3")).exits(2).says("Alpine");
    project.bothy("up --untrusted --yes").exits(5).says("takes the user's own consent");

    // An allowed registry cannot send its client on to another port of this machine.
    let (bait, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (name, elsewhere) = (format!("{}/a", bait.local_addr().unwrap()), target.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in bait.incoming().flatten() {
            answer(&mut client, &format!("307 Moved\r\nLocation: http://{elsewhere}/"), "");
        }
    });
    project.bothy(&format!("images allow {name}")).ok();
    build(&name).exits(5).says(&elsewhere.to_string());
    assert!(target.set_nonblocking(true).and_then(|()| target.accept()).is_err());
    assert!(!scenario.state().join("builds").exists());
    project.bothy("images prune --yes").ok();
    assert!(files_under(&scenario.state()).iter().all(|file| !file.starts_with("pulled")));
}

#[test]
#[ignore = "needs VM tools"]
fn a_pull_for_a_named_host_goes_by_its_architecture() {
    let (mut scenario, _far) = FarHost::add(Scenario::begin(), &[""]);
    let registry = Registry::start(&mut scenario);
    registry.push(&scenario, "alpine", "library/alpine:3", "oci");
    let (project, note) = (scenario.checkout("t-far", "from: alpine:3"), scenario.state().join("hosts/big/host.json"));
    project.bothy("--on big images build").exits(2).says("it is Alpine");
    let mut host = read_json(&note);
    host["arch"] = json!(if OWN == "amd64" { "Aarch64" } else { "X86_64" });
    write(note, host.to_string());
    project.bothy("--on big images build").exits(2).says("not made for linux/");
}

/// It wants a token, as public registries do. It drops its first connection, and fails the first two requests for a token.
fn flaky_door_to(registry: &Registry) -> (SocketAddr, mpsc::Receiver<()>) {
    let (door, behind, (tell, visits)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), registry.open.clone(), mpsc::channel());
    let (address, mut failures) = (door.local_addr().unwrap(), 0..2);
    let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"http://{address}/token\",service=\"test\"");
    std::thread::spawn(move || {
        for mut client in door.incoming().flatten().inspect(|_| tell.send(()).unwrap()).skip(1) {
            let mut head = [0; 4096];
            let count = client.peek(&mut head).unwrap();
            let (status, body) = match String::from_utf8_lossy(&head[..count]) {
                head if head.contains("Bearer good") => {
                    let server = TcpStream::connect(&behind).unwrap();
                    std::thread::spawn(move || bothy::host::relay::between::<TcpStream, TcpStream>(&client, &server));
                    continue;
                }
                head if !head.contains("/token") => (&*challenge, ""),
                _ if failures.next().is_none() => ("200 OK", r#"{"token": "good"}"#),
                _ => ("503 Busy", ""),
            };
            answer(&mut client, status, body);
        }
    });
    (address, visits)
}

fn answer(client: &mut TcpStream, status: &str, body: &str) {
    let _ = client.read(&mut [0; 4096]);
    let _ = write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
}
