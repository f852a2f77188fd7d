//! Trusting the VM's own certificate authority, in whose name the host's proxy ends TLS.

use std::io::{self, Write};

use super::{remove_if_present, script, write_if_changed};

/// Where `update-ca-certificates` finds it.
const OWN: &str = "/usr/local/share/ca-certificates/bothy-vm.crt";
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// For Node, which takes only additions to its own list.
const EXTRA: &str = "/etc/bothy/authorities.pem";
/// Programs with a store of their own, such as Java, have a script here.
const HOOKS: &str = "/etc/ca-certificates/update.d";

pub fn trust(certificate: Option<&str>) -> io::Result<()> {
    // A fork begins with its source's.
    let earlier = std::fs::read_to_string(OWN).ok().filter(|earlier| Some(&**earlier) != certificate);
    if let Some(earlier) = earlier {
        write_if_changed(EXTRA, &std::fs::read_to_string(EXTRA).unwrap_or_default().replace(&earlier, ""))?;
        remove_if_present(OWN)?;
        script::program("update-ca-certificates", &["--fresh"])?;
    }
    let Some(certificate) = certificate else { return Ok(()) };
    let is_new = write_if_changed(OWN, certificate)?;
    // That program takes seconds, so it runs only where a hook needs it.
    if is_new && std::fs::read_dir(HOOKS).is_ok_and(|mut hooks| hooks.next().is_some()) {
        script::program("update-ca-certificates", &[]).inspect_err(|_| drop(remove_if_present(OWN)))?;
    }
    for list in [BUNDLE, EXTRA] {
        if memchr::memmem::rfind(&std::fs::read(list).unwrap_or_default(), certificate.as_bytes()).is_none() {
            fs_err::OpenOptions::new().create(true).append(true).open(list)?.write_all(certificate.as_bytes())?;
        }
    }
    Ok(())
}
