//! The only code that prints, prompts or draws. Data goes to stdout, all else to stderr.
//!
//! Any text may come from a guest or an untrusted file, so every method makes it safe first.

mod spinner;
mod table;
mod text;

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use console::{Style, Term};
use serde_json::{Value, json};

use self::spinner::Spinner;
pub use self::text::{counted, home_as_tilde, local_time, wrapped};
use crate::error::{Error, Kind, Result};
use crate::host::{cancel, locked, wait};
use crate::progress::Progress;
use crate::safe;

const JSON_VERSION: u32 = 1;
const ANSWER_LIMIT: Duration = Duration::from_secs(24 * 3600);

/// What a piece of text means. Output must read as well without colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Bold,
    Dim,
    Good,
    Warn,
    Bad,
    /// Something to type.
    Command,
}

impl Tone {
    fn paint(self, text: &str) -> String {
        let style = Style::new().for_stderr();
        let style = match self {
            Self::Plain => style,
            Self::Bold => style.bold(),
            Self::Dim => style.dim(),
            Self::Good => style.green(),
            Self::Warn => style.yellow(),
            Self::Bad => style.red().bold(),
            Self::Command => style.cyan(),
        };
        style.apply_to(text).to_string()
    }
}

#[derive(Default)]
pub struct Ui {
    json: bool,
    failure_fields: Mutex<Value>,
    spinner: Mutex<Option<Spinner>>,
    /// The start of a character whose end the next call of [`Ui::raw`] brings.
    held_back: Mutex<Vec<u8>>,
    stdout_error: OnceLock<io::Error>,
}

impl Ui {
    pub fn new(json: bool) -> Self {
        let mut ui = Self::default();
        ui.json = json;
        ui
    }

    /// A line on stderr.
    pub fn say(&self, message: &str) {
        self.styled_line(&[(Tone::Plain, message)]);
    }

    /// A line on stderr, from pieces that are joined as they are.
    pub fn styled_line(&self, pieces: &[(Tone, &str)]) {
        self.write_stderr(&pieces.iter().map(|(tone, text)| tone.paint(&safe::text(text))).collect::<String>());
    }

    /// Sentences on stderr, which a terminal gets broken between words. Not for a command to copy.
    fn prose(&self, (label_tone, label): (Tone, &str), (tone, text): (Tone, &str)) {
        self.write_stderr(&wrapped(
            &(label_tone.paint(label) + &tone.paint(&safe::text(text))),
            self.message_columns(),
            2,
        ));
    }

    /// A title and its items, on stderr.
    pub fn list(&self, title: &str, items: &[String]) {
        self.styled_line(&[(Tone::Bold, title)]);
        items.iter().for_each(|item| self.write_stderr(&format!("  {}", safe::line(item))));
    }

    /// A line of data on stdout.
    pub fn print(&self, line: &str) {
        self.write_stdout(format!("{}\n", safe::text(line)).as_bytes());
    }

    /// A line of data on stdout, whose `text` a terminal gets in a column beside `head`.
    pub fn print_beside(&self, head: &str, text: &str) {
        self.print(&wrapped(&format!("{head}{text}"), self.data_columns(), head.len()));
    }

    /// A piece of a log on stdout: byte for byte, unless a terminal would act on it.
    pub fn raw(&self, bytes: &[u8]) {
        if !io::stdout().is_terminal() {
            return self.write_stdout(bytes);
        }
        let mut pending = locked(&self.held_back);
        pending.extend_from_slice(bytes);
        let whole = safe::whole_characters(&pending);
        let text = safe::log(&String::from_utf8_lossy(&pending[..whole]), console::colors_enabled());
        pending.drain(..whole);
        self.write_stdout(text.as_bytes());
    }

    /// Whether stdout takes no more, so that following a log is pointless.
    pub fn stdout_closed(&self) -> bool {
        self.stdout_error.get().is_some()
    }

    /// Fails if data was lost. A reader that has gone wanted no more of it.
    pub fn check_stdout(&self) -> Result<()> {
        let lost = self.stdout_error.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        lost.map_or(Ok(()), |error| Err(Error::failed(format!("cannot write the output: {error}"))))
    }

    /// An object on stdout, with the version of its format added.
    pub fn json(&self, object: Value) {
        let object = merged(object, json!({"version": JSON_VERSION}));
        self.write_stdout(format!("{}\n", safe::json(&format!("{object:#}"))).as_bytes());
    }

    pub fn table(&self, headers: &[&str], rows: Vec<Vec<String>>) {
        self.shrinking_table(headers, rows, &[]);
    }

    /// On a terminal that is too narrow, the `spare` columns are left out, in their order, until the rest fits.
    pub fn shrinking_table(&self, headers: &[&str], rows: Vec<Vec<String>>, spare: &[&str]) {
        self.write_stdout(table::fitted(headers, rows, spare, self.data_columns()).as_bytes());
    }

    /// The width of stderr, which is unlimited off a terminal.
    pub fn message_columns(&self) -> usize {
        columns_of(&Term::stderr())
    }

    /// The width of stdout, likewise.
    pub fn data_columns(&self) -> usize {
        columns_of(&Term::stdout())
    }

