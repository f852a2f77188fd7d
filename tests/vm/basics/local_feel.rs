//! `exec` behaves like a local command, whatever else the link carries.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Project, SHORT_DEADLINE, Scenario, Signal, check_all, eventually, free_port};

#[test]
#[ignore = "needs VM tools"]
fn exec_behaves_like_a_local_command() {
    let mut scenario = Scenario::begin();
    scenario.variables.extend([("LANG", "en_US.UTF-8".into()), ("TZ", "Europe/Berlin".into())]);
    let project = scenario.checkout("t-local", "vars: {FROM_FILE: a b}");
    project.up();
    check_all!(
        &project,
        [
            a_signal_ends_the_command_and_its_children,
            a_background_process_is_not_waited_for_and_lives_on,
            variables_are_passed_outside_any_command_line,
            a_line_in_a_profile_counts_for_the_next_command,
            plain_ssh_has_what_exec_has,
            an_unknown_terminal_works,
            the_hosts_locale_and_zone_hold_until_vars_say_otherwise,
            the_stock_limits_are_raised,
            a_command_runs_beside_a_stalled_transfer_and_two_thousand_connections,
            the_guest_program_comes_back_and_jobs_outlive_it,
            running_out_of_memory_is_named,
        ]
    );
}

fn a_signal_ends_the_command_and_its_children(project: &Project) {
    let count = "pgrep -cf '^sleep 99[89]'";
    for (signal, code) in
        [(Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::INT, None), (Signal::KILL, None)]
    {
        let mut running = project.exec("sleep 998 & sleep 999").input(vec![0; 8 << 20]).start();
        project.await_guest(count, "2");
        running.signal(signal);
        assert_eq!(running.wait().status.code(), code);
        project.await_guest(count, "0");
    }
    let mut running = project.exec("trap 'echo tidied; exit 3' TERM; echo on; sleep 999 & wait").start();
    eventually("the trap", || running.stdout() == "on\n");
    running.signal(Signal::TERM);
    assert_eq!(running.wait().exited(3).text(), "on\ntidied");
}

fn a_background_process_is_not_waited_for_and_lives_on(project: &Project) {
    let waiter = "until [ -e ~/go ]; do sleep 0.1; done; echo late; mv ~/go ~/gone";
    assert_eq!(project.guest(&format!("({waiter}) & echo started >/dev/stdout")), "started");
    project.guest("touch ~/go");
    project.await_guest("ls ~/gone", "/home/dev/gone");
}

fn variables_are_passed_outside_any_command_line(project: &Project) {
    let script = "echo \"$A $B $FROM_FILE\"; cat /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'host[-]only' || true";
    let exec = |flags: &str| {
        let exec = project.bothy(&format!("exec {flags} -e A=1=2 -e B -e FROM_FILE= -- sh -c"));
        exec.arg(script).env("B", "host-only").ok().text()
    };
    assert_eq!(exec(""), "1=2 host-only \n0");
    assert_eq!(project.bothy(&format!("logs -f --job {}", exec("--bg"))).ok().text(), "1=2 host-only \n0");
    for wrong in ["NOT_SET_HERE", "A-B=1", "=1"] {
        project.bothy("exec -e").arg(wrong).words("-- true").exits(2);
    }
}

fn a_line_in_a_profile_counts_for_the_next_command(project: &Project) {
    let added = || project.bothy("exec -- printenv ADDED").run();
    project.guest("cp ~/.profile ~/stock; echo 'export ADDED=1' >>~/.profile");
    assert_eq!([added().text(), added().text()], ["1", "1"]);
    project.guest("sed -i s/ADDED=1/ADDED=2/ ~/.profile");
    assert_eq!(added().text(), "2");
    project.guest("echo 'echo welcome; [ ! -e ~/more ] || . ~/more' >>~/.profile");
    assert_eq!(added().text(), "2");
    project.guest("echo ADDED=3 >~/more");
    let outcome = added();
    assert_eq!((outcome.text().as_str(), outcome.stderr.as_str()), ("3", "welcome\n"));
    project.guest("mv ~/stock ~/.profile; mkdir ~/bin");
    assert!(project.guest("echo $PATH; rmdir ~/bin").contains("/home/dev/bin"));
    assert!(!project.guest("echo $PATH").contains("/home/dev/bin"));
}

