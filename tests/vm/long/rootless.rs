//! Docker in a locked VM, with a real registry on the host's loopback.

use std::net::TcpStream;

use super::programs::containers_have_the_same_allowlist;
use crate::support::{Internet, Scenario, eventually, free_port, write};

const FILE: &str = "packs: [docker]\nnetwork: {allow: [shop.test, 'echo.test:7'], locked: true}";
const COMPOSE: &str = r#"
services:
  web:
    image: IMAGE
    ports: ["8080:80"]
    volumes: [".:/app"]
    command: [perl, /app/serve.pl]
  check:
    image: IMAGE
    depends_on: [web]
    command: [curl, -fsS, --retry, "20", --retry-connrefused, "http://web"]
"#;
const SERVER: &str = r#"use IO::Socket::INET;
open NOTE, ">/app/made"; close NOTE;
$server = IO::Socket::INET->new(LocalPort => 80, Listen => 9);
while ($client = $server->accept) { 1 while <$client> =~ /\S/; print $client "HTTP/1.0 200 OK\r\n\r\nserved"; close $client }
"#;
const BUILD: &str = r#"cd /tmp; mkdir image; cd image
    ldd /usr/bin/perl | grep -o '/[^ :]*' | xargs tar -chf perl.tar /usr/bin/perl /usr/lib/*/perl-base
    printf 'FROM tools\nADD perl.tar /\nRUN ["perl", "-e1"]\n' >Dockerfile
    docker build -q -t IMAGE ."#;

#[test]
#[ignore = "needs VM tools"]
fn a_locked_vm_runs_compose_without_a_way_to_root() {
    let mut scenario = Scenario::begin();
    scenario.build_image("packs: [docker]");
    let (internet, port) = (Internet::start(&mut scenario), free_port());
    internet.certify("host.bothy.internal");
    let tls = "{certificate: host.bothy.internal.crt, key: host.bothy.internal.key}";
    let settings =
        format!("storage: {{filesystem: {{rootdirectory: images}}}}\nhttp: {{addr: '127.0.0.1:{port}', tls: {tls}}}");
    write(internet.dir.join("registry.yaml"), format!("version: 0.1\n{settings}"));
    let _registry = scenario.command("docker-registry").words("serve registry.yaml").dir(&internet.dir).start();
    eventually("the registry", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let (project, image) = (scenario.checkout("t-rootless", FILE), format!("host.bothy.internal:{port}/tools"));
    project.write("compose.yaml", &COMPOSE.replace("IMAGE", &image));
    project.write("serve.pl", SERVER);
    project.up();
    containers_have_the_same_allowlist(&project);
    project.guest(&BUILD.replace("IMAGE", &image));
    project.exec(&format!("timeout 20 docker push {image}")).fails_in_guest();
    project.bothy("network log").ok().says(&format!("bothy network allow --vm t-rootless host:{port}"));
    project.bothy(&format!("network allow host:{port}")).ok();
    project.guest(&format!("docker push -q {image}; docker rmi {image} tools"));

    assert_eq!(project.guest("docker compose run --rm --no-TTY check </dev/null"), "served");
    assert_eq!(project.guest("curl -fsS localhost:8080; stat -c ' %U' made"), "served dev");
    let on_the_vm = |script: &str| {
        project.bothy("exec -- docker run --rm --privileged -v /:/vm").arg(&image).words("bash -ec").arg(script)
    };
    on_the_vm("head -c1 /vm/usr/lib/os-release").ok();
    on_the_vm("head -c1 /vm/usr/lib/bothy/guest >>/vm/usr/lib/os-release").fails_in_guest().says("denied");
    on_the_vm("head -c1 /vm/dev/vda").fails_in_guest().says("denied");
    project.exec("sudo -n true || pgrep -u root dockerd").fails_in_guest();

    project.bothy("restart").ok();
    assert_eq!(project.guest(&format!("docker images -q {image} | wc -l")), "1");
}
