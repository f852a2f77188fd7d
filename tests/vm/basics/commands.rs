//! The everyday commands, and what a guest is like.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{
    FileServer, Project, Scenario, Signal, backend, check_all, eventually, files_under, is_alive, on_lima, send,
    string, write,
};

const AUTHORITY: &str = "authority.der";

#[test]
#[ignore = "needs VM tools"]
fn a_vm_is_used_and_removed_without_a_trace() {
    let scenario = Scenario::begin();
    scenario.build_image("");
    let before = scenario.state_files();
    let project = scenario.checkout("t-everyday", "setup: echo \"set up by $(whoami) in $PWD\"");

    let authority = rcgen::generate_simple_self_signed(["authority.example".to_owned()]).unwrap();
    write(scenario.dir.join(AUTHORITY), authority.cert.der());
    let up = project.bothy("up").env("NODE_EXTRA_CA_CERTS", scenario.dir.join(AUTHORITY));
    let mut terminal = up.env("PIP_INDEX_URL", "https://someone:not-for-guests@mirror.example/simple").on_terminal();
    terminal.await_question();
    terminal.type_line("y");
    let screen = terminal.exits(0);
    assert!(screen.contains("set up by dev in /home/dev/code/t-everyday") && !screen.contains("==> "), "{screen}");

    check_all!(
        &project,
        [
            the_guest_has_the_hosts_mirror_and_authority,
            an_up_with_nothing_to_do_asks_nothing,
            exec_passes_arguments_exactly,
            exec_passes_streams_and_exit_codes,
            exec_has_a_tty_only_when_there_is_one,
            exec_starts_in_the_same_subfolder,
            ssh_is_a_login_with_the_path_of_exec,
            ls_describes_the_vm,
            logs_show_setup_and_boot,
            there_are_two_accounts_and_two_disks,
            the_guest_sends_nothing_of_its_own_accord,
            a_dead_helper_is_replaced,
            an_image_in_use_is_not_removed,
        ]
    );

    let machinery = project.machinery();
    project.bothy("rm").exits(2);
    project.bothy("rm t-everyday").exits(3);
    project.bothy("rm t-everyday --yes --purge").ok();
    machinery.assert_gone();
    scenario.assert_state_files(&before);
    assert_eq!(project.host("git status --porcelain --ignored"), "!! .project.yaml");
}

fn the_guest_has_the_hosts_mirror_and_authority(project: &Project) {
    project.exec("cat /etc/pip.conf").ok().says("https://mirror.example/simple");
    project.exec("sudo grep -rl not-for-guests /etc ~/").exits(1);
    let authority = BASE64_STANDARD.encode(fs_err::read(project.scenario.dir.join(AUTHORITY)).unwrap());
    project.guest(&format!("tr -d '\\n' </etc/ssl/certs/ca-certificates.crt | grep -qF {authority}"));
}

fn an_up_with_nothing_to_do_asks_nothing(project: &Project) {
    let report = project.bothy("up --json").ok().json();
    assert_eq!((&report["changes"], &report["built"]), (&json!([]), &json!([])));
    assert_eq!(project.bothy("up").ok().text(), "", "messages belong on stderr");
}

fn exec_passes_arguments_exactly(project: &Project) {
    let arguments = ["two words", "", "$HOME", "*", "it's \"quoted\"", "a\nb", "`id`;|&", "--json", "née\\", "~"];
    let printed = arguments.iter().fold(project.bothy("exec -- printf [%s]"), |command, each| command.arg(each));
    assert_eq!(printed.ok().text(), arguments.map(|each| format!("[{each}]")).concat());
}

fn exec_passes_streams_and_exit_codes(project: &Project) {
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    assert!(project.bothy("exec -- cat").input(bytes.clone()).ok().stdout == bytes);
    let outcome = project.exec("echo out; echo err >&2; exit 42").exits(42);
    assert_eq!((outcome.text().as_str(), outcome.stderr.as_str()), ("out", "err\n"));
    project.bothy("exec -- no-such-program").exits(127).says("no-such-program");
    project.bothy("exec -- eval true").exits(127);
}

fn exec_has_a_tty_only_when_there_is_one(project: &Project) {
    project.exec("test -t 0 || test -t 1").exits(1);
    project.exec("test -t 0; test -t 1; exit 7").on_terminal().exits(7);
}

