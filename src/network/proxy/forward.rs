//! Passing HTTP requests on, over a connection that is kept for the guest's next request.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::dial::{self, Route, Stream};
use super::refusal::Refusal;
use super::session::Pass;
use super::tls::Interception;
use super::{BUFFER_BYTES, Shared};
use crate::network::destination::Destination;

/// Headers about one connection only. `Transfer-Encoding` stays, since hyper frames the body anew by it.
const HOP_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

/// Streamed from one side to the other, or the proxy's own text.
pub type Body = Either<Incoming, Full<Bytes>>;

pub fn text_body(text: impl Into<Bytes>) -> Body {
    Either::Right(Full::new(text.into()))
}

/// An HTTP connection to a server or an upstream proxy. Dropping it closes it.
pub struct Link {
    sender: SendRequest<Body>,
    _driver: JoinSet<hyper::Result<()>>,
}

impl Link {
    pub async fn over(stream: Stream) -> hyper::Result<Self> {
        let mut builder = Builder::new();
        builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).title_case_headers(true);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        let mut driver = JoinSet::new();
        driver.spawn(connection.with_upgrades());
        Ok(Self { sender, _driver: driver })
    }

    pub async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        self.sender.send_request(request).await
    }
}

/// The server's side of one guest connection.
#[derive(Default)]
pub struct Forwarder {
    kept: Option<(Pass, Link)>,
}

impl Forwarder {
    /// With `secure`, the request travels over TLS.
    pub async fn forward(
        &mut self,
        shared: &Shared,
        pass: &Pass,
        secure: Option<&Interception>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let route = Route::choose(shared.upstream.as_ref(), if secure.is_some() { "https" } else { "http" }, pass)?;
        let to_proxy = secure.is_none() && matches!(route, Route::HttpProxy(_));
        let (mut head, body) = request.into_parts();
        let default_port = if secure.is_some() { 443 } else { 80 };
        address_to(&mut head, &pass.destination, default_port, Some(&route).filter(|_| to_proxy))
            .map_err(|_| Refusal::bad_request("the URL is not valid"))?;
        let dialling = dial::within(shared.limits.connect, async {
            match secure {
                Some(tls) => tls.connect(&pass.destination, route.tunnel(shared, pass).await?).await,
                None => route.connect(shared, pass).await,
            }
        });
        let mut response = self.exchange(pass, dialling, head, body).await?;
        if to_proxy && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(dial::upstream_refusal(response.status()));
        }
        drop_hop_headers(response.headers_mut());
        // An HTTP/1.0 server must not end the guest's connection, which may have further requests under way.
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Either::Left))
    }

    async fn exchange(
        &mut self,
        pass: &Pass,
        dialling: impl Future<Output = Result<Stream, Refusal>>,
        head: Parts,
        body: Incoming,
    ) -> Result<Response<Incoming>, Refusal> {
        // A server may close a kept connection just as it is used, so only what can be sent again goes over one.
        let repeatable = head.method.is_idempotent() && body.is_end_stream();
        if let Some((_, mut link)) = self.kept.take().filter(|(kept_for, _)| repeatable && kept_for == pass)
            && link.sender.ready().await.is_ok()
            && let Ok(response) = link.send(Request::from_parts(head.clone(), text_body(""))).await
        {
            self.kept = Some((pass.clone(), link));
            return Ok(response);
        }
        let failed = |error: hyper::Error| Refusal::caused_by("no valid answer", &error);
        let (_, link) = self.kept.insert((pass.clone(), Link::over(dialling.await?).await.map_err(failed)?));
        link.send(Request::from_parts(head, Either::Left(body))).await.map_err(failed)
    }
}

/// Rewrites a request for the next hop. It names the admitted destination, whatever `Host` the guest sent.
fn address_to(head: &mut Parts, to: &Destination, default_port: u16, proxy: Option<&Route>) -> hyper::http::Result<()> {
    let authority = if to.port == default_port { to.host.to_string() } else { to.to_string() };
    let origin = if proxy.is_some() { format!("http://{authority}") } else { String::new() };
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{origin}{}{query}", head.uri.path()).parse()?;
    head.version = Version::HTTP_11;
    drop_hop_headers(&mut head.headers);
    head.headers.insert(header::HOST, HeaderValue::try_from(authority)?);
    if let Some(credentials) = proxy.and_then(Route::credentials) {
        head.headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    Ok(())
}

/// Keeps an upgrade to a WebSocket only: after one to HTTP/2, requests could name any site.
fn drop_hop_headers(headers: &mut HeaderMap) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let upgrade = headers.get(header::UPGRADE).filter(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")).cloned();
    let listed: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    let listed = listed.iter().filter_map(|names| names.to_str().ok()).flat_map(|names| names.split(','));
    for name in listed.chain(HOP_HEADERS) {
        headers.remove(name.trim());
    }
    if let Some(upgrade) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, upgrade);
    }
}
