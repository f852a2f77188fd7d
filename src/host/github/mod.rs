//! GitHub's REST API, as far as self-hosted runners need it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::http::{Method, Request, Response, StatusCode};
use url::Url;

use super::{Arch, cancel, http, process, programs, wait};
use crate::error::{Context, Error, Kind, Result};
use crate::progress::Progress;

pub const API_URL: &str = "https://api.github.com";
const API_VERSION: &str = "2022-11-28";
/// The only group that a repository's own runners can be in.
const DEFAULT_GROUP: u32 = 1;
const TRIES: u32 = 6;
/// What GitHub asks for after a secondary rate limit that names no time.
const LIMIT_PAUSE: Duration = Duration::from_secs(60);
/// Its limits are by the hour.
const LONGEST_PAUSE: Duration = Duration::from_secs(3700);

/// It has no `Debug`, for the token's sake.
pub struct Repository {
    name: String,
    /// Of its runners.
    url: String,
    token: String,
}

#[derive(Deserialize)]
pub struct Application {
    os: String,
    architecture: String,
    pub download_url: String,
    pub sha256_checksum: Option<String>,
    pub temp_download_token: Option<String>,
}

/// Good for one job.
#[derive(Deserialize)]
pub struct Registration {
    pub runner: Runner,
    pub encoded_jit_config: String,
}

#[derive(Deserialize)]
pub struct Runner {
    id: u64,
}

/// GitHub's name for it.
pub fn architecture(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "x64",
        Arch::Aarch64 => "arm64",
    }
}

pub fn parse_repository(text: &str) -> Result<String> {
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let is_valid = text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name));
    if is_valid { Ok(text.to_owned()) } else { Err(Error::usage("it is not a repository; write it as OWNER/NAME")) }
}

/// Where `gh` looks for it. Its variables for github.com are never sent to another server.
pub fn users_token(api: &Url) -> Result<String> {
    let host = api.host_str().unwrap_or_default().trim_start_matches("api.");
    let names = match host == "github.com" || host.ends_with(".ghe.com") {
        true => ["GH_TOKEN", "GITHUB_TOKEN"],
        false => ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
    };
    let of_gh = || {
        let mut gh = std::process::Command::new(programs::find_executable("gh")?);
        process::run(gh.args(["auth", "token", "--hostname", host])).text().ok()
    };
    let token =
        names.iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.trim().is_empty())).or_else(of_gh);
    token.map(|token| token.trim().to_owned()).ok_or_else(|| {
        Error::usage(format!("there is no token for {host}")).hint(format!("set {}, or run `gh auth login`", names[0]))
    })
}

/// What a runner has to reach. An Enterprise Server may have a private address.
pub fn network_rules(api: &Url) -> Vec<String> {
    let server = api.domain().filter(|name| *name != "localhost" && api.as_str().trim_end_matches('/') != API_URL);
    let server = server.zip(api.port_or_known_default()).map(|(name, port)| format!("{name}:{port}"));
    std::iter::once("github".to_owned()).chain(server).collect()
}

impl Repository {
    pub fn new(api: &Url, name: String, token: String) -> Self {
        Self { url: format!("{}/repos/{name}/actions/runners", api.as_str().trim_end_matches('/')), name, token }
    }

    /// The runner's program for the guests.
    pub fn application(&self, arch: Arch, progress: &dyn Progress) -> Result<Application> {
        let all: Vec<Application> = read(&self.call(Method::GET, "downloads", None, progress)?)?;
        let fitting = all.into_iter().find(|it| it.os == "linux" && it.architecture == architecture(arch));
        fitting.ok_or_else(|| Error::failed(format!("GitHub has no runner for linux on {}", architecture(arch))))
    }

    pub fn register(&self, name: &str, labels: &[String], progress: &dyn Progress) -> Result<Registration> {
        let wish = json!({"name": name, "runner_group_id": DEFAULT_GROUP, "labels": labels});
        read(&self.call(Method::POST, "generate-jitconfig", Some(wish), progress)?)
    }

