//! A named host whose account can read nothing of the client's, and has never had bothy or its settings.

use crate::support::{Scenario, eventually, get, read, write};

const FILE: &str = r#"ports: [8000]
secrets: [T_TOKEN]
start: exec perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9, Reuse => 1);
  while ($c = $s->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n", `cat README`; close $c }'"#;

#[test]
#[ignore = "needs VM tools"]
fn a_vm_runs_under_another_account() {
    let scenario = Scenario::begin();
    scenario.build_image("");
    let (images, mut scenario) = (scenario.state(), scenario.on_an_empty_home());
    let ssh = format!("exec {} -F {}/config \"$@\"", which::which("ssh").unwrap().display(), super::rig().display());
    let path = format!("{}:{}", scenario.stand_ins(&[("ssh", &ssh)]).display(), std::env::var("PATH").unwrap());
    scenario.variables.push(("PATH", path.into()));
    let project = scenario.checkout("t-other", FILE);
    project.host("chmod 700 ..");
    eventually("sshd to listen", || scenario.command("ssh").words("far true").run().status.success());
    scenario.command("ssh").words("far cat").arg(project.dir.join("README")).exits(1).says("permission denied");

    scenario.bothy("host add big far --yes").ok().says("is added");
    let copy = "tar --sparse -c builds images keys pool | ssh far 'tar -xC .local/share/bothy/clients/*/state'";
    scenario.command("sh").arg("-ec").arg(copy).dir(images).ok();
    write(scenario.dir.join("token"), "from the first account");
    project.bothy("--on big secrets set T_TOKEN file:../token --vm t-other").ok();
    project.bothy("--on big up --yes").ok();
    project.assert_settled();
    project.write("README", "edited\n");
    assert_eq!(project.guest("cat README; printenv T_TOKEN; echo made >made"), "edited\nfrom the first account");
    eventually("the page", || get(project.host_port(8000), "").is_some_and(|page| page == "edited\n"));
    project.bothy("cp big/t-other:made ../fetched").ok();
    assert_eq!(read(scenario.dir.join("fetched")), "made\n");
    let guests = || scenario.command("pgrep").words("--count --euid bothy-far qemu-system").run().text();
    assert_eq!(guests(), "1");
    project.bothy("rm t-other --yes --force --purge").ok();
    assert_eq!(guests(), "0");
    scenario.bothy("host rm big").ok();
}
