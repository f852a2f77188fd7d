//! Putting a secret in the place of its placeholder, in the headers of a request.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue, UPGRADE};
use hyper::{Method, Request};
use serde::{Deserialize, Serialize};

use super::refusal::Refusal;
use crate::network::destination::Destination;

/// Some servers take the method from these.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// A secret that stays on the host. It has no `Debug`, so that it cannot end up in a message.
#[derive(Clone, Deserialize, Serialize)]
pub struct Binding {
    pub name: String,
    pub placeholder: String,
    /// While it is empty, a request that carries the placeholder is refused.
    pub value: String,
    pub hosts: BTreeSet<Destination>,
    pub read_only: bool,
    /// The command that brings a value which is missing.
    #[serde(default)]
    pub remedy: String,
}

impl Binding {
    pub(super) fn put_into<B>(&self, request: &mut Request<B>) -> Result<(), Refusal> {
        // TRACE asks the server to send the headers back.
        let may_use = request.method() != Method::TRACE && (!self.read_only || only_reads(request));
        let method = request.method().clone();
        for header in request.headers_mut().values_mut() {
            let Some(swapped) = replaced(header, &self.placeholder, &self.value) else { continue };
            if !may_use {
                let limit = if self.read_only { "is read-only, so it " } else { "" };
                return Err(Refusal::forbidden(format!("the secret {} {limit}cannot be used to {method}", self.name)));
            }
            if self.value.is_empty() {
                let Self { name, remedy, .. } = self;
                let reason =
                    format!("the value of the secret {name} is missing; on the host, the user can run: {remedy}");
                return Err(Refusal::forbidden(reason));
            }
            *header = HeaderValue::try_from(swapped)
                .map_err(|_| Refusal::bad_gateway(format!("the secret {} does not fit in a header", self.name)))?;
        }
        Ok(())
    }

    /// For a server that repeats a request's header in its answer.
    pub(super) fn take_out_of(&self, headers: &mut HeaderMap) {
        for header in headers.values_mut().filter(|_| !self.value.is_empty()) {
            if let Some(Ok(hidden)) = replaced(header, &self.value, &self.placeholder).map(HeaderValue::try_from) {
                *header = hidden;
            }
        }
    }
}

/// `None` when the header does not hold `old`.
fn replaced(header: &HeaderValue, old: &str, new: &str) -> Option<String> {
    let replace = |text: &str| text.contains(old).then(|| text.replace(old, new));
    let text = header.to_str().ok()?;
    replace(text).or_else(|| {
        let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(replace(&login)?)))
    })
}

fn only_reads<B>(request: &Request<B>) -> bool {
    let (headers, uri) = (request.headers(), request.uri());
    // git fetches with a POST.
    let is_git_fetch = uri.path().ends_with("/git-upload-pack")
        && uri.query().is_none()
        && headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-git-upload-pack-request");
    let reads = match *request.method() {
        Method::GET | Method::HEAD | Method::OPTIONS => true,
        Method::POST => is_git_fetch,
        _ => false,
    };
    reads && !headers.contains_key(UPGRADE) && !METHOD_OVERRIDES.iter().any(|name| headers.contains_key(*name))
}
