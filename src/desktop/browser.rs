//! Chromium on the desktop, through its own WebDriver server.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Desktop, FOLDER, HEIGHT, START_LIMIT, WIDTH, checked_png, outline};
use crate::error::{Error, Kind, Result};
use crate::guest::user::User;
use crate::host::process::run;

/// Not the driver's usual one, which a project's own tests may want.
const PORT: u16 = 9514;
/// The key of an element in WebDriver's JSON.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const PAGE_LIMIT_MILLISECONDS: u32 = 300_000;
const MAX_MESSAGES: usize = 100;
const MAX_MESSAGE_CHARACTERS: usize = 1000;

pub struct Browser {
    desktop: Desktop,
    session: String,
}

fn shortened(text: &Value) -> String {
    text.as_str().unwrap_or_default().chars().take(MAX_MESSAGE_CHARACTERS).collect()
}

impl Browser {
    /// The one that an earlier call has left open, or else a new one.
    pub fn start(user: User) -> Result<Self> {
        let (desktop, note) = (Desktop(user).started(Some(PORT))?, format!("{FOLDER}/session"));
        let known = run(&mut desktop.command(&["cat", &note])).text().unwrap_or_default();
        let mut browser = Self { desktop, session: known.chars().filter(char::is_ascii_hexdigit).take(64).collect() };
        if !browser.session.is_empty() && browser.has_a_window() {
            return Ok(browser);
        }
        let size = format!("--window-size={WIDTH},{HEIGHT}");
        let options = json!({
            "args": ["--disable-gpu", "--window-position=0,0", size],
            "excludeSwitches": ["enable-automation"],
            "browserStartupTimeout": PAGE_LIMIT_MILLISECONDS,
        });
        let wanted = json!({
            "goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "WARNING"},
            "timeouts": {"pageLoad": PAGE_LIMIT_MILLISECONDS}, "unhandledPromptBehavior": "accept",
        });
        let opened = browser.request("POST", "session", &json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session = shortened(&opened["sessionId"]);
        run(&mut browser.desktop.command(&["tee", &note])).input(&browser.session).text()?;
        Ok(browser)
    }

    /// It turns to the newest, which a click may have opened. One that the user has closed is ended.
    fn has_a_window(&self) -> bool {
        let windows = self.ask("GET", "window/handles", &Value::Null).unwrap_or_default();
        let newest = windows.as_array().and_then(|all| all.last());
        let has_one = newest.is_some_and(|handle| self.ask("POST", "window", &json!({"handle": handle})).is_ok());
        has_one || self.request("DELETE", &format!("session/{}", self.session), &Value::Null).is_ok_and(|_| false)
    }

    fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let url = format!("http://127.0.0.1:{PORT}/{path}");
        let mut words = vec!["curl", "--silent", "--show-error", "--noproxy", "*", "--request", method, &url];
        words.extend((!body.is_null()).then_some(["--data-binary", "@-"]).into_iter().flatten());
        let answer = run(&mut self.desktop.command(&words)).input(body.to_string()).limit(START_LIMIT).text()?;
        let value = serde_json::from_str::<Value>(&answer)?["value"].take();
        match value["error"].as_str() {
            Some(_) => Err(Error::failed(shortened(&value["message"]).lines().next().unwrap_or_default())),
            None => Ok(value),
        }
    }

    fn ask(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.request(method, &format!("session/{}/{path}", self.session), body)
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Result<Value> {
        self.ask("POST", "goog/cdp/execute", &json!({"cmd": command, "params": parameters}))
    }

    fn evaluate(&self, script: &str, arguments: &[&Value]) -> Result<Value> {
        self.ask("POST", "execute/sync", &json!({"script": script, "args": arguments}))
    }

    /// `localhost` is the VM.
    pub fn open(&self, address: &str) -> Result<()> {
        let has_a_scheme = address.contains("://") || address.starts_with("about:");
        let url = if has_a_scheme { address.to_owned() } else { format!("http://{address}") };
        self.ask("POST", "url", &json!({"url": url})).map(drop).map_err(|error| match error.message.contains("net::") {
            true => error.hint("the VM's network log shows what its policy has refused"),
            false => error,
        })
    }

    /// The text of an `alert` or a `confirm` that is open. The next request says yes to it.
    pub fn dialog(&self) -> Option<String> {
        self.ask("GET", "alert/text", &Value::Null).ok().map(|text| shortened(&text))
    }

    /// The address and the title.
    pub fn whereabouts(&self) -> Result<[String; 2]> {
        self.evaluate("return [location.href, document.title]", &[]).map(|both| [0, 1].map(|at| shortened(&both[at])))
    }

    /// Of the page alone, as PNG.
    pub fn screenshot(&self) -> Result<Vec<u8>> {
        let text = self.ask("GET", "screenshot", &Value::Null)?;
        checked_png(STANDARD.decode(text.as_str().unwrap_or_default()).unwrap_or_default())
    }

    /// The accessibility tree, and whether it was cut short.
    pub fn read(&self) -> Result<(String, bool)> {
        self.devtools("Accessibility.getFullAXTree", &json!({})).map(|tree| outline::of(&tree["nodes"]))
    }

    /// From the number that [`Self::read`] has given it.
    fn element(&self, number: u64) -> Result<Value> {
        let gone = |error: Error| match error.kind {
            Kind::Cancelled => error,
            _ => Error::not_found(format!("the page has no element {number}")).hint("read it again"),
        };
        let node = self.devtools("DOM.resolveNode", &json!({"backendNodeId": number})).map_err(gone)?;
        // The two protocols have no name for it in common, so it passes through the page.
        let keep = "function () { window.bothyElement = this.nodeType == 1 ? this : this.parentElement }";
        self.devtools(
            "Runtime.callFunctionOn",
            &json!({"objectId": node["object"]["objectId"], "functionDeclaration": keep}),
        )?;
        self.evaluate("const it = window.bothyElement; delete window.bothyElement; return it", &[]).map_err(gone)
    }

    fn act_on(&self, element: &Value, action: &str, body: &Value) -> Result<()> {
        self.ask("POST", &format!("element/{}/{action}", shortened(&element[ELEMENT])), body).map(drop)
    }

    pub fn click(&self, number: u64) -> Result<()> {
        self.act_on(&self.element(number)?, "click", &json!({}))
    }

    /// Types over what the field holds. In a list it picks the option with this text.
    pub fn fill(&self, number: u64, text: &str) -> Result<()> {
        let (field, script) = (
            self.element(number)?,
            "const [it, text] = arguments; \
            return it.tagName == 'SELECT' ? [...it.options].find(option => option.label == text) ?? false : null",
        );
        // Control and A, which unlike `clear` tells the page's scripts of the change.
        let erase = "\u{e009}a\u{e000}\u{e003}";
        match self.evaluate(script, &[&field, &json!(text)])? {
            Value::Null => self.act_on(&field, "value", &json!({"text": format!("{erase}{text}")})),
            Value::Bool(_) => Err(Error::not_found(format!("the list has no option `{text}`"))),
            option => self.act_on(&option, "click", &json!({})),
        }
    }

    /// The errors and warnings since the last call, the newest last.
    pub fn console(&self) -> Result<Vec<Value>> {
        let all = self.ask("POST", "se/log", &json!({"type": "browser"}))?;
        let all = all.as_array().map_or(&[][..], Vec::as_slice);
        let row = |it: &Value| json!({"level": if it["level"] == "SEVERE" { "error" } else { "warning" }, "message": shortened(&it["message"])});
        Ok(all[all.len().saturating_sub(MAX_MESSAGES)..].iter().map(row).collect())
    }
}
