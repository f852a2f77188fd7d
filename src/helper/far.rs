//! On a named host, what the client's helper is linked to. It passes for the guest, whose streams it carries.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

use super::{ENVIRONMENT_FILE, Helper, SOCKET};
use crate::error::Result;
use crate::guest::secrets::AGENT_SOCKET;
use crate::protocol::mux::{Mux, Side, Stream};
use crate::protocol::request::Address;
use crate::store;

pub(super) const LOOPBACK_SOCKET: &str = "client.sock";
pub(super) const CLIENTS_AGENT: &str = "client-agent.sock";

/// What a stream to the client's loopback begins with.
pub(super) fn loopback_address() -> Address {
    Address::Unix(LOOPBACK_SOCKET.into())
}

impl Helper {
    /// The same for as long as the VM keeps its power.
    pub fn run_mark(&self) -> Result<String> {
        Ok(format!("{:?}", fs_err::metadata(self.run_dir.join(ENVIRONMENT_FILE))?.modified()?))
    }

    /// For a client that speaks to it as a local command does.
    pub fn control_socket(&self) -> PathBuf {
        self.run_dir.join(SOCKET)
    }

    /// Until the client or the guest is gone.
    pub fn serve_client(&self, client: UnixStream) -> Result<()> {
        let (held, guest) = (self.connection()?.hold()?, self.guest_socket());
        held.set_nonblocking(true).and(client.set_nonblocking(true))?;
        let accept = |_: &Mux, stream: Stream| {
            let guest = guest.clone();
            tokio::spawn(async move { stream.splice(tokio::net::UnixStream::connect(guest).await?).await });
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (mux, carrying) = Mux::new(Side::Guest, tokio::net::UnixStream::from_std(client)?.into_split(), accept);
            let agent = Address::Unix(AGENT_SOCKET.into());
            for (name, address) in [(LOOPBACK_SOCKET, loopback_address()), (CLIENTS_AGENT, agent)] {
                let socket = self.run_dir.join(name);
                store::remove(&socket)?;
                tokio::spawn(lead_to_client(UnixListener::bind(socket)?, mux.clone(), address));
            }
            let mut held = tokio::net::UnixStream::from_std(held)?;
            tokio::select! { _ = carrying => Ok(()), _ = held.read_u8() => Ok(()) }
        })
    }
}

async fn lead_to_client(listener: UnixListener, mux: Mux, address: Address) -> io::Result<()> {
    loop {
        let ((socket, _), mux, address) = (listener.accept().await?, mux.clone(), address.clone());
        tokio::spawn(async move {
            let mut stream = mux.open().await?;
            stream.sender.send_message(&address).await?;
            stream.splice(socket).await
        });
    }
}
