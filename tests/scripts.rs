//! Guest scripts that need no guest, run with shell functions in place of the guest's programs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

fn output_of(stand_ins: &str, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", &format!("{stand_ins}\n{script}")]).env("no_proxy", "*");
    bothy::host::process::run(&mut bash).limit(Duration::from_secs(60)).text().unwrap()
}

/// Answers one request with `head`, and then with zeros until the client leaves. Gives its address, and the request.
fn server(head: String) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let _ = sender.send(Vec::from_iter(lines).join("\n"));
        write!(client, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").unwrap();
        while client.write_all(&[0; 4096]).is_ok() {}
    });
    (url, requests)
}

fn probe_go(proxies: &str) {
    output_of(&format!("go() {{ [ $1 != env ] || echo '{proxies}'; }}"), include_str!("../packs/go/probe.sh"));
}

#[test]
fn the_go_probe_follows_a_large_module_to_its_store() {
    let (store, of_store) = server("206 Partial Content\r\nContent-Length: 1".into());
    let (proxy, of_proxy) = server(format!("302 Found\r\nLocation: {store}/signed\r\nContent-Length: 0"));
    probe_go(&format!("{proxy}/,direct"));
    assert!(of_proxy.try_recv().unwrap().starts_with("GET /github.com/"));
    assert!(of_store.try_recv().unwrap().contains("Range: bytes=0-0"));
}

#[test]
fn the_go_probe_passes_with_a_mirror_that_ignores_ranges_or_lacks_the_module() {
    for answer in ["200 OK", "404 Not Found"] {
        let (mirror, requests) = server(answer.into());
        probe_go(&format!("{mirror}|direct"));
        assert!(requests.try_recv().unwrap().contains(".zip"));
    }
}

/// The variables and arguments of mise's first run.
fn mise_for(tool: &str) -> Vec<String> {
    let stand_ins = r#"id() { :; }; install() { :; }; chown() { :; }; runuser() { printf '%s\n' "$@"; exit; }"#;
    let (folder, config) = (tempfile::tempdir().unwrap(), format!("\"{}\"", tool.replace('@', "\" = \"")));
    let script = include_str!("../templates/image/tools.sh").replace("{{ config }}", &config);
    output_of(stand_ins, &script.replace("/opt/tools/'{{ layer }}'", folder.path().to_str().unwrap()))
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn a_bare_java_version_is_temurins_wherever_it_has_that_release() {
    for (vendor, versions) in [("temurin", "8 11 17 21.0.12 latest"), ("openjdk", "9 10.0.2 12 15.0.1")] {
        for version in versions.split(' ') {
            let expected = format!("MISE_JAVA_SHORTHAND_VENDOR={vendor}");
            assert!(mise_for(&format!("java@{version}")).contains(&expected), "{version}");
        }
    }
}

#[test]
fn mise_may_ask_its_own_list_of_versions_but_reports_no_install() {
    let mut words = mise_for("terraform@latest");
    words.retain(|word| word.starts_with("MISE_USE_VERSIONS_HOST"));
    assert_eq!(words, ["MISE_USE_VERSIONS_HOST_TRACK=0"]);
}
