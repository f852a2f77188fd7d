//! What the values of an untrusted project file may be. The schema shows the same patterns to editors.

use std::sync::OnceLock;

use regex_lite::Regex;

use super::port::port_number;
use crate::catalog::Catalog;
use crate::error::{Error, Result, unknown_name};
use crate::network::allowlist::Hosts;
use crate::network::rule::Rule;

/// Linux starts no program that has a variable of 128 KiB.
const MAX_VAR_BYTES: usize = 100 << 10;

/// A form of text. Its pattern must mean the same to `regex_lite` and to JSON Schema.
pub(super) struct Form {
    pub pattern: &'static str,
    what: &'static str,
    hint: &'static str,
    compiled: OnceLock<Regex>,
}

impl Form {
    const fn new(what: &'static str, pattern: &'static str, hint: &'static str) -> Self {
        Self { pattern, what, hint, compiled: OnceLock::new() }
    }

    fn matches(&self, text: &str) -> bool {
        self.compiled.get_or_init(|| Regex::new(self.pattern).expect("the pattern is a constant")).is_match(text)
    }

    fn refusal(&self, text: &str) -> Error {
        Error::usage(format!("`{text}` is not {}", self.what)).hint(self.hint)
    }

    pub fn check(&self, text: &str) -> Result<()> {
        if self.matches(text) { Ok(()) } else { Err(self.refusal(text)) }
    }
}

// No part may end in a hyphen, which asks apt to remove the package.
pub(super) static APT_NAME: Form = Form::new(
    "a Debian package name",
    r"^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[0-9]([A-Za-z0-9.+:~*-]*[A-Za-z0-9+~*])?)?$",
    "write one package per item, in lower case, as NAME, NAME:ARCH or NAME=VERSION",
);

pub(super) static TOOL_NAME: Form = Form::new(
    "a tool's name",
    r"^([a-z]+:@?)?\w[\w.+-]*(/\w[\w.+-]*)*$",
    "write a name that mise knows, like node or npm:prettier, and its version after `: `",
);

pub(super) static TOOL_VERSION: Form =
    Form::new("a version", r"^\w[\w.+-]*$", "write a version like 22, 3.12.1 or latest");

pub(super) static VAR_NAME: Form = Form::new(
    "a variable's name",
    r"^[A-Za-z_]\w*$",
    "a name has only letters, digits and underscores, and does not start with a digit",
);

pub(super) const RESERVED_VAR_PATTERN: &str = concat!(
    // The session, and what decides which code a program loads.
    "^(PATH|HOME|SHELL|USER|LOGNAME|PWD|OLDPWD|SSH_AUTH_SOCK|XDG_RUNTIME_DIR|BOTHY_.*|LD_.*|GCONV_PATH|GLIBC_TUNABLES",
    // What makes a shell run or read something else.
    "|ENV|IFS|BASH|BASH_.*|CDPATH|GLOBIGNORE|POSIXLY_CORRECT|PROMPT_COMMAND|PS[0-4]|ZDOTDIR",
    // What bash refuses to set, or sets by itself.
    "|BASHOPTS|BASHPID|SHELLOPTS|UID|EUID|PPID|GROUPS|FUNCNAME|LINENO|RANDOM|SRANDOM|SECONDS|SHLVL|OPTIND|HISTCMD|_",
    "|(HTTPS?|FTP|ALL|NO)_PROXY|(https?|ftp|all|no)_proxy)$",
);

pub(super) static REPO: Form = Form::new(
    "a git URL or owner/name",
    concat!(
        r"^([A-Za-z0-9][\w-]*/\.?[\w-][\w.-]*",
        r"|(https?|ssh|git)://(\w[\w.%+-]*@)?(\w[\w.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/[\w.~%+@/-]+",
        // The scp form needs a user or a dotted host, which tells it from `file:path` and `C:/path`.
        r"|(\w[\w.+-]*@\w[\w.-]*|\w[\w-]*\.[\w.-]+):/?[\w~][\w.~%+/-]*)$",
    ),
    "write owner/name for GitHub, or an https, ssh or git URL; a path on the host cannot be used",
);

pub(super) static IMAGE: Form = Form::new(
    "an image's name",
    concat!(
        r"^([A-Za-z0-9][A-Za-z0-9.-]{0,250}(:[0-9]{1,5})?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*",
        r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?$",
    ),
    "write it as for `docker pull`, like node:24 or registry.example/team/dev:1",
);

