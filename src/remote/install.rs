//! Finding bothy on a host, and putting this one there.

use std::time::Duration;

use super::hosts::Host;
use super::tether::{ssh, ssh_with};
use super::wire;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::Arch;
use crate::host::process::{self, run};

const UPLOAD_LIMIT: Duration = Duration::from_secs(1800);
const LOOK_LIMIT: Duration = Duration::from_secs(60);

/// What a host has.
pub struct Survey {
    system: String,
    /// The bothy there that fits this one.
    pub program: Option<String>,
}

pub fn version() -> String {
    wire::version()
}

pub fn survey(destination: &str) -> Result<Survey> {
    let script = render("host/survey", minijinja::context! {})?;
    let told = run(&mut ssh(destination, &["sh", "-s", "--", &version()])?).input(script).limit(LOOK_LIMIT).text();
    let told = told.map_err(|error| {
        let hint = format!("`ssh {destination} true` has to work without a question, by a key or an agent");
        Error { message: format!("cannot log in to {destination}"), ..error }.hint(hint)
    })?;
    let field = |name: &str| told.lines().rev().find_map(|line| Some(line.split_once(name)?.1.to_owned()));
    Ok(Survey { system: field("bothy-system: ").unwrap_or_default(), program: field("bothy-program: ") })
}

impl Survey {
    pub fn arch(&self) -> Arch {
        Arch::named(self.system.rsplit(' ').next().unwrap_or_default())
    }

    /// Fails unless this very program could run there.
    pub fn check_takes_this_bothy(&self) -> Result<()> {
        let own = rustix::system::uname();
        if self.system == format!("{} {}", own.sysname().to_string_lossy(), own.machine().to_string_lossy()) {
            return Ok(());
        }
        Err(Error::in_the_way(format!("the host is {}, where this bothy does not run", self.system)).hint(by_hand()))
    }
}

fn by_hand() -> String {
    format!("install bothy {} there as you did here, and run this again", env!("CARGO_PKG_VERSION"))
}

/// Returns where it is. One that the host's VMs are running stays theirs.
pub fn upload(destination: &str) -> Result<String> {
    let script = r#"d=~/.local/lib/bothy; mkdir -p "$d" && cat >"$d/new" && chmod 755 "$d/new" && "$d/new" --version && mv "$d/new" "$d/bothy""#;
    let program = fs_err::File::open(process::own_program()?)?.into_file();
    let uploaded = run(&mut ssh(destination, &["sh", "-c", script])?).stdin(program).limit(UPLOAD_LIMIT).text();
    uploaded.map_err(|error| Error { message: "cannot install this bothy there".into(), ..error }.hint(by_hand()))?;
    survey(destination)?.program.ok_or_else(|| Error::failed("the bothy that was installed does not answer"))
}

/// On the user's terminal, if there is one, where sudo can ask. As for this machine's own, there is no deadline.
pub fn install_programs(host: &Host, has_terminal: bool) -> Result<()> {
    let options = Vec::from_iter(has_terminal.then_some("RequestTTY=yes"));
    let mut ssh = ssh_with(&options, &host.destination, &[&host.program, "engine", "--install-deps"])?;
    let status = process::spawn(ssh.stdout(std::io::stderr()))?.wait()?;
    if status.success() { Ok(()) } else { Err(Error::failed("the host is added, but it still lacks programs")) }
}
