//! The screen, the mouse, the keyboard and the browser of a VM with the pack `desktop`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::command::enter;
use crate::client;
use crate::desktop::{Browser, Desktop, HEIGHT, WIDTH};
use crate::error::Error;
use crate::mcp::call::{Call, Outcome};

/// A result's PNG stands under this key, in base64, until the server makes an image of it.
pub const PICTURE: &str = "png";
const MAX_TEXT_BYTES: usize = 10_000;
const MAX_STEPS: u8 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct On<T> {
    /// The VM's name. Default: that of the first served folder.
    vm: Option<String>,
    #[serde(flatten)]
    what: T,
}

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Button {
    #[default]
    Left = 1,
    Middle,
    Right,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Direction {
    Up = 4,
    Down,
    Left,
    Right,
}

#[derive(Deserialize, JsonSchema)]
pub struct Click {
    /// Pixels from the left of a screenshot.
    x: u32,
    /// Pixels from its top.
    y: u32,
    /// Default: left.
    #[serde(default)]
    button: Button,
    /// Click twice.
    #[serde(default)]
    double: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Scroll {
    /// Pixels from the left of a screenshot.
    x: u32,
    /// Pixels from its top.
    y: u32,
    /// Where the view moves.
    direction: Direction,
    /// Notches of the wheel. Default: 3.
    #[schemars(range(min = 1, max = MAX_STEPS))]
    steps: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Text {
    /// What to type.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Keys {
    /// One key or chord in X's names, such as Return, Tab or ctrl+l.
    keys: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Address {
    /// As the VM sees it: localhost is the VM.
    url: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Element {
    /// Its number in brackets, from browser_read.
    element: u64,
}

#[derive(Deserialize, JsonSchema)]
pub struct Field {
    /// Its number in brackets, from browser_read.
    element: u64,
    /// It replaces what the field holds. For a list, the option's text.
    text: String,
}

impl<T> On<T> {
    fn desktop(&self, call: &Call) -> Outcome<Desktop> {
        Ok(client::desktop(&enter(call.vm_of(None, self.vm.as_deref())?, call)?, call.progress)?)
    }

    fn browser(&self, call: &Call) -> Outcome<Browser> {
        Ok(client::browser(&enter(call.vm_of(None, self.vm.as_deref())?, call)?, call.progress)?)
    }
}

fn bounded(text: &str) -> Result<&str, Error> {
    Some(text)
        .filter(|text| text.len() <= MAX_TEXT_BYTES)
        .ok_or_else(|| Error::usage(format!("`text` has more than {MAX_TEXT_BYTES} bytes")))
}

fn whereabouts(browser: &Browser) -> Outcome {
    Ok(browser.whereabouts().map(|[url, title]| json!({"url": url, "title": title}))?)
}

pub fn screenshot(on: On<Nothing>, call: &Call) -> Outcome {
    Ok(json!({"width": WIDTH, "height": HEIGHT, PICTURE: STANDARD.encode(on.desktop(call)?.screenshot()?)}))
}

pub fn click(on: On<Click>, call: &Call) -> Outcome {
    let Click { x, y, button, double } = on.what;
    Ok(on.desktop(call)?.click((x, y), button as u8, 1 + u8::from(double)).map(|()| json!({}))?)
}

pub fn scroll(on: On<Scroll>, call: &Call) -> Outcome {
    let Scroll { x, y, direction, steps } = on.what;
    Ok(on.desktop(call)?.click((x, y), direction as u8, steps.unwrap_or(3).clamp(1, MAX_STEPS)).map(|()| json!({}))?)
}

pub fn type_text(on: On<Text>, call: &Call) -> Outcome {
    Ok(on.desktop(call)?.type_text(bounded(&on.what.text)?).map(|()| json!({}))?)
}

pub fn key(on: On<Keys>, call: &Call) -> Outcome {
    Ok(on.desktop(call)?.press(&on.what.keys).map(|()| json!({}))?)
}

pub fn open(on: On<Address>, call: &Call) -> Outcome {
    let browser = on.browser(call)?;
    browser.open(&on.what.url)?;
    whereabouts(&browser)
}

pub fn read(on: On<Nothing>, call: &Call) -> Outcome {
    let browser = on.browser(call)?;
    let (mut page, (tree, truncated)) = (whereabouts(&browser)?, browser.read()?);
    (page["tree"], page["truncated"]) = (tree.into(), truncated.into());
    Ok(page)
}

pub fn click_element(on: On<Element>, call: &Call) -> Outcome {
    let browser = on.browser(call)?;
    browser.click(on.what.element)?;
    let (dialog, mut page) = (browser.dialog(), whereabouts(&browser)?);
    page["accepted_dialog"] = dialog.into();
    Ok(page)
}

pub fn fill(on: On<Field>, call: &Call) -> Outcome {
    Ok(on.browser(call)?.fill(on.what.element, bounded(&on.what.text)?).map(|()| json!({}))?)
}

pub fn console(on: On<Nothing>, call: &Call) -> Outcome {
    Ok(json!({"messages": Value::from(on.browser(call)?.console()?)}))
}
