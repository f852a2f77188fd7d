//! One connection from a guest: what it is let through to, and how its bytes travel.

use std::io;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::dial::{self, Duplex, Route, Stream};
use super::http::{self, Ending, Site};
use super::refusal::Refusal;
use super::tls::{self, Hello};
use super::{BUFFER_BYTES, Shared, idle};
use crate::host::locked;
use crate::network::destination::Destination;
use crate::network::log::Event;
use crate::network::policy::{Terms, Traffic};

/// For looking at the first bytes. Larger reads bypass it.
const PEEK_BYTES: usize = 512;

pub async fn serve(guest: UnixStream, door: Option<Destination>, shared: Arc<Shared>) {
    let (guest, gone_quiet) = idle::watch(guest, shared.limits.idle);
    let session = Session { shared: &shared, pass: Mutex::default(), last_reached: Mutex::default() };
    tokio::select! {
        biased;
        () = session.revoked() => {}
        // A connection that broke has nobody left to tell.
        _ = session.run(BufReader::with_capacity(PEEK_BYTES, guest), door) => {}
        () = gone_quiet => {}
    }
}

pub struct Session<'a> {
    pub shared: &'a Shared,
    /// What was last admitted.
    pass: Mutex<Option<Pass>>,
    last_reached: Mutex<Option<Destination>>,
}

/// Proof that the policy admitted a destination. Nothing is looked up or dialled without one.
#[derive(Clone, PartialEq, Eq)]
pub struct Pass {
    pub destination: Destination,
    pub terms: Terms,
}

pub struct Tunnel {
    pass: Pass,
    /// `None` where the proxy ends TLS itself, and dials for each request.
    server: Option<Stream>,
}

impl Session<'_> {
    pub fn admit(&self, destination: Destination) -> Result<Pass, Refusal> {
        let terms = self.shared.policy.borrow().terms(&destination);
        let Some(terms) = terms else {
            return Err(self.refuse(&destination, Refusal::unlisted("not allowed by the network policy")));
        };
        Ok(locked(&self.pass).insert(Pass { destination, terms }).clone())
    }

    /// Logs it, and words it for the guest.
    pub fn refuse(&self, destination: &Destination, refusal: Refusal) -> Refusal {
        self.log(destination, Some(&refusal));
        refusal.about(destination, self.shared.policy.borrow().remedy.as_deref())
    }

    /// A run of requests to one destination is logged once.
    pub fn note_reached(&self, destination: &Destination) {
        if locked(&self.last_reached).replace(destination.clone()).as_ref() != Some(destination) {
            self.log(destination, None);
        }
        let mut reached = locked(&self.shared.reached);
        if reached.len() < self.shared.limits.remembered_hosts {
            reached.insert(destination.clone());
        }
    }

    pub async fn open_tunnel(&self, destination: Destination) -> Result<Tunnel, Refusal> {
        let pass = self.admit(destination)?;
        if self.shared.interception(&pass.destination).is_some() {
            return Ok(Tunnel { pass, server: None });
        }
        let dialling = async { Route::choose(self.shared.upstream.as_ref(), "https", &pass)?.tunnel(&pass).await };
        let server = dial::within(self.shared.limits.connect, dialling).await;
        let server = server.map_err(|refusal| self.refuse(&pass.destination, refusal))?;
        self.note_reached(&pass.destination);
        Ok(Tunnel { pass, server: Some(server) })
    }

    async fn run(&self, mut guest: BufReader<impl Duplex + 'static>, door: Option<Destination>) -> io::Result<()> {
        if let Some(destination) = door {
            return match self.open_tunnel(destination).await {
                Ok(tunnel) => self.carry(guest, tunnel).await,
                Err(refusal) => guest.write_all(refusal.text().as_bytes()).await,
            };
        }
        let Some(hello) = timeout(self.shared.limits.header_wait, Hello::read(&mut guest)).await?? else {
            return match http::converse(self, guest, Site::Any).await? {
                Ending::Connected(guest, tunnel) => {
                    self.carry(BufReader::with_capacity(PEEK_BYTES, guest), tunnel).await
                }
                ending => ending.finish().await,
            };
        };
        let Some(destination) = hello.name.as_deref().and_then(|name| Destination::parse(name, 443)) else {
            return tls::deny(guest).await;
        };
        match self.open_tunnel(destination).await {
            Ok(tunnel) => self.carry_tls(guest, hello, tunnel).await,
            Err(refusal) if refusal.is_by_policy() => tls::deny(guest).await,
            Err(_) => Ok(()),
        }
    }

    async fn carry(&self, mut guest: BufReader<impl Duplex + 'static>, mut tunnel: Tunnel) -> io::Result<()> {
        let traffic = tunnel.pass.terms.traffic;
        if let Some(server) = tunnel.server.take_if(|_| traffic != Traffic::Web) {
            let mut server = BufReader::with_capacity(PEEK_BYTES, server);
            // In TLS the client speaks first.
            let is_tls = traffic == Traffic::Named
                && tokio::select! {
                    first = guest.fill_buf() => tls::begins(first?),
                    _ = server.fill_buf() => false,
                };
            if !is_tls {
                return splice(guest, server).await;
            }
            tunnel.server = Some(Box::new(server));
        }
        match timeout(self.shared.limits.header_wait, Hello::read(&mut guest)).await?? {
            Some(hello) => self.carry_tls(guest, hello, tunnel).await,
            None => {
                drop(tunnel.server);
                http::converse(self, guest, Site::Plain(tunnel.pass.destination)).await?.finish().await
            }
        }
    }

    async fn carry_tls(&self, guest: impl Duplex + 'static, hello: Hello, tunnel: Tunnel) -> io::Result<()> {
        let destination = tunnel.pass.destination;
        if tunnel.pass.terms.traffic != Traffic::Any && !hello.is_for(&destination) {
            self.refuse(&destination, Refusal::forbidden("TLS was begun for another name"));
            return tls::deny(guest).await;
        }
        match (tunnel.server, self.shared.interception(&destination)) {
            (Some(mut server), _) => {
                server.write_all(&hello.bytes).await?;
                splice(guest, server).await
            }
            (None, Some(interception)) => {
                let accepting = interception.accept(&destination, hello, guest);
                let guest = timeout(self.shared.limits.header_wait, accepting).await??;
                http::converse(self, guest, Site::Secure(destination)).await?.finish().await
            }
            (None, None) => Ok(()),
        }
    }

    /// Ends when a new policy no longer gives what this connection was let through on.
    async fn revoked(&self) {
        let mut policy = self.shared.policy.subscribe();
        while policy.changed().await.is_ok() {
            let Some(pass) = locked(&self.pass).clone() else { continue };
            if policy.borrow().terms(&pass.destination).is_none_or(|terms| terms.reach < pass.terms.reach) {
                return;
            }
        }
    }

    fn log(&self, destination: &Destination, refusal: Option<&Refusal>) {
        let Some(log) = &self.shared.log else { return };
        // A full disk must not cut the network.
        let _ = log.append(&Event {
            time: Timestamp::now(),
            destination: destination.clone(),
            allowed: !refusal.is_some_and(Refusal::is_by_policy),
            reason: refusal.map(|refusal| refusal.reason.clone()),
            unlisted: refusal.is_some_and(|refusal| refusal.unlisted),
        });
    }
}

pub async fn splice(mut guest: impl Duplex, mut server: impl Duplex) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}
