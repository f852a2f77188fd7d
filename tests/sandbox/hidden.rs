//! Credentials, sockets and bothy's own state.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::host::Host;
use crate::support::write;

const CANNOT_CONNECT: i32 = 7;

/// Answers every web request, for as long as the tests run.
fn serve(socket: &Path) {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nanswered");
        }
    });
}

#[test]
#[ignore = "needs Bubblewrap"]
fn credentials_are_hidden_unless_asked_for() {
    let host = Host::new();
    for file in [".aws/credentials", ".netrc", ".config/gh/hosts.yml", "dotfiles/ssh/id", "dotfiles/ssh/known_hosts"] {
        write(host.home.join(file), format!("secret {file}\n"));
    }
    std::os::unix::fs::symlink("dotfiles/ssh", host.home.join(".ssh")).unwrap();
    write(host.dir.join("cluster"), "secret cluster\n");
    write(host.state.join("keys/manager"), "secret state\n");
    write(host.home.join("notes"), "secret notes\n");
    let seen = |flags| {
        let search = host.inside(flags, "grep -rh '^secret ' ~/.. | sort");
        search.env("KUBECONFIG", host.dir.join("cluster")).ok().text()
    };
    assert_eq!(seen(""), "secret notes");
    assert_eq!(seen("--expose ../.."), "secret notes");
    assert_eq!(
        seen("--expose ../../.aws --expose ../../.ssh/known_hosts"),
        "secret .aws/credentials\nsecret dotfiles/ssh/known_hosts\nsecret notes"
    );
    host.sandbox("--expose nothing -- true").exits(4).says("nothing");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn the_state_folder_is_hidden_from_the_run_that_makes_it() {
    let host = Host::new();
    assert_eq!(host.sandbox("-- ls -A").arg(&host.state).ok().text(), "");
    assert_eq!(host.entries("sandbox/git").len(), 1);
}

#[test]
#[ignore = "needs Bubblewrap"]
fn credentials_in_variables_are_gone_from_every_process() {
    let host = Host::new();
    let seen = |flags| {
        let search = host.inside(flags, "cat /proc/[12]/environ | tr '\\0' '\\n' | grep =given | sort -u");
        search.env("GH_TOKEN", "given").env("AWS_SECRET_ACCESS_KEY", "given").env("EDITOR", "given").ok().text()
    };
    assert_eq!(seen(""), "EDITOR=given");
    assert_eq!(seen("--keep-env GH_TOKEN"), "EDITOR=given\nGH_TOKEN=given");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn sockets_are_out_of_reach_unless_asked_for() {
    let host = Host::new();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    for socket in [in_tmp.path().join("a"), host.home.join("a"), host.dir.join("a")] {
        serve(&socket);
        let ask = |sandbox: crate::support::Cmd| sandbox.words("-- curl -s localhost --unix-socket").arg(&socket);
        ask(host.sandbox("")).exits(CANNOT_CONNECT);
        ask(host.sandbox("--expose").arg(&socket)).ok().says("answered");

        let ask_agent = "curl -s localhost --unix-socket \"${SSH_AUTH_SOCK:?}\"";
        host.inside("", ask_agent).env("SSH_AUTH_SOCK", &socket).exits(2);
        host.inside("--ssh-agent", ask_agent).env("SSH_AUTH_SOCK", &socket).ok().says("answered");
    }
    host.sandbox("--ssh-agent -- true").exits(4).says("no ssh agent");
}
