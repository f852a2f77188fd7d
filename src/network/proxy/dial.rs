//! Reaching a destination: directly, or by way of the host's upstream proxy.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio_socks::tcp::Socks5Stream;

use super::Shared;
use super::forward::{Link, text_body};
use super::refusal::Refusal;
use super::session::Pass;
use crate::host::loopback::HOST_ALIAS;
use crate::network::destination::Destination;
use crate::network::scope::Scope;
use crate::protocol::request::{self, Reply};
use crate::protocol::{message, stream};

/// How long an address is tried alone before the next joins in, so that a dead IPv6 route costs little.
const HEAD_START: Duration = Duration::from_millis(250);
/// A guest's own probes end in the guest, so the host has to notice a server that is gone.
const PROBE_AFTER: Duration = Duration::from_secs(60);
/// No public name ends in one of these.
const PRIVATE_ENDINGS: [&str; 10] =
    ["arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "private", "svc"];
const UPSTREAM_FAILED: &str = "the host's upstream proxy failed";
const UPSTREAM_UNKNOWN: &str =
    "the proxy settings that the VM was started with are not known; on the host, the user can run: bothy restart";

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub enum Route {
    Direct,
    /// The socket of a linked VM's guest.
    Guest(PathBuf),
    HttpProxy(Intercept),
    SocksProxy(Intercept),
}

impl Route {
    /// `scheme` chooses between `http_proxy` and `https_proxy`.
    pub fn choose(upstream: Option<&Matcher>, scheme: &str, pass: &Pass) -> Result<Self, Refusal> {
        let destination = &pass.destination;
        if let Some(socket) = &pass.link {
            return Ok(Self::Guest(socket.clone()));
        }
        check_reach(pass, destination.address())?;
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
    pub async fn connect(&self, shared: &Shared, pass: &Pass) -> Result<Stream, Refusal> {
        let destination = &pass.destination;
        if matches!(self, Self::HttpProxy(_) | Self::SocksProxy(_)) {
            vet_for_upstream(shared, pass).await?;
        }
        match self {
            Self::Direct => {
                let stream = first_to_answer(addresses(shared, pass).await?).await;
                Ok(Box::new(stream.map_err(|error| Refusal::caused_by("cannot connect", &error))?))
            }
            Self::Guest(socket) => {
                let reaching = async {
                    let mut guest = UnixStream::connect(socket).await?;
                    guest.write_all(&message::encode(&request::Request::Connect(destination.port))?).await?;
                    io::Result::Ok((stream::read_message::<Reply>(&mut guest, 256).await?, guest))
                };
                match reaching.await {
                    Ok((Ok(()), guest)) => Ok(Box::new(guest)),
                    Ok((Err(_), _)) => Err(Refusal::bad_gateway("nothing listens there")),
                    Err(_) => Err(Refusal::bad_gateway("that VM is not running")),
                }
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
    pub async fn tunnel(&self, shared: &Shared, pass: &Pass) -> Result<Stream, Refusal> {
        let destination = &pass.destination;
        let stream = self.connect(shared, pass).await?;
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
            Self::Direct | Self::Guest(_) | Self::SocksProxy(_) => None,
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

/// An upstream proxy looks names up itself, and does not care where they lead.
pub async fn vet_for_upstream(shared: &Shared, pass: &Pass) -> Result<(), Refusal> {
    if pass.terms.reach >= Scope::Local {
        return Ok(());
    }
    let (found, name) = (shared.lookups.second_opinion(&pass.destination).await, pass.destination.bare_host());
    let is_private = name.rsplit_once('.').is_none_or(|(_, ending)| PRIVATE_ENDINGS.contains(&ending));
    if found.is_empty() && pass.destination.address().is_none() && is_private && pass.terms.reach == Scope::Public {
        return Err(Refusal::unlisted("it is a name of a private network, which takes the user's own consent"));
    }
    check_reach(pass, found)
}

/// Exactly these addresses are connected to, so a name cannot change its answer after the check.
pub async fn addresses(shared: &Shared, pass: &Pass) -> Result<Vec<SocketAddr>, Refusal> {
    let destination = &pass.destination;
    let found = match destination.is_host_alias() {
        true => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        false => {
            shared.lookups.addresses(destination).await.map_err(|error| Refusal::caused_by("cannot connect", &error))?
        }
    };
    check_reach(pass, found.iter().copied())?;
    Ok(found.into_iter().map(|address| SocketAddr::new(address, destination.port)).collect())
}

/// The one that is closest to the host.
pub fn closest(addresses: impl IntoIterator<Item = IpAddr>) -> io::Result<Option<(Scope, IpAddr)>> {
    let mut addresses = addresses.into_iter().peekable();
    let interfaces = if addresses.peek().is_some() { if_addrs::get_if_addrs()? } else { Vec::new() };
    Ok(addresses.map(|address| (Scope::seen_from(&interfaces, address), address)).max())
}

fn check_reach(pass: &Pass, addresses: impl IntoIterator<Item = IpAddr>) -> Result<(), Refusal> {
    let closest = closest(addresses).map_err(|error| Refusal::caused_by("cannot tell where it is", &error))?;
    let Some((scope, address)) = closest.filter(|(scope, _)| *scope > pass.terms.reach) else { return Ok(()) };
    let (asked, reason) =
        (&pass.destination, format!("it has {}, which takes the user's own consent", scope.describe()));
    // No rule for a name leads that close.
    let spelled_out = Destination::parse(&SocketAddr::new(address, asked.port).to_string(), asked.port);
    Err(match spelled_out.filter(|_| scope == Scope::Local && !asked.is_host_alias()) {
        Some(it) if it.is_on_host() => Refusal::unless_allowed(
            format!("it is the host's loopback, which takes the user's own consent and the name {HOST_ALIAS}"),
            Destination::host_port(asked.port),
        ),
        Some(it) => Refusal::unless_allowed(reason, it),
        None => Refusal::unlisted(reason),
    })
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
                Ok(stream) => {
                    sockopt::set_socket_keepalive(&stream, true)?;
                    sockopt::set_tcp_keepidle(&stream, PROBE_AFTER)?;
                    return stream.set_nodelay(true).map(|()| stream);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            },
            Ok(None) => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
            Err(_still_trying) => {}
        }
    }
}
