//! VMs on a named host.

use std::io::Write;
use std::net::TcpListener;

use crate::support::far_host::{FAR, FarHost};
use crate::support::{Cmd, Project, Scenario, check_all, eventually, get, items, read, read_json, string, write};

const FILE: &str = r#"ports: [8000]
secrets: [T_TOKEN]
setup: cat README >~/installed
services:
  web:
    run: exec perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9, Reuse => 1);
      while ($c = $s->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n", `cat README`; close $c }'
    ready: 8000"#;
const TOKEN: &str = "token-of-the-laptop-71c2";

struct Both<'a> {
    project: Project<'a>,
    far: &'a FarHost,
}

#[test]
#[ignore = "needs VM tools"]
fn a_vm_on_a_named_host_works_as_one_here() {
    let (scenario, far) = FarHost::add(Scenario::begin(), &[""]);
    let project = scenario.checkout("t-far", FILE);
    write(scenario.dir.join("token"), TOKEN);
    project.bothy("--on big secrets set T_TOKEN file:../token --vm t-far").ok();
    project.bothy("--on nowhere up").exits(4);
    project.bothy("--on big up").exits(3).says("on big");
    project.bothy("--on big up --yes").ok();
    let both = Both { project, far: &far };
    check_all!(
        &both,
        [
            the_checkout_knows_its_host_and_is_followed,
            the_secret_stays_off_its_disks,
            ssh_and_copies_reach_it,
            the_hosts_port_is_this_machines,
            all_comes_back_after_a_lost_connection,
            a_forged_record_gets_nothing,
            snapshots_forks_and_the_trash_work,
            a_host_that_is_forgotten_keeps_its_vms,
        ]
    );
}

fn page(project: &Project) -> Option<String> {
    get(project.host_port(8000), "")
}

fn the_checkout_knows_its_host_and_is_followed(Both { project, far }: &Both) {
    project.assert_settled();
    assert!(far.home.join("state/vms/t-far").exists() && !project.scenario.record("t-far").exists());
    assert_eq!(project.scenario.vm("t-far")["host"], FAR);
    assert_eq!((project.guest("cat ~/installed"), page(project).unwrap()), ("first".into(), "first\n".into()));
    project.write("README", "second\n");
    project.exec("cat README").ok().says("setup is due");
    project.up();
    assert_eq!(project.guest("cat ~/installed; echo made >made"), "second");
    project.bothy("sync --back --yes").ok();
    assert_eq!(project.read("made"), "made\n");
    project.bothy("--on local up --yes").exits(5).says("has its VM on big");
    assert_eq!(project.bothy("run -- cat README").ok().text(), "second");
    project.bothy("logs --boot").ok();
    project.bothy("doctor").run().says("none is pending for t-far");
}

fn the_secret_stays_off_its_disks(Both { project, far }: &Both) {
    assert_eq!(project.guest("printenv T_TOKEN; sync"), TOKEN);
    let finds = |text: &str| {
        let grep = Cmd::new("grep").dir(far.home.join("state")).words("-rlsF --devices=skip --").arg(text);
        grep.words("vms run secrets").run().stdout.is_empty()
    };
    assert_eq!([TOKEN, "/token", "T_TOKEN"].map(finds), [true, true, false]);
    project.bothy("down").ok();
    project.bothy("up").ok();
    assert_eq!(project.guest("printenv T_TOKEN"), TOKEN);
    eventually("the page", || page(project).is_some());
}

fn ssh_and_copies_reach_it(Both { project, .. }: &Both) {
    let config = project.scenario.state().join("hosts/big/vms/t-far/ssh_config");
    let ssh = project.scenario.command("ssh").arg("-F").arg(config);
    assert_eq!(ssh.words("t-far.bothy hostname").ok().text(), "t-far");
    project.scenario.bothy("cp big/t-far:README fetched").ok();
    assert_eq!(read(project.scenario.dir.join("fetched")), "second\n");
    assert_eq!(project.scenario.bothy("exec --vm t-far -- hostname").ok().text(), "t-far");
}

fn the_hosts_port_is_this_machines(Both { project, far }: &Both) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|mut client| drop(client.write_all(b"laptop"))));
    let fetch = format!("timeout 20 head -c 6 </dev/tcp/host.bothy.internal/{port}");
    project.bash(&fetch).fails_in_guest();
    project.bothy("network log").ok().says(&format!("host:{port}"));
    project.bothy(&format!("network allow host:{port}")).ok();
    assert_eq!(project.bash(&fetch).ok().text(), "laptop");
    project.bothy(&format!("network deny host:{port}")).ok();
    // The host's word alone opens nothing, though both have this loopback.
    let there = Cmd::new(Scenario::binary()).env("BOTHY_HOME", &far.home);
    there.words(&format!("network allow --vm t-far host:{port}")).env("HOME", &far.home).ok();
    project.bash(&fetch).fails_in_guest();
}

