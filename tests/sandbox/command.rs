//! Streams, exit codes, signals and shells.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::host::{Host, binary};
use crate::support::{Running, Signal, eventually, read, write};

fn stand_in_for_bwrap(folder: &Path, script: &str) {
    write(folder.join("bwrap"), format!("#!/bin/sh\n{script}\n"));
    fs_err::set_permissions(folder.join("bwrap"), PermissionsExt::from_mode(0o755)).unwrap();
}

fn started(host: &Host, flags: &str, script: &str) -> Running {
    let running = host.inside(flags, script).start();
    eventually("the command to start", || running.stdout().contains("ready"));
    running
}

#[test]
#[ignore = "needs Bubblewrap"]
fn arguments_streams_and_the_exit_code_are_the_commands_own() {
    let host = Host::new();
    let printed = host.sandbox("-- printf %s|").arg("$(id) *").arg("--json").arg("").ok();
    assert_eq!(printed.text(), "$(id) *|--json||");
    let piped = host.inside("--no-git-save", "cat; echo oops >&2; exit 7").input(*b"a\0\xff\r\n").exits(7);
    assert_eq!(piped.stdout, b"a\0\xff\r\n");
    assert!(piped.stderr.ends_with("oops\n"));
    host.inside("", "kill -KILL $$").exits(137);
    host.sandbox("-- no-such-program").exits(127).says("no-such-program");
    host.sandbox("-- ./README").exits(126);
    host.sandbox("make").exits(2).says("after two dashes");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn every_signal_reaches_the_command() {
    let host = Host::new();
    let script = "trap 'echo interrupted' INT; trap 'exit 9' TERM; echo ready; while :; do sleep 0.1 || :; done";
    let mut running = started(&host, "", script);
    for count in 1..=2 {
        running.signal(Signal::INT);
        eventually("the trap", || running.stdout().matches("interrupted").count() == count);
    }
    running.signal(Signal::TERM);
    running.wait().exited(9);
}

/// `wait` fails while any process still holds the output open.
#[test]
#[ignore = "needs Bubblewrap"]
fn nothing_outlives_the_command_or_bothy() {
    let host = Host::new();
    host.inside("", "setsid sleep 600 &").ok();
    let mut running = started(&host, "--disk-tmp", "mkdir -p /tmp/a/b; chmod 0 /tmp/a; echo ready; sleep 600");
    host.sandbox("-- true").ok();
    assert_eq!(host.entries("sandbox/run").len(), 1, "a running sandbox keeps its files");
    running.signal(Signal::KILL);
    assert_eq!(running.wait().status.code(), None);
    host.sandbox("-- true").ok();
    assert_eq!(host.entries("sandbox/run").len(), 0);
}

#[test]
#[ignore = "needs Bubblewrap"]
fn each_shell_reads_the_users_settings_and_marks_its_prompt() {
    let host = Host::new();
    write(host.home.join(".bashrc"), "PROMPT_COMMAND='PS1=\"own> \"'\n");
    write(host.home.join(".zshrc"), "theme() { PS1='own> ' }\nprecmd_functions+=(theme)\n");
    write(host.home.join(".shrc"), "PS1='own> '\n");
    write(host.home.join(".config/fish/config.fish"), "function fish_prompt; printf 'own> '; end\n");
    // Without it, fish starts by reading every manual page.
    fs_err::create_dir_all(host.home.join(".local/share/fish/generated_completions")).unwrap();
    for shell in ["bash", "zsh", "dash", "fish"] {
        let sandbox = host.sandbox("").env("SHELL", which::which(shell).unwrap()).env("ENV", host.home.join(".shrc"));
        let mut terminal = sandbox.on_terminal();
        terminal.await_text("writable: ~/code/shop; network: open");
        terminal.await_text("(sandbox) own> ");
        terminal.type_line("expr 600 + 54");
        terminal.await_text("654");
        terminal.await_text("(sandbox) own> ");
        terminal.type_line("exit 3");
        assert!(!terminal.exits(3).contains("(sandbox) (sandbox)"), "{shell}");
    }
}

#[test]
#[ignore = "needs Bubblewrap"]
fn ctrl_c_ends_a_job_and_leaves_the_shell() {
    let host = Host::new();
    let mut terminal = host.sandbox("").env("SHELL", "/bin/bash").on_terminal();
    terminal.await_text("(sandbox) ");
    terminal.type_line("sh -c 'stty size; exec sleep 600'");
    terminal.await_text("40 120");
    terminal.press_ctrl_c();
    terminal.await_text("(sandbox) ");
    terminal.type_line("exit $(($? - 100))");
    assert!(!terminal.exits(30).contains("job control"));
}

#[test]
#[ignore = "needs Bubblewrap"]
fn the_users_terminal_is_never_the_sandboxes_own_and_gets_its_modes_back() {
    let host = Host::new();
    let script = r#"
        modes=$(stty -g)
        "$BOTHY" sandbox -- sh -c 'stty -echo; stat -Lc %T /dev/stdin >inner'
        test "$modes" = "$(stty -g)"
        test "$(stat -Lc %T /dev/stdin)" != "$(cat inner)"
        "$BOTHY" sandbox -- sh -c 'true </dev/tty || echo detached' | cat
    "#;
    assert!(host.outside(script).env("BOTHY", binary()).on_terminal().exits(0).contains("detached"));
}

#[test]
#[ignore = "needs Bubblewrap"]
fn a_missing_or_old_bubblewrap_is_named_and_one_in_the_repository_is_skipped() {
    let host = Host::new();
    let (outside, within) = (host.dir.join("bin"), host.repo.join(".venv/bin"));
    host.sandbox("-- true").env("PATH", &outside).exits(1).says("bwrap is not installed");
    for folder in [&outside, &within] {
        stand_in_for_bwrap(folder, "echo bubblewrap 0.11.2");
    }
    host.sandbox("-- true").env("PATH", &outside).exits(1).says("0.12.0 or newer").says("0.11.2").says("build it");
    let path = format!("{}:{}", within.display(), std::env::var("PATH").unwrap());
    assert_eq!(host.sandbox("-- echo real").env("PATH", path).ok().text(), "real");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn bubblewrap_is_asked_its_version_again_only_once_it_has_changed() {
    let host = Host::new();
    let (folder, asked) = (host.dir.join("bin"), host.dir.join("asked"));
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let sandbox = || host.sandbox("-- true").env("PATH", &path).env("REAL", which::which("bwrap").unwrap());
    stand_in_for_bwrap(&folder, "[ $1 != --version ] || echo asked >>\"$ASKED\"; exec \"$REAL\" \"$@\"");
    for _ in 0..2 {
        sandbox().env("ASKED", &asked).ok();
    }
    assert_eq!(read(&asked), "asked\n");
    stand_in_for_bwrap(&folder, "echo bubblewrap 0.11.2");
    sandbox().exits(1).says("0.11.2");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn orphans_are_reaped_while_the_command_runs() {
    let script = "orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done; exit 4";
    Host::new().inside("", script).exits(4);
}

#[test]
#[ignore = "needs Bubblewrap"]
fn a_failed_set_up_is_tried_again_only_if_a_socket_has_gone() {
    let host = Host::new();
    let (folder, socket) = (host.dir.join("bin"), host.dir.join("a"));
    let _listener = UnixListener::bind(&socket).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let run = |before_set_up: &str| {
        stand_in_for_bwrap(&folder, &format!("[ $1 = --version ] || {before_set_up}; exec \"$REAL\" \"$@\""));
        let sandbox = host.inside("", "echo once").env("PATH", &path).env("SOCKET", &socket);
        sandbox.env("REAL", which::which("bwrap").unwrap())
    };
    run("exit 1").exits(1).says("could not set the sandbox up");
    assert_eq!(run("rm -f \"$SOCKET\"").ok().text(), "once");
}

#[test]
#[ignore = "needs Bubblewrap"]
fn the_setting_that_refuses_user_namespaces_is_named() {
    let host = Host::new();
    // The limit is that of this namespace alone.
    let script = "echo 0 >/proc/sys/user/max_user_namespaces; exec \"$0\" \"$@\"";
    let refused =
        |words| host.command("unshare").words("--map-root-user sh -ec").arg(script).arg(binary()).words(words);
    refused("sandbox -- true").exits(1).says("sysctl -w user.max_user_namespaces=");
    refused("doctor").env("BOTHY_ACCEL", "tcg").run().says("sysctl -w user.max_user_namespaces=");
}
