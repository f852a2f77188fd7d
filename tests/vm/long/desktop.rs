//! The desktop, through the official MCP client and in a real browser. Most checks are in `tests/mcp/desktop.py`.

use crate::support::{DEADLINE, Scenario, Signal, eventually_within, write};

const FILE: &str = "packs: [desktop, ledger]\nmemory: 2GiB\nnetwork: {allow: []}\nports: [8000]
services: {web: {run: exec perl app.pl, ready: 8000}}";
/// A form whose rows go into SQLite. The page turns green once it has one.
const APP: &str = r#"use IO::Socket::INET;
system "sqlite3", "app.db", "create table if not exists guests (name, room)";
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9, Reuse => 1);
$SIG{CHLD} = "IGNORE";
while ($client = $server->accept) {
  if (fork) { close $client; next }
  $request = <$client>; 1 while <$client> =~ /\S/;
  system "sqlite3", "app.db", "insert into guests values ('$1', '$2')" if $request =~ /name=(\w+)&room=(\w+)/;
  $rows = `sqlite3 app.db 'select name from guests'`;
  $colour = $rows ? "lime" : "white";
  print $client "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<title>Guests</title><link rel=icon href=data:,>
    <body style='background: $colour; height: 5000px' onscroll='document.title = `Scrolled`'><form>
    <label>Name <input name=name value=nobody></label> <select name=room aria-label=Room><option>barn<option>loft</select>
    <button onclick='return confirm(`Sure?`)'>Book</button></form><p>$rows</p><script>console.error('a fault of the page')</script>";
  exit;
}"#;

#[test]
#[ignore = "needs VM tools"]
fn an_agent_fills_a_form_and_the_user_sees_the_same_screen() {
    let python = std::env::var_os("BOTHY_TEST_PYTHON").expect("BOTHY_TEST_PYTHON names a Python that has `mcp`");
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-desk", FILE);
    project.write("app.pl", APP);
    project.write(".gitignore", "/.project.yaml\napp.db\n");
    project.up();
    project.exec("pgrep -f 'Xtigervn[c]|chrom[ei]'").fails_in_guest();

    let mut viewer = project.bothy("desktop --no-open").start();
    eventually_within(DEADLINE, "the address", || viewer.stdout().ends_with('\n') || viewer.has_ended());
    let url = viewer.stdout().trim().to_owned();
    write(scenario.dir.join("drive.py"), include_str!("../../mcp/drive.py"));
    write(scenario.dir.join("desktop.py"), include_str!("../../mcp/desktop.py"));
    let drive = scenario.command(python).arg(scenario.dir.join("desktop.py")).arg(Scenario::binary()).arg(&url);
    drive.arg(project.host_port(8000).to_string()).dir(&project.dir).ok();
    viewer.signal(Signal::TERM);
    let (password, said) = (url.rsplit('=').next().unwrap(), viewer.wait().stderr);
    assert!(!said.contains(password));
    let logs = scenario.command("grep").words("-rlsF --devices=skip").arg(password).arg(scenario.state().join("run"));
    assert_eq!(logs.arg(scenario.state().join("vms")).run().text(), "");

    project.bothy("screenshot screen.png").ok();
    project.bothy("screenshot --url localhost:8000 page.png").ok();
    let [screen, page] = ["screen.png", "page.png"].map(|file| std::fs::read(project.dir.join(file)).unwrap());
    assert!(screen.starts_with(b"\x89PNG") && page.starts_with(b"\x89PNG") && screen != page);
    // Nothing of it listens beyond the guest's loopback, and it comes back after a stop.
    assert_eq!(project.guest("ss -Hltn | grep -v '127\\.0\\.0\\.\\|::1\\]\\|:22 \\|198\\.1[89]\\.' || true"), "");
    project.bothy("down").ok();
    project.up();
    project.bothy("screenshot --url localhost:8000 page.png").ok();
}
