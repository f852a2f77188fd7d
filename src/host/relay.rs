//! Joining one stream to another, as ssh's `ProxyCommand` does.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{Shutdown, shutdown};

use crate::error::Result;

pub fn on_loopback(port: u16) -> Result<OwnedFd> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    Ok(stream.set_nodelay(true).map(|()| stream.into())?)
}

/// Joins stdin and stdout to a socket.
pub fn to(socket: OwnedFd) -> Result<()> {
    let mut guest = std::fs::File::from(socket);
    let mut to_guest = guest.try_clone()?;
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut to_guest), shutdown(&to_guest, Shutdown::Write)));
    let (mut stdout, mut buffer) = (io::stdout().lock(), [0; 1 << 16]);
    // Either side's hanging up is the end. stdout would hold back what follows the last newline.
    while let Ok(count @ 1..) = guest.read(&mut buffer)
        && stdout.write_all(&buffer[..count]).and_then(|()| stdout.flush()).is_ok()
    {}
    Ok(())
}

/// Until both directions have ended.
pub fn between<A: AsFd + Sync, B: AsFd + Sync>(one: &A, other: &B) -> io::Result<()>
where
    for<'a> &'a A: Read + Write,
    for<'a> &'a B: Read + Write,
{
    std::thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut { one }, &mut { other }), shutdown(other, Shutdown::Write)));
        let copied = io::copy(&mut { other }, &mut { one });
        copied.and(shutdown(one, Shutdown::Write).map_err(Into::into))
    })
}