fn exec_starts_in_the_same_subfolder(project: &Project) {
    let pwd = project.bothy("exec -- pwd").dir(project.dir.join("src")).ok().text();
    assert_eq!(pwd, "/home/dev/code/t-everyday/src");
    assert_eq!(project.scenario.bothy("-C t-everyday/src exec -- pwd").ok().text(), pwd);
    assert_eq!(project.scenario.bothy("exec --vm t-everyday --cwd /etc -- pwd").ok().text(), "/etc");
    project.host("mkdir host-only");
    project.bothy("exec -- pwd").dir(project.dir.join("host-only")).exits(1).says("host-only");
    project.host("rmdir host-only");
}

fn ssh_is_a_login_with_the_path_of_exec(project: &Project) {
    assert_eq!(project.guest("locale charmap; echo ${LC_ALL-unset}"), "UTF-8\nunset");
    let path = project.bothy("exec -- printenv PATH").ok().text();
    let mut terminal = project.bothy("ssh").on_terminal();
    terminal.await_text("$ ");
    terminal.type_line("echo \"<$PATH> <$PWD>\"; exit 9");
    let screen = terminal.exits(9);
    assert!(screen.contains(&format!("<{path}> </home/dev/code/t-everyday>")), "exec has {path}");
}

fn ls_describes_the_vm(project: &Project) {
    let row = project.scenario.vm("t-everyday");
    let expected = json!({
        "state": "running", "backend": backend(), "cpus": 2, "memory": 1_u64 << 30, "disk": 8_u64 << 30,
        "folder": project.dir, "folder_state": "here",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&row[field], value, "{field}");
    }
    assert!(
        project.bothy("ls").ok().text().lines().any(|line| line.contains("t-everyday") && line.contains("running"))
    );
}

fn logs_show_setup_and_boot(project: &Project) {
    assert!(project.bothy("logs --setup").ok().text().contains("set up by dev"));
    // A resumed guest has printed nothing yet.
    project.guest("echo '<0>a line for the console' | sudo tee /dev/kmsg");
    eventually("the console's log", || project.bothy("logs --boot").ok().text().contains("a line for the console"));
}

fn there_are_two_accounts_and_two_disks(project: &Project) {
    assert_eq!(project.guest("whoami; sudo -n whoami; id -un bothy; nproc"), "dev\nroot\nbothy\n2");
    assert_ne!(project.guest("stat -c %d /"), project.guest("stat -c %d ~/."));
    project.exec("sudo grep -rl 'PRIVATE KEY' ~/ ~bothy/").exits(1);
    if !on_lima() {
        let pool = project.scenario.state().join("pool");
        for layer in files_under(&pool).iter().filter(|file| file.extension().is_some_and(|end| end == "qcow2")) {
            let info = project.scenario.command("qemu-img").words("info -U").arg(layer).dir(&pool).ok().text();
            assert!(!info.contains("backing file: /"), "the home could not be moved");
        }
    }
}

fn the_guest_sends_nothing_of_its_own_accord(project: &Project) {
    let units = project.guest("systemctl list-units --state=active --plain --no-legend");
    assert!(units.contains("ssh"));
    for chatty in ["apt-daily", "timesyncd", "chrony", "unattended-upgrades"] {
        assert!(!units.contains(chatty), "{chatty} is active");
    }
    assert_eq!(project.guest("ss -Hlnu '( sport = :5353 or sport = :5355 )'"), "", "multicast name lookups are on");
}

fn a_dead_helper_is_replaced(project: &Project) {
    let served = project.scenario.dir.join("served");
    write(served.join("greeting"), "from the host");
    let server = FileServer::start(&served);
    project.bothy(&format!("network allow host:{}", server.port)).ok();
    let helper = project.machinery().helper();
    send(helper, Signal::KILL);
    eventually("the helper to die", || !is_alive(helper));
    assert_eq!(project.guest(&format!("curl -fsS {}", server.url_for_guest("greeting"))), "from the host");
    assert!(is_alive(project.machinery().helper()));
}

fn an_image_in_use_is_not_removed(project: &Project) {
    let core = project.layer("core");
    assert_eq!(core["used_by"], json!(["t-everyday"]));
    project.bothy("images rm").arg(string(&core["key"])).exits(5).says("t-everyday");
}
