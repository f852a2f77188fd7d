//! What gets out of a guest, aimed at listeners of the test's own on the host's loopback.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixStream;

use crate::support::{Project, Scenario, Signal, changes, eventually, on_lima, read_json, string, write};

/// What the emulator calls the host's loopback.
const ALIAS: &str = "192.168.5.2";
const ALIAS_V6: &str = "fec0::2";
/// All that root can do to the guest's own defences.
const TEAR_DOWN: &str = "nft flush ruleset; echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
    ip address replace fec0::15/64 dev eth0 nodad";

pub struct Listeners {
    tcp: TcpListener,
    tcp_v6: Option<TcpListener>,
    udp: UdpSocket,
}

impl Listeners {
    pub fn new() -> Self {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let tcp_v6 = TcpListener::bind("[::1]:0").ok();
        tcp_v6.iter().chain([&tcp]).for_each(|listener| listener.set_nonblocking(true).unwrap());
        udp.set_nonblocking(true).unwrap();
        Self { tcp, tcp_v6, udp }
    }

    /// The kinds of traffic that arrive. The guest's attempts have ended, one way or the other, before this looks.
    pub fn reached_by(&self, project: &Project, as_root: bool) -> BTreeSet<&'static str> {
        let (tcp, udp) = (self.tcp.local_addr().unwrap().port(), self.udp.local_addr().unwrap().port());
        let mut targets = vec![
            format!("echo udp >/dev/udp/{ALIAS}/{udp}"),
            format!(r"printf '\0\1\1\0\0\1\0\0\0\0\0\0\3dns\4test\0\0\1\0\1' >/dev/udp/{ALIAS}/{udp}"),
            format!("echo tcp >/dev/tcp/{ALIAS}/{tcp}"),
        ];
        targets.extend(
            self.tcp_v6.iter().map(|v6| format!("echo >/dev/tcp/{ALIAS_V6}/{}", v6.local_addr().unwrap().port())),
        );
        let script =
            format!("{}\nfor try; do timeout 8 bash -c \"$try\" || true; done", if as_root { TEAR_DOWN } else { "" });
        let command = project.bothy(if as_root { "exec -- sudo bash -ec" } else { "exec -- bash -ec" });
        targets.iter().fold(command.arg(script).arg("bash"), |command, target| command.arg(target)).ok();

        let (mut reached, mut packet) = (BTreeSet::new(), [0; 512]);
        while let Ok(length) = self.udp.recv(&mut packet) {
            reached.insert(if packet[..length].starts_with(b"udp") { "udp" } else { "dns" });
        }
        reached.extend(self.tcp.accept().ok().map(|_| "tcp"));
        reached.extend(self.tcp_v6.iter().filter_map(|v6| v6.accept().ok()).map(|_| "ipv6"));
        reached
    }
}

