//! An edit on the host reaches a real browser through a real Vite server, with no command in between.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::support::{DEADLINE, Scenario, eventually, get};

/// Debian's npm comes in hundreds of packages, which take long to install, so the checkout brings npm's own.
const FILE: &str = "apt: [nodejs]
ports: [5173]
setup: tar -xf npm-*.tgz -C ~ && node ~/package/bin/npm-cli.js install
start: node_modules/.bin/vite --host 127.0.0.1";
/// The page tells the test what it shows, and which load of the page that is.
const MAIN: &str = r#"import { text } from './text.js'
const load = Math.random()
function show(text) {
  document.body.textContent = text
  fetch(`http://127.0.0.1:PORT/${load}/${document.body.innerText}`, { mode: 'no-cors' })
}
show(text)
import.meta.hot.accept('./text.js', (module) => show(module.text))
"#;
const BROWSER: &str = "--headless --no-sandbox --disable-gpu --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --remote-debugging-port=0";

#[test]
#[ignore = "needs VM tools"]
fn an_edit_hot_reloads_a_vite_app() {
    let scenario = Scenario::begin();
    let (listener, (tell, shown)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let project = scenario.checkout("t-vite", FILE);
    project.write("package.json", r#"{"type": "module", "devDependencies": {"vite": "7"}}"#);
    project.write("index.html", r#"<body><script type="module" src="/src/main.js"></script></body>"#);
    project.write("src/main.js", &MAIN.replace("PORT", &listener.local_addr().unwrap().port().to_string()));
    project.write("src/text.js", "export const text = 'first'");
    project.host("echo node_modules >>.gitignore; npm pack --silent npm@10");
    project.up().says("package-lock.json").says("sync --back");
    let port = project.host_port(5173);
    eventually("Vite to answer", || get(port, "src/main.js").is_some());
    std::thread::spawn(move || {
        for mut page in listener.incoming().flatten() {
            let request = BufReader::new(&page).lines().next().and_then(Result::ok).unwrap_or_default();
            let _ = page.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
            request.split(' ').nth(1).map(|path| tell.send(path.to_owned()));
        }
    });

    let browser =
        scenario.command("chromium").words(BROWSER).arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    let profile = format!("--user-data-dir={}", scenario.dir.join("browser").display());
    let _browser = browser.arg(profile).arg(format!("http://127.0.0.1:{port}")).start();
    let first = shown.recv_timeout(DEADLINE).unwrap();
    let load = first.strip_suffix("first").unwrap();
    for (text, save) in [("written", "cat >src/text.js"), ("renamed", "cat >src/.new; mv src/.new src/text.js")] {
        project.host(&format!("echo \"export const text = '{text}'\" | {{ {save}; }}"));
        let expected = format!("{load}{text}");
        while shown.recv_timeout(DEADLINE).unwrap() != expected {}
    }
}
