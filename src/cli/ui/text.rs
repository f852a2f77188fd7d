//! How numbers, times, paths and prose are written.

use std::path::Path;

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub fn home_as_tilde(path: &Path) -> String {
    let below_home = std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    below_home.as_deref().unwrap_or(path).display().to_string()
}

pub fn wrapped(text: &str, columns: usize, indent: usize) -> String {
    if columns == usize::MAX {
        return text.to_owned();
    }
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(columns).subsequent_indent(&indent).break_words(false);
    let options = options.word_separator(textwrap::WordSeparator::Custom(words_and_commands));
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// A command in backticks counts as one word, so that it can be copied.
fn words_and_commands(line: &str) -> Box<dyn Iterator<Item = textwrap::core::Word<'_>> + '_> {
    let mut in_command = false;
    let ends_word = move |character| {
        in_command ^= character == '`';
        character == ' ' && !in_command
    };
    Box::new(line.split_inclusive(ends_word).map(textwrap::core::Word::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_breaks_between_words_and_never_inside_a_path_or_a_command() {
        let text = "\x1b[33mwarning: \x1b[0mcannot read /home/ada/my-long-project now";
        assert_eq!(wrapped(text, 20, 2), "\x1b[33mwarning: \x1b[0mcannot read\n  /home/ada/my-long-project\n  now");
        assert_eq!(wrapped(text, usize::MAX, 2), text);
        assert_eq!(wrapped("then run `bothy up --yes` again", 20, 2), "then run\n  `bothy up --yes`\n  again");
    }
}
