//! Programs under an allowlist, and how the list changes.

use crate::support::{
    FileServer, Internet, Project, Scenario, Signal, check_all, eventually, items, read, send, write,
};

const FILE: &str = "network: {allow: [apt, shop.test, forge.test, 'forge.test:22', 'echo.test:7']}";

#[test]
#[ignore = "needs VM tools"]
fn an_allowlist_lets_programs_work_and_only_the_user_widens_it() {
    let mut scenario = Scenario::begin();
    scenario.build_image("");
    let internet = Internet::start(&mut scenario);
    let project = scenario.checkout("t-listed", &format!("{FILE}\nsetup: curl -fsS https://blocked.test"));
    let failed = project.bothy("up --yes").exits(1).says("the network policy blocked blocked.test");
    assert!(failed.stderr.trim_end().ends_with("bothy network allow --vm t-listed blocked.test"));
    project.describe(FILE);
    check_all!(
        (&project, &internet),
        [
            allowed_sites_answer_with_and_without_the_proxy_variables,
            apt_and_git_work,
            a_refusal_says_why_and_is_logged,
            a_service_on_the_host_takes_a_command,
            a_denied_host_loses_its_open_tunnel,
            learn_prints_what_a_run_needs,
            a_dead_helper_leaves_no_network_until_it_is_replaced,
            the_file_tightens_but_never_widens,
            a_new_worktree_is_no_way_around
        ]
    );
}

type World<'a> = (&'a Project<'a>, &'a Internet);

fn allowed_sites_answer_with_and_without_the_proxy_variables((project, _): World) {
    for flags in ["", "--noproxy '*'"] {
        let pages = project.guest(&format!("curl -fsS {flags} https://shop.test http://a.b.shop.test"));
        assert_eq!(pages, "shop.testa.b.shop.test");
    }
    let echo = project.bash("exec 3<>/dev/tcp/echo.test/7; echo hello >&3; head -n 1 <&3").ok();
    assert_eq!(echo.text(), "hello");
}

fn apt_and_git_work((project, internet): World) {
    assert!(project.guest("cd /tmp; apt-get download hostname; ls").contains("hostname_"));
    assert_eq!(project.guest("git clone -q https://forge.test/git/public.git /tmp/a; cat /tmp/a/README"), "fetched");
    let key = read(internet.dir.join("user_key"));
    project.exec("mkdir -p ~/.ssh; umask 077; cat >~/.ssh/id_ed25519").input(key).ok();
    let ssh = "ssh -o StrictHostKeyChecking=accept-new";
    let clone = format!("GIT_SSH_COMMAND='{ssh}' git clone -q {} /tmp/b; cat /tmp/b/README", internet.ssh_url());
    assert_eq!(project.guest(&clone), "fetched");
}

fn a_refusal_says_why_and_is_logged((project, internet): World) {
    let remedy = "bothy network allow --vm t-listed";
    project.exec("curl -sS http://workshop.test").ok().says(&format!("{remedy} workshop.test"));
    project
        .exec("curl -sS --noproxy '*' https://workshop.test")
        .fails_in_guest()
        .says(&format!("{remedy} workshop.test"));
    project.exec("ssh git@shop.test").fails_in_guest().says(&format!("{remedy} shop.test:22"));
    project.bash(": </dev/tcp/shop.test/5432").fails_in_guest();
    assert!(!internet.was_asked_for("workshop.test") && !internet.was_asked_for("blocked.test"));

    project.bothy("network log").ok().says("refused  workshop.test:443").says("allowed  shop.test:443");
    let following = project.bothy("network log -f").start();
    project.exec("curl -fsS http://later.test").fails_in_guest();
    eventually("the log to follow", || following.stdout().contains("refused  later.test:80"));
}

