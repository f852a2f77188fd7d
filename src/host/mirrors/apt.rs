//! Which of apt's sources are Debian's own archives.

use std::collections::BTreeMap;

use super::settings::Settings;
use super::{address, is_debian};

/// Consulted only where apt has not fetched its lists yet.
const DEBIAN_SUITES: [&str; 10] =
    ["bullseye", "bookworm", "trixie", "forky", "duke", "sid", "oldstable", "stable", "testing", "unstable"];
/// Enough for the fields at the top of a release file; megabytes of checksums may follow.
const RELEASE_HEAD_BYTES: u64 = 2048;

struct Source {
    uri: String,
    suite: String,
    has_main: bool,
    signed_by: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Archive {
    Main,
    Security,
}

/// How well it is known that a source is Debian's, surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    ReleaseFile,
    /// Third parties borrow Debian's code names, but hardly `-updates` or `-security`.
    DebianOnlySuite,
    CodeName,
}

/// The main archive and the security archive.
pub fn archives(settings: &Settings) -> (Option<String>, Option<String>) {
    let sources = sources(settings);
    let mut known: Vec<_> = sources.iter().filter_map(|source| Some((identify(settings, source)?, source))).collect();
    // On Ubuntu, `stable main` is a vendor's.
    if !is_debian(settings) {
        known.retain(|((_, evidence), _)| *evidence != Evidence::CodeName);
    }
    known.sort_by_key(|((_, evidence), _)| *evidence);
    let best = |wanted| {
        let mut sources = known.iter().filter(|((archive, _), _)| *archive == wanted);
        sources.find_map(|(_, source)| resolve(settings, &source.uri)).map(|url| url.trim_end_matches('/').to_owned())
    };
    (best(Archive::Main), best(Archive::Security))
}

fn sources(settings: &Settings) -> Vec<Source> {
    let mut sources = Vec::new();
    for file in ["/etc/apt/sources.list".into()].into_iter().chain(settings.list("/etc/apt/sources.list.d")) {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => sources.extend(settings.read(&file).lines().filter_map(one_line_source)),
            Some("sources") => sources.extend(stanzas(&settings.read(&file)).iter().flat_map(stanza_sources)),
            _ => {}
        }
    }
    sources
}

/// `deb [OPTIONS] URI SUITE COMPONENT…`
fn one_line_source(line: &str) -> Option<Source> {
    let (_, rest) =
        line.split('#').next()?.trim().split_once(char::is_whitespace).filter(|(kind, _)| *kind == "deb")?;
    let (options, rest) =
        rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
    let mut words = rest.split_whitespace();
    Some(Source {
        uri: words.next()?.to_owned(),
        suite: words.next()?.to_owned(),
        has_main: words.any(is_main),
        signed_by: options.split_whitespace().find_map(|option| option.strip_prefix("signed-by=")).map(String::from),
    })
}

fn is_main(component: &str) -> bool {
    matches!(component, "main" | "updates/main")
}

/// Values by lower-case field name.
type Stanza = BTreeMap<String, String>;

fn stanzas(deb822: &str) -> Vec<Stanza> {
    let lines: Vec<_> = deb822.lines().filter(|line| !line.starts_with('#')).collect();
    let stanza = |lines: &[&str]| {
        let fields = lines.chunk_by(|_, next| next.starts_with([' ', '\t'])).map(|folded| folded.concat());
        fields
            .filter_map(|field| field.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into())))
            .collect()
    };
    lines.split(|line| line.trim().is_empty()).map(stanza).collect()
}

fn stanza_sources(stanza: &Stanza) -> Vec<Source> {
    let words = |field: &str| stanza.get(field).map_or("", String::as_str).split_whitespace();
    let disabled = words("enabled").any(|word| matches!(word.to_lowercase().as_str(), "no" | "false" | "off" | "0"));
    if disabled || !words("types").any(|kind| kind == "deb") {
        return Vec::new();
    }
    let pairs = words("uris").flat_map(|uri| words("suites").map(move |suite| (uri, suite)));
    let source = |(uri, suite): (&str, &str)| Source {
        uri: uri.to_owned(),
        suite: suite.to_owned(),
        has_main: words("components").any(is_main),
        signed_by: stanza.get("signed-by").cloned(),
    };
    pairs.map(source).collect()
}

fn identify(settings: &Settings, source: &Source) -> Option<(Archive, Evidence)> {
    let prefix = list_prefix(source);
    let read = |name| settings.read_start(format!("/var/lib/apt/lists/{prefix}{name}"), RELEASE_HEAD_BYTES);
    let Some(release) = read("InRelease").or_else(|| read("Release")) else { return guess(source) };
    let field = |name| release.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    match (field("Origin:")?, field("Label:")?) {
        ("Debian", "Debian") => Some((Archive::Main, Evidence::ReleaseFile)),
        ("Debian", "Debian-Security") => Some((Archive::Security, Evidence::ReleaseFile)),
        _ => None,
    }
}

fn guess(source: &Source) -> Option<(Archive, Evidence)> {
    let (code_name, variant) = source.suite.split_once('-').unwrap_or((&source.suite, ""));
    let debian_key = source.signed_by.as_ref().is_none_or(|key| key.contains("debian-archive"));
    if !(source.has_main && debian_key && DEBIAN_SUITES.contains(&code_name)) {
        return None;
    }
    match variant {
        "" => Some((Archive::Main, Evidence::CodeName)),
        "updates" => Some((Archive::Main, Evidence::DebianOnlySuite)),
        "security" => Some((Archive::Security, Evidence::DebianOnlySuite)),
        _ => None,
    }
}

