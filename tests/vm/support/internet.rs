//! A stand-in for the internet, behind an upstream proxy on loopback. Only names under `.test` exist in it.
//!
//! Ports 80 and 443 answer with the site's name, or with the repositories under `/git/`. Port 22 is an ssh server, and
//! every other port echoes. The package mirrors are reached through it too, so that bothy asks no name server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use bothy::host::certificates::crypto_provider;
use bothy::host::process::run;
use bothy::network::destination::Destination;
use bothy::network::proxy::Authority;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{SHORT_DEADLINE, Scenario, items, read, string, write};

/// What the repositories whose names begin with `private` ask for.
pub const TOKEN: &str = "forge-token-7c1e5b90d2";

#[derive(Clone)]
pub struct Internet {
    /// Holds the repositories, and the ssh server's keys.
    pub dir: PathBuf,
    authority: Authority,
    requests: Arc<Mutex<Vec<String>>>,
    /// Those of the images that are cached.
    mirrors: Vec<String>,
}

impl Internet {
    /// From now on it is the host's upstream proxy.
    pub fn start(scenario: &mut Scenario) -> Self {
        let (dir, authority) = (scenario.dir.join("internet"), Authority::generate("of the test").unwrap());
        let mut internet = Self { dir, authority, requests: Arc::default(), mirrors: Vec::new() };
        internet.make_repositories_and_keys(scenario);

        let bundle = std::env::var_os("SSL_CERT_FILE").map(read).unwrap_or_default();
        write(internet.dir.join("bundle.pem"), format!("{bundle}\n{}", internet.authority.certificate));
        let images = scenario.bothy("images ls --json").ok().json();
        let presets = items(&images["images"]).iter().flat_map(|image| image["hosts"].as_object().unwrap().values());
        internet.mirrors = presets.flat_map(items).map(|host| string(host).split(':').take(1).collect()).collect();

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let for_all = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, (&address).into()));
        scenario.variables.extend(for_all);
        scenario.variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, "".into())));
        scenario.variables.push(("RES_OPTIONS", "attempts:0".into()));
        scenario.variables.push(("SSL_CERT_FILE", internet.dir.join("bundle.pem").into()));
        let serving = internet.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let internet = serving.clone();
                thread::spawn(move || internet.proxy(client));
            }
        });
        internet
    }

    /// The head of the latest web request for this path.
    #[track_caller]
    pub fn request_for(&self, path: &str) -> String {
        let requests = self.requests.lock().unwrap().clone();
        requests.into_iter().rfind(|head| head.contains(&format!("{path} HTTP/"))).expect("there was such a request")
    }

    pub fn was_asked_for(&self, site: &str) -> bool {
        self.requests.lock().unwrap().iter().any(|head| head.contains(site))
    }

    /// Writes `NAME.crt` and `NAME.key` in its folder.
    pub fn certify(&self, name: &str) {
        let (certificate, key) = self.authority.certify(name).unwrap();
        for (ending, label, bytes) in [("crt", "CERTIFICATE", &*certificate), ("key", "PRIVATE KEY", key.secret_der())]
        {
            let text = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(bytes));
            write(self.dir.join(format!("{name}.{ending}")), text);
        }
    }

    /// The public repository, over ssh.
    pub fn ssh_url(&self) -> String {
        format!("ssh://{}@forge.test{}/git/public.git", std::env::var("USER").unwrap(), self.dir.display())
    }

    fn make_repositories_and_keys(&self, scenario: &Scenario) {
        let settings = format!(
            "HostKey {0}/host_key\nAuthorizedKeysFile {0}/user_key.pub\nStrictModes no\nUsePAM no\n",
            self.dir.display()
        );
        write(self.dir.join("sshd_config"), settings);
        let script = r#"
            git init -q seed && echo fetched >seed/README && git -C seed add . && git -C seed commit -qm first
            for name in public private; do git clone -q --bare --config http.receivepack=true seed git/$name.git; done
            for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            mkdir .ssh && echo "forge.test $(cat host_key.pub)" >.ssh/known_hosts
        "#;
        scenario.command("sh").arg("-ec").arg(script).dir(&self.dir).ok();
    }

    fn proxy(&self, client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(SHORT_DEADLINE))?;
        // One byte at a time, so that nothing of a tunnel's is read ahead.
        let head = self.read_head(&mut BufReader::with_capacity(1, &client))?;
        let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()?.split_once(':'));
        let url = head.split(' ').nth(1).unwrap_or_default();
        let asked = Destination::of_url(url).filter(|_| target.is_none()).or_else(|| Destination::parse(url, 443));
        if let Some(mirror) = asked.filter(|asked| self.mirrors.contains(&asked.bare_host())) {
            let server = TcpStream::connect((mirror.bare_host(), mirror.port))?;
            match target {
                Some(_) => (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
                None => write!(&server, "{}\r\n\r\n", head.replace('\n', "\r\n"))?,
            }
            let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            return io::copy(&mut &client, &mut &server).and(server.shutdown(Shutdown::Write));
        }
        let Some((site, port)) = target else { return self.answer(&head, &mut BufReader::new(client)) };
        if !site.ends_with(".test") {
            return (&client).write_all(b"HTTP/1.1 502 No such site\r\n\r\n");
        }
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        match port {
            "22" => {
                let (input, output) = (OwnedFd::from(client.try_clone()?), OwnedFd::from(client));
                let mut sshd = Command::new("/usr/sbin/sshd");
                sshd.arg("-if").arg(self.dir.join("sshd_config")).stdin(input).stdout(output).status().map(drop)
            }
            "80" => self.serve(&mut BufReader::new(client)),
            "443" => {
                let (certificate, key) = self.authority.certify(site).unwrap();
                let config =
                    ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
                let config = config.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
                let mut tls =
                    BufReader::new(StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), client));
                self.serve(&mut tls)?;
                tls.get_mut().conn.send_close_notify();
                tls.get_mut().flush()
            }
            _ => io::copy(&mut &client, &mut &client).map(drop),
        }
    }

    fn read_head(&self, client: &mut impl BufRead) -> io::Result<String> {
        let lines = client.lines().take_while(|line| line.as_ref().is_ok_and(|line| !line.is_empty()));
        let head = lines.collect::<io::Result<Vec<_>>>()?.join("\n");
        self.requests.lock().unwrap().push(head.clone());
        Ok(head)
    }

    fn serve(&self, client: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        self.answer(&self.read_head(client)?, client)
    }

    fn answer(&self, head: &str, client: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        let header = |name: &str| {
            let mut fields = head.lines().filter_map(|line| line.split_once(": "));
            fields.find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
        };
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        client.read_exact(&mut body)?;
        let mut words = head.split(' ');
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));

        let (status, rest) = if path.starts_with("/git/private") && header("authorization") != login {
            ("401 Unauthorized", b"WWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n".to_vec())
        } else if path.starts_with("/git/") {
            let mut git = Command::new("git");
            git.arg("http-backend").env("GIT_PROJECT_ROOT", &self.dir).env("GIT_HTTP_EXPORT_ALL", "1");
            git.envs([("REQUEST_METHOD", method), ("PATH_INFO", path), ("QUERY_STRING", query)]);
            (
                "200 OK",
                run(git.env("CONTENT_TYPE", header("content-type"))).input(body).capture().unwrap().success().unwrap(),
            )
        } else {
            ("200 OK", format!("Content-Length: {}\r\n\r\n{}", header("host").len(), header("host")).into_bytes())
        };
        client.get_mut().write_all(&[format!("HTTP/1.1 {status}\r\nConnection: close\r\n").into_bytes(), rest].concat())
    }
}
