//! The proxy: its throughput, its memory, and how soon a new allowlist holds.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;

use crate::memory::megabytes;
use crate::parts::{QUICK_RUNS, SLOW_RUNS, VM};
use crate::samples::{Goal, Samples, judge, note};
use crate::shared_ssh::SharedSsh;
use crate::support::{FileServer, SHORT_DEADLINE, Scenario, eventually, free_port, on_lima, write};

const TUNNEL_PORT: u16 = 8099;
const SINK_PORT: u16 = 8098;
/// Answers each connection with the number of bytes that it brought.
const SINK: &str = r#"use IO::Socket::INET;
    my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8098", Listen => 9) or die;
    while (accept(my $client, $server)) {
        my ($total, $bytes) = (0, "");
        while (my $count = sysread $client, $bytes, 1 << 18) { $total += $count }
        syswrite $client, $total;
    }"#;

/// A default VM beside an open one, whose hypervisor carries its connections.
pub fn public(scenario: &Scenario) {
    let file = "packs: [node]";
    let [carried, open] = [VM, "t-open"].map(|name| scenario.checkout(name, file));
    write(scenario.dir.join("served/large"), vec![7; 200_000_000]);
    let server = FileServer::start(&scenario.dir.join("served"));
    for project in [&carried, &open] {
        project.up();
    }
    carried.bothy(&format!("network allow host:{}", server.port)).ok();
    open.bothy("network open --yes").ok();
    // That has booted the one, and a guest in its own memory is faster than a clone.
    carried.bothy("restart").ok();
    // The lock file is made here, since it names the registry.
    let packages = "express@4 pg";
    let manifests = carried.guest(&format!(
        "npm init -y >&2; npm install --package-lock-only {packages} >&2; tar -c package*.json | base64"
    ));
    open.exec("base64 -d | tar -x").input(manifests).ok();

    let download = format!("curl -fsS -o /dev/null http://192.168.5.2:{}/large", server.port);
    let install = "npm ci --no-audit --no-fund --cache \"$(mktemp -d)\"";
    for (what, script) in [("200 MB", &*download), ("npm ci", install)] {
        let [mut by_default, mut captured, mut direct] = <[Samples; 3]>::default();
        let without_settings = format!("unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY; {script}");
        for _ in 0..SLOW_RUNS {
            by_default.time(|| carried.guest(&script.replace("192.168.5.2", "host.bothy.internal")));
            captured.time(|| carried.guest(&without_settings));
            direct.time(|| open.guest(&without_settings));
        }
        let direct = direct.report(&format!("{what}, open and with no proxy"));
        for (way, samples) in [("public", by_default), ("public and with no proxy settings", captured)] {
            judge(&format!("{way} / open"), samples.report(&format!("{what}, {way}")) / direct, "×", Goal::AtMost(1.2));
        }
    }
}

pub fn proxy(scenario: &Scenario) {
    let project = scenario.checkout(VM, "network: {allow: []}");
    project.up();
    write(scenario.dir.join("served/large"), vec![7; 200_000_000]);
    write(scenario.dir.join("served/small"), vec![7; 1_000_000]);
    let (server, machinery) = (FileServer::start(&scenario.dir.join("served")), project.machinery());
    project.bothy(&format!("network allow host:{}", server.port)).ok();
    let shared = SharedSsh::to(&project);
    shared.command(&format!("-O forward -R {TUNNEL_PORT}:127.0.0.1:{} vm", server.port)).ok();
    let _sink = project.bothy("exec -- perl -e").arg(SINK).start();
    let port = free_port();
    project.bothy(&format!("forward {SINK_PORT} {port}")).ok();

    let [mut bare, mut proxied, mut forwarded, mut idle, mut beside] = <[Samples; 5]>::default();
    let download = format!("curl -fsS -o /dev/null {}", server.url_for_guest("large"));
    for _ in 0..SLOW_RUNS {
        bare.time(|| project.guest(&format!("curl -fsS -o /dev/null http://127.0.0.1:{TUNNEL_PORT}/large")));
        proxied.time(|| project.guest(&download));
        forwarded.time(|| {
            let (mut sink, megabyte) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), vec![7; 1_000_000]);
            sink.set_read_timeout(Some(SHORT_DEADLINE)).unwrap();
            (0..200).for_each(|_| sink.write_all(&megabyte).unwrap());
            sink.shutdown(Shutdown::Write).unwrap();
            assert_eq!(std::io::read_to_string(sink).unwrap(), "200000000");
        });
    }
    let bare = bare.report("200 MB through a bare ssh -R");
    for (way, samples) in [("the proxy", proxied), ("a port", forwarded)] {
        let ratio = bare / samples.report(&format!("200 MB through {way}"));
        judge(&format!("ssh -R / {way}"), ratio, "×", Goal::AtLeast(if on_lima() { 0.8 } else { 2.0 }));
    }
    (0..QUICK_RUNS).for_each(|_| drop(idle.time(|| project.bothy("exec -- true").ok())));
    let downloading = project.exec(&format!("while :; do {download}; done")).start();
    (0..QUICK_RUNS).for_each(|_| drop(beside.time(|| project.bothy("exec -- true").ok())));
    drop(downloading);
    note("beside a download / idle", beside.report("exec beside a download") / idle.report("exec, idle"), "×");

    let at_once = "--parallel --parallel-immediate --parallel-max 200";
    let sizes = project.guest(&format!("curl -fsS {at_once} '{}' | wc -c", server.url_for_guest("small?[1-200]")));
    assert_eq!(sizes, "200000000");
    let peak = megabytes(machinery.helper(), "status", "VmHWM").unwrap();
    judge("the helper's peak, after 200 downloads at once", peak, " MB", Goal::AtMost(64.0));

    // By a link, since the path may be too long for a socket.
    let run_dir = scenario.dir.join("run");
    std::os::unix::fs::symlink(&machinery.run_dir, &run_dir).unwrap();
    let is_allowed = || {
        let (mut proxy, mut status) = (UnixStream::connect(run_dir.join("proxy.sock")).unwrap(), [0; 12]);
        proxy.set_read_timeout(Some(SHORT_DEADLINE)).unwrap();
        write!(proxy, "CONNECT host:{} HTTP/1.1\r\n\r\n", server.port).unwrap();
        // A denial may close this very connection.
        proxy.read_exact(&mut status).is_ok() && status.ends_with(b"200")
    };
    let [mut exec, mut change] = <[Samples; 2]>::default();
    for verb in ["deny", "allow"].into_iter().cycle().take(QUICK_RUNS) {
        exec.time(|| project.bothy("exec -- true").ok());
        let command = change.time(|| {
            let command = project.bothy(&format!("network {verb} host:{}", server.port)).start();
            eventually("the change to hold", || is_allowed() == (verb == "allow"));
            command
        });
        command.wait().exited(0);
    }
    let exec = exec.report("bothy exec -- true");
    judge("change / exec", change.report("bothy network allow or deny, until it holds") / exec, "×", Goal::AtMost(1.0));
}
