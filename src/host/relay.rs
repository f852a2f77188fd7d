//! Stands in for ssh's own connection, as its `ProxyCommand`.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};

use crate::error::Result;

/// Joins stdin and stdout to a port on loopback.
pub fn to_port(port: u16) -> Result<()> {
    let mut guest = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    guest.set_nodelay(true)?;
    let mut to_guest = guest.try_clone()?;
    std::thread::spawn(move || io::copy(&mut io::stdin(), &mut to_guest).and(to_guest.shutdown(Shutdown::Write)));
    let (mut stdout, mut buffer) = (io::stdout().lock(), [0; 1 << 16]);
    // Either side's hanging up is the end. stdout would hold back what follows the last newline.
    while let Ok(count @ 1..) = guest.read(&mut buffer)
        && stdout.write_all(&buffer[..count]).and_then(|()| stdout.flush()).is_ok()
    {}
    Ok(())
}
