//! Asking for bothy's newest release. Only `version --check` does.

use serde::Deserialize;
use ureq::http::Request;

use super::http;
use crate::error::{Context, Error, Result};

/// Names an address that answers as GitHub's `releases/latest` does. The release workflow sets it for the build.
const VARIABLE: &str = "BOTHY_RELEASES_URL";

#[derive(Deserialize)]
struct Answer {
    tag_name: String,
    html_url: Option<String>,
}

pub struct Release {
    pub version: semver::Version,
    pub page: Option<String>,
}

pub fn newest() -> Result<Release> {
    let named = std::env::var(VARIABLE).ok().or(option_env!("BOTHY_RELEASES_URL").map(str::to_owned));
    let url = named.filter(|url| !url.is_empty()).ok_or_else(|| {
        Error::not_found("this bothy was built from source, and does not know where it is released")
            .hint(format!("set {VARIABLE} to {}/repos/OWNER/NAME/releases/latest", super::github::API_URL))
    })?;
    let ask = || {
        let request = Request::get(&url).body(Vec::new()).map_err(|error| Error::usage(error.to_string()))?;
        let answer = http::exchange(request)?;
        if !answer.status().is_success() {
            return Err(Error::failed(format!("the server answered {}", answer.status())));
        }
        let Answer { tag_name, html_url } = serde_json::from_slice(answer.body())?;
        let version = tag_name.trim_start_matches('v').parse().map_err(|_| Error::failed("its tag is no version"))?;
        Ok(Release { version, page: html_url })
    };
    ask().context("cannot learn the newest release")
}
