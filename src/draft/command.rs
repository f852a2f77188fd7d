//! What a line of shell or a program's source gives away: its port, and whether it migrates.

use super::document::captures;

/// Servers that listen here unless they are told otherwise, whatever `PORT` says.
const USUAL_PORTS: [(&str, u16); 9] = [
    ("runserver", 8000),
    ("runserver_plus", 8000),
    ("uvicorn", 8000),
    ("daphne", 8000),
    ("hypercorn", 8000),
    ("flask", 5000),
    ("flower", 5555),
    ("streamlit", 8501),
    ("rackup", 9292),
];

pub fn port_in_command(command: &str) -> Option<u16> {
    // An address with a scheme is one that the program connects to, except Puma's.
    let words = command.split(' ').filter(|word| !word.contains("://") || word.contains("tcp://"));
    let pattern = r"(?:--port[= ]|\s-p ?|\bPORT=|PORT:-|(?:localhost|\d|\s|\]):|runserver )(\d{2,5})\b";
    first_port(pattern, &Vec::from_iter(words).join(" "))
}

pub fn usual_port(command: &str) -> Option<u16> {
    let words = Vec::from_iter(command.rsplit(['&', ';']).next()?.split_whitespace());
    let serves = |program: &&str| words.contains(program) && (*program != "flask" || words.contains(&"run"));
    USUAL_PORTS.iter().find(|(program, _)| serves(program)).map(|(_, port)| *port)
}

/// The port that a program's source or configuration spells out.
pub fn port_in_code(code: &str) -> Option<u16> {
    let lines: Vec<&str> =
        code.lines().filter(|line| line.len() < 300 && line.contains(|c: char| c.is_ascii_digit())).collect();
    let pattern = concat!(
        r#"(?i)(?:listen\(\s*|\bport['"]?\s*[:=]\s*|port\b[^;]*(?:\|\||\?\?)\s*['"]?"#,
        r#"|"(?:localhost|0\.0\.0\.0|127\.0\.0\.1)?(?::|", )|[01]\], )(\d{4,5})\b"#
    );
    first_port(pattern, &lines.join("\n"))
}

fn first_port(pattern: &str, text: &str) -> Option<u16> {
    captures(pattern, text).iter().filter_map(|port| port.parse().ok()).find(|port| *port != 0)
}

pub fn migrates(command: &str) -> bool {
    let pattern = r"\b(migrate|migrations?[: ](?:run|up|apply)|db upgrade|alembic upgrade|db:prepare)\b";
    !captures(pattern, command).is_empty() && !destroys(command)
}

pub fn works_a_queue(command: &str) -> bool {
    let pattern = r"\b(celery\b.*\b(?:worker|beat)|sidekiq|rq ?worker|resque:work|jobs:work|queue:work|dramatiq)\b";
    !captures(pattern, command).is_empty() && !command.contains("--burst")
}

/// Whether it seems to take a database's contents away.
pub fn destroys(command: &str) -> bool {
    let pattern = r"([\s:](?:rollback|reset|downgrade|drop|flush)|migrat\w*[: ](?:fresh|refresh|undo|down|revert))\b";
    !captures(pattern, command).is_empty()
}

/// The steps before the last, if they migrate and leave the shell as it was, and the last.
pub fn split_off_migration(command: &str) -> (Option<&str>, &str) {
    let is_plain = captures(r#"(["'`(#]|\b(?:cd|export|source|do|then)\b|^\. )"#, command).is_empty();
    let steps = [command.rsplit_once("&&"), command.rsplit_once(';')].into_iter().flatten();
    match steps.min_by_key(|(_, last)| last.len()) {
        Some((before, last)) if is_plain && migrates(before) && !migrates(last) && !last.trim().is_empty() => {
            (Some(before.trim()), last.trim())
        }
        _ => (None, command),
    }
}
