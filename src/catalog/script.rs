//! Renders the shell scripts in `templates/`.
//!
//! A template is valid shell before and after rendering, so shellcheck can read it. Values stand between single
//! quotes, as in `name='{{ name }}'`, and are escaped for that place. A line that starts with `#%` is a statement.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};

use super::{TEMPLATES, read_embedded};
use crate::error::{Error, Result};

/// Renders `templates/NAME.sh` with values from [`minijinja::context!`].
pub fn render(name: &str, values: Value) -> Result<String> {
    let path = format!("{name}.sh");
    let source = text(&path)?;
    // Its syntax takes far longer to build than a script takes to render.
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| environment().expect("the syntax is valid"));
    let rendered = ENVIRONMENT.render_named_str(&path, source, values);
    rendered.map_err(|error| Error::failed(format!("cannot render {path}: {error}")))
}

/// A file in `templates/` that is no script.
pub fn text(path: &str) -> Result<&'static str> {
    read_embedded(&TEMPLATES, path).ok_or_else(|| Error::failed(format!("no template {path}")))
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // The default opening of a comment, `{#`, is also how shell asks for a length.
    let mut syntax = SyntaxConfig::builder();
    syntax.comment_delimiters("{{#", "#}}").line_statement_prefix("#%").keep_trailing_newline(true);
    environment.set_syntax(syntax.build()?);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&value.to_string().replace('\'', r"'\''"))?));
    Ok(environment)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::host::process::run;

    #[test]
    fn values_stay_text() {
        let text = "it's $(id) `id` \\ \"x\"\n#% for\n{{ y }}";
        let source = "#% for item in items\nprintf %s '{{ item }}' \"${#0}\"\n#% endfor\n";
        let script = environment().unwrap().render_str(source, minijinja::context! { items => vec![text] }).unwrap();
        assert_eq!(run(Command::new("sh").args(["-c", &script])).text().unwrap(), format!("{text}2"));
    }
}
