//! Secrets that enter a guest's memory, secrets that stay on the host, and the ssh agent.

use std::path::Path;

use crate::support::{
    Cmd, Internet, Project, Scenario, Signal, TOKEN, check_all, eventually, is_alive, items, on_lima, send, write,
};

/// The part that is searched for. The value around it is hard on quoting.
const MARKER: &str = "marker-5f0c2ab7e1";

fn value() -> String {
    format!("it's \"{MARKER}\"\n$(id) `id` \\n\nend")
}

/// Searches the host's files, which hold the disks, and every process's arguments.
fn places_on_the_host(project: &Project, text: &str) -> String {
    project.guest("sync");
    let newer = project.scenario.dir.join("gitconfig");
    // On stdin, or it would find itself.
    let script =
        r#"cat >"$3"; find "$1" -type f -newer "$2" -exec grep -lFf "$3" {} +; grep -lsFf "$3" /proc/[0-9]*/cmdline"#;
    let search = Cmd::new("sh").arg("-c").arg(script).arg("sh").arg(&project.scenario.home).arg(newer);
    search.arg(project.scenario.dir.join("pattern")).input(text).run().text()
}

#[test]
#[ignore = "needs VM tools"]
fn a_plain_secret_is_granted_per_vm_and_lives_in_memory_only() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-plain", "secrets: [T_PLAIN, T_KEY, T_UNSET]\nsetup: cp -L config/key /dev/shm");
    write(scenario.dir.join("plain"), value() + "\n");
    write(scenario.dir.join("key"), b"\xff\0binary\n");
    scenario.bothy("secrets rm T_PLAIN").run();
    project.bothy("secrets set T_PLAIN file:../plain").ok();
    project.bothy("secrets set T_KEY file:../key --path config/key --vm t-plain").ok();
    check_all!(
        &project,
        [
            yes_grants_nothing_and_missing_secrets_are_listed,
            a_terminal_grants,
            the_value_is_in_no_file_log_or_argument,
            a_start_brings_it_again_and_sync_renews_it,
            a_hidden_prompt_stores_a_value,
            a_vm_gets_none_that_it_does_not_name
        ]
    );
}

fn yes_grants_nothing_and_missing_secrets_are_listed(project: &Project) {
    project.bothy("up --yes").on_terminal().exits(0);
    let commands = ["T_PLAIN", "T_UNSET"].map(|name| format!("bothy secrets set {name} --vm t-plain"));
    assert_eq!(project.withheld(), commands);
    assert_eq!(project.guest("echo \"${T_PLAIN-none}\""), "none");
    assert_eq!(
        project.guest("od -An -tx1 -N3 /dev/shm/key | cut -c2-; stat -fLc %T config/key; git status -s"),
        "ff 00 62\ntmpfs"
    );
}

fn a_terminal_grants(project: &Project) {
    let mut terminal = project.bothy("up").on_terminal();
    assert!(terminal.await_question().contains("GRANT it: from file:"));
    terminal.type_line("y");
    assert!(!terminal.exits(0).contains(MARKER));
    assert_eq!(project.guest("printenv T_PLAIN"), value());
}

fn the_value_is_in_no_file_log_or_argument(project: &Project) {
    for command in
        ["up --preview --json", "ps --json", "secrets ls --json", "secrets ls", "logs --setup", "logs --boot"]
    {
        assert!(!project.bothy(command).ok().text().contains(MARKER), "{command}");
    }
    if !on_lima() {
        project.bothy("down --suspend").exits(5).says("T_KEY");
    }
    assert_eq!(places_on_the_host(project, MARKER), "");
    // The control: the same search does see what a guest writes to its disk.
    project.guest("echo control-$((40 + 2))-9d41 >~/control");
    assert_ne!(places_on_the_host(project, "control-42-9d41"), "");
}

fn a_start_brings_it_again_and_sync_renews_it(project: &Project) {
    project.bothy("down").ok();
    project.bothy("up").ok();
    assert_eq!(project.guest("test -s config/key; printenv T_PLAIN"), value());
    write(project.scenario.dir.join("plain"), "renewed");
    project.bothy("secrets sync").ok();
    assert_eq!(project.guest("printenv T_PLAIN"), "renewed");
    fs_err::remove_file(project.scenario.dir.join("plain")).unwrap();
    project.bothy("secrets sync").exits(1).says("cannot get the secret T_PLAIN");
    assert_eq!(project.guest("printenv T_PLAIN"), "renewed");
    write(project.scenario.dir.join("plain"), "back");
    kill_helper(project);
    let reconnected = project.exec("printenv T_PLAIN").ok();
    assert!(reconnected.text() == "renewed" && !reconnected.stderr.contains("T_PLAIN"));
}

