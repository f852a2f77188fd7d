//! Reaching a destination: directly, or by way of the host's upstream proxy.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_socks::tcp::Socks5Stream;

use super::forward::{Link, text_body};
use super::refusal::Refusal;
use super::session::Pass;
use crate::network::scope::Scope;

/// How long an address is tried alone before the next joins in, so that a dead IPv6 route costs little.
const HEAD_START: Duration = Duration::from_millis(250);
const UPSTREAM_FAILED: &str = "the host's upstream proxy failed";
const UPSTREAM_UNKNOWN: &str =
    "the proxy settings that the VM was started with are not known; on the host, the user can run: bothy restart";

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub enum Route {
    Direct,
    HttpProxy(Intercept),
    SocksProxy(Intercept),
}

impl Route {
    /// `scheme` chooses between `http_proxy` and `https_proxy`.
    pub fn choose(upstream: Option<&Matcher>, scheme: &str, pass: &Pass) -> Result<Self, Refusal> {
        let destination = &pass.destination;
        // An upstream proxy looks names up itself, but an address can be judged here.
        destination.address().map(|address| check_reach(pass, address)).transpose()?;
        // An upstream proxy would take the host's loopback for its own.
        let uri = format!("{scheme}://{destination}").parse::<Uri>().ok().filter(|_| !destination.is_on_host());
        let Some(uri) = uri else { return Ok(Self::Direct) };
        let upstream = upstream.ok_or_else(|| Refusal::forbidden(UPSTREAM_UNKNOWN))?;
        let Some(proxy) = upstream.intercept(&uri) else { return Ok(Self::Direct) };
        match proxy.uri().scheme_str() {
            Some("http") => Ok(Self::HttpProxy(proxy)),
            Some("socks5" | "socks5h") => Ok(Self::SocksProxy(proxy)),
            _ => Err(Refusal::bad_gateway("the host's upstream proxy must be an http:// or socks5:// address")),
        }
    }

    /// A stream on which to send plain HTTP requests: to the destination, or to the HTTP proxy that takes them.
    pub async fn connect(&self, pass: &Pass) -> Result<Stream, Refusal> {
        let destination = &pass.destination;
        match self {
            Self::Direct => {
                let stream = first_to_answer(addresses(pass).await?).await;
                Ok(Box::new(stream.map_err(|error| Refusal::caused_by("cannot connect", &error))?))
            }
            Self::HttpProxy(proxy) => Ok(Box::new(connect_to_proxy(proxy, 80).await?)),
            Self::SocksProxy(proxy) => {
                let socket = connect_to_proxy(proxy, 1080).await?;
                let target = (destination.bare_host(), destination.port);
                let target = (target.0.as_str(), target.1);
                let stream = match proxy.raw_auth() {
                    Some((user, password)) => {
                        Socks5Stream::connect_with_password_and_socket(socket, target, user, password).await
                    }
                    None => Socks5Stream::connect_with_socket(socket, target).await,
                };
                Ok(Box::new(stream.map_err(|error| Refusal::caused_by(UPSTREAM_FAILED, &error))?))
            }
        }
    }

    /// A stream whose other end is the destination itself.
    pub async fn tunnel(&self, pass: &Pass) -> Result<Stream, Refusal> {
        let destination = &pass.destination;
        let stream = self.connect(pass).await?;
        if !matches!(self, Self::HttpProxy(_)) {
            return Ok(stream);
        }
        let failed = |error: hyper::Error| Refusal::caused_by(UPSTREAM_FAILED, &error);
        let mut request = Request::connect(destination.to_string()).header(HOST, destination.to_string());
        if let Some(credentials) = self.credentials() {
            request = request.header(PROXY_AUTHORIZATION, credentials);
        }
        let request = request.body(text_body("")).map_err(|error| Refusal::caused_by("cannot connect", &error))?;
        let mut link = Link::over(stream).await.map_err(failed)?;
        let response = link.send(request).await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(upstream_refusal(response.status()));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(failed)?)))
    }

    /// The `Proxy-Authorization` that requests on this route need.
    pub fn credentials(&self) -> Option<&HeaderValue> {
        match self {
            Self::HttpProxy(proxy) => proxy.basic_auth(),
            Self::Direct | Self::SocksProxy(_) => None,
        }
    }
}

pub fn upstream_refusal(status: StatusCode) -> Refusal {
    Refusal::bad_gateway(format!("the host's upstream proxy answered {status}"))
}

pub async fn within<T>(limit: Duration, connecting: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let outcome = tokio::time::timeout(limit, connecting).await;
    outcome.unwrap_or_else(|_| Err(Refusal::bad_gateway("timed out while connecting")))
}

/// Exactly these addresses are connected to, so a name cannot change its answer after the check.
async fn addresses(pass: &Pass) -> Result<Vec<SocketAddr>, Refusal> {
    let destination = &pass.destination;
    let found: Vec<SocketAddr> = if destination.is_host_alias() {
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        loopback.map(|address| SocketAddr::new(address, destination.port)).into()
    } else {
        let found = tokio::net::lookup_host((destination.bare_host(), destination.port)).await;
        found.map_err(|error| Refusal::caused_by("cannot connect", &error))?.collect()
    };
    found.iter().try_for_each(|address| check_reach(pass, address.ip()))?;
    Ok(found)
}

fn check_reach(pass: &Pass, address: IpAddr) -> Result<(), Refusal> {
    match Scope::of(address) {
        scope if scope <= pass.terms.reach => Ok(()),
        scope => Err(Refusal::unlisted(format!("it has {}, which takes the user's own consent", scope.describe()))),
    }
}

async fn connect_to_proxy(proxy: &Intercept, default_port: u16) -> Result<TcpStream, Refusal> {
    let uri = proxy.uri();
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port));
    let stream = async { first_to_answer(tokio::net::lookup_host(address).await?.collect()).await }.await;
    stream.map_err(|error| Refusal::caused_by(UPSTREAM_FAILED, &error))
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        match tokio::time::timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => first_error = first_error.or(Some(error)),
            },
            Ok(None) => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
            Err(_still_trying) => {}
        }
    }
}
