//! What looks secret. In doubt it is: a name too many costs a line, a value too many gets committed.

const WORD_ENDINGS: [&str; 12] = [
    "SECRET",
    "SECRETS",
    "TOKEN",
    "TOKENS",
    "KEY",
    "KEYS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "PWD",
];
const WORDS: [&str; 10] = ["PASS", "PASSCODE", "PW", "PAT", "PIN", "SALT", "PEPPER", "DSN", "PRIVATE", "MNEMONIC"];
/// Earlier in a name, these only say what a setting is about.
const LAST_WORDS: [&str; 3] = ["AUTH", "AUTHORIZATION", "JWT"];
/// As a name's last word, these make it a setting about a secret.
const SETTINGS: [&str; 16] = [
    "ALGORITHM",
    "DAYS",
    "ENABLED",
    "EXPIRATION",
    "EXPIRY",
    "FILE",
    "HEADER",
    "HOURS",
    "LENGTH",
    "LIFETIME",
    "MINUTES",
    "PATH",
    "PREFIX",
    "SECONDS",
    "TIMEOUT",
    "TTL",
];
const PREFIXES: [&str; 13] =
    ["sk-", "sk_", "rk_", "ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "whsec_", "AKIA", "AIza", "eyJ"];

/// What stands beside `SECRET` in the name of a key that no one but the application has to know.
const SIGNING_WORDS: &str = "SECRET KEY BASE DJANGO FLASK SESSION COOKIE CSRF JWT AUTH NEXTAUTH SIGNING";

pub fn is_signing_key(name: &str) -> bool {
    let is_for_tokens = |word| name.starts_with("JWT_") && ["ACCESS", "REFRESH", "TOKEN"].contains(&word);
    name.contains("SECRET")
        && name.split('_').all(|word| SIGNING_WORDS.split(' ').any(|known| known == word) || is_for_tokens(word))
}

pub fn is_secret(name: &str, value: &str) -> bool {
    let is_switch = ["true", "false"].iter().any(|switch| value.eq_ignore_ascii_case(switch));
    (is_secret_name(name) && !is_switch) || is_secret_value(value)
}

pub fn is_in_command(command: &str) -> bool {
    let words: Vec<&str> = command.split_whitespace().collect();
    let follows_its_option = |pair: &[&str]| {
        pair[0].starts_with("--") && !pair[0].contains('=') && is_secret_name(pair[0]) && is_literal(pair[1])
    };
    is_secret_value(command) || words.windows(2).any(follows_its_option)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    let tells = |word: &&str| WORDS.contains(word) || WORD_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let Some(last) = words.last() else { return false };
    (words.iter().any(tells) || LAST_WORDS.contains(last)) && !SETTINGS.contains(last)
}

fn is_secret_value(value: &str) -> bool {
    let assigns_secret =
        |part: &str| part.split_once('=').is_some_and(|(name, value)| is_secret_name(name) && is_literal(value));
    let mut tokens = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
    value.contains("-----BEGIN")
        || value.split("Bearer ").skip(1).any(is_literal)
        || value.split_whitespace().any(has_password)
        || value.split([' ', ';', '&', '?', ',']).any(assigns_secret)
        || tokens.any(|token| PREFIXES.iter().any(|prefix| token.starts_with(prefix)) || looks_random(token))
}

fn is_literal(value: &str) -> bool {
    let value = value.trim_start_matches(['"', '\'']);
    !value.is_empty() && !value.starts_with(['$', '-'])
}

/// `user:password@host`, with or without a scheme. No URL parser takes all the forms that drivers do.
fn has_password(word: &str) -> bool {
    let rest = word.split_once("://").map_or(word, |(_, rest)| rest);
    let password = rest.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
    password.is_some_and(|(_, password)| is_literal(password))
}

/// Words and version numbers seldom change between digits, capitals and small letters.
fn looks_random(token: &str) -> bool {
    let classes: Vec<(bool, bool)> = token
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|c| (c.is_ascii_digit(), c.is_ascii_uppercase()))
        .collect();
    // A capital before small letters begins a word.
    let changes =
        classes.windows(2).filter(|pair| pair[0] != pair[1] && *pair != [(false, true), (false, false)]).count();
    let has_long_hex =
        token.split(['-', '_']).any(|part| part.len() >= 20 && part.chars().all(|c| c.is_ascii_hexdigit()));
    has_long_hex
        || (classes.len() >= 12 && changes >= 5 && changes * 5 >= classes.len())
        || uuid::Uuid::try_parse(token).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(line: &str) -> bool {
        let (name, value) = line.split_once('=').unwrap();
        is_secret(name, value)
    }

    #[test]
    fn a_name_or_a_value_gives_a_secret_away() {
        let secrets = "API_KEY= PGPASSWORD=a DB_PASS=1234 SECRET_KEY_BASE=a apiToken=a SENTRY_DSN=a BASIC_AUTH=a \
            A=postgres://u:p@localhost/a A=redis://:p@h A=u:p@tcp(h)/a A=Host=h;Password=p A=https://h/?token=a \
            A=ghp_abc A=q7Lm2Xc9Vb4Nz8Rt A=https://h/hooks/T0A1/q7Lm2Xc9Vb4Nz8Rt A=0123456789abcdef01234567 \
            A=123e4567-e89b-12d3-a456-426614174000 KEY_FILE=q7Lm2Xc9Vb4Nz8Rt ADMIN_PASSCODE=a SERVICE_JWT=a \
            AUTHORIZATION=a MNEMONIC=a";
        secrets.split(' ').for_each(|line| assert!(judge(line), "{line}"));
    }

    #[test]
    fn settings_are_not_secrets() {
        let plain = "PORT=3000 KEYCLOAK_URL=http://localhost:8080 TOKEN_EXPIRE_MINUTES=30 USE_API_KEY=false \
            AUTH_URL=http://localhost A=postgres://dev@localhost:5432/shop A=anna@example.com A=eu-central-1 \
            A=text-embedding-3-small A=MyShopDevelopmentSettings A=shop.settings.local JWT_ISSUER=shop";
        plain.split(' ').for_each(|line| assert!(!judge(line), "{line}"));
    }

    #[test]
    fn only_a_key_that_no_other_party_knows_is_for_signing() {
        assert!(
            ["SECRET_KEY", "SECRET_KEY_BASE", "SESSION_SECRET", "JWT_REFRESH_SECRET"].into_iter().all(is_signing_key)
        );
        assert!(
            !["STRIPE_SECRET_KEY", "SECRET_ACCESS_KEY", "CLIENT_SECRET", "AUTH_KEY"].into_iter().any(is_signing_key)
        );
    }

    #[test]
    fn a_command_may_use_a_secret_but_not_hold_one() {
        assert!(is_in_command("API_TOKEN=abc node a.js") && is_in_command("serve --password abc"));
        assert!(is_in_command("curl -H 'Authorization: Bearer abc'") && !is_in_command("curl -H \"A: Bearer $A\""));
        assert!(
            !is_in_command("serve --token \"$TOKEN\" --bind 0.0.0.0:8000")
                && !is_in_command("php artisan key:generate")
        );
    }
}
