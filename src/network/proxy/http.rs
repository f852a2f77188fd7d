//! The requests on one connection, and the tunnel that the last of them may ask for.

use std::convert::Infallible;
use std::io;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Mutex;

use super::dial::Duplex;
use super::forward::{Body, Forwarder, text_body};
use super::refusal::Refusal;
use super::session::{Pass, Session, Tunnel, splice};
use super::{BUFFER_BYTES, MAX_HEADER_BYTES};
use crate::network::destination::Destination;

/// Whom the requests on a connection are for.
pub enum Site {
    /// Each names its own.
    Any,
    /// The far end of the tunnel that they came in, whatever they name.
    Plain(Destination),
    /// The same, over TLS that the proxy ended.
    Secure(Destination),
}

pub enum Ending {
    Closed,
    Connected(TokioIo<Upgraded>, Tunnel),
    /// The guest's side and the server's side of a WebSocket.
    Switched(TokioIo<Upgraded>, TokioIo<Upgraded>),
}

impl Ending {
    pub async fn finish(self) -> io::Result<()> {
        match self {
            Self::Switched(guest, server) => splice(guest, server).await,
            Self::Closed | Self::Connected(..) => Ok(()),
        }
    }
}

/// The caller carries any tunnel in the same task, so that the limits on connections and idle time cover it.
pub async fn converse(session: &Session<'_>, guest: impl Duplex + 'static, site: Site) -> io::Result<Ending> {
    let talk = Mutex::new(Talk { session, site, forwarder: Forwarder::default(), upgrade: None });
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(talk.lock().await.answer(request).await.unwrap_or_else(Refusal::into_response))
    });
    let serving = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(session.shared.limits.header_wait)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(guest), service)
        .with_upgrades();
    serving.await.map_err(io::Error::other)?;
    let talk = talk.into_inner();
    let upgraded = async |side: OnUpgrade| side.await.map(TokioIo::new).map_err(io::Error::other);
    Ok(match talk.upgrade {
        None => Ending::Closed,
        Some(Upgrade::Tunnel(guest, tunnel)) => Ending::Connected(upgraded(guest).await?, tunnel),
        Some(Upgrade::WebSocket(guest, server)) => Ending::Switched(upgraded(guest).await?, upgraded(server).await?),
    })
}

enum Upgrade {
    Tunnel(OnUpgrade, Tunnel),
    WebSocket(OnUpgrade, OnUpgrade),
}

struct Talk<'a> {
    session: &'a Session<'a>,
    site: Site,
    forwarder: Forwarder,
    upgrade: Option<Upgrade>,
}

impl Talk<'_> {
    async fn answer(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let is_connect = request.method() == Method::CONNECT;
        let destination = match &self.site {
            Site::Any => named_by(&request)?,
            _ if is_connect => return Err(Refusal::bad_request("a tunnel cannot hold another")),
            Site::Plain(destination) | Site::Secure(destination) => destination.clone(),
        };
        if is_connect {
            let tunnel = self.session.open_tunnel(destination).await?;
            self.upgrade = Some(Upgrade::Tunnel(hyper::upgrade::on(request), tunnel));
            return Ok(Response::new(text_body("")));
        }
        let pass = self.session.admit(destination)?;
        let response = self.pass_on(&pass, request).await;
        let response = response.map_err(|refusal| self.session.refuse(&pass.destination, refusal))?;
        self.session.note_reached(&pass.destination);
        Ok(response)
    }

    async fn pass_on(&mut self, pass: &Pass, mut request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let shared = self.session.shared;
        let guest_side = hyper::upgrade::on(&mut request);
        let mut response = if matches!(self.site, Site::Secure(_)) {
            let interception = shared.interception(&pass.destination);
            let interception = interception.ok_or_else(|| Refusal::forbidden("its secret was taken away").closing())?;
            let bindings = interception.bindings_for(&pass.destination);
            bindings.iter().try_for_each(|binding| binding.put_into(&mut request))?;
            let mut response = self.forwarder.forward(shared, pass, Some(&interception), request).await?;
            bindings.iter().for_each(|binding| binding.take_out_of(response.headers_mut()));
            response
        } else {
            self.forwarder.forward(shared, pass, None, request).await?
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.upgrade = Some(Upgrade::WebSocket(guest_side, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }
}

fn named_by<B>(request: &Request<B>) -> Result<Destination, Refusal> {
    let uri = request.uri();
    let authority = match (request.method(), uri.scheme_str(), uri.authority()) {
        (&Method::CONNECT, _, authority) => authority.filter(|_| uri.port().is_some()).map(|it| it.as_str()),
        (_, Some("http"), Some(authority)) => Some(authority.as_str()),
        (_, None, None) => request.headers().get(HOST).and_then(|host| host.to_str().ok()),
        _ => None,
    };
    let authority = authority.ok_or_else(|| Refusal::bad_request("expected CONNECT host:port, or an http:// URL"))?;
    Destination::parse(authority, 80).ok_or_else(|| Refusal::bad_request("the host or port is not valid"))
}
