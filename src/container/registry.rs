//! Asking registries for one image.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, SystemTime};

use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{self, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use sha2::{Digest, Sha256};

use super::gate::Gate;
use super::places::{self, Grant, Place};
use crate::error::{Error, Kind, Result};
use crate::host::{Arch, cancel, certificates};
use crate::progress::Progress;
use crate::size::Bytes;

const MANIFEST_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
/// The client tells only the body of an answer without a token.
const REFUSALS: [&str; 4] = ["denied", "forbidden", "incorrect", "unauthorized"];
const TRIES: u32 = 3;
const STALL_LIMIT: Duration = Duration::from_secs(60);
const LOOK_UP: Duration = Duration::from_millis(100);
/// For a manifest, a configuration, and all that comes beside a layer.
const SMALL_ANSWER: u64 = 8 << 20;
const MAX_IMAGE: Bytes = Bytes::gib(20);

/// An image whose files are in the cache.
pub struct Pulled {
    pub manifest: Vec<u8>,
    /// The configuration, and then the layers from the lowest up. Each is named by its SHA-256.
    pub blobs: Vec<PathBuf>,
}

/// The present digest of this name, which is the same for all architectures.
pub fn resolve(name: &str, grant: Option<Grant>) -> Result<String> {
    at_first_place(name, grant, async |session| Ok(session.manifest(&session.image).await?.0))
}

/// `inspect` sees the lowest layer before the others are pulled.
pub fn pull(
    (name, digest, arch): (&str, &str, Arch),
    grant: Option<Grant>,
    cache: &Path,
    inspect: &dyn Fn(&Path) -> Result<()>,
    progress: &dyn Progress,
) -> Result<Pulled> {
    at_first_place(name, grant, async |session| {
        let (text, manifest) = session.for_guests(digest, arch).await?;
        let parts = Vec::from_iter([&manifest.config].into_iter().chain(&manifest.layers));
        let total = parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.size as u64));
        if total > MAX_IMAGE.0 || manifest.config.size as u64 > SMALL_ANSWER {
            return Err(Error::usage(format!("it is larger than {MAX_IMAGE}")));
        }
        let (mut blobs, mut done) = (Vec::new(), 0);
        for part in parts {
            blobs.push(session.blob(part, cache, &|bytes| progress.bytes(done + bytes, Some(total))).await?);
            done += part.size as u64;
            match &blobs[..] {
                [config] => check_platform(&serde_json::from_slice(&fs_err::read(config)?)?, arch)?,
                [_, lowest] => inspect(lowest)?,
                _ => {}
            }
        }
        Ok(Pulled { manifest: text, blobs })
    })
}

fn check_platform(config: &serde_json::Value, arch: Arch) -> Result<()> {
    let platform = ["os", "architecture"].map(|key| config[key].as_str().unwrap_or_default());
    if platform == ["linux", arch.debian_name()] { Ok(()) } else { Err(not_for(arch)) }
}

fn no_token() -> Error {
    Error::failed("its registry gives out no token at present")
}

fn not_for(arch: Arch) -> Error {
    Error::usage(format!("it is not made for linux/{}", arch.debian_name()))
}

struct Session {
    client: Client,
    image: Reference,
    login: RegistryAuth,
    gate: Gate,
}

fn at_first_place<T>(name: &str, grant: Option<Grant>, work: impl AsyncFn(&Session) -> Result<T>) -> Result<T> {
    let _ = rustls::crypto::CryptoProvider::install_default((*certificates::crypto_provider()).clone());
    let mut failure = Error::failed("it has no registry");
    for place in places::places(&places::parse(name)?, grant) {
        let attempt = async { work(&Session::open(&place, grant.is_some_and(|it| it.login)).await?).await };
        let cancelled = async {
            while !cancel::requested() {
                tokio::time::sleep(LOOK_UP).await;
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            tokio::select! { outcome = attempt => outcome, () = cancelled => Err(Error::cancelled()) }
        });
        match outcome {
            Ok(found) => return Ok(found),
            Err(error) => failure = error,
        }
        if matches!(failure.kind, Kind::Cancelled | Kind::Usage) {
            break;
        }
    }
    let (repository, has_login) = (places::repository_of(name)?, grant.is_some_and(|it| it.login));
    let hint = match failure.kind {
        Kind::InTheWay if grant.is_none() => {
            Some(format!("if you trust the project with it: bothy images allow {repository}"))
        }
        Kind::NotFound if has_login => Some("check its name, and your `docker login` or `podman login`".to_owned()),
        Kind::NotFound => Some(format!("if it takes your login: bothy images allow {repository} --login")),
        _ => None,
    };
    Err(hint.into_iter().fold(failure.context(name), Error::hint))
}

