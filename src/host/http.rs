//! What all of bothy's own HTTP requests have in common.

use std::io::ErrorKind;
use std::time::Duration;

use ureq::Agent;
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::{loopback, wait};
use crate::error::{Error, Result};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// For an answer of up to 10 MB, with any status. It follows no redirect, and Ctrl-C ends it.
pub fn exchange(request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
    let agent = agent(&parse(&request.uri().to_string())?, ANSWER_LIMIT)?;
    let asking = std::thread::Builder::new().spawn(move || {
        let (head, mut body) = agent.run(request)?.into_parts();
        body.read_to_vec().map(|bytes| Response::from_parts(head, bytes))
    })?;
    wait::until_true("the server to answer", CONNECT_LIMIT + ANSWER_LIMIT, || Ok(asking.is_finished()))?;
    asking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(explain)
}

pub fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| Error::usage(format!("{url} is not a URL: {error}")))
}

/// The address without credentials, for messages.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

pub fn agent(url: &Url, stall_limit: Duration) -> Result<Agent> {
    let is_local = url.host().is_some_and(|host| loopback::is_loopback(&host));
    if !(url.scheme() == "https" || url.scheme() == "http" && is_local) {
        return Err(Error::failed(format!("{} is not https, which only this computer may do without", shown(url))));
    }
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::host::certificates::crypto_provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .user_agent(concat!("bothy/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_LIMIT))
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_per_read(Some(stall_limit))
        .timeout_per_write(Some(stall_limit));
    Ok(config.build().into())
}

pub fn explain(error: ureq::Error) -> Error {
    Error::failed(match error {
        ureq::Error::Timeout(ureq::Timeout::Resolve | ureq::Timeout::Connect) => "timed out while connecting".into(),
        ureq::Error::Timeout(_) => "the server stopped sending".into(),
        ureq::Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => "the connection was cut short".into(),
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    })
}
