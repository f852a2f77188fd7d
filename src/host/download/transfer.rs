//! One HTTP GET, streamed, that Ctrl-C can end at any point.

use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use ureq::Body;
use url::Url;

use crate::error::{Error, Result};
use crate::host::cancel;
use crate::host::http::{agent, explain};

const CANCEL_POLL: Duration = Duration::from_millis(50);
const MAX_REDIRECTS: usize = 10;
const CHUNK_BYTES: usize = 128 << 10;
const QUEUED_CHUNKS: usize = 16;

/// A piece of the body, and the length of the whole if the server told it.
type Chunk = (Vec<u8>, Option<u64>);

/// Hands each piece of the body to `on_chunk`, with the length of the whole. No redirect takes `token` along.
pub fn get(
    (url, token): (&Url, Option<&str>),
    stall_limit: Duration,
    mut on_chunk: impl FnMut(&[u8], Option<u64>) -> Result<()>,
) -> Result<()> {
    let (sender, chunks) = mpsc::sync_channel(QUEUED_CHUNKS);
    let (url, token) = (url.clone(), token.map(str::to_owned));
    // ureq blocks, so it gets a thread that can be left behind. That ends with its next chunk or its own timeouts.
    let receiving = thread::Builder::new().spawn(move || receive(open(url, token, stall_limit)?, &sender))?;
    loop {
        cancel::check()?;
        match chunks.recv_timeout(CANCEL_POLL) {
            Ok((bytes, total)) => on_chunk(&bytes, total)?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    receiving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Follows redirects itself, so that each step meets the rule on plain http.
fn open(mut url: Url, mut token: Option<String>, stall_limit: Duration) -> Result<Body> {
    for _ in 0..=MAX_REDIRECTS {
        let request = agent(&url, stall_limit)?.get(url.as_str());
        let bear = |request: ureq::RequestBuilder<_>, token| request.header("authorization", format!("Bearer {token}"));
        let response = token.take().into_iter().fold(request, bear).call().map_err(explain)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let location = response.headers().get("location").filter(|_| status.is_redirection());
        let next = location.and_then(|location| url.join(location.to_str().ok()?).ok());
        url = next.ok_or_else(|| Error::failed(format!("the server answered {status}")))?;
    }
    Err(Error::failed("too many redirects"))
}

fn receive(body: Body, chunks: &SyncSender<Chunk>) -> Result<()> {
    let total = body.content_length();
    let mut reader = body.into_reader();
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match reader.read(&mut buffer).map_err(|error| explain(error.into()))? {
            0 => return Ok(()),
            length => chunks.send((buffer[..length].to_vec(), total)).map_err(|_| Error::cancelled())?,
        }
    }
}
