//! A VM with no `network` key, among listeners that play the internet and the local network.

use serde_json::json;

use crate::support::{ClosedNetwork, Project, Scenario, check_all, eventually, items, string};

/// As a program that knows of no proxy.
const RAW: &str = "curl -fsS -m 60 --noproxy '*'";
const SERVER: &str = r#"perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8080", Listen => 9);
    while ($c = $s->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\napi"; close $c }'"#;

type World<'a> = (&'a Project<'a>, &'a ClosedNetwork);

#[test]
#[ignore = "needs VM tools"]
fn a_default_vm_reaches_the_internet_and_nothing_of_yours() {
    let mut scenario = Scenario::begin();
    let Some(network) = ClosedNetwork::enter(&scenario, &[80, 4873, 7000]) else { return };
    scenario.variables.push(("NPM_CONFIG_REGISTRY", "http://mirror.test:4873".into()));
    let project = scenario.checkout("t-public", "");
    project.up();
    check_all!(
        (&project, &network),
        [
            public_addresses_and_the_hosts_mirror_answer,
            names_are_looked_up_as_on_the_host,
            all_that_is_near_is_refused_until_its_remedy_is_run,
            a_redirect_or_a_changed_answer_is_no_way_in,
            a_container_has_the_same_network,
            an_address_that_the_guest_redirects_is_its_own_business,
            a_link_goes_one_way_to_one_port,
            the_mode_changes_without_a_restart,
        ]
    );
}

fn public_addresses_and_the_hosts_mirror_answer((project, _): World) {
    let status = &project.ps()["network"];
    assert_eq!((&status["mode"], &status["enforcement"]), (&json!("public"), &json!("host")));
    let sites = "-w ' ' far.test far.test:7000 203.0.113.77:7000 six.test:7000 mirror.test:4873";
    let reached = "203.0.113.10:80 203.0.113.10:7000 203.0.113.77:7000 [2001:db8:1::10]:7000 10.9.0.5:4873";
    assert_eq!(project.guest(&format!("{RAW} {sites}")).trim(), reached);
    assert_eq!(
        project.guest(&format!("curl -fsS {sites} '[2001:db8:1::9]'")).trim(),
        format!("{reached} [2001:db8:1::9]:80")
    );
    project.bash(": </dev/tcp/far.test/7001").fails_in_guest().says("Connection refused");
    project.bash("echo >/dev/udp/203.0.113.10/7000").fails_in_guest();
    let ping = r"socket S, 2, 3, 1 or die; send S, qq(\10\0\367\377\0\0\0\0), 0, pack 'Snc4x8', 2, 0, 203, 0, 113, 10 or die $!";
    project.bothy("exec -- sudo perl -e").arg(ping).fails_in_guest().says("not permitted");
    project.bothy("network log").ok().says("allowed  far.test:7000");
}

fn names_are_looked_up_as_on_the_host((project, _): World) {
    let lookups = "getent hosts far.test; RES_OPTIONS=use-vc getent hosts far.test; getent hosts none.test || echo $?";
    assert_eq!(project.guest(&format!("({lookups}) | cut -d' ' -f1")), "203.0.113.10\n203.0.113.10\n2");
    let text = r"exec 3<>/dev/udp/198.19.0.1/53; printf '\0\1\1\0\0\1\0\0\0\0\0\0\3far\4test\0\0\20\0\1' >&3
        timeout 60 dd count=1 status=none <&3 | tail -c 6";
    assert_eq!(project.bash(text).ok().text(), "a-text");
}

fn all_that_is_near_is_refused_until_its_remedy_is_run((project, network): World) {
    let names = ["near.test", "near6.test", "host.bothy.internal"];
    let places = [&names[..], &["10.9.0.5", "100.64.0.5", "169.254.7.7", "198.51.100.7", "198.51.100.8"]].concat();
    let (raw, by_proxy) = (places.join(" "), [&places[..], &["[fd00::5]", "[::ffff:10.9.0.5]"]].concat());
    let urls = |places: &[&str]| Vec::from_iter(places.iter().map(|place| format!("'{place}:7000'"))).join(" ");
    network.take_visits();
    let connected = project.bash(&format!("for to in {raw}; do if : </dev/tcp/$to/7000; then echo $to; fi; done")).ok();
    assert_eq!((connected.text(), connected.stderr.matches("connect: Connection refused").count()), (String::new(), 8));
    let answers = project.guest(&format!("curl -sS {}", urls(&by_proxy)));
    assert_eq!(answers.matches("the user can run: bothy network allow --vm t-public").count(), by_proxy.len());
    project.exec("ssh near.test").fails_in_guest().says("bothy network allow --vm t-public near.test:22");
    assert_eq!(network.take_visits(), [""; 0]);

    let log = project.bothy("network log --json").ok().json();
    let refusals = items(&log["events"]).iter().filter(|event| event["port"] == 7000 && event["allowed"] == false);
    let remedies = Vec::from_iter(refusals.map(|event| string(&event["remedy"])));
    assert_eq!(remedies.len(), places.len() + by_proxy.len());
    let rules = &remedies[places.len()..];
    let rules = Vec::from_iter(rules.iter().map(|it| it.strip_prefix("bothy network allow --vm t-public ").unwrap()));
    project.bothy("network allow").words(&rules.join(" ")).ok();
    project.guest(&format!("{RAW} --fail-early {}; curl -fsS --fail-early {}", urls(&places), urls(&by_proxy)));
    assert_eq!(network.take_visits().len(), remedies.len());
    project.assert_settled();
    project.bothy("network deny").words(&rules.join(" ")).ok();
}

