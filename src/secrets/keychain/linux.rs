//! The Secret Service on the session's D-Bus, as GNOME Keyring, KWallet and KeePassXC offer it.

use std::collections::HashMap;
use std::io::ErrorKind::{ConnectionRefused, NotFound};

use secret_service::{Collection, EncryptionType, Error as Fault, SecretService};

use super::APPLICATION;
use crate::error::{Error, Result};

/// It is held in memory only, and is all that GNOME Keyring has where nobody has logged in to a desktop.
const SESSION_COLLECTION: &str = "/org/freedesktop/secrets/collection/session";

pub fn unlock() -> Result<bool> {
    Ok(if_there_is_one(async |_, default| unlock_collection(default).await)?.is_some())
}

pub fn add(item: &str, label: &str, text: &[u8]) -> Result<()> {
    with_service(async |_, default| {
        default.create_item(label, attributes(item), text, true, "text/plain").await.map(drop)
    })
}

pub fn read(item: &str) -> Result<Option<Vec<u8>>> {
    with_service(async |service, default| {
        let mut found = service.search_items(attributes(item)).await?;
        if found.unlocked.is_empty() {
            match found.locked.first() {
                Some(locked) => locked.unlock().await?,
                // Some services find nothing while they are locked.
                None => unlock_collection(default).await?,
            }
            found = service.search_items(attributes(item)).await?;
        }
        match found.unlocked.first().or(found.locked.first()) {
            Some(item) => item.get_secret().await.map(Some),
            None => Ok(None),
        }
    })
}

/// Never asks to unlock.
pub fn delete(item: &str) -> Result<()> {
    with_service(async |service, default| {
        let found = service.search_items(attributes(item)).await?;
        if found.unlocked.is_empty() {
            default.ensure_unlocked().await?;
        }
        for item in found.unlocked.iter().chain(&found.locked) {
            item.delete().await?;
        }
        Ok(())
    })
}

fn attributes(item: &str) -> HashMap<&str, &str> {
    HashMap::from([("application", APPLICATION), ("item", item)])
}

async fn unlock_collection(collection: &Collection<'_>) -> Result<(), Fault> {
    if collection.is_locked().await? {
        collection.unlock().await?;
    }
    collection.ensure_unlocked().await
}

fn with_service<T>(work: impl AsyncFnOnce(&SecretService, &Collection) -> Result<T, Fault>) -> Result<T> {
    if_there_is_one(work)?.ok_or_else(|| Error::failed("no keychain can be reached from this session"))
}

/// `work` also gets the default collection.
fn if_there_is_one<T>(work: impl AsyncFnOnce(&SecretService, &Collection) -> Result<T, Fault>) -> Result<Option<T>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let service = match SecretService::connect(EncryptionType::Dh).await {
            Err(fault) if means_there_is_none(&fault) => return Ok(None),
            service => service?,
        };
        match service.get_default_collection().await {
            Err(Fault::NoResult) if keeps_nothing(&service).await? => Ok(None),
            default => work(&service, &default?).await.map(Some),
        }
    });
    outcome.map_err(|fault| match fault {
        Fault::Locked => Error::failed("the keychain is locked"),
        Fault::Prompt => {
            Error::failed("the keychain is locked, or was told to refuse").hint("unlock it, and try again")
        }
        Fault::NoResult => Error::failed("the keychain has no default keyring"),
        fault => Error::failed(format!("the keychain failed: {fault}")),
    })
}

async fn keeps_nothing(service: &SecretService<'_>) -> Result<bool, Fault> {
    Ok(service.get_all_collections().await?.iter().all(|found| found.collection_path.as_str() == SESSION_COLLECTION))
}

/// There is no bus, or no such service on it.
fn means_there_is_none(fault: &Fault) -> bool {
    match fault {
        Fault::Unavailable => true,
        Fault::Zbus(zbus::Error::Connection(error, _)) => matches!(error.kind(), NotFound | ConnectionRefused),
        Fault::Zbus(zbus::Error::FDO(error)) => matches!(**error, zbus::fdo::Error::ServiceUnknown(_)),
        _ => false,
    }
}