fn plain_ssh_has_what_exec_has(project: &Project) {
    let config = project.scenario.record("t-local").with_file_name("ssh_config");
    let ssh = || project.scenario.command("ssh").arg("-F").arg(&config).arg("t-local.bothy").limit(SHORT_DEADLINE);
    let look = "echo \"<$PATH $FROM_FILE $https_proxy $LANG $(ulimit -n)>\"";
    let of_exec = project.guest(look);
    assert_eq!(ssh().arg(look).ok().text(), of_exec);
    project.write("just/saved", "new");
    assert_eq!(ssh().arg("cat code/t-local/just/saved").ok().text(), "new");
    let mut login = ssh().on_terminal();
    login.await_text("$ ");
    login.type_line(&format!("{look} $PWD; exit 9"));
    assert!(login.exits(9).contains(&format!("{of_exec} /home/dev/code/t-local")));
}

fn an_unknown_terminal_works(project: &Project) {
    let script = "clear; echo paged | less -F; tmux new-session true; stty size";
    let exec = project.scenario.command("env").arg("TERM=xterm-ghostty").arg(Scenario::binary()).dir(&project.dir);
    let screen = exec.words("exec -- sh -ec").arg(script).on_terminal().exits(0);
    assert!(screen.contains("paged") && screen.contains("40 120") && !screen.contains("WARNING"), "{screen}");
}

fn the_hosts_locale_and_zone_hold_until_vars_say_otherwise(project: &Project) {
    assert_eq!(project.guest("locale territory; date -d @0 +%Z"), "United States\nCET");
    project.describe("vars: {LANG: C.UTF-8, TZ: Asia/Tokyo}");
    project.up();
    assert_eq!(project.guest("echo $LANG; date -d @0 +%Z"), "C.UTF-8\nJST");
}

fn the_stock_limits_are_raised(project: &Project) {
    let limits = project.guest("ulimit -n; cat /proc/sys/fs/inotify/max_user_watches /proc/sys/vm/max_map_count");
    assert!(limits.lines().all(|limit| limit.parse::<u32>().unwrap() >= 131_072), "{limits}");
    assert_eq!(project.guest("stat -c %d /tmp"), project.guest("stat -c %d /"));
}

/// Holds every connection open, and answers the first byte of each.
const SERVER: &str = r#"use IO::Socket::INET; my @open;
    my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7007", Listen => 4096, ReuseAddr => 1) or die;
    while (accept(my $client, $server)) { sysread $client, my $byte, 1; syswrite $client, $byte; push @open, $client }"#;

fn a_command_runs_beside_a_stalled_transfer_and_two_thousand_connections(project: &Project) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit.maximum.unwrap_or(4096).min(4096)), ..limit }).unwrap();
    let _stalled = project.exec("sleep 997").input(vec![0; 32 << 20]).start();
    let _server = project.bothy("exec -- perl -e").arg(SERVER).start();
    project.await_guest("ss -Hltn 'sport = :7007' | wc -l", "1");
    let port = free_port();
    project.bothy(&format!("forward 7007 {port}")).ok();
    let mut clients = Vec::from_iter((0..2000).map(|number| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.set_read_timeout(Some(SHORT_DEADLINE)).and(client.write_all(&[number as u8])).unwrap();
        client
    }));
    assert_eq!(project.guest("echo meanwhile"), "meanwhile");
    for (number, client) in clients.iter_mut().enumerate() {
        let mut answer = [0];
        client.read_exact(&mut answer).unwrap();
        assert_eq!(answer, [number as u8]);
    }
    assert_eq!(project.guest("ss -Htn state established 'sport = :7007' | wc -l"), "2000");
}

fn the_guest_program_comes_back_and_jobs_outlive_it(project: &Project) {
    let job = project.bothy("exec --bg -- sh -c").arg("until [ -e ~/end ]; do sleep 0.1; done; exit 5").ok().text();
    project.exec("sudo kill -KILL $PPID; sleep 60").exits(255).says("was lost");
    project.await_guest("touch ~/end; echo back", "back");
    project.bothy("wait").arg(job).exits(5);
}

fn running_out_of_memory_is_named(project: &Project) {
    project.bothy("exec -- dd if=/dev/zero of=/dev/null bs=960M count=1").exits(137).says("`memory`");
    assert_eq!(project.exec("kill -KILL $$").exits(137).stderr, "");
}
