//! The real helper process, linked to a guest that agrees to everything.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use bothy::guest::program;
use bothy::host::certificates::crypto_provider;
use bothy::host::wait;
use bothy::network::destination::Destination;
use bothy::network::policy::Policy;
use bothy::network::proxy::{Authority, Binding};
use bothy::protocol::mux::{Mux, Side, Stream};
use bothy::protocol::request::{Reply, Request};
use bothy::protocol::{VERSION, greeting};
use bothy::store;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(60);

struct Run {
    dir: PathBuf,
    process: Child,
    /// The guest's ssh port, and its end of the link.
    guest: Option<(TcpListener, UnixStream)>,
    upstream: TcpListener,
    _home: tempfile::TempDir,
}

impl Run {
    fn start(mut orders: Value) -> Self {
        let home = tempfile::tempdir_in("/tmp").unwrap();
        let dir = home.path().to_owned();
        std::fs::write(dir.join("environment.json"), "{}").unwrap();
        let [port, upstream] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        upstream.set_nonblocking(true).unwrap();
        let manager = json!({"account": "bothy", "port": port.local_addr().unwrap().port(), "keys": []});
        orders["route"] = json!({"manager": manager, "port": dir.join("port.sock")});
        orders["policy"] = json!(Policy::open());
        std::fs::write(dir.join("helper.json"), orders.to_string()).unwrap();
        let virtio_port = UnixListener::bind(dir.join("port.sock")).unwrap();
        virtio_port.set_nonblocking(true).unwrap();

        let mut command = Command::new(env!("CARGO_BIN_EXE_bothy"));
        command.arg("_helper").arg(&dir).env_clear();
        let process = command.env("ALL_PROXY", format!("http://{}", upstream.local_addr().unwrap())).spawn().unwrap();
        let (link, _) = wait::until("the helper's link", DEADLINE, || Ok(virtio_port.accept().ok())).unwrap();
        let guest = Some((port, link.try_clone().unwrap()));
        std::thread::spawn(move || agree(link));
        let run = Self { dir, process, guest, upstream, _home: home };
        wait::until_true("the helper", DEADLINE, || Ok(UnixStream::connect(run.dir.join("helper.sock")).is_ok()))
            .unwrap();
        run
    }

    fn ask(&self, request: Value) -> Value {
        let answer =
            first_line(self.connect("helper.sock"), &format!("{}\n", json!({"version": VERSION, "request": request})));
        serde_json::from_str::<Result<Value, String>>(&answer).unwrap().unwrap()
    }

    fn connect(&self, socket: &str) -> UnixStream {
        let guest = UnixStream::connect(self.dir.join(socket)).unwrap();
        guest.set_read_timeout(Some(DEADLINE)).unwrap();
        guest
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn agree(mut link: UnixStream) -> std::io::Result<()> {
    link.set_nonblocking(false)?;
    let token = greeting::await_hello(&mut BufReader::new(&link))?;
    link.write_all(greeting::answer(&token, &program::build().unwrap()).as_bytes())?;
    link.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let accept = |_: &Mux, mut stream: Stream| {
            tokio::spawn(async move {
                stream.receiver.message::<Request>(4096).await?;
                stream.sender.send_message(&Reply::Ok(())).await
            });
        };
        Mux::new(Side::Guest, tokio::net::UnixStream::from_std(link)?.into_split(), accept).1.await
    })
}

fn first_line(mut guest: impl std::io::Read + Write, request: &str) -> String {
    guest.write_all(request.as_bytes()).unwrap();
    BufReader::new(guest).lines().next().unwrap().unwrap()
}

#[test]
fn a_placeholder_is_refused_before_any_delivery_and_after_one_without_its_value() {
    let authority = Authority::generate("vm").unwrap();
    let empty = Binding {
        name: "TOKEN".into(),
        placeholder: "placeholder".into(),
        value: String::new(),
        hosts: [Destination::parse("api.test", 443).unwrap()].into(),
        read_only: false,
        remedy: "sync".into(),
    };
    let run = Run::start(json!({"bindings": [authority, [empty]]}));
    let assert_refused = || {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.certificate.as_bytes()).unwrap()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(crypto_provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls = rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), "api.test".try_into().unwrap());
        let guest = rustls::StreamOwned::new(tls.unwrap(), run.connect("proxy.sock"));
        let status = first_line(guest, "GET / HTTP/1.1\r\nX-Key: placeholder\r\n\r\n");
        assert!(status.contains("403") && status.contains("secret TOKEN is missing"), "{status}");
        assert!(run.ask(json!("held_secrets")) == json!([]) && run.upstream.accept().is_err());
    };
    assert_refused();
    run.ask(json!({"set_bindings": [authority, [empty]]}));
    assert_refused();
    for binding in [Binding { value: "real".into(), ..empty.clone() }, empty] {
        run.ask(json!({"set_bindings": [authority, [binding]]}));
        assert_eq!(run.ask(json!("held_secrets")), json!(["TOKEN"]));
    }
}

#[test]
fn nothing_gets_out_while_the_upstream_proxy_is_unknown() {
    let run = Run::start(json!({"upstream_is_unknown": true}));
    for request in ["CONNECT api.test:443 HTTP/1.1\r\n\r\n", "GET http://api.test/ HTTP/1.1\r\n\r\n"] {
        let status = first_line(run.connect("proxy.sock"), request);
        assert!(status.contains("403") && status.contains("bothy restart"), "{status}");
    }
    assert!(run.upstream.accept().is_err());
}

#[test]
fn logs_are_capped_and_what_was_kept_goes_when_the_guest_does() {
    let elsewhere = tempfile::tempdir().unwrap();
    let console = elsewhere.path().join("serial.log");
    let mut run = Run::start(json!({"console": console}));
    for log in [console, run.dir.join("qemu.log")] {
        std::fs::write(&log, vec![b'x'; 40 << 20]).unwrap();
        wait::until_true("the cap", DEADLINE, || Ok(store::disk_use(&log) < 17 << 20)).unwrap();
    }
    let kept = run.dir.join("environment.json");
    assert!(kept.exists());
    run.guest.take().unwrap().1.shutdown(std::net::Shutdown::Both).unwrap();
    wait::until("the helper's end", DEADLINE, || Ok(run.process.try_wait()?)).unwrap();
    assert!(!kept.exists());
}