fn a_hidden_prompt_stores_a_value(project: &Project) {
    // The test's terminal begins with its echo off.
    let shell =
        project.scenario.command("sh").arg("-c").arg(r#"stty echo; exec "$0" secrets set T_UNSET --vm t-plain"#);
    let mut terminal = shell.arg(Scenario::binary()).on_terminal();
    terminal.await_hidden_prompt("The value of T_UNSET");
    terminal.type_line("typed unseen");
    assert!(!terminal.exits(0).contains("typed unseen"));
    assert_eq!(project.guest("printenv T_UNSET"), "typed unseen");
}

fn a_vm_gets_none_that_it_does_not_name(project: &Project) {
    project.change("secrets: [T_PLAIN]", &["secrets.T_KEY:live", "secrets.T_UNSET:live"]);
    assert_eq!(project.guest("test ! -L config/key; echo \"${T_UNSET-none} $T_PLAIN\""), "none back");
    project.change("secrets: [T_PLAIN, T_UNSET]", &[]);
    assert_eq!(project.withheld(), ["bothy secrets set T_UNSET --vm t-plain"]);
    project.bothy("secrets rm T_PLAIN").ok();
    assert_eq!(project.guest("echo \"${T_UNSET-none} ${T_PLAIN-none}\""), "none none");
    project.bothy("rm t-plain --yes --force").ok();
    assert_eq!(items(&project.bothy("secrets ls --json").ok().json()["secrets"]).len(), 0);
    assert_eq!(
        Cmd::new("grep").arg("-rl").arg("typed unseen").arg(project.scenario.state().join("secrets")).run().text(),
        ""
    );
}

#[test]
#[ignore = "needs VM tools"]
fn a_bound_secret_and_the_ssh_agent_work_without_entering_the_guest() {
    let mut scenario = Scenario::begin();
    scenario.build_image("");
    let internet = Internet::start(&mut scenario);
    let socket = scenario.dir.join("agent");
    let _agent = scenario.command("ssh-agent").arg("-Da").arg(&socket).start();
    eventually("the agent", || Path::exists(&socket));
    scenario.variables.extend([("SSH_AUTH_SOCK", socket.into()), ("HOME", internet.dir.clone().into())]);
    scenario.command("ssh-add").arg(internet.dir.join("user_key")).ok();

    let setup = format!("git clone -q {} /tmp/by-agent", internet.ssh_url());
    let project = scenario.checkout("t-bound", &format!("secrets: [T_FORGE]\nsetup: {setup}"));
    project.host("git remote add origin git@forge.test:git/private.git");
    write(scenario.dir.join("token"), TOKEN);
    project.bothy("secrets set T_FORGE file:../token --host forge.test,api.test --vm t-bound").ok();
    project.bothy("up --yes --ssh-agent").ok();
    check_all!(
        (&project, &internet),
        [
            the_agent_serves_the_first_setup_until_it_is_switched_off,
            the_proxy_swaps_the_placeholder_toward_its_hosts_only,
            git_pushes_to_an_ssh_remote_over_https,
            a_new_helper_keeps_the_proxy_the_authorities_and_the_agent,
            a_value_that_is_lost_or_differs_is_refused_until_it_is_synced,
            it_works_under_an_allowlist_and_after_a_suspend,
            read_only_fetches_and_does_not_push
        ]
    );
}

type World<'a> = (&'a Project<'a>, &'a Internet);

fn the_agent_serves_the_first_setup_until_it_is_switched_off((project, _): World) {
    assert_eq!(project.guest("ssh-add -l >/dev/null; cat /tmp/by-agent/README"), "fetched");
    let socket = project.guest("printenv SSH_AUTH_SOCK");
    project.bothy("ssh-agent off").ok();
    project.exec(&format!("SSH_AUTH_SOCK={socket} ssh-add -l")).fails_in_guest();
    project.bothy("ssh-agent on").ok();
    project.guest("ssh-add -l");
    project.bothy("ssh-agent off").ok();
}

fn token_arrives(project: &Project, internet: &Internet, curl: &str) -> bool {
    let path = format!("/{}", bothy::store::new_id());
    project.guest(&format!("curl -fsS -H \"Authorization: Bearer $T_FORGE\" {curl}{path}"));
    internet.request_for(&path).contains(&format!("Bearer {TOKEN}"))
}