static DIGEST: Form = Form::new("a digest", r"^sha256:[0-9a-f]{64}$", "one is written like sha256:HEX");

pub(super) static STAGE: Form = Form::new("a stage's name", r"^\w[\w.-]*$", "write what follows AS in its FROM line");

pub(super) static ALLOW_RULE: Form = Form::new(
    "a preset, a domain or host:port",
    r"^((\*\.)?\w([\w-]*\w)?(\.\w([\w-]*\w)?)*(:[0-9]{1,5})?|\[[0-9A-Fa-f:]+\]:[0-9]{1,5})$",
    "write a name like npm, api.example.com or db.example.com:5432, with no scheme and no path",
);

pub(super) static PLUGIN: Form =
    Form::new("a plugin's name", r"^\w[\w.-]*(@\w[\w.-]*)?$", "write NAME or NAME@MARKETPLACE");

pub(super) static SERVICE_NAME: Form = Form::new(
    "a service's name",
    r"^[A-Za-z0-9][\w-]{0,39}$",
    "a name has up to 40 letters, digits, hyphens and underscores, and starts with a letter or digit",
);

pub(super) static PATH_FOLDER: Form = Form::new(
    "a folder for PATH",
    r"^[^:$\x00-\x1f]+$",
    "write one folder per item, like .venv/bin, ~/go/bin or /opt/bin; the usual PATH follows them",
);

pub(super) static PACK_NAME: Form =
    Form::new("a name", r"^[a-z0-9_][a-z0-9_-]{0,31}$", "write up to 32 lower-case letters, digits, `-` and `_`");

pub(super) static UNIT_NAME: Form = Form::new("a unit's name", r"^\w[\w@.-]*$", "write a name like nginx.service");

pub(super) static STATE_FOLDER: Form =
    Form::new("a state folder", r"^(/[\w.@+-]+)+/?$", "write a plain path like /var/lib/queue");

pub fn check_service_name(name: &str) -> Result<()> {
    SERVICE_NAME.check(name)
}

pub fn check_digest(digest: &str) -> Result<()> {
    DIGEST.check(digest)
}

pub fn check_apt_name(name: &str) -> Result<()> {
    APT_NAME.check(name)
}

pub fn check_tool(name: &str, version: &str) -> Result<()> {
    TOOL_NAME.check(name).and_then(|()| TOOL_VERSION.check(version))
}

pub fn check_pack(name: &str, catalog: &Catalog) -> Result<()> {
    let known = catalog.pack_names();
    if known.contains(name) { Ok(()) } else { Err(unknown_name("pack", name, known)) }
}

pub fn check_base(name: &str, catalog: &Catalog) -> Result<()> {
    let known = catalog.base_names();
    if known.contains(name) { Ok(()) } else { Err(unknown_name("base", name, known)) }
}

/// For the names of variables and of secrets.
pub fn check_var_name(name: &str) -> Result<()> {
    static RESERVED: Form = Form::new("", RESERVED_VAR_PATTERN, "");
    VAR_NAME.check(name)?;
    if RESERVED.matches(name) {
        return Err(Error::usage(format!("`{name}` cannot be set: the VM's shell or network depends on it")).hint(
            match name {
                "PATH" => "list its first folders under `path`".to_owned(),
                _ => format!("give it to the one command that needs it: env {name}=VALUE COMMAND"),
            },
        ));
    }
    Ok(())
}

pub fn check_var(name: &str, value: &str) -> Result<()> {
    check_var_name(name)?;
    if value.len() > MAX_VAR_BYTES {
        return Err(Error::usage(format!("the value of `{name}` is longer than {} KiB", MAX_VAR_BYTES >> 10)));
    }
    check_no_nul(value)
}

/// For a text that a program gets whole.
pub(super) fn check_argument(text: &str) -> Result<()> {
    if text.len() > MAX_VAR_BYTES {
        return Err(Error::usage(format!("this is longer than {} KiB", MAX_VAR_BYTES >> 10)));
    }
    check_no_nul(text)
}

pub(super) fn check_no_secret(name: &str, secrets: &[String]) -> Result<()> {
    if secrets.iter().any(|secret| secret == name) { Err(in_vars_and_secrets(name)) } else { Ok(()) }
}

