//! Writes guesses as commented YAML, in which the repository's text stays text.

use std::fmt::Write;

use super::Draft;
use super::guesses::{Guess, Guesses, List};
use super::services::Service;
use super::variables::Variable;
use crate::project::Origin;

const HEADER: &str = "# Drafted by `bothy init --project`. Each guess names the file it came from.\n";
const NOTHING_FOUND: &str =
    "# Nothing here says what the project needs. `bothy packs` and `bothy recipes` list what there is.\npacks: []\n";
const MAX_COMMENT_LENGTH: usize = 240;

pub fn render(guesses: &Guesses, problems: Vec<String>, max_items: usize) -> Draft {
    let mut page = Page { text: String::new(), notes: problems, max_items };
    page.notes.extend(guesses.notes.iter().cloned());
    guesses.from.iter().for_each(|(origin, source)| page.origin(origin, source));
    page.list("packs", &guesses.packs);
    page.section("tools", guesses.tools.iter().map(|(name, guess)| (entry(name, &guess.value), &guess.source)));
    page.list("apt", &guesses.apt);
    for (key, guess) in &guesses.size {
        let _ = writeln!(page.text, "{key}: {}  # {}", guess.value, comment(&guess.source));
    }
    page.section(
        "vars",
        guesses.vars.iter().map(|variable| (entry(&variable.name, &variable.value), &variable.source)),
    );
    page.list("secrets", &guesses.secrets);
    page.list("path", &guesses.path);
    let port = |guess: &Guess| if guess.value.contains(':') { scalar(&guess.value) } else { guess.value.clone() };
    page.section("ports", guesses.ports.0.iter().map(|guess| (format!("- {}", port(guess)), &guess.source)));
    page.list("setup", &guesses.setup);
    if !guesses.services.is_empty() {
        page.line("services:", "");
        guesses.services.iter().for_each(|service| page.service(service));
    }

    let mut text = format!("{HEADER}{}", if page.text.is_empty() { NOTHING_FOUND } else { &page.text });
    let mut notes: Vec<String> = page.notes.iter().take(max_items).map(|note| comment(note)).collect();
    if page.notes.len() > notes.len() {
        notes.push("further notes were left out".to_owned());
    }
    if !notes.is_empty() {
        text.push_str("\n# Notes:\n");
        text.extend(notes.iter().map(|note| format!("# - {note}\n")));
    }
    Draft { text, notes }
}

struct Page {
    text: String,
    notes: Vec<String>,
    max_items: usize,
}

impl Page {
    fn list(&mut self, key: &str, list: &List) {
        self.section(key, list.0.iter().map(|guess| (format!("- {}", scalar(&guess.value)), &guess.source)));
    }

    fn origin(&mut self, origin: &Origin, source: &str) {
        let Origin::Build { dockerfile, context, target, args } = origin else {
            return self.line(&entry("from", origin.title()), source);
        };
        self.line("from:", source);
        let keys = [("dockerfile", dockerfile), ("context", context)]
            .into_iter()
            .chain(target.iter().map(|it| ("target", it)));
        let keys = keys.map(|(key, value)| entry(key, value)).chain((!args.is_empty()).then(|| "args:".to_owned()));
        let args = args.iter().map(|(name, value)| format!("  {}", entry(name, value)));
        keys.chain(args).for_each(|key| self.line(&format!("  {key}"), ""));
    }