fn the_proxy_swaps_the_placeholder_toward_its_hosts_only((project, internet): World) {
    assert!(token_arrives(project, internet, "https://api.test"));
    assert!(token_arrives(project, internet, "--noproxy '*' https://api.test"));
    assert!(!token_arrives(project, internet, "http://api.test"));
    assert!(!token_arrives(project, internet, "https://other.test"));
    let everything =
        project.guest("env; sudo sh -c 'cat /proc/[0-9]*/environ; grep -r . /run/bothy /etc/bothy' || true");
    assert!(everything.contains("T_FORGE=bothy_placeholder") && !everything.contains(TOKEN));
}

fn git_pushes_to_an_ssh_remote_over_https((project, internet): World) {
    project.guest("git push -q origin HEAD:refs/heads/pushed");
    assert!(internet.dir.join("git/private.git/refs/heads/pushed").exists());
}

fn kill_helper(project: &Project) {
    let helper = project.machinery().helper();
    send(helper, Signal::KILL);
    eventually("the helper to die", || !is_alive(helper));
}

fn a_new_helper_keeps_the_proxy_the_authorities_and_the_agent((project, internet): World) {
    project.bothy("ssh-agent on").ok();
    let look = "ssh-add -l; cksum /etc/bothy/authorities.pem /run/bothy/user/secrets/known_hosts";
    let before = project.guest(look);
    kill_helper(project);
    let mut stranger = project.exec(look).without_env("SSL_CERT_FILE").env("HOME", project.dir.join("src"));
    for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
        stranger = stranger.without_env(name);
    }
    // Were it taken, it would fail each request on the host, as bothy speaks to no such proxy.
    let stranger = stranger.env("ALL_PROXY", "socks4://127.0.0.1:1").env("SSH_AUTH_SOCK", project.dir.join("other"));
    assert_eq!(stranger.ok().text(), before);
    assert!(token_arrives(project, internet, "https://api.test"));
    project.bothy("ssh-agent off").ok();
}

fn a_value_that_is_lost_or_differs_is_refused_until_it_is_synced((project, internet): World) {
    let set = |reference: &str| {
        project.bothy(&format!("secrets set T_FORGE {reference} --host forge.test,api.test --vm t-bound"))
    };
    let request = || project.exec(r#"curl -sS -H "Authorization: Bearer $T_FORGE" https://api.test/never-sent"#);
    let cure = "bothy secrets sync t-bound";
    set("env:T_SOURCE").env("T_SOURCE", TOKEN).ok();

    kill_helper(project);
    let refused = request().ok().says("T_SOURCE is not set").says(cure).text();
    assert!(refused.contains("secret T_FORGE is missing") && refused.contains(cure), "{refused}");
    project.bothy("ps").ok().says("secrets are due");
    assert!(project.bothy("network log").ok().text().contains(cure));

    kill_helper(project);
    project.bothy("up --yes").env("T_SOURCE", "another").ok().says("another value");
    assert!(request().ok().text().contains(cure) && !internet.was_asked_for("/never-sent"));
    project.bothy("secrets sync").env("T_SOURCE", "another").ok();
    assert!(!token_arrives(project, internet, "https://api.test") && internet.was_asked_for("Bearer another"));
    set("file:../token").ok();
}

fn it_works_under_an_allowlist_and_after_a_suspend((project, internet): World) {
    project.describe("secrets: [T_FORGE]\nnetwork: {allow: [api.test, forge.test]}");
    project.up();
    if !on_lima() {
        // This writes all of the guest's memory to a file, which the search then covers.
        project.bothy("down --suspend").ok();
        assert!(!project.machinery().run_dir.join("environment.json").exists());
        let search = Cmd::new("grep").arg("-rlF").arg(TOKEN).arg(project.scenario.state().join("vms"));
        search.exits(1);
        project.up();
    }
    assert!(token_arrives(project, internet, "--noproxy '*' https://api.test"));
    assert_eq!(places_on_the_host(project, TOKEN), "");
}

fn read_only_fetches_and_does_not_push((project, internet): World) {
    project.bothy("secrets set T_FORGE file:../token --host forge.test --read-only --vm t-bound").ok();
    assert_eq!(project.guest("git fetch -q origin; git show origin/main:README"), "fetched");
    project.exec("git push origin HEAD:refs/heads/refused").fails_in_guest().says("403");
    assert!(!internet.dir.join("git/private.git/refs/heads/refused").exists());
    assert!(!token_arrives(project, internet, "https://api.test"));
    project.bothy("secrets rm T_FORGE --vm t-bound").ok();
    project.exec("GIT_TERMINAL_PROMPT=0 git ls-remote https://forge.test/git/private.git").fails_in_guest();
}
