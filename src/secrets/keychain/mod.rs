//! The system's keychain: the Secret Service on Linux, the default keychain on macOS.

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(not(target_os = "macos"), path = "linux.rs")]
mod native;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::error::{Error, Result};
use crate::host::{cancel, wait};

const SWITCH: &str = "BOTHY_KEYCHAIN";
/// What all of bothy's items are filed under.
const APPLICATION: &str = "bothy";
/// Long enough for a fingerprint or a passphrase.
const ASKING_LIMIT: Duration = Duration::from_secs(120);
/// Deleting is part of clean-up that nobody may be watching, and it can be tried again.
const DELETING_LIMIT: Duration = Duration::from_secs(5);

pub trait Keychain: Sync {
    /// Whether there is one. It may ask the user, and one that stays locked is an error.
    fn unlock(&self) -> Result<bool>;
    /// The item may exist even if this fails.
    fn add(&self, item: &str, label: &str, value: &[u8]) -> Result<()>;
    fn read(&self, item: &str) -> Result<Vec<u8>>;
    /// Succeeds only if the item is known to be gone, or never to have been there.
    fn delete(&self, item: &str) -> Result<()>;
}

pub struct System;

impl Keychain for System {
    fn unlock(&self) -> Result<bool> {
        let hint = format!("{SWITCH}=off does without the keychain, and keeps a typed value unencrypted");
        let with_hint = |error: Error| if error.is_cancelled() { error } else { error.hint(hint) };
        Ok(is_on()? && call(ASKING_LIMIT, native::unlock).map_err(with_hint)?)
    }

    /// As base64: some keychains alter bytes that are not text, and a newline can ruin a keyring with no password.
    fn add(&self, item: &str, label: &str, value: &[u8]) -> Result<()> {
        let (item, label, text) = (item.to_owned(), label.to_owned(), BASE64_STANDARD.encode(value));
        call(ASKING_LIMIT, move || native::add(&item, &label, text.as_bytes()))
    }

    fn read(&self, item: &str) -> Result<Vec<u8>> {
        let item = item.to_owned();
        let text = call(ASKING_LIMIT, move || native::read(&item))?;
        let text = text.ok_or_else(|| Error::failed("its item is no longer there"))?;
        BASE64_STANDARD.decode(text).map_err(|_| Error::failed("another program has changed its item"))
    }

    fn delete(&self, item: &str) -> Result<()> {
        let item = item.to_owned();
        call(DELETING_LIMIT, move || native::delete(&item))
    }
}

/// Unit tests run in the developer's own session.
fn is_on() -> Result<bool> {
    match std::env::var_os(SWITCH).unwrap_or_default().to_str() {
        _ if cfg!(test) => Ok(false),
        Some("" | "auto") => Ok(true),
        Some("off") => Ok(false),
        _ => Err(Error::usage(format!("{SWITCH} must be `auto` or `off`"))),
    }
}

fn call<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if is_on()? { within(limit, work) } else { Err(Error::failed(format!("{SWITCH} is off"))) }
}

/// A call to the keychain cannot be interrupted, so it gets a thread that can be left behind.
fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    cancel::check()?;
    let thread = std::thread::Builder::new().spawn(work)?;
    wait::until_true("the keychain", limit, || Ok(thread.is_finished()))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_call_that_hangs_ends_at_its_deadline_or_when_cancelled() {
        let (_never, silence) = mpsc::channel::<()>();
        let error = within(Duration::from_millis(20), move || Ok(silence.recv())).unwrap_err();
        assert!(error.message.contains("timed out"), "{error}");

        let (_never, silence) = mpsc::channel::<()>();
        let token = cancel::Token::default();
        let outcome = token.clone().govern(|| {
            within(ASKING_LIMIT, move || {
                token.cancel();
                Ok(silence.recv())
            })
        });
        assert!(outcome.unwrap_err().is_cancelled());
    }
}