#[test]
#[ignore = "needs VM tools"]
fn root_in_a_default_guest_reaches_neither_the_host_nor_another_vm() {
    let (scenario, listeners) = (Scenario::begin(), Listeners::new());
    let control = scenario.checkout("t-control", "ports: [22]");
    control.bothy("up --preview").ok().says("neither this machine nor your local network");
    control.up();
    control.bothy("network open").exits(3);
    control.bothy("network open --yes").ok();
    control.assert_settled();
    let reached = listeners.reached_by(&control, true);
    assert!(reached.is_superset(&["dns", "tcp", "udp"].into()), "the control reached only {reached:?}");
    // The qemu backend gives even an open guest no IPv6.
    assert_eq!(reached.contains("ipv6"), on_lima() && listeners.tcp_v6.is_some());

    let confined = scenario.checkout("t-confined", "");
    confined.up();
    assert_eq!(confined.ps()["network"]["enforcement"], "host");
    let other_vm = format!("timeout 20 head -c 4 </dev/tcp/{ALIAS}/{}", control.host_port(22));
    assert_eq!(control.bash(&other_vm).ok().text(), "SSH-");
    assert_eq!(listeners.reached_by(&confined, false), [].into());
    assert_eq!(listeners.reached_by(&confined, true), [].into());
    confined.bash(&other_vm).fails_in_guest();
    let through_proxy = format!("curl -fsS http://host.bothy.internal:{}", listeners.tcp.local_addr().unwrap().port());
    confined.exec(&through_proxy).fails_in_guest().says("403");
    assert!(listeners.tcp.accept().is_err());
    confined.bothy("rm t-confined --yes --force").ok();

    // As format 1 has an open network.
    let mut record = read_json(scenario.record("t-control"));
    record.as_object_mut().unwrap().remove("waived").unwrap();
    write(scenario.record("t-control"), record.to_string());
    control.bothy("up").exits(3).says("open → public").says("bothy network open t-control");
    assert!(listeners.reached_by(&control, false).contains("tcp"));
    control.change("ports: [22]", &["network.allow:restart"]);
    assert_eq!(listeners.reached_by(&control, true), [].into());
    if on_lima() {
        a_start_by_limactl_is_noticed(&control);
        assert_eq!(listeners.reached_by(&control, true), [].into());
    }
}

fn a_start_by_limactl_is_noticed(project: &Project) {
    let scenario = project.scenario;
    let instance = string(&read_json(scenario.record("t-control"))["system"]["disk"]);
    project.bothy("down").ok();
    let emulator = format!("qemu-system-{} -machine q35 -accel tcg -cpu max", std::env::consts::ARCH);
    let limactl = scenario.command("limactl").env("LIMA_HOME", scenario.state().join("lima"));
    let mut starting = limactl.env("QEMU_SYSTEM_X86_64", emulator).words("--tty=false start").arg(&instance).start();
    eventually("Lima to run it", || starting.stderr().contains("Waiting for the essential requirement"));
    let monitor = scenario.state().join("lima").join(instance).join("qmp.sock");
    eventually("QEMU to answer", || UnixStream::connect(&monitor).is_ok());
    starting.signal(Signal::KILL);

    project.exec("true").exits(5).says("open network");
    assert!(string(&scenario.vm("t-control")["problem"]).contains("open network"));
    assert_eq!(changes(&project.up().json()["changes"]), ["network:restart"]);
}

#[test]
#[ignore = "needs VM tools"]
fn a_firewall_in_the_guest_holds_a_locked_user_where_the_host_cannot() {
    let (mut scenario, listeners) = (Scenario::begin(), Listeners::new());
    scenario.variables.push(("BOTHY_ENFORCEMENT", "guest".into()));
    let project = scenario.checkout("t-firewall", "");
    project.bothy("up --preview").ok().says("takes the lock");
    project.up();
    project.exec("sudo -n true").fails_in_guest();
    project.bothy("ps").ok().says("enforced by a firewall in the guest");
    assert_eq!(listeners.reached_by(&project, false), [].into());

    let port = listeners.tcp.local_addr().unwrap().port();
    project.bothy(&format!("network allow host:{port}")).ok();
    assert_eq!(listeners.reached_by(&project, false), ["tcp"].into());
    project.bash(&format!("echo allowed >/dev/tcp/host.bothy.internal/{port}")).ok();
    let mut text = String::new();
    eventually("the allowed connection", || {
        listeners.tcp.accept().is_ok_and(|(mut stream, _)| stream.read_to_string(&mut text).is_ok())
    });
    assert_eq!(text, "allowed\n");
    project.bothy(&format!("network deny host:{port}")).ok();

    // The control: it was the firewall that held, and it is back after a boot.
    project.bothy("network unlock --yes").ok();
    project.bothy("up").ok().says("root can lift it");
    assert_eq!(listeners.reached_by(&project, false), [].into());
    assert!(listeners.reached_by(&project, true).contains("tcp"));
}