impl Session {
    async fn open(place: &Place, logs_in: bool) -> Result<Self> {
        let gate = Gate::open(place.policy()).await?;
        let config = ClientConfig {
            protocol: if place.is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            https_proxy: Some(gate.url.clone()),
            http_proxy: Some(gate.url.clone()),
            read_timeout: Some(STALL_LIMIT),
            connect_timeout: Some(STALL_LIMIT),
            user_agent: concat!("bothy/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let client = Client::try_from(config).map_err(|error| Error::failed(error.to_string()))?;
        let login = if logs_in { place.login() } else { RegistryAuth::Anonymous };
        Ok(Self { client, image: place.image.clone(), login, gate })
    }

    /// For an answer of about so many bytes.
    async fn insist<T>(&self, bytes: u64, ask: impl AsyncFn() -> Result<T, Failure>) -> Result<T> {
        let (mut tries, mut has_a_token) = (0, false);
        loop {
            self.gate.let_in(SMALL_ANSWER + bytes + bytes / 20);
            let error = match ask().await {
                Ok(answer) => return Ok(answer),
                // The client goes on as nobody if it gets no token, and does not say why.
                Err(refusal @ Failure::UnauthorizedError { .. }) => {
                    match self.client.auth(&self.image, &self.login, RegistryOperation::Pull).await {
                        Ok(Some(_)) if !std::mem::replace(&mut has_a_token, true) => no_token(),
                        asked => self.explain(&asked.err().unwrap_or(refusal)),
                    }
                }
                Err(failure) => self.explain(&failure),
            };
            tries += 1;
            if error.kind != Kind::Failed || tries == TRIES {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_secs(tries.into())).await;
        }
    }

    fn explain(&self, failure: &Failure) -> Error {
        let is_busy = |error: &oci_client::errors::OciError| error.code == OciErrorCode::Toomanyrequests;
        if let Some(event) = self.gate.trouble() {
            let kind = if event.allowed { Kind::Failed } else { Kind::InTheWay };
            return Error::new(kind, format!("{}: {}", event.destination, event.reason.unwrap_or_default()));
        }
        match failure {
            _ if self.gate.is_exhausted() => Error::usage("its registry sends more than it should"),
            Failure::RegistryError { envelope, .. } if envelope.errors.iter().any(is_busy) => {
                Error::failed("its registry's rate limit is reached")
            }
            Failure::AuthenticationFailure(answer) if !REFUSALS.iter().any(|it| answer.to_lowercase().contains(it)) => {
                no_token()
            }
            Failure::RegistryError { .. }
            | Failure::ServerError { code: 401..=404, .. }
            | Failure::AuthenticationFailure(_)
            | Failure::UnauthorizedError { .. } => Error::not_found("its registry has no such image, or refuses it"),
            Failure::DigestError(_) => Error::failed("what its registry has sent does not match its digest"),
            _ => {
                let causes = std::iter::successors(Some(failure as &dyn std::error::Error), |error| error.source());
                Error::failed(
                    causes.last().map(ToString::to_string).unwrap_or_default().chars().take(300).collect::<String>(),
                )
            }
        }
    }

    /// With its digest.
    async fn manifest(&self, image: &Reference) -> Result<(String, Vec<u8>)> {
        let (text, _) =
            self.insist(0, async || self.client.pull_manifest_raw(image, &self.login, &MANIFEST_TYPES).await).await?;
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&text)));
        match image.digest().is_none_or(|wanted| wanted == digest) {
            true => Ok((digest, text.into())),
            false => Err(Error::failed("what its registry has sent does not match its digest")),
        }
    }

    /// That manifest or, if it is a list, its entry for the guests' platform.
    async fn for_guests(&self, digest: &str, arch: Arch) -> Result<(Vec<u8>, OciImageManifest)> {
        let mut text = self.manifest(&self.image.clone_with_digest(digest.to_owned())).await?.1;
        if let Ok(OciManifest::ImageIndex(list)) = serde_json::from_slice(&text) {
            let own =
                list.manifests.into_iter().find(|it| check_platform(&serde_json::json!(it.platform), arch).is_ok());
            text = self.manifest(&self.image.clone_with_digest(own.ok_or_else(|| not_for(arch))?.digest)).await?.1;
        }
        let manifest = serde_json::from_slice(&text).map_err(|_| Error::usage("it is no container image"))?;
        Ok((text, manifest))
    }

    async fn blob(&self, part: &OciDescriptor, cache: &Path, report: &dyn Fn(u64)) -> Result<PathBuf> {
        crate::project::check_digest(&part.digest)?;
        let place = cache.join(part.digest.trim_start_matches("sha256:"));
        if !place.exists() {
            let fetch = async || {
                let mut sink = Sink { file: tempfile::NamedTempFile::new_in(cache)?, done: 0, report };
                // By its digest alone: a manifest may name any address for it.
                self.client.pull_blob(&self.image, part.digest.as_str(), &mut sink).await.map(|()| sink.file)
            };
            let file = self.insist(part.size as u64, fetch).await?;
            file.as_file().sync_all()?;
            file.persist(&place).map_err(|failure| failure.error)?;
        }
        fs_err::File::open(&place)?.set_modified(SystemTime::now())?;
        Ok(place)
    }
}

struct Sink<'a> {
    file: tempfile::NamedTempFile,
    done: u64,
    report: &'a dyn Fn(u64),
}

impl tokio::io::AsyncWrite for Sink<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut task::Context, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        self.done += bytes.len() as u64;
        (self.report)(self.done);
        Poll::Ready(self.file.write_all(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut task::Context) -> Poll<std::io::Result<()>> {
        self.poll_flush(context)
    }
}
