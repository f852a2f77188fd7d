//! What the guest program hands over for programs that know of no proxy: connections to an address, and lookups.

use std::io;
use std::net::SocketAddrV4;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;
use url::Host;

use super::dial::Duplex;
use super::names::is_made_up;
use super::resolver;
use super::session::Session;
use crate::host::locked;
use crate::network::destination::{Destination, HYPERVISORS_ALIAS};
use crate::protocol::gateway::{Errand, MAX_ERRAND_BYTES};
use crate::protocol::{message, stream};

pub async fn serve(session: &Session<'_>, mut guest: BufReader<impl Duplex + 'static>) -> io::Result<()> {
    match timeout(session.shared.limits.header_wait, stream::read_message(&mut guest, MAX_ERRAND_BYTES)).await?? {
        Errand::Connect(to) => connect(session, guest, to).await,
        Errand::Lookup { query, over_udp } => {
            guest.write_all(&message::encode(&resolver::answer(session.shared, &query, over_udp).await?)?).await
        }
    }
}

async fn connect(
    session: &Session<'_>,
    mut guest: BufReader<impl Duplex + 'static>,
    to: SocketAddrV4,
) -> io::Result<()> {
    let (address, port, consent) = (*to.ip(), to.port(), message::encode(&())?);
    let (by_address, by_name) = (Destination { host: Host::Ipv4(address), port }, name_of(session, to));
    let destination = match by_name {
        _ if port == 0 => return Ok(()),
        _ if address == HYPERVISORS_ALIAS => Destination::host_port(port),
        // An upstream proxy takes plain HTTP request by request. And a name from an earlier helper is not known.
        name if is_made_up(address)
            && name.as_ref().map_or(by_address.is_web(), |name| port == 80 && is_outside(name)) =>
        {
            if let Some(name) = name
                && !session.admits_plain_http(name).await
            {
                return Ok(());
            }
            guest.write_all(&consent).await?;
            return session.serve_web(guest).await;
        }
        None if is_made_up(address) => return Ok(()),
        // It may have learned a real address under an earlier policy.
        Some(name) if is_made_up(address) || session.shared.policy.borrow().terms(&by_address).is_none() => name,
        name => {
            name.map(|name| session.known_as.set(name));
            by_address
        }
    };
    let Ok(tunnel) = session.open_tunnel(destination).await else { return Ok(()) };
    guest.write_all(&consent).await?;
    session.carry(guest, tunnel).await
}

fn is_outside(destination: &Destination) -> bool {
    destination.vm().is_none() && !destination.is_host_alias()
}

fn name_of(session: &Session<'_>, to: SocketAddrV4) -> Option<Destination> {
    let foreseen = session.shared.foreseen_hosts();
    let mut names = locked(&session.shared.names);
    if names.of(*to.ip()).is_none() {
        // A program may keep an address for longer than a helper lives.
        foreseen.iter().for_each(|host| _ = names.make_up(&host.bare_host()));
    }
    Destination::parse(names.of(*to.ip())?, to.port())
}