fn a_redirect_or_a_changed_answer_is_no_way_in((project, network): World) {
    for curl in [RAW, "curl -fsS"] {
        *network.fickle.lock().unwrap() = None;
        assert_eq!(project.guest(&format!("{curl} -L far.test/to/fickle.test:7000")), "203.0.113.11:7000");
        network.take_visits();
        *network.fickle.lock().unwrap() = Some("10.9.0.5");
        for target in ["fickle.test:7000", "10.9.0.5", "169.254.7.7"] {
            project.exec(&format!("{curl} -L far.test/to/{target}")).fails_in_guest();
        }
        assert_eq!(network.take_visits(), ["203.0.113.10:80"; 3]);
    }
}

fn a_container_has_the_same_network((project, _): World) {
    let script = format!(
        "ip netns add box; ip link add out type veth peer in netns box; ip address add 172.30.0.1/24 dev out
        ip link set out up; echo 1 >/proc/sys/net/ipv4/ip_forward
        printf 'link set in up\\naddress add 172.30.0.2/24 dev in\\nroute add default via 172.30.0.1\\n' | ip -n box -b -
        ip netns exec box {RAW} far.test:7000; ip netns exec box {RAW} near.test:7000 || echo \" $?\""
    );
    assert_eq!(project.bothy("exec -- sudo sh -ec").arg(script).ok().text(), "203.0.113.10:7000 7");
    project.bothy("exec --bg -- sudo ip netns exec box sh -c").arg(SERVER.replace("127.0.0.1", "172.30.0.2")).ok();
    project.bothy("exec --bg -- sh -c").arg(SERVER.replace("8080", "8081")).ok();
    project.await_guest("curl -fs 172.30.0.2:8080 app.localhost:8081 0.0.0.0:8081 || true", "apiapiapi");
}

/// As Kubernetes does with a service's.
fn an_address_that_the_guest_redirects_is_its_own_business((project, _): World) {
    let rules = "add table ip own; add chain ip own out { type nat hook output priority -100; };
        add rule ip own out ip daddr 10.96.0.9 tcp dport 7022 dnat to 192.168.5.15:22";
    project.bothy("exec -- sudo nft").arg(rules).ok();
    assert_eq!(project.bash("head -c 4 </dev/tcp/10.96.0.9/7022").ok().text(), "SSH-");
    project.bash(": </dev/tcp/10.96.0.9/7023").fails_in_guest();
    project
        .bothy("exec -- sudo nft add rule ip own out ip daddr 10.96.0.9 tcp dport 7024 dnat to 192.168.5.2:7000")
        .ok();
    project.bash(": </dev/tcp/10.96.0.9/7024").fails_in_guest();
    let log = project.bothy("network log").ok().says("10.96.0.9:7023");
    assert!(!log.text().contains("7022"));
}

fn a_link_goes_one_way_to_one_port((project, _): World) {
    let api = project.scenario.checkout("t-api", "network: {allow: []}");
    api.up();
    for vm in [project, &api] {
        vm.bothy("exec --bg -- sh -c").arg(SERVER).ok();
        vm.await_guest("curl -s localhost:8080 || true", "api");
    }
    let fetch = format!("{RAW} t-public.bothy.internal:8080 && curl -fsS t-public.bothy.internal:8080");
    api.exec("curl -sS t-public.bothy.internal:8080").ok().says("bothy link t-api t-public:8080");
    api.exec(&fetch).fails_in_guest();
    api.bothy("link t-api t-public:8080").ok().says("t-public.bothy.internal:8080");
    assert_eq!(api.guest(&fetch), "apiapi");
    api.bash(": </dev/tcp/t-public.bothy.internal/22").fails_in_guest();
    project.exec(&format!("{RAW} t-api.bothy.internal:8080")).fails_in_guest();
    let links = api.bothy("network ls --json").ok().json()["links"].clone();
    assert_eq!(links, json!([{"host": "t-public.bothy.internal", "port": 8080, "vm": "t-public"}]));
    api.assert_settled();

    let open = api.bash("exec 3<>/dev/tcp/t-public.bothy.internal/8080; echo open; cat <&3 || true").start();
    eventually("the connection", || open.stdout().contains("open"));
    api.bothy("link --rm t-api t-public:8080").ok();
    open.wait().exited(0);
    api.exec(&fetch).fails_in_guest();
    api.bothy("link --rm t-api t-public:8080").exits(4);

    project.bothy("link t-public t-api:8080").ok();
    assert_eq!(project.guest(&format!("{RAW} t-api.bothy.internal:8080")), "api");
    api.bothy("rm t-api --yes --force --purge").ok();
    project.bothy("network ls").ok().says("(removed)");
}

fn the_mode_changes_without_a_restart((project, network): World) {
    let boot = project.boot_id();
    let reached =
        || project.guest(&format!("for to in far.test 203.0.113.77; do {RAW} -w ' ' $to:7000 || true; done | xargs"));
    project.change("network: {allow: ['far.test:7000']}", &["network.allow:live"]);
    assert_eq!(reached(), "203.0.113.10:7000");
    project.guest("getent hosts way-out.test");
    assert!(network.was_asked_for("none.test") && !network.was_asked_for("way-out.test"));
    project.change("network: {allow: []}", &["network.allow:live"]);
    assert_eq!(reached(), "");

    project.change("", &[]);
    assert_eq!(project.withheld(), ["bothy network public t-public"]);
    project.bothy("network public").exits(3);
    project.bothy("network public --yes").ok();
    assert_eq!((reached(), project.boot_id()), ("203.0.113.10:7000 203.0.113.77:7000".into(), boot));
    assert_eq!(project.withheld(), [""; 0]);
}
