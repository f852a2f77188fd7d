//! The secrets that the guest holds, in all the forms in which a program may print them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::time::{Duration, SystemTime};

use memchr::memmem;

use super::names_in;
use crate::guest_program::system_path;
use crate::protocol::home::{KINDS, SECRETS};

const MAX_VALUE_BYTES: u64 = 128 << 10;
const SHORTEST_VALUE: usize = 4;
/// A part is more often an everyday word, such as the `false` in a .env.
const SHORTEST_PART: usize = 6;
/// Two changes of a folder within this time may leave it the same timestamp.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Secrets {
    pub forms: BTreeSet<Vec<u8>>,
    values: BTreeSet<Vec<u8>>,
    /// The folders' timestamps when they were last read, if those had settled.
    read_at: Option<[Option<SystemTime>; 3]>,
}

impl Secrets {
    /// Returns whether there are new forms. A task may print a value before its delivery is announced.
    pub fn refresh(&mut self, was_delivered: bool) -> bool {
        let folders = KINDS.map(|kind| system_path(SECRETS).join(kind));
        let times = folders.each_ref().map(|folder| folder.metadata().and_then(|folder| folder.modified()).ok());
        if !was_delivered && self.read_at == Some(times) {
            return false;
        }
        let has_settled = |time: &SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > SETTLING;
        self.read_at = times.iter().flatten().all(has_settled).then_some(times);
        let known = self.forms.len();
        for (kind, folder) in KINDS.into_iter().zip(folders) {
            for path in names_in(&folder).map(|name| folder.join(name)).filter(|path| path.is_file()) {
                let mut value = Vec::with_capacity(4096);
                let _ = File::open(path).and_then(|file| file.take(MAX_VALUE_BYTES).read_to_end(&mut value));
                let password = memmem::rfind(&value, b"\npassword=").filter(|_| kind == "git");
                self.add(value[password.map_or(0, |at| at + "\npassword=".len())..].trim_ascii());
            }
        }
        self.forms.len() > known
    }

    fn add(&mut self, value: &[u8]) {
        let is_placeholder = |id: &[u8]| id.len() == 32 && id.iter().all(u8::is_ascii_hexdigit);
        let gives_nothing_away = value == b"/run/bothy/user/agent.sock"
            || value.strip_prefix(b"bothy_placeholder_").is_some_and(is_placeholder);
        if value.len() < SHORTEST_VALUE || gives_nothing_away || !self.values.insert(value.into()) {
            return;
        }
        self.forms.insert(value.into());
        // A binary file has neither lines nor quoting.
        if !value.contains(&0) {
            let parts = parts(value).into_iter().filter(|part| part.len() >= SHORTEST_PART);
            let texts = BTreeSet::from_iter(parts.chain([value.into()]));
            self.forms.extend(texts.iter().flat_map(|text| spellings(text)).filter(|form| form.len() >= 3));
        }
    }
}

/// Whether bash would quote the byte at this place.
fn is_special(text: &[u8], at: usize) -> bool {
    match text[at] {
        b'#' => at == 0,
        b'~' => at == 0 || b"=:".contains(&text[at - 1]),
        byte => byte.is_ascii_whitespace() || br#"'"\|&;()<>!{}*[?]^$`"#.contains(&byte),
    }
}

fn replaced(text: &[u8], escape: impl Fn(usize, u8) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    for (at, &byte) in text.iter().enumerate() {
        result.extend_from_slice(escape(at, byte).as_deref().unwrap_or(&[byte]));
    }
    result
}