    /// Whether a command in a guest should get a terminal.
    pub fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    pub fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// For a terminal only.
    pub fn ask_hidden(&self, prompt: &str) -> Result<String> {
        self.finish();
        let before = rustix::termios::tcgetattr(io::stdin()).map_err(io::Error::from)?;
        let prompt = safe::line(prompt).to_string();
        let answer =
            self.await_answer(|| Ok(dialoguer::Password::new().with_prompt(prompt).report(false).interact()?));
        rustix::termios::tcsetattr(io::stdin(), rustix::termios::OptionalActions::Now, &before)
            .map_err(io::Error::from)?;
        answer
    }

    /// Asks a question that defaults to No.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        self.finish();
        if !self.can_ask() {
            let error = Error::new(Kind::NeedsApproval, "this needs approval, and there is no terminal to ask on");
            return Err(error.hint("run it again with --yes to approve"));
        }
        cancel::check()?;
        // A key that was pressed before the question appeared is no answer to it.
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        io::stderr().write_all(format!("{} [y/N] ", safe::line(question)).as_bytes())?;
        let answer = self.await_answer(|| io::stdin().lines().next().transpose())?;
        if answer.is_none() {
            self.say("");
        }
        // The whole line counts: a command that was typed here by mistake may well hold a y.
        Ok(answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase())))
    }

    /// Reads on a thread of its own: Ctrl-C only sets a flag, which the read would outlast.
    fn await_answer<T: Send + 'static>(&self, read: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
        let reading = std::thread::spawn(read);
        wait::until_true("an answer", ANSWER_LIMIT, || Ok(reading.is_finished())).inspect_err(|_| self.say(""))?;
        Ok(reading.join().map_err(|_| Error::cancelled())??)
    }

    /// Should the command fail from here on, its JSON has these fields beside `error`.
    pub fn report_with_failure(&self, fields: Value) {
        *locked(&self.failure_fields) = fields;
    }

    pub fn fail(&self, error: &Error) {
        self.end_step(false);
        match error.kind {
            Kind::Status(_) => return,
            Kind::Cancelled => self.say("Cancelled."),
            _ => self.prose((Tone::Bad, "error: "), (Tone::Bold, &error.message)),
        }
        for line in error.detail.iter().flat_map(|detail| detail.lines()) {
            self.write_stderr(format!("  {}", safe::log(line, false)).trim_end());
        }
        for hint in &error.hints {
            let (label, text) = ((Tone::Command, "hint: "), (Tone::Plain, hint.as_str()));
            // Without backticks, all of it may be a command.
            if hint.contains('`') { self.prose(label, text) } else { self.styled_line(&[label, text]) }
        }
        if self.json {
            let Error { kind, message, detail, hints } = error;
            let exit_code = kind.exit_code();
            let error =
                json!({"kind": kind, "exit_code": exit_code, "message": message, "detail": detail, "hints": hints});
            self.json(merged(locked(&self.failure_fields).take(), json!({"error": error})));
        }
    }

    fn end_step(&self, succeeded: bool) {
        let spinner = locked(&self.spinner).take();
        if let Some(spinner) = spinner {
            self.write_stderr(&spinner.end(succeeded));
        }
    }

    fn write_stderr(&self, safe_line: &str) {
        // One write, so that lines stay whole when several processes share a log.
        self.clear_of_spinner(|| drop(io::stderr().write_all(format!("{safe_line}\n").as_bytes())));
    }

    fn write_stdout(&self, safe_bytes: &[u8]) {
        self.clear_of_spinner(|| {
            let mut stdout = io::stdout().lock();
            if let Err(error) = stdout.write_all(safe_bytes).and_then(|()| stdout.flush()) {
                self.stdout_error.get_or_init(|| error);
            }
        });
    }

    fn clear_of_spinner(&self, write: impl FnOnce()) {
        match &*locked(&self.spinner) {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }
}

impl Progress for Ui {
    fn step(&self, title: &str) {
        self.finish();
        if io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") {
            *locked(&self.spinner) = Some(Spinner::begin(title));
        } else {
            self.write_stderr(&format!("==> {}", safe::line(title)));
        }
    }

    fn linger(&self, title: &str) {
        if io::stderr().is_terminal() {
            self.step(title);
        }
    }

    fn finish(&self) {
        self.end_step(true);
    }

    fn bytes(&self, done: u64, total: Option<u64>) {
        if let Some(spinner) = &mut *locked(&self.spinner) {
            spinner.set_bytes(done, total);
        }
    }

    fn activity(&self, line: &str) {
        if let Some(spinner) = &mut *locked(&self.spinner) {
            spinner.set_activity(line);
        }
    }

    fn output(&self, line: &str) {
        self.write_stderr(&safe::log(line, console::colors_enabled_stderr()));
    }

    fn note(&self, message: &str) {
        self.prose((Tone::Dim, "note: "), (Tone::Plain, message));
    }

    fn warn(&self, message: &str) {
        self.prose((Tone::Warn, "warning: "), (Tone::Plain, message));
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        self.end_step(!std::thread::panicking());
    }
}

fn merged(first: Value, second: Value) -> Value {
    let objects = [first, second].into_iter().filter_map(|value| match value {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    Value::Object(objects.flatten().collect())
}

fn columns_of(stream: &Term) -> usize {
    stream.size_checked().filter(|_| stream.is_term()).map_or(usize::MAX, |(_, columns)| columns.into())
}