pub(super) fn in_vars_and_secrets(name: &str) -> Error {
    Error::usage(format!("`{name}` is in both `vars` and `secrets`")).hint("keep one of the two")
}

pub(super) fn check_no_nul(text: &str) -> Result<()> {
    if text.contains('\0') { Err(Error::usage("a NUL character cannot be given to a program")) } else { Ok(()) }
}

pub(super) fn check_allow_rule(rule: &str) -> Result<()> {
    ALLOW_RULE.check(rule)?;
    match rule.rsplit_once(':') {
        Some((_, port)) if port_number(port).is_none() => Err(ALLOW_RULE.refusal(rule)),
        _ => Ok(()),
    }
}

/// A rule that a VM with these packs can have.
pub fn allow_rule(text: &str, packs: &[String], catalog: &Catalog) -> Result<Rule> {
    let rule: Rule = text.parse()?;
    if let Some(name) = rule.preset() {
        // First, so that a file of the user's with the wrong ending is named.
        Hosts::of_preset(name, catalog, [])?;
        catalog.check_preset(name, packs)?;
    }
    Ok(rule)
}

pub(super) fn has_password(repo: &str) -> bool {
    url::Url::parse(repo).is_ok_and(|url| url.password().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_sorts(check: impl Fn(&str) -> Result<()>, good: &str, bad: &str) {
        for text in good.split_whitespace() {
            assert!(check(text).is_ok(), "{text} was refused");
            assert!(check(&format!("{text}\n")).is_err() && check(&format!("{text} x")).is_err(), "{text}");
        }
        for text in bad.split_whitespace().chain([""]) {
            assert!(check(text).is_err(), "{text} was accepted");
        }
    }

    #[test]
    fn apt_takes_packages_and_nothing_else() {
        let good = "jq g++ libc6:i386 python3.13-venv 7zip git=1:2.47.3-0+deb13u1 nginx=1.26*";
        assert_sorts(check_apt_name, good, "-y --purge sudo- jq=1- ./a.deb /a.deb jq/sid ?essential lib* Git a;b");
    }

    #[test]
    fn a_repo_is_never_on_the_host() {
        let good = "acme/shop acme/.github https://example.com/a/b.git http://u@git.example:8080/a ssh://git@h:22/~a/b \
                    git://example.com/a git@example.com:a/b.git example.com:/srv/a";
        let bad = "shop -u/x --upload-pack=x /srv/a ./a ../a ~/a a/.. a/b/c file:///a file:a C:/a ext::sh a.b::c \
                   ssh://-oProxyCommand=x/a git@-h:a git@h:-a https://u:p@h/a a.b:p@h:a ftp://h/a";
        assert_sorts(|repo| REPO.check(repo), good, bad);
    }

    #[test]
    fn variables_that_steer_the_shell_or_the_proxy_are_refused() {
        let bad =
            "PATH HOME LD_PRELOAD BASH_ENV ENV IFS SHELL USER UID SHELLOPTS BOTHY_VM https_proxy NO_PROXY 1A A-B A=1";
        assert_sorts(check_var_name, "PORT NODE_ENV PYTHONPATH LDFLAGS DB_USER _x TRUST_PROXY", bad);
        assert!(check_var("A", "two\nlines").is_ok());
        assert!(check_var("A", "\0").is_err() && check_var("A", &"x".repeat(MAX_VAR_BYTES + 1)).is_err());
    }

    #[test]
    fn tools_are_names_and_versions() {
        assert_sorts(
            |name| TOOL_NAME.check(name),
            "node npm:@scope/a aqua:a/b",
            "-v node@22 a/../b asdf:https://h/a a[b=c]",
        );
        assert_sorts(
            |version| TOOL_VERSION.check(version),
            "22 3.10 latest temurin-21.0.1+12",
            "path:/a ref:x {{a}} -1",
        );
    }

    #[test]
    fn allow_rules_are_hosts() {
        let good = "npm api.example.com *.example.com db.example.com:5432 192.0.2.1:22 [2001:db8::1]:22";
        assert_sorts(
            check_allow_rule,
            good,
            "* https://example.com example.com/a a..b -a a:0 a:65536 a.*.b 192.0.2.0/24",
        );
    }
}
