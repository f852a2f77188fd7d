//! The host's locale and time zone, by the names that a Linux guest knows them under.

/// `None` for `C`, and for what no guest could have.
pub fn locale() -> Option<String> {
    let mut chosen = ["LC_ALL", "LANG"].into_iter().filter_map(|name| std::env::var(name).ok());
    locale_named(&chosen.find(|name| !name.is_empty())?)
}

/// `de_DE.UTF-8` for any of its spellings.
pub fn locale_named(name: &str) -> Option<String> {
    let (name, modifier) = name.split_at(name.find('@').unwrap_or(name.len()));
    let (place, encoding) = name.split_once('.')?;
    let is_plain = [place, modifier].concat().bytes().all(|byte| byte.is_ascii_alphabetic() || b"_@".contains(&byte));
    let is_utf8 = encoding.replace('-', "").eq_ignore_ascii_case("utf8");
    (is_plain && is_utf8 && place.contains('_')).then(|| format!("{place}.UTF-8{modifier}"))
}

pub fn time_zone() -> Option<String> {
    jiff::tz::TimeZone::try_system().ok()?.iana_name().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locale_has_one_name_and_is_no_path() {
        for (name, known_as) in [
            ("en_US.UTF-8", Some("en_US.UTF-8")),
            ("de_DE.utf8", Some("de_DE.UTF-8")),
            ("sr_RS.utf-8@latin", Some("sr_RS.UTF-8@latin")),
            ("C.UTF-8", None),
            ("de_DE.ISO-8859-1", None),
            ("/a_b.UTF-8", None),
            ("a_b.UTF-8@../c", None),
        ] {
            assert_eq!(locale_named(name).as_deref(), known_as);
        }
    }
}
