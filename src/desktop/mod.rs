//! The desktop of a VM with that pack: its screen, mouse and keyboard, its browser, and a page that shows it.

mod browser;
mod novnc;
mod outline;
mod viewer;

use std::process::Command;
use std::time::Duration;

use minijinja::context;

pub use self::browser::Browser;
pub use self::novnc::Pages;
pub use self::viewer::Viewer;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::guest::user::{Place, User};
use crate::host::process::run;

pub const PACK: &str = "desktop";
pub const WIDTH: u32 = 1280;
pub const HEIGHT: u32 = 800;
/// In the guest. It goes with a boot, as the programs do.
const FOLDER: &str = "/run/bothy/user/desktop";
const START_LIMIT: Duration = Duration::from_secs(900);
const PNG_MARK: &[u8] = b"\x89PNG\r\n\x1a\n";
const MAX_PNG_BYTES: usize = 16 << 20;

/// One that runs.
pub struct Desktop(User);

impl Desktop {
    pub fn start(user: User) -> Result<Self> {
        Self(user).started(None)
    }

    /// With the browser's driver on `port`.
    fn started(self, port: Option<u16>) -> Result<Self> {
        let script = render("guest/desktop", context! { folder => FOLDER, width => WIDTH, height => HEIGHT, port })?;
        let started = run(&mut self.command(&["bash", "-c", &script])).limit(START_LIMIT).text();
        started.map(|_| self).map_err(|error| match error.is_cancelled() {
            true => error,
            false => Error { message: "the desktop does not start".to_owned(), ..error },
        })
    }

    /// As after a login, so that what it starts has the project's variables.
    fn command(&self, words: &[&str]) -> Command {
        let argv = Vec::from_iter(["env", "DISPLAY=:1"].iter().chain(words).map(|word| (*word).to_owned()));
        self.0.connection.entry(self.0.entry(Place::default(), &argv))
    }

    /// As PNG.
    pub fn screenshot(&self) -> Result<Vec<u8>> {
        checked_png(run(&mut self.command(&["scrot", "--silent", "--pointer", "-"])).capture()?.success()?)
    }

    fn act(&self, at: Option<(u32, u32)>, words: &[&str], input: &str) -> Result<()> {
        if let Some((x, y)) = at.filter(|(x, y)| *x >= WIDTH || *y >= HEIGHT) {
            return Err(Error::usage(format!("{x},{y} is outside the screen of {WIDTH} by {HEIGHT} pixels")));
        }
        let place = at.map(|(x, y)| ["mousemove".to_owned(), x.to_string(), y.to_string()]);
        let place = place.iter().flatten().map(String::as_str);
        let mut xdotool =
            self.command(&Vec::from_iter(["xdotool"].into_iter().chain(place).chain(words.iter().copied())));
        let finished = run(&mut xdotool).input(input).capture()?;
        // It passes over a key that it does not know, and succeeds.
        if finished.complaint.contains("No such key") {
            return Err(
                Error::usage("there is no such key").hint("use X's names, such as Return, Tab, ctrl+l or Page_Down")
            );
        }
        finished.success().map(drop)
    }

    /// X counts the left button as 1, the middle one as 2, the right one as 3, and the wheel from 4 to 7.
    pub fn click(&self, at: (u32, u32), button: u8, count: u8) -> Result<()> {
        self.act(Some(at), &["click", "--repeat", &count.to_string(), &button.to_string()], "")
    }

    pub fn type_text(&self, text: &str) -> Result<()> {
        self.act(None, &["type", "--file", "-"], text)
    }

    /// Such as `ctrl+l`.
    pub fn press(&self, keys: &str) -> Result<()> {
        let is_a_chord =
            !keys.is_empty() && keys.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+_".contains(&byte));
        if !is_a_chord {
            return Err(
                Error::usage(format!("`{keys}` is not a key or chord")).hint("give one, such as Return or ctrl+l")
            );
        }
        self.act(None, &["key", keys], "")
    }

    /// Its stdin and stdout speak VNC.
    fn screen(&self) -> Command {
        self.command(&["socat", "STDIO", &format!("UNIX-CONNECT:{FOLDER}/vnc")])
    }
}

fn checked_png(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let is_one = bytes.starts_with(PNG_MARK) && bytes.len() <= MAX_PNG_BYTES;
    if is_one { Ok(bytes) } else { Err(Error::failed("the guest has sent no picture")) }
}
