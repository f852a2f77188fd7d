//! One connection from a guest: what it is let through to, and how its bytes travel.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::dial::{self, Duplex, Route, Stream};
use super::http::{self, Ending, Site};
use super::refusal::Refusal;
use super::tls::{self, Hello};
use super::{BUFFER_BYTES, Shared, gateway, idle};
use crate::host::locked;
use crate::network::destination::Destination;
use crate::network::log::Event;
use crate::network::policy::{Policy, Terms, Traffic};

/// For looking at the first bytes. Larger reads bypass it.
const PEEK_BYTES: usize = 512;
const UPSTREAMS_CHANCE: Duration = Duration::from_secs(5);

/// How a connection came to the proxy.
#[derive(Clone)]
pub enum Entrance {
    /// It says in HTTP or TLS where it wants to go.
    Web,
    Door(Destination),
    Gateway,
}

pub async fn serve(guest: UnixStream, entrance: Entrance, shared: Arc<Shared>) {
    let knows_no_proxy = matches!(entrance, Entrance::Gateway);
    let (guest, gone_quiet) = idle::watch(guest, shared.limits.idle, knows_no_proxy);
    let (pass, last_reached, known_as) = Default::default();
    let session = Session { shared: &shared, knows_no_proxy, pass, last_reached, known_as };
    tokio::select! {
        biased;
        () = session.revoked() => {}
        // A connection that broke has nobody left to tell.
        _ = session.run(BufReader::with_capacity(PEEK_BYTES, guest), entrance) => {}
        () = gone_quiet => {}
    }
}

pub struct Session<'a> {
    pub shared: &'a Shared,
    /// Said of the program in the guest.
    knows_no_proxy: bool,
    /// What was last admitted.
    pass: Mutex<Option<Pass>>,
    last_reached: Mutex<Option<Destination>>,
    /// For the log: the name by which the guest learned of the address.
    pub known_as: OnceLock<Destination>,
}

/// Proof that the policy admitted a destination. Nothing is dialled without one.
#[derive(Clone, PartialEq, Eq)]
pub struct Pass {
    pub destination: Destination,
    pub terms: Terms,
    pub link: Option<PathBuf>,
}

impl Pass {
    pub fn of(policy: &Policy, destination: &Destination) -> Option<Self> {
        let terms = policy.terms(destination)?;
        let client = policy
            .client
            .as_ref()
            .filter(|(_, ports)| destination.is_host_alias() && ports.contains(&destination.port));
        let link = policy.links.get(destination).or(client.map(|(socket, _)| socket)).cloned();
        Some(Self { destination: destination.clone(), terms, link })
    }
}

pub struct Tunnel {
    pass: Pass,
    /// `None` where the proxy ends TLS itself, and dials for each request.
    server: Option<Stream>,
}

impl Session<'_> {
    pub fn admit(&self, destination: Destination) -> Result<Pass, Refusal> {
        let pass = Pass::of(&self.shared.policy.borrow(), &destination);
        let pass =
            pass.ok_or_else(|| self.refuse(&destination, Refusal::unlisted("not allowed by the network policy")))?;
        Ok(locked(&self.pass).insert(pass).clone())
    }

    /// Logs it, and words it for the guest.
    pub fn refuse(&self, destination: &Destination, refusal: Refusal) -> Refusal {
        let remedy = self.log(destination, Some(&refusal));
        refusal.about(destination, remedy.as_deref())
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

    /// Dials nothing, as each request is judged and sent by itself.
    pub async fn admits_plain_http(&self, destination: Destination) -> bool {
        let Ok(pass) = self.admit(destination) else { return false };
        let vetting = async {
            match Route::choose(self.shared.upstream.as_ref(), "http", &pass)? {
                Route::Direct => dial::addresses(self.shared, &pass).await.map(drop),
                _ => dial::vet_for_upstream(self.shared, &pass).await,
            }
        };
        let vetted = dial::within(self.shared.limits.connect, vetting).await;
        vetted.map_err(|refusal| self.refuse(&pass.destination, refusal)).is_ok()
    }

    pub async fn open_tunnel(&self, destination: Destination) -> Result<Tunnel, Refusal> {
        let pass = self.admit(destination)?;
        if self.shared.interception(&pass.destination).is_some() {
            return Ok(Tunnel { pass, server: None });
        }
        let dialling = async {
            let route = Route::choose(self.shared.upstream.as_ref(), "https", &pass)?;
            let is_unlimited = self.shared.policy.borrow().others.is_some();
            let is_proxy = matches!(route, Route::HttpProxy(_) | Route::SocksProxy(_));
            if !(is_proxy && is_unlimited && self.knows_no_proxy && !pass.destination.is_web()) {
                return route.tunnel(self.shared, &pass).await;
            }
            // Many serve only the web, and on the host such a program would not ask one either.
            match dial::within(UPSTREAMS_CHANCE, route.tunnel(self.shared, &pass)).await {
                Err(refusal) if !refusal.is_by_policy() => Route::Direct.tunnel(self.shared, &pass).await,
                tunnel => tunnel,
            }
        };
        let server = dial::within(self.shared.limits.connect, dialling).await;
        let server = server.map_err(|refusal| self.refuse(&pass.destination, refusal))?;
        self.note_reached(&pass.destination);
        Ok(Tunnel { pass, server: Some(server) })
    }

    async fn run(&self, mut guest: BufReader<impl Duplex + 'static>, entrance: Entrance) -> io::Result<()> {
        match entrance {
            Entrance::Web => self.serve_web(guest).await,
            Entrance::Gateway => gateway::serve(self, guest).await,
            Entrance::Door(destination) => match self.open_tunnel(destination).await {
                Ok(tunnel) => self.carry(guest, tunnel).await,
                Err(refusal) => guest.write_all(refusal.text().as_bytes()).await,
            },
        }
    }

    pub async fn serve_web(&self, mut guest: BufReader<impl Duplex + 'static>) -> io::Result<()> {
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

    pub async fn carry(&self, mut guest: BufReader<impl Duplex + 'static>, mut tunnel: Tunnel) -> io::Result<()> {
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
            if Pass::of(&policy.borrow(), &pass.destination)
                .is_none_or(|now| now.terms < pass.terms || now.link != pass.link)
            {
                return;
            }
        }
    }

    /// Returns the command that would lift the refusal.
    fn log(&self, destination: &Destination, refusal: Option<&Refusal>) -> Option<String> {
        let wish = refusal.and_then(|refusal| refusal.wish(destination));
        let remedy = wish.and_then(|wish| self.shared.policy.borrow().remedy_for(wish));
        let event = Event {
            time: Timestamp::now(),
            destination: self.known_as.get().unwrap_or(destination).clone(),
            allowed: !refusal.is_some_and(Refusal::is_by_policy),
            reason: refusal.map(|refusal| refusal.reason.clone()),
            rule: wish.filter(|wish| wish.vm().is_none()).map(Destination::rule),
            remedy,
        };
        // A full disk must not cut the network.
        let _ = self.shared.log.as_ref().map(|log| log.append(&event));
        event.remedy
    }
}

pub async fn splice(mut guest: impl Duplex, mut server: impl Duplex) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}
