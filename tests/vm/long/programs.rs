//! Package managers, Node and containers under an allowlist, with no set-up by the user.

use crate::support::{Internet, Project, Scenario, check_all};

const PACKS: &str = "packs: [docker, node, python, rust]";

#[test]
#[ignore = "needs VM tools"]
fn package_managers_node_and_docker_work_under_an_allowlist() {
    let mut scenario = Scenario::begin();
    scenario.build_image(PACKS);
    Internet::start(&mut scenario);
    let network = "allow: [apt, cargo, npm, pypi, shop.test, 'echo.test:7']";
    let project = scenario.checkout("t-programs", &format!("{PACKS}\nnetwork: {{{network}}}"));
    project.up();
    check_all!(&project, [package_managers_fetch, node_fetches, containers_have_the_same_allowlist]);
}

fn package_managers_fetch(project: &Project) {
    project.guest("sudo apt-get install -y sl; test -x /usr/games/sl");
    project.guest("cd /tmp; python3 -m pip download --no-deps six; test -f six-*.whl");
    project.guest("cd /tmp; npm pack is-number; test -f is-number-*.tgz");
    project.guest(
        "cd /tmp; cargo new -q demo; cd demo; cargo add -q itoa; cargo fetch; ls ~/.cargo/registry/cache/*/itoa*",
    );
    project
        .exec("python3 -m pip download --retries 0 -v https://blocked.test/a-1-py3-none-any.whl")
        .fails_in_guest()
        .says("bothy network allow");
}

fn node_fetches(project: &Project) {
    let fetch = |site: &str| {
        project.exec(&format!("node -e 'fetch(\"https://{site}\").then(r => r.text()).then(console.log)'"))
    };
    assert_eq!(fetch("shop.test").ok().text(), "shop.test");
    fetch("blocked.test").fails_in_guest().says("blocked blocked.test");
}

/// Leaves an image named `tools`.
pub fn containers_have_the_same_allowlist(project: &Project) {
    project.guest(
        "programs='/usr/bin/bash /usr/bin/curl /usr/bin/head'
        { echo $programs /etc/ssl/certs/ca-certificates.crt | tr ' ' '\n'; ldd $programs | grep -o '/[^ :]*'; } |
            sort -u | tar -chf /tmp/image.tar -T -
        docker import /tmp/image.tar tools",
    );
    let inside = |script: &str| project.bothy("exec -- docker run --rm tools bash -ec").arg(script);
    let curl = "curl -fsS --cacert /etc/ssl/certs/ca-certificates.crt";
    assert_eq!(inside(&format!("{curl} https://shop.test http://a.shop.test")).ok().text(), "shop.testa.shop.test");
    assert_eq!(inside("exec 3<>/dev/tcp/echo.test/7; echo hello >&3; head -n 1 <&3").ok().text(), "hello");
    inside(&format!("{curl} http://blocked.test")).fails_in_guest().says("blocked blocked.test");
}
