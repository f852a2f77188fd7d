//! The examples that stand in for `.env`, which is never read. Values are literal: nothing is expanded.

use super::guesses::Guesses;
use super::repository::Folder;
use super::secret;

const EXAMPLES: [&str; 6] =
    [".env.local.example", ".env.example", ".env.sample", ".env.template", ".env.dist", "example.env"];
const PLACEHOLDERS: [&str; 10] = ["<", "[", "{", "xxx", "your", "changeme", "change-me", "change_me", "replace", "..."];
const ADDRESSES: [(&str, &str); 3] = [
    ("postgres", "postgres://dev@localhost/dev"),
    ("mysql", "mysql://dev@127.0.0.1/dev"),
    ("redis", "redis://localhost:6379"),
];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    for file in EXAMPLES {
        let Some(text) = folder.text(file) else { continue };
        let source = folder.source(file);
        for (name, value) in assignments(&text) {
            if let Some(pack) = local_database(name, value) {
                guesses.packs.add(pack, &source);
            }
            if let Some((pack, address)) = address_without_password(value) {
                guesses.note(&source, &format!("{name} has a password; for the {pack} pack, make it a var: {address}"));
            }
            if value.starts_with("mongodb://localhost") {
                guesses.note(&source, "no pack has MongoDB; the docker pack can run it");
            }
            // Laravel's tests keep away from the real database only while the environment is silent, so `setup`
            // copies its example instead.
            if folder.has("artisan") && (name == "APP_KEY" || !secret::is_secret(name, value)) {
                continue;
            }
            // `vars` holds for the whole VM, where one folder's PORT would be forced on every other.
            let is_own = folder.is_root() || name != "PORT";
            if secret::is_secret(name, value) || (is_own && is_usable(value)) {
                guesses.variable(name, value, &source);
            }
        }
    }
}

fn assignments(text: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (line, next_line) = rest.split_once('\n').unwrap_or((rest, ""));
        let assignment =
            line.split_once('=').map(|(name, value)| (name.trim().trim_start_matches("export ").trim(), value));
        let Some((name, value)) = assignment.filter(|(name, _)| is_name(name)) else {
            rest = next_line;
            continue;
        };
        // A quoted value may run over several lines, none of which is an assignment.
        if let Some((value, after)) = quoted(&rest[line.len() - value.trim_start().len()..]) {
            found.push((name, value));
            rest = after.split_once('\n').map_or("", |(_, next_line)| next_line);
        } else {
            let comment = value.find(" #").or_else(|| value.find("\t#")).unwrap_or(value.len());
            found.push((name, value[..comment].trim()));
            rest = next_line;
        }
    }
    found
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// What stands between the quotes that `text` begins with, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|c| "\"'`".contains(*c))?;
    let inner = &text[1..];
    let (end, _) = inner.match_indices(quote).find(|&(at, _)| quote != '"' || !inner[..at].ends_with('\\'))?;
    Some((&inner[..end], &inner[end + 1..]))
}

/// A variable in the VM wins over the project's own `.env`, so a blank or a placeholder would do harm.
fn is_usable(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let needs_expanding = value.contains(['$', '\\', '\n']);
    let is_placeholder = value.ends_with("-id") || PLACEHOLDERS.iter().any(|mark| value.contains(mark));
    !(value.is_empty() || value == "null" || needs_expanding || is_placeholder)
}

fn local_database(name: &str, value: &str) -> Option<&'static str> {
    let is_local_url = value.contains("://") && (value.contains("localhost") || value.contains("127.0.0.1"));
    let kind =
        if is_local_url { value.split([':', '+']).next()? } else { Some(value).filter(|_| name == "DB_CONNECTION")? };
    pack_for(kind)
}

/// For the URL of a database beside the project, which its password makes a secret: the pack's own, which has none.
fn address_without_password(value: &str) -> Option<(&'static str, &'static str)> {
    let url = url::Url::parse(value).ok().filter(|url| url.password().is_some())?;
    url.host_str().filter(|host| *host == "127.0.0.1" || !host.contains('.'))?;
    let pack = pack_for(url.scheme().split('+').next()?)?;
    ADDRESSES.into_iter().find(|(name, _)| *name == pack)
}

fn pack_for(kind: &str) -> Option<&'static str> {
    match kind {
        "postgres" | "postgresql" | "pgsql" => Some("postgres"),
        "mysql" | "mysql2" | "mariadb" => Some("mysql"),
        "redis" => Some("redis"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_dotenv_writes_them() {
        let text = "# A=0\nexport A = 1 # one\nB=\"two # words\" # c\nC='x\nD=inside\n'\nE=#fff\nF=\nnonsense\nG=a=b";
        let expected =
            [("A", "1"), ("B", "two # words"), ("C", "x\nD=inside\n"), ("E", "#fff"), ("F", ""), ("G", "a=b")];
        assert_eq!(assignments(text), expected);
    }
}
