//! The certificate authorities that the host trusts beyond its distribution's own, such as a company's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use walkdir::WalkDir;

/// Where administrators add authorities, and the extension that a file needs there to be trusted.
const ANCHOR_FOLDERS: [(&str, Option<&str>); 4] = [
    ("/usr/local/share/ca-certificates", Some("crt")),
    ("/etc/pki/ca-trust/source/anchors", None),
    ("/etc/ca-certificates/trust-source/anchors", None),
    ("/etc/pki/trust/anchors", None),
];
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
pub const BUNDLE_VARIABLES: [&str; 8] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
const PEM_LINE_BYTES: usize = 48;

type Der = Vec<u8>;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build than aws-lc")]
pub fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The extra authorities as PEM, or nothing. The same certificates always give the same text.
pub fn extra_authorities() -> String {
    let named: Vec<_> = BUNDLE_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from).collect();
    let mut extra = beyond_system(&named, &SYSTEM_BUNDLES.map(PathBuf::from));
    for (folder, extension) in ANCHOR_FOLDERS {
        extra.extend(anchors(Path::new(folder), extension));
    }
    #[cfg(target_os = "macos")]
    extra.extend(system_keychain());
    extra.iter().map(|certificate| pem(certificate)).collect()
}

/// What the `named` bundles add to the system's. Most are the system's bundle itself, or a copy with additions.
fn beyond_system(named: &[PathBuf], system: &[PathBuf]) -> BTreeSet<Der> {
    let (named, system) = (real_files(named), real_files(system));
    let mut extra: BTreeSet<_> = named.difference(&system).flat_map(|file| certificates_in(file)).collect();
    if !extra.is_empty() {
        for certificate in system.iter().flat_map(|file| certificates_in(file)) {
            extra.remove(&certificate);
        }
    }
    extra
}

/// Relative paths are dropped: they would let a checkout supply the file.
fn real_files(paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    let absolute = paths.iter().filter(|path| path.is_absolute() && path.is_file());
    absolute.filter_map(|path| path.canonicalize().ok()).collect()
}

fn anchors(folder: &Path, extension: Option<&str>) -> Vec<Der> {
    let files =
        WalkDir::new(folder).follow_links(true).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let trusted = files.filter(|file| extension.is_none_or(|wanted| file.path().extension() == Some(wanted.as_ref())));
    trusted.flat_map(|file| certificates_in(file.path())).collect()
}

/// The certificates in a PEM or DER file. Each must parse as one, so that no key passes for a certificate.
fn certificates_in(file: &Path) -> Vec<Der> {
    let bytes = fs::read(file).unwrap_or_default();
    let sections = CertificateDer::pem_slice_iter(&bytes).flatten();
    let candidates = sections.chain([CertificateDer::from(bytes.clone())]);
    candidates.filter(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok()).map(|der| der.to_vec()).collect()
}

/// What an administrator trusted for TLS. The keychain also holds certificates that nobody trusts.
#[cfg(target_os = "macos")]
fn system_keychain() -> Vec<Der> {
    use security_framework::trust_settings::TrustSettingsForCertificate::{TrustAsRoot, TrustRoot};
    use security_framework::trust_settings::{Domain, TrustSettings};

    let settings = TrustSettings::new(Domain::Admin);
    let trusted = settings.iter().into_iter().flatten().filter(|certificate| {
        // Empty settings mean "always trust".
        matches!(settings.tls_trust_settings_for_certificate(certificate), Ok(None | Some(TrustRoot | TrustAsRoot)))
    });
    trusted.map(|certificate| certificate.to_der()).collect()
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority() -> rcgen::CertifiedKey<rcgen::KeyPair> {
        rcgen::generate_simple_self_signed(["authority.test".to_owned()]).unwrap()
    }

    fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
        file
    }

    #[test]
    fn keys_never_come_along() {
        let (folder, ours) = (tempfile::tempdir().unwrap(), authority());
        let key = ours.signing_key.serialize_pem();
        write(folder.path(), "both.pem", format!("{key}a comment\n{}", ours.cert.pem()));
        write(folder.path(), "key.der", ours.signing_key.serialize_der());
        write(folder.path(), "mislabelled.pem", key.replace("PRIVATE KEY", "CERTIFICATE"));
        let found: Vec<_> = anchors(folder.path(), None).iter().map(|der| pem(der)).collect();
        assert_eq!(found, [ours.cert.pem()]);
    }

    #[test]
    fn anchors_may_be_nested_or_der_but_need_their_extension() {
        let (folder, trusted) = (tempfile::tempdir().unwrap(), authority().cert);
        write(folder.path(), "company/root.crt", trusted.der());
        write(folder.path(), "old.crt.disabled", authority().cert.pem());
        assert_eq!(anchors(folder.path(), Some("crt")), [trusted.der().to_vec()]);
    }

    #[test]
    fn a_named_bundle_gives_only_its_additions_and_each_once() {
        let folder = tempfile::tempdir().unwrap();
        let (public, company) = (authority().cert, authority().cert);
        let system = [write(folder.path(), "system.pem", public.pem())];
        let named = [
            system[0].clone(),
            write(folder.path(), "extended.pem", public.pem() + &company.pem()),
            write(folder.path(), "company.pem", company.pem().replace('\n', "\r\n")),
            folder.path().join("absent.pem"),
        ];
        assert_eq!(beyond_system(&named, &system), BTreeSet::from([company.der().to_vec()]));
        assert_eq!(beyond_system(&system, &system), BTreeSet::new());
    }
}
