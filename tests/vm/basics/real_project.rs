//! The main job, on projects as people have them.

use serde_json::json;

use crate::support::{Project, RUN_PYTHON_TESTS, Scenario, changes};

#[test]
#[ignore = "needs VM tools"]
fn a_python_package_passes_its_tests_and_keeps_its_files() {
    let scenario = Scenario::begin();
    let project = scenario.python_package();
    project.bothy("up --yes").ok().says("Successfully installed").says("bothy ssh");
    project.assert_settled();
    project.exec(RUN_PYTHON_TESTS).ok().says(" passed");

    let work = project.plant_work();
    // Not flushed: stopping has to do that.
    project.guest("echo '# mine' >>six.py");
    project.bothy("down").ok();
    assert_eq!(scenario.vm("t-six")["state"], "stopped");
    project.bothy("exec -- true").exits(5);
    project.bothy("down").ok();

    let started = project.bothy("up --json").ok();
    assert_eq!(changes(&started.json()["changes"]), ["vm:start"]);
    assert!(!started.stderr.contains("Successfully installed"), "setup ran again");
    project.assert_whole(&work);
    assert_eq!(
        project.guest("tail -n 1 six.py; ls ~/deps/pytest/__init__.py"),
        "# mine\n/home/dev/deps/pytest/__init__.py"
    );
    assert!(project.clock_is_right());
}

#[test]
#[ignore = "needs VM tools"]
fn a_second_copy_of_the_example_builds_nothing_and_is_no_twin() {
    let scenario = Scenario::begin();
    let projects = ["one", "two"].map(|parent| {
        let project = scenario.project_at(&format!("{parent}/t-twin"));
        project.write(".project.yaml", include_str!("../../../examples/hello/.project.yaml"));
        project.write("index.html", &format!("{}{parent}", include_str!("../../../examples/hello/index.html")));
        project
    });
    let [first, second] = &projects;
    first.up();
    let first_identity = identity(first);
    assert_eq!(second.up().json()["built"], json!([]));
    for (ours, theirs) in first_identity.iter().zip(identity(second)) {
        assert_ne!(*ours, theirs);
    }
    assert!(second.clock_is_right());

    assert_eq!(first.vm_name(), "t-twin");
    assert!(second.vm_name().starts_with("t-twin-"));
    assert_ne!(first.host_port(8000), second.host_port(8000));
    projects.iter().for_each(|project| project.await_page(8000, "index.html"));
}

/// What must differ between any two VMs.
fn identity(project: &Project) -> Vec<String> {
    let script = "od -An -N16 -tx1 /dev/urandom
        cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub
        cat /etc/machine-id
        uname -n";
    let lines: Vec<String> = project.guest(script).lines().map(str::to_owned).collect();
    assert_eq!(lines.len(), 4);
    lines
}
