//! The proxy's own answer when it does not pass a request on.

use std::error::Error;

use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use super::forward::{Body, text_body};
use crate::network::destination::Destination;

/// The guest reads the reason, so it never holds the upstream proxy's address or credentials.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    pub reason: String,
    /// Whether the user could allow it.
    unlisted: bool,
    /// What they would have to allow, if that is not what was asked for.
    instead: Option<Destination>,
    closes: bool,
}

impl Refusal {
    fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), unlisted: false, instead: None, closes: false }
    }

    pub fn bad_request(reason: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn bad_gateway(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, reason)
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub fn unlisted(reason: impl Into<String>) -> Self {
        Self { unlisted: true, ..Self::forbidden(reason) }
    }

    pub fn unless_allowed(reason: impl Into<String>, instead: Destination) -> Self {
        Self { instead: Some(instead), ..Self::unlisted(reason) }
    }

    /// What the user could allow.
    pub fn wish<'a>(&'a self, asked: &'a Destination) -> Option<&'a Destination> {
        self.unlisted.then(|| self.instead.as_ref().unwrap_or(asked))
    }

    /// A failure to reach the destination: `what` went wrong, and the error's root cause.
    pub fn caused_by(what: &str, mut error: &dyn Error) -> Self {
        while let Some(cause) = error.source() {
            error = cause;
        }
        Self::bad_gateway(format!("{what}: {error}"))
    }

    /// The guest must connect anew.
    pub fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    pub fn is_by_policy(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }

    pub fn about(self, destination: &Destination, remedy: Option<&str>) -> Self {
        let remedy = remedy.map(|command| format!("; on the host, the user can run: {command}"));
        Self { reason: format!("{destination}: {}{}", self.reason, remedy.unwrap_or_default()), ..self }
    }

    pub fn text(&self) -> String {
        format!("bothy: {}\n", self.reason)
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = Response::new(text_body(self.text()));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if self.closes {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        // Most programs show only the status line of a refused tunnel.
        if let Ok(phrase) = ReasonPhrase::try_from(format!("bothy: {}", self.reason)) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}
