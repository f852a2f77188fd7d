//! `${NAME:-default}` and its kin, as Compose and Dockerfiles spell them. The host's environment is never looked at.

use std::collections::BTreeMap;

/// Stands where a variable has no value. No command and no variable that holds it gets into a draft.
pub const UNSET: char = '\0';
const MAX_NESTING: usize = 4;
const MAX_TEXT_LENGTH: usize = 4096;
/// Keeps values that are made of each other from doubling without end.
const MAX_VALUE_LENGTH: usize = 300;

pub type Values = BTreeMap<String, String>;

pub fn interpolate(text: &str, values: &Values) -> String {
    if text.len() > MAX_TEXT_LENGTH { UNSET.to_string() } else { expand(text, values, MAX_NESTING) }
}

fn expand(text: &str, values: &Values, nesting: usize) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let (expression, next) = match after.strip_prefix('{') {
            Some(inner) => match closing_brace(inner).filter(|_| nesting > 0) {
                Some(end) => (&inner[..end], &inner[end + 1..]),
                None => return format!("{expanded}{UNSET}"),
            },
            None => split_name(after),
        };
        if expression.is_empty() {
            expanded.push('$');
            rest = next.strip_prefix('$').unwrap_or(next);
            continue;
        }
        let (name, modifier) = split_name(expression);
        let value = values.get(name).filter(|value| !value.is_empty() && value.len() <= MAX_VALUE_LENGTH);
        match (value, modifier.trim_start_matches(':').split_at_checked(1)) {
            (None, Some(("-", other))) | (Some(_), Some(("+", other))) => {
                expanded += &expand(other, values, nesting - 1)
            }
            (None, Some(("+", _))) => {}
            (Some(value), _) => expanded += value,
            (None, _) => expanded.push(UNSET),
        }
        rest = next;
    }
    expanded + rest
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_gives_its_value_its_default_or_the_mark() {
        let values = Values::from([("A".to_owned(), "$B".to_owned()), ("BLANK".to_owned(), String::new())]);
        for (text, expected) in [
            ("$A/${A}/${A:-x}/${A:?say}", "$B/$B/$B/$B"),
            ("${B:-a-b}:${B-1}:${BLANK:-2}", "a-b:1:2"),
            ("${B:-${C:-deep}}!", "deep!"),
            ("${A:+yes}${B:+no}", "yes"),
            ("$$A costs 5$", "$A costs 5$"),
            ("$B ${B:?no-value} ${B", "\0 \0 \0"),
        ] {
            assert_eq!(interpolate(text, &values), expected, "{text}");
        }
    }
}