/// How apt begins the names of the lists that it fetched from a source.
fn list_prefix(source: &Source) -> String {
    let place = source.uri.split_once(':').map_or("", |(_, place)| place);
    let place = place.strip_prefix("//").unwrap_or(place);
    let authority = place.split('/').next().unwrap_or_default();
    let place = &place[authority.rfind('@').map_or(0, |at| at + 1)..];
    let escape = |byte: u8| match byte {
        b'/' => "_".to_owned(),
        _ if !byte.is_ascii_graphic() || br#"\|{}[]<>"^~_=!@#$%&*"#.contains(&byte) => format!("%{byte:02x}"),
        _ => char::from(byte).to_string(),
    };
    format!("{}/dists/{}/", place.trim_end_matches('/'), source.suite).bytes().map(escape).collect()
}

/// The source's address, or the preferred one in its list of mirrors.
fn resolve(settings: &Settings, uri: &str) -> Option<String> {
    let Some(list) = uri.strip_prefix("mirror+file:") else { return address(uri) };
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        let url = address(words.next()?)?;
        let priority = words.find_map(|word| word.strip_prefix("priority:")?.parse().ok());
        Some((priority.unwrap_or(u32::MAX), url))
    };
    settings.read(list).lines().filter_map(entry).min_by_key(|(priority, _)| *priority).map(|(_, url)| url)
}

#[cfg(test)]
mod tests {
    use super::super::settings::fixture;
    use super::*;

    fn found_on(system: &str, files: &[(&str, &str)]) -> [String; 2] {
        let release = format!("ID={system}\n");
        let host = fixture(&[files, &[("/etc/os-release", &release)]].concat(), &[]);
        <[_; 2]>::from(archives(&host)).map(Option::unwrap_or_default)
    }

    fn found(files: &[(&str, &str)]) -> [String; 2] {
        found_on("debian", files)
    }

    #[test]
    fn one_line_sources_are_told_apart_by_suite_component_and_key() {
        let list = "# deb http://old.test/debian trixie main\n\
            deb-src http://source.test/debian trixie-updates main\n\
            deb https://containers.test/debian trixie stable\n\
            deb [ arch=amd64 signed-by=/etc/keys/vendor.gpg ] https://vendor.test/ trixie main\n\
            deb https://database.test/apt trixie-vendor main\n\
            deb\t[arch=amd64] http://me:pw@mirror.test/debian/ trixie contrib main # ours\n\
            deb http://mirror.test/security trixie-security main\n";
        assert_eq!(
            found(&[("/etc/apt/sources.list", list)]),
            ["http://mirror.test/debian", "http://mirror.test/security"]
        );
    }

    #[test]
    fn deb822_sources_may_be_folded_commented_or_disabled() {
        let sources = "Types: deb\nURIs: http://off.test/\nSuites: trixie-updates\nComponents: main\nEnabled: no\n\n\
            types: deb-src deb\n# URIs: http://old.test/\nURIs: http://mirror.test/debian\n\
            Suites: trixie\n trixie-updates\nComponents: main\n\
            Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n";
        let files = [
            ("/etc/apt/sources.list.d/a.list", "deb https://vendor.test/ trixie main"),
            ("/etc/apt/sources.list.d/b.list.save", "deb https://saved.test/ trixie-security main"),
            ("/etc/apt/sources.list.d/debian.sources", sources),
        ];
        assert_eq!(found(&files), ["http://mirror.test/debian", ""]);
    }

    #[test]
    fn release_files_outweigh_suite_names() {
        let list = "deb http://vendor.test/ trixie-updates main\n\
            deb http://vendor.test/ trixie-security main\n\
            deb http://me:pw@mirror.test:8080/our_debian/ future main\n";
        let vendor = "Origin: Vendor\nLabel: Vendor\n";
        let files = [
            ("/etc/apt/sources.list", list),
            ("/var/lib/apt/lists/vendor.test_dists_trixie-security_Release", vendor),
            (
                "/var/lib/apt/lists/mirror.test:8080_our%5fdebian_dists_future_InRelease",
                "\nOrigin: Debian\nLabel: Debian\n",
            ),
        ];
        assert_eq!(found(&files), ["http://mirror.test:8080/our_debian", ""]);
    }

    #[test]
    fn a_mirror_list_gives_its_preferred_web_address() {
        let mirrors =
            "# ours\nfile:/srv/debian\tpriority:1\nhttp://far.test/\nhttps://near.test/security\tpriority:2\n";
        let files = [
            ("/etc/apt/sources.list", "deb mirror+file:///etc/apt/mirrors.txt future main"),
            (
                "/var/lib/apt/lists/_etc_apt_mirrors.txt_dists_future_InRelease",
                "Origin: Debian\nLabel: Debian-Security\n",
            ),
            ("/etc/apt/mirrors.txt", mirrors),
        ];
        assert_eq!(found(&files), ["", "https://near.test/security"]);
    }

    #[test]
    fn other_systems_have_no_debian_archive() {
        assert_eq!(found_on("fedora", &[]), ["", ""]);
        let list = "deb http://mirror.test/ubuntu noble main\n\
            deb http://mirror.test/ubuntu noble-security main\n\
            deb [arch=amd64] https://browser.test/deb/ stable main\n";
        assert_eq!(found_on("ubuntu", &[("/etc/apt/sources.list", list)]), ["", ""]);
    }

    #[test]
    fn a_derivative_that_uses_debians_archive_passes_it_on() {
        let list = "deb http://own.test/ trixie main\ndeb http://mirror.test/debian trixie-updates main\n";
        assert_eq!(found_on("linuxmint", &[("/etc/apt/sources.list", list)]), ["http://mirror.test/debian", ""]);
    }
}
