//! Reading the name that a TLS client asks for, and ending TLS toward hosts that have a secret bound to them.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::Acceptor;
use rustls::{ClientConfig, ServerConfig};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::authority::Authority;
use super::dial::{Duplex, Stream};
use super::refusal::Refusal;
use super::swap::Binding;
use crate::error::{Error, Result};
use crate::host::certificates::crypto_provider;
use crate::network::destination::Destination;

const HANDSHAKE_RECORD: u8 = 22;
/// A fatal alert, `access_denied`.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
const MAX_HELLO_BYTES: usize = 32 << 10;

pub fn begins(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&HANDSHAKE_RECORD)
}

pub async fn deny(mut guest: impl Duplex) -> io::Result<()> {
    guest.write_all(&ACCESS_DENIED).await?;
    guest.shutdown().await
}

/// A client's first message.
pub struct Hello {
    pub name: Option<String>,
    /// All that was read.
    pub bytes: Vec<u8>,
}

impl Hello {
    /// `None`, with nothing consumed, when the guest speaks something else.
    pub async fn read(guest: &mut BufReader<impl Duplex>) -> io::Result<Option<Self>> {
        if !begins(guest.fill_buf().await?) {
            return Ok(None);
        }
        let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
        while bytes.len() < MAX_HELLO_BYTES {
            let arrived = guest.fill_buf().await?;
            let count = acceptor.read_tls(&mut &*arrived)?;
            if count == 0 {
                break;
            }
            bytes.extend(&arrived[..count]);
            guest.consume(count);
            if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                return Ok(Some(Self { name: accepted.client_hello().server_name().map(str::to_owned), bytes }));
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    /// TLS has no way to name an address.
    pub fn is_for(&self, destination: &Destination) -> bool {
        match &self.name {
            Some(name) => Destination::parse(name, destination.port).as_ref() == Some(destination),
            None => destination.address().is_some(),
        }
    }
}

pub struct Interception {
    bindings: Vec<Binding>,
    acceptors: BTreeMap<Destination, TlsAcceptor>,
    /// A host whose authorities are gone fails each request, and not the helper's start.
    connector: Result<TlsConnector, rustls::Error>,
}

impl Interception {
    /// Servers are verified by the host's own authorities and those in `trusted`, which is PEM.
    pub fn new(authority: &Authority, bindings: Vec<Binding>, trusted: &str) -> Result<Self> {
        let failed = |error: rustls::Error| Error::failed(format!("cannot set up TLS: {error}"));
        let provider = crypto_provider();
        let mut acceptors = BTreeMap::new();
        for destination in bindings.iter().flat_map(|binding| &binding.hosts) {
            let (certificate, key) = authority.certify(&destination.bare_host())?;
            let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
            let config = builder.and_then(|it| it.with_no_client_auth().with_single_cert(vec![certificate], key));
            acceptors.insert(destination.clone(), TlsAcceptor::from(Arc::new(config.map_err(failed)?)));
        }
        let roots = CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten();
        let connector = Verifier::new_with_extra_roots(roots, provider.clone()).and_then(|verifier| {
            let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
            Ok(TlsConnector::from(Arc::new(config)))
        });
        Ok(Self { bindings, acceptors, connector })
    }

    pub fn covers(&self, destination: &Destination) -> bool {
        self.acceptors.contains_key(destination)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Destination> {
        self.acceptors.keys()
    }

    pub fn bindings_for(&self, destination: &Destination) -> Vec<&Binding> {
        self.bindings.iter().filter(|binding| binding.hosts.contains(destination)).collect()
    }

    pub async fn accept(&self, to: &Destination, hello: Hello, guest: impl Duplex + 'static) -> io::Result<Stream> {
        let (reader, writer) = tokio::io::split(guest);
        let rewound = tokio::io::join(Cursor::new(hello.bytes).chain(reader), writer);
        Ok(Box::new(self.acceptors[to].accept(rewound).await?))
    }

    pub async fn connect(&self, to: &Destination, server: Stream) -> Result<Stream, Refusal> {
        let failed = |error: &dyn std::error::Error| Refusal::caused_by("TLS failed", error);
        let name = ServerName::try_from(to.bare_host()).map_err(|error| failed(&error))?;
        let connector = self.connector.as_ref().map_err(|error| failed(error))?;
        Ok(Box::new(connector.connect(name, server).await.map_err(|error| failed(&error))?))
    }
}
