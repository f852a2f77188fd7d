//! The part of GitHub's REST API that serves runners, after its published description, on loopback.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::SHORT_DEADLINE;

pub const REPOSITORY: &str = "acme/shop";
pub const USERS_TOKEN: &str = "token-of-the-user-4be1";

/// A status, further header lines and a body.
pub type Answer = (u16, String, Value);

#[derive(Default)]
pub struct State {
    pub download_url: String,
    pub checksum: String,
    /// Given before any other, to requests for a registration.
    pub mishaps: VecDeque<Answer>,
    /// By id, the requests of those that are registered.
    pub runners: BTreeMap<usize, Value>,
    pub registrations: usize,
}

pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl GitHub {
    pub fn start(state: State) -> Self {
        let (listener, state) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), Arc::new(Mutex::new(state)));
        let (url, shared) = (format!("http://{}/api/v3", listener.local_addr().unwrap()), state.clone());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(&client, &shared))));
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

pub fn refusal(status: u16, headers: &str, message: &str) -> Answer {
    (status, headers.to_owned(), json!({"message": message, "status": status.to_string()}))
}

fn serve(mut client: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    client.set_read_timeout(Some(SHORT_DEADLINE))?;
    let mut request = BufReader::new(client);
    let head = Vec::from_iter(request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    request.read_exact(&mut body)?;
    let words = Vec::from_iter(head[0].split(' '));
    let path = words[1].strip_prefix(&format!("/api/v3/repos/{REPOSITORY}/actions/runners/"));
    let (status, headers, body) = match path {
        _ if header("user-agent").is_none() => refusal(403, "", "Request forbidden by administrative rules"),
        _ if header("authorization") != Some(&format!("Bearer {USERS_TOKEN}")) => refusal(401, "", "Bad credentials"),
        Some(path) => {
            answer(&mut state.lock().unwrap(), words[0], path, serde_json::from_slice(&body).unwrap_or_default())
        }
        None => refusal(404, "", "Not Found"),
    };
    let body = if status == 204 { String::new() } else { body.to_string() };
    write!(client, "HTTP/1.1 {status} \r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n{body}", body.len())
}

fn answer(state: &mut State, method: &str, path: &str, wish: Value) -> Answer {
    match (method, path) {
        ("GET", "downloads") => {
            let application = |(os, architecture): (&str, &str)| {
                let url = if os == "linux" { &state.download_url } else { "" };
                json!({"os": os, "architecture": architecture, "download_url": url, "filename": "runner.tar.gz", "sha256_checksum": state.checksum})
            };
            (200, String::new(), json!([("osx", "x64"), ("linux", "x64"), ("linux", "arm64")].map(application)))
        }
        ("POST", "generate-jitconfig") => {
            let has_labels = wish["labels"].as_array().is_some_and(|labels| (1..=100).contains(&labels.len()));
            if let Some(mishap) = state.mishaps.pop_front() {
                return mishap;
            } else if !(wish["name"].is_string() && wish["runner_group_id"].is_u64() && has_labels) {
                return refusal(422, "", "Invalid request");
            } else if state.runners.values().any(|runner| runner["name"] == wish["name"]) {
                return refusal(409, "", "Already exists");
            }
            state.registrations += 1;
            let id = state.registrations;
            let runner = json!({"id": id, "name": wish["name"], "os": "unknown", "status": "offline", "busy": false, "labels": []});
            state.runners.insert(id, wish);
            (201, String::new(), json!({"runner": runner, "encoded_jit_config": format!("one-job-{id}")}))
        }
        ("DELETE", id) if state.runners.remove(&id.parse().unwrap_or(0)).is_some() => (204, String::new(), Value::Null),
        _ => refusal(404, "", "Not Found"),
    }
}