    /// Tried once, as it also follows Ctrl-C. GitHub itself removes one that has done its job, or stays away.
    pub fn deregister(&self, Runner { id }: &Runner) -> Result<()> {
        let answer = self.ask(Method::DELETE, &id.to_string(), None)?;
        if answer.status().is_success() || answer.status() == StatusCode::NOT_FOUND {
            return Ok(());
        }
        Err(self.refusal(&answer))
    }

    /// Waits a rate limit out, and tries again after a fault of the server or the network.
    fn call(&self, method: Method, path: &str, body: Option<Value>, progress: &dyn Progress) -> Result<Vec<u8>> {
        let mut tries = 0;
        loop {
            let backoff = Duration::from_secs(1 << tries);
            let (error, pause) = match self.ask(method.clone(), path, body.as_ref()) {
                Ok(answer) if answer.status().is_success() => return Ok(answer.into_body()),
                Ok(answer) => (
                    self.refusal(&answer),
                    pause_after(&answer, tries).or(answer.status().is_server_error().then_some(backoff)),
                ),
                Err(error) => (error.clone(), (error.kind == Kind::Failed).then_some(backoff)),
            };
            cancel::check()?;
            tries += 1;
            let pause = pause.filter(|_| tries < TRIES).ok_or_else(|| error.clone())?.min(LONGEST_PAUSE);
            progress.note(&format!("{error}; trying again in {} s", pause.as_secs()));
            wait::pause(pause)?;
        }
    }

    fn ask(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response<Vec<u8>>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.url))
            .header("accept", "application/vnd.github+json")
            .header("content-type", "application/json")
            .header("x-github-api-version", API_VERSION)
            .header("authorization", format!("Bearer {}", self.token))
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let request = request.map_err(|_| Error::usage("the token has characters that no token has"))?;
        http::exchange(request).context("cannot reach GitHub")
    }

    fn refusal(&self, answer: &Response<Vec<u8>>) -> Error {
        let (status, name) = (answer.status(), &self.name);
        let error = Error::failed(format!("GitHub answered {status}: {}", message_of(answer)));
        match status {
            _ if pause_after(answer, 0).is_some() => error,
            StatusCode::UNAUTHORIZED => Error { kind: Kind::Usage, ..error }.hint("the token is wrong, or has expired"),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Error { kind: Kind::NotFound, ..error }
                .hint(format!("the token must be allowed to administer {name}, and that must exist")),
            _ if status.is_redirection() => {
                Error { kind: Kind::NotFound, ..error }.hint(format!("{name} has moved; give its new name"))
            }
            StatusCode::UNPROCESSABLE_ENTITY => Error { kind: Kind::Usage, ..error },
            _ => error,
        }
    }
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // Not serde's message, which may quote a credential.
    serde_json::from_slice(body).map_err(|_| Error::failed("GitHub's answer is not what its API describes"))
}

fn message_of(answer: &Response<Vec<u8>>) -> String {
    let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    body["message"].as_str().unwrap_or("no reason given").lines().next().unwrap_or_default().chars().take(300).collect()
}

/// `None` unless it is a rate limit's answer.
fn pause_after(answer: &Response<Vec<u8>>, earlier_tries: u32) -> Option<Duration> {
    let (status, number) = (answer.status(), |name| answer.headers().get(name)?.to_str().ok()?.parse::<u64>().ok());
    if status != StatusCode::FORBIDDEN && status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    let until_reset = reset.map(|reset| reset.saturating_sub(jiff::Timestamp::now().as_second().unsigned_abs()) + 1);
    let is_secondary = status == StatusCode::TOO_MANY_REQUESTS || message_of(answer).contains("rate limit");
    number("retry-after")
        .or(until_reset)
        .map(Duration::from_secs)
        .or(is_secondary.then(|| LIMIT_PAUSE * (1 << earlier_tries)))
}
