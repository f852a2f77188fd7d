//! Generic passwords in the user's default keychain.

use security_framework::base::Error as Fault;
use security_framework::os::macos::keychain::SecKeychain;
use security_framework::passwords::{self, PasswordOptions};

use super::APPLICATION;
use crate::error::{Error, Result};

// The Security framework's `errSec…` codes.
const NO_SUCH_KEYCHAIN: i32 = -25294;
const ITEM_NOT_FOUND: i32 = -25300;
const NO_DEFAULT_KEYCHAIN: i32 = -25307;

pub fn unlock() -> Result<bool> {
    match SecKeychain::default().and_then(|mut keychain| keychain.unlock(None)) {
        Err(fault) if matches!(fault.code(), NO_SUCH_KEYCHAIN | NO_DEFAULT_KEYCHAIN) => Ok(false),
        unlocked => unlocked.map(|()| true).map_err(failed),
    }
}

pub fn add(item: &str, label: &str, text: &[u8]) -> Result<()> {
    let mut options = PasswordOptions::new_generic_password(APPLICATION, item);
    options.set_label(label);
    passwords::set_generic_password_options(text, options).map_err(failed)
}

pub fn read(item: &str) -> Result<Option<Vec<u8>>> {
    if_found(passwords::generic_password(PasswordOptions::new_generic_password(APPLICATION, item)))
}

pub fn delete(item: &str) -> Result<()> {
    // Without a keychain no item is found either, which does not show that it is gone.
    SecKeychain::default().map_err(failed)?;
    if_found(passwords::delete_generic_password(APPLICATION, item)).map(drop)
}

fn if_found<T>(outcome: Result<T, Fault>) -> Result<Option<T>> {
    match outcome {
        Err(fault) if fault.code() == ITEM_NOT_FOUND => Ok(None),
        outcome => outcome.map(Some).map_err(failed),
    }
}

fn failed(fault: Fault) -> Error {
    Error::failed(format!("the keychain failed: {fault}"))
}
