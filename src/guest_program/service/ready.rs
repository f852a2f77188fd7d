//! Whether a service is ready now.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::guest_program::task::{self, await_input};
use crate::protocol::Entry;
use crate::protocol::service::{Ready, Spec};
use crate::protocol::task::Task;

/// A development server may compile a page at its first request.
const TRY_LIMIT: Duration = Duration::from_secs(60);

pub fn holds(ready: &Ready, spec: &Spec) -> bool {
    match ready {
        Ready::Port(port) => listens(*port),
        Ready::Page { host, port, target } => answers(host, *port, target).unwrap_or(false),
        Ready::Exit => false,
        Ready::Command(script) => succeeds(script, spec).unwrap_or(false),
    }
}

/// It asks the kernel, since a server may take a connection for a client.
pub fn listens(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let in_table = |table| {
        let rows = std::fs::File::open(table).into_iter().flat_map(|file| BufReader::new(file).lines().skip(1));
        // Listeners come first.
        let listeners = rows.map_while(|row| match Vec::from_iter(row.as_ref().ok()?.split_whitespace())[..] {
            [_, address, _, LISTENING, ..] => u16::from_str_radix(address.rsplit(':').next()?, 16).ok(),
            _ => None,
        });
        { listeners }.any(|listener| listener == port)
    };
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(in_table)
}

fn answers(host: &str, port: u16, target: &str) -> io::Result<bool> {
    let loopbacks: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let mut server = TcpStream::connect(&loopbacks[..])?;
    server.set_read_timeout(Some(TRY_LIMIT))?;
    server
        .write_all(format!("GET {target} HTTP/1.1\r\nHost: {host}:{port}\r\nConnection: close\r\n\r\n").as_bytes())?;
    let mut beginning = [0; "HTTP/1.1 2".len()];
    server.read_exact(&mut beginning)?;
    // A server logs a hang-up as an error.
    let _ = server.set_read_timeout(Some(Duration::from_secs(1)));
    let _ = io::copy(&mut server.take(1 << 20), &mut io::sink());
    Ok(matches!(beginning, [b'H', b'T', b'T', b'P', .., b' ', b'2' | b'3']))
}

fn succeeds(script: &str, spec: &Spec) -> io::Result<bool> {
    let mut child = task::begin_entry(&Task::Service(spec.name.clone()), entry(script, spec))?;
    let pid = Pid::from_child(&child);
    await_input([Some(pidfd_open(pid, PidfdFlags::empty())?.as_fd())], Some(TRY_LIMIT))?;
    // With all that it has left behind, or that hangs.
    let _ = kill_process_group(pid, Signal::KILL);
    Ok(child.wait()?.success())
}

/// In the service's folder, with its variables.
pub fn entry(script: &str, spec: &Spec) -> Entry {
    let variables = spec.vars.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    let argv = ["/bin/bash", "-ec", "--", script, &spec.name].map(str::to_owned).into();
    Entry { place: spec.place.clone(), argv, variables }
}