fn all_comes_back_after_a_lost_connection(Both { project, far }: &Both) {
    let (port, job) = (project.host_port(8000), project.bothy("exec --bg -- sleep 7006").ok().text());
    far.cut();
    project.write("README", "third\n");
    eventually("the port and the edit to arrive", || get(port, "").is_some_and(|page| page == "third\n"));
    assert_eq!(project.guest("pgrep -cfx 'sleep 7006'"), "1");
    project.bothy("kill").arg(job).ok();
    project.up();
}

fn a_forged_record_gets_nothing(Both { project, far }: &Both) {
    let other = project.scenario.checkout("t-private", "");
    project.bothy("secrets set T_OTHER file:../token").ok();
    let shared =
        string(&read_json(project.scenario.state().join("secrets/shared/secrets.json"))["secrets"]["T_OTHER"]["id"]);
    let (file, original) = (far.home.join("state/vms/t-far/vm.json"), read(far.home.join("state/vms/t-far/vm.json")));
    let mut record = read_json(&file);
    record["folder"]["path"] = other.dir.to_str().into();
    record["following"]["both_ways"] = true.into();
    record["secrets"]["named"] = serde_json::json!(["T_OTHER", "T_TOKEN"]);
    record["secrets"]["granted"]["T_OTHER"] = shared.into();
    write(&file, record.to_string());
    project.scenario.bothy("secrets sync t-far").ok();
    assert_eq!(project.guest("echo planted >planted; echo ${T_OTHER-none} $T_TOKEN"), format!("none {TOKEN}"));
    assert!(!project.dir.join("planted").exists() && !other.dir.join("planted").exists());
    assert_eq!(project.scenario.vm("t-far")["folder"].as_str(), project.dir.to_str());
    project.guest("rm planted");
    write(&file, original);
}

fn snapshots_forks_and_the_trash_work(Both { project, .. }: &Both) {
    project.bothy("snapshot save before --yes").ok();
    project.write("README", "fourth\n");
    project.guest("touch ~/later");
    project.bothy("snapshot restore before --vm t-far --yes").ok();
    assert_eq!(project.guest("test ! -e ~/later; cat README"), "fourth");
    project.bothy("snapshot restore before --vm t-far --yes").ok();
    let first = string(&project.bothy("trash ls --json").ok().json()["items"][0]["id"]);
    project.bothy(&format!("trash restore {first} --as t-undone")).ok();
    project.bothy("exec --vm t-undone -- test -e /home/dev/later").ok();
    project.bothy("rm t-undone --yes --force --purge").ok();
    project.scenario.bothy("--on local up t-far --yes").exits(5).says("another host");
    project.bothy("fork t-far t-twin --yes").ok();
    let twin = project.bothy("exec --vm t-twin -- sh -c").arg("cat README; echo ${T_TOKEN-none}");
    assert_eq!(twin.ok().text(), "fourth\nnone");
    project.bothy("rm t-twin --yes --force --purge").ok();

    project.guest("echo unsaved >unsaved");
    project.bothy("rm t-far --yes").exits(5).says("unsaved");
    project.bothy("rm t-far --yes --force").ok();
    assert!(project.scenario.vms().is_empty());
    project.bothy("--on big trash restore t-far").ok();
    project.up();
    assert_eq!(project.guest("cat unsaved"), "unsaved");
}

fn a_host_that_is_forgotten_keeps_its_vms(Both { project, .. }: &Both) {
    project.bothy("host rm big").ok();
    assert!(project.scenario.vms().is_empty());
    project.bothy("host add big other").exits(3).says("was far").says("t-far");
    project.bothy("host add big far").ok();
    assert_eq!(items(&project.bothy("host ls --json").ok().json()["hosts"])[1]["vms"], 1);
    assert_eq!(project.guest("cat unsaved"), "unsaved");

    let tether = || read(project.scenario.state().join("hosts/big/tether.pid"));
    let before = tether();
    project.bothy("host add twin far").ok();
    assert_eq!((project.scenario.vms().len(), tether()), (1, before), "a second name has ended the first one's engine");
    project.bothy("host rm twin").ok();
}