/// As it is, and as `set -x`, `export -p`, `printf %q` and JSON spell it.
fn spellings(text: &[u8]) -> [Vec<u8>; 13] {
    let single_quoted = |text: &[u8]| replaced(text, |_, byte| (byte == b'\'').then(|| br"'\''".into()));
    let words = Vec::from_iter(text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    let trace = |word: &&[u8]| match (0..word.len()).any(|at| is_special(word, at)) {
        true => [b"'", &single_quoted(word)[..], b"'"].concat(),
        false => word.to_vec(),
    };
    let traced = Vec::from_iter(words.iter().map(trace)).join(&b' ');
    let traced = traced.strip_prefix(b"'").unwrap_or(&traced);
    let named = |byte: u8, bytes: &[u8], names: &[u8]| Some(vec![b'\\', names[memchr::memchr(byte, bytes)?]]);
    let dollar_quoted = |is_octal: fn(u8) -> bool| {
        replaced(text, |_, byte| {
            let octal = || is_octal(byte).then(|| format!("\\{byte:03o}").into());
            named(byte, b"\x07\x08\x1b\x0c\n\r\t\x0b\\'", br"abEfnrtv\'").or_else(octal)
        })
    };
    let backslashed = |is_escaped: &dyn Fn(usize, u8) -> bool| {
        replaced(text, |at, byte| is_escaped(at, byte).then(|| vec![b'\\', byte]))
    };
    [
        text.into(),
        words.join(&b' '),
        single_quoted(text),
        traced.strip_suffix(b"'").unwrap_or(traced).into(),
        dollar_quoted(|byte| byte.is_ascii_control()),
        dollar_quoted(|byte| !(b' '..=b'~').contains(&byte)),
        json(text, |_| false, "/"),
        // As Python, PHP and Go do by default.
        json(text, |letter| letter > '~', "/"),
        json(text, |letter| !letter.is_ascii(), r"\/"),
        json(text, |letter| "&<>\u{2028}\u{2029}".contains(letter), "/"),
        backslashed(&|_, byte| !matches!(byte, 1 | 0x80..=0xbf)),
        backslashed(&|_, byte| br#"\"$`"#.contains(&byte)),
        // A first `#` or `~` is escaped only at the start of a word, and this form is found in either case.
        backslashed(&|at, byte| byte == b',' || (is_special(text, at) && !(at == 0 && b"#~".contains(&byte)))),
    ]
}

fn json(text: &[u8], is_numbered: fn(char) -> bool, slash: &str) -> Vec<u8> {
    let spell = |letter: char| match "\x08\x0c\n\r\t\\\"".find(letter) {
        Some(at) => format!("\\{}", &r#"bfnrt\""#[at..=at]),
        None if letter == '/' => slash.to_owned(),
        None if letter < ' ' || is_numbered(letter) => {
            letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
        None => letter.into(),
    };
    String::from_utf8_lossy(text).chars().map(spell).collect::<String>().into()
}

/// Its lines, and what they assign as in a .env, YAML or JSON.
fn parts(value: &[u8]) -> Vec<Vec<u8>> {
    let (mut parts, mut quoted) = (Vec::new(), Vec::new());
    for line in value.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii) {
        parts.push(line.to_vec());
        // The last line of a value in quotes.
        if let [text @ .., b'"' | b'\''] = line
            && memchr::memchr2(b'"', b'\'', text).is_none()
        {
            parts.push(text.into());
        }
        let after =
            |word: &[u8]| line.strip_prefix(word).filter(|rest| rest.first().is_some_and(u8::is_ascii_whitespace));
        let exported = after(b"export").or(after(b"-"));
        match exported.and_then(|rest| assigned(rest.trim_ascii())).or_else(|| assigned(line)) {
            Some([b'"', rest @ ..]) => quoted.push(until_closing_quote(rest)),
            Some([b'\'', rest @ ..]) => quoted.extend(rest.split(|&byte| byte == b'\'').next()),
            Some(text) => {
                let comment = text.windows(2).position(|two| two[0].is_ascii_whitespace() && two[1] == b'#');
                parts.push(text[..comment.unwrap_or(text.len())].trim_ascii().into());
            }
            None => {}
        }
    }
    let members = memmem::find_iter(value, b"\":").filter_map(|at| value[at + 2..].trim_ascii().strip_prefix(b"\""));
    for text in quoted.into_iter().chain(members.map(until_closing_quote)) {
        let (mut bytes, mut plain, mut start) = (text.iter().copied(), Vec::new(), 0);
        while let Some(byte) = bytes.next() {
            let escaped = if byte == b'\\' { bytes.next() } else { None };
            plain.push(if escaped == Some(b'n') { b'\n' } else { escaped.unwrap_or(byte) });
        }
        parts.extend([text.into(), plain]);
        for end in memmem::find_iter(text, br"\n").chain([text.len()]) {
            parts.push(text[start..end].into());
            start = end + 2;
        }
    }
    parts
}

/// What follows `KEY=` or `KEY: `.
fn assigned(line: &[u8]) -> Option<&[u8]> {
    let key = line.iter().take_while(|&&byte| byte != b'=' && !byte.is_ascii_whitespace()).count();
    (1..=key).find_map(|end| match line[end..].trim_ascii_start() {
        [b'=', rest @ ..] | [b':', b' ' | b'\t', rest @ ..] => Some(rest.trim_ascii_start()),
        _ => None,
    })
}

fn until_closing_quote(text: &[u8]) -> &[u8] {
    let mut end = 0;
    while end < text.len() && text[end] != b'"' {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    &text[..end.min(text.len())]
}