    fn service(&mut self, service: &Service) {
        let mut keys = Vec::new();
        if !service.folder.is_empty() {
            let start = if service.folder.starts_with('~') { "./" } else { "" };
            keys.push(entry("cwd", &format!("{start}{}", service.folder)));
        }
        let max_vars = self.max_items / 2;
        if service.vars.len() > max_vars {
            self.notes.insert(0, format!("`{}` shows only its first {max_vars} variables", service.name));
        }
        keys.extend((!service.vars.is_empty()).then(|| "vars:".to_owned()));
        keys.extend(
            service.vars.iter().take(max_vars).map(|Variable { name, value, .. }| format!("  {}", entry(name, value))),
        );
        if !service.needs.is_empty() {
            keys.push(format!("needs: [{}]", Vec::from_iter(service.needs.iter().map(|need| scalar(need))).join(", ")));
        }
        let ready =
            if service.must_finish { Some("exit".to_owned()) } else { service.port().map(|port| port.to_string()) };
        // Some give up with code 0, which would count as done.
        let never_ends = ready.is_none() && super::command::works_a_queue(&service.run);
        keys.extend(never_ends.then(|| "restart: always".to_owned()));
        keys.extend(ready.map(|ready| format!("ready: {ready}")));
        if keys.is_empty() {
            return self.line(&format!("  {}", entry(&service.name, &service.run)), &service.source);
        }
        self.line(&format!("  {}:", scalar(&service.name)), &service.source);
        [entry("run", &service.run)].iter().chain(&keys).for_each(|key| self.line(&format!("    {key}"), ""));
    }

    /// Each line comes with its source.
    fn section<'a>(&mut self, key: &str, lines: impl Iterator<Item = (String, &'a String)>) {
        let mut lines: Vec<_> = lines.collect();
        if lines.len() > self.max_items {
            lines.truncate(self.max_items);
            self.notes.insert(0, format!("`{key}` shows only the first {} that were found", self.max_items));
        }
        let Some((_, first)) = lines.first() else { return };
        let has_one_source = lines.len() > 1 && lines.iter().all(|(_, source)| source == first);
        self.line(&format!("{key}:"), if has_one_source { first } else { "" });
        for (line, source) in &lines {
            self.line(&format!("  {line}"), if has_one_source { "" } else { source });
        }
    }

    fn line(&mut self, line: &str, source: &str) {
        let _ = match source {
            "" => writeln!(self.text, "{line}"),
            source => writeln!(self.text, "{line}  # {}", comment(source)),
        };
    }
}

fn entry(key: &str, value: &str) -> String {
    format!("{}: {}", scalar(key), scalar(value))
}

/// Bare where every YAML reader takes it for the same string, else in double quotes.
fn scalar(text: &str) -> String {
    let is_keyword = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", ".inf", ".nan"]
        .iter()
        .any(|keyword| text.eq_ignore_ascii_case(keyword));
    let begins_plainly = text.starts_with(|c: char| c.is_ascii_alphabetic() || "(/_".contains(c))
        || text.starts_with("./")
        || text.starts_with(". ")
        || text.starts_with(".venv/");
    let is_bare = begins_plainly
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " &'()+-./:;<=>@_|$".contains(c))
        && !(is_keyword || text.contains(": ") || text.ends_with([':', ' ']));
    if is_bare { text.to_owned() } else { format!("\"{}\"", escaped(&text.replace('\\', "\\\\").replace('"', "\\\""))) }
}

fn comment(text: &str) -> String {
    let short: String = text.chars().take(MAX_COMMENT_LENGTH).collect();
    // An editor obeys its mode line in any comment.
    escaped(&short).replace("$schema", "\\u0024schema") + if short.len() < text.len() { "…" } else { "" }
}

/// Spells out what does not print, and what the reader of project files counts even in quotes and comments: aliases,
/// brackets and commas.
fn escaped(text: &str) -> String {
    let is_crowded = text.matches(['[', '{']).count() > 3 || text.matches(',').count() > 12;
    let mut safe = String::new();
    let mut characters = text.chars().peekable();
    while let Some(c) = characters.next() {
        let is_alias =
            c == '*' && characters.peek().is_some_and(|&next| next.is_ascii_alphanumeric() || "-_".contains(next));
        let prints = c.is_ascii_graphic() || c.is_alphanumeric() || c.escape_debug().len() == 1;
        let _ = match u32::from(c) {
            _ if c == '\n' => write!(safe, "\\n"),
            _ if prints && !is_alias && !(is_crowded && "[{,".contains(c)) => write!(safe, "{c}"),
            code @ ..0x10000 => write!(safe, "\\u{code:04x}"),
            code => write!(safe, "\\U{code:08x}"),
        };
    }
    safe
}
