//! The examples that stand in for `.env` and its like, which are never read.

use super::addresses::pack_for;
use super::guesses::Guesses;
use super::interpolation::{Values, interpolate};
use super::repository::Folder;
use super::secret;
use super::variables::{Origin, Variable, is_usable};

const FILES: [&str; 2] = [".env.local", ".env"];
const EXAMPLE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];

pub struct Example {
    source: String,
    /// What it is the example of, from the root.
    file: String,
    pub values: Vec<(String, String)>,
}

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    // Laravel's tests keep away from the real database only while the environment is silent. Its copy needs a key,
    // so it is made after the install.
    let is_laravel = folder.has("artisan");
    for example in FILES.iter().filter_map(|file| example_of(folder, file)) {
        if !is_laravel {
            example.copy(guesses);
        }
        for variable in example.variables(if is_laravel { Origin::File } else { Origin::Example }) {
            if let Some(pack) = pack_for(&variable.value).filter(|_| variable.name == "DB_CONNECTION") {
                guesses.packs.add(pack, &example.source);
            }
            // `vars` holds for the whole VM, where one folder's PORT would be forced on every other.
            let is_own = folder.is_root() || variable.name != "PORT";
            if is_own && !(is_laravel && variable.name == "APP_KEY") {
                guesses.variable(variable);
            }
        }
    }
}

/// What the folder's `.env` will hold, as far as it may be shown.
pub fn public_values(folder: &Folder) -> Values {
    example_of(folder, ".env").map(|example| example.public_values()).unwrap_or_default()
}

pub fn example_of(folder: &Folder, file: &str) -> Option<Example> {
    let (parent, name) = file.split_at(file.rfind('/').map_or(0, |slash| slash + 1));
    let (bare, stem) = (name.trim_start_matches('.'), name.strip_suffix(".env"));
    let spellings = EXAMPLE_WORDS.iter().flat_map(|word| {
        let around = stem.into_iter().flat_map(move |stem| [format!("{stem}.{word}.env"), format!("{stem}{word}.env")]);
        let after = [".", "-", "_"].map(|joint| format!("{name}{joint}{word}"));
        after.into_iter().chain([format!("{bare}.{word}")]).chain(around)
    });
    // Compose may be given the example itself.
    let itself = stem.unwrap_or(name).rsplit(['.', '-', '_']).next().is_some_and(|last| EXAMPLE_WORDS.contains(&last));
    let mut paths = itself.then(|| name.to_owned()).into_iter().chain(spellings).map(|name| format!("{parent}{name}"));
    let (path, text) =
        paths.find_map(|path| folder.has(&path).then(|| folder.text(&path)).flatten().map(|text| (path, text)))?;
    let values = assignments(&text).into_iter().take(Guesses::MAX_VARIABLES);
    let values = values.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Some(Example { source: folder.source(&path), file: folder.source(file), values })
}

impl Example {
    pub fn copy(&self, guesses: &mut Guesses) {
        if self.source != self.file {
            guesses.copy_example(&self.source, &self.file);
        }
    }

    /// Values are literal, except that an address may be made of the others.
    pub fn variables(&self, origin: Origin) -> Vec<Variable> {
        let values = self.public_values();
        let expanded = |value: &String| {
            if value.contains("://") && value.contains("${") { interpolate(value, &values) } else { value.clone() }
        };
        self.values.iter().map(|(name, value)| Variable::new(name, &expanded(value), &self.source, origin)).collect()
    }

    fn public_values(&self) -> Values {
        self.values
            .iter()
            .filter(|(name, value)| is_usable(value) && !secret::is_secret(name, value))
            .cloned()
            .collect()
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