fn a_service_on_the_host_takes_a_command((project, _): World) {
    write(project.scenario.dir.join("served/page"), "from the host");
    let server = FileServer::start(&project.scenario.dir.join("served"));
    let (rule, fetch) = (format!("host:{}", server.port), format!("curl -fsS {}", server.url_for_guest("page")));
    project.change(&FILE.replace("apt,", &format!("apt, '{rule}',")), &[]);
    assert_eq!(project.withheld(), [format!("bothy network allow --vm t-listed {rule}")]);
    project.exec(&fetch).fails_in_guest();

    project.bothy("network allow").arg(&rule).ok();
    project.change(FILE, &[]);
    assert_eq!(project.guest(&format!("{fetch}; {fetch} --noproxy '*'")), "from the hostfrom the host");
    project.bothy("network deny").arg(&rule).ok();
    project.exec(&format!("{fetch} || {fetch} --noproxy '*'")).fails_in_guest();
}

fn a_denied_host_loses_its_open_tunnel((project, _): World) {
    project.bothy("network allow other.test:7").ok();
    let mut tunnel = project.bash("exec 3<>/dev/tcp/other.test/7; echo open >&3; cat <&3 || true").start();
    eventually("the tunnel to open", || tunnel.stdout().contains("open"));
    assert!(!tunnel.has_ended());
    project.bothy("network deny other.test:7").ok();
    tunnel.wait().exited(0);
    project.bothy("network deny other.test:7").exits(4);
}

fn learn_prints_what_a_run_needs((project, _): World) {
    let script = "curl -fsS --noproxy '*' https://new.test; cd /tmp; rm hostname_*; apt-get download hostname";
    project.bothy("network learn -- true").exits(3);
    let learned = project.bothy("network learn --yes -- sh -ec").arg(script).ok();
    assert_eq!(learned.text(), "network:\n  allow: [\"apt\", \"new.test\"]");
    project.exec("curl -fsS https://new.test").fails_in_guest();
}

fn a_dead_helper_leaves_no_network_until_it_is_replaced((project, _): World) {
    // It says so on the console, which is read without a helper.
    let script = "while curl -fsS -o /dev/null http://shop.test; do touch ~/online; done; echo '<0>cut off' | sudo tee /dev/kmsg";
    project.bothy("exec --bg -- sh -c").arg(script).ok();
    project.await_guest("ls ~/online", "/home/dev/online");
    let console = || project.bothy("logs --boot").ok().text();
    assert!(!console().contains("cut off"));
    send(project.machinery().helper(), Signal::KILL);
    eventually("the network to go", || console().contains("cut off"));
    assert_eq!(project.guest("curl -fsS --noproxy '*' https://shop.test"), "shop.test");
    project.exec("curl -fsS https://blocked.test").fails_in_guest();
}

fn the_file_tightens_but_never_widens((project, _): World) {
    project.change("network: {allow: [apt, api.shop.test, more.test]}", &["network.allow:live"]);
    assert_eq!(project.guest("curl -fsS https://api.shop.test"), "api.shop.test");
    project.exec("curl -fsS https://shop.test || curl -fsS https://more.test").fails_in_guest();
    assert_eq!(project.withheld(), ["bothy network allow --vm t-listed more.test"]);

    project.describe("name: t-renamed");
    project.bothy("up --yes --rebuild").ok().says("bothy network public t-renamed");
    project.exec("curl -fsS https://more.test").fails_in_guest();
    assert_eq!(project.guest("curl -fsS https://api.shop.test"), "api.shop.test");
    let listing = project.bothy("network ls --json").ok().json();
    assert!(!items(&listing["rules"][0]["hosts"]).is_empty(), "{listing}");
}

fn a_new_worktree_is_no_way_around((project, _): World) {
    project.host("git worktree add -q ../t-worktree");
    let worktree = project.scenario.plain_folder("t-worktree", "");
    let plan = worktree.bothy("up --preview --json").ok().json();
    let network =
        items(&plan["changes"]).iter().find(|change| change["key"] == "network.allow").expect("it is limited");
    assert_eq!(network["to"], serde_json::json!(["apt", "api.shop.test"]));
    assert_eq!(worktree.withheld(), ["bothy network public t-worktree"]);
}
